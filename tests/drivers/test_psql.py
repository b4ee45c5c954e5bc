"""psql prints what it prints on a direct connection."""

import pytest

from tests.drivers.support import BIG, HELD, approve_big, run, times_committed

FURNITURE = """
CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE DOMAIN price AS numeric CHECK (VALUE >= 0);
CREATE TABLE events (id int GENERATED ALWAYS AS IDENTITY, at date, mood mood, cost price) PARTITION BY RANGE (at);
CREATE TABLE events_old PARTITION OF events DEFAULT;
CREATE VIEW unpaid AS SELECT * FROM orders WHERE NOT paid;
CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER keep BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION keep();
CREATE POLICY mine ON orders USING (paid);
CREATE STATISTICS spread ON customer, paid FROM orders;
COMMENT ON COLUMN orders.note IS 'Free text'
"""
DESCRIBE = r"""
\d
\d orders
\d+ orders
\d+ events
\d+ unpaid
\d orders_pkey
\dt
\dt+
\di
\dn
\df
\dT+
\dD
\dp
\dx
\sf keep
\sv unpaid
\l template1
\l :DBNAME
\du :USER
"""


@pytest.fixture
def psql(cluster):
    def call(dsn, script, *flags, check=True):
        """Everything printed, with the test's own name taken out."""
        done = run(cluster.bin_dir / "psql", "-X", *flags, "-f", "-", dsn, input=script, check=check)
        return (done.stdout + done.stderr).replace(dsn.rpartition("/")[2], "NAME")

    return call


def test_describing_commands(either, shop, psql):
    shop.run(FURNITURE)
    printed = psql(either.dsn(shop), DESCRIBE, "-v", "ON_ERROR_STOP=1")
    assert printed == psql(shop.dsn, DESCRIBE)
    assert "orders_customer_fkey" in printed


def test_copy_both_ways(either, same_as_direct, psql, tmp_path):
    source, target = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("".join(f'{n},"Zoë, the ""{n}th""",\n' for n in range(100, 3100)))
    script = rf"""
BEGIN;
\copy customers FROM '{source}' CSV
COPY customers FROM STDIN;
99	inline	\N
\.
COMMIT;
\copy (SELECT * FROM customers WHERE id >= 100 ORDER BY id) TO '{target}' CSV
\copy orders TO STDOUT
"""
    printed, copied = same_as_direct(either, lambda dsn: (psql(dsn, script), target.read_text()))
    assert "COPY 3000" in printed
    assert copied == source.read_text()


def test_copy_in_autocommit_needs_wrap(proxy, wrapping, shop, psql, tmp_path):
    (tmp_path / "in.csv").write_text("100,new,\n")
    script = f"\\copy customers FROM '{tmp_path}/in.csv' CSV\n"
    assert "must run inside an explicit transaction" in psql(proxy.dsn(shop), script)
    assert shop.value("SELECT count(*) FROM customers") == 50
    assert psql(wrapping.dsn(shop), script) == "COPY 1\n"
    assert shop.value("SELECT count(*) FROM customers") == 51


def test_a_bad_line_fails_the_whole_copy(wrapping, same_as_direct, psql, tmp_path):
    (tmp_path / "in.csv").write_text("100,new,\nbad,row,\n" + "101,more,\n" * 50_000)
    script = f"\\copy customers FROM '{tmp_path}/in.csv' CSV\nSELECT count(*) FROM customers;"
    assert "COPY customers, line 2" in same_as_direct(wrapping, lambda dsn: psql(dsn, script))


def test_large_objects_import_and_export(either, shop, psql, tmp_path):
    data = bytes(range(256)) * 200
    (tmp_path / "in").write_bytes(data)
    script = f"\\lo_import '{tmp_path}/in' 'a picture'\n\\lo_export :LASTOID '{tmp_path}/out'\n\\lo_list\n"
    assert "a picture" in psql(either.dsn(shop), script, "-v", "ON_ERROR_STOP=1")
    assert (tmp_path / "out").read_bytes() == data
    assert shop.run("SELECT lo_get(oid) FROM pg_largeobject_metadata") == [(data,)]


def test_on_error_rollback_keeps_the_transaction(either, same_as_direct, shop, psql):
    script = """
BEGIN;
INSERT INTO customers VALUES (100);
INSERT INTO customers VALUES (100);
UPDATE customers SET nothing = 1 WHERE id = 1;
UPDATE customers SET org = 1 / (id - 1) WHERE id = 1;
SELEC 1;
SAVEPOINT mine;
INSERT INTO customers VALUES (101);
RELEASE mine;
COMMIT;
"""
    printed = same_as_direct(either, lambda dsn: psql(dsn, script, "-v", "ON_ERROR_ROLLBACK=on"))
    assert printed.count("ERROR") == 4
    assert shop.run("SELECT id FROM customers WHERE id > 50 ORDER BY 1") == [(100,), (101,)]


def test_on_error_rollback_skips_a_held_statement_and_commits_the_rest(proxy, shop, psql):
    script = f"BEGIN;\nINSERT INTO customers VALUES (100);\n{BIG};\nCOMMIT;"
    assert HELD in psql(proxy.dsn(shop), script, "-v", "ON_ERROR_ROLLBACK=on")
    assert times_committed(shop) == 0
    assert shop.value("SELECT max(id) FROM customers") == 100


def test_fetch_count_and_query_commands(either, same_as_direct, psql):
    script = r"""
SELECT * FROM orders ORDER BY id;
SELECT 1 / (id - 700) FROM orders;
SELECT * FROM orders \gdesc
SELECT max(id) AS top FROM orders \gset
SELECT format('SELECT %s + %s', :top, id) FROM customers WHERE id < 3 \gexec
SELECT 1 \; SELECT 2;
"""
    assert "order 2000" in same_as_direct(either, lambda dsn: psql(dsn, script, "-v", "FETCH_COUNT=300"))


def test_a_file_in_one_transaction(either, same_as_direct, shop, psql):
    script = """
CREATE TABLE notes (id serial PRIMARY KEY, customer int REFERENCES customers, body text);
INSERT INTO notes (customer, body) SELECT id, name FROM customers;
ALTER TABLE orders ADD due date;
UPDATE orders SET due = '2030-01-01' WHERE id < 10;
CREATE INDEX ON orders (due);
DELETE FROM orders WHERE id = 11 RETURNING *;
"""
    same_as_direct(either, lambda dsn: psql(dsn, script, "-1", "-v", "ON_ERROR_STOP=1"))
    assert shop.value("SELECT count(*) FROM notes") == 50


def test_a_held_file_commits_once_when_sent_again(either, shop, psql):
    script, flags = f"INSERT INTO customers VALUES (100);\n{BIG};", ("-1", "-v", "ON_ERROR_STOP=1")
    assert HELD in psql(either.dsn(shop), script, *flags, check=False)
    assert shop.value("SELECT max(id) FROM customers") == 50
    approve_big(either, shop)
    assert psql(either.dsn(shop), script, *flags) == "INSERT 0 1\nUPDATE 500\n"
    assert times_committed(shop) == 1
    assert HELD in psql(either.dsn(shop), f"{BIG};", *flags, check=False)
