import json

import pytest
from typer.testing import CliRunner

from pginterlock.cli.triage import app


@pytest.fixture
def workspace(tmp_path):
    return tmp_path / "workspace"


@pytest.fixture
def triage(workspace):
    """Runs a step through the command line, and checks what every report promises."""

    def run(*arguments, code=0):
        result = CliRunner().invoke(app, ["--workspace", str(workspace), *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        report = json.loads(result.stdout)
        assert {"workflow", "operating_mode", "limitations", "next_actions"} <= report.keys()
        assert bool(report["reason"]) == bool(code)
        for action in report["next_actions"]:
            assert action["action_id"] and action["reason"] and action["status"] in ("allowed", "blocked")
        for finding in report["findings"]:
            assert finding["inferred"] and finding["measured"]
            assert all(measured["query"] and "value" in measured for measured in finding["measured"])
        return Report(report, result.stderr)

    return run


class Report(dict):
    def __init__(self, fields, stderr):
        super().__init__(fields)
        self.stderr = stderr
        self.text = json.dumps(fields) + stderr
        self.findings = {finding["id"]: finding for finding in fields["findings"]}
        self.actions = {action["action_id"]: action["status"] for action in fields["next_actions"]}
        self.limitations = " ".join(fields["limitations"])


@pytest.fixture
def log(tmp_path):
    def write(content, name="postgres.log"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write
