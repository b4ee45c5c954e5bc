"""The record under load: the chain's cost, TPC-B through the proxy, and one very large transaction with its undo.

    python -m bench.record [--rows 1000000] [--seconds 15]

Exits with 1 if any process passes 300 MB, the recorder falls behind, or the undo is not exact.
"""

import argparse
import asyncio
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from pginterlock.demo.postgres import Cluster
from pginterlock.record.record import Record
from pginterlock.store.store import Store
from tests.record.recorded import Recorded, set_up
from tests.support.database import eventually
from tests.support.proxy import TOKEN

LIMIT_MB = 300
DIGEST = "SELECT count(*), sum(hashtextextended(big::text, 0)) FROM big"
BACKLOG = """DO $$DECLARE marker text; n int := 0; BEGIN FOREACH marker IN ARRAY '{{{markers}}}'::text[] LOOP
n := n + 1;
UPDATE pgbench_accounts SET abalance = n WHERE aid = n; UPDATE pgbench_tellers SET tbalance = n WHERE tid = n % 40 + 1;
UPDATE pgbench_branches SET bbalance = n WHERE bid = n % 4 + 1; INSERT INTO pgbench_history VALUES (1, 1, n, n, now());
PERFORM pg_logical_emit_message(true, '{prefix}', marker); COMMIT; END LOOP; END$$"""


def peak_mb(process: psutil.Process) -> float:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def cpu(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def processes(recorded: Recorded) -> tuple[psutil.Process, psutil.Process]:
    proxy = psutil.Process(recorded.proxy.process.pid)
    return proxy, next(child for child in proxy.children() if "recorder_process" in " ".join(child.cmdline()))


async def chain(folder: Path) -> None:
    store = await Store.open(str(folder))
    record = Record(store)
    statement = {"sql": "UPDATE accounts SET balance = balance + 1234 WHERE id = 12345", "rows": 1, "kind": "update"}
    body = {"statements": [statement] * 5, "changes": [{"table": "public.t", "operation": "update", "rows": 1}] * 4}
    began = time.process_time()
    for _ in range(200):
        for _ in range(150):
            record.append("commit", "agent", body, tables=["public.t"])
        await record.flush()
    print(f"chain: {(time.process_time() - began) / 30_000 * 1e6:.0f} µs of CPU an entry, in batches of 150")
    await store.close()


def tpcb(recorded: Recorded, seconds: int) -> bool:
    pgbench = recorded.db.cluster.bin_dir / "pgbench"
    subprocess.run([pgbench, "-iq", "-s4", recorded.db.dsn], check=True, capture_output=True)
    set_up(recorded.db)
    recorded.settled(recorded.commit("UPDATE pgbench_branches SET bbalance = 0"))
    eventually(lambda: recorded.status()["slot_lag_bytes"] < 100_000)  # loading the tables is not the load
    proxy, recorder = processes(recorded)
    proxy_cpu, recorder_cpu, worst = cpu(proxy), cpu(recorder), 0
    command = [pgbench, "-n", "-c4", f"-T{seconds}", "-Mprepared", recorded.proxy.dsn(recorded.db)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as load:
        while load.poll() is None:
            time.sleep(1)
            worst = max(worst, recorded.status()["slot_lag_bytes"])
        done = int(re.findall(r"actually processed: (\d+)", load.communicate()[0])[0])
    ended = time.monotonic()
    recorded.settled(recorded.newest())
    behind = time.monotonic() - ended
    spent = cpu(recorder) - recorder_cpu
    print(
        f"TPC-B: {done / seconds:,.0f} transactions a second; the recorder finished {behind:.2f} s after the load, "
        f"lagged by {worst / 1e6:.2f} MB at most, and took {spent / done * 1e6:.0f} µs of CPU a transaction, "
        f"{spent / (cpu(proxy) - proxy_cpu):.2f} of the proxy's; {recorded.status()['mismatches']} mismatches"
    )
    return behind < seconds / 5 and not recorded.status()["mismatches"]


async def backlog(recorded: Recorded, folder: Path, count: int = 20_000) -> None:
    """How fast the recorder could go: the same load, made inside Postgres while no recorder runs."""
    recorded.proxy.stop()
    store = await Store.open(str(folder))
    record = Record(store, dsn=recorded.db.admin_dsn)
    await record.start()
    while not (record.recorder_up and record.supervisor and record.supervisor.pid):
        await asyncio.sleep(0.1)
    recorder, ids = psutil.Process(record.supervisor.pid), [record.new_id() for _ in range(count)]
    operations = {"accounts": "update", "tellers": "update", "branches": "update", "history": "insert"}
    changes = [{"table": f"public.pgbench_{name}", "operation": what, "rows": 1} for name, what in operations.items()]
    for id in ids:
        record.append("commit", "agent", {"database": recorded.db.name, "changes": changes}, id=id)
    await record.flush()
    recorder.suspend()
    recorded.db.run(BACKLOG.format(markers=",".join(map(record.marker_text, ids)), prefix=record.marker.PREFIX))
    began, ended = cpu(recorder), time.time()
    recorder.resume()
    while record.status.read_until < ended:
        await asyncio.sleep(0.1)
    print(f"backlog of {count:,}: {(cpu(recorder) - began) / count * 1e6:.0f} µs of the recorder's CPU a transaction")
    await record.close()
    await store.close()


def large(recorded: Recorded, rows: int) -> bool:
    recorded.db.run("CREATE TABLE big (id int PRIMARY KEY, name text, amount numeric, at timestamptz)")
    recorded.db.run(f"INSERT INTO big SELECT n, md5(n::text), n / 7.0, now() FROM generate_series(1, {rows}) n")
    set_up(recorded.db)
    recorded.settled(recorded.commit("UPDATE big SET name = name WHERE id = 1"))
    before, began = recorded.db.run(DIGEST), time.monotonic()
    id = recorded.commit("DELETE FROM big WHERE id % 2 = 0", "UPDATE big SET amount = 0")
    committed = time.monotonic()
    eventually(lambda: recorded.proxy.get(f"record/transactions/{id}")["undo"] == "available" or time.sleep(0.3), 900)
    stored, peak = time.monotonic(), 0.0
    command = [sys.executable, "-m", "pginterlock", "undo", id, "--apply", "--dsn", recorded.db.dsn, "--yes"]
    with psutil.Popen(command, env={"INTERLOCK_URL": recorded.proxy.url, "INTERLOCK_TOKEN": TOKEN}) as undo:
        while undo.poll() is None:
            peak = max(peak, peak_mb(undo))
            time.sleep(0.2)
    undone, exact = time.monotonic(), recorded.db.run(DIGEST) == before
    peaks = [*map(peak_mb, processes(recorded)), peak]
    print(
        f"{rows:,} rows: changed in {committed - began:.1f} s, recorded {stored - committed:.1f} s later, "
        f"undone in {undone - stored:.1f} s, {'exactly' if exact else 'WRONGLY'}. "
        "Peak memory: proxy {:.0f} MB, recorder {:.0f} MB, undo {:.0f} MB".format(*peaks)
    )
    return exact and max(peaks) < LIMIT_MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Cluster({"fsync": "off"}) as cluster:
        asyncio.run(chain(Path(folder, "chain")))
        with Recorded(cluster, Path(folder)) as recorded:
            passed = [tpcb(recorded, options.seconds), large(recorded, options.rows)]
            asyncio.run(backlog(recorded, Path(folder, "state")))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
