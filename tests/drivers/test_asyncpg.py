"""asyncpg, which prepares with Flush and no Sync, sends binary values, and asks the catalog about types."""

import asyncio
import io
import json
from contextlib import asynccontextmanager

import asyncpg
import pytest

from tests.drivers.support import HELD, MARK, MARKED, approve_big, times_committed

ADD = "INSERT INTO customers (id, name) VALUES ($1, $2)"
TYPES = """
CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE TYPE place AS (city text, floor int);
CREATE DOMAIN price AS numeric CHECK (VALUE >= 0);
CREATE TABLE visits (id int PRIMARY KEY, moods mood[], place place, price price, span int4range, extra jsonb)
"""


@asynccontextmanager
async def connected(dsn, **options):
    connection = await asyncpg.connect(dsn, **options)
    try:
        yield connection
    finally:
        await connection.close()


def on_a_connection(work, **options):
    async def session(dsn):
        async with connected(dsn, **options) as connection:
            return await work(connection)

    return lambda dsn: asyncio.run(session(dsn))


async def test_a_parameter_is_described_without_a_sync(either, db):
    async with connected(either.dsn(db)) as connection:
        assert await connection.fetchval("SELECT $1::int", 7) == 7


def test_statements_prepared_before_a_transaction_write_in_it(either, same_as_direct, shop):
    async def work(connection):
        add = await connection.prepare(ADD)
        count = await connection.prepare("SELECT count(*) FROM customers")
        async with connection.transaction():
            await add.fetch(100, "one")
            await add.executemany([(n, "many") for n in range(101, 200)])
            with pytest.raises(asyncpg.UniqueViolationError):
                async with connection.transaction():
                    await add.fetch(100, "again")
            # fetchrow asks for one row, and leaves the portal suspended.
            first = await connection.fetchrow("UPDATE orders SET paid = true WHERE id < $1 RETURNING paid", 5)
        return tuple(first), add.get_parameters(), await count.fetchval()

    assert same_as_direct(either, on_a_connection(work))[2] == 150
    assert shop.value("SELECT count(*) FROM orders WHERE paid") == 4


@pytest.mark.parametrize("cache", [100, 0], ids=["named", "unnamed"])
def test_autocommit_writes_under_wrap(wrapping, same_as_direct, shop, cache):
    async def work(connection):
        seen = [await connection.execute(ADD, 100, "one"), await connection.fetchval(f"{ADD} RETURNING id", 101, "")]
        with pytest.raises(asyncpg.UniqueViolationError):
            await connection.executemany(ADD, [(102, "lost with its batch"), (100, "again")])
        seen.append(await connection.execute("UPDATE orders SET paid = true WHERE id = ANY($1)", [1, 2]))
        return [*seen, await connection.copy_records_to_table("customers", records=[(103, "copied", None)])]

    same_as_direct(wrapping, on_a_connection(work, statement_cache_size=cache))
    assert shop.run("SELECT id FROM customers WHERE id > 50 ORDER BY 1") == [(100,), (101,), (103,)]


async def test_an_autocommit_write_is_refused_under_require(proxy, shop):
    async with connected(proxy.dsn(shop)) as connection:
        with pytest.raises(asyncpg.NoActiveSQLTransactionError, match="transactions: wrap"):
            await connection.execute(ADD, 100, "refused")
        async with connection.transaction():
            await connection.execute(ADD, 100, "accepted")
    assert shop.run("SELECT name FROM customers WHERE id = 100") == [("accepted",)]


def test_cursors_and_copy(either, same_as_direct):
    async def work(connection):
        async with connection.transaction():
            cursor = await connection.cursor("SELECT id FROM orders WHERE id > $1 ORDER BY id", 100)
            await cursor.forward(10)
            seen = [
                await connection.copy_records_to_table("customers", records=[(n, "é", None) for n in range(51, 99)])
            ]
            seen += [row["id"] for row in await cursor.fetch(3)]
            async for row in connection.cursor("SELECT id FROM orders WHERE id < 9 ORDER BY id", prefetch=3):
                seen.append(await connection.execute("UPDATE orders SET paid = true WHERE id = $1", row["id"]))
        await connection.copy_from_query("SELECT * FROM customers WHERE id > $1", 50, output=(out := io.BytesIO()))
        return [*seen, out.getvalue()]

    assert same_as_direct(either, on_a_connection(work))[:4] == ["COPY 48", 111, 112, 113]


@pytest.mark.parametrize("cache", [100, 0], ids=["named", "unnamed"])
def test_custom_types(either, same_as_direct, cache):
    async def work(connection):
        await connection.set_type_codec("jsonb", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)
        async with connection.transaction():
            visit = (1, ["calm", "cross"], ("Oslo", 3), 5, asyncpg.Range(1, 4), {"a": [1]})
            await connection.execute("INSERT INTO visits VALUES ($1, $2, $3, $4, $5, $6)", *visit)
            done = await connection.execute("UPDATE visits SET place = $1 WHERE moods && $2", ("Rome", 1), ["calm"])
        return done, repr(await connection.fetch("SELECT * FROM visits"))

    done, rows = same_as_direct(either, on_a_connection(work, statement_cache_size=cache), TYPES)
    assert done == "UPDATE 1"
    assert "Rome" in rows


def test_a_cached_statement_is_prepared_again_after_ddl(either, same_as_direct):
    async def work(connection):
        before = await connection.fetchrow("SELECT * FROM customers WHERE id = $1", 1)
        async with connection.transaction():
            await connection.execute("ALTER TABLE customers ADD since date")
        return len(before), len(await connection.fetchrow("SELECT * FROM customers WHERE id = $1", 1))

    assert same_as_direct(either, on_a_connection(work)) == (3, 4)


async def test_a_pool_shares_work_and_resets_its_connections(either, shop):
    async def add(key):
        async with pool.acquire() as connection, connection.transaction():
            assert await connection.fetchval("SHOW work_mem") != "77MB"
            await connection.execute("SET work_mem = '77MB'")
            await connection.execute(ADD, key, "pooled")

    async with asyncpg.create_pool(either.dsn(shop), min_size=1, max_size=4) as pool:
        await asyncio.gather(*map(add, range(100, 120)))
        with pytest.raises(TimeoutError):
            await pool.execute("SELECT pg_sleep(60)", timeout=0.2)
        assert await pool.fetchval("SELECT count(*) FROM customers") == 70
    assert shop.value("SELECT count(*) FROM customers") == 70


async def test_a_hold_commits_once_when_sent_again_from_a_pool(either, shop):
    async def send():
        async with pool.acquire() as connection, connection.transaction():
            return await connection.execute(MARK.format("$1"), MARKED)

    async with asyncpg.create_pool(either.dsn(shop), min_size=1, max_size=1) as pool:
        backend = await pool.fetchval("SELECT pg_backend_pid()")
        with pytest.raises(asyncpg.ObjectNotInPrerequisiteStateError):
            await send()
        approve_big(either, shop)
        assert await send() == f"UPDATE {MARKED}"
        with pytest.raises(asyncpg.ObjectNotInPrerequisiteStateError):
            await send()
        assert await pool.fetchval("SELECT pg_backend_pid()") == backend
    assert times_committed(shop) == 1


async def test_a_cancelled_hold_keeps_its_ticket_and_runs_if_approved_in_time(shared_proxy, shop):
    patient = shared_proxy(hold_wait=30)

    async def send():
        async with connection.transaction():
            return await mark.fetch(MARKED)

    async with connected(patient.dsn(shop)) as connection:
        mark = await connection.prepare(MARK.format("$1"))
        notices = asyncio.Queue()
        connection.add_log_listener(lambda _, notice: notices.put_nowait(notice.message))
        abandoned = asyncio.create_task(send())
        assert HELD in await notices.get()
        abandoned.cancel()  # as asyncpg's own timeouts do, this sends a cancel request
        with pytest.raises(asyncio.CancelledError):
            await abandoned
        waiting = asyncio.create_task(send())
        assert HELD in await notices.get()
        approve_big(patient, shop)
        await waiting
    assert times_committed(shop) == 1
