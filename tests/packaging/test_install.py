"""The package as it is installed: away from the checkout, with the dependencies of this environment."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import psycopg
import pytest
from uv import find_uv_bin

from tests.support.proxy import Proxy

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of its own, since the checkout may have changes that are not committed, or no history."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("proxy", "rules"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for step in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Source"]):
        run("git", *step, cwd=folder, env=alone)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Built from the source archive, as `python -m build` and `uv build` do it."""
    folder = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--no-build-isolation", "--no-cache", "-p", sys.executable, "-o", folder, source)
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_carries_every_file_of_the_package_and_the_rules(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        carried = {name for name in archive.namelist() if ".dist-info/" not in name}
    rules = {f"pginterlock/rules/{name}" for name in files_under(source / "rules")}
    assert carried == files_under(source / "proxy") | rules
    assert {"pginterlock/rules/default.yaml", "pginterlock/store/migrations/env.py"} <= carried


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout_it_serves(origin, source, wheel, db, tmp_path, monkeypatch):
    target = tmp_path / "installed"
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache", "-p", sys.executable)
    package = wheel if origin == "wheel" else f"git+{source.as_uri()}"
    run(find_uv_bin(), "pip", "install", *options, "--target", target, package)
    monkeypatch.setenv("PYTHONPATH", str(target))
    monkeypatch.chdir(tmp_path)
    assert run(sys.executable, "-c", "import pginterlock; print(pginterlock.__file__)").startswith(str(target))
    assert run(target / "bin" / "interlock", "--version").startswith("interlock ")

    db.run("CREATE TABLE orders AS SELECT generate_series(1, 500) AS id")
    proxy = Proxy(db.cluster, tmp_path)
    try:
        with proxy.start().connect(db) as agent:
            assert agent.execute("SELECT count(*) FROM orders").fetchone() == (500,)
            with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="no-where"):
                agent.execute("BEGIN; DELETE FROM orders; COMMIT")
        assert proxy.ticket(db)["sql"] == "DELETE FROM orders"
    finally:
        proxy.stop()
    assert db.value("SELECT count(*) FROM orders") == 500
