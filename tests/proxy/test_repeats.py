"""The rows of an executemany are judged as one. Replies, tickets, the record and metrics must not show it."""

import random

import pytest

from pginterlock.wire.frontend import PORTAL, Bind, Describe, Execute, Flush, Parse, Query, Sync
from tests.support.conversation import Conversation, comparable, errors
from tests.support.database import eventually

SCHEMA = """
CREATE TABLE items (id int PRIMARY KEY, amount int); INSERT INTO items SELECT n, 0 FROM generate_series(1, 1500) n;
CREATE TABLE loaded (id int PRIMARY KEY); ANALYZE items
"""
INSERT, UPDATE = "INSERT INTO loaded VALUES ($1)", "UPDATE items SET amount = amount + 1 WHERE id = $1"
DATA = "SELECT (SELECT count(*) FROM loaded), sum(amount) FROM items"


def rows(sql, values, parse_each=False, between=()):
    parse, run = Parse(b"", sql.encode()), [Describe(PORTAL, b""), Execute(b""), *between]
    each = [[*[parse] * parse_each, Bind(b"", b"", (), (str(value).encode(),)), *run] for value in values]
    return [*[parse] * (not parse_each), *(message for row in each for message in row)]


def send(port, db, messages, split_by=None):
    with Conversation(port, db) as client:
        client.send(*messages, Sync(), split_by=split_by)
        return client.until()


@pytest.mark.parametrize("parse_each", [False, True])
@pytest.mark.parametrize(
    "batches",
    [
        [(INSERT, range(40))],
        [(f"{INSERT} RETURNING id", range(40)), (UPDATE, range(1490, 1510))],
        *([(INSERT, [*range(before), "x", *range(50, 50 + after)])] for before, after in ((0, 9), (9, 9), (9, 0))),
        [(INSERT, [*range(1200), 7, *range(1200, 1300)])],
    ],
    ids=["plain", "returning", "first-fails", "middle-fails", "last-fails", "duplicate"],
)
def test_replies_and_data_are_those_of_a_direct_connection(wrapping, cluster, db, batches, parse_each):
    messages = [message for batch in batches for message in rows(*batch, parse_each)]

    db.run(SCHEMA)

    def outcome(port):
        db.run("DELETE FROM loaded; UPDATE items SET amount = 0")
        return [comparable(reply) for reply in send(port, db, messages)], db.run(DATA)

    assert outcome(wrapping.port) == outcome(cluster.port)


def test_an_approval_binds_every_value_however_the_rows_arrive(wrapping, db):
    proxy, ids = wrapping, list(range(1, 1301))
    db.run(SCHEMA)
    assert errors(send(proxy.port, db, rows(UPDATE, ids))) == ["55000"]
    assert [step["count"] for step in proxy.approve(db)["evidence"]["transaction"]] == [1000, 300]
    for changed in (500, 1200):
        assert errors(send(proxy.port, db, rows(UPDATE, [*ids[:changed], 1400, *ids[changed + 1 :]]))) == ["55000"]
    assert db.run(DATA) == [(0, 0)]
    assert errors(send(proxy.port, db, rows(UPDATE, ids), split_by=random.Random(0))) == []
    assert db.run(DATA) == [(0, 1300)]


def test_the_record_and_the_metrics_are_those_of_rows_sent_one_by_one(wrapping, db):
    db.run(SCHEMA)

    def load(between):
        db.run("DELETE FROM loaded")
        failing = rows(INSERT, [*range(30), 7, 50, 51, 52], between=between)
        rest = rows(UPDATE, range(1495, 1505), between=between) + rows(INSERT, range(1100), between=between)
        with Conversation(wrapping.port, db) as client:
            client.query("BEGIN; SAVEPOINT a")
            client.send(*failing, Sync(), Query(b"ROLLBACK TO a"), *rest, Sync(), Query(b"COMMIT"))
            assert [errors(client.until()) for _ in range(4)] == [["23505"], [], [], []]
        lines = wrapping.api.get("/metrics").text.splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if db.name in line and "_total" in line}

    once, twice = load([]), load([Flush()])
    assert once and twice == {name: 2 * count for name, count in once.items()}
    eventually(lambda: len(wrapping.get("record/entries", agent=db.name, kind="commit")) == 2)
    entries = wrapping.get("record/entries", agent=db.name, kind="commit")
    joined, apart = (wrapping.get(f"record/transactions/{entry['id']}") for entry in entries)
    assert all(joined[key] == apart[key] for key in ("statements", "omitted", "changes"))
    assert (len(joined["statements"]), joined["omitted"], db.run(DATA)) == (1000, 141, [(1100, 12)])
