"""Django, in a process of its own because its settings are global."""

import sys

import pytest

from tests.drivers.support import HELD, PROGRAMS, dump, grant, program
from tests.support.database import Database

MIGRATIONS = "SELECT app, name FROM django_migrations ORDER BY id"
NAMES = "SELECT last_name, count(*) FROM auth_user GROUP BY 1"


def site(dsn):
    return program(sys.executable, PROGRAMS / "django_site.py", dsn)


@pytest.fixture(scope="module")
def direct(cluster):
    """A site that was migrated and edited without the proxy, and what those two steps answered."""
    database = Database(cluster)
    with site(database.dsn) as django:
        answers = django("migrate"), django("edit")
    yield database, *answers
    database.drop()


@pytest.mark.parametrize(
    ("mode", "edit"), [("proxy", "edit_atomically"), ("wrapping", "edit")], ids=["require", "wrap"]
)
def test_a_site_is_migrated_under_a_grant_then_edited_then_held(request, db, direct, mode, edit):
    proxy, (twin, migrated, edited) = request.getfixturevalue(mode), direct
    with site(proxy.dsn(db)) as django:
        given = grant(proxy, db)
        assert django("migrate") == migrated
        assert dump(db, "--schema-only") == dump(twin, "--schema-only")
        assert db.run(MIGRATIONS) == twin.run(MIGRATIONS)
        proxy.post(f"grants/{given['id']}/revoke")

        assert django(edit) == edited

        assert HELD in django("mark")
        assert db.run(NAMES) == [("", 149)]
        proxy.approve(db)
        assert django("mark") == 149
        assert HELD in django("mark")
    assert db.run(NAMES) == [("!", 149)]
