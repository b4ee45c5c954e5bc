"""pgbench's own transaction, in each of its protocols."""

import pytest

from tests.drivers.support import HELD, MARK, MARKED, approve_big, grant, times_committed, tool

PROTOCOLS = pytest.mark.parametrize("protocol", ["simple", "extended", "prepared"])
TABLES = """
INSERT INTO pgbench_branches VALUES (1, 0);
INSERT INTO pgbench_tellers SELECT n, 1, 0 FROM generate_series(1, 10) n;
INSERT INTO pgbench_accounts SELECT n, 1, 0 FROM generate_series(1, 500) n
"""
SUMS = """
SELECT (SELECT count(*) FROM pgbench_history), (SELECT sum(delta) FROM pgbench_history),
    (SELECT sum(bbalance) FROM pgbench_branches), (SELECT sum(tbalance) FROM pgbench_tellers)
"""


def pgbench(db, dsn, *flags, **options):
    return tool(db, "pgbench", *flags, dsn, **options)


@PROTOCOLS
def test_the_books_balance(either, db, protocol):
    pgbench(db, db.dsn, "--initialize", "--init-steps=tp")
    db.run(TABLES)  # the stock 100,000 accounts take long to load, and the script does not mind missing ones
    report = pgbench(db, either.dsn(db), "--no-vacuum", "-M", protocol, "--client=3", "--transactions=10").stdout
    assert "actually processed: 30/30" in report
    ((transactions, *sums),) = db.run(SUMS)
    assert transactions == 30
    assert len(set(sums)) == 1


def test_initialising_under_a_grant(wrapping, db):
    grant(wrapping, db)
    pgbench(db, wrapping.dsn(db), "--initialize")
    report = pgbench(db, wrapping.dsn(db), "--transactions=10")
    assert "ERROR" not in report.stderr
    ((transactions, total, *_),) = db.run(SUMS)
    assert transactions == 10
    assert db.run("SELECT count(*), sum(abalance) FROM pgbench_accounts") == [(100_000, total)]


@PROTOCOLS
def test_a_hold_ends_the_run_and_the_next_run_commits(proxy, shop, protocol):
    script = f"\\set top {MARKED}\nBEGIN;\n{MARK.format(':top')};\nEND;\n"
    flags = ("--no-vacuum", "-M", protocol, "--transactions=1", "--file=-")
    assert HELD in pgbench(shop, proxy.dsn(shop), *flags, input=script, check=False).stderr
    approve_big(proxy, shop)
    pgbench(shop, proxy.dsn(shop), *flags, input=script)
    assert times_committed(shop) == 1
