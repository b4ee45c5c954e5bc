"""Runs any revision's code, on a cluster and a database whose identity is chosen.

A ticket's key binds the cluster's system_identifier, the database and the role, so keys are equal only where those are.
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from pginterlock.demo.postgres import Cluster
from tests.conftest import QUICK
from tests.support.database import Database

WORKING_TREE = Path(__file__).resolve().parents[2]


@contextmanager
def checkout(revision):
    """Yields a temporary folder that holds the revision's package and rule packs."""
    command = ["git", "-C", WORKING_TREE, "archive", "--end-of-options", revision, "proxy", "rules"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        print(f"cannot check out {revision}: {archive.stderr.decode().strip()}", file=sys.stderr)
        sys.exit(2)
    with TemporaryDirectory(prefix="interlock-build-") as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        yield Path(folder).resolve()


def use_build(tree):
    """Every `interlock` that this process starts from now on runs the code in that tree."""
    os.environ["PYTHONPATH"] = str(tree / "proxy")
    command = [sys.executable, "-c", "import pginterlock; print(pginterlock.__file__)"]
    found = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    assert Path(found).is_relative_to(tree), f"Python imports {found}, which is not in {tree}"


@contextmanager
def cluster_with_identifier(system_identifier):
    """The identifier is pg_control's first field. pg_resetwal mends that file's checksum and starts a WAL to match."""
    with Cluster({**QUICK, "shared_buffers": "32MB", "max_prepared_transactions": "0"}) as cluster:
        cluster.control("stop")
        with (cluster.data / "global" / "pg_control").open("r+b") as control:
            control.write(system_identifier.to_bytes(8, sys.byteorder))
        cluster.run("pg_resetwal", "--force", "-D", cluster.data)
        cluster.control("start")
        yield cluster


class NamedDatabase(Database):
    def __init__(self, cluster, name):
        super().__init__(cluster)
        with psycopg.connect(cluster.dsn(), autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {self.name} RENAME TO {name}; ALTER ROLE {self.name} RENAME TO {name}")
        self.name, self.dsn, self.admin_dsn = name, cluster.dsn(name, name, self.password), cluster.dsn(name)
