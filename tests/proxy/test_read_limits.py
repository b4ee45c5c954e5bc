"""Past a limit on reads the agent gets an error, and never a result that looks whole."""

import asyncpg
import psycopg
import pytest

from pginterlock.wire.backend import DataRow
from pginterlock.wire.frontend import Bind, Execute, Parse, Sync
from tests.support.agent import refused
from tests.support.conversation import Conversation, errors


@pytest.fixture
def proxy(shared_proxy):
    return shared_proxy(transactions="wrap", reads={"rows": 50, "budget": 400})


@pytest.mark.parametrize("prepare", [False, True])
def test_one_result_may_have_so_many_rows(agent, prepare):
    for _ in range(2):
        assert len(agent.execute("SELECT id FROM orders WHERE id <= 50", prepare=prepare).fetchall()) == 50
        assert "reads.rows" in refused(agent, "SELECT id FROM orders WHERE id <= 51", sqlstate="54000", prepare=prepare)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1; SELECT generate_series(1, 10000000000)",
        "UPDATE orders SET paid = true WHERE id <= 60 RETURNING id",
        "BEGIN; UPDATE orders SET paid = true WHERE id = 1; DECLARE c CURSOR FOR TABLE orders; FETCH ALL c; COMMIT",
    ],
)
def test_nothing_commits_with_a_result_that_was_cut(agent, shop, sql):
    refused(agent, sql, sqlstate="54000")
    assert (shop.value("SELECT count(*) FROM orders WHERE paid"), agent.execute("SELECT 2").fetchone()) == (0, (2,))


def test_copy_counts_too(agent):
    with pytest.raises(psycopg.errors.ProgramLimitExceeded), agent.cursor().copy("COPY orders TO STDOUT") as copy:
        list(copy)


async def test_the_parts_of_a_portal_add_up(proxy, shop):
    agent = await asyncpg.connect(proxy.dsn(shop))
    try:
        with pytest.raises(asyncpg.ProgramLimitExceededError):
            async with agent.transaction():
                _ = [row async for row in agent.cursor("TABLE orders", prefetch=20)]
    finally:
        await agent.close()


def test_the_window_adds_up_over_connections(agent, shop, proxy):
    for _ in range(8):
        agent.execute("TABLE customers")
    with proxy.connect(shop) as other:
        assert "reads.budget" in refused(other, "SELECT 1", sqlstate="53400")
        other.execute("UPDATE orders SET paid = true WHERE id = 1")


def test_a_copy_that_also_writes_is_limited(agent, shop):
    sql = "COPY (WITH paid AS (UPDATE orders SET paid = true WHERE id = 1) SELECT * FROM orders LIMIT 60) TO STDOUT"
    with pytest.raises(psycopg.errors.ProgramLimitExceeded), agent.cursor().copy(sql) as copy:
        list(copy)
    assert shop.value("SELECT count(*) FROM orders WHERE paid") == 0


def test_a_failed_bind_does_not_reset_a_results_limit(shared_proxy, db):
    db.run("CREATE TABLE items AS SELECT generate_series(1, 200) id")
    with Conversation(shared_proxy(transactions="wrap", reads={"rows": 50}).port, db) as client:

        def fetch(*messages):
            client.send(*messages, Execute(b"", 40), Sync())
            replies = client.until()
            return sum(isinstance(reply, DataRow) for reply in replies), errors(replies)

        def aside(name, sql):
            client.send(Parse(name, sql), Bind(name, name), Execute(name), Sync())
            return errors(client.until())

        assert not errors(client.query("BEGIN"))
        assert fetch(Parse(b"s", b"SELECT id FROM items"), Bind(b"", b"s")) == (40, [])
        assert not aside(b"a", b"SAVEPOINT a")
        client.send(Bind(b"", b"s", (), (b"one value too many",)), Execute(b""), Sync())
        assert errors(client.until()) == ["08P01"]
        assert not aside(b"b", b"ROLLBACK TO a")
        assert fetch()[1] == ["54000"]
