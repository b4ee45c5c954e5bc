"""A state that a release made, as it is kept under releases/NAME/STORE/.

store.sql   the store, dumped as it was left
record.key  the key that signed its record, made for this test
made.json   the config, the database, what the agent sent, and what the release's API then listed
"""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from tests.record.recorded import psql
from tests.support.conversation import errors
from tests.support.lockstep import Lockstep
from tests.support.proxy import Proxy

RELEASES = Path(__file__).parent / "releases"


class SqliteStore:
    def __init__(self, cluster, directory):
        self.folder = directory / "state"
        self.folder.mkdir()
        self.key_file = self.folder / "record.key"
        self.config = {"state": str(self.folder), "record": {}}

    def dump(self):
        with closing(sqlite3.connect(self.folder / "interlock.db")) as store:
            return "".join(f"{line}\n" for line in store.iterdump())

    def restore(self, dump):
        with closing(sqlite3.connect(self.folder / "interlock.db")) as store:
            store.executescript(f"PRAGMA synchronous = OFF; {dump}")


class PostgresStore:
    def __init__(self, cluster, directory):
        _run(cluster.dsn(), "CREATE DATABASE state")
        self.cluster, self.dsn = cluster, cluster.dsn("state")
        self.key_file = directory / "record.key"
        self.config = {"state": self.dsn, "record": {"key_file": str(self.key_file)}}

    def dump(self):
        """Without the lines that only some versions of psql and Postgres know."""
        command = [self.cluster.bin_dir / "pg_dump", "--no-owner", self.dsn]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n")
        left_out = ("--", "\\restrict", "\\unrestrict", "SET transaction_timeout")
        return "".join(f"{line}\n" for line in lines if line and not line.startswith(left_out))

    def restore(self, dump):
        _run(self.dsn, dump)


STORES = {"sqlite": SqliteStore, "postgres": PostgresStore}


def _run(dsn, script):
    done = psql(dsn, f"\\set ON_ERROR_STOP on\n{script}")
    assert done.returncode == 0, done.stderr


def proxy_on(store, db, directory, config):
    """A proxy with a recorder, not yet started."""
    record = {**config["record"], **store.config["record"], "dsn": db.admin_dsn}
    return Proxy(db.cluster, directory, **{**config, **store.config, "record": record})


def send(proxy, db, style, statements):
    """Each statement is its text and then its values. Returns the first error's SQLSTATE and message, or None."""
    with Lockstep(proxy.port, db, style) as agent:
        for each in statements:
            if failed := errors(replies := agent.run(*each)):
                agent.query("ROLLBACK")
                return failed[0], replies[-2].fields["M"].decode()
    return None


def signed_in(token):
    return {"Authorization": f"Bearer {token}"}
