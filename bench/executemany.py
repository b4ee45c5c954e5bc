"""A bulk insert by a Python driver, each client in a process of its own."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import asyncpg
import psycopg

from bench.compare import Run
from bench.rig import Rig, Target

ROWS = [(number, f"note {number}") for number in range(10_000)]


def with_psycopg(dsn: str, times: int) -> None:
    with psycopg.connect(dsn) as connection:
        for _ in range(times):
            connection.cursor().executemany("INSERT INTO loaded VALUES (%s, %s)", ROWS)
            connection.commit()


def with_asyncpg(dsn: str, times: int) -> None:
    async def load() -> None:
        connection = await asyncpg.connect(dsn)
        for _ in range(times):
            await connection.executemany("INSERT INTO loaded VALUES ($1, $2)", ROWS)
        await connection.close()

    asyncio.run(load())


def executemany(rig: Rig, clients: int, client: Callable[[str, int], None]) -> Callable[[Target, int], Run]:
    rig.db.run("CREATE TABLE IF NOT EXISTS loaded (id int, note text) WITH (autovacuum_enabled = off)")

    def run(target: Target, seconds: int) -> Run:
        rig.db.run("TRUNCATE loaded")
        times = max(seconds, 8 // clients)
        with ProcessPoolExecutor(clients) as pool:
            list(pool.map(time.sleep, [0.05] * clients))  # so that they have all started
            cpu, began = target.cpu_seconds(), time.perf_counter()
            list(pool.map(client, [target.dsn] * clients, [times] * clients))
            took, total = time.perf_counter() - began, clients * times
        if rig.db.value("SELECT count(*) FROM loaded") != total * len(ROWS):
            raise SystemExit(f"executemany lost rows through {target.name}")
        return Run(total / took, (target.cpu_seconds() - cpu) / total * 1e6)

    return run
