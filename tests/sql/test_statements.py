import pickle

import psycopg
import pytest

from pginterlock.sql.facts import Control, Effect, Name, Prepared, Setting, SqlError
from pginterlock.sql.statements import analyze, inline_execute, prepared_body


def facts(text):
    (statement,) = analyze(text)
    return statement.facts


def names(items):
    return {str(item) for item in items}


def refusal(text):
    with pytest.raises(SqlError) as caught:
        analyze(text)
    return caught.value


def test_statements_keep_their_comments_and_count_characters():
    text = "/* é;😀 */ SELECT 'é;' ; ; -- why; not\n DELETE FROM t /*;*/;\nSELECT 'ü' -- end"
    found = analyze(text)
    assert [s.text for s in found] == [
        "/* é;😀 */ SELECT 'é;'",
        "-- why; not\n DELETE FROM t /*;*/",
        "SELECT 'ü' -- end",
    ]
    assert all(text[s.offset :].startswith(s.text) for s in found)
    assert pickle.loads(pickle.dumps(found)) == found
    assert analyze(" ; -- nothing") == analyze("") == []


@pytest.mark.parametrize("text", ["SELECT 'é😀é' frm x y", "SELECT 'ééé' FROM", "SELECT 1; /*é*/ SELECT 'é"])
def test_a_syntax_error_is_the_one_that_postgres_gives(cluster, text):
    with psycopg.connect(cluster.dsn(), client_encoding="utf8") as direct, pytest.raises(psycopg.Error) as real:
        direct.execute(text)
    error = pickle.loads(pickle.dumps(refusal(text)))
    assert (error.sqlstate, error.message) == ("42601", real.value.diag.message_primary)
    assert error.position == int(real.value.diag.statement_position)


def test_nesting_is_limited():
    repeating = "UPDATE t SET (a, b) = (WITH u AS (" * 40 + "SELECT 1" + ") SELECT 1, 2)" * 40
    parentheses = "SELECT " + "(" * 20_000 + "1" + ")" * 20_000
    for text in (parentheses, "SELECT 1" + "+1" * 600, "SELECT 1" + "+1" * 100_000, repeating):
        assert refusal(text).sqlstate == "54001"
    assert facts("DO $$" + "BEGIN " * 20_000 + "END; " * 20_000 + "$$").hazards == {"dynamic_sql"}
    assert facts("DELETE FROM t WHERE " + "NOT " * 300 + "a").effect is Effect.WRITE


def test_text_that_the_parser_would_cut_short_is_refused():
    assert refusal("SELECT 1\0; DROP TABLE t").position == 9
    assert refusal("SELECT '\ud800'").sqlstate == "22021"


def test_large_statements_are_read():
    assert facts("INSERT INTO t VALUES " + ",".join(["(1)"] * 100_000)).writes[0].values_rows == 100_000
    assert facts(f"SELECT '{'x' * 20_000_000}'").effect is Effect.READ
    chain = " OR ".join(f"id = {n}" for n in range(10_000))
    assert not facts(f"DELETE FROM t WHERE {chain}").writes[0].always_true


@pytest.mark.parametrize(
    ("text", "tables"),
    [
        ("WITH t AS (SELECT 1) SELECT * FROM t, s.t", {"s.t"}),
        ("WITH t AS (SELECT * FROM t) SELECT * FROM t", {"t"}),
        ("WITH a AS (SELECT * FROM b), b AS (SELECT * FROM a) SELECT * FROM b", {"b"}),
        ("WITH RECURSIVE a AS (SELECT * FROM b), b AS (SELECT * FROM a) SELECT * FROM b", set()),
        ("SELECT * FROM (WITH t AS (SELECT 1) SELECT * FROM t) x, t", {"t"}),
        ("SELECT * FROM t, (WITH t AS (SELECT 1) SELECT * FROM t) x", {"t"}),
        ("(WITH t AS (SELECT 1) TABLE t) UNION TABLE t", {"t"}),
        ("WITH t AS (SELECT 1) TABLE t UNION TABLE t", set()),
        ("WITH t AS (SELECT 1) DELETE FROM t", {"t"}),
        ("SELECT * FROM t x FOR UPDATE OF x", {"t"}),
        ('SELECT * FROM db."S".T, U&"\\0061"', {"S.t", "a"}),
        (f"TABLE {'é' * 40}", {"é" * 31}),
        ("DROP TABLE a.b, c", {"a.b", "c"}),
        ("COMMENT ON COLUMN s.t.c IS 'x'", {"s.t"}),
        ("CREATE TABLE a (LIKE b, x int REFERENCES c)", {"a", "b", "c"}),
    ],
)
def test_tables_are_told_from_ctes(text, tables):
    assert names(facts(text).tables) == tables


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM f()",
        "SELECT ('x'::text).f",
        "SELECT x.f FROM lower('a') x",
        "SELECT lower.f FROM lower('a')",
        "SELECT 1 ORDER BY f() LIMIT 1",
        "CALL f()",
        "CREATE VIEW v AS SELECT f()",
        "CREATE TABLE t (a int DEFAULT f())",
        "CREATE INDEX ON t (f(a))",
        "COPY t FROM STDIN WHERE f()",
        "EXECUTE p(f())",
        "PREPARE p AS SELECT f()",
        "EXPLAIN SELECT f()",
    ],
)
def test_a_call_counts_wherever_it_stands(text):
    assert Name(None, "f") in facts(text).functions


@pytest.mark.parametrize(
    "condition",
    """true; 1 = 1; 't'; 1::bool; NOT false; 2 > 1; 1 + 1 = 2; 'a' = 'a'; 'a' <> 'b'; '1' = 1; 1 <> 0; id = 7 OR true;
    id = id; t.id >= t.id; lower(a) = lower(a); $1 = $1; x IS NULL OR x IS NOT NULL; x OR NOT x; x = 1 OR x <> 1;
    x > 5 OR x <= 5; x = true OR x = false; a LIKE '%'; a ILIKE '%%'; a ~ '.*'; 1 IN (2, 1); 1 NOT IN (2); id IN (id);
    1 BETWEEN 0 AND 2; NULL IS NULL; true IS NOT FALSE; (SELECT true); EXISTS (SELECT 1); 1 = 1 AND id = id;
    NOT (1 = 2 AND x); id IS NOT DISTINCT FROM id; coalesce(true, x); CASE WHEN x THEN true ELSE 1 = 1 END;
    x IN (1, 2) OR x NOT IN (1, 2); a = 1 OR (b = 2 OR 0 = 0); 1.0 = 1;
    NULL IS NOT DISTINCT FROM NULL""".split(";"),  # noqa: SIM905
)
def test_a_filter_that_filters_nothing_is_always_true(condition):
    assert facts(f"DELETE FROM t WHERE {condition}").writes[0].always_true


@pytest.mark.parametrize(
    "condition",
    """id = 7; false; 1 = 0; NULL; NULL = NULL; 1 = 1 AND id = 7; x IS NOT NULL; a LIKE 'a%'; a NOT LIKE '%'; a = '%';
    a LIKE ''; t.id = u.id; id <> id; $1 = $2; $1; x > 5 OR x < 5; x = 1 OR y <> 1; x IS NULL OR y IS NOT NULL; paid;
    random() < 0.5; random() <= random(); now() > '2020-01-01'; EXISTS (SELECT FROM u); EXISTS (SELECT 1 WHERE x);
    id IN (1, 2); id NOT IN (1); id NOT IN (a, 1); 1 NOT IN (2, NULL); a + 1 = a + 2; NOT (id = id); CURRENT OF c;
    1 / 0 = 1; 'a' = 1; a = ANY (a); CASE WHEN x THEN true ELSE false END;
    x IS TRUE OR y IS FALSE""".split(";"),  # noqa: SIM905
)
def test_an_ordinary_filter_is_not_always_true(condition):
    write = facts(f"DELETE FROM t WHERE {condition}").writes[0]
    assert write.has_where
    assert not write.always_true


def test_equality_columns_are_the_targets_own():
    (write,) = facts(
        """UPDATE ONLY s.t x SET (a, b) = (1, 2) FROM u WHERE x.id = $1 AND 'k'::text = kind AND c IN (1, 2)
        AND d = ANY ($2) AND e IN (SELECT 1) AND x.f = u.f AND u.g = 1 AND (h = 1 OR i = 2)
        AND j NOT IN (1) AND k > 1"""
    ).writes
    assert (write.table, write.only, write.set_columns) == (Name("s", "t"), True, {"a", "b"})
    assert write.equality_columns == {"id", "kind", "c", "d", "e", "f"}
    assert write.pinned_columns == {("id", 1), ("kind", 1), ("c", 2)}


@pytest.mark.parametrize(
    ("source", "rows"),
    [
        ("VALUES (1, now())", 1),
        ("DEFAULT VALUES", 1),
        ("VALUES (f()), (f())", 2),
        ("VALUES (generate_series(1, 9))", None),
        ("VALUES ((SELECT 1))", None),
        ("VALUES (1) UNION SELECT 2", None),
        ("SELECT 1", None),
    ],
)
def test_only_plain_values_have_a_known_count(source, rows):
    assert facts(f"INSERT INTO t {source}").writes[0].values_rows == rows


@pytest.mark.parametrize(
    ("text", "effect", "operations"),
    [
        ("WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", "write", ["delete"]),
        ("COPY (UPDATE t SET a = 1 RETURNING a) TO STDOUT", "write", ["update"]),
        ("COPY t FROM STDIN", "write", ["insert"]),
        ("INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 1", "write", ["insert", "update"]),
        ("MERGE INTO t USING u ON x WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN DO NOTHING", "write", ["delete"]),
        ("CREATE TABLE x AS WITH d AS (DELETE FROM t RETURNING *) TABLE d", "schema", ["delete"]),
        ("SELECT 1 INTO x UNION SELECT 2", "schema", []),
        ("TRUNCATE a, b", "schema", ["truncate", "truncate"]),
        ("CREATE RULE r AS ON INSERT TO t DO DELETE FROM u", "schema", []),
        ("PREPARE p AS DELETE FROM t", "session", []),
        ("EXPLAIN DELETE FROM t", "read", []),
        ("EXPLAIN (ANALYZE 0) DELETE FROM t", "read", []),
        ("EXPLAIN (ANALYZE, ANALYSE 'OFF') DELETE FROM t", "read", []),
        ("EXPLAIN (ANALYZE false, ANALYSE) DELETE FROM t", "write", ["delete"]),
        ("EXPLAIN ANALYSE VERBOSE DELETE FROM t", "write", ["delete"]),
        ("ANALYZE t", "session", []),
        ("DO 'BEGIN DELETE FROM t; END'", "code", []),
    ],
)
def test_writes_are_found_where_they_run(text, effect, operations):
    assert (facts(text).effect, [write.operation for write in facts(text).writes]) == (effect, operations)


def test_an_update_that_only_stamps_the_time_is_a_touch():
    assert facts("UPDATE t SET a = now() AT TIME ZONE 'utc', b = current_timestamp(0)").writes[0].touch_only
    assert not facts("UPDATE t SET a = now(), b = 1").writes[0].touch_only


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        ('SET LOCAL "Track_Counts" = 0', Setting("track_counts", "0", "set", True)),
        ("SET search_path TO a, b", Setting("search_path", "a, b", "set")),
        ("SET a TO DEFAULT", Setting("a", None, "reset")),
        ("RESET ALL", Setting("*", None, "reset")),
        ("DISCARD ALL", Setting("*", None, "reset")),
        ("SET ROLE r", Setting("role", "r", "set")),
        ("SET NAMES 'SJIS'", Setting("client_encoding", "SJIS", "set")),
        ("SET transaction_read_only = off", Setting("transaction_read_only", "off", "set")),
        (
            "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY, READ WRITE",
            Setting("default_transaction_read_only", "off", "characteristics"),
        ),
        ("SELECT set_config('A'::text, '', true)", Setting("a", "", "set_config", True)),
        ("SELECT set_config('a' || 'b', $1, false)", Setting(None, None, "set_config")),
        ("SELECT set_config('track_countsX'::varchar(12), 'x', false)", Setting(None, "x", "set_config")),
        ("EXPLAIN EXECUTE p(set_config('a', 'b', false))", Setting("a", "b", "set_config")),
        ("UPDATE pg_settings SET setting = 'x' WHERE name = 'a'", Setting("a", "x", "set_config")),
        ("UPDATE pg_settings SET setting = 'x' WHERE name LIKE 'a'", Setting(None, "x", "set_config")),
        ("ALTER ROLE r SET a = 1", Setting("a", "1", "stored")),
        ("ALTER DATABASE d RESET a", Setting("a", None, "stored")),
        ("ALTER SYSTEM SET a = 1", Setting("a", "1", "stored")),
        ("ALTER FUNCTION f SET a = 1", Setting("a", "1", "stored")),
        ("DO 'BEGIN SET TRANSACTION READ WRITE; END'", Setting("transaction_read_only", "off", "set", True)),
    ],
)
def test_every_way_to_change_a_setting_is_seen(text, setting):
    assert facts(text).settings == (setting,)


def test_transaction_control():
    assert facts("START TRANSACTION READ WRITE, READ ONLY").control == Control("begin", read_only=True)
    assert facts("END AND CHAIN").control == Control("commit", chain=True)
    assert facts("ROLLBACK TO S").control == Control("rollback_to", savepoint="s")
    assert facts("SET TRANSACTION READ WRITE").control == Control("set_transaction", read_only=False)
    assert facts("SET TRANSACTION SNAPSHOT '1'").control == Control("set_transaction")
    assert facts("SHOW Interlock.Holds").shows == "interlock.holds"
    assert facts("DEALLOCATE ALL").prepared == Prepared("deallocate", None)
    assert facts("CREATE TABLE t AS EXECUTE p").prepared == Prepared("execute", "p")


@pytest.mark.parametrize(
    ("text", "hazards"),
    [
        ("COPY t TO '/tmp/x'", {"server_file"}),
        ("COPY t FROM PROGRAM 'x'", {"program"}),
        ("SELECT max(age(c.relminmxid)) FROM pg_class c", {"multixact_age"}),
        ("SELECT age(relfrozenxid), mxid_age(relminmxid) FROM pg_class", set()),
        ("VACUUM (FULL false, FREEZE)", {"freeze"}),
        ("DO LANGUAGE plperl ''", {"foreign_language"}),
        ("DO LANGUAGE plpgsql", {"dynamic_sql"}),
        ("DO 'nonsense'", {"dynamic_sql"}),
        ("DO $$BEGIN EXECUTE 'SELECT ' || 1; END$$", {"dynamic_sql"}),
        ("DO $$BEGIN EXECUTE 'SELECT 1' UNION SELECT x EXCEPT SELECT 'SELECT 1'; END$$", {"dynamic_sql"}),
        ("DO $$DECLARE c refcursor; BEGIN OPEN c FOR EXECUTE format('x'); END$$", {"dynamic_sql"}),
        ("DO $$BEGIN EXECUTE 'DO ''BEGIN DEALLOCATE ALL; END'''; END$$", {"prepares"}),
        ("DO $$BEGIN CREATE TYPE m AS ENUM (); EXCEPTION WHEN duplicate_object THEN NULL; END$$", set()),
        ("DO $$DECLARE m mood; a s.mood[]; r t; n int; BEGIN SELECT 1, 2 INTO m, n; r.x := 1; END$$", set()),
    ],
)
def test_hazards(text, hazards):
    assert facts(text).hazards == hazards


@pytest.mark.parametrize(
    "body",
    """DECLARE n int := f(); BEGIN END | DECLARE r record := f(); BEGIN END |
    DECLARE r t%ROWTYPE DEFAULT f(); BEGIN END |
    <<l>> DECLARE c CURSOR (a int) FOR SELECT f(); BEGIN END | DECLARE a int[]; BEGIN a[f()] = 1; END |
    BEGIN BEGIN NULL; END; DECLARE r record = f(); BEGIN END; END | BEGIN PERFORM f(); END | BEGIN CALL f(); END |
    BEGIN IF x THEN ELSIF f() THEN END IF; END | BEGIN IF x THEN ELSE PERFORM f(); END IF; END |
    BEGIN WHILE f() LOOP END LOOP; END | BEGIN FOR i IN 1..2 BY f() LOOP END LOOP; END | BEGIN ASSERT x, f(); END |
    BEGIN LOOP EXIT WHEN f(); END LOOP; END | BEGIN RAISE '%', f(); END | BEGIN RAISE USING HINT = f(); END |
    BEGIN EXECUTE 'SELECT f()'; END | BEGIN EXECUTE 'SELECT $1' USING f(); END | BEGIN ASSERT f(); END |
    BEGIN EXCEPTION WHEN others THEN PERFORM f(); END | BEGIN CASE 1 WHEN f() THEN END CASE; END |
    BEGIN CASE WHEN x THEN ELSE PERFORM f(); END CASE; END | DECLARE c refcursor; BEGIN MOVE FORWARD f() IN c; END |
    DECLARE n int; BEGIN FOREACH n IN ARRAY f() LOOP END LOOP; END | DECLARE n int; BEGIN SELECT f() INTO n; END |
    DECLARE c CURSOR (a int) FOR SELECT 1; BEGIN OPEN c(f()); END |
    DECLARE c refcursor; BEGIN OPEN c FOR SELECT f(); END |
    DECLARE c CURSOR (a int) FOR SELECT 1; BEGIN FOR r IN c(a := f()) LOOP END LOOP; END |
    DECLARE r record; BEGIN FOR r IN EXECUTE 'SELECT $1' USING f() LOOP END LOOP; END |
    DECLARE c refcursor; BEGIN OPEN c FOR EXECUTE 'SELECT $1' USING f(); END |
    DECLARE cursor record := f(); BEGIN END | DECLARE r cursor.t := f(); BEGIN END |
    DECLARE r s.cursor := f(); BEGIN END |
    BEGIN PERFORM 1 AS declare; DECLARE r record := f(); BEGIN END; END |
    DECLARE r record; BEGIN FOR r IN SELECT 1 LOOP PERFORM f(); END LOOP; END""".split("|"),  # noqa: SIM905
)
def test_no_part_of_a_do_block_hides_a_call(body):
    found = facts(f"DO $body${body}$body$")
    assert Name(None, "f") in found.functions
    assert not found.hazards


def test_an_execute_is_the_prepared_statement_with_its_arguments(db):
    prepare = "/* é */ PREPARE execute (numeric(4, 1), int[]) AS SELECT $1 * 2, $2[1], '$1 é', $3 || 'x' -- end"
    assert prepared_body(prepare) == ("SELECT $1 * 2, $2[1], '$1 é', $3 || 'x'", ("numeric(4, 1)", "int[]"))
    db.run(prepare)
    execute = "EXECUTE execute (1 + 2, ARRAY[4, 5], 'a,)')"
    assert db.run(inline_execute(execute, prepare)) == db.run(execute) == [(6, 4, "$1 é", "a,)x")]
    simple = "PREPARE p AS SELECT 1"
    assert inline_execute("EXPLAIN (ANALYZE) EXECUTE p", simple) == "EXPLAIN (ANALYZE) SELECT 1"
    assert inline_execute("CREATE TABLE execute AS EXECUTE p WITH DATA", simple).endswith("AS SELECT 1 WITH DATA")
    with pytest.raises(SqlError, match="wrong number of parameters"):
        inline_execute("EXECUTE execute (1)", prepare)


def test_inlining_hides_no_call_that_an_argument_makes():
    call = "EXECUTE p (set_config('a', 'b', false))"
    assert facts(inline_execute(f"EXPLAIN {call}", "PREPARE p AS SELECT $1")).settings
    with pytest.raises(SqlError, match="does not use"):
        inline_execute(call, "PREPARE p (text) AS SELECT 1")
