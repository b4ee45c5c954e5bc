import pytest

from pginterlock.policy.examples import run_examples
from pginterlock.policy.fields import HAZARDS, KINDS
from pginterlock.policy.load import PACKS, load_policy
from pginterlock.policy.script import check_script, overall
from pginterlock.policy.subject import Change
from tests.policy.judging import ids, matched, measured, subject_of

DEFAULT = load_policy([])

ALLOWED = [
    "SELECT 'drop table users' AS \"delete\" -- truncate",
    "SELECT $body$; DELETE FROM users$body$",
    "(SELECT id FROM users) EXCEPT (SELECT 2)",
    "EXPLAIN UPDATE users SET name = ''",
    "EXPLAIN ANALYZE SELECT * FROM users",
    "DELETE FROM users WHERE id = $1",
    "INSERT INTO users (id) VALUES (4) ON CONFLICT (id) DO UPDATE SET name = 'x'",
    "MERGE INTO users u USING drafts d ON u.id = d.id WHEN MATCHED THEN DELETE",
    "SELECT * INTO users_copy FROM users",
    "ALTER TABLE users ADD COLUMN age int DEFAULT 0, ALTER name DROP NOT NULL, ALTER name TYPE text",
    "CREATE UNIQUE INDEX CONCURRENTLY ON users (name)",
    'DELETE FROM "SequelizeMeta"',
    "UPDATE app.databasechangeloglock SET locked = true",
    "CREATE TEMP TABLE t (n int); CREATE INDEX ON t (n); UPDATE t SET n = 1; ALTER TABLE t DROP n; DROP TABLE t",
    "DO $$ BEGIN DELETE FROM users; END $$",
    "CALL tidy()",
    "ANALYZE",
    "/* ping */",
    "BEGIN READ WRITE; SET transaction_read_only = off; SAVEPOINT a; ROLLBACK TO a; RELEASE a; END",
    "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
    "SET default_transaction_read_only TO true; SET track_counts = on; RESET standard_conforming_strings",
    "SELECT set_config(name, 'x', false) FROM pg_settings WHERE name = 'application_name'",
    "SELECT set_config('work_mem', $1, true)",
    "SHOW interlock.holds",
    "CLOSE ALL; UNLISTEN *; RESET ALL; DEALLOCATE ALL; DISCARD ALL",
    "LOCK users; DECLARE c CURSOR FOR TABLE users; FETCH c; COPY users TO STDOUT",
    "PREPARE wipe AS DELETE FROM users",
]
STOPPED = {
    "gate-settings": [
        'SET LOCAL "Track_Counts" TO 0',
        "SET transaction_read_only TO DEFAULT",
        "DO $$BEGIN RESET default_transaction_read_only; END$$",
        "SELECT pg_catalog.set_config('TRANSACTION_READ_ONLY', NULL, true)",
        "SELECT set_config('standard_conforming_strings', $1, false)",
        "UPDATE pg_settings SET setting = 'off' WHERE name = 'track_counts'",
        "ALTER ROLE me SET track_counts = off",
        "DO $$ BEGIN SET track_counts = off; END $$",
        "SELECT set_config($1, 'off', true), app.tidy()",
        "PREPARE p AS SELECT set_config($1, 'off', false); EXECUTE p('track_counts')",
    ],
    "catalog-write": ["WITH x AS (INSERT INTO pg_description VALUES (1, 1, 0, '')) SELECT 1"],
    "server-access": ["COPY (SELECT 1) TO '/tmp/x'", "SELECT lo_export(1, '/tmp/x')", "SELECT * FROM pg_ls_dir('.')"],
    "dblink": ["SELECT ext.dblink_exec('x', 'y')", "DO $$ BEGIN PERFORM dblink_connect('x'); END $$"],
    "sql-as-text": [
        "SELECT * FROM crosstab('SELECT 1') AS t(a int)",
        "SELECT schema_to_xmlschema('a', true, true, '')",
    ],
    "two-phase-commit": ["BEGIN; PREPARE TRANSACTION 'x'"],
    "no-where": [
        "UPDATE users SET name = '' /* WHERE id = 1 */",
        "DELETE FROM users WHERE true",
        "DELETE FROM users WHERE name = name",
        "EXPLAIN (ANALYZE) UPDATE users SET name = ''",
        "COPY (UPDATE users SET name = '' RETURNING id) TO STDOUT",
        "PREPARE wipe AS DELETE FROM users; EXECUTE wipe",
    ],
    "data-loss": [
        "SELECT 1; TRUNCATE users",
        "DROP SCHEMA app CASCADE",
        "DROP DATABASE shop",
        "DROP TABLE alembic_version",
    ],
    "many-inserts": ["INSERT INTO users VALUES " + ",".join(["(1)"] * 10_001)],
    "privileges": ["REVOKE ALL ON users FROM public", "ALTER TABLE users OWNER TO other"],
    "maintenance": ["VACUUM", "CLUSTER users", "CHECKPOINT"],
    "irreversible": ["SELECT pg_terminate_backend(1)", "SELECT pg_stat_reset()"],
    "opaque-code": ["SELECT 'DROP TABLE ' || relname FROM pg_class \\gexec"],
    "touch-only": ["UPDATE users SET seen = current_timestamp WHERE id = 1"],
    "multixact-age": ["SELECT max(age(c.relminmxid)) FROM pg_class c"],
}


@pytest.mark.parametrize("sql", ALLOWED)
def test_ordinary_work_is_allowed(sql):
    assert matched(DEFAULT, sql) == []


@pytest.mark.parametrize(
    ("rule", "sql"), [(rule, sql) for rule, cases in STOPPED.items() for sql in cases], ids=lambda value: value[:40]
)
def test_each_danger_meets_its_rule_first(rule, sql):
    assert matched(DEFAULT, sql)[0] == rule


def test_rules_can_name_every_kind_and_hazard_that_statements_have():
    for sql in [*ALLOWED, *(sql for cases in STOPPED.values() for sql in cases if len(sql) < 200)]:
        for finding in check_script(DEFAULT, sql):
            subject = subject_of(DEFAULT, finding.sql)
            assert subject.kind in KINDS
            assert set(subject.hazards) <= set(HAZARDS)


@pytest.mark.parametrize("pack", PACKS)
def test_every_rule_in_a_pack_has_examples_of_both_kinds_and_they_pass(pack):
    policy = load_policy([pack])
    assert [outcome for outcome in run_examples(policy) if outcome.failure] == []
    assert all({case.matches for case in rule.examples} == {True, False} for rule in policy.declared)


@pytest.mark.parametrize("pack", ["strict", "read-only"])
def test_a_pack_is_the_same_alone_and_after_the_default(pack):
    alone, after = load_policy([pack]), load_policy(["default", pack])
    assert [(r.id, r.action, r.when) for r in alone.rules] == [(r.id, r.action, r.when) for r in after.rules]
    assert overall(check_script(alone, "DELETE FROM users")).action == "deny"
    assert matched(alone, "SET track_counts = off") == ["gate-settings"]
    assert matched(alone, "SELECT * FROM users") == []


def test_many_rows_is_one_rule_for_a_statement_and_for_a_transaction():
    subject = subject_of(DEFAULT, "DELETE FROM users WHERE old")
    assert ids(DEFAULT.judge_estimate("a", "d", subject, rows=101, cost=1.0)) == ["many-rows"]
    assert ids(DEFAULT.judge_estimate("a", "d", subject, rows=None, cost=1.0)) == []
    assert measured(DEFAULT, ("public.a", "update", 50), ("public.b", "delete", 50)) == []
    assert measured(DEFAULT, ("public.a", "update", 50), ("public.b", "delete", 51)) == ["many-rows"]
    assert measured(DEFAULT, ("public.a", "insert", 5000), ("public.b", "insert", 5001)) == ["many-inserts"]


def test_the_budget_holds_only_a_transaction_that_spends_it():
    assert measured(DEFAULT, ("public.a", "delete", 1), budget=1000) == []
    assert measured(DEFAULT, ("public.a", "delete", 1), budget=1001) == ["budget"]
    assert measured(DEFAULT, ("public.a", "insert", 1), budget=5000) == []
    assert measured(DEFAULT, budget=5000) == []


def test_unknown_counts_are_held_and_do_not_overflow():
    unknown = [("public.a", "update", None), ("public.a", "delete", None), ("public.b", "delete", 3)]
    verdict = DEFAULT.judge_measure("a", "d", [Change(*change) for change in unknown], budget=3)
    assert sorted(ids(verdict)) == ["many-rows", "unknown-rows"]
    assert not any("evaluated" in match.message for match in verdict.matches)
    assert measured(DEFAULT, ("public.a", "alter", None)) == ["unknown-rows"]


def test_what_a_rollback_leaves_behind_is_irreversible():
    for sql, irreversible in [("SELECT setval('s', 1)", True), ("VACUUM", True), ("DROP TABLE t", False)]:
        assert subject_of(DEFAULT, sql).irreversible is irreversible
