import psycopg
import pytest

from pginterlock.sql.facts import Name
from pginterlock.sql.probes import plannable, targets

SCHEMA = """
    CREATE TABLE t (id int, a int DEFAULT 5, "B é" text, z int[]);
    CREATE TABLE child () INHERITS (t);
    CREATE TABLE u (t_id int, n int);
    INSERT INTO t SELECT n, n % 4, 'é' || n FROM generate_series(1, 20) n;
    INSERT INTO child VALUES (21, 1), (22, 2);
    INSERT INTO u SELECT n % 7, n % 7 * 10 FROM generate_series(1, 30) n;
"""
WRITES = [
    "DELETE FROM t",
    "/* é */ DELETE FROM ONLY (public.t) AS x WHERE x.a = $1 -- why\n",
    "DELETE FROM public.t WHERE public.t.a = 1 OR \"B é\" = 'é2 where'",
    "DELETE FROM t USING u JOIN u v USING (n), LATERAL (SELECT v.n AS where) w WHERE u.t_id = id AND w.where > 10",
    "DELETE FROM t USING u",
    "DELETE FROM t WHERE id IN (SELECT id FROM t ORDER BY id FOR UPDATE OF t SKIP LOCKED LIMIT 3)",
    "WITH a AS (SELECT 3 AS n), b(n) AS NOT MATERIALIZED (SELECT n + 1 FROM a) DELETE FROM t WHERE id < (TABLE b)",
    "WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT n % 5 + 1 FROM r) CYCLE n SET c USING p "
    "DELETE FROM t USING r WHERE id = n",
    "WITH gone AS (DELETE FROM u) DELETE FROM t WHERE a = 2",
    "WITH t AS (SELECT 1) DELETE FROM t WHERE a = 2",
    'UPDATE ONLY t SET a = a + $1, "B é" = (a IS DISTINCT FROM 1)::text WHERE a IS NOT DISTINCT FROM $1',
    "UPDATE t SET \"B é\" = a IS DISTINCT FROM 1, a = extract(day FROM date '2020-01-09')",
    "UPDATE t x SET a = n FROM u WHERE u.t_id = x.id",
    'UPDATE t SET (a, z) = ROW (id * 2, ARRAY[1, a]), "B é" = NULL WHERE id > 18',
    "UPDATE t SET (a, z) = (SELECT max(n), ARRAY[id] FROM u WHERE t_id = id) WHERE id < 4",
    "UPDATE t SET (a, \"B é\") = (DEFAULT, 'x'), z[1] = 1 WHERE id = 2",
    "WITH c AS (SELECT 9 AS n) UPDATE t SET a = (TABLE c) WHERE id = 2",
]


def test_a_probe_selects_the_rows_and_values_of_its_write(db):
    db.run(SCHEMA)
    with psycopg.connect(db.dsn) as direct:
        direct.execute("SELECT 1")

        def run(sql):
            direct.execute(f"PREPARE p (int) AS {sql}")
            rows = sorted(direct.execute("EXECUTE p (1)"), key=lambda row: row[0])
            direct.execute("DEALLOCATE p")
            direct.rollback()
            return rows

        for write in WRITES:
            target = targets(f"{write} RETURNING id")[-1]
            preview, changed = target.preview(["id"], 100)
            direct.execute("SET TRANSACTION READ ONLY")
            matching = run(target.rows(["id", "ctid"]))
            touched = run(f"{write} RETURNING " + ", ".join(f'"{column}"' for column in ("id", *changed)))
            assert touched, write
            assert [row[0] for row in matching] == [row[0] for row in touched], write
            if "DISTINCT FROM 1," not in write:  # there the write casts what it stores
                assert run(preview) == touched, write
            assert len(run(target.preview([], 1)[0] if changed else target.preview(["id"], 1)[0])) == 1


def test_writes_inside_ctes_see_the_ctes_before_them(db):
    db.run(SCHEMA)
    text = """EXPLAIN (ANALYZE) WITH k AS (SELECT abs(-2) AS n),
        d AS (WITH k AS (SELECT n + 1 AS n FROM k) DELETE FROM t WHERE id = (TABLE k) RETURNING id),
        i AS (INSERT INTO u AS x (n, t_id) SELECT id, 1 FROM t, k WHERE id <= n ON CONFLICT DO NOTHING)
        UPDATE u SET n = random() WHERE t_id IN (TABLE d)"""
    deleted, inserted, updated = targets(text)
    assert db.run(deleted.rows(["id"])) == [(3,)]
    assert db.run(inserted.rows(["n"])) == [(1,), (2,)]
    assert db.value(f"SELECT count(*) FROM ({inserted.rows([])}) s") == 2
    assert deleted.functions == (Name(None, "abs"),)
    assert updated.set_functions == (Name(None, "random"),)
    assert updated.rows(["n"]) is updated.preview(["n"], 1) is None


@pytest.mark.parametrize("text", ["DELETE FROM t WHERE CURRENT OF c", "WITH t AS (SELECT 1) DELETE FROM t USING t x"])
def test_what_cannot_be_asked_has_no_probe(text):
    assert targets(text)[0].rows([]) is None


def test_a_preview_names_only_the_values_that_it_can_give():
    assert targets("UPDATE t SET (a) = 1")[0].preview([], 1)[1] == ()
    (target,) = targets("UPDATE t SET a = DEFAULT, z[1] = 2, b = 3")
    assert (target.set_columns, target.preview([], 1)[1]) == (("a", "z", "b"), ("b",))


@pytest.mark.parametrize(
    ("text", "inner"),
    [
        ("/* é */ DELETE FROM t -- x", "DELETE FROM t"),
        ("EXPLAIN ANALYZE VERBOSE DELETE FROM t", "DELETE FROM t"),
        ("EXPLAIN (ANALYZE, BUFFERS) (SELECT 1) UNION (SELECT 2)", "(SELECT 1) UNION (SELECT 2)"),
        ("COPY (DELETE FROM t RETURNING (a)) TO STDOUT (FORMAT csv)", "DELETE FROM t RETURNING (a)"),
        ("DECLARE c CURSOR WITH HOLD FOR SELECT 1 FOR UPDATE", "SELECT 1 FOR UPDATE"),
        ("CREATE TABLE x AS SELECT 1", "CREATE TABLE x AS SELECT 1"),
        ("EXPLAIN DELETE FROM t", None),
        ("COPY t TO STDOUT", None),
        ("CALL f()", None),
    ],
)
def test_the_statement_to_plan(text, inner):
    assert plannable(text) == inner
