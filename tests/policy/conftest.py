import textwrap

import pytest

from pginterlock.policy.load import load_policy


@pytest.fixture
def rule_file(tmp_path):
    def write(text, name="mine.yaml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return str(path)

    return write


@pytest.fixture
def policy_of(rule_file):
    """A policy from this text, after any packs that are named."""
    return lambda text, *packs, **options: load_policy([*packs, rule_file(text)], **options)
