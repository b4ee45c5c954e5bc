import struct

import pytest

from pginterlock.radius.backend import Bound
from pginterlock.radius.estimate import bounded
from tests.radius.agent import text_values

SHOP = """
    CREATE TABLE customers (id int PRIMARY KEY, name text);
    CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customers ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE notes (id int PRIMARY KEY, about int REFERENCES orders ON DELETE SET NULL);
    INSERT INTO customers SELECT generate_series(1, 10);
    INSERT INTO orders SELECT n, n % 10 + 1 FROM generate_series(1, 500) n;
    INSERT INTO notes SELECT n, n FROM generate_series(1, 200) n;
    CREATE VIEW all_notes AS TABLE notes;
    CREATE TEMP TABLE scratch (id int);
    ANALYZE customers, orders, notes
"""


@pytest.fixture
async def shop(agent):
    await agent.run(SHOP)
    return agent


async def test_each_form_of_write_is_estimated_without_running(shop):
    merge = "MERGE INTO notes n USING customers c ON n.id = c.id WHEN MATCHED THEN DELETE"
    expected = {
        "DELETE FROM notes": {"notes delete": 200},
        "DELETE FROM notes WHERE false": {"notes delete": 0},
        "EXPLAIN ANALYZE DELETE FROM notes": {"notes delete": 200},
        "COPY (DELETE FROM notes RETURNING id) TO STDOUT": {"notes delete": 200},
        "UPDATE all_notes SET about = NULL": {"notes update": 200},
        "WITH d AS (DELETE FROM notes), u AS (UPDATE customers SET name = '') SELECT 1": {
            "notes delete": 200,
            "customers update": 10,
        },
        "INSERT INTO notes SELECT id FROM orders ON CONFLICT (id) DO UPDATE SET about = NULL": {
            "notes insert": 500,
            "notes update": 500,
        },
        merge: {"notes delete": 10},
        "DELETE FROM customers WHERE id = 1": {"customers delete": 1, "orders delete": 50, "notes update": 20},
        "UPDATE customers SET id = 99 WHERE id = 1": {"customers update": 1, "orders update": 50},
        "INSERT INTO scratch SELECT id FROM orders": {},
        "SELECT * FROM orders": {},
    }
    estimates = {sql: await shop.plan(sql) for sql in expected}
    assert {sql: shop.rows(estimate.counts) for sql, estimate in estimates.items()} == expected
    assert all(estimate.cost is not None for estimate in estimates.values())
    assert [count.via for count in estimates["DELETE FROM customers WHERE id = 1"].counts] == [
        None,
        f"{shop.schema}.customers",
        f"{shop.schema}.orders",
    ]
    assert shop.db.value(f"SELECT count(about) FROM {shop.schema}.notes") == 200


async def test_bound_values_shape_the_estimate_in_either_format(shop):
    sql = "DELETE FROM notes WHERE id <= $1"
    assert shop.rows((await shop.plan(sql, text_values("150"))).counts) == {"notes delete": 150}
    binary = Bound((23,), (1,), (struct.pack("!i", 20),))
    assert shop.rows((await shop.plan(sql, binary)).counts) == {"notes delete": 20}


async def test_rules_give_no_plan_or_several(shop):
    await shop.run("""
        CREATE TABLE inbox (id int);
        CREATE RULE a AS ON DELETE TO inbox DO INSTEAD NOTHING;
        CREATE RULE b AS ON INSERT TO inbox DO ALSO (DELETE FROM orders; NOTIFY done)
    """)
    assert (await shop.plan("DELETE FROM inbox")).counts == []
    counts = (await shop.plan("INSERT INTO inbox VALUES (1)")).counts
    assert shop.rows(counts) == {"inbox insert": 1, "orders delete": 500, "notes update": 200}


async def test_a_partition_is_reported_under_its_root(agent):
    await agent.run("""
        CREATE TABLE "a.b" (id int) PARTITION BY RANGE (id); CREATE TABLE leaf PARTITION OF "a.b" DEFAULT;
        INSERT INTO leaf SELECT generate_series(1, 30); ANALYZE "a.b"
    """)
    for sql in ("DELETE FROM leaf", 'DELETE FROM "a.b"'):
        assert agent.rows((await agent.plan(sql)).counts) == {"a.b delete": 30}


async def test_a_cascade_without_statistics_is_unknown_and_not_zero(agent):
    await agent.run("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int REFERENCES a ON DELETE CASCADE)")
    assert agent.rows((await agent.plan("DELETE FROM a WHERE id = 1")).counts) == {"a delete": 1, "b delete": None}


async def test_a_statement_that_cannot_run_gives_its_own_error_and_position(shop):
    await shop.run("BEGIN")
    for sql in ("/* é */ DELETE FROM notes WHERE nope = 1", "EXPLAIN ANALYZE DELETE FROM notes WHERE nope = 1"):
        error = (await shop.plan(sql)).error
        assert (error.sqlstate, int(error.fields["P"])) == ("42703", sql.index("nope") + 1)
    assert (await shop.plan("DELETE FROM pg_class")).error.sqlstate == "42501"
    assert await shop.run("SELECT 1") == [(1,)]


async def test_a_function_that_writes_while_planning_changes_nothing_and_is_no_error(shop):
    await shop.run("""
        CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM notes RETURNING 1';
        CREATE FUNCTION sly() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN wipe(); END'
    """)
    estimate = await shop.plan("DELETE FROM orders WHERE id < sly()")
    assert (estimate.counts, estimate.cost, estimate.error) == ([], None, None)
    assert shop.db.value(f"SELECT count(*) FROM {shop.schema}.notes") == 200


async def test_a_rule_takes_away_a_keys_bound_and_a_trigger_does_not(shop):
    await shop.run("""
        CREATE TABLE ruled (id int PRIMARY KEY); CREATE TABLE fired (id int PRIMARY KEY);
        CREATE RULE wide AS ON DELETE TO ruled DO ALSO DELETE FROM notes;
        CREATE TRIGGER same BEFORE UPDATE ON fired FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()
    """)
    ruled, fired = [await shop.read(f"DELETE FROM {table} WHERE id = 1") for table in ("ruled", "fired")]
    assert bounded(ruled[0].facts, ruled[1]) is None
    assert shop.rows(bounded(fired[0].facts, fired[1])) == {"fired delete": 1}


async def test_only_values_and_unique_keys_without_cascades_need_no_plan(shop):
    expected = {
        "INSERT INTO notes VALUES (1, 1), (2, 2)": {"notes insert": 2},
        "INSERT INTO notes VALUES (1) ON CONFLICT (id) DO UPDATE SET about = 1": {"notes insert": 1, "notes update": 1},
        "DELETE FROM notes WHERE id = $1": {"notes delete": 1},
        "UPDATE customers SET name = 'x' WHERE id = 1": {"customers update": 1},
        "DELETE FROM notes WHERE id IN (1, $1, '3'::int)": {"notes delete": 3},
        "DELETE FROM notes WHERE id IN (1, 2) AND id = 1": {"notes delete": 1},
        "DELETE FROM scratch": {},
        "DELETE FROM notes WHERE id NOT IN (1, 2)": None,
        "DELETE FROM notes WHERE id IN (1, id)": None,
        "DELETE FROM notes WHERE id IN (1, about)": None,
        "DELETE FROM notes WHERE id::bool IN (true, false)": None,
        "DELETE FROM notes WHERE about IN (1, 2)": None,
        "DELETE FROM notes WHERE id = ANY ($1)": None,
        "DELETE FROM customers WHERE id IN (1, 2)": None,
        "UPDATE customers SET id = 2 WHERE id = 1": None,
        "DELETE FROM customers WHERE id = 1": None,
        "DELETE FROM notes WHERE about = 1": None,
        "DELETE FROM notes WHERE id = 1 OR id = 2": None,
        "DELETE FROM all_notes WHERE id = 1": None,
        "DELETE FROM nope WHERE id = 1": None,
        "INSERT INTO notes SELECT 1": None,
        "TRUNCATE notes": None,
    }
    found = {}
    for sql in expected:
        statement, catalog = await shop.read(sql)
        counts = bounded(statement.facts, catalog)
        found[sql] = None if counts is None else shop.rows(counts)
    assert found == expected
