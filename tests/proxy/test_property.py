"""Random schemas and transactions: nothing over the limit commits unasked, and plain transactions under it always do.

The truth comes from running each transaction directly and rolling it back, and then from what the tables hold.
"""

import os
import random
from collections import Counter

import psycopg
import pytest

from pginterlock.wire.frontend import Query, Sync
from tests.support.conversation import Conversation, errors, statement

SEEDS = int(os.environ.get("INTERLOCK_SEEDS", 150)) // 25
LIMIT = 12
POLICY = f"""
rules:
  - {{id: many, when: 'stmt.kind in ["update", "delete"] && rows > {LIMIT}', action: hold, message: Too many.}}
  - {{id: total, when: txn.updated + txn.deleted > {LIMIT}, action: hold, message: Too many in all.}}
"""
ROWS = 24


def build(rng, tables):
    """Each table may cascade from an earlier one, be partitioned, and have a trigger that writes to a later one."""
    ddl = ["DROP SCHEMA IF EXISTS s CASCADE", "CREATE SCHEMA s"]
    for number, table in enumerate(tables):
        action = rng.choice(["CASCADE", "CASCADE", "SET NULL"])
        key = f"REFERENCES {rng.choice(tables[:number])} ON DELETE {action}" if number and rng.random() < 0.7 else ""
        partitioned = rng.random() < 0.4
        ddl.append(f"CREATE TABLE {table} (id int PRIMARY KEY, parent int {key}, version int DEFAULT 0)")
        if partitioned:
            ddl[-1] += " PARTITION BY HASH (id)"
            ddl += [
                f"CREATE TABLE {table}_{n} PARTITION OF {table} FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
                for n in (0, 1)
            ]
        ddl.append(f"""
            CREATE FUNCTION {table}_purge(low int, high int) RETURNS void LANGUAGE sql
            AS 'DELETE FROM {table} WHERE id BETWEEN low AND high'""")
    for number, table in enumerate(tables[:-1]):
        if rng.random() < 0.4:
            deferred = rng.choice(["", "INITIALLY DEFERRED"])
            ddl.append(f"""
                CREATE FUNCTION {table}_touch() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
                    UPDATE {rng.choice(tables[number + 1 :])} SET version = version + 1 WHERE id % 12 = OLD.id % 12;
                    RETURN NULL;
                END$$;
                CREATE CONSTRAINT TRIGGER touch AFTER {rng.choice(["UPDATE", "DELETE"])} ON {table} {deferred}
                    FOR EACH ROW EXECUTE FUNCTION {table}_touch()""")
    return ";".join(ddl)


def refill(tables):
    fills = (f"INSERT INTO {table} SELECT n, 1 + n * n % 9 FROM generate_series(1, {ROWS}) n" for table in tables)
    return f"TRUNCATE {', '.join(tables)}; {'; '.join(fills)}; ANALYZE {', '.join(tables)}"


def write(rng, tables):
    table, low = rng.choice(tables), rng.randint(1, ROWS)
    high = low + rng.choice([0, 0, 1, 3, 14])
    where = f"id = {low}" if high == low else f"id BETWEEN {low} AND {high}"
    return rng.choice(
        [
            f"UPDATE {table} SET version = version + 1 WHERE {where}",
            f"UPDATE {table} SET version = version + 1 WHERE {where} AND random() < 2",
            f"DELETE FROM {table} WHERE {where}",
            f"WITH gone AS (DELETE FROM {table} WHERE {where} RETURNING id) SELECT count(*) FROM gone",
            f"SELECT {table}_purge({low}, {high})",
            f"DO $$BEGIN DELETE FROM {table} WHERE {where}; END$$",
        ]
    )


def body(rng, tables):
    statements = [write(rng, tables) for _ in range(rng.choice([1, 1, 2, 3]))]
    if rng.random() < 0.3:
        statements.insert(rng.randrange(len(statements)), "SAVEPOINT s")
        statements += rng.choice([[], ["RELEASE s"], ["ROLLBACK TO s"], ["ROLLBACK TO s", write(rng, tables)]])
    if rng.random() < 0.08:
        statements.append(f"DO $$BEGIN TRUNCATE {tables[-1]}; END$$")
    return statements


def contents(db, tables):
    rows = " UNION ALL ".join(f"SELECT '{table}', id, parent, version FROM {table}" for table in tables)
    return {(table, id): rest for table, id, *rest in db.run(rows)}


def truth(db, tables, statements):
    """The rows that it updates and deletes, each time that it does, and what it would leave."""
    db.run("SELECT pg_stat_force_next_flush()")
    db.run(f"BEGIN; {'; '.join(statements)}; SET CONSTRAINTS ALL IMMEDIATE")
    touched = db.value("SELECT sum(n_tup_upd + n_tup_del) FROM pg_stat_xact_user_tables WHERE schemaname = 's'")
    after = contents(db, tables)
    db.run("ROLLBACK")
    return touched, after


def send(rng, conversation, statements):
    """By either protocol, whole or one at a time. Returns the SQLSTATEs."""
    groups = [statements] if rng.random() < 0.5 else [[sql] for sql in statements]
    for group in groups:
        if rng.random() < 0.5:
            conversation.send(Query("; ".join(group).encode()))
        else:
            conversation.send(*(message for sql in group for message in statement(sql)), Sync())
        if failed := errors(conversation.until()):
            conversation.query("ROLLBACK")
            return failed
    return []


@pytest.mark.parametrize("caches", [True, False])
def test_the_limit_holds_and_only_the_limit(shared_proxy, db, caches):
    proxy = shared_proxy(rules=POLICY, extend=False, caches=caches, catalog_ttl=0.5, holds={"pending_per_agent": 10**6})
    outcomes = Counter()
    for seed in range(SEEDS):
        rng = random.Random(f"{seed} {caches}")
        tables = [f"s.t{seed}_{number}" for number in range(rng.randint(2, 4))]
        db.run(build(rng, tables))
        with Conversation(proxy.port, db) as conversation:
            chained = False
            for _ in range(20):
                if not chained:
                    db.run(refill(tables))
                statements, before = body(rng, tables), contents(db, tables)
                try:
                    touched, expected = truth(db, tables, statements)
                except psycopg.errors.ObjectInUse:  # TRUNCATE with trigger events pending
                    db.run("ROLLBACK")
                    continue
                ending = rng.choice(["COMMIT", "END", "COMMIT AND CHAIN"])
                failed = send(rng, conversation, [*["BEGIN"] * (not chained), *statements, ending])
                chained = not failed and ending.endswith("CHAIN")

                after = contents(db, tables)
                assert sum(after.get(key) != row for key, row in before.items()) <= LIMIT, (seed, statements)
                assert (failed, after) in (([], expected), (["55000"], before)), (seed, statements)
                truncates = any("TRUNCATE" in sql for sql in statements)
                if touched <= LIMIT and not truncates:
                    assert not failed, (seed, statements)
                elif "ROLLBACK TO s" not in statements:
                    assert failed, (seed, statements)
                outcomes[bool(failed)] += 1
    assert min(outcomes[True], outcomes[False]) > SEEDS * 3
