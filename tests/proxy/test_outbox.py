"""A statement that is judged before the ones ahead of it have run meets what it would have met after them."""

import signal
import struct
import time

import psycopg
import pytest

from pginterlock.wire import backend
from pginterlock.wire.frontend import STATEMENT, Bind, CopyData, CopyDone, Describe, Execute, Flush, Parse, Query, Sync
from tests.server.support import cancel
from tests.support.conversation import Conversation, comparable, errors, statement
from tests.support.database import eventually

PAY = "UPDATE orders SET paid = true WHERE id = {}"
PAID = "SELECT count(*) FROM orders WHERE paid"
BLOCKED = (
    "SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted AND datname = current_database()"
)
CHANGES_HOW_STRINGS_ARE_READ = """
CREATE TABLE switch (id int PRIMARY KEY); INSERT INTO switch VALUES (1);
CREATE FUNCTION flip() RETURNS trigger LANGUAGE plpgsql AS
    $$BEGIN PERFORM set_config('standard_conforming_strings', 'off', false); RETURN NEW; END$$;
CREATE TRIGGER flip BEFORE UPDATE ON switch FOR EACH ROW EXECUTE FUNCTION flip()
"""
FLIP = "UPDATE switch SET id = 1 WHERE id = 1"
FIVE = "rules: [{id: five, when: budget.rows > 5, action: hold, message: Enough.}]"


def ask(client, *messages):
    client.send(*messages, Sync())
    return client.until()


def warmed(proxy, db, times=3):
    client = Conversation(proxy.port, db)
    for _ in range(times):
        assert not errors(client.query(PAY.format(1)))
    return client


def block(client, db):
    """Sends an UPDATE that waits for a row lock. Returns the connection that holds it."""
    holder = psycopg.connect(db.dsn)
    holder.execute("SELECT FROM orders WHERE id = 2 FOR UPDATE")
    client.send(Query(PAY.format(2).encode()))
    eventually(lambda: db.run(BLOCKED))
    return holder


def test_a_trigger_cannot_change_how_the_next_statement_is_read(wrapping, shop):
    shop.run(CHANGES_HOW_STRINGS_ARE_READ)
    with Conversation(wrapping.port, shop) as client:
        for _ in range(3):
            assert not errors(client.query(rf"{FLIP}; SELECT 'a\' , '; DELETE FROM orders; COMMIT; --'"))
            ask(client, *statement(FLIP), Parse(b"", rb"SELECT 'a\tb'"))
            assert ask(client, Bind(b"", b""), Execute(b""))[1].values == (rb"a\tb",)
    assert shop.value("SELECT count(*) FROM orders") == 2000


def test_a_row_cannot_change_how_the_next_rows_parse_is_read(wrapping, shop):
    shop.run(CHANGES_HOW_STRINGS_ARE_READ)
    row = statement(r"UPDATE switch SET id = 1 WHERE id = $1 RETURNING 'a\tb'", 1)
    with Conversation(wrapping.port, shop) as client:
        replies = ask(client, *row * 5)
    assert [reply.values for reply in replies if isinstance(reply, backend.DataRow)] == [(rb"a\tb",)] * 5


def test_a_prepared_copy_is_answered_once(wrapping, shop):
    with Conversation(wrapping.port, shop) as client:
        ask(client, Parse(b"copy", b"COPY customers (id) FROM STDIN"))
        for number in (b"100", b"101"):
            client.send(Bind(b"", b"copy"), Execute(b""), Sync())
            client.until(backend.CopyInResponse)
            assert ask(client, CopyData(number + b"\n"), CopyDone())[0].tag == b"COPY 1"
            assert client.query("SELECT 1")[1].values == (b"1",)
    assert shop.value("SELECT count(*) FROM customers WHERE id >= 100") == 2


NARROW = "UPDATE orders SET note = 'narrow' WHERE id = 600 AND customer = 14"
WIDE = "UPDATE orders SET note = '{}' WHERE customer = 14"
ARM = "UPDATE orders SET id = NULL WHERE id = 600 AND customer = 14"


def test_a_retry_is_widened_from_the_statement_just_ahead_of_it(wrapping, shop):
    with Conversation(wrapping.port, shop) as client:
        answers = [client.query(sql) for sql in (NARROW, WIDE.format("a"), ARM, f"{NARROW}; {WIDE.format('b')}")]
    assert [errors(replies) for replies in answers] == [[], [], ["23502"], ["55000"]]
    assert shop.value("SELECT count(*) FROM orders WHERE note = 'b'") == 0


def test_a_widened_retry_is_measured_in_full(shared_proxy, shop):
    rules = "rules: [{id: wider, when: retry.widened && txn.updated > 5, action: deny, message: Wider.}]"
    with Conversation(shared_proxy(rules=rules, extend=False, transactions="wrap").port, shop) as client:
        answers = [client.query(sql) for sql in (*[WIDE.format("a")] * 2, NARROW, ARM, WIDE.format("b"))]
    assert [errors(replies) for replies in answers] == [[], [], [], ["23502"], ["42501"]]
    assert shop.value("SELECT count(*) FROM orders WHERE note = 'b'") == 0


SAVED = [Query(b"BEGIN; SAVEPOINT a")]


@pytest.mark.parametrize(
    "steps",
    [
        [
            SAVED,
            [Parse(b"", b"COMMIT AND CHAIN"), Bind(b"", b""), Sync()],
            [*statement(PAY.format(1)), *statement("SELECT 1"), Execute(b""), Sync()],
        ],
        [
            [*statement("BEGIN"), *statement(PAY.format(1)), Parse(b"", b"SELECT 1; SELECT 2"), Sync()],
            [Parse(b"end", b"ROLLBACK"), Bind(b"", b"end"), Execute(b""), Sync()],
            [Bind(b"", b""), Execute(b""), Sync()],
            [Query(b"DEALLOCATE ALL")],
        ],
        [[Query(b"BEGIN; UPDATE orders SET id = 2 WHERE id = 1 RETURNING id; COMMIT")]],
        [[Query(b"BEGIN; UPDATE orders SET id = 1 WHERE id = 0 RETURNING id; SELECT 1")]],
    ],
    ids=["portal-bound-again", "failed-parse", "failed-returning", "nothing-returned"],
)
def test_replies_are_those_of_a_direct_connection(wrapping, cluster, shop, steps):
    def answers(port):
        with Conversation(port, shop) as client:
            whole = [*steps, [Query(b"ROLLBACK")]] * 3
            return [client.send(*step) or [comparable(reply) for reply in client.until()] for step in whole]

    assert answers(wrapping.port) == answers(cluster.port)
    assert (shop.value(PAID), wrapping.get("record/entries", agent=shop.name, kind="commit")) == (0, [])


def test_a_batch_that_follows_a_failure_with_no_sync_is_skipped(wrapping, shop):
    with Conversation(wrapping.port, shop) as client:
        ask(client, Parse(b"pay", PAY.format(1).encode()))
        for _ in range(3):
            client.query("BEGIN")
            client.send(*statement("SELECT 1 / 0"), Flush())
            client.until(backend.ErrorResponse)
            assert ask(client, Bind(b"", b"pay"), Execute(b"")) == [backend.ReadyForQuery(b"E")]
            client.query("COMMIT")
    assert shop.value(PAID) == 0


def test_types_that_were_described_reach_the_record(wrapping, shop):
    run = [Bind(b"", b"pay", (1,), (struct.pack("!i", 7),)), Execute(b"")]
    with Conversation(wrapping.port, shop) as client:
        ask(client, Parse(b"pay", PAY.format("$1").encode()), Describe(STATEMENT, b"pay"), *run, *run)
    (entry,) = eventually(lambda: wrapping.get("record/entries", agent=shop.name, kind="commit"))
    assert wrapping.get(f"record/transactions/{entry['id']}")["statements"][1]["values"] == ["7"]


def test_statements_that_are_not_sent_yet_count_towards_the_limit(shared_proxy, shop):
    names = [b"pay%d" % number for number in range(9)]
    each = [[Parse(name, PAY.format(1).encode()), Bind(b"", name), Execute(b"")] for name in names]
    with warmed(shared_proxy(transactions="wrap", limits={"prepared_statements": 5}), shop) as client:
        assert errors(ask(client, *(message for messages in each for message in messages))) == ["54000"]


def test_a_cancel_reaches_a_write_that_is_not_sent_yet(wrapping, shop):
    with warmed(wrapping, shop) as client:
        client.send(*statement(PAY.format(2)))
        time.sleep(0.3)
        cancel(wrapping.port, client.login.key)
        assert errors(ask(client)) == ["57014"]
    assert shop.value(PAID) == 1


def test_a_write_that_waited_for_a_lock_is_judged_by_the_rules_of_its_commit(own_proxy, shop):
    proxy = own_proxy(rules="rules: []", transactions="wrap")
    with warmed(proxy, shop) as client, block(client, shop) as holder:
        (proxy.directory / "rules.yaml").write_text("rules: [{id: freeze, when: txn.updated > 0, action: deny}]")
        proxy.process.send_signal(signal.SIGHUP)
        eventually(lambda: "reloaded" in proxy.log.read_text())
        time.sleep(1)
        holder.rollback()
        assert errors(client.until()) == ["42501"]
    assert shop.value(PAID) == 1


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_write_that_waits_for_a_lock_does_not_commit_once_the_proxy_has_gone(own_proxy, shop, how):
    proxy = own_proxy(transactions="wrap", drain_timeout=1)
    with warmed(proxy, shop) as client, block(client, shop) as holder:
        ((pid,),) = shop.run(BLOCKED)
        proxy.stop(how)
        time.sleep(1 if how == signal.SIGKILL else 0)
        holder.rollback()
        eventually(lambda: not shop.run("SELECT 1 FROM pg_stat_activity WHERE pid = %s", [pid]))
    assert shop.value(PAID) == 1


def test_a_backend_that_is_terminated_before_its_commit_spends_no_budget(shared_proxy, shop):
    proxy = shared_proxy(rules=FIVE, transactions="wrap")
    with warmed(proxy, shop, times=4) as client, block(client, shop):
        shop.run(f"SELECT pg_terminate_backend(pid) FROM ({BLOCKED}) blocked")
        assert errors(client.rest()) == ["57P01"]
    with Conversation(proxy.port, shop) as client:
        assert [errors(client.query(PAY.format(number))) for number in (3, 4)] == [[], ["55000"]]
