"""Which statements can have a proof, going by their text."""

import pytest

from pginterlock.sql.statements import analyze


def contained(sql):
    return analyze(sql)[0].facts.contained


@pytest.mark.parametrize(
    ("sql", "columns"),
    [
        ("UPDATE t SET a = a + 1, b = now() WHERE t.id IN ($1, 2) RETURNING *", "a b id"),
        ("INSERT INTO s.t (a) VALUES ('1'::bigint), (DEFAULT) ON CONFLICT DO NOTHING RETURNING t.id", "a id"),
        ("DELETE FROM t x WHERE x.id = ANY (ARRAY[1]) AND coalesce(a, b) IS NULL", "id a b"),
        ("SELECT count(*), t.* FROM t WHERE a BETWEEN 1 AND 2 ORDER BY b LIMIT 1 FOR UPDATE OF t", "a b"),
        ("SELECT CURRENT_TIMESTAMP", ""),
    ],
)
def test_the_columns_that_it_names(sql, columns):
    assert contained(sql).named == set(columns.split())


@pytest.mark.parametrize(
    ("sql", "computed"),
    [
        ("UPDATE t SET a = 'x', b = NULL, c = DEFAULT, d = $1, e = 1, f = g RETURNING h, i + 1", {*"defgi"}),
        ("INSERT INTO t (a, b) VALUES ('x', 'x'), ('x', 'x'::text)", {"b"}),
        ("SELECT a, t.b AS x FROM t WHERE c = 'x'", {"c"}),
        ("INSERT INTO t VALUES ('x')", {""}),
        ("INSERT INTO t (a) SELECT 'x'", {""}),
    ],
)
def test_the_columns_whose_values_may_be_cast(sql, computed):
    assert contained(sql).computed == computed


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT lower(a) FROM t",
        "SELECT mine() FROM t",
        "SELECT random() WITHIN GROUP (ORDER BY a) FROM t",
        "SELECT public.now()",
        "SELECT 1::mine",
        "SELECT 1::public.int4",
        "SELECT (t).f FROM t",
        "SELECT t.*::text FROM t",
        "SELECT x.id FROM t x(other)",
        "SELECT FROM t, u",
        "SELECT FROM t WHERE a = (SELECT 1)",
        "SELECT FROM t TABLESAMPLE mine (1)",
        "SELECT FROM generate_series(1, 2)",
        "SELECT a INTO u FROM t",
        "SELECT FROM t WHERE a LIKE 'x' ESCAPE '!'",
        "WITH x AS (DELETE FROM t) SELECT 1",
        "UPDATE t SET a = t.*",
        "UPDATE t SET a[1] = 1",
        "UPDATE t SET a = 1 FROM u",
        "UPDATE t SET a = 1 WHERE CURRENT OF c",
        "INSERT INTO t SELECT * FROM u",
        "INSERT INTO t (a) VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 1",
        "INSERT INTO t (a) VALUES " + ", ".join(["(1)"] * 2000),
        "DECLARE c CURSOR FOR SELECT 1",
        "COPY (SELECT 1) TO STDOUT",
    ],
    ids=lambda sql: sql[:50],
)
def test_what_may_reach_more(sql):
    assert contained(sql) is None
