"""The recorder, behind a real proxy."""

import json
import re
import signal
import sqlite3
from contextlib import closing

import httpx
import psutil
import psycopg
import pytest

from pginterlock.radius.evidence import MASK
from pginterlock.record import marker
from pginterlock.record.counts import side_by_side
from tests.record.recorded import Recorded, command, psql, set_up
from tests.support.database import Database, eventually
from tests.support.proxy import TOKEN, Proxy

PEOPLE = """CREATE TABLE people (id int PRIMARY KEY, name text, secret text);
CREATE TABLE notes (person int REFERENCES people ON DELETE CASCADE);
INSERT INTO people VALUES (1, 'a', 'hunter2'), (2, 'b', NULL); INSERT INTO notes SELECT 1 FROM generate_series(1, 50)"""


def state(recorded, sql, *values):
    with closing(sqlite3.connect(recorded.proxy.directory / "state/interlock.db", timeout=30)) as store, store:
        return store.execute(sql, values).fetchall()


def recorder_of(proxy):
    children = psutil.Process(proxy.process.pid).children(recursive=True)
    return [
        child for child in children if child.status() != "zombie" and "recorder_process" in " ".join(child.cmdline())
    ]


def kinds(recorded, kind):
    return recorded.proxy.get("record/entries", kind=kind, limit=500)


def test_reported_measured_and_wal_counts_stand_side_by_side(recorded):
    recorded.tables(PEOPLE)
    id = recorded.commit("DELETE FROM people WHERE id = 1")
    found = recorded.settled(id)
    counts = {each["table"]: (each["reported"], each["measured"], each["wal"]) for each in found["counts"]}
    assert counts == {"public.people": (1, 1, 1), "public.notes": (0, 50, 50)}
    assert (found["mismatch"], found["undo"]) == (False, "available")
    assert json.loads(recorded.cli("log", "--json", "--table", "notes", "--since", "5m").stdout)[0]["id"] == id
    assert "delete 50 public.notes" in recorded.cli("log", "--limit", 1).stdout
    assert "0         50         50  delete public.notes" in recorded.cli("log", id).stdout


@pytest.mark.parametrize("length", [70, 500, 1_995, 13_000])
def test_a_change_far_into_a_value_or_a_row_is_shown_first(recorded, length):
    others = ", ".join(f"c{number} int" for number in range(12))
    recorded.tables(
        f"""CREATE TABLE wide ({others}, id int PRIMARY KEY, body text);
        INSERT INTO wide (id, body) VALUES (1, repeat('é', {length}) || ' pay Alice')"""
    )
    id = recorded.commit("UPDATE wide SET body = replace(body, 'Alice', 'Mallory')")
    recorded.settled(id)
    assert re.search("body: '….*pay Alice.* -> '….*pay Mallory", recorded.cli("log", id).stdout)
    with httpx.Client(base_url=recorded.proxy.url, trust_env=False) as browser:
        browser.post("/login", data={"token": TOKEN})
        table = browser.get(f"/record/{id}").text.partition('<table class="data">')[2]
    assert re.findall(r'<th scope="col">(\w+)', table)[:4] == ["Change", "id", "body", "c0"]
    unfolded = re.sub("</summary>.*?</details>", "", table)
    assert re.search("<del>.*pay Alice.*</del>.*<ins>.*pay Mallory", unfolded)


def test_rows_are_paged_and_masked_and_a_script_is_not(recorded):
    recorded.tables(PEOPLE)
    id = recorded.commit(
        "UPDATE people SET name = 'z' WHERE id = 1", "INSERT INTO notes SELECT 2 FROM generate_series(1, 60000)"
    )
    recorded.settled(id)
    (row,) = recorded.proxy.get(f"record/transactions/{id}/rows", limit=1)["rows"]
    assert (row["before"], row["after"], row["changed"]) == (["1", "a", MASK], ["1", "z", MASK], ["name"])
    page = recorded.proxy.get(f"record/transactions/{id}/rows", offset=59_990)
    assert (page["total"], len(page["rows"])) == (60_001, 11)
    assert "interlock undo" in recorded.proxy.api.get(f"/api/v1/record/transactions/{id}/undo").json()["detail"]

    id = recorded.commit("DELETE FROM people WHERE id = 1")
    assert "'hunter2'" in recorded.proxy.api.get(f"/api/v1/record/transactions/{id}/undo").text
    assert kinds(recorded, "undo")[0]["transactions"] == [id]
    assert "hunter2" not in recorded.cli("log", "--export").stdout + recorded.cli("log", id).stdout


def test_rows_stay_masked_when_their_table_is_gone_before_the_recorder_sees_it(recorded):
    recorded.tables(
        """CREATE TABLE people (id int, secret text) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF people DEFAULT; INSERT INTO people VALUES (1, 'hunter2')"""
    )
    id = recorded.commit("DELETE FROM people", "DROP TABLE part")
    (row,) = eventually(lambda: recorded.proxy.get(f"record/transactions/{id}/rows")["rows"])
    assert row["before"][1] == MASK


@pytest.mark.parametrize(
    "path",
    [
        "status",
        "entries",
        "export",
        "checkpoints",
        "images?id=a",
        *(f"transactions/a{end}" for end in ("", "/rows", "/undo")),
    ],
)
def test_every_route_needs_a_token(running, path):
    assert running.proxy.api.get(f"/api/v1/record/{path}", headers={"Authorization": ""}).status_code == 401


def test_only_a_genuine_marker_has_a_transaction_kept_and_only_once(recorded):
    recorded.tables(PEOPLE)
    first = recorded.commit("UPDATE people SET name = 'z'")
    script, kept = recorded.script(first), len(kinds(recorded, "images"))
    secret = bytes.fromhex(state(recorded, "SELECT secret FROM record_recorder")[0][0])
    forged, for_another = marker.text(b"guess", marker.new_id()), marker.text(secret, marker.new_id(), xid=3)
    for text in ("", "1:::é", forged, for_another, marker.text(secret, first)):
        recorded.db.run(f"DELETE FROM notes; SELECT pg_logical_emit_message(true, '{marker.PREFIX}', '{text}')")
    recorded.settled(recorded.commit("INSERT INTO notes VALUES (2)"))
    assert len(kinds(recorded, "images")) == kept + 1
    assert "copy of its marker" in kinds(recorded, "mismatch")[0]["reason"]
    assert recorded.script(first).partition("\\set")[2] == script.partition("\\set")[2]


def test_a_commit_whose_entry_was_lost_is_flagged_and_can_be_undone(recorded):
    recorded.tables(PEOPLE)
    before, id = recorded.contents(), marker.new_id()
    text = marker.text(bytes.fromhex(state(recorded, "SELECT secret FROM record_recorder")[0][0]), id)
    recorded.db.run(f"DELETE FROM people; SELECT pg_logical_emit_message(true, '{marker.PREFIX}', '{text}')")
    eventually(lambda: state(recorded, "UPDATE record_unchecked SET at = 0 WHERE id = ? RETURNING id", id))
    eventually(lambda: id in [each["id"] for each in kinds(recorded, "mismatch")])
    assert "was never stored" in recorded.cli("log", id).stdout
    assert id in recorded.cli("undo", "--agent", "anyone", "--last", "10m").stderr
    recorded.undo(id)
    assert recorded.contents() == before


def test_more_in_the_wal_than_was_measured_is_flagged(recorded):
    recorded.tables(PEOPLE)
    with psycopg.connect(recorded.db.admin_dsn) as superuser:
        superuser.execute(
            """CREATE FUNCTION unseen() RETURNS void LANGUAGE sql SECURITY DEFINER SET track_counts = off
            AS 'DELETE FROM public.notes'"""
        )
    id = recorded.commit("UPDATE people SET name = 'z'", "SELECT unseen()")
    found = recorded.settled(id)
    assert [(each["table"], each["measured"], each["wal"]) for each in found["counts"] if each["mismatch"]] == [
        ("public.notes", 0, 50)
    ]
    assert "MISMATCH" in recorded.cli("log", "--limit", 1).stdout
    assert kinds(recorded, "mismatch")[0]["id"] == id
    eventually(lambda: recorded.status()["mismatches"] == len(kinds(recorded, "mismatch")))


@pytest.mark.parametrize(
    ("commit", "mismatch"),
    [
        ({"changes": [{"table": "t", "operation": "insert", "rows": 4}]}, True),
        ({"changes": [{"table": "t", "operation": "insert", "rows": 9}]}, False),
        ({"changes": [{"table": "t", "operation": "insert", "rows": None}]}, False),
        ({"changes": [{"table": "t", "operation": "truncate", "rows": 1}]}, False),
        ({"statements": [{"kind": "create", "sql": "CREATE TABLE t ()"}]}, False),
    ],
)
def test_counts_that_measure_cannot_have_seen_are_no_mismatch(commit, mismatch):
    lines = side_by_side(commit, [{"table": "t", "operation": "insert", "rows": 5}])
    assert any(line.mismatch for line in lines) == mismatch


def test_images_are_bound_to_the_chain(recorded):
    recorded.tables(PEOPLE)
    id = recorded.commit("DELETE FROM people")
    recorded.settled(id)
    assert recorded.cli("verify").exit_code == 0
    (row,) = state(recorded, "SELECT * FROM record_images WHERE id = ?", id)
    try:
        for change, words in (
            ("UPDATE record_images SET data = x'0100'", "altered"),
            ("DELETE FROM record_images", "no longer kept"),
        ):
            state(recorded, f"{change} WHERE id = ?", id)
            done = recorded.cli("verify")
            assert (done.exit_code, id in done.stdout) == (1, True)
            assert words in recorded.cli("undo", id).stderr
    finally:
        state(recorded, "INSERT OR REPLACE INTO record_images VALUES (?, ?, ?, ?)", *row)


def test_the_slot_advances_while_only_another_database_writes(recorded, wal_db):
    wal_db.run("CREATE TABLE t (v text); ALTER TABLE t ALTER v SET STORAGE PLAIN")
    wal_db.run("INSERT INTO t SELECT repeat('x', 8000) FROM generate_series(1, 13000)")
    end = wal_db.value("SELECT pg_current_wal_lsn()::text")
    released = "SELECT restart_lsn >= %s::pg_lsn FROM pg_replication_slots WHERE slot_name = %s"
    # Postgres moves restart_lsn on only at a record of running transactions, which a checkpoint writes.
    eventually(lambda: wal_db.admin("CHECKPOINT") or wal_db.value(released, [end, recorded.slot]), 60)


def test_replicas_share_one_recorder_through_crashes_and_gaps(wal_cluster, tmp_path):
    store = Database(wal_cluster)
    for name in "ab":
        (tmp_path / name).mkdir()
    settings = {"required": True, "key_file": str(tmp_path / "key"), "undo_approvers": ["nobody"]}
    with Recorded(wal_cluster, tmp_path / "a", record=settings, state=store.dsn) as recorded:
        first = recorded.proxy
        second = Proxy(
            wal_cluster,
            tmp_path / "b",
            rules="rules: []\n",
            extend=False,
            record=first.config["record"],
            state=store.dsn,
        )
        try:
            recorded.proxy = second.start()
            recorded.tables("CREATE TABLE t (id int)")
            recorded.until_up()
            assert (len(recorder_of(first)), len(recorder_of(second))) == (1, 0)
            _nothing_is_lost_or_doubled_when_the_first_dies(recorded, first)
            _a_lost_slot_is_a_gap_and_stops_writes(recorded)
            refused = recorded.cli("undo", recorded.newest())
            assert (refused.exit_code, "undo_approvers" in refused.stderr) == (1, True)
            assert recorded.cli("verify").exit_code == 0
        finally:
            first.stop()
    store.drop()


def _nothing_is_lost_or_doubled_when_the_first_dies(recorded, first):
    (recorder,) = recorder_of(first)
    with recorded.proxy.connect(recorded.db) as agent:
        for n in range(60):
            agent.execute(f"BEGIN; INSERT INTO t VALUES ({n}); COMMIT")
            if n == 20:
                eventually(lambda: kinds(recorded, "images"))
            elif n == 40:
                first.process.send_signal(signal.SIGKILL)
    eventually(lambda: not recorder.is_running() or recorder.status() == "zombie")
    recorded.settled(recorded.newest())
    assert len(recorder_of(recorded.proxy)) == 1
    assert [each["id"] for each in kinds(recorded, "images")] == [each["id"] for each in kinds(recorded, "commit")]
    assert len(kinds(recorded, "images")) == 60


def _a_lost_slot_is_a_gap_and_stops_writes(recorded):
    assert "is reading slot" in command("record", "teardown", "--dsn", recorded.db.admin_dsn, "--apply").stderr
    recorded.drop_slot()
    eventually(lambda: "does not exist" in (recorded.status()["recorder_problem"] or ""))
    refused = psql(recorded.proxy.dsn(recorded.db), "BEGIN; INSERT INTO t VALUES (-1); COMMIT")
    assert "the recorder is down" in refused.stderr
    assert recorded.db.run("SELECT id FROM t WHERE id = -1") == []
    assert recorded.cli("record", "status").exit_code == 1
    set_up(recorded.db)
    recorded.until_up()
    assert recorded.settled(recorded.commit("INSERT INTO t VALUES (-1)"))["undo"] == "available"
    assert (len(kinds(recorded, "gap")), len(kinds(recorded, "resume")), recorded.status()["gaps"]) == (1, 1, 1)
