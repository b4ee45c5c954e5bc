"""How each kind of store is reached."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Engine, create_engine, event

if TYPE_CHECKING:
    import psycopg

LOCK_SECONDS = 2
FILE_NAME = "interlock.db"

# A server that vanishes without closing the socket must not hold the store's thread for TCP's quarter of an hour.
_POSTGRES_DEFAULTS = {
    "application_name": "interlock-store",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}
_POSTGRES_SESSION = (
    "SET idle_in_transaction_session_timeout = '60s';"
    "SET default_transaction_isolation = 'read committed';"
    # An approval that is spent must stay spent after a crash. Stronger settings are kept.
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)


def is_dsn(location: str) -> bool:
    first = location.partition("=")[0].strip()
    return "://" in location or ("=" in location and first.replace("_", "").isalpha())


def postgres_options(dsn: str) -> dict[str, Any]:
    from pginterlock.conninfo import parse_dsn  # imports psycopg, which a SQLite store does without

    given = parse_dsn(dsn, "the state is neither a folder nor a valid Postgres DSN (postgresql://...)")
    return {**_POSTGRES_DEFAULTS, **given, "client_encoding": "UTF8"}


def postgres_engine(dsn: str) -> Engine:
    import psycopg

    options = postgres_options(dsn)

    def connect() -> "psycopg.Connection[Any]":
        connection = psycopg.connect(**options)
        connection.execute(f"SET lock_timeout = '{LOCK_SECONDS}s'; {_POSTGRES_SESSION}")
        connection.commit()
        return connection

    return create_engine("postgresql+psycopg://", creator=connect, pool_pre_ping=True, hide_parameters=True)


def sqlite_engine(folder: Path) -> Engine:
    path = folder / FILE_NAME

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA journal_size_limit = 67108864")
        return connection

    engine = create_engine(f"sqlite:///{FILE_NAME}", creator=connect, hide_parameters=True)

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A deferred transaction that reads and then writes fails at once if another process wrote in between.
        reading = connection.get_execution_options().get("reading")
        connection.exec_driver_sql("BEGIN" if reading else "BEGIN IMMEDIATE")

    return engine


def make_private_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A mounted volume, or a folder with other things in it, is not ours to lock. The file's own mode protects it.
    if folder.stat().st_uid == os.geteuid() and not any(folder.iterdir()):
        folder.chmod(0o700)


@contextmanager
def prepared_folder(folder: Path) -> Iterator[None]:
    """Makes the folder and its database private, and keeps other starting processes out meanwhile."""
    make_private_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        path = folder / FILE_NAME
        # Closing a descriptor of an existing database would drop this process's SQLite locks on it.
        if not path.exists():
            path.touch(mode=0o600)
        connection = sqlite3.connect(path, timeout=LOCK_SECONDS)
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        finally:
            connection.close()
        yield
    finally:
        os.close(descriptor)
