import json
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from pginterlock.cli.replay import app
from tests.support.proxy import TOKEN


def run(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def commit(second, sql="DELETE FROM orders WHERE old", rows=99, **more):
    return {
        "id": f"t{second}",
        "kind": "commit",
        "at": datetime.fromtimestamp(second, UTC).isoformat(),
        "agent": "coder",
        "database": "shop",
        "statements": [{"sql": sql, "rows": rows}],
        "changes": [{"table": "public.orders", "operation": "delete", "rows": rows}],
        "verdict": "allow",
        **more,
    }


@pytest.fixture
def replayed(tmp_path):
    def replay(commits, *options):
        (tmp_path / "log.json").write_text(json.dumps(commits[::-1], indent=2))
        return json.loads(run(tmp_path / "log.json", "--json", *options).stdout)

    return replay


def changed(summary):
    return {one["id"]: (one["verdict"], one["rules"]) for one in summary["changed"]}


def test_the_budget_is_recomputed_for_each_agent_within_its_window(replayed):
    commits = [*map(commit, range(11)), commit(11, agent="other"), commit(12, rows=10), commit(602)]
    assert changed(replayed(commits)) == {"t10": ("hold", ["budget"])}
    assert changed(replayed(commits, "--budget-window", "5s")) == {}


def test_text_is_judged_under_the_recorded_search_path(replayed, rule_file):
    draft = rule_file("sensitive: [Sales.*]")
    commits = [commit(1, search_path="Sales,public"), commit(2, search_path="public", verdict="hold")]
    assert changed(replayed(commits, "--rules", draft)) == {"t1": ("hold", ["sensitive"]), "t2": ("allow", [])}


def test_what_was_not_judged_is_counted(replayed):
    summary = replayed([commit(1), commit(2, "DELETE FROM (cut", 500, omitted=3)], "--limit", "1")
    assert (summary["transactions"], summary["more"], summary["unread_statements"]) == (1, True, 4)
    assert changed(summary) == {"t2": ("hold", ["many-rows"])}


@pytest.mark.parametrize("line", ["{oops", "7", '{"a": 1}', '{"kind": "commit"}', '{"type": "entry"}'])
def test_a_broken_export_is_named_with_its_line(tmp_path, line):
    (tmp_path / "log.jsonl").write_text(f"{json.dumps(commit(1))}\n{line}\n")
    result = run(tmp_path / "log.jsonl")
    assert result.exit_code == 2
    assert "log.jsonl:2: not " in result.stderr


def test_the_server_s_record_and_its_export_replay_alike(proxy, db, tmp_path):
    db.run("CREATE TABLE orders AS SELECT generate_series(1, 50) AS id")
    with proxy.connect(db) as agent:
        agent.execute("BEGIN; DELETE FROM orders WHERE id <= 20; COMMIT")
        agent.execute("BEGIN; DELETE FROM orders WHERE id = 21; COMMIT")
    options = ("--rules", "strict", "--agent", db.name, "--since", "1h")
    served = run(*options, env={"INTERLOCK_URL": proxy.url, "INTERLOCK_TOKEN": TOKEN}).stdout
    assert "2 transactions under this policy: 1 allow, 0 warn, 1 hold, 0 deny" in served
    assert "allow -> hold (many-rows)" in served
    (tmp_path / "export.jsonl").write_bytes(proxy.api.get("/api/v1/record/export").content)
    assert run(tmp_path / "export.jsonl", *options).stdout == served
