import pytest

from tests.support.agent import SHOP


@pytest.fixture
def shop(db):
    db.run(SHOP)
    return db


@pytest.fixture
def agent(proxy, shop):
    with proxy.connect(shop) as connection:
        yield connection


@pytest.fixture
def patient(shared_proxy):
    """A proxy whose holds wait."""
    return shared_proxy(hold_wait=30)


@pytest.fixture
def wrapping(shared_proxy):
    return shared_proxy(transactions="wrap")
