"""A database of one test's own, with a role of its own, seen through a direct connection."""

import secrets
import time

import psycopg

PASSWORD = "agent-password"


def eventually(check, seconds=15.0):
    """Poll until `check` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {check}"
        time.sleep(0.02)
    return found


class Database:
    """`name` is the database, its owner's role, and so the agent. `run` acts as the owner, `admin` as superuser."""

    password = PASSWORD

    def __init__(self, cluster):
        self.cluster = cluster
        self.name = f"t_{secrets.token_hex(5)}"
        with psycopg.connect(cluster.dsn(), autocommit=True) as admin:
            admin.execute(f"CREATE ROLE {self.name} LOGIN PASSWORD '{PASSWORD}'")
            admin.execute(f"CREATE DATABASE {self.name} OWNER {self.name}")
        self.dsn = cluster.dsn(self.name, self.name, PASSWORD)
        self.admin_dsn = cluster.dsn(self.name)
        self._direct = None

    def run(self, sql, values=None):
        if self._direct is None or self._direct.closed:
            self._direct = psycopg.connect(self.dsn, autocommit=True)
        cursor = self._direct.execute(sql, values)
        return cursor.fetchall() if cursor.description is not None else None

    def value(self, sql, values=None):
        return self.run(sql, values)[0][0]

    def admin(self, sql, values=None):
        with psycopg.connect(self.admin_dsn, autocommit=True) as admin:
            cursor = admin.execute(sql, values)
            return cursor.fetchall() if cursor.description is not None else None

    def drop(self):
        """Fails if a backend or a replication slot was left behind."""
        if self._direct:
            self._direct.close()
        backends = "SELECT query FROM pg_stat_activity WHERE datname = %s AND backend_type = 'client backend'"
        with psycopg.connect(self.cluster.dsn(), autocommit=True) as admin:
            try:
                eventually(lambda: not admin.execute(backends, [self.name]).fetchall())
            finally:
                admin.execute(f"DROP DATABASE {self.name} WITH (FORCE)")
                admin.execute(f"DROP ROLE {self.name}")
