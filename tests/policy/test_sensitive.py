import asyncio

import psycopg
import pytest

from pginterlock.policy.load import load_policy
from pginterlock.radius.catalog import look_up
from pginterlock.radius.offline import DirectBackend
from pginterlock.sql.facts import Name
from pginterlock.sql.statements import analyze
from tests.policy.judging import ids, matched, measured
from tests.support.database import Database

RULES = """
include: default
sensitive:
  - Billing.*
  - public.users.password_hash
  - public."Odd.Name"
  - public.events_secret
  - public.report.margin
  - {pattern: public.users.email, action: mask}
  - {pattern: "*.*.birth*", action: mask}
rules:
  - {id: orders, when: '"orders" in stmt.tables && "public.orders" in stmt.tables', action: warn}
"""
SCHEMA = """
CREATE SCHEMA billing;
CREATE TABLE billing.cards (id int, number text);
CREATE TABLE billing.parted (id int) PARTITION BY RANGE (id);
CREATE TABLE public.stray PARTITION OF billing.parted DEFAULT;
CREATE TABLE users (id int, name text, email text, password_hash text, birthday date);
CREATE TABLE admins () INHERITS (users);
CREATE TABLE "Odd.Name" (id int);
CREATE TABLE events (id int) PARTITION BY LIST (id);
CREATE TABLE events_secret PARTITION OF events FOR VALUES IN (1);
CREATE TABLE events_open PARTITION OF events FOR VALUES IN (2);
CREATE TABLE orders (id int, total int) PARTITION BY LIST (id);
CREATE TABLE orders_1 PARTITION OF orders FOR VALUES IN (1);
CREATE TABLE notes (id int, body text);
CREATE VIEW cards AS SELECT id FROM billing.cards;
CREATE VIEW deep AS SELECT * FROM cards;
CREATE VIEW people AS SELECT id, email AS contact, password_hash AS secret, birthday FROM users;
CREATE VIEW report AS SELECT id, length(body) AS margin FROM notes;
CREATE VIEW recent AS SELECT * FROM orders;
CREATE VIEW killer AS SELECT pg_cancel_backend(0);
CREATE FUNCTION tidy() RETURNS int LANGUAGE sql AS 'SELECT 1';
"""


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "r.yaml"
    path.write_text(RULES)
    return load_policy([path])


@pytest.fixture(scope="module")
def resolved(cluster):
    database = Database(cluster)
    database.run(SCHEMA)

    async def resolve(sql):
        (statement,) = analyze(sql)
        async with await psycopg.AsyncConnection.connect(database.dsn, autocommit=True) as connection:
            facts = statement.facts
            return statement, await look_up(DirectBackend(connection), facts.tables, facts.functions)

    yield lambda sql: asyncio.run(resolve(sql))
    database.drop()


@pytest.mark.parametrize(
    ("sql", "rules", "masks"),
    [
        ("SELECT count(*) FROM billing.cards", ["sensitive"], None),
        ("SELECT 1 FROM deep", ["sensitive"], None),
        ("SELECT * FROM stray", ["sensitive"], None),
        ("SELECT * FROM events", ["sensitive"], None),
        ("SELECT * FROM events_open", [], None),
        ('SELECT * FROM "Odd.Name"', ["sensitive"], None),
        ("SELECT * FROM pg_stats", ["sensitive"], None),
        ("SELECT stxname FROM pg_statistic_ext", [], None),
        ("SELECT * FROM information_schema.columns", [], None),
        ("SELECT * FROM notes", [], None),
        ("SELECT id, name FROM users WHERE id = 1", [], None),
        ("UPDATE users SET name = 'x' WHERE id = 1", [], None),
        ("ALTER TABLE users ADD COLUMN age int", [], None),
        ("SELECT password_hash FROM admins", ["sensitive"], None),
        ("SELECT id FROM users WHERE password_hash LIKE 'a%'", ["sensitive"], None),
        ("UPDATE users SET password_hash = '' WHERE id = 1", ["sensitive"], None),
        ("SELECT secret FROM people", ["sensitive"], None),
        ("SELECT id FROM people", [], None),
        ("SELECT id FROM report", [], None),
        ("SELECT margin FROM report", ["sensitive"], None),
        ("SELECT id, email, birthday FROM users", [], (None, "text", "null")),
        ("SELECT contact, birthday FROM people", [], ("text", "null")),
        ("DELETE FROM users WHERE id = 1 RETURNING email", [], ("text",)),
        ("SELECT * FROM users", ["sensitive"], (None, None, "text", None, "null")),
        ("SELECT lower(email) FROM users", ["sensitive"], None),
        ("SELECT email FROM users ORDER BY 1", ["sensitive"], ("text",)),
        ("SELECT to_json(u) FROM users u", ["sensitive"], None),
        ("COPY (SELECT email FROM users) TO STDOUT", ["sensitive"], None),
        ("DECLARE c CURSOR FOR SELECT email FROM users", ["sensitive"], None),
        ("CREATE TEMP TABLE t AS SELECT email FROM users", ["sensitive"], None),
        ("INSERT INTO notes SELECT id, email FROM users", ["sensitive"], None),
        ("SELECT * FROM orders_1", ["orders"], None),
        ("SELECT * FROM recent", ["orders"], None),
        ("SELECT * FROM killer", ["irreversible"], None),
        ("SELECT set_config(body, 'off', true), tidy() FROM notes", ["gate-settings"], None),
        ("SELECT set_config(name, lower('X'), true) FROM pg_settings", [], None),
    ],
)
def test_names_are_judged_by_what_they_reach(policy, resolved, sql, rules, masks):
    subject = policy.describe(*resolved(sql))
    assert (ids(policy.judge_text("a", "d", subject)), subject.masks) == (rules, masks)


def test_a_partition_is_listed_as_its_root(policy, resolved):
    assert policy.describe(*resolved("SELECT * FROM orders_1, notes")).tables == ("public.orders", "public.notes")


def test_the_columns_to_hide_are_those_within_reach(policy, resolved):
    def hidden(sql):
        return policy.sensitive_columns(resolved(sql)[1])

    assert hidden("TABLE notes") == frozenset()
    assert hidden("TABLE users") == {"email", "password_hash", "birthday"}
    assert hidden("TABLE billing.cards") is None
    assert hidden("TABLE people") is None
    assert policy.is_sensitive(Name("public", "users"), "EMAIL")
    assert not policy.is_sensitive(Name("public", "users"))


@pytest.mark.parametrize(
    ("sql", "held"),
    [
        ("SELECT * FROM users", True),
        ("SELECT u.password_hash FROM users AS u", True),
        ("SELECT row_to_json(u) FROM users u", True),
        ("SELECT t FROM (SELECT * FROM users) t", True),
        ("WITH w AS (SELECT * FROM users) SELECT w FROM w", True),
        ("INSERT INTO users VALUES (1)", True),
        ("SELECT birth_year + 1 FROM pets", True),
        ("SET search_path = billing; SELECT 1 FROM cards", True),
        ("SELECT 1 FROM cards", False),
        ("SELECT * FROM pets", False),
        ("SELECT * FROM crm.users", False),
        ("SELECT name, count(*) FROM users u JOIN pets p ON p.owner = u.id GROUP BY name", False),
        ("INSERT INTO users (id, name) VALUES (1, 'a')", False),
        ("SELECT id, email FROM users", False),
    ],
)
def test_without_a_database_the_text_decides(policy, sql, held):
    assert ("sensitive" in matched(policy, sql)) is held


def test_patterns_work_with_no_rule_and_as_table_dot_column(policy_of):
    policy = policy_of("sensitive: [users.ssn, vault]")
    assert matched(policy, "SELECT ssn FROM users") == matched(policy, "TABLE hr.vault") == ["sensitive"]
    assert matched(policy, "SELECT id FROM users") == []


def test_a_trigger_s_write_to_a_sensitive_table_is_held_at_commit(policy):
    assert measured(policy, ("billing.cards", "update", 1)) == ["sensitive"]
    assert measured(policy, ("public.users", "update", 1)) == []


def test_statistics_are_open_while_nothing_is_sensitive():
    assert matched(load_policy([]), "SELECT * FROM pg_stats") == []
