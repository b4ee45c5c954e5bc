import subprocess

import pytest

from pginterlock.sql.facts import SqlError
from pginterlock.sql.script import read_script


def texts(script):
    return [" ".join(statement.text.split()) for statement in read_script(script)]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (
            "\\c db\n\\timing on\nSELECT 1 \\g out\nSELECT 2 \\gset\n\\dt+ x\nSELECT 3",
            ["SELECT 1", "SELECT 2", "SELECT 3"],
        ),
        ("\\echo 'a \\\\ b' \\\\ DELETE FROM t", ["DELETE FROM t"]),
        ("DELETE FROM t\n\\echo it's\nWHERE a", ["DELETE FROM t WHERE a"]),
        ("SELECT 1 \\; SELECT 2;", ["SELECT 1", "SELECT 2"]),
        (
            "SELECT '\\g :a', E'\\' \\g', $x$\n\\i :a$x$, \"\\g\"",
            ["SELECT '\\g :a', E'\\' \\g', $x$ \\i :a$x$, \"\\g\""],
        ),
        ("/* /* \\i */ \\i */ SELECT 1 -- \\i", ["/* /* \\i */ \\i */ SELECT 1 -- \\i"]),
        ("\\set t 'it''s'\n\\set n 1 2\nSELECT :'t', :\"t\", :n::int", ["SELECT 'it''s', \"it's\", 12::int"]),
        ("\\set q 'DROP TABLE t'\n\\set r :q\n:r;", ["DROP TABLE t"]),
        ("SELECT :'a', b[1:n] FROM :t WHERE id = :id", ['SELECT \':a\', b[1:n] FROM ":t" WHERE id = ":id"']),
        ("\\if :x\n\\set n 1\nSELECT 1;\n\\else\nSELECT :n;\n\\endif", ["SELECT 1", 'SELECT ":n"']),
        ("COPY t FROM stdin;\n1\t'\\N;\n\\.\nSELECT 1;", ["COPY t FROM stdin", "SELECT 1"]),
        ("COPY t FROM stdin; SELECT 1;\n1\t'", ["COPY t FROM stdin", "SELECT 1"]),
        ("COPY t FROM stdin;\nDELETE FROM t;", ["COPY t FROM stdin", "DELETE FROM t"]),
        ("\\copy t (a) from 'a b.csv' csv header\nSELECT 1", ["COPY t (a) from STDIN csv header", "SELECT 1"]),
        ("\\COPY (SELECT a FROM t) TO PROGRAM 'gzip';", ["COPY (SELECT a FROM t) TO STDOUT"]),
        ("\\copy t from stdin\nx'\n\\.\nSELECT 1", ["COPY t from STDIN", "SELECT 1"]),
    ],
)
def test_a_script_is_read_as_psql_sends_it(script, expected):
    assert texts(script) == expected
    assert texts("\ufeff" + script.replace("\n", "\r\n")) == expected


def test_gexec_runs_sql_that_cannot_be_seen():
    for script in ("SELECT 'DROP TABLE t' \\gexec", "SELECT 'DROP TABLE t';\n\\gexec"):
        assert read_script(script)[0].facts.hazards == {"dynamic_sql"}


@pytest.mark.parametrize(
    ("ending", "place", "message"),
    [
        ("SELECT :long frm oops", "oops", "syntax error"),
        ("\\i b.sql", "\\i", "not in this"),
        ("\\nope", "\\nope", "invalid"),
    ],
)
def test_places_are_those_of_the_original_text(ending, place, message):
    script = "\\set long 1234567890\nSELECT 'é', :long;\nCOPY t FROM stdin;\né\n\\.\nDELETE FROM t;\n"
    assert [statement.offset for statement in read_script(script)] == [script.index(w) for w in ("SEL", "COPY", "DEL")]
    with pytest.raises(SqlError, match=message) as caught:
        read_script(script + ending)
    assert caught.value.position == (script + ending).index(place) + 1


def test_variables_cannot_expand_without_limit():
    with pytest.raises(SqlError, match="expand"):
        read_script(f"\\set a {'x' * 1000}\n" + "\\set a :a :a\n" * 60)


def test_a_real_dump_is_read(db):
    db.run(r"""CREATE TABLE t (id serial PRIMARY KEY, a text);
        INSERT INTO t (a) VALUES ('\.'), (E'it''s;\n\\i x'), (NULL);
        CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; SELECT 2; END""")
    dump = subprocess.run(
        [db.cluster.bin_dir / "pg_dump", "--create", db.dsn], capture_output=True, text=True, check=True
    )
    found = [statement.facts for statement in read_script(dump.stdout)]
    assert sum(facts.copy_in for facts in found) == 1
    made = {a.object for facts in found for a in facts.alterations if a.action == "create"}
    assert made == {"database", "function", "table", "sequence"}
    assert any(a.action == "add_constraint" for facts in found for a in facts.alterations)
