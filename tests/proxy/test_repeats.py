"""The rows of an executemany are judged as one. Replies, tickets, the record and metrics must not show it."""

import random

import pytest

from pginterlock.wire.frontend import PORTAL, Bind, Describe, Execute, Parse, Sync
from tests.support.conversation import Conversation, comparable, errors
from tests.support.database import eventually

SCHEMA = """
CREATE TABLE items (id int PRIMARY KEY, amount int); INSERT INTO items SELECT n, 0 FROM generate_series(1, 1500) n;
CREATE TABLE loaded (id int PRIMARY KEY); ANALYZE items
"""
INSERT, UPDATE = "INSERT INTO loaded VALUES ($1)", "UPDATE items SET amount = amount + 1 WHERE id = $1"
DATA = "SELECT (SELECT count(*) FROM loaded), sum(amount) FROM items"


def rows(sql, values, parse_each=False):
    parse, run = Parse(b"", sql.encode()), [Describe(PORTAL, b""), Execute(b"")]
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
def test_replies_and_data_are_those_of_a_direct_connection(shared_proxy, cluster, db, batches, parse_each):
    messages = [message for batch in batches for message in rows(*batch, parse_each)]

    def outcome(port):
        db.run(f"DROP TABLE IF EXISTS items, loaded; {SCHEMA}")
        return [comparable(reply) for reply in send(port, db, messages)], db.run(DATA)

    assert outcome(shared_proxy(transactions="wrap").port) == outcome(cluster.port)


def test_an_approval_binds_every_value_however_the_rows_arrive(shared_proxy, db):
    proxy, ids = shared_proxy(transactions="wrap"), list(range(1, 1301))
    db.run(SCHEMA)
    assert errors(send(proxy.port, db, rows(UPDATE, ids))) == ["55000"]
    assert [step["count"] for step in proxy.approve(db)["evidence"]["steps"]] == [1000, 300]
    for changed in (500, 1200):
        assert errors(send(proxy.port, db, rows(UPDATE, [*ids[:changed], 1400, *ids[changed + 1 :]]))) == ["55000"]
    assert db.run(DATA) == [(0, 0)]
    assert errors(send(proxy.port, db, rows(UPDATE, ids), split_by=random.Random(0))) == []
    assert db.run(DATA) == [(0, 1300)]


def test_the_record_and_the_metrics_are_the_same_without_caches(shared_proxy, db):
    def traces(proxy):
        db.run(f"DROP TABLE IF EXISTS items, loaded; {SCHEMA}")
        with Conversation(proxy.port, db) as client:
            for messages in ("BEGIN", "SAVEPOINT a", rows(INSERT, [*range(30), 7, 50, 51, 52]), "ROLLBACK TO a"):
                client.query(messages) if isinstance(messages, str) else (
                    client.send(*messages, Sync()),
                    client.until(),
                )
            client.send(*rows(UPDATE, range(1495, 1505)), *rows(INSERT, range(1100)), Sync())
            assert errors(client.until() + client.query("COMMIT")) == []
        (entry,) = eventually(lambda: proxy.get("record/entries", agent=db.name, kind="commit"))
        whole = proxy.get(f"record/transactions/{entry['id']}")
        counted = [line for line in proxy.api.get("/metrics").text.splitlines() if db.name in line]
        return whole["statements"], whole["omitted"], whole["changes"], sorted(counted)

    joined, apart = (traces(shared_proxy(transactions="wrap", caches=caches)) for caches in (True, False))
    assert joined == apart
    assert (len(joined[0]), joined[1], db.run(DATA)) == (1000, 141, [(1100, 6)])
