import pytest

from tests.drivers.support import contents
from tests.support.agent import SHOP
from tests.support.database import Database


@pytest.fixture
def shop(db):
    db.run(SHOP)
    return db


@pytest.fixture(scope="module")
def spare(cluster):
    database = Database(cluster)
    yield database
    database.drop()


@pytest.fixture
def twin(spare):
    """A second empty database, for doing directly what is done to `db` through the proxy. Emptying beats creating."""
    spare.run("DROP OWNED BY CURRENT_USER CASCADE")
    return spare


@pytest.fixture
def wrapping(shared_proxy):
    return shared_proxy(transactions="wrap")


@pytest.fixture(params=["proxy", "wrapping"], ids=["require", "wrap"])
def either(request):
    """A proxy in each transaction mode."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def same_as_direct(shop, twin):
    """Runs `work(dsn)` through a proxy and, on a twin, directly. Results and data must match. Returns the result."""
    twin.run(SHOP)

    def compare(proxy, work, setup=None):
        if setup:
            shop.run(setup)
            twin.run(setup)
        expected = work(twin.dsn)
        assert work(proxy.dsn(shop)) == expected
        assert contents(shop) == contents(twin)
        assert proxy.pending(shop) == []
        return expected

    return compare
