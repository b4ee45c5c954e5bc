"""pg_dump and pg_restore."""

import pytest

from tests.drivers.support import HELD, comparable, contents, dump, grant, tool
from tests.support.agent import SHOP

EXTRAS = """
CREATE SCHEMA billing;
CREATE TABLE billing.cards (id serial PRIMARY KEY, number text);
INSERT INTO billing.cards (number) VALUES ('4111-secret');
CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE TABLE events (id int GENERATED ALWAYS AS IDENTITY, at date, mood mood) PARTITION BY RANGE (at);
CREATE TABLE events_old PARTITION OF events DEFAULT;
INSERT INTO events (at, mood) VALUES ('2020-02-02', 'cross');
CREATE MATERIALIZED VIEW totals AS SELECT customer, count(*) FROM orders GROUP BY 1;
CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER keep BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION keep();
COMMENT ON TABLE orders IS 'One for each checkout';
GRANT SELECT ON customers TO PUBLIC;
SELECT lo_from_bytea(4242, 'a large object')
"""


@pytest.fixture
def shop(shop):
    shop.run(EXTRAS)
    return shop


def test_a_plain_dump_is_the_same(either, shop):
    dumped = dump(shop, dsn=either.dsn(shop))
    assert dumped == dump(shop)
    assert "order 2000" in dumped


def test_a_dump_of_inserts_from_a_deferrable_snapshot_is_the_same(proxy, shop):
    flags = ("--inserts", "--serializable-deferrable", "--lock-wait-timeout=20s")
    assert dump(shop, *flags, dsn=proxy.dsn(shop)) == dump(shop, *flags)


@pytest.mark.parametrize("flags", [["-Fc"], ["-Fd", "--jobs=2"]], ids=["custom", "parallel"])
def test_an_archive_holds_the_same(proxy, shop, tmp_path, flags):
    dump(shop, *flags, "--file", tmp_path / "archive", dsn=proxy.dsn(shop))
    script = comparable(shop, tool(shop, "pg_restore", "--file=-", tmp_path / "archive").stdout)
    assert sorted(script.splitlines()) == sorted(dump(shop).splitlines())  # a parallel dump goes by size


def test_a_sensitive_table_is_dumped_only_under_a_grant(shared_proxy, shop):
    proxy = shared_proxy(rules="sensitive: [billing.*]")
    stopped = tool(shop, "pg_dump", proxy.dsn(shop), check=False)
    assert stopped.returncode == 1
    assert HELD in stopped.stderr
    assert "4111-secret" not in stopped.stdout
    assert dump(shop, "--exclude-schema=billing", dsn=proxy.dsn(shop)) == dump(shop, "--exclude-schema=billing")
    grant(proxy, shop)
    assert dump(shop, dsn=proxy.dsn(shop)) == dump(shop)


@pytest.mark.parametrize(("mode", "flags"), [("proxy", ["-1"]), ("wrapping", [])], ids=["require", "wrap"])
def test_a_restore_under_a_grant_gives_the_same_database(request, db, twin, tmp_path, mode, flags):
    proxy = request.getfixturevalue(mode)
    twin.run(SHOP + EXTRAS)
    dump(twin, "-Fc", "--file", tmp_path / "archive")
    restore = ("pg_restore", "--no-owner", "--exit-on-error", "-d", proxy.dsn(db), tmp_path / "archive")
    assert HELD in tool(db, *restore, "--single-transaction", check=False).stderr
    assert contents(db) == {}
    grant(proxy, db)
    tool(db, *restore, *flags)
    assert dump(db) == dump(twin)
