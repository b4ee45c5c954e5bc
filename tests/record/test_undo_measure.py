"""Undo measures itself: it changes nothing outside its plan, and lists what it leaves."""

import subprocess
import sys

import httpx
import psycopg
import pytest

from tests.record.recorded import psql
from tests.support.database import eventually
from tests.support.proxy import TOKEN

SHOP = """
CREATE TABLE products (id int PRIMARY KEY, stock int); INSERT INTO products VALUES (1, 90), (2, 50);
CREATE TABLE reviews (product int REFERENCES products ON DELETE CASCADE); INSERT INTO reviews VALUES (2);
CREATE TABLE items (id int PRIMARY KEY, product int, n int); INSERT INTO items VALUES (1, 1, 10), (2, 1, 5);
CREATE TABLE log (what text);
CREATE TABLE parts (id int PRIMARY KEY, n int) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parts DEFAULT;
INSERT INTO parts VALUES (1, 0), (2, 0);
"""
DELETE = "DELETE FROM items WHERE id = 1"
LOWER = "UPDATE products SET stock = stock - 10 WHERE id = 1"
LOG = "INSERT INTO log VALUES (TG_OP)"


def trigger(when, body, name="culprit", each="FOR EACH ROW"):
    kind = "CONSTRAINT TRIGGER" if "DEFERRED" in when else "TRIGGER"
    return f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS
        $$BEGIN {body}; RETURN coalesce(NEW, OLD); END$$;
        CREATE {kind} {name} {when} {each} EXECUTE FUNCTION {name}();"""


INNOCENT = trigger("AFTER INSERT OR UPDATE OR DELETE ON items", "PERFORM FROM products", "innocent")

# The schema, the agent's statement, and what the refusal says.
HARMFUL = {
    "another table": (trigger("AFTER INSERT ON items", LOWER), DELETE, "culprit on items would change products"),
    "before the row": (trigger("BEFORE INSERT ON items", LOWER), DELETE, "culprit on items would change products"),
    "deferred": (
        trigger("AFTER INSERT ON items INITIALLY DEFERRED", LOWER),
        DELETE,
        "culprit on items would change products",
    ),
    "once for the statement": (
        trigger("AFTER INSERT ON items", LOWER, each=""),
        DELETE,
        "culprit on items would change products",
    ),
    "another row of the same table": (
        trigger("AFTER INSERT ON items", "UPDATE items SET n = n + 1 WHERE id = 2"),
        DELETE,
        "culprit on items would change items",
    ),
    "the deleted row put back": (
        trigger("AFTER DELETE ON items", "INSERT INTO items SELECT OLD.*"),
        "INSERT INTO items VALUES (3, 1, 1)",
        "culprit on items would change items",
    ),
    "a cascade from a trigger's delete": (
        trigger("AFTER INSERT ON items", "DELETE FROM products WHERE id = 2"),
        DELETE,
        "culprit on items would change products",
    ),
    "a statement trigger that a foreign key sets off": (
        trigger("AFTER DELETE ON reviews", LOG, each=""),
        "INSERT INTO products VALUES (3, 0)",
        "culprit on reviews would change log",
    ),
    "from a partition": (
        trigger("AFTER INSERT ON parts", LOWER),
        "DELETE FROM parts WHERE id = 1",
        "culprit on part would change products",
    ),
    "to a partition": (
        trigger("AFTER INSERT ON items", "UPDATE parts SET n = 1"),
        DELETE,
        "culprit on items would change part ",
    ),
    "an audit row": (
        trigger("AFTER INSERT OR DELETE ON items", LOG),
        DELETE,
        "culprit on items would change log outside this undo (insert 1)",
    ),
    "truncate": (
        trigger("AFTER INSERT ON items", "TRUNCATE reviews"),
        DELETE,
        "culprit on items would truncate, create, alter or drop public.reviews",
    ),
    "drop": (trigger("AFTER INSERT ON items", "DROP TABLE reviews"), DELETE, "alter or drop public.reviews"),
    "a large object": (
        "SELECT lo_create(0);"
        + trigger("AFTER INSERT ON items", "PERFORM lo_unlink(oid) FROM pg_largeobject_metadata"),
        DELETE,
        "would change pg_largeobject_metadata",
    ),
    "a rule": (f"CREATE RULE culprit AS ON INSERT TO items DO ALSO {LOWER}", DELETE, "rule culprit on items would"),
    "the restored row altered": (
        trigger("BEFORE INSERT OR UPDATE ON items", "NEW.n = 0"),
        DELETE,
        "did not get its old values back, because of trigger culprit on items.",
    ),
    "the restored row altered, beside an equal one": (
        "INSERT INTO log VALUES ('a'), ('a');" + trigger("BEFORE INSERT ON log", "NEW.what = 'b'"),
        "DELETE FROM log WHERE ctid = '(0,1)'",
        "culprit on log would change log",
    ),
    "the restored row suppressed": (
        trigger("BEFORE INSERT ON items", "RETURN NULL"),
        DELETE,
        "not deleted or inserted, because of trigger culprit on items.",
    ),
}

# Postgres counts a write outside the undo's own statements in each of these, and yet no other row ends up changed.
HARMLESS = {
    "the stock goes both ways": trigger(
        "AFTER INSERT OR DELETE ON items",
        "UPDATE products SET stock = stock + coalesce(OLD.n, -NEW.n) WHERE id = 1",
    ),
    "an update to the same value": trigger("AFTER INSERT ON items", "UPDATE products SET stock = stock"),
    "a row deleted and put back": trigger(
        "AFTER INSERT ON items", "DELETE FROM reviews; INSERT INTO reviews VALUES (2)"
    ),
    "a write that is rolled back": trigger(
        "AFTER INSERT ON items", f"BEGIN {LOWER}; {LOG}; RAISE 'no'; EXCEPTION WHEN raise_exception THEN END"
    ),
    "a temporary table and a lock": trigger(
        "AFTER INSERT ON items", "CREATE TEMP TABLE scratch AS TABLE items; LOCK products"
    ),
    "a statement trigger for another event": trigger("AFTER UPDATE ON items", LOG, each=""),
    "the restored row changed once": trigger("AFTER INSERT ON items", "UPDATE items SET n = 0 WHERE id = NEW.id"),
}


def apply(recorded, id, *flags):
    return recorded.cli("undo", id, "--apply", "--yes", "--dsn", recorded.db.dsn, *flags)


def not_restored(script):
    return script.partition("Not restored:")[2].partition("-- Triggers")[0]


@pytest.mark.parametrize("case", HARMFUL)
def test_a_change_outside_the_plan_aborts_and_the_advice_works(recorded, case):
    schema, change, said = HARMFUL[case]
    recorded.tables(SHOP + INNOCENT + schema)
    before, id = recorded.contents(), recorded.commit(change)
    committed = recorded.contents()
    printed, applied = psql(recorded.db.dsn, recorded.script(id)), apply(recorded, id)
    assert (printed.returncode, applied.exit_code, applied.stdout) == (3, 1, "")
    for message in (printed.stderr, applied.stderr.splitlines()[-1]):
        assert said in message
        assert "Nothing was changed. Run interlock undo again with --skip-triggers" in message
        assert "innocent" not in message or case == "a large object"  # no trigger's source names that table
    assert recorded.contents() == committed

    recorded.undo(id, "--skip-triggers")
    assert recorded.contents() == before
    off = "SELECT FROM pg_trigger WHERE tgenabled <> 'O' UNION ALL SELECT FROM pg_rewrite WHERE ev_enabled <> 'O'"
    assert recorded.db.run(off) == []


@pytest.mark.parametrize("case", HARMLESS)
def test_a_trigger_that_leaves_no_difference_is_let_be(recorded, case):
    recorded.tables(SHOP + HARMLESS[case])
    before = recorded.contents()
    recorded.undo(recorded.commit(DELETE))
    assert recorded.contents() == before


def test_a_trigger_that_defers_itself_again_cannot_write_at_commit(recorded):
    recorded.tables(
        SHOP
        + trigger("AFTER INSERT ON items", "UPDATE items SET n = 0 WHERE id = 1", "spoil")
        + trigger("BEFORE UPDATE ON items", "SET CONSTRAINTS ALL DEFERRED", "defer")
        + trigger("AFTER UPDATE ON items INITIALLY DEFERRED", f"IF NEW.n = 10 THEN {LOWER}; END IF")
    )
    id = recorded.commit(DELETE)
    committed = recorded.contents()
    done = apply(recorded, id)
    assert (done.exit_code, "read-only transaction" in done.stderr) == (1, True)
    assert recorded.contents() == committed


def test_allow_writes_covers_the_tables_that_it_names(recorded):
    recorded.tables(
        SHOP + trigger("AFTER INSERT OR DELETE ON items", LOG) + trigger("AFTER INSERT ON items", LOWER, "b")
    )
    id = recorded.commit(DELETE)
    refused = apply(recorded, id, "--allow-writes", "log")
    assert (refused.exit_code, "with --allow-writes public.products if" in refused.stderr) == (1, True)
    recorded.db.run("DROP TRIGGER b ON items")
    script = recorded.proxy.api.get(f"/api/v1/record/transactions/{id}/undo?allow_writes=public.log").text
    assert "what triggers write to public.log" in not_restored(script)
    assert "triggers wrote to log (insert 1)" in psql(recorded.db.dsn, script).stderr
    assert recorded.db.run("SELECT what, (SELECT count(*) FROM items) FROM log") == [("INSERT", 2)]


def test_an_audit_table_outside_the_record_keeps_both_sides(recorded):
    recorded.tables(SHOP + trigger("AFTER INSERT OR DELETE ON items", "INSERT INTO audit VALUES (TG_OP)"))
    recorded.db.run("CREATE TABLE audit (what text)")
    done = apply(recorded, recorded.commit(DELETE), "--partial")
    assert (done.exit_code, "what triggers write to public.audit" in not_restored(done.stderr)) == (0, True)
    assert recorded.db.run("TABLE audit") == [("DELETE",), ("INSERT",)]


def test_a_table_that_the_operator_cannot_read_is_judged_by_its_counters(recorded):
    recorded.tables(SHOP)
    recorded.db.admin(
        "CREATE TABLE vault (what text);"
        + trigger("AFTER INSERT ON items", "INSERT INTO vault VALUES (TG_OP)")
        + "ALTER FUNCTION culprit SECURITY DEFINER"
    )
    assert "culprit on items would change vault" in apply(recorded, recorded.commit(DELETE)).stderr
    assert recorded.db.admin("TABLE vault") == []


@pytest.mark.parametrize(("body", "code"), [(LOWER, 3), ("UPDATE products SET stock = stock", 0)])
def test_without_counters_every_written_table_is_compared(recorded, body, code):
    recorded.tables(SHOP + trigger("AFTER INSERT ON items", body))
    done = psql(recorded.db.admin_dsn, "SET track_counts = off;\n" + recorded.script(recorded.commit(DELETE)))
    assert done.returncode == code, done.stderr
    assert recorded.db.value("SELECT stock FROM products WHERE id = 1") == 90


def test_what_others_commit_meanwhile_is_not_taken_for_the_undos(recorded):
    wait = "UPDATE products SET stock = stock WHERE id = 1; PERFORM pg_advisory_xact_lock(7)"
    recorded.tables(SHOP + "INSERT INTO products VALUES (3, 3);" + trigger("AFTER INSERT ON items", wait))
    id = recorded.commit(DELETE)
    command = [sys.executable, "-m", "pginterlock", "undo", id, "--apply", "--yes", "--dsn", recorded.db.dsn]
    with psycopg.connect(recorded.db.dsn) as other:
        other.execute("SELECT pg_advisory_xact_lock(7)")
        undo = subprocess.Popen(command, env={"INTERLOCK_URL": recorded.proxy.url, "INTERLOCK_TOKEN": TOKEN})
        eventually(lambda: recorded.db.run("SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
        other.execute("UPDATE products SET stock = 7 WHERE id = 2; DELETE FROM products WHERE id = 3")
        other.execute("INSERT INTO products VALUES (4, 4)")
    assert undo.wait(30) == 0
    assert recorded.db.run("TABLE products ORDER BY 1") == [(1, 90), (2, 7), (4, 4)]
    assert recorded.db.value("SELECT count(*) FROM items") == 2


@pytest.mark.parametrize(
    ("code", "listed"),
    [
        (
            "DO $$BEGIN CREATE TABLE copy (id serial PRIMARY KEY, t text); CREATE INDEX ON copy (t); END$$",
            ["table public.copy, which it created"],
        ),
        (
            "DO $$BEGIN CREATE TABLE copy (); EXCEPTION WHEN duplicate_table THEN END$$",
            ["table public.copy, which it or a later transaction created"],
        ),
        ("SELECT make('co' || 'py')", ["table public.copy, which it created"]),
        (
            """DO $$BEGIN CREATE INDEX by_n ON items (n); CREATE VIEW v AS SELECT 1; CREATE SEQUENCE s;
            CREATE TYPE e AS ENUM ('a'); ALTER TYPE mood ADD VALUE 'glad';
            CREATE TABLE p (n int) PARTITION BY LIST (n); END$$""",
            [
                f"{name}, which it created"
                for name in (
                    *("index public.by_n", "label 'glad' of type public.mood", "sequence public.s"),
                    *("table public.p", "type public.e", "view public.v"),
                )
            ],
        ),
        ("DO $$BEGIN CREATE TEMP TABLE t (n serial, t text); CREATE TABLE gone (); DROP TABLE gone; END$$", []),
    ],
)
def test_what_code_created_is_listed_as_not_restored(recorded, code, listed):
    recorded.tables(
        f"""{SHOP} CREATE TYPE mood AS ENUM ('sad'); CREATE FUNCTION make(name text) RETURNS void LANGUAGE plpgsql AS
        $$BEGIN EXECUTE format('CREATE TABLE %I ()', name); END$$"""
    )
    id = recorded.commit(DELETE, code)
    assert recorded.settled(id)["created"] == listed
    done = recorded.cli("undo", id)
    for text in (not_restored(done.stdout), done.stderr, recorded.cli("log", id).stdout):
        assert all(line in text for line in listed)
    assert psql(recorded.db.dsn, done.stdout).returncode == 0
    assert recorded.db.value("SELECT count(*) FROM items") == 2


def test_a_block_that_only_created_a_table_is_not_passed_over_in_silence(recorded):
    done = apply(recorded, recorded.commit("DO $$BEGIN CREATE TABLE copy AS SELECT 1; END$$"))
    assert "not restored" in done.stderr
    assert "table public.copy, which it created" in done.stderr
    with httpx.Client(base_url=recorded.proxy.url, trust_env=False) as browser:
        browser.post("/login", data={"token": TOKEN})
        assert "Not restored by an undo: table public.copy" in browser.get(f"/record/{recorded.newest()}").text
