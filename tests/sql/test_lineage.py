import psycopg
import pytest

from pginterlock.sql.catalog import Catalog, Column, Relation
from pginterlock.sql.facts import Name
from pginterlock.sql.lineage import trace

USERS = Name("public", "users")
PIN = (USERS, "pin")


def relation(oid, name, columns, definition=None):
    columns = tuple(Column(column, "text") for column in columns.split())
    reads = {Name(None, "users"): 1, Name(None, "v"): 3}
    return Relation(
        oid, Name("public", name), "v" if definition else "r", False, columns, definition=definition, reads=reads
    )


RELATIONS = [
    relation(1, "users", "id name pin"),
    relation(2, "notes", "id body"),
    relation(3, "v", "id code short", "SELECT id, pin, left(pin, 1) FROM users;"),
    relation(4, "vv", "id c", "SELECT v.id, v.code FROM v WHERE id > 0"),
    relation(5, "filtered", "id", "SELECT id FROM users WHERE pin <> ''"),
]
CATALOG = Catalog(
    {Name(schema, r.name.name): r for r in RELATIONS for schema in (None, "public")}, {r.oid: r for r in RELATIONS}
)


def cases(text):
    return [" ".join(case.split()) for case in text.split(";")]


UNTOUCHED = cases("""SELECT count(*) FROM users; SELECT id, upper(name), ctid FROM users u ORDER BY 1;
    SELECT name AS pin FROM users ORDER BY pin; WITH users AS (SELECT 1 AS pin) SELECT pin FROM users;
    SELECT b FROM users u(a, b, c); SELECT (SELECT pin FROM (SELECT 1 AS pin) s) FROM users;
    SELECT name, body FROM users NATURAL JOIN notes; SELECT n, id FROM users, generate_series(1, 2) n;
    SELECT count(*) AS n, name FROM users GROUP BY 2 ORDER BY n; DELETE FROM users WHERE id = 1;
    UPDATE users SET name = 'x' WHERE id = 1 RETURNING id; INSERT INTO users VALUES (1, 'a');
    INSERT INTO users (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET name = excluded.name || users.name;
    WITH RECURSIVE r(n) AS (SELECT id FROM users UNION SELECT n FROM r) SELECT * FROM r""")
PLAIN = cases("""SELECT pin FROM users; SELECT * FROM users; TABLE users; SELECT n.*, u.* FROM users u, notes n;
    SELECT public.users.pin FROM public.users; SELECT name FROM users u(id, pin, name);
    SELECT * FROM notes JOIN users USING (id); SELECT j.d FROM (notes JOIN users USING (id)) j(a, b, c, d);
    WITH c(x) AS (SELECT pin AS y FROM users) SELECT 1, x FROM c; WITH users AS (TABLE users) TABLE users;
    SELECT s.* FROM users, LATERAL (SELECT pin) s; DELETE FROM users u USING notes RETURNING *;
    WITH d AS (DELETE FROM users RETURNING pin) SELECT * FROM d;
    SELECT name AS pin, pin AS name FROM users ORDER BY pin""")
USED = cases("""SELECT upper(pin) FROM users; SELECT pin::text FROM users; SELECT u FROM users u;
    SELECT u.to_json FROM users u; SELECT row_to_json(u.*) FROM users u; SELECT ROW(u.*) FROM users u;
    SELECT (u).* FROM users u;
    SELECT id FROM users WHERE pin = ''; SELECT pin FROM users ORDER BY 1; SELECT pin AS p FROM users ORDER BY p;
    SELECT * FROM users ORDER BY 3; SELECT DISTINCT pin FROM users; SELECT DISTINCT ON (1) pin FROM users;
    SELECT pin FROM users GROUP BY ROLLUP (1); SELECT 1 AS pin FROM users GROUP BY pin;
    SELECT name AS pin FROM users ORDER BY pin || ''; SELECT rank() OVER w FROM users WINDOW w AS (ORDER BY pin);
    SELECT count(*) FILTER (WHERE pin = '') FROM users; SELECT 1 FROM users HAVING max(pin) = '';
    SELECT pin FROM users EXCEPT SELECT ''; SELECT '' UNION SELECT pin FROM users;
    SELECT '' UNION ALL SELECT pin FROM users;
    SELECT pin FROM users UNION ALL SELECT pin FROM users ORDER BY 1; SELECT (SELECT pin) FROM users;
    SELECT pin FROM users INTERSECT ALL SELECT pin FROM users UNION ALL SELECT pin FROM users;
    SELECT 1 FROM users JOIN (SELECT '' AS pin) s USING (pin); SELECT 1 FROM users NATURAL JOIN (SELECT '' AS pin) s;
    SELECT 1 FROM users NATURAL JOIN lower('a') pin; SELECT x FROM users, lower(pin) x;
    SELECT (SELECT s.x FROM (SELECT '' AS pin) a, (SELECT pin AS x) s) FROM users;
    SELECT (SELECT 1 FROM (SELECT '' AS pin) a, notes JOIN notes m ON pin = '') FROM users;
    SELECT (SELECT pin FROM generate_series(1, 1)) FROM users; SELECT * FROM generate_series(1, 1), users;
    SELECT 1 FROM notes WHERE body IN (SELECT pin FROM users); SELECT 1 FROM (SELECT pg_notify('c', pin) FROM users) s;
    WITH RECURSIVE r(a, b) AS (SELECT '', pin FROM users UNION ALL SELECT b, a FROM r WHERE false) SELECT a FROM r;
    UPDATE users SET name = pin; UPDATE notes SET (id, body) = (SELECT id, pin FROM users);
    INSERT INTO notes SELECT 1, pin FROM users;
    INSERT INTO users (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET name = users.pin;
    MERGE INTO notes USING users ON true WHEN NOT MATCHED THEN INSERT (body) VALUES (pin);
    CREATE TEMP TABLE x AS TABLE users; SELECT pin INTO TEMP x FROM users;
    DECLARE c CURSOR FOR SELECT pin FROM users""")
ALSO_USED = cases("""COPY users TO STDOUT; COPY users (pin) TO STDOUT; COPY (SELECT code FROM v) TO STDOUT;
    SELECT (u).name FROM users u; SELECT short FROM v; SELECT v FROM v; SELECT id FROM vv WHERE c = '';
    SELECT id FROM filtered;
    CREATE VIEW x AS SELECT pin FROM users; CREATE INDEX ON users (pin); CREATE INDEX ON users (id) WHERE pin = '';
    ALTER TABLE users ADD CHECK (pin <> 'a'); ALTER TABLE users ALTER name TYPE text USING pin;
    ALTER TABLE users ADD c text GENERATED ALWAYS AS (pin) STORED; ALTER TABLE users RENAME pin TO x;
    ALTER TABLE users RENAME TO x; ALTER TABLE users INHERIT notes; CREATE TABLE x (a text REFERENCES users (pin));
    UPDATE users SET id = 1 RETURNING WITH (OLD AS o) md5(o.pin); SELECT JSON_ARRAY(SELECT pin FROM users);
    EXPLAIN ANALYZE SELECT 1 FROM users WHERE pin = ''""")
ALSO_UNTOUCHED = cases("""SELECT id FROM vv; SELECT id FROM (SELECT * FROM v) s; COPY users (id) TO STDOUT; LOCK users;
    SELECT 1 WHERE EXISTS (SELECT * FROM users); CREATE INDEX ON users (name);
    ALTER TABLE users ADD c int CHECK (c > 0);
    ALTER TABLE users RENAME name TO x; CREATE TABLE x (id int PRIMARY KEY, up int REFERENCES x (id)); SHOW ALL""")


@pytest.mark.parametrize("text", UNTOUCHED + ALSO_UNTOUCHED)
def test_a_column_that_is_not_read_is_not_reported(text):
    found = trace(text, CATALOG)
    assert found.complete
    assert PIN not in {*found.used, *found.written, *(found.outputs or ())}


@pytest.mark.parametrize("text", [*PLAIN, "SELECT c FROM vv", "UPDATE users SET id = 1 RETURNING old.pin, new.*"])
def test_a_plainly_selected_column_is_an_output_only(text):
    found = trace(text, CATALOG)
    assert found.complete
    assert PIN in found.outputs
    assert PIN not in found.used


@pytest.mark.parametrize("text", [*USED, *ALSO_USED, "DO $$DECLARE x text; BEGIN SELECT pin INTO x FROM users; END$$"])
def test_any_other_reading_is_a_use(text):
    found = trace(text, CATALOG)
    assert found.complete
    assert PIN in found.used


def test_postgres_agrees_on_what_is_read_and_on_where_each_output_comes_from(db):
    db.admin(f"""CREATE TABLE users (id int PRIMARY KEY, name text, pin text); CREATE TABLE notes (id int, body text);
        GRANT ALL ON notes TO {db.name}; GRANT SELECT (id, name, ctid), INSERT, UPDATE, DELETE ON users TO {db.name}""")
    with psycopg.connect(db.dsn) as agent, psycopg.connect(db.admin_dsn) as admin:
        users = admin.execute("SELECT 'users'::regclass::oid").fetchone()[0]
        for text in UNTOUCHED:
            agent.execute(text)
            agent.rollback()
        for text in PLAIN + USED:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                agent.execute(text)
            agent.rollback()
        for text in PLAIN:
            result = admin.execute(text).pgresult
            real = [(result.ftable(n), result.ftablecol(n)) == (users, 3) for n in range(result.nfields)]
            assert [source == PIN for source in trace(text, CATALOG).outputs] == real, text


@pytest.mark.parametrize(
    "text",
    cases("""UPDATE users SET pin = ''; UPDATE v SET code = ''; INSERT INTO users VALUES (1, 'a', 'b');
    COPY users FROM STDIN; MERGE INTO users USING notes ON true WHEN MATCHED THEN UPDATE SET pin = '';
    WITH u AS (UPDATE users SET pin = '') SELECT 1; ALTER TABLE users DROP pin"""),
)
def test_written_columns(text):
    assert PIN in trace(text, CATALOG).written


@pytest.mark.parametrize(
    "text",
    [
        *cases("SELECT * FROM unknown; SELECT added_since FROM users; EXECUTE p; not sql"),
        "CREATE POLICY p ON users USING (true)",
        "DO $$BEGIN EXECUTE 'a' || 'b'; END$$",
    ],
)
def test_what_cannot_be_followed_is_not_complete(text):
    assert not trace(text, CATALOG).complete


def test_the_columns_of_views_on_the_way_are_reported():
    assert trace("SELECT c FROM vv", CATALOG).through >= {(Name("public", "vv"), "c"), (Name("public", "v"), "code")}
