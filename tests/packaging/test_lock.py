"""requirements.lock fits pyproject.toml, and works with any index."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
LOCK = (ROOT / "requirements.lock").read_text()
ENTRIES = [line for line in LOCK.replace("\\\n", "").splitlines() if line.strip() and not line.strip().startswith("#")]


def test_every_entry_is_a_hashed_version_and_names_no_host():
    pinned = re.compile(r"[\w.-]+==\S+( ; [^#]+?)?( +--hash=sha256:[0-9a-f]{64})+")
    assert [entry[:60] for entry in ENTRIES if not pinned.fullmatch(entry)] == []
    assert "://" not in LOCK


def test_every_dependency_is_locked_at_a_version_that_fits():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    groups = [
        project["project"]["dependencies"],
        *project["project"]["optional-dependencies"].values(),
        *project["dependency-groups"].values(),
        project["build-system"]["requires"],
    ]
    locked = [entry.split()[0].split("==") for entry in ENTRIES]
    for wanted in (Requirement(text) for group in groups for text in group):
        versions = [version for name, version in locked if name == canonicalize_name(wanted.name)]
        assert versions and all(version in wanted.specifier for version in versions), f"run `make lock` for {wanted}"
