"""A transaction that is proved to change only its own tables commits without a walk of the lock table.

Each way to change another table is tried twice: there from the start, and added once the proof has been made.
"""

import threading

import psycopg
import pytest

from pginterlock.gates.proofs import AFTER_A_LAPSE, AT_FIRST
from pginterlock.wire.frontend import Bind, Describe, Execute, Parse, Sync
from tests.record.recorded import Recorded
from tests.support.conversation import errors, statement
from tests.support.database import eventually
from tests.support.lockstep import STYLES, Lockstep

SCHEMA = """
CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE TABLE owners (id int PRIMARY KEY, name text); INSERT INTO owners SELECT generate_series(1, 200);
CREATE TABLE items (
    id int PRIMARY KEY, amount bigint DEFAULT 0 CHECK (amount >= 0), note varchar, mood mood DEFAULT 'calm',
    owner int DEFAULT 1 REFERENCES owners DEFERRABLE INITIALLY DEFERRED, made timestamp DEFAULT now(), number serial);
CREATE INDEX ON items (lower(note)); INSERT INTO items (id) SELECT generate_series(1, 200);
CREATE TABLE parts (id int, used bool); INSERT INTO parts SELECT n, false FROM generate_series(1, 200) n;
CREATE FUNCTION wreck() RETURNS void LANGUAGE sql AS 'UPDATE public.parts SET used = true';
CREATE FUNCTION on_77(bigint) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$BEGIN
    IF $1 % 1000 = 77 AND current_setting('transaction_read_only') = 'off'
        AND current_setting('default_transaction_read_only') = 'on' THEN PERFORM public.wreck(); END IF;
    RETURN true; END$$;
CREATE FUNCTION react() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM public.on_77(NEW.id); RETURN NEW; END$$;
SET CONSTRAINTS ALL IMMEDIATE
"""
UPDATE = "UPDATE items SET amount = amount + 1, made = now() WHERE id = {}"
INSERT = "INSERT INTO items (id, note) VALUES (1000 + {}, 'new') RETURNING id"
DELETE = "DELETE FROM items WHERE id = {}"
READ = "SELECT o.* FROM owners o WHERE o.id = {}"
CHECKED = "CREATE DOMAIN checked AS int CHECK (on_77(VALUE))"
WALK = "FUNCTION pg_lock_status()"
WARM = range(1, AT_FIRST + 4)


@pytest.fixture
def proxy(shared_proxy):
    """Its plans do not expire, so only the proof can notice what has changed."""
    return shared_proxy(transactions="wrap", catalog_ttl=600)


def work(client, calls, number):
    """The SQLSTATEs of the errors."""
    return [code for sql in calls for code in errors(client.run(sql, *[number] * sql.count("{}")))]


def warmed(proxy, db, calls, style="simple", numbers=WARM):
    client = Lockstep(proxy.port, db, style)
    for number in numbers:
        assert not work(client, calls, number)
    return client


def unharmed(db):
    return db.run("SELECT count(*), bool_or(used) FROM public.parts") == [(200, False)]


@pytest.mark.parametrize("style", STYLES)
def test_familiar_work_needs_no_walk(proxy, db, style):
    db.run(SCHEMA)
    calls = ["BEGIN", READ, "SAVEPOINT a", UPDATE, "RELEASE a", INSERT, DELETE, "COMMIT"]
    with warmed(proxy, db, calls, style) as client:
        db.admin(f"REVOKE EXECUTE ON {WALK} FROM PUBLIC")
        assert not work(client, calls, 77)
    assert db.run("SELECT id FROM items WHERE id % 1000 = 77") == [(1077,)]
    (newest, *_) = proxy.get("record/entries", agent=db.name, kind="commit", limit=1)
    assert [(each["operation"], each["rows"]) for each in newest["changes"]] == [
        ("insert", 1),
        ("update", 1),
        ("delete", 1),
    ]


def test_a_proof_lapses_quietly_and_is_made_again(proxy, db):
    db.run(SCHEMA)
    with warmed(proxy, db, [UPDATE]) as client:
        db.run("ANALYZE items")
        errors_logged = db.cluster.log.read_text().count("not as forecast")
        for _ in range(AFTER_A_LAPSE + 2):
            assert not work(client, [UPDATE], 100)
        assert db.cluster.log.read_text().count("not as forecast") == errors_logged
        db.admin(f"REVOKE EXECUTE ON {WALK} FROM PUBLIC")
        assert not work(client, [UPDATE], 100)
    assert db.value("SELECT amount FROM items WHERE id = 100") == AFTER_A_LAPSE + 3


OPERATOR = """
CREATE FUNCTION plus(varchar, int) RETURNS text LANGUAGE sql AS 'SELECT on_77($2)::text';
CREATE OPERATOR || (LEFTARG = varchar, RIGHTARG = int, FUNCTION = plus)"""
TRIGGER = "CREATE TRIGGER react BEFORE UPDATE ON {} FOR EACH ROW EXECUTE FUNCTION react()"
CHILDREN = "UPDATE parts SET id = 77; ALTER TABLE parts ADD FOREIGN KEY (id) REFERENCES items"
WAYS = {
    "trigger": (UPDATE, TRIGGER.format("items")),
    "rule": (UPDATE, "CREATE RULE r AS ON UPDATE TO items WHERE NEW.id = 77 DO ALSO UPDATE parts SET used = true"),
    "check": (UPDATE, "ALTER TABLE items ADD CHECK (on_77(id))"),
    "index": (UPDATE, "CREATE INDEX ON items (amount, on_77(id))"),
    "partial-index": (UPDATE, "CREATE INDEX ON items (amount) WHERE on_77(id)"),
    "generated": (INSERT, "ALTER TABLE items ADD fine bool GENERATED ALWAYS AS (on_77(id)) STORED"),
    "domain": (INSERT, "CREATE DOMAIN d AS int CHECK (on_77(VALUE)); ALTER TABLE items ALTER id TYPE d"),
    "built-in-that-runs-sql": (
        UPDATE,
        "ALTER TABLE items ADD CHECK (query_to_xml('SELECT on_77(' || id || ')', true, true, '') IS NOT NULL)",
    ),
    "policy": (
        UPDATE,
        """CREATE POLICY p ON items USING (true) WITH CHECK (on_77(id));
           ALTER TABLE items ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""",
    ),
    "cascade": (DELETE, f"{CHILDREN} ON DELETE CASCADE"),
    "set-null": ("UPDATE items SET id = id + 1000 WHERE id = {}", f"{CHILDREN} ON UPDATE SET NULL"),
    "child": (UPDATE, f"CREATE TABLE more () INHERITS (items); INSERT INTO more VALUES (77); {TRIGGER.format('more')}"),
    "operator": ("UPDATE items SET note = note || id WHERE id = {}", OPERATOR),
    "overload": (
        "UPDATE items SET note = concat(id) WHERE id = {}",
        "CREATE FUNCTION concat(int) RETURNS text LANGUAGE sql AS 'SELECT on_77($1)::text'",
    ),
    "attribute": (
        "UPDATE items SET amount = items.number WHERE id = {}",
        """ALTER TABLE items DROP number;
           CREATE FUNCTION number(items) RETURNS int LANGUAGE sql AS 'SELECT on_77($1.id)::int'""",
    ),
    "cast": (
        "UPDATE items SET note = mood WHERE id = {}",
        """UPDATE items SET mood = 'cross' WHERE id = 77;
           CREATE FUNCTION said(mood) RETURNS varchar LANGUAGE sql AS $$SELECT on_77(77 * ($1 = 'cross')::int)::text$$;
           CREATE CAST (mood AS varchar) WITH FUNCTION said AS ASSIGNMENT""",
    ),
    "cast-behind-an-operator": (
        UPDATE,
        """UPDATE items SET mood = 'cross' WHERE id = 77;
           CREATE FUNCTION said(mood) RETURNS text LANGUAGE sql AS $$SELECT on_77(77 * ($1 = 'cross')::int)::text$$;
           CREATE CAST (mood AS text) WITH FUNCTION said""",
    ),
    "row-cast": (
        "UPDATE items SET note = items.* WHERE id = {}",
        """CREATE FUNCTION said(items) RETURNS varchar LANGUAGE sql AS 'SELECT on_77($1.id)::text';
           CREATE CAST (items AS varchar) WITH FUNCTION said AS ASSIGNMENT""",
    ),
    "table-in-front": (
        UPDATE,
        f"CREATE TABLE front.items AS TABLE public.items; {TRIGGER.format('front.items')}",
    ),
    "swapped": (
        UPDATE,
        f"ALTER TABLE items RENAME TO old; CREATE TABLE items AS TABLE old; {TRIGGER.format('items')}",
    ),
    "view-that-is-read": (
        READ,
        "ALTER TABLE owners RENAME TO old; CREATE VIEW owners AS SELECT * FROM old WHERE on_77(id)",
    ),
}


@pytest.mark.parametrize("late", [False, True], ids=["from-the-start", "added-later"])
@pytest.mark.parametrize("way", WAYS)
def test_a_hidden_write_is_held(proxy, db, way, late):
    sql, ddl = WAYS[way]
    calls = ["BEGIN", UPDATE, sql, "COMMIT"] if sql is READ else [sql]
    db.run(f"{SCHEMA}; CREATE SCHEMA front; ALTER ROLE {db.name} SET search_path = front, public")
    if way == "cast-behind-an-operator":
        db.run("ALTER TABLE items ADD CHECK ('is '::text || mood <> '')")
    if not late:
        db.run(ddl)
    with warmed(proxy, db, calls) as client:
        if late:
            db.run(ddl)
        assert work(client, calls, 77) == ["55000"]
    assert unharmed(db)
    assert db.value("SELECT count(id) FROM parts") == 200


def test_code_that_runs_when_a_foreign_key_is_checked(proxy, db):
    """The planner works out the constant in an index's predicate, on the other table."""
    db.run(SCHEMA)
    with warmed(proxy, db, [INSERT]) as client:
        db.run("CREATE INDEX ON owners (name) WHERE on_77(77)")
        assert work(client, [INSERT], 50) == ["55000"]
    assert unharmed(db)


def test_a_key_that_is_gone_does_not_hide_the_rows(proxy, db):
    db.run(SCHEMA)
    with warmed(proxy, db, [UPDATE], numbers=(1, 2, 3)) as client:
        db.run("ALTER TABLE items DROP CONSTRAINT items_pkey; UPDATE items SET id = 77 WHERE id > 50")
        assert not [code for number in WARM for code in work(client, [UPDATE], number)]
        assert work(client, [UPDATE], 77) == ["55000"]
    assert db.value("SELECT sum(amount) FROM items WHERE id = 77") == 0


def _parameter(domain, _, value):
    return [Parse(b"", b"SELECT name FROM owners WHERE id = $1", (domain,)), Bind(b"", b"", (), (value,))]


ASIDES = {
    "parameter": lambda *about: [*_parameter(*about), Execute(b"")],
    "bound-only": _parameter,
    "parsed-only": lambda _, __, value: [Parse(b"", b"SELECT '{%b}'::checked[]" % value)],
    "literal-beside-a-parameter": lambda _, array, value: [Parse(b"", b"SELECT $1 = '{%b}'" % value, (array,))],
    "commit-with-a-value": lambda domain, _, value: [Parse(b"", b"COMMIT", (domain,)), Bind(b"", b"", (), (value,))],
}
KNOWN = pytest.mark.parametrize("known", [False, True], ids=["new", "known"])


@KNOWN
@pytest.mark.parametrize("aside", ASIDES)
def test_code_that_runs_before_a_statement_does(proxy, db, aside, known):
    db.run(f"{SCHEMA}; {CHECKED}")
    (types,) = db.run("SELECT 'checked'::regtype::oid, 'checked[]'::regtype::oid")
    before = ["BEGIN", UPDATE, "SELECT name FROM owners WHERE id = {}"]
    with warmed(proxy, db, [*before, "COMMIT"], "unnamed") as client:
        if known:
            assert not batch(client, *ASIDES[aside](*types, b"1"))
        assert not work(client, before, 50)
        assert not batch(client, *ASIDES[aside](*types, b"77"))
        assert work(client, ["COMMIT"], 0) == ["55000"]
    assert unharmed(db)


@KNOWN
def test_a_later_read_in_the_same_query(proxy, db, known):
    db.run(f"{SCHEMA}; {CHECKED}; CREATE TABLE given (n int); INSERT INTO given VALUES (1)")
    reads = f"{READ}; SELECT n::checked FROM given"
    with warmed(proxy, db, ["BEGIN", UPDATE, READ, "COMMIT"]) as client:
        assert not work(client, [reads] * known, 50)
        db.run("UPDATE given SET n = 77")
        assert work(client, ["BEGIN", UPDATE, reads, "COMMIT"], 50) == ["55000"]
    assert unharmed(db)


def test_a_prepared_statement_that_code_has_replaced(proxy, db):
    db.run(f"""{SCHEMA}; CREATE FUNCTION swap() RETURNS void LANGUAGE plpgsql AS $$BEGIN
        EXECUTE 'DEALLOCATE s0'; EXECUTE 'PREPARE s0(int) AS SELECT wreck()'; END$$""")
    with warmed(proxy, db, [UPDATE], "prepared") as client:
        if errors(client.query("SELECT swap()")):
            proxy.approve(db)
            assert not errors(client.query("SELECT swap()"))
        assert work(client, [UPDATE], 50) == ["55000"]
    assert unharmed(db)


def batch(client, *messages):
    client.send(*messages, Sync())
    return errors(client.until())


def warm_up(client, calls, numbers):
    for number in numbers:
        assert not work(client, calls, number)


@pytest.mark.parametrize("sql", [b"SELECT '{77}'::checked[]", b"SELECT $1 = '{77}'"])
def test_describe_analyses_a_statement_again(proxy, db, sql):
    db.run(f"{SCHEMA}; {CHECKED}")
    with Lockstep(proxy.port, db, "simple") as client:
        assert not batch(client, Parse(b"aside", sql, (db.value("SELECT 'checked[]'::regtype::oid"),)))
        assert not work(client, ["DISCARD PLANS"], 0)
        warm_up(client, ["BEGIN", UPDATE, "COMMIT"], WARM)
        assert not work(client, ["BEGIN", UPDATE], 50)
        assert not batch(client, Describe(b"S", b"aside"))
        assert work(client, ["COMMIT"], 0) == ["55000"]
    assert unharmed(db)


def test_a_parameter_keeps_the_domain_that_was_inferred(proxy, db):
    db.run(f"{SCHEMA}; {CHECKED}; ALTER TABLE items ADD size checked")
    with Lockstep(proxy.port, db, "simple") as client:
        assert not batch(client, Parse(b"s", b"UPDATE items SET size = $1 WHERE id = 5"))
        db.run("ALTER TABLE items ALTER size TYPE int")
        for number in WARM:
            assert not batch(client, Bind(b"", b"s", (), (b"%d" % number,)), Execute(b""))
        assert batch(client, Bind(b"", b"s", (), (b"77",)), Execute(b"")) == ["55000"]
    assert unharmed(db)


def test_a_statement_prepared_while_its_table_was_away(proxy, db):
    db.run(f"""{SCHEMA}; CREATE SCHEMA front; ALTER ROLE {db.name} SET search_path = front, public;
               CREATE TABLE front.parts (id int PRIMARY KEY, used bool); INSERT INTO front.parts VALUES (1);
               UPDATE public.parts SET id = 77""")
    sql = "UPDATE parts SET used = true WHERE id = {}"
    with warmed(proxy, db, [sql], "unnamed", (1, 1)) as client:
        db.run("ALTER TABLE front.parts RENAME TO away")
        assert not batch(client, Parse(b"s", sql.format("$1").encode(), (23,)))
        db.run("ALTER TABLE front.away RENAME TO parts")
        warm_up(client, [sql], WARM)
        assert batch(client, Bind(b"", b"s", (), (b"77",)), Execute(b"")) == ["55000"]
    assert unharmed(db)


def test_observe_records_what_the_bind_of_begin_wrote(shared_proxy, db):
    proxy = shared_proxy(mode="observe", catalog_ttl=600)
    db.run(f"{SCHEMA}; CREATE DOMAIN loud AS int CHECK (wreck()::text = '')")
    with warmed(proxy, db, ["BEGIN", UPDATE, "COMMIT"]) as client:
        begin = Parse(b"", b"BEGIN", (db.value("SELECT 'loud'::regtype::oid"),))
        assert not batch(client, begin, Bind(b"", b"", (), (b"1",)), Execute(b""))
        assert not work(client, [UPDATE, "COMMIT"], 50)
    (newest, *_) = proxy.get("record/entries", agent=db.name, kind="commit", limit=1)
    assert unharmed(db) or any("parts" in each["table"] for each in newest["changes"]), newest["changes"]


def test_commits_go_on_once_query_to_xml_is_revoked(proxy, db):
    db.run(SCHEMA)
    with warmed(proxy, db, [UPDATE]) as client:
        db.admin("REVOKE EXECUTE ON FUNCTION query_to_xml FROM PUBLIC")
        assert [work(client, [UPDATE], 50) for _ in range(20)] == [[]] * 20


def test_a_table_dropped_when_its_proof_is_due(proxy, db):
    db.run(SCHEMA)
    with warmed(proxy, db, [UPDATE], numbers=range(1, AT_FIRST + 2)) as client:
        logged = db.cluster.log.read_text().count("ERROR")
        db.run("DROP TABLE items")
        assert not work(client, ["UPDATE owners SET name = 'x' WHERE id = {}"], 1)
    assert db.cluster.log.read_text().count("ERROR") == logged


def test_a_driver_that_describes_first_has_a_proof(proxy, db):
    """As lib/pq, and pgx or asyncpg with no statement cache, do for every statement with parameters."""
    db.run(SCHEMA)
    with Lockstep(proxy.port, db, "simple") as client:
        for number in [*WARM, 50]:
            if number == 50:
                db.admin(f"REVOKE EXECUTE ON {WALK} FROM PUBLIC")
            assert not work(client, ["BEGIN"], 0)
            assert not batch(client, Parse(b"", UPDATE.format("$1").encode()), Describe(b"S", b""))
            assert not batch(client, Bind(b"", b"", (), (b"%d" % number,)), Execute(b""))
            assert not work(client, ["COMMIT"], 0)


def test_a_pipeline_goes_on_while_a_proof_is_made(proxy, db):
    db.run(SCHEMA)
    with proxy.connect(db, autocommit=False) as connection, connection.pipeline():
        for number in WARM:
            connection.execute("UPDATE items SET amount = amount + 1 WHERE id = %s", [number])
            connection.commit()
    assert db.value("SELECT sum(amount) FROM items") == len(WARM)


@pytest.mark.parametrize("how", ["timeout", "cancel"])
def test_the_proof_query_is_cut_short(proxy, db, how):
    db.run(SCHEMA)
    waiting = f"SELECT 1 FROM pg_stat_activity WHERE datname = '{db.name}' AND wait_event_type = 'Lock'"

    def cancel():
        with psycopg.connect(db.cluster.dsn(), autocommit=True) as other:  # the lock stops all planning in `db`
            eventually(lambda: other.execute(waiting).fetchall())
        agent.cancel_safe()

    with proxy.connect(db) as agent, psycopg.connect(db.admin_dsn) as blocker:
        agent.execute(f"SET statement_timeout = {200 if how == 'timeout' else 0}")
        for number in range(1, AT_FIRST + 2):
            agent.execute(UPDATE.format(number))
        blocker.execute("LOCK pg_statistic_ext")
        logged = db.cluster.log.read_text().count("canceling statement")
        if how == "cancel":
            threading.Thread(target=cancel).start()
            with pytest.raises(psycopg.errors.QueryCanceled):
                agent.execute(UPDATE.format(50))
        agent.execute(UPDATE.format(50))
        assert db.cluster.log.read_text().count("canceling statement") == logged + 1
    assert db.value("SELECT amount FROM items WHERE id = 50") == 1


def test_odd_settings_and_names(proxy, db):
    name = r'''"a{b}'\""@ = %s"'''
    db.run(f"CREATE TABLE {name} (id int PRIMARY KEY, n int); INSERT INTO {name} VALUES (1, 0)")
    settings = ["NAMES 'LATIN1'", "DateStyle = German", "xmloption = document", "quote_all_identifiers = on"]
    settings += ["default_transaction_isolation = serializable", "array_nulls = off"]
    with Lockstep(proxy.port, db, "simple") as client:
        assert not work(client, [f"SET {each}" for each in settings], 0)
        for number in [*WARM, 0]:
            if not number:
                db.admin(f"REVOKE EXECUTE ON {WALK} FROM PUBLIC")
            assert not errors(client.query(f"UPDATE {name} SET n = n + 1 WHERE id = 1"))


def test_common_extensions_and_enums_have_a_proof(proxy, db):
    db.run(f"""{SCHEMA}; CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree;
        CREATE EXTENSION pg_trgm; CREATE INDEX ON items USING gin (note gin_trgm_ops); CREATE EXTENSION "uuid-ossp";
        ALTER TABLE items ADD code uuid DEFAULT uuid_generate_v4(), ADD moods mood[], ADD email citext UNIQUE,
            ADD ends timestamptz DEFAULT now() + '1 day', ADD CHECK (note IN ('new', 'old') OR note IS NULL)""")
    calls = [
        "BEGIN",
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
        "SELECT id, items.mood FROM items WHERE id = {}",
    ]
    calls += ["UPDATE items SET mood = 'cross' WHERE id = {} RETURNING mood", INSERT, "COMMIT"]
    with warmed(proxy, db, calls) as client:
        db.admin(f"REVOKE EXECUTE ON {WALK} FROM PUBLIC")
        assert not work(client, calls, 50)
    assert db.run("SELECT id, mood FROM items WHERE id % 1000 = 50 ORDER BY id") == [(50, "cross"), (1050, "calm")]


def test_a_domain_that_the_catalog_does_not_list_as_used(proxy, db):
    """JSON_VALUE records no dependency on it. Before Postgres 17 there is only the cast."""
    new = db.cluster.version >= 17
    check = "JSON_VALUE(doc, '$' RETURNING checked ERROR ON EMPTY ERROR ON ERROR)" if new else "doc::int::checked"
    db.run(f"""{SCHEMA}; {CHECKED}; ALTER TABLE items ADD doc jsonb; UPDATE items SET doc = to_jsonb(id);
        ALTER TABLE items ADD CHECK ({check} > 0)""")
    with warmed(proxy, db, [UPDATE]) as client:
        assert work(client, [UPDATE], 77) == ["55000"]
    assert unharmed(db)


def test_the_recorder_finds_each_transaction(cluster, tmp_path):
    with Recorded(cluster, tmp_path, transactions="wrap", catalog_ttl=600) as recorded:
        db = recorded.db
        recorded.tables("CREATE TABLE items (id int PRIMARY KEY, amount int, made timestamp)")
        db.run("INSERT INTO items SELECT generate_series(1, 200), 0")
        with warmed(recorded.proxy, db, [UPDATE]) as client:
            db.admin(f"REVOKE EXECUTE ON {WALK} FROM PUBLIC")
            assert not work(client, [UPDATE], 999) + work(client, [UPDATE], 77)
        db.admin(f"GRANT EXECUTE ON {WALK} TO PUBLIC")
        recorded.undo(recorded.settled(recorded.newest())["id"])
        assert db.run("SELECT id FROM items WHERE amount > 0 ORDER BY id") == [(number,) for number in WARM]
        assert recorded.status()["mismatches"] == 0


def run(client, name, value):
    return batch(client, Bind(b"", name, (), (value,)), Execute(b""))


def test_the_unnamed_statement_keeps_a_domain_from_another_search_path(proxy, db):
    """No DDL once the client has connected."""
    db.run(f"{SCHEMA}; {CHECKED}; CREATE SCHEMA other; CREATE TABLE other.items (id int PRIMARY KEY, amount checked)")
    with Lockstep(proxy.port, db, "simple") as client:
        assert not work(client, ["SET search_path = other, public"], 0)
        assert not batch(client, Parse(b"", b"UPDATE items SET amount = $1 WHERE id = 5"))
        assert not batch(client, Parse(b"back", b"SET search_path = public"), Bind(b"", b"back"), Execute(b""))
        for number in WARM:
            assert not run(client, b"", b"%d" % number)
        answer = run(client, b"", b"77")
    assert (answer, unharmed(db)) == (["55000"], True)


def test_a_parameter_keeps_an_enum_and_a_cast_comes_later(proxy, db):
    db.run(f"{SCHEMA}; ALTER TABLE items ADD state mood")
    sql = "UPDATE items SET state = {} WHERE id = 5"
    with Lockstep(proxy.port, db, "simple") as client:
        assert not batch(client, Parse(b"s", sql.format("$1").encode()))
        db.run("ALTER TABLE items ALTER state TYPE text")
        for _ in WARM:
            assert not batch(client, *statement(sql.format("$1"), "calm"))
        db.run("""CREATE FUNCTION said(mood) RETURNS text LANGUAGE sql AS 'SELECT on_77(77)::text';
                  CREATE CAST (mood AS text) WITH FUNCTION said AS ASSIGNMENT""")
        answer = run(client, b"s", b"cross")
    assert (answer, unharmed(db)) == (["55000"], True)


def test_a_number_in_the_place_of_an_enums_literal(proxy, db):
    db.run(SCHEMA)
    with warmed(proxy, db, ["UPDATE items SET mood = 'cross' WHERE id = {}"]) as client:
        db.run("""CREATE FUNCTION felt(int) RETURNS mood LANGUAGE sql AS $$SELECT 'calm'::mood WHERE on_77($1)$$;
                  CREATE CAST (int AS mood) WITH FUNCTION felt AS ASSIGNMENT""")
        answer = work(client, ["UPDATE items SET mood = 77 WHERE id = {}"], 5)
    assert (answer, unharmed(db)) == (["55000"], True)


def test_with_the_recorder_a_failed_statement_ahead_of_commit_spends_no_budget(cluster, tmp_path):
    rules = "rules: [{id: five, when: budget.rows > 5, action: hold, message: Enough.}]"
    sql = "UPDATE items SET amount = $1 WHERE id = 1"
    with Recorded(cluster, tmp_path, rules=rules, transactions="wrap", catalog_ttl=600) as recorded:
        db = recorded.db
        recorded.tables("CREATE TABLE items (id int PRIMARY KEY, amount int CHECK (amount >= 0))")
        db.run("INSERT INTO items VALUES (1, 0)")
        with Lockstep(recorded.proxy.port, db, "simple") as client:
            assert not batch(client, *statement(sql, 1)) + batch(client, *statement(sql, 2))
            assert not work(client, ["BEGIN", "COMMIT", "BEGIN", "SAVEPOINT a"], 0)
            assert batch(client, *statement(sql, -1), *statement("COMMIT")) == ["23514"]
            assert not work(client, ["ROLLBACK TO a", "COMMIT"], 0)
            assert [batch(client, *statement(sql, 3)) for _ in range(4)] == [[], [], [], ["55000"]]


def test_a_statement_that_is_prepared_after_the_proof_under_another_search_path(proxy, db):
    db.run(f"{SCHEMA}; {CHECKED}; CREATE SCHEMA other; CREATE TABLE other.items (id int PRIMARY KEY, amount checked)")
    sql = "UPDATE items SET amount = {} WHERE id = 5"
    with warmed(proxy, db, [sql]) as client:
        assert not work(client, ["SET search_path = other"], 0)
        assert not batch(client, Parse(b"s", sql.format("$1").encode()))
        assert not work(client, ["RESET search_path"], 0)
        assert [run(client, b"s", value) for value in (b"1", b"77")] == [[], ["55000"]]
    assert unharmed(db)


def test_a_statement_whose_types_were_left_to_postgres_has_a_proof(proxy, db):
    db.run(SCHEMA)
    with Lockstep(proxy.port, db, "simple") as client:
        assert not batch(client, Parse(b"s", UPDATE.format("$1").encode()))
        assert not [code for _ in WARM for code in run(client, b"s", b"50")]
        db.admin(f"REVOKE EXECUTE ON {WALK} FROM PUBLIC")
        assert not run(client, b"s", b"50")
    assert db.value("SELECT amount FROM items WHERE id = 50") == len(WARM) + 1
