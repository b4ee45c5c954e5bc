import pytest

from pginterlock.policy.load import load_policy
from tests.web.served import Served


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("state"), load_policy(["default"])) as started:
        yield started


@pytest.fixture(scope="module")
def admin(served):
    return served.visitor()
