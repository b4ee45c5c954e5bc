"""Real trouble on real Postgres, and what triage makes of it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from pginterlock.triage import ages, vacuum
from tests.support.database import eventually

FAMILY = """
CREATE TABLE teams (id int PRIMARY KEY, name text, seen timestamptz DEFAULT '2025-03-04 10:11:12Z');
CREATE TABLE posts (team int REFERENCES teams);
INSERT INTO teams (id, name) VALUES (1, 'red'), (2, 'blue');
"""


def test_a_slow_family_is_found_in_pg_stat_statements(triage, db):
    db.admin("CREATE EXTENSION pg_stat_statements")
    db.run(FAMILY)
    for n in range(4):
        db.run(f"SELECT pg_sleep(0.2), name FROM teams WHERE id = 1 AND name <> 'n{n}'")
    assert triage("inspect", "--dsn", db.dsn)["operating_mode"] == "live_only"
    report = triage("query-families", "--database", db.name)
    top = next(family for family in report["families"] if family["normalized_sql"].startswith("SELECT"))
    assert top["normalized_sql"] == "SELECT pg_sleep($1), name FROM teams WHERE id = $2 AND name <> $3"
    assert (top["count"], top["database"], top["user"]) == (4, db.name, db.name) and top["total_ms"] >= 800
    assert "pg_has_role" not in str(report["families"])
    assert triage("explain", top["id"])["plan"]["Plan"]["Relation Name"] == "teams"
    assert "pg_sleep" in triage("explain", top["id"], "--analyze", code=1)["reason"]


def test_a_lock_chain_is_traced_to_its_head_and_blocks_analyze(triage, db, log):
    db.run(FAMILY)
    path = log("".join(f"LOG:  duration: 5.0 ms  statement: SELECT * FROM {name}\n" for name in ("teams", "posts")))
    triage("inspect", path, "--dsn", db.dsn)
    teams, posts = (family["id"] for family in triage("query-families")["families"])
    assert triage("explain", teams).actions[f"explain-analyze:{teams}"] == "allowed"
    with ThreadPoolExecutor(2) as pool, ExitStack() as stack:
        last, middle = (stack.enter_context(psycopg.connect(db.dsn, autocommit=True)) for _ in range(2))
        head = stack.enter_context(psycopg.connect(db.dsn))
        pids = [connection.info.backend_pid for connection in (head, middle, last)]
        head.execute("UPDATE teams SET name = 'private' WHERE id = 1")
        for waiter, pid in ((middle, pids[1]), (last, pids[2])):
            pool.submit(waiter.execute, "UPDATE teams SET name = 'private' WHERE id = 1")
            eventually(lambda pid=pid: db.value("SELECT pg_blocking_pids(%s)", [pid]))
        report = triage("activity")
        assert "lock waits on public.teams" in triage("explain", teams, "--analyze", code=1)["reason"]
        assert triage("explain", posts).actions[f"explain-analyze:{posts}"] == "allowed"
    (chain,) = report["blocking_chains"]
    assert (chain["root"]["pid"], chain["root"]["state"]) == (pids[0], "idle in transaction")
    waiters = [(w["pid"], w["blocked_by"], w["depth"], w["lock_table"]) for w in chain["waiters"]]
    assert waiters == [(pids[1], [pids[0]], 1, "public.teams"), (pids[2], [pids[1]], 2, "public.teams")]
    assert {wait["event"] for wait in report["waits"]} >= {"transactionid", "tuple"}
    assert "idle in a transaction" in report.findings["lock-chain"]["inferred"] and "private" not in report.text
    assert triage("activity")["blocking_chains"] == []


def test_a_cycle_is_one_chain(triage, db):
    triage("inspect", "--dsn", db.admin_dsn)
    with ThreadPoolExecutor(2) as pool, ExitStack() as stack:
        pair = [stack.enter_context(psycopg.connect(db.admin_dsn, autocommit=True)) for _ in range(2)]
        for n, connection in enumerate(pair):
            connection.execute(f"SET deadlock_timeout = '1h'; SELECT pg_advisory_lock({n})")
        for n, connection in enumerate(pair):
            pool.submit(connection.execute, f"SELECT pg_advisory_lock({1 - n})")
            stack.callback(connection.cancel_safe)
        eventually(lambda: db.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == 2)
        (chain,) = triage("activity")["blocking_chains"]
    assert chain["cycle"] and chain["waiters"][0]["blocked_by"] == [chain["root"]["pid"]]


def test_a_cache_that_misses_is_reported(triage, db, monkeypatch):
    def overflow_the_notify_cache(_seconds):
        db.run("LISTEN news")
        db.run("SELECT pg_notify('news', n || repeat('x', 7000)) FROM generate_series(1, 300) n")
        db.run("UNLISTEN news; SELECT pg_stat_force_next_flush()")
        db.run("SELECT 1")

    triage("inspect", "--dsn", db.dsn)
    monkeypatch.setattr(vacuum, "sleep", overflow_the_notify_cache)
    cache = triage("vacuum-health").findings["slru-misses"]["measured"][0]["value"]
    assert cache["name"].lower() == "notify" and cache["reads"] > 200 and cache["miss_rate"] > 0.05


@pytest.mark.parametrize("statements", [True, False], ids=["with pg_stat_statements", "without"])
def test_multixact_churn_is_traced_to_its_cause_with_no_wraparound_alarm(triage, db, monkeypatch, statements):
    db.run(FAMILY)
    if statements:
        db.admin("CREATE EXTENSION pg_stat_statements")

    def churn(_seconds):
        with psycopg.connect(db.dsn) as child:
            for _ in range(150):
                child.execute("INSERT INTO posts VALUES (1)")
                db.run("UPDATE teams SET name = name WHERE id = 1")
                child.commit()
        db.run("SELECT pg_stat_force_next_flush()")

    triage("inspect", "--dsn", db.dsn)
    with monkeypatch.context() as patch:
        patch.setattr(vacuum, "sleep", churn)  # the workload runs between the two samples
        report = triage("vacuum-health")
    finding = report.findings["multixact-churn"]
    assert report["multixacts_per_second"] * report["sampled_seconds"] >= 140
    assert finding["measured"][1]["value"][0]["key_share_beside_update"] >= 150
    assert "foreign-key lock" in finding["inferred"] and "public.teams" in finding["inferred"]
    assert ("ran 150 times as a no-op update" in finding["inferred"]) == statements
    assert (report["tables"][0]["table"], report["tables"][0]["updates"]) == ("public.teams", 150)
    assert any(cache["hits"] and "multixact" in cache["name"].lower() for cache in report["slru"])

    assert report["multixact_age"]["age"] == db.value("SELECT max(mxid_age(datminmxid)) FROM pg_database")
    for kind in ("xid", "multixact"):
        assert report.findings[f"{kind}-age"]["severity"] == "ok" and report[f"{kind}_age"]["sources_agree"]
    assert "wraparound" not in report.text.lower()
    assert triage("vacuum-health", "--interval", 0.05).findings["multixact-churn"]["severity"] == "info"


def test_churn_is_not_blamed_on_another_tables_idle_update(triage, db, monkeypatch):
    db.run(FAMILY)
    db.admin("CREATE EXTENSION pg_stat_statements")
    db.run("CREATE TABLE shops (id int PRIMARY KEY, seen date); CREATE TABLE tills (shop int REFERENCES shops)")
    db.run("INSERT INTO shops VALUES (1); INSERT INTO tills VALUES (1)")
    for _ in range(100):
        db.run("UPDATE shops SET seen = now()")
    db.run("SELECT pg_stat_force_next_flush()")

    def churn(_seconds):
        with psycopg.connect(db.dsn) as child:
            for _ in range(40):
                child.execute("INSERT INTO posts VALUES (1)")
                db.run("UPDATE teams SET name = 'same' WHERE id = 1")
                child.commit()
            child.autocommit = True
            child.execute("SELECT pg_stat_force_next_flush()")
            child.execute("SELECT 1")
        db.run("SELECT pg_stat_force_next_flush()")

    triage("inspect", "--dsn", db.dsn)
    monkeypatch.setattr(vacuum, "sleep", churn)
    inferred = triage("vacuum-health").findings["multixact-churn"]["inferred"]
    assert "source is public.teams" in inferred and "UPDATE teams SET name = $1" in inferred


def test_what_holds_vacuum_back_is_listed(triage, db, monkeypatch):
    monkeypatch.setattr(vacuum, "OLD_SECONDS", 0)
    triage("inspect", "--dsn", db.admin_dsn)
    db.admin("SELECT pg_create_physical_replication_slot(%s, true)", [db.name])
    db.run(f"BEGIN; CREATE TABLE t (); PREPARE TRANSACTION '{db.name}'")
    try:
        with psycopg.connect(db.dsn) as open_transaction:
            pid = open_transaction.execute("SELECT pg_backend_pid(), pg_current_xact_id()").fetchone()[0]
            report = triage("vacuum-health", "--interval", 0.2)
    finally:
        db.run(f"ROLLBACK PREPARED '{db.name}'")
        db.admin("SELECT pg_drop_replication_slot(%s)", [db.name])
    for name, field, value in (
        ("old-transactions", "pid", pid),
        ("replication-slots", "slot_name", db.name),
        ("prepared-transactions", "gid", db.name),
    ):
        assert report.findings[name]["severity"] == "warning"
        assert value in [row[field] for row in report.findings[name]["measured"][0]["value"]]


def test_a_transaction_whose_start_is_hidden_is_not_called_young(triage, db):
    triage("inspect", "--dsn", db.dsn)
    with psycopg.connect(db.admin_dsn) as another_roles:
        another_roles.execute("SELECT pg_current_xact_id()")
        assert "may be old" in triage("vacuum-health", "--interval", 0.01).findings["old-transactions"]["inferred"]


@pytest.mark.parametrize(
    ("age", "second", "expected"),
    [
        (210_000_000, 209_000_000, ("info", True)),
        (900_000_000, 899_000_000, ("warning", True)),
        (1_900_000_000, 1_899_000_000, ("critical", True)),
        (1_900_000_000, None, ("critical", None)),
        (2_147_483_647, 5_000, ("warning", False)),
    ],
)
def test_an_age_that_its_second_source_contradicts_is_no_emergency(age, second, expected):
    assert ages.judge("xid", age, second, 200_000_000)[:2] == expected


def test_a_miss_rate_is_of_the_interval_and_not_of_all_time():
    def sample(hits, reads, reset=1):
        return [{"name": "multixact_member", "blks_hit": hits, "blks_read": reads, "stats_reset": reset}]

    assert vacuum.slru_rates(sample(9000, 0), sample(9060, 40))[0]["miss_rate"] == 0.4
    assert vacuum.slru_rates(sample(9000, 0), sample(9000, 0))[0]["miss_rate"] is None
    assert vacuum.slru_rates(sample(9000, 0), sample(5, 5, reset=2))[0]["miss_rate"] is None


def test_a_row_is_found_by_its_key_and_names_stay_names(triage, db):
    db.run(FAMILY)
    db.run('CREATE TABLE "Odd; ""%s" ("A b" text, n int, PRIMARY KEY ("A b", n))')
    db.run("""INSERT INTO "Odd; ""%s" VALUES ('x'', y', -1); CREATE VIEW v AS SELECT 1""")
    triage("inspect", "--dsn", db.dsn)
    found = triage("row", "Public.Teams", 1)
    assert found["row"]["xmin"] == db.value("SELECT xmin::text FROM teams WHERE id = 1")
    assert found["row"]["timestamps"]["seen"].startswith("2025-03-0") and '"red"' not in found.text
    assert found["row"]["committed_at"] is None and "track_commit_timestamp" in found.limitations
    assert triage("row", 'Odd; "%s', '"x\', y",-1')["exists"]
    assert triage("row", 'Odd; "%s', 'n=-1,"A b=x\', y"')["exists"]
    assert not triage("row", "teams", "name=' OR true --")["exists"]
    assert not triage("row", "teams", -1)["exists"]
    with psycopg.connect(db.dsn) as writer:
        writer.execute("INSERT INTO teams (id) VALUES (3)")
        assert "waiting for a commit" in triage("row", "teams", 3).findings["row-absent"]["inferred"]
    for table, key, cause in (
        ("teams; DROP TABLE posts", "1", "no table"),
        ("a.b.c.d", "1", "no table"),
        (".", "1", "no table"),
        ("teams", "1 OR true", "does not fit"),
        ("posts", "1", "no primary key"),
        ("v", "1", "not a table"),
    ):
        assert cause in triage("row", table, key, code=2)["reason"]
    assert db.value("SELECT count(*) FROM posts") == 0
