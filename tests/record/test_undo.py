"""Each transaction goes through the proxy, and its undo script through psql."""

import pytest

from tests.record.recorded import psql, set_up
from tests.support.database import eventually

FAMILY = """
CREATE TABLE parent (id int PRIMARY KEY, name text);
CREATE TABLE child (id int PRIMARY KEY, parent int NOT NULL REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE);
CREATE TABLE friend (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE SET NULL ON UPDATE SET NULL);
CREATE TABLE toy (child int REFERENCES child ON DELETE CASCADE, name text);
INSERT INTO parent VALUES (1, 'a'), (2, 'b'); INSERT INTO child VALUES (1, 1), (2, 1), (3, 2);
INSERT INTO friend VALUES (1, 1), (2, 2); INSERT INTO toy VALUES (1, 'x'), (1, 'x'), (3, 'y');
"""
RANKS = """
CREATE TABLE t (id int PRIMARY KEY, rank int NOT NULL UNIQUE CHECK (rank BETWEEN 0 AND 9));
CREATE TABLE c (t int REFERENCES t ON DELETE CASCADE);
INSERT INTO t VALUES (1, 1), (2, 2), (3, 3), (4, 9); INSERT INTO c VALUES (1), (2), (3);
"""
ODD = '"a ""b"" \\ :c $$ %s\n-- d"'

CASES = {
    "title beside an untouched toasted body": (
        """CREATE TABLE t (id int PRIMARY KEY, title text, body text);
        INSERT INTO t SELECT 1, 'old', string_agg(md5(n::text), '') FROM generate_series(1, 640) n""",
        "UPDATE t SET title = 'new'",
    ),
    "identity and generated columns": (
        """CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int,
        twice int GENERATED ALWAYS AS (n * 2) STORED);
        INSERT INTO t (n) VALUES (1), (2), (3)""",
        "DELETE FROM t WHERE n = 1; UPDATE t SET n = 7 WHERE n = 2; UPDATE t SET id = DEFAULT WHERE n = 3",
    ),
    "values that text can lose": (
        r"""CREATE TABLE t (id int PRIMARY KEY, f float8, at timestamptz, j json, a text[], b bytea, n text,
        i interval, d date);
        INSERT INTO t VALUES (1, 0.1234567890123456, '2024-03-04 05:06:07.123456+02', '{"b": 1,  "a": [1.0]}',
            '[0:2]={"a,b",NULL,"NULL"}', '\x00ff5c27', NULL, '-1 day +02:00', '2024-03-04'), (2, '-0', 'infinity',
            'null',
            '{}', '', '', '-1 day -02:00', '0044-03-15 BC')""",
        "DELETE FROM t",
    ),
    "cascading and nulled children": (FAMILY, "DELETE FROM parent WHERE id = 1"),
    "a key that cascades": (FAMILY, "UPDATE parent SET id = 9 WHERE id = 1"),
    "keys that trade places": (
        FAMILY,
        "UPDATE parent SET id = 9 WHERE id = 1; UPDATE parent SET id = 1 WHERE id = 2; "
        "UPDATE parent SET id = 2 WHERE id = 9",
    ),
    "a parent deleted and inserted again": (
        FAMILY,
        "DELETE FROM parent WHERE id = 1; INSERT INTO parent VALUES (1, 'z'); INSERT INTO child VALUES (2, 1), (8, 1)",
    ),
    "several changes to one row": (
        FAMILY,
        """INSERT INTO parent VALUES (3, 'c'), (4, 'd'); UPDATE parent SET name = name || '!';
        UPDATE parent SET id = 5 WHERE id = 3;
        UPDATE parent SET name = NULL; DELETE FROM parent WHERE id IN (2, 4)""",
    ),
    "cycles of keys that cannot be deferred": (
        """CREATE TABLE a (id int PRIMARY KEY, b int NOT NULL, a int NOT NULL REFERENCES a);
        CREATE TABLE b (id int PRIMARY KEY, a int NOT NULL REFERENCES a ON DELETE CASCADE);
        INSERT INTO a VALUES (1, 1, 2), (2, 2, 1); INSERT INTO b VALUES (1, 2), (2, 1);
        ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b ON DELETE CASCADE""",
        "DELETE FROM a",
    ),
    "unique values swapped": (
        RANKS,
        "UPDATE t SET rank = 0 WHERE id = 1; UPDATE t SET rank = 1 WHERE id = 2; UPDATE t SET rank = 2 WHERE id = 1",
    ),
    "unique values shifted": (
        RANKS,
        "UPDATE t SET rank = 4 WHERE id = 3; UPDATE t SET rank = 3 WHERE id = 2; UPDATE t SET rank = 2 WHERE id = 1",
    ),
    "unique values with no spare one": (
        "CREATE TABLE t (id int PRIMARY KEY, u bool NOT NULL UNIQUE); INSERT INTO t VALUES (1, true), (2, false)",
        "DELETE FROM t; INSERT INTO t VALUES (1, false), (2, true)",
    ),
    "referenced unique values swapped": (
        """CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL UNIQUE);
        CREATE TABLE c (code text REFERENCES t (code) ON UPDATE CASCADE ON DELETE CASCADE, n int);
        INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO c VALUES ('a', 1), ('b', 2)""",
        "UPDATE t SET code = 'x' WHERE id = 1; UPDATE t SET code = 'a' WHERE id = 2; "
        "UPDATE t SET code = 'b' WHERE id = 1",
    ),
    "keys swapped while other values are referenced": (
        """CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL UNIQUE);
        CREATE TABLE c (code text REFERENCES t (code) ON UPDATE SET NULL ON DELETE CASCADE);
        INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO c VALUES ('a'), ('b')""",
        "UPDATE t SET id = 9 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 9",
    ),
    "a deferrable key": (
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')",
        "UPDATE t SET id = id + 1",
    ),
    "keyless duplicates without equality": (
        """CREATE TABLE t (j json, p point, n numeric);
        INSERT INTO t SELECT '{}', '(1,2)', n FROM unnest('{1.0,1.0,1.0,1.00,NULL}'::numeric[]) n""",
        """DELETE FROM t WHERE ctid = '(0,1)'; UPDATE t SET n = 1.00 WHERE ctid = '(0,2)';
        INSERT INTO t VALUES ('{}', '(1,2)', NULL), ('{}', '(1,2)', NULL)""",
    ),
    "rows that move between partitions": (
        """CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE high (v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
        CREATE TABLE c (t int REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE);
        INSERT INTO t VALUES (1, 'a'), (12, 'b'); INSERT INTO c VALUES (1), (12)""",
        "UPDATE t SET id = 11 WHERE id = 1; UPDATE t SET id = 2 WHERE id = 12",
    ),
    "inheritance": (
        """CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE heir (extra int) INHERITS (t);
        INSERT INTO t VALUES (1, 'a'); INSERT INTO heir VALUES (1, 'a', 5)""",
        "UPDATE t SET v = 'b'; DELETE FROM ONLY t",
    ),
    "names and values that look like code": (
        f"""CREATE TABLE {ODD} ({ODD} text PRIMARY KEY, "t" text, "s" int);
        INSERT INTO {ODD} VALUES
        (E'it''s \\\\ :x :''x'' $$ %s \\n\\\\! exit\\n\\\\.\\n\\x1b[2J \\u202e\\u0085 é🐘', '', 1),
        ('b', ')', 2)""",
        f"UPDATE {ODD} SET {ODD} = {ODD} || '''', s = 3 WHERE s = 1; DELETE FROM {ODD} WHERE s = 2",
    ),
    "a table with no columns": ("CREATE TABLE t (); INSERT INTO t SELECT FROM generate_series(1, 2)", "DELETE FROM t"),
    "a trigger that keeps a count": (
        """CREATE TABLE total (id int PRIMARY KEY, n int); INSERT INTO total VALUES (1, 0);
        CREATE TABLE t (id int PRIMARY KEY);
        CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS
            $$BEGIN UPDATE total SET n = n + CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END; RETURN NULL; END$$;
        CREATE TRIGGER tally AFTER INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION tally();
        INSERT INTO t VALUES (1), (2)""",
        "DELETE FROM t",
    ),
    "more rows than one chunk holds": (
        "CREATE TABLE t (id int PRIMARY KEY, v text); "
        "INSERT INTO t SELECT n, repeat('x', 500) FROM generate_series(1, 3000) n",
        "UPDATE t SET v = v || id; DELETE FROM t WHERE id % 2 = 0",
    ),
    "a savepoint that was rolled back": (
        FAMILY,
        "UPDATE parent SET name = 'z'; SAVEPOINT s; DELETE FROM parent; ROLLBACK TO s",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_undo_restores_every_table(recorded, case):
    schema, changes = CASES[case]
    recorded.tables(schema)
    before = recorded.contents()
    id = recorded.commit(changes)
    assert recorded.contents() != before
    recorded.undo(id)
    assert recorded.contents() == before
    assert not recorded.settled(id)["mismatch"]


@pytest.mark.parametrize(
    ("change", "since", "named"),
    [
        (
            "UPDATE parent SET name = 'z'",
            "UPDATE parent SET name = 'mine' WHERE id = 2",
            "(id)=(2) of parent has since",
        ),
        ("DELETE FROM parent", "INSERT INTO parent VALUES (2, 'mine')", "(id)=(2) of parent has since been inserted"),
        ("INSERT INTO toy VALUES (3, 'z')", "DELETE FROM toy WHERE name = 'z'", "(child, name)=(3,z) of toy has since"),
        ("INSERT INTO parent VALUES (7)", "INSERT INTO child VALUES (7, 7)", "(id)=(7) of parent is referenced by"),
        (
            "DELETE FROM parent WHERE id = 2",
            "CREATE UNIQUE INDEX ON parent (name); INSERT INTO parent VALUES (3, 'b')",
            "Key (name)=(b) already exists",
        ),
        ("DELETE FROM friend", "ALTER TABLE friend ADD note text", "had the columns"),
        ("DELETE FROM friend", "ALTER TABLE friend ALTER id TYPE numeric USING id / 100.0", "had the type integer"),
    ],
)
def test_a_later_change_by_someone_else_aborts_all_of_it(recorded, change, since, named):
    recorded.tables(FAMILY)
    script = recorded.script(recorded.commit("DELETE FROM toy WHERE name = 'x'", change))
    recorded.db.run(since)
    now = recorded.contents()
    done = psql(recorded.db.dsn, script)
    assert done.returncode == 3
    assert named in done.stderr
    assert recorded.contents() == now


@pytest.mark.parametrize(
    ("since_setup", "change", "reason"),
    [
        ("ALTER TABLE low REPLICA IDENTITY DEFAULT", "DELETE FROM t", "public.low has no full before image"),
        (
            "CREATE TABLE high PARTITION OF t DEFAULT; INSERT INTO t VALUES (50)",
            "DELETE FROM t",
            "partition public.high of public.t is not in the record's publication",
        ),
        ("", "TRUNCATE t", "TRUNCATE of public.t"),
        ("", "DO $$BEGIN EXECUTE 'TRUNCATE low'; END$$", "TRUNCATE of public.t"),
        ("", "ALTER TABLE t ADD v text", "DDL"),
        ("", "DO $$BEGIN EXECUTE 'DROP TABLE t'; END$$", "DDL"),
    ],
)
def test_what_has_no_images_cannot_be_undone(recorded, since_setup, change, reason):
    recorded.tables(
        """CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE other (id int);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1)"""
    )
    recorded.db.run(since_setup or "SELECT")
    id = recorded.commit("INSERT INTO other VALUES (1)", change)
    done = recorded.cli("undo", id)
    assert (done.exit_code, done.stdout) == (1, "")
    assert "cannot undo" in done.stderr
    assert reason in done.stderr

    script = recorded.script(id, "--partial")
    assert reason in script.partition("Not restored:")[2].partition("BEGIN ISOLATION")[0]
    assert psql(recorded.db.dsn, script).returncode == 0
    assert recorded.db.run("SELECT * FROM other") == []


def test_triggers_fire_unless_skipped(recorded):
    recorded.tables(
        """CREATE TABLE t (id int PRIMARY KEY, v text, version int, at timestamptz);
        INSERT INTO t VALUES (1, 'a', 1, '2020-01-01');
        CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN NEW.version = OLD.version + 1;
        RETURN NEW; END$$;
        CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN NEW.at = now(); RETURN NEW; END$$;
        CREATE TRIGGER bump BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION bump();
        CREATE TRIGGER stamp BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION stamp()"""
    )
    before = recorded.contents()
    id = recorded.commit("UPDATE t SET v = 'b'")
    script = recorded.script(id)
    assert "bump on public.t (update)" in script.partition("Triggers that will fire")[2]
    assert "did not get its old values back" in psql(recorded.db.dsn, script).stderr
    recorded.undo(id, "--skip-triggers")
    assert recorded.contents() == before
    assert recorded.db.run("SELECT DISTINCT tgenabled FROM pg_trigger WHERE tgrelid = 't'::regclass") == [("O",)]

    recorded.db.run("DROP TRIGGER bump ON t")
    assert "a new time in at" in recorded.undo(recorded.commit("UPDATE t SET v = 'c'")).stderr
    assert recorded.db.run("SELECT v FROM t") == [("a",)]


@pytest.mark.parametrize(
    ("key", "event", "body", "change"),
    [
        ("PRIMARY KEY", "INSERT", "NEW.at = now(); RETURN NEW;", "DELETE FROM t"),
        (
            "UNIQUE NOT NULL",
            "UPDATE",
            "NEW.at = greatest(OLD.at, NEW.at); RETURN NEW;",
            "UPDATE t SET at = '2021-01-01'",
        ),
        ("", "UPDATE", "NEW.at = CASE NEW.v WHEN 'paid' THEN now() END; RETURN NEW;", "UPDATE t SET v = 'void'"),
    ],
)
def test_a_trigger_may_not_replace_a_time_that_is_data(recorded, key, event, body, change):
    recorded.tables(
        f"""CREATE TABLE t (id int {key}, v text, at timestamptz); INSERT INTO t VALUES (1, 'paid', '2020-01-01');
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body} END$$;
        CREATE TRIGGER f BEFORE {event} ON t FOR EACH ROW EXECUTE FUNCTION f()"""
    )
    before, id = recorded.contents(), recorded.commit(change)
    assert "--skip-triggers" in psql(recorded.db.dsn, recorded.script(id)).stderr
    recorded.undo(id, "--skip-triggers")
    assert recorded.contents() == before


def test_a_column_that_was_only_widened_is_restored(recorded):
    recorded.tables("CREATE TABLE t (id int, v varchar(3)); INSERT INTO t VALUES (1, 'a')")
    id = recorded.commit("DELETE FROM t")
    recorded.db.run("ALTER TABLE t ALTER id TYPE bigint, ALTER v TYPE text")
    recorded.undo(id)
    assert recorded.db.run("SELECT * FROM t") == [(1, "a")]


@pytest.mark.parametrize(
    ("statements", "obstacle"),
    [
        ("CREATE TEMP TABLE x AS TABLE toy; CREATE INDEX ON x (name); TRUNCATE x; DROP TABLE x", None),
        ("SELECT 1 INTO TEMP toy; ALTER TABLE toy ADD n int; CREATE TEMP VIEW v AS SELECT 1; DROP TABLE toy", None),
        ("CREATE TEMP TABLE toy (); DROP TABLE toy; DROP TABLE toy", "DROP TABLE toy"),
        ("CREATE TEMP TABLE toy (); DROP TABLE pg_temp.toy, public.toy", "public.toy"),
        ("SAVEPOINT s; CREATE TEMP TABLE toy (); ALTER TABLE toy ADD n int; ROLLBACK TO s; DROP TABLE toy", "DROP"),
        ("CREATE TEMP TABLE x (n int); CREATE INDEX ON x (n); CREATE TABLE x ()", "CREATE TABLE x"),
    ],
)
def test_only_ddl_that_outlasts_the_session_stands_in_the_way(recorded, statements, obstacle):
    recorded.tables(FAMILY)
    before, id = recorded.contents(), recorded.commit("DELETE FROM friend", *statements.split("; "))
    if obstacle:
        assert obstacle in recorded.settled(id)["obstacles"][-1]
    else:
        recorded.undo(id)
        assert recorded.contents() == before


def test_a_table_that_joined_the_record_too_late_is_not_passed_over(recorded):
    recorded.tables(FAMILY)
    recorded.db.run("CREATE TABLE late (n int); INSERT INTO late VALUES (1); ALTER TABLE late REPLICA IDENTITY FULL")
    earlier = recorded.newest()
    with recorded.proxy.connect(recorded.db, autocommit=False) as agent:
        agent.execute("DELETE FROM late; DELETE FROM friend")
        set_up(recorded.db)
    done = recorded.cli("undo", eventually(lambda: (newest := recorded.newest()) != earlier and newest))
    assert (done.exit_code, "public.late was not yet wholly in the record" in done.stderr) == (1, True)


def test_code_that_commits_by_itself_is_not_said_to_have_changed_nothing(recorded):
    recorded.tables(FAMILY)
    earlier = recorded.newest()
    assert psql(recorded.proxy.dsn(recorded.db), "DO $$BEGIN DELETE FROM friend; COMMIT; END$$").stderr == ""
    done = recorded.cli("undo", eventually(lambda: (newest := recorded.newest()) != earlier and newest))
    assert (done.exit_code, "commits of its own" in done.stderr) == (1, True)


def test_doubts_reach_someone_who_pipes_the_script(recorded):
    recorded.tables(FAMILY)
    id = recorded.commit(f"DELETE FROM friend WHERE '{'x' * 1024 * 1024}' > ''", "DROP TABLE toy")
    assert "DDL among them is neither seen nor undone" in recorded.cli("undo", id, "--partial").stderr


def test_apply_asks_first_and_undoes_once(recorded):
    recorded.tables(FAMILY)
    before = recorded.contents()
    arguments = (recorded.commit("DELETE FROM parent"), "--apply", "--dsn", recorded.db.dsn)
    for answer in ("n\n", ""):
        assert recorded.cli("undo", *arguments, input=answer).exit_code == 1
        assert recorded.db.run("SELECT * FROM parent") == []
    assert recorded.cli("undo", *arguments, input="y\n").stdout.endswith("Restored 10 row(s).\n")
    again = recorded.cli("undo", *arguments, "--yes")
    assert (again.exit_code, "has since been" in again.stderr) == (1, True)
    assert recorded.contents() == before


def test_a_script_runs_in_its_own_database_only(recorded):
    recorded.tables(FAMILY)
    script = recorded.script(recorded.commit("DELETE FROM toy"))
    assert (
        "this script is for database other" in psql(recorded.db.dsn, script.replace(recorded.db.name, "other")).stderr
    )


def test_an_agents_last_minutes_are_undone_together(recorded):
    recorded.tables(FAMILY)
    name = f"{recorded.db.name}_second"
    recorded.db.admin(f"CREATE ROLE {name} LOGIN PASSWORD '{recorded.db.password}' IN ROLE {recorded.db.name}")
    recorded.commit("INSERT INTO parent VALUES (5, 'by another agent')")
    before = recorded.contents()
    agent = recorded.proxy.dsn(recorded.db, name)
    for sql in (
        "UPDATE parent SET name = 'x' WHERE id < 3",
        "DELETE FROM parent WHERE id = 1",
        "UPDATE parent SET id = 1 WHERE id = 2",
    ):
        assert psql(agent, f"BEGIN; {sql}; COMMIT").stderr == ""
    script = recorded.script("--agent", name, "--last", "10m")
    ids = [each["id"] for each in recorded.proxy.get("record/entries", agent=name)]
    assert [line.split()[1] for line in script.splitlines()[1:4]] == ids
    assert psql(recorded.db.dsn, script).returncode == 0
    assert recorded.contents() == before

    assert psql(agent, "BEGIN; UPDATE parent SET name = 'y' WHERE id = 2; COMMIT").stderr == ""
    done = recorded.cli("undo", "--agent", name, "--last", "10m")
    assert (done.exit_code, "someone else changed row" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ((), 2, "give a transaction's id"),
        (("--agent", "a"), 2, "--last"),
        (("--agent", "a", "--last", "10"), 2, "not a length of time"),
        (("abc", "--apply"), 2, "--dsn"),
        (("abc",), 1, "no transaction 'abc'"),
        (("--agent", "nobody", "--last", "0.001s"), 0, "nothing to undo"),
    ],
)
def test_bad_requests_say_what_is_wrong(running, arguments, code, message):
    done = running.cli("undo", *arguments)
    assert (done.exit_code, message in done.stderr) == (code, True), done.output


def test_going_read_only_after_a_write_does_not_keep_it_from_the_record(recorded):
    recorded.tables("CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'kept')")
    before = recorded.contents()
    recorded.undo(recorded.commit("UPDATE notes SET body = 'lost'", "SET TRANSACTION READ ONLY"))
    assert recorded.contents() == before
