"""The retry guard stops the repair that widens, and leaves other work alone."""

import psycopg
import pytest

from tests.support.agent import verdict

SCHEMA = """
CREATE TABLE accounts (id int PRIMARY KEY, org int, status text, note text, updated_at timestamptz);
INSERT INTO accounts SELECT n, n % 9, CASE WHEN n <= 30 THEN 'moved' END FROM generate_series(1, 90) n;
CREATE TABLE keys (id int PRIMARY KEY); INSERT INTO keys VALUES (1)
"""
SET = "UPDATE accounts SET status = 'fixed', updated_at = now() WHERE"
DUPLICATE = "INSERT INTO keys VALUES (1)"


@pytest.mark.parametrize(
    ("before", "retry", "stopped"),
    [
        ([f"{SET} id = 50", DUPLICATE], "UPDATE accounts SET note = 'x', updated_at = now() WHERE org = 3", False),
        ([f"{SET} id = 50", DUPLICATE], f"{SET} org = 3", True),
        ([f"{SET} id = 50", DUPLICATE], "DELETE FROM accounts WHERE org = 3", True),
        ([f"{SET} orgg = 3"], f"{SET} org = 3", False),
        (
            [f"{SET} id > 88", f"{SET} id = 3 AND status = 'moved' AND 1 / (id - 3) = 1"],
            f"{SET} status = 'moved'",
            True,
        ),
        ([f"{SET} id = 70 AND status = 'moved'"], f"{SET} status = 'moved'", True),
        ([f"{SET} id = 70 AND status = 'moved'"], "UPDATE accounts SET note = 'x' WHERE status = 'moved'", False),
        ([f"{SET} id = 50", "UPDATE accounts SET note = 'x' WHERE id = 50", DUPLICATE], f"{SET} org = 3", True),
        (["DELETE FROM accounts WHERE id = 700"], "DELETE FROM accounts WHERE org < 1", False),
        (["DELETE FROM accounts WHERE id = 700 AND org < 1"], "DELETE FROM accounts WHERE org < 1", True),
        ([f"{SET} id = 700"], f"{SET} org = 3", False),
        ([f"{SET} id = 3 AND status = 'moved'"], f"{SET} status = 'moved'", False),
    ],
)
def test_a_retry(wrapping, db, before, retry, stopped):
    db.run(SCHEMA)
    with wrapping.connect(db) as agent:
        for sql in before:
            try:
                agent.execute(sql)
            except psycopg.Error as error:
                assert "interlock" not in str(error)
    rows = db.run("TABLE accounts")
    with wrapping.connect(db) as agent:
        assert verdict(agent, retry) == ({"widened-retry"} if stopped else set())
    assert (db.run("TABLE accounts") == rows) == stopped


@pytest.mark.parametrize("write", [SET, "DELETE FROM accounts WHERE"])
def test_a_list_of_keys_that_widens_a_write_in_the_same_call(wrapping, db, write):
    db.run(SCHEMA)
    listed = f"{write} id IN (1, 2, 3, 4, 5)"
    with wrapping.connect(db) as agent:
        assert verdict(agent, f"BEGIN; {listed} AND org = 99; {listed}; COMMIT") == {"widened-retry"}
    assert db.value("SELECT count(*) FROM accounts WHERE status = 'moved'") == 30


@pytest.mark.parametrize(("missed", "stopped"), [(15, {"widened-retry"}), (None, set())])
def test_a_miss_in_the_middle_of_an_executemany(wrapping, db, missed, stopped):
    db.run(SCHEMA)
    with wrapping.connect(db) as agent:
        rows = [(number, 99 if number == missed else number % 9) for number in range(1, 31)]
        agent.cursor().executemany(f"{SET} id = %s AND org = %s", rows)
        assert verdict(agent, f"{SET} org = 1") == stopped


def test_an_executemany_that_widens_a_write_in_the_same_pipeline(wrapping, db):
    db.run(SCHEMA)
    listed = f"{SET} id IN (%s, %s)"
    with wrapping.connect(db) as agent:
        agent.cursor().executemany(listed, [(89, 90)] * 3)
        with pytest.raises(psycopg.Error, match="widened-retry"), agent.pipeline():
            agent.execute(f"{listed} AND org = 99", (1, 2))
            agent.cursor().executemany(listed, [(number, number + 1) for number in range(1, 30, 2)] + [(40, 999)])
    assert db.value("SELECT count(*) FROM accounts WHERE status = 'moved'") == 30
