"""Brings a store's tables up to this release. A revision is migrations/versions/NNNN_name.py, with the id "NNNN"."""

import threading
from pathlib import Path

from sqlalchemy import Connection, Engine, inspect, text

from pginterlock.store.dialect import serialize

VERSION_TABLE = "interlock_version"
_SCRIPTS = Path(__file__).with_name("migrations")
_alembic = threading.Lock()  # Alembic keeps the running migration in module globals


def revisions() -> list[str]:
    return sorted(path.name[:4] for path in (_SCRIPTS / "versions").glob("[0-9][0-9][0-9][0-9]_*.py"))


def migrate(engine: Engine) -> None:
    with engine.connect().execution_options(reading=True) as connection:
        if _is_current(connection):
            return
    # DDL is transactional in both stores: a process that dies here leaves the old version whole.
    with engine.begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(text("SET LOCAL lock_timeout = '5min'"))
        serialize(connection, "migration")
        if not _is_current(connection):
            _upgrade(connection)


def _is_current(connection: Connection) -> bool:
    if not inspect(connection).has_table(VERSION_TABLE):
        return False
    found, known = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")), revisions()
    if found is not None and found not in known:
        raise ValueError(
            f"it was written by a newer pginterlock (format {found}; this release reads up to {known[-1]}). "
            "Upgrade pginterlock, or restore a backup from before the upgrade"
        )
    return bool(found == known[-1])


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    with _alembic:
        command.upgrade(config, "head")
