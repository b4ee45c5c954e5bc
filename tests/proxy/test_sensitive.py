"""Sensitive tables and columns are found however they are reached, and stay out of tickets, errors and the record."""

import json

import psycopg
import pytest

from pginterlock.wire.frontend import Bind, Execute, Parse, Sync
from tests.support.agent import held, refused, transaction
from tests.support.conversation import Conversation, errors

POLICY = """
sensitive:
  - billing.*
  - public.users.password_hash
  - {pattern: public.users.ssn, action: mask}
  - {pattern: public.users.born, action: mask}
"""
SCHEMA = """
CREATE SCHEMA billing;
CREATE TABLE billing.cards AS SELECT 1 AS id, '4111-secret' AS number;
CREATE TABLE public.cards (id int);
CREATE VIEW wallet AS SELECT * FROM billing.cards;
CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL, password_hash text, ssn text, born date);
INSERT INTO users SELECT n, 'user ' || n, 'hash-secret', 'ssn-secret', '1990-01-01' FROM generate_series(1, 200) n;
CREATE VIEW people AS SELECT id, name, password_hash AS pw, ssn AS number FROM users
"""


@pytest.fixture
def proxy(shared_proxy):
    return shared_proxy(rules=POLICY)


@pytest.fixture
def agent(proxy, db):
    db.run(SCHEMA)
    with proxy.connect(db) as connection:
        yield connection


def test_every_route_to_a_secret_is_held(agent):
    for sql in [
        "SELECT * FROM billing.cards",
        "TABLE wallet",
        "SELECT * FROM users",
        "SELECT pw FROM people",
        "SELECT to_jsonb(u) FROM users u",
        "SELECT id FROM users WHERE password_hash LIKE 'h%'",
        "SELECT upper(ssn) FROM users",
        "COPY users (ssn) TO STDOUT",
        "SELECT 1; SELECT number FROM billing.cards",
        "BEGIN; DECLARE c CURSOR FOR SELECT ssn FROM users",
        "PREPARE p AS SELECT password_hash FROM users; EXECUTE p",
    ]:
        held(agent, sql)
    assert agent.execute("SELECT name FROM people WHERE id = 1").fetchone() == ("user 1",)


@pytest.mark.parametrize(
    "change",
    [
        "SET search_path = billing",
        "BEGIN; SET LOCAL search_path = billing",
        "SELECT set_config('search_' || 'path', 'billing', false)",
        "SET search_path = billing; COMMIT; BEGIN; SET search_path = public; TABLE cards; ROLLBACK",
    ],
)
@pytest.mark.parametrize("prepare", [False, True])
def test_a_remembered_read_is_judged_again_when_the_search_path_changes(agent, change, prepare):
    for _ in range(3):
        assert agent.execute("SELECT id FROM cards", prepare=prepare).fetchall() == []
    agent.execute(change)
    refused(agent, "SELECT id FROM cards", sqlstate="55000", prepare=prepare)


def test_a_view_redefined_through_the_proxy_is_seen_at_once(agent, proxy, db):
    db.run("CREATE VIEW shifting AS SELECT name AS value FROM users")
    redefine = transaction("CREATE OR REPLACE VIEW shifting AS SELECT password_hash AS value FROM users")
    held(agent, redefine)
    proxy.approve(db)
    with proxy.connect(db) as reader:
        assert reader.execute("SELECT value FROM shifting").fetchone() == ("user 1",)
        agent.execute(redefine)
        held(reader, "SELECT value FROM shifting")


def test_a_view_newer_than_the_snapshot_is_not_taken_on_trust(agent, db):
    agent.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.run("CREATE VIEW fresh AS SELECT password_hash FROM users")
    refused(agent, "TABLE fresh", sqlstate="40001")


def test_an_approved_read_is_not_given_back_by_a_rollback(agent, proxy, db):
    held(agent, "BEGIN; SELECT number FROM wallet")
    proxy.approve(db)
    agent.execute("BEGIN")
    assert agent.execute("SELECT number FROM wallet").fetchone() == ("4111-secret",)
    agent.execute("ROLLBACK")
    held(agent, "SELECT number FROM wallet")


@pytest.mark.parametrize("options", [{}, {"binary": True}, {"prepare": True}])
def test_a_masked_column_comes_back_masked(agent, options):
    for _ in range(2):
        row = agent.execute("SELECT name, ssn, born FROM users WHERE id = 1", **options).fetchone()
        assert row == ("user 1", "********", None)
        assert agent.execute("SELECT number, id FROM people WHERE id = 2", **options).fetchone() == ("********", 2)
    agent.execute("PREPARE p (int) AS SELECT ssn FROM users WHERE id = $1")
    assert agent.execute("EXECUTE p (1)", **options).fetchone() == ("********",)


def test_an_error_does_not_quote_the_row(agent):
    with pytest.raises(psycopg.errors.NotNullViolation) as caught:
        agent.execute(transaction("UPDATE users SET name = NULL WHERE id = 1"))
    assert "secret" not in str(caught.value)


def test_tickets_and_the_record_hold_no_secret(agent, proxy, db):
    sql = "UPDATE users SET password_hash = %s, name = 'renamed' WHERE password_hash = 'hash-secret'"
    agent.execute("BEGIN")
    assert "200" not in held(agent, sql, ["new-secret"]).split("):")[1]
    agent.execute("ROLLBACK")
    ticket = proxy.approve(db)
    with agent.transaction():
        agent.execute(sql, ["new-secret"])
    assert db.run("SELECT DISTINCT password_hash FROM users") == [("new-secret",)]
    assert ticket["evidence"]["previews"][0]["before"][0][:3] == ["1", "user 1", "********"]
    logged = proxy.cli("log", "--all", "--json", "--agent", db.name).stdout
    assert "renamed" in logged
    assert "secret" not in json.dumps(ticket) + logged + proxy.log.read_text()


def test_a_secret_that_passes_through_a_staging_table_reaches_neither_ticket_nor_signed_record(agent, proxy, db):
    db.run("CREATE TABLE staging (id int, x text); GRANT ALL ON staging TO PUBLIC")
    fill, copy = (
        "INSERT INTO staging VALUES (1, %s)",
        "UPDATE users u SET password_hash = x FROM staging WHERE u.id = 1",
    )
    agent.execute("BEGIN")
    agent.execute(fill, ["staged-value"])
    held(agent, copy)
    agent.execute("ROLLBACK")
    ticket = proxy.approve(db)
    with agent.transaction():
        agent.execute(fill, ["staged-value"])
        agent.execute(copy)
    assert db.value("SELECT password_hash FROM users WHERE id = 1") == "staged-value"
    assert "INSERT INTO staging" in json.dumps(ticket)
    assert "staged-value" not in json.dumps(ticket) + proxy.api.get("/api/v1/record/export").text


@pytest.mark.parametrize(
    ("sql", "rows"), [(b"SELECT * FROM billing.cards", 0), (b"SELECT ssn FROM users", 0), (b"SELECT ssn FROM users", 1)]
)
@pytest.mark.parametrize("fetch", ["FETCH 1 FROM p", "DO $$DECLARE c refcursor = 'p'; BEGIN MOVE c; END$$"])
def test_fetch_cannot_read_a_portal_round_the_gates(agent, proxy, db, sql, rows, fetch):
    with Conversation(proxy.port, db) as raw:
        raw.query("BEGIN")
        raw.send(Parse(b"", sql), Bind(b"p", b""), *[Execute(b"p", 1)] * rows, Sync())
        replies = raw.until() + raw.query(fetch)
    assert errors(replies) == ["55006"] and "secret" not in repr(replies)


@pytest.mark.parametrize("by", ["sql", "protocol", "another session"])
def test_a_prepared_statement_runs_on_the_table_that_it_was_judged_by(agent, proxy, db, by):
    db.run("CREATE SCHEMA front")
    with Conversation(proxy.port, db) as raw, proxy.connect(db) as other:
        raw.query(
            "SET search_path = front, public; CREATE TEMP TABLE first ()"
            if by == "sql"
            else "SET search_path = front, public"
        )
        if by == "sql":
            raw.query("PREPARE p AS SELECT password_hash FROM users")
        else:
            raw.send(Parse(b"p", b"SELECT password_hash FROM users"), Sync())
            raw.until()
        if by == "another session":
            other.execute(transaction("CREATE TABLE front.users AS SELECT 'harmless'::text AS password_hash"))
        else:
            raw.query("CREATE TEMP TABLE users AS SELECT 'harmless'::text AS password_hash")
        raw.query("SELECT password_hash FROM users")
        raw.send(Bind(b"", b"p"), Execute(b""), Sync())
        replies = repr(raw.until() + raw.query("EXECUTE p"))
    assert replies.count("harmless") == 2 and "secret" not in replies


def test_ddl_in_a_portal_cannot_change_its_target_before_it_runs(agent, proxy, db):
    with Conversation(proxy.port, db) as raw:
        raw.query("BEGIN; CREATE TEMP TABLE cards ()")
        raw.send(Parse(b"", b"DROP TABLE cards"), Bind(b"p", b""), Sync())
        raw.until()
        raw.query("DROP TABLE pg_temp.cards")
        raw.send(Execute(b"p"), Sync())
        assert errors(raw.until() + raw.query("COMMIT")) == ["55006"]
    assert db.value("SELECT to_regclass('public.cards') IS NOT NULL")


@pytest.mark.parametrize("sql", ["DELETE FROM teams WHERE id = 1", "UPDATE users SET team = 2 WHERE id = 1"])
def test_an_error_from_a_cascade_or_at_commit_does_not_quote_the_row(agent, db, sql):
    db.run("""
        CREATE TABLE teams (id int PRIMARY KEY); INSERT INTO teams SELECT id FROM users;
        ALTER TABLE users ADD team int REFERENCES teams ON DELETE SET NULL; UPDATE users SET team = id;
        ALTER TABLE users ALTER team SET NOT NULL, ADD UNIQUE (team, password_hash) INITIALLY DEFERRED""")
    with pytest.raises(psycopg.IntegrityError) as caught:
        agent.execute(transaction(sql))
    assert "secret" not in str(caught.value)


def test_writes_of_secrets_are_asked_about_once(agent, proxy, db):
    writes = [f"UPDATE users SET password_hash = 'new' WHERE id = {n}" for n in (1, 2, 3)]
    sql = transaction(*writes, "DO $$BEGIN UPDATE billing.cards SET id = 2; END$$")
    assert "touches " in held(agent, sql)
    assert "'new'" not in str(proxy.approve(db))
    agent.execute(sql)
    assert db.value("SELECT count(*) FROM users WHERE password_hash = 'new'") == 3


def test_what_failed_or_was_denied_is_masked_too(agent, proxy, db):
    refused(agent, transaction("UPDATE users SET ssn = 'a-secret' WHERE pg_read_file('x') = ''"), sqlstate="42501")
    refused(agent, transaction("INSERT INTO user_s (password_hash) VALUES ('b-secret')"), sqlstate="42P01")
    agent.execute("ROLLBACK")
    held(agent, transaction("DO $$BEGIN INSERT INTO users VALUES (400, 'n', 'c-secret'); END$$"))
    ticket = proxy.ticket(db)
    assert len(ticket["evidence"]["earlier"]) == 2 and "secret" not in json.dumps(ticket)


def test_array_nulls_does_not_blind_the_catalog(shared_proxy, db):
    db.run("""CREATE TABLE people (id int, secret text); INSERT INTO people VALUES (1, 'hunter2');
              CREATE VIEW folk AS SELECT secret AS s FROM people""")
    with Conversation(shared_proxy(rules="sensitive: [public.people.secret]\n").port, db) as client:
        assert not errors(client.query("SET array_nulls = off"))
        assert "hunter2" not in repr(client.query("SELECT s FROM folk"))
