"""scripts/with, as far as it can go without installing anything."""

import os
import subprocess
from pathlib import Path

import pytest

WITH = Path(__file__).parents[2] / "scripts" / "with"


def run_with(*arguments, **variables):
    environment = {**os.environ, "PG": "", **variables}
    return subprocess.run([WITH, *arguments], capture_output=True, text=True, env=environment, cwd="/")


def test_the_chosen_servers_own_clients_come_first(cluster):
    variables = {"INTERLOCK_PG_BIN": str(cluster.bin_dir), "PG": str(cluster.version)}
    done = run_with("postgres", "--", "sh", "-c", "command -v pg_dump; exit 7", **variables)
    assert (done.stdout.strip(), done.returncode) == (str(cluster.bin_dir / "pg_dump"), 7)


def test_a_server_of_another_version_than_was_asked_for_is_not_used(cluster):
    other = "16" if cluster.version != 16 else "17"
    done = run_with("postgres", "--", "true", INTERLOCK_PG_BIN=str(cluster.bin_dir), PG=other)
    assert done.returncode == 1
    assert f"holds no Postgres {other}" in done.stderr


@pytest.mark.parametrize(
    ("need", "variables", "cause"),
    [
        ("postgres", {"PG": "9"}, "PG must be 15, 16, 17 or 18, not 9"),
        ("postgres", {"INTERLOCK_PG_BIN": "/nonexistent"}, "INTERLOCK_PG_BIN=/nonexistent holds no Postgres"),
        ("python", {"PYTHON": "false"}, "PYTHON=false is not Python 3.11"),
        ("mysql", {}, "no such need: mysql"),
    ],
)
def test_a_bad_setting_is_named_and_the_command_does_not_run(need, variables, cause):
    done = run_with(need, "--", "echo", "ran", **variables)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
