"""Sequences that drivers send rarely or hide, as raw messages. Every reply is compared with Postgres's own."""

from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from pginterlock.wire.frontend import (
    PORTAL,
    Bind,
    CopyData,
    CopyDone,
    CopyFail,
    Describe,
    Execute,
    Parse,
    Query,
    Sync,
)
from tests.drivers.support import BIG, approve_big, times_committed
from tests.server.support import Raw
from tests.support.database import PASSWORD

END = b"the end"


class Account:
    def __init__(self, name):
        self.name, self.password = name, PASSWORD


@contextmanager
def logged_in(dsn):
    address = urlsplit(dsn)
    with Raw(address.port) as raw:
        raw.start(user=address.username, database=address.path[1:])
        raw.log_in(Account(address.username))
        yield raw


def exchange(raw, *messages):
    """Every reply to the messages. A last Query marks the end, so that a spare ReadyForQuery would show."""
    raw.socket.sendall(b"".join(message.encode() for message in (*messages, Query(b"SELECT '%s'" % END))))
    replies = []
    while not (reply := raw.next())[1].endswith(END):
        replies.append((chr(reply[0]), reply[1]))
    assert [chr(raw.next()[0]) for _ in "CZ"] == ["C", "Z"]
    return replies[:-1]


def kinds(replies):
    return "".join(kind for kind, _ in replies)


def conversation(*messages):
    def work(dsn):
        with logged_in(dsn) as raw:
            return exchange(raw, *messages)

    return work


def statement(sql):
    return Parse(b"", sql), Bind(b"", b""), Execute(b"")


@pytest.mark.parametrize(("ending", "expected"), [(CopyDone(), "12GCZ"), (CopyFail(b"gave up"), "12GEZ")])
@pytest.mark.parametrize("mode", ["proxy", "wrapping"], ids=["require", "wrap"])
def test_copy_in_the_extended_protocol_is_ready_once(request, same_as_direct, shop, mode, ending, expected):
    copy = [*statement(b"COPY customers (id) FROM STDIN"), Sync(), CopyData(b"100\n"), ending, Sync()]
    if mode == "proxy":
        copy, expected = [Query(b"BEGIN"), *copy, Query(b"COMMIT")], f"CZ{expected}CZ"
    assert kinds(same_as_direct(request.getfixturevalue(mode), conversation(*copy))) == expected
    assert shop.value("SELECT count(*) FROM customers") == 50 + (ending == CopyDone())


@pytest.mark.parametrize(
    "sql",
    [b"SELECT generate_series(1, 5)", b"INSERT INTO customers SELECT generate_series(100, 104) RETURNING id"],
    ids=["read", "write"],
)
def test_a_row_limit_suspends_the_portal(wrapping, same_as_direct, sql):
    batch = [Parse(b"", sql), Bind(b"", b""), *[Execute(b"", 2)] * 3, Sync()]
    assert kinds(same_as_direct(wrapping, conversation(*batch))) == "12DDsDDsDCZ"


def test_a_row_limit_across_syncs_in_a_transaction(either, same_as_direct):
    portal = [Parse(b"", b"SELECT generate_series(1, 5)"), Bind(b"p", b""), *[Execute(b"p", 2), Sync()] * 3]
    replies = same_as_direct(either, conversation(Query(b"BEGIN"), *portal, Query(b"COMMIT")))
    assert kinds(replies) == "CZ12DDsZDDsZDCZCZ"


def test_nothing_to_run_is_an_empty_query(either, same_as_direct):
    messages = []
    for text in (b"", b";", b" ; ; ", b"-- only this", b"/* only this */"):
        messages += [Query(text), Parse(b"", text), Bind(b"", b""), Describe(PORTAL, b""), Execute(b""), Sync()]
    assert kinds(same_as_direct(either, conversation(*messages))) == "IZ12nIZ" * 5


@pytest.mark.parametrize("forget", [b"DEALLOCATE ALL", b"DEALLOCATE s0", b"DISCARD ALL"])
def test_a_name_used_again_is_judged_as_its_new_statement(either, shop, forget):
    run = [Bind(b"", b"s0"), Execute(b""), Sync()]
    with logged_in(either.dsn(shop)) as raw:
        assert kinds(exchange(raw, Parse(b"s0", b"SELECT 1"), *run, *run)) == "12DCZ2DCZ"
        again = [Query(forget), Parse(b"s0", b"DELETE FROM orders"), Sync()]
        replies = exchange(raw, *again, Query(b"BEGIN"), *run, Query(b"COMMIT"))
    assert [b"C55000\0" in body for kind, body in replies if kind == "E"] == [True]
    assert either.ticket(shop)["sql"] == "DELETE FROM orders"
    assert shop.value("SELECT count(*) FROM orders") == 2000


def test_a_hold_skips_the_rest_of_its_batch(wrapping, shop):
    batch = [*statement(BIG.encode()), *statement(b"INSERT INTO customers VALUES (100)"), Sync()]
    with logged_in(wrapping.dsn(shop)) as raw:
        assert kinds(exchange(raw, *batch)).lstrip("12") == "EZ"
        assert shop.value("SELECT max(id) FROM customers") == 50
        approve_big(wrapping, shop)
        assert kinds(exchange(raw, *batch)) == "12C12CZ"
    assert times_committed(shop) == 1
    assert shop.value("SELECT max(id) FROM customers") == 100
