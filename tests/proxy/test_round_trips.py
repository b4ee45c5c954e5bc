"""How often the proxy waits for Postgres, once it has seen the same work before. These are counts, not timings."""

import asyncio
import itertools

import asyncpg
import psycopg
import pytest

from tests.record.recorded import Recorded
from tests.support.conversation import errors
from tests.support.lockstep import STYLES, Lockstep
from tests.support.network import Requests, network
from tests.support.proxy import Proxy

SCHEMA = """
CREATE TABLE items (id int PRIMARY KEY, amount int); INSERT INTO items SELECT n, 0 FROM generate_series(1, 200) n;
CREATE TABLE loaded (id int, note text); CREATE TABLE many AS SELECT generate_series(1, 5000) id; ANALYZE items, many
"""
ADD = "UPDATE items SET amount = amount + 1 WHERE id = {}"
ROWS = [(number, "note") for number in range(10_000)]


@pytest.fixture(scope="module")
def counted(cluster, tmp_path_factory):
    requests = Requests()
    with network(cluster.port, sent=requests) as upstream:
        proxy = Proxy(
            cluster, tmp_path_factory.mktemp("proxy"), upstream=upstream, transactions="wrap", catalog_ttl=600
        )
        yield proxy.start(), requests
        proxy.stop()


def once_warm(requests, work, times=3):
    for _ in range(times):
        before = requests.count
        work()
    return requests.count - before


def trips(counted, db, style, calls):
    (proxy, requests), ids = counted, itertools.count(1)
    with Lockstep(proxy.port, db, style) as client:

        def work():
            for sql in calls:
                assert not errors(client.run(sql, *[next(ids)] * ("{" in sql)))

        return once_warm(requests, work)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("calls", "most", "added"),
    [
        (["SELECT amount FROM items WHERE id = {}"], 1, 0),
        ([ADD], 1, 1),
        (["UPDATE items SET amount = amount + 1 WHERE id IN ({}, 199, 200)"], 1, 3),
        (["BEGIN", ADD, "COMMIT"], 3, 1),
        (["START TRANSACTION", ADD, "COMMIT"], 3, 1),
        (["BEGIN", "SAVEPOINT a", ADD, "RELEASE a", "COMMIT"], 5, 1),
        (["BEGIN", "SAVEPOINT a", ADD, "COMMIT"], 4, 1),
        (["UPDATE items SET amount = amount + 1 WHERE id + 0 = {}"], 3, 1),
        (["BEGIN", "UPDATE items SET amount = amount + 1 WHERE id + 0 = {}", "COMMIT"], 5, 1),
        (["UPDATE items SET amount = amount + 1 WHERE id = {} OR id < (SELECT min(id) FROM many)"], 3, 1),
    ],
    ids=[
        "read",
        "autocommit",
        "listed",
        "begin",
        "start",
        "released",
        "savepoint",
        "estimated",
        "begin-estimated",
        "counted",
    ],
)
def test_small_work(counted, db, style, calls, most, added):
    db.run(SCHEMA)
    assert trips(counted, db, style, calls) <= most
    assert db.value("SELECT sum(amount) FROM items") == 3 * added


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("body", "calls", "most"),
    [
        ("NULL", [ADD], 1),
        ("NULL", ["BEGIN", ADD, "COMMIT"], 3),
        ("NULL", ["BEGIN", "SELECT amount FROM items WHERE id = {}", ADD, "COMMIT"], 5),
        ("INSERT INTO loaded VALUES (NEW.id)", [ADD], 2),
    ],
    ids=["autocommit", "begin", "after-a-read", "auditing"],
)
def test_a_table_with_a_trigger(counted, db, style, body, calls, most):
    db.run(f"""{SCHEMA};
        CREATE FUNCTION react() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body}; RETURN NEW; END';
        CREATE TRIGGER react BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION react()""")
    assert trips(counted, db, style, calls) <= most
    assert db.value("SELECT sum(amount) FROM items") == 3


def test_a_miss_does_not_slow_the_one_row_writes_after_it(counted, db):
    db.run(SCHEMA)
    with counted[0].connect(db) as agent:
        assert agent.execute(f"{ADD.format(1)} AND amount = 9").rowcount == 0
    assert trips(counted, db, "simple", [ADD]) == 1


def test_a_function_that_writes(counted, db):
    db.run(f"{SCHEMA}; CREATE FUNCTION add_one(int) RETURNS void LANGUAGE sql AS '{ADD.format('$1')}'")
    assert trips(counted, db, "simple", ["SELECT add_one({})"]) <= 5
    assert db.value("SELECT sum(amount) FROM items") == 3


def test_a_partitioned_table_adds_one(counted, db):
    db.run("""CREATE TABLE items (id int PRIMARY KEY, amount int) PARTITION BY RANGE (id);
        CREATE TABLE rest PARTITION OF items DEFAULT; INSERT INTO items SELECT generate_series(1, 9), 0""")
    assert trips(counted, db, "simple", [ADD]) <= 2
    assert db.value("SELECT sum(amount) FROM items") == 3


def test_a_whole_transaction_in_one_call(counted, db):
    (proxy, requests), ids = counted, itertools.count(1)
    db.run(SCHEMA)
    with proxy.connect(db) as agent:
        script = f"BEGIN; {ADD}; {ADD}; INSERT INTO loaded VALUES ({{}}, 'a'); COMMIT"
        assert once_warm(requests, lambda: agent.execute(script.format(*itertools.islice(ids, 3)))) == 1
    assert db.run("SELECT sum(amount), (SELECT count(*) FROM loaded) FROM items") == [(6, 3)]


def test_a_rule_about_size_costs_other_writes_nothing(cluster, own_proxy, db):
    requests, when = Requests(), '"delete" in stmt.operations && table_rows > 100'
    db.run(SCHEMA)
    with network(cluster.port, sent=requests) as upstream:
        rules = f"rules: [{{id: large, when: '{when}', action: hold, message: Ask.}}]"
        proxy = own_proxy(upstream=upstream, transactions="wrap", catalog_ttl=600, rules=rules)
        assert trips((proxy, requests), db, "simple", [ADD]) == 1


def test_the_recorder_adds_one(cluster, tmp_path):
    requests, ids = Requests(), itertools.count(1)
    with (
        network(cluster.port, sent=requests) as upstream,
        Recorded(cluster, tmp_path, upstream=upstream, transactions="wrap", catalog_ttl=600) as recorded,
        recorded.proxy.connect(recorded.db) as agent,
    ):
        recorded.db.run(SCHEMA)
        assert once_warm(requests, lambda: agent.execute(ADD.format(next(ids)))) == 2
        assert recorded.db.value("SELECT sum(amount) FROM items") == 3


def with_psycopg(dsn):
    with psycopg.connect(dsn) as connection:
        connection.cursor().executemany("INSERT INTO loaded VALUES (%s, %s)", ROWS)


def with_a_pipeline(dsn):
    with psycopg.connect(dsn, autocommit=True) as connection, connection.pipeline():
        for row in ROWS:
            connection.execute("INSERT INTO loaded VALUES (%s, %s)", row)


def with_asyncpg(dsn):
    async def load():
        connection = await asyncpg.connect(dsn, ssl=False)
        await connection.executemany("INSERT INTO loaded VALUES ($1, $2)", ROWS)
        await connection.close()

    asyncio.run(load())


@pytest.mark.parametrize("load", [with_psycopg, with_a_pipeline, with_asyncpg])
def test_ten_thousand_inserts(counted, cluster, db, load):
    (proxy, requests), direct = counted, Requests()
    db.run(SCHEMA)
    with network(cluster.port, sent=direct) as upstream:
        load(db.dsn.replace(f"127.0.0.1:{cluster.port}", upstream.split("/")[2]) + "?sslmode=disable")
    logging_in = once_warm(requests, lambda: proxy.connect(db).close(), times=2)
    assert once_warm(requests, lambda: load(proxy.dsn(db)), times=2) - logging_in <= direct.count + 3 + 10
    assert db.value("SELECT count(*) FROM loaded") == 30_000
