"""Logs that Postgres itself wrote."""

import psycopg
import pytest

from pginterlock.demo.postgres import Cluster
from tests.support.database import eventually

SETTINGS = {
    "fsync": "off",
    "logging_collector": "on",
    "log_destination": "stderr,csvlog,jsonlog",
    "log_filename": "server.log",
    "log_timezone": "Asia/Bangkok",
    "log_line_prefix": "%m|%7p|%q%d|%u|%a|",
    "track_commit_timestamp": "on",
}
MODES = {
    "one line": "-c log_min_duration_statement=0",
    "two lines": "-c log_statement=all -c log_duration=on -c log_error_verbosity=verbose",
    "both": "-c log_statement=all -c log_min_duration_statement=0",
}


@pytest.fixture(scope="module")
def server():
    with Cluster(SETTINGS) as cluster:
        for name, options in MODES.items():
            with psycopg.connect(cluster.dsn(), autocommit=True, application_name=name, options=options) as client:
                for n in range(3):
                    client.execute(f"SELECT pg_sleep(0.03),\n  'it''s \"{n}\"\nLOG:  x' AS \"A\"")
                    client.execute("SELECT count(*) FROM pg_class WHERE relname = %s", ["pg_class"], prepare=n > 0)
                with pytest.raises(psycopg.errors.DivisionByZero):
                    client.execute("SELECT 1 / 0")
                client.execute(f"SELECT 'end of {name}'")
        files = [cluster.data / "log" / f"server.{kind}" for kind in ("log", "csv", "json")]
        eventually(lambda: all("end of both" in path.read_text() for path in files))
        yield cluster


@pytest.mark.parametrize("kind", ["log", "csv", "json"])
def test_every_format_and_way_of_logging_gives_the_same_families(triage, server, kind):
    inspected = triage("inspect", server.data / "log" / f"server.{kind}", "--dsn", server.dsn())
    assert inspected["operating_mode"] == "log_and_live"
    report = triage("query-families")
    assert report["unparsed_lines"] == 0
    assert report.findings["log-events"]["measured"][0]["value"]["errors"] == len(MODES)
    for name in MODES:
        found = {f["normalized_sql"]: f for f in report["families"] if f["application"] == name}
        sleep = found['SELECT pg_sleep($1), $2 AS "A"']
        assert (sleep["count"], sleep["database"], sleep["user"]) == (3, "postgres", "postgres")
        assert sleep["total_ms"] >= 90 and 30 <= sleep["max_ms"] <= sleep["total_ms"] - 60
        bound = found["SELECT count(*) FROM pg_class WHERE relname = $1"]
        assert bound["count"] == 3 and bound["total_ms"] > 0

    assert triage("explain", bound["id"])["generic"] is False
    plan = triage("explain", bound["id"], "--analyze")["plan"]["Plan"]
    assert plan["Plans"][0]["Actual Rows"] == 1  # so it ran with the logged value


def test_without_pg_stat_statements_or_a_log_there_are_no_families(triage, server):
    assert triage("inspect", "--dsn", server.dsn()).actions["query-families"] == "blocked"
    assert triage("query-families", code=1)["status"] == "blocked"


def test_a_row_has_its_commit_time(triage, server):
    with psycopg.connect(server.dsn(), autocommit=True) as client:
        client.execute("CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1)")
        (committed,) = client.execute("SELECT timestamp FROM pg_last_committed_xact()").fetchone()
    triage("inspect", "--dsn", server.dsn())
    assert triage("row", "notes", 1)["row"]["committed_at"] == committed.isoformat()
