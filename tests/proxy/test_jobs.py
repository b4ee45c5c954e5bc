"""Statements that are known in advance get one ticket, before any of them runs."""

import json

import asyncpg
import psycopg
import pytest

from tests.support.agent import counts, effects, held, meanwhile, refused, rules, transaction

MIGRATION = [
    "CREATE TABLE regions (id int PRIMARY KEY, name text)",
    "INSERT INTO regions VALUES (1, 'north'), (2, 'south')",
    "ALTER TABLE customers ADD COLUMN label text",
    "UPDATE customers SET label = name || ' of ' || org",
    "ALTER TABLE customers DROP COLUMN name",
    "ALTER TABLE customers RENAME COLUMN label TO name",
    "ALTER TABLE orders ADD COLUMN region int",
    "UPDATE orders SET region = 1 WHERE region IS NULL AND paid IS FALSE",
    "DELETE FROM orders WHERE id > 1700",
    "ALTER TABLE orders RENAME COLUMN note TO old_note",
    "ALTER TABLE orders DROP COLUMN old_note",
    "UPDATE regions SET name = upper(name)",
]
COLUMNS = "SELECT array_agg(attname::text ORDER BY attnum) FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped"  # noqa: E501
LEFT = "SELECT count(*) FROM orders"
DROP_ORG = "ALTER TABLE customers DROP org"
DROP, TRIM = "ALTER TABLE orders DROP COLUMN note", "DELETE FROM orders WHERE id > 1700"


def tickets(proxy, db):
    return proxy.get("tickets", agent=db.name)


def as_query(agent, statements):
    agent.execute(transaction(*statements))


def as_pipeline(agent, statements):
    try:
        with agent.pipeline():
            for sql in ("BEGIN", *statements, "COMMIT"):
                agent.execute(sql)
    finally:
        agent.rollback()


def within_a_transaction(agent, statements):
    with agent.transaction():
        agent.execute("; ".join(statements))


@pytest.mark.parametrize("send", [as_query, as_pipeline, within_a_transaction])
def test_a_migration_takes_one_ticket_that_shows_every_step(agent, shop, proxy, send):
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        send(agent, MIGRATION)
    ticket = proxy.approve(shop)
    steps = ticket["evidence"]["transaction"]
    assert [step["sql"] for step in steps] == MIGRATION
    assert [number for number, step in enumerate(steps, 1) if step["rules"]] == [4, 5, 6, 9, 10, 11]
    assert {"no-where", "data-loss", "rename", "many-rows"} <= rules(ticket)
    assert counts(ticket)["public.orders", "delete"] == (300, "counted")
    assert counts(ticket)["public.orders", "update"] == (2000, "estimated")
    assert effects(ticket)["drop public.customers.name"]["rows"] == 50
    assert "cannot be counted" in steps[10]["note"]
    assert effects(ticket)["drop public.orders.old_note"]["rows"] is None

    send(agent, MIGRATION)
    assert shop.value(COLUMNS, ["orders"]) == ["id", "customer", "paid", "region"]
    assert shop.run("SELECT count(*), min(name) FROM customers") == [(50, "customer 1 of org 1")]
    assert [each["outcome"] for each in tickets(proxy, shop)] == ["committed"]


def test_none_of_it_has_run_or_is_locked_while_it_waits(patient, shop):
    shop.run("CREATE SEQUENCE tries")
    job = transaction("LOCK customers", "UPDATE orders SET customer = nextval('tries') WHERE id = 1", DROP, TRIM)
    with patient.connect(shop) as agent, meanwhile(agent.execute, job) as waiting:
        patient.ticket(shop)
        assert shop.value("SELECT is_called FROM tries") is False
        shop.run("BEGIN; LOCK orders, customers NOWAIT; COMMIT")
        patient.approve(shop)
        waiting.result()
    assert shop.value(LEFT) == 1700


def test_five_setvals_take_one_approval_and_none_runs_before_it(agent, shop, proxy):
    shop.run("; ".join(f"CREATE SEQUENCE s{n}" for n in range(5)))
    job = transaction(*(f"SELECT setval('s{n}', 100)" for n in range(5)))
    values = "SELECT array_agg(last_value) FROM pg_sequences"
    assert "Nothing in this transaction was committed" in held(agent, job)
    assert shop.value(values) == [None] * 5
    proxy.approve(shop)
    agent.execute(job)
    assert shop.value(values) == [100] * 5
    held(agent, job)


def test_the_same_batch_twice_takes_one_approval(agent, shop, proxy):
    batch = "DELETE FROM orders WHERE id IN (SELECT id FROM orders ORDER BY id LIMIT 300)"
    held(agent, transaction(batch, batch))
    assert counts(proxy.approve(shop)) == {("public.orders", "delete"): (600, "counted")}
    agent.execute(transaction(batch, batch))
    assert shop.value(LEFT) == 1400


async def test_an_executemany_of_held_statements_is_one_job(proxy, shop):
    agent = await asyncpg.connect(proxy.dsn(shop))
    try:

        async def delete(*ranges):
            async with agent.transaction():
                await agent.executemany("DELETE FROM orders WHERE id > $1 AND id <= $2", ranges)

        with pytest.raises(asyncpg.ObjectNotInPrerequisiteStateError):
            await delete((0, 200), (200, 400), (400, 600))
        assert [step["values"] for step in proxy.approve(shop)["evidence"]["transaction"]][2] == ["400", "600"]
        with pytest.raises(asyncpg.ObjectNotInPrerequisiteStateError):
            await delete((0, 200), (200, 400), (1400, 1600))
        await delete((0, 200), (200, 400), (400, 600))
    finally:
        await agent.close()
    assert shop.value("SELECT min(id) FROM orders") == 601


def test_its_small_writes_are_covered_too(agent, shop, proxy):
    job = transaction(*(f"UPDATE orders SET paid = true WHERE id = {n}" for n in range(1, 151)), DROP)
    held(agent, job)
    ticket = proxy.approve(shop)
    assert (counts(ticket)["public.orders", "update"][0], rules(ticket)) == (150, {"data-loss", "many-rows"})
    agent.execute(job)
    assert shop.value("SELECT count(*) FROM orders WHERE paid") == 150


def test_what_only_running_reveals_is_caught_at_commit(agent, shop, proxy):
    shop.run("""
        CREATE FUNCTION purge() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN DELETE FROM orders WHERE id <= 1000; RETURN NULL; END $$;
        CREATE TRIGGER purge AFTER UPDATE ON customers EXECUTE FUNCTION purge()""")
    job = transaction("UPDATE customers SET org = 'x' WHERE id = 1", TRIM)
    held(agent, job)
    assert counts(proxy.approve(shop))["public.orders", "delete"] == (300, "counted")
    assert "over-approval" in held(agent, job)
    assert shop.value(LEFT) == 2000
    assert counts(proxy.approve(shop))["public.orders", "delete"] == (1300, "measured")
    agent.execute(job)
    assert shop.value(LEFT) == 700


def test_a_dependent_that_the_ticket_could_not_name_needs_another(agent, shop, proxy):
    shop.run("CREATE MATERIALIZED VIEW kept AS TABLE orders")
    job = transaction("ALTER TABLE orders RENAME TO old", "DROP TABLE old CASCADE")
    held(agent, job)
    assert "data-loss" in rules(proxy.approve(shop))
    held(agent, job)
    assert shop.value("SELECT count(*) FROM kept") == 2000
    assert "drop public.kept" in effects(proxy.approve(shop))
    agent.execute(job)
    assert shop.value("SELECT to_regclass('kept')") is None


def test_what_follows_it_in_its_transaction_is_not_covered(agent, shop, proxy):
    job = "; ".join([DROP, *(f"UPDATE orders SET customer = 1 WHERE id = {n}" for n in range(-150, 0))])
    for approve in (True, False):
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState), agent.transaction():
            agent.execute(job)
            for first in (1, 61):
                agent.execute(f"UPDATE orders SET paid = true WHERE id BETWEEN {first} AND {first + 59}")
        if approve:
            proxy.approve(shop)
    assert proxy.ticket(shop)["gate"] == "measure"
    assert shop.value("SELECT count(*) FROM orders WHERE paid") == 0


def test_a_name_that_a_later_setting_moves_is_not_shown_as_the_old_table(agent, shop, proxy):
    shop.run("CREATE SCHEMA other; CREATE TABLE other.orders AS TABLE orders")
    job = transaction(DROP, "SET LOCAL search_path = other", TRIM)
    held(agent, job)
    assert ("public.orders", "delete") not in counts(proxy.approve(shop))
    held(agent, job)
    assert counts(proxy.approve(shop))["other.orders", "delete"] == (300, "measured")
    agent.execute(job)
    assert (shop.value(LEFT), shop.value("SELECT count(*) FROM other.orders")) == (2000, 1700)


@pytest.mark.parametrize(
    ("later", "sqlstate"),
    [
        ("UPDATE customers SET nmae = 'x' WHERE org = 'y'", "42703"),
        ("VACUUM orders", "25001"),
        ("SELECT dblink('')", "42501"),
    ],
)
def test_nobody_is_asked_about_a_job_that_cannot_run(agent, shop, proxy, later, sqlstate):
    refused(agent, transaction(TRIM, later), sqlstate=sqlstate)
    assert tickets(proxy, shop) == []


def test_a_statement_keeps_its_rejection_and_its_approval_among_others(agent, shop, proxy):
    small = "UPDATE customers SET org = 'x' WHERE id = 1"
    held(agent, transaction(DROP))
    proxy.post(f"tickets/{proxy.ticket(shop)['id']}/reject", reason="keep the notes")
    assert "keep the notes" in refused(agent, transaction(small, DROP), sqlstate="42501")
    held(agent, transaction(TRIM))
    proxy.approve(shop)
    agent.execute(transaction(small, TRIM))
    assert (shop.value(LEFT), len(tickets(proxy, shop))) == (1700, 2)


def test_work_on_what_the_job_itself_makes_raises_no_ticket(agent, shop, proxy):
    agent.execute(
        transaction(
            "CREATE TABLE scratch AS TABLE orders",
            "DELETE FROM scratch",
            "CREATE TEMP TABLE customers AS TABLE customers",
            "DELETE FROM customers",
            "DROP TABLE IF EXISTS missing",
            "DROP INDEX orders_customer_idx",
            "CREATE INDEX ON orders (customer)",
            "DROP TABLE scratch",
        )
    )
    assert (tickets(proxy, shop), shop.value("SELECT count(*) FROM customers")) == ([], 50)


def test_a_long_jobs_ticket_shows_the_text_of_each_held_block(agent, shop, proxy):
    harmless = "DO $$ BEGIN CREATE TYPE mood{} AS ENUM ('a'); EXCEPTION WHEN duplicate_object THEN NULL; END $$"
    harmful = "DO $$ BEGIN EXECUTE 'UPDATE customers SET name = NULL WHERE id < ' || 30; END $$"
    job = [*map(harmless.format, range(20)), harmful]
    held(agent, transaction(*job))
    shown = json.dumps(proxy.approve(shop))
    agent.execute(transaction(*job))
    assert shop.value("SELECT count(*) FROM customers WHERE name IS NULL") == 29
    assert "name = NULL" in shown


def test_a_count_that_an_earlier_step_changes_is_not_shown_as_exact(agent, shop, proxy):
    job = transaction("UPDATE orders SET paid = true WHERE id <= 90", "DELETE FROM orders WHERE paid", DROP_ORG)
    held(agent, job)
    shown = counts(proxy.approve(shop))["public.orders", "delete"]
    agent.execute(job)
    assert (shown, 2000 - shop.value(LEFT)) == ((90, "estimated"), 90)


def test_a_copy_in_another_schema_does_not_hide_what_is_done_to_the_table(agent, shop, proxy):
    shop.run("CREATE SCHEMA archive")
    held(agent, transaction("CREATE TABLE archive.orders AS SELECT * FROM orders WHERE id > 1700", TRIM, DROP_ORG))
    ticket = proxy.ticket(shop)
    assert ("many-rows" in rules(ticket), counts(ticket).get(("public.orders", "delete"))) == (True, (300, "counted"))


def test_a_jobs_sample_rows_hide_a_staged_secret(shared_proxy, shop):
    proxy = shared_proxy(rules="sensitive: [customers.name]")
    shop.run("CREATE TABLE staging AS SELECT 'old' AS what")
    job = ("UPDATE staging SET what = 'HUSH'", "UPDATE customers SET name = what FROM staging WHERE id = 1")
    with proxy.connect(shop) as agent:
        held(agent, transaction(*job))
    ticket = proxy.ticket(shop)
    assert "HUSH" not in json.dumps(ticket["evidence"]["transaction"])
    assert "HUSH" not in json.dumps(ticket["evidence"]["previews"])


def test_a_setting_within_a_job_does_not_make_a_later_step_fail(agent, shop, proxy):
    trim = "DELETE FROM orders WHERE id > current_setting('app.last')::int"
    held(
        agent, transaction("UPDATE orders SET paid = true WHERE id = 1", "SET LOCAL app.last = '1700'", trim, DROP_ORG)
    )


def test_a_rename_and_a_backfill_take_one_ticket(agent, shop, proxy):
    job = transaction("ALTER TABLE customers RENAME TO clients", "UPDATE clients SET org = 'x'")
    held(agent, job)
    proxy.approve(shop)
    agent.execute(job)
    assert shop.value("SELECT count(*) FROM clients WHERE org = 'x'") == 50


def test_a_ticket_counts_a_list_of_keys_and_warns_of_triggers(agent, shop, proxy):
    shop.run("""CREATE TRIGGER same BEFORE UPDATE ON customers
        FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()""")
    steps = ["DELETE FROM orders WHERE id IN (1, 2, 9000, 9001)", "UPDATE customers SET name = 'x' WHERE id = 1", DROP]
    held(agent, transaction(*steps))
    found = {each["table"]: each for each in proxy.approve(shop)["evidence"]["counts"] if each["operation"] != "drop"}
    assert (found["public.orders"]["rows"], found["public.orders"]["basis"]) == (2, "counted")
    assert "triggers" in found["public.customers"]["note"]
    refused(agent, transaction("UPDATE orders SET typo = 1 WHERE id IN (1, 2)", DROP), sqlstate="42703")
