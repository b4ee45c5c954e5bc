import psycopg
import pytest

from tests.support.database import Database

SCHEMA = """
CREATE TABLE items (id int PRIMARY KEY, label text, made timestamptz DEFAULT now());
INSERT INTO items SELECT n, 'label ' || n FROM generate_series(1, 20000) n;
ANALYZE items;
CREATE SEQUENCE calls;
CREATE FUNCTION noisy(int) RETURNS int VOLATILE LANGUAGE plpgsql AS 'BEGIN RETURN nextval(''calls''); END';
CREATE FUNCTION add_noisily(int, int) RETURNS int VOLATILE LANGUAGE plpgsql AS 'BEGIN RETURN noisy($2); END';
CREATE FUNCTION sly(int) RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN noisy($1); END';
CREATE OPERATOR ### (LEFTARG = int, RIGHTARG = int, FUNCTION = add_noisily);
CREATE AGGREGATE noisy_sum(int) (SFUNC = add_noisily, STYPE = int);
CREATE VIEW limited AS SELECT * FROM items LIMIT noisy(1);
CREATE VIEW outer_view AS SELECT * FROM limited;
CREATE VIEW locking AS SELECT * FROM items FOR UPDATE;
CREATE TYPE loud AS (n int);
CREATE FUNCTION to_loud(int) RETURNS loud VOLATILE LANGUAGE plpgsql AS 'BEGIN RETURN ROW(noisy($1)); END';
CREATE CAST (int AS loud) WITH FUNCTION to_loud;
CREATE TABLE guarded AS SELECT 1 AS id;
CREATE POLICY noise ON guarded USING (noisy(id) > 0);
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE VIEW tidy AS SELECT id, lower(label) FROM items;
"""


@pytest.fixture(scope="module")
def shop(cluster):
    database = Database(cluster)
    database.run(SCHEMA)
    yield database
    database.drop()


@pytest.fixture
def family(triage, log, shop):
    def rank(sql):
        path = log(f"2025-03-04 10:11:12 UTC [4] LOG:  duration: 5.0 ms  statement: {sql}\n")
        triage("inspect", path, "--dsn", shop.dsn)
        return triage("query-families")["families"][0]["id"]

    return rank


def test_analyze_comes_only_after_the_plan(triage, family):
    name = family("SELECT * FROM items WHERE label = 'label 77' AND label LIKE '%7'")
    refused = triage("explain", name, "--analyze", code=1)
    assert refused["status"] == refused.actions[f"explain-analyze:{name}"] == "blocked"
    planned = triage("explain", name)
    assert not planned["analyzed"] and "Actual Rows" not in planned["plan"]["Plan"]
    assert planned.actions[f"explain-analyze:{name}"] == "allowed" and "sequential-scan" in planned.findings
    ran = triage("explain", name, "--analyze")
    assert ran["plan"]["Plan"]["Rows Removed by Filter"] == 19999 and "label 77" not in ran.text


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*), max(made) FROM items WHERE made < now() - interval '1 day' GROUP BY label ORDER BY 1",
        "WITH t AS (SELECT * FROM tidy WHERE id IN (1, 2)) SELECT row_number() OVER (ORDER BY id) FROM t",
        "SELECT * FROM items TABLESAMPLE system (1) WHERE label <> 'random()'",
    ],
)
def test_ordinary_selects_may_be_analyzed(triage, family, sql):
    name = family(sql)
    triage("explain", name)
    assert triage("explain", name, "--analyze")["analyzed"]


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("DELETE FROM items WHERE id = 1", "writes"),
        ("WITH gone AS (DELETE FROM items RETURNING id) SELECT * FROM gone", "writes"),
        ("SELECT * INTO copied FROM items", "writes"),
        ("SELECT * FROM (SELECT * FROM items FOR SHARE) s", "locks rows"),
        ("SELECT * FROM locking", "locks rows"),
        ("SELECT pg_advisory_lock(1)", "pg_advisory_lock"),
        ("SELECT * FROM items LIMIT noisy(1)", "noisy"),
        ("SELECT * FROM outer_view", "noisy"),
        ("SELECT id ### 1 FROM items", "add_noisily"),
        ("SELECT noisy_sum(id) FROM items", "add_noisily"),
        ("SELECT id::loud FROM items", "to_loud"),
        ("SELECT * FROM guarded", "noisy"),
        ("SELECT i.id, (i.id).noisy FROM items i", "noisy"),
        ("SELECT sly(id) FROM items", "sly"),
        ("SELECT * FROM items a, items b", "cost"),
        ("SELECT * FROM items WHERE id = $1", "--value"),
    ],
)
def test_anything_else_is_planned_and_never_run(triage, family, shop, sql, reason):
    name = family(sql)
    planned = triage("explain", name)
    assert planned["plan"] and planned.actions[f"explain-analyze:{name}"] == "blocked"
    assert reason in triage("explain", name, "--analyze", code=1)["reason"]
    assert shop.run("SELECT count(*), (SELECT is_called FROM calls) FROM items") == [(20000, False)]


@pytest.mark.parametrize("sql", ["SELECT 1; COMMIT; DROP TABLE items CASCADE", "TRUNCATE items", "SELECT * FROM gone"])
def test_what_has_no_plan_is_refused(triage, family, shop, sql):
    name = family(sql)
    assert triage("explain", name, code=1).actions[f"explain-analyze:{name}"] == "blocked"
    assert shop.value("SELECT count(*) FROM items") == 20000


def test_parameters_give_a_generic_plan_until_values_are_given(triage, family):
    name = family("SELECT extract($1 FROM made) FROM items WHERE id = $2 AND made > now() - interval $3")
    generic = triage("explain", name)
    assert generic["generic"] and generic["plan"]["Plan"]["Index Name"] == "items_pkey"
    values = ["--value", "year", "--value", "7", "--value", "1 day"]
    assert "takes 3 values" in triage("explain", name, *values[:2], code=2)["reason"]
    triage("explain", name, *values)
    assert triage("explain", name, "--analyze", *values)["plan"]["Plan"]["Actual Rows"] == 1


def test_the_checks_are_made_again_before_it_runs(triage, family):
    name = family("SELECT count(*) FROM items")
    triage("explain", name)
    assert "cost" in triage("--max-cost", 1, "explain", name, "--analyze", code=1)["reason"]


def test_a_locked_table_is_not_waited_for(triage, family, shop):
    name = family("SELECT * FROM items WHERE id = 1")
    with psycopg.connect(shop.dsn) as holder:
        holder.execute("LOCK items")
        assert "lock waits" in triage("explain", name, code=1)["reason"]


def test_an_unknown_family_is_bad_input(triage, family):
    family("SELECT 1")
    assert "no family" in triage("explain", "q0", code=2)["reason"]


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("SELECT * FROM items WHERE to_tsvector(label) @@ to_tsquery('private words')", "syntax error in tsquery"),
        ("SELECT 'private'::regclass", "does not exist"),
        ("SELECT absent FROM items WHERE label = 'private'", '"absent" does not exist'),
    ],
)
def test_an_error_quotes_names_and_never_values(triage, family, workspace, sql, said):
    report = triage("explain", family(sql), code=1)
    assert said in report["reason"]
    assert "private" not in report["reason"] + (workspace / "state.json").read_text().replace(str(workspace.parent), "")
