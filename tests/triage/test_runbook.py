import json
import stat
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pginterlock.demo.postgres import free_port
from pginterlock.triage import host, live
from pginterlock.triage.findings import StepError
from pginterlock.triage.runbook import Runbook

SLOW = "2025-03-04 10:11:12 UTC [4] LOG:  duration: 5.0 ms  statement: {}\n"
LIVE_STEPS = [["activity"], ["vacuum-health"], ["row", "t", "1"], ["explain", "1"], ["explain", "1", "--analyze"]]


def test_inspect_stops_when_there_is_no_evidence(triage):
    report = triage("inspect", code=1)
    assert report["operating_mode"] is None and set(report.actions.values()) == {"blocked"}
    for step in [*LIVE_STEPS, ["query-families"], ["host"]]:
        assert triage(*step, code=1)["status"] == "blocked"


def test_a_log_alone_allows_no_live_step(triage, log):
    report = triage("inspect", log(SLOW.format("SELECT 1")))
    assert report["operating_mode"] == "log_backed_only"
    assert [name for name, status in report.actions.items() if status == "allowed"] == ["query-families", "host"]
    assert len(triage("query-families")["families"]) == 1
    for step in LIVE_STEPS:
        assert "--dsn" in triage(*step, code=1)["reason"]


def test_an_unreachable_database_is_a_limitation(triage, log, cluster):
    report = triage("inspect", log(SLOW.format("SELECT 1")), "--dsn", cluster.dsn(password="not-it-42"))
    assert report["operating_mode"] == "log_backed_only"
    assert "authentication failed" in report.limitations and "not-it-42" not in report.text


@pytest.mark.parametrize("password", ["hun@ter2", "hun/ter2", "12/ter2", "hun%ter2", "hun ter2"])
def test_a_malformed_dsn_is_not_echoed(triage, password):
    report = triage("inspect", "--dsn", f"postgresql://localhost:{password}@127.0.0.1:{free_port()}/x", code=2)
    assert "ter2" not in report.text


def test_secrets_stay_out_of_reports_and_the_state(triage, log, cluster, workspace):
    statements = ["ALTER ROLE r PASSWORD 'hunter2'", "UPDATE u SET password = 'hunter2'", "SELECT 'ann@example.com'"]
    path = log("".join(map(SLOW.format, statements)))
    reports = [triage("inspect", path, "--dsn", cluster.dsn()), triage("query-families"), triage("activity")]
    for text in [(workspace / "state.json").read_text(), *(report.text for report in reports)]:
        assert not any(secret in text for secret in (cluster.password, "hunter2", "ann@"))
    assert "hunter2" not in (workspace / "samples.json").read_text()
    assert reports[0]["dsn_kept_in"] == str(workspace / "connection.json")
    assert {stat.S_IMODE(path.stat().st_mode) for path in workspace.glob("*.json")} == {0o600}
    assert triage("inspect")["operating_mode"] == "log_and_live"
    triage("inspect", path)
    assert cluster.password not in (workspace / "connection.json").read_text()


@pytest.mark.parametrize(("content", "cause"), [('{"version": 99}', "newer"), ('{"ver', "damaged"), ("[]", "damaged")])
def test_a_state_that_cannot_be_read_is_left_alone(triage, log, workspace, content, cause):
    workspace.mkdir()
    (workspace / "state.json").write_text(content)
    assert cause in triage("inspect", log(SLOW.format("SELECT 1")), code=2)["reason"]
    assert (workspace / "state.json").read_text() == content


def test_steps_can_run_side_by_side(log, workspace):
    path = log(SLOW.format("SELECT 1"))
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda _: Runbook(workspace).query_families([path]), range(12)))
    assert {report["status"] for report in reports} == {"done"}
    assert json.loads((workspace / "state.json").read_text())["version"] == 1


def test_live_statements_are_read_only_and_time_out(cluster):
    with live.connect(cluster.dsn(), live.Limits(statement_seconds=0.3)) as server:
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            server.measure("CREATE TABLE public.never ()")
        with pytest.raises(psycopg.errors.QueryCanceled):
            server.measure("SELECT pg_sleep(30)")


def machine(folder, available, swapped):
    (folder / "meminfo").write_text(
        f"MemTotal: 8000000 kB\nMemAvailable: {available} kB\nSwapTotal: 4000000 kB\nSwapFree: {4000000 - swapped} kB\n"
    )
    (folder / "vmstat").write_text("pswpin 10\npswpout 900\n")
    (folder / "loadavg").write_text("0.10 0.20 0.30 1/99 7\n")
    for pid, name, swap in ((7, "postgres", swapped), (8, "sshd", 0)):
        (folder / str(pid)).mkdir()
        (folder / str(pid) / "status").write_text(f"Name:\t{name}\nVmRSS:\t 50 kB\nVmSwap:\t {swap} kB\n")
    return folder


@pytest.mark.parametrize(("available", "safe"), [(6_000_000, True), (2_100_000, False)])
def test_clearing_swap_is_proposed_with_its_pre_check(tmp_path, available, safe):
    outcome = host.observe(0.01, "db.example.com", machine(tmp_path, available, 2_000_000))
    (swap,) = outcome.findings
    assert (swap.remedy["pre_check"]["passed"], swap.remedy["executed"]) == (safe, False)
    assert swap.severity == ("info" if safe else "warning")
    assert outcome.fields["processes"] == [{"pid": 7, "name": "postgres", "swap_kb": 2_000_000, "rss_kb": 50}]
    assert "another machine" in outcome.limitations[-1]


def test_swapping_now_fails_the_pre_check(tmp_path, monkeypatch):
    monkeypatch.setattr(host.time, "sleep", lambda _: (tmp_path / "vmstat").write_text("pswpin 900000\npswpout 900\n"))
    (swap,) = host.observe(1, None, machine(tmp_path, 6_000_000, 1000)).findings
    assert not swap.remedy["pre_check"]["passed"] and "swapping now" in swap.inferred


def test_host_reads_this_machine_or_says_that_it_cannot(triage, tmp_path):
    memory = triage("host", "--interval", 0.01)["memory"]
    assert 0 < memory["available_kb"] <= memory["total_kb"]
    with pytest.raises(StepError, match="Could not read"):
        host.observe(0.01, None, tmp_path)
