"""A cluster of the record's own, as its slots hold back WAL and some tests throw WAL away."""

import pytest

from pginterlock.demo.postgres import Cluster
from tests.record.recorded import Recorded
from tests.support.database import Database


@pytest.fixture(scope="session")
def wal_cluster():
    with Cluster({"fsync": "off", "full_page_writes": "off", "autovacuum": "off", "shared_buffers": "32MB"}) as started:
        yield started


@pytest.fixture
def wal_db(wal_cluster):
    database = Database(wal_cluster)
    yield database
    database.drop()


@pytest.fixture(scope="session")
def running(wal_cluster, tmp_path_factory):
    # In observe mode nothing is held, not even DDL run by code.
    rules = "sensitive: [public.people.secret]\nrules: []\n"
    with Recorded(wal_cluster, tmp_path_factory.mktemp("recorded"), rules=rules, mode="observe") as found:
        yield found


@pytest.fixture
def recorded(running):
    """A proxy with a recorder, on a database that each test finds empty."""
    running.db.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return running
