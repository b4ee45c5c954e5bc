"""Each limit is refused with its name, and the connection lives on."""

import psycopg
import pytest

from pginterlock.radius.effects.catalogs import CONSTRAINT, LONGEST_TREE
from pginterlock.radius.effects.queries import rows_sql
from pginterlock.wire import backend
from pginterlock.wire.frontend import Bind, Close, Execute, FunctionCall, Parse, Query, Sync
from tests.support.agent import counts, held, meanwhile, refused, transaction
from tests.support.conversation import Conversation, errors, statement

LIMITS = {"statement_bytes": 5000, "statements_per_query": 20, "prepared_statements": 3}


@pytest.fixture
def tight(shared_proxy):
    return shared_proxy(limits=LIMITS, holds={"pending_per_agent": 2})


@pytest.mark.parametrize(
    ("sql", "values", "setting"),
    [
        (f"SELECT '{'x' * 1_000_000}'", None, "statement_bytes"),
        ("SELECT %s", ["x" * 5001], "statement_bytes"),
        ("SELECT 1;" * 21, None, "statements_per_query"),
        ("".join(f"PREPARE p{n} AS SELECT;" for n in range(4)), None, "prepared_statements"),
        ("BEGIN;" + "SAVEPOINT s;" * 4, None, "prepared_statements"),
    ],
    ids=["text", "value", "statements", "prepared", "savepoints"],
)
def test_a_limit_is_named(tight, db, sql, values, setting):
    with tight.connect(db) as agent:
        assert f"limits.{setting}" in refused(agent, sql, values, sqlstate="54000")
        assert agent.execute("SELECT 1").fetchone() == (1,)


def test_remembered_reads_count_towards_the_prepared_statements_too(tight, db):
    with Conversation(tight.port, db) as agent:
        agent.query("SELECT 1")
        agent.send(*(Parse(b"s%d" % n, b"SELECT 1") for n in range(5)), Sync())
        replies = agent.until()
    assert (replies.count(backend.ParseComplete()), errors(replies)) == (3, ["54000"])


def test_an_agent_has_only_so_many_tickets(tight, shop):
    with tight.connect(shop) as agent:
        for limit in (500, 600, 500):
            held(agent, transaction(f"DELETE FROM orders WHERE id < {limit}"))
        refused(agent, transaction("DELETE FROM orders WHERE id < 700"), sqlstate="53400")
    assert len(tight.pending(shop)) == 2


@pytest.mark.parametrize("terms", [3_000, 100_000], ids=["here", "in the parser's process"])
def test_deep_nesting_is_refused(agent, terms):
    assert refused(agent, "SELECT " + "1+" * terms + "1", sqlstate="54001").startswith("interlock: ")
    assert agent.execute("SELECT 1").fetchone() == (1,)


def test_others_are_served_while_a_large_statement_is_parsed(agent, proxy, shop):
    rows = ", ".join(f"({n}, '{'x' * 2000}')" for n in range(3000, 13000))
    served = 0
    with (
        proxy.connect(shop) as other,
        meanwhile(agent.execute, transaction(f"INSERT INTO orders (id, note) VALUES {rows}")) as big,
    ):
        while not big.done():
            served += other.execute("SELECT 1").fetchone()[0]
        big.result()
    assert served > 20
    assert shop.value("SELECT sum(length(note)) FROM orders WHERE id >= 3000") == 20_000_000


def test_a_large_statement_is_still_measured(agent, shop, proxy):
    sql = transaction(f"DELETE FROM orders WHERE id IN ({', '.join(map(str, range(1001, 30_000)))})")
    held(agent, sql)
    proxy.approve(shop)
    agent.execute(sql)
    assert shop.value("SELECT count(*) FROM orders") == 1000


def test_a_large_step_of_a_job_is_not_parsed_again_to_count_it(agent, shop, proxy):
    large = f"DELETE FROM orders WHERE note IS NOT NULL AND id IN ({', '.join(map(str, range(1901, 20_000)))})"
    sql = transaction("ALTER TABLE customers DROP COLUMN org", large)
    held(agent, sql)
    ticket = proxy.approve(shop)
    assert counts(ticket)["public.orders", "delete"] == (2000, "estimated")
    assert ticket["evidence"]["transaction"][-1]["note"] == "its text is too long to count it"
    agent.execute(sql)
    assert shop.value("SELECT count(*) FROM orders") == 1900


def test_a_constraint_whose_tree_is_read_as_a_hash_is_still_told_from_another(agent, shop):
    def check(first):
        return f"ADD CONSTRAINT listed CHECK (id NOT IN ({', '.join(map(str, range(first, first + 3000)))}))"

    def replaced(first):
        return transaction("ALTER TABLE customers DROP CONSTRAINT listed", f"ALTER TABLE  customers {check(first)}")

    shop.run(f"ALTER TABLE customers {check(1000)}")
    listed = "FROM pg_constraint WHERE conname = 'listed'"
    rows = shop.value(rows_sql([CONSTRAINT]).replace("$1", f"ARRAY(SELECT oid {listed})"))
    assert len(rows) < 10_000 < LONGEST_TREE < shop.value(f"SELECT length(conbin::text) {listed}")
    agent.execute(replaced(1000))
    held(agent, replaced(1001))
    assert "[1000, " in shop.value(f"SELECT pg_get_constraintdef(oid) {listed}")


def test_text_that_cannot_be_decoded_is_not_sent(proxy, shop):
    with Conversation(proxy.port, shop) as agent:
        agent.send(Query(b"SELECT '\xff'"))
        assert errors(agent.until()) == ["22021"]


def test_text_is_read_in_an_encoding_that_was_set_earlier_in_the_batch(wrapping, shop):
    # In Shift JIS this character's second byte is a backslash, which would escape the quote in any other encoding.
    sql = "DELETE FROM orders WHERE note <> E'表' OR true --'".encode("cp932")
    with Conversation(wrapping.port, shop) as agent:
        agent.send(*statement("SET client_encoding = 'SJIS'"), Parse(b"", sql), Bind(b"", b""), Execute(b""), Sync())
        assert errors(agent.until()) == ["55000"]
    assert "表" in wrapping.ticket(shop)["sql"]


def test_strings_stay_standard_whatever_is_set(shared_proxy, db):
    with shared_proxy(rules="rules: []", extend=False).connect(db) as agent:
        agent.execute("SET standard_conforming_strings = off")
        assert agent.execute(r"SELECT '\'").fetchone() == ("\\",)


@pytest.mark.parametrize("message", [Parse(b"interlock:0", b"SELECT 1"), Close(b"S", b"interlock:0")])
def test_the_proxys_own_names_are_reserved(proxy, db, message):
    with Conversation(proxy.port, db) as agent:
        agent.query("SELECT 1")
        agent.send(message, Sync())
        assert errors(agent.until()) == ["42939"]


def test_a_name_is_what_the_backend_accepted_under_its_first_63_bytes(proxy, shop):
    name = b"n" * 63
    with Conversation(proxy.port, shop) as agent:
        agent.query("SELECT 1")
        agent.send(Parse(name + b"a", b"COMMIT"), Sync(), Parse(name + b"b", b"SELECT 1"), Sync())
        assert errors(agent.until() + agent.until()) == ["42P05"]
        agent.query("BEGIN; DO $$BEGIN DELETE FROM orders; END$$; SELECT 1")
        agent.send(Bind(b"", name + b"b"), Execute(b""), Sync())
        assert errors(agent.until()) == ["55000"]
    assert shop.value("SELECT count(*) FROM orders") == 2000


def test_a_function_call_message_is_judged(proxy, shop):
    shop.run("CREATE FUNCTION purge() RETURNS void LANGUAGE sql AS 'DELETE FROM orders'")
    purge, read = (shop.value(f"SELECT '{name}'::regprocedure::oid") for name in ("purge()", "pg_read_file(text)"))
    with Conversation(proxy.port, shop) as agent:
        agent.send(FunctionCall(purge), FunctionCall(read, (), (b"PG_VERSION",)))
        replies = agent.until() + agent.until()
        assert errors(replies) == ["25P01", "42501"] and b"interlock: denied" in replies[-2].fields["M"]
        agent.query("BEGIN")
        agent.send(FunctionCall(purge))
        assert errors(agent.until() + agent.query("COMMIT")) == ["55000"]
    assert shop.value("SELECT count(*) FROM orders") == 2000


def test_a_pinned_identifier_refuses_any_other_cluster(own_proxy, db):
    with pytest.raises(psycopg.OperationalError, match="pinned to 1"):
        own_proxy(system_identifier=1).connect(db)


def test_prepared_statements_are_bounded_in_bytes_too(shared_proxy, db):
    with Conversation(shared_proxy(limits={"statement_bytes": 50_000}).port, db) as agent:
        agent.send(*(Parse(b"s%d" % n, b"SELECT 1" + b" " * 20_000) for n in range(3)), Sync())
        replies = agent.until()
    assert (replies.count(backend.ParseComplete()), errors(replies)) == (2, ["54000"])


def test_a_very_long_pipeline_is_answered(proxy, db):
    with Conversation(proxy.port, db) as agent:
        agent.query("BEGIN; SELECT 1")
        reads = [Bind(b"", b"s"), Execute(b"")] * 20_000
        with meanwhile(agent.send, Parse(b"s", b"SELECT 1"), *reads, *statement("COMMIT"), Sync()):
            assert agent.until().count(backend.CommandComplete(b"SELECT 1")) == 20_000


@pytest.mark.parametrize(("columns", "statements"), [(40, 45), (170, 1)])
def test_upserts_that_assign_many_columns_at_once_are_not_too_large(proxy, db, columns, statements):
    names = [f"c{number}" for number in range(columns)]
    db.run(f"CREATE TABLE wide (id int PRIMARY KEY, {' int, '.join(names)} int)")
    assign = f"SET ({', '.join(names)}) = (EXCLUDED.{', EXCLUDED.'.join(names)})"
    upserts = [f"INSERT INTO wide (id) VALUES ({n}) ON CONFLICT (id) DO UPDATE {assign}" for n in range(statements)]
    with proxy.connect(db) as agent:
        agent.execute(f"BEGIN; {'; '.join(upserts)}; COMMIT")
    assert db.value("SELECT count(*) FROM wide") == statements


def test_a_long_check_outlasts_a_change_of_type_by_code(agent, shop):
    listed = ", ".join(f"'v{number}'" for number in range(3000))
    shop.run(f"CREATE TABLE codes (code varchar(10) CHECK (code IN ({listed})))")
    agent.execute(transaction("DO $$BEGIN ALTER TABLE codes ALTER code TYPE varchar(20); END$$"))
    assert shop.value("SELECT atttypmod - 4 FROM pg_attribute WHERE attrelid = 'codes'::regclass AND attnum = 1") == 20
