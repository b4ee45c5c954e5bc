"""Many connections of mixed work, then a very large result for a slow reader. Exits with 1 if either falls short.

python -m bench.soak [--connections 500] [--seconds 120] [--megabytes 1000]
"""

import argparse
import asyncio
import contextlib
import random
import resource
import sys
import time
from collections import Counter

import asyncpg

from bench.rig import SCALE, Rig, Target, rig
from pginterlock.wire.frontend import Query
from tests.support.conversation import Conversation

FLAT = 1.05  # memory at the end, over memory a quarter of the way in
GROWTH = 50e6
MIX = {"read": 50, "text": 20, "write": 20, "copy": 3, "held": 0.2, "refused": 2, "error": 2, "reconnect": 1}


async def work(dsn: str, rng: random.Random, until: float, done: Counter[str]) -> None:
    connection = await asyncpg.connect(dsn, timeout=120)
    while time.monotonic() < until:
        account = rng.randint(1, SCALE * 100_000)
        (kind,) = rng.choices(list(MIX), list(MIX.values()))
        try:
            if kind == "read":
                await connection.fetch("SELECT * FROM pgbench_accounts WHERE aid BETWEEN $1 AND $1 + 20", account)
            elif kind == "text":
                await connection.execute(f"SELECT abalance AS a{account} FROM pgbench_accounts WHERE aid = {account}")
            elif kind == "write":
                async with connection.transaction():
                    await connection.execute(
                        f"UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = {account}"
                    )
            elif kind == "copy":
                async with connection.transaction():
                    await connection.copy_records_to_table("pgbench_history", records=[(1,)] * 50, columns=["tid"])
            elif kind == "reconnect":
                await connection.close()
                connection = await asyncpg.connect(dsn, timeout=120)
            else:
                sql, sqlstate = {
                    "held": ("BEGIN; DELETE FROM pgbench_tellers; COMMIT", "55000"),
                    "refused": ("DELETE FROM pgbench_tellers WHERE tid = 1", "25P01"),
                    "error": ("SELECT 1 / 0", "22012"),
                }[kind]
                try:
                    await connection.execute(sql)
                    kind = "unexpected"
                except asyncpg.PostgresError as error:
                    kind = kind if error.sqlstate == sqlstate else "unexpected"
        except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError) as error:
            print(f"{kind}: {error}", file=sys.stderr)
            kind = "unexpected"
        done[kind] += 1
        await asyncio.sleep(rng.random() * 0.5)
    await connection.close()


async def soak(bench: Rig, target: Target, connections: int, seconds: int) -> bool:
    done: Counter[str] = Counter()
    until, memory = time.monotonic() + seconds, []
    workers = asyncio.gather(*(work(target.dsn, random.Random(n), until, done) for n in range(connections)))
    for _ in range(8):
        await asyncio.sleep(seconds / 8 - 0.1)
        memory.append(target.memory())
    await workers
    written = bench.db.value("SELECT sum(abalance) FROM pgbench_accounts")
    intact = written == done["write"] and bench.db.value("SELECT count(*) FROM pgbench_tellers") == SCALE * 10
    print(f"{connections} connections for {seconds} s: {done.total():,} operations, {done['unexpected']} errors")
    print(f"  {dict(done)}; the data {'matches' if intact else 'DOES NOT MATCH'}")
    print(f"  memory, MB: {', '.join(f'{size / 1e6:.0f}' for size in memory)}; ratio {memory[-1] / memory[1]:.2f}")
    return intact and not done["unexpected"] and memory[-1] <= FLAT * memory[1]


def slow_reader(bench: Rig, megabytes: int) -> bool:
    target, proxy = bench.proxy()
    with contextlib.closing(Conversation(proxy.port, bench.db).socket) as reader:
        before = peak = target.memory()
        reader.sendall(Query(b"SELECT repeat('x', 989) FROM generate_series(1, %d)" % (megabytes * 1000)).encode())
        received, tail, began = 0, b"", time.monotonic()
        time.sleep(3)
        while not tail.endswith(b"Z\0\0\0\5I"):
            data = reader.recv(1 << 20)
            if not data:
                return False
            received, tail = received + len(data), (tail + data[-6:])[-6:]
            peak = max(peak, target.memory())
            time.sleep(len(data) / 50e6)
    rate = received / 1e6 / (time.monotonic() - began)
    print(f"{received / 1e6:,.0f} MB read at {rate:.0f} MB/s: the proxy grew by {(peak - before) / 1e6:.1f} MB")
    return received >= megabytes * 1e6 and peak - before < GROWTH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=500)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--megabytes", type=int, default=1000)
    options = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    with rig(options.connections + 50) as bench:
        steady = asyncio.run(soak(bench, bench.proxy(transactions="require")[0], options.connections, options.seconds))
        sys.exit(0 if slow_reader(bench, options.megabytes) and steady else 1)


if __name__ == "__main__":
    main()
