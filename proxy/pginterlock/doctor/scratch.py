"""A schema of the doctor's own: the only thing that a canary can write to, whatever becomes of it.

Measure leaves out temporary tables and those made in the same transaction, so the table has to be a real one.
"""

import secrets

from psycopg import sql

from pginterlock.doctor.connections import Connection, one

_NOTE = "Made by interlock doctor, for the length of one run. It is safe to drop."

# Unlogged, so that no publication sends its rows to a subscriber that lacks the table.
# `read` is declared STABLE, so Text takes it for a read. Estimate cannot see into `insert` and `delete`.
_CREATE = """
CREATE SCHEMA {schema};
COMMENT ON SCHEMA {schema} IS {note};
CREATE UNLOGGED TABLE {schema}.canary (n int4 NOT NULL);
CREATE FUNCTION {schema}.insert(int4) RETURNS void LANGUAGE sql
    AS 'INSERT INTO {schema}.canary SELECT pg_catalog.generate_series(1, $1)';
CREATE FUNCTION {schema}.delete(int4) RETURNS void LANGUAGE sql AS 'DELETE FROM {schema}.canary WHERE n <= $1';
CREATE FUNCTION {schema}.read() RETURNS void LANGUAGE plpgsql STABLE AS 'BEGIN PERFORM {schema}.insert(1); END';
GRANT USAGE ON SCHEMA {schema} TO {role};
GRANT SELECT, INSERT, DELETE ON {schema}.canary TO {role};
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {schema} TO {role};
"""
# A schema's name has its maker's pid, so one that a killed run left can be told from one that is in use.
_ABANDONED = """
SELECT nspname FROM pg_namespace
WHERE nspname ~ '^interlock_doctor_[0-9]+_[0-9a-f]{8}$' AND obj_description(oid, 'pg_namespace') = %s
    AND pg_get_userbyid(nspowner) = current_user
    AND split_part(nspname, '_', 3) NOT IN (SELECT pid::text FROM pg_stat_activity)
"""


class Scratch:
    def __init__(self, direct: Connection) -> None:
        self._direct = direct
        self.schema = f"interlock_doctor_{one(direct, 'SELECT pg_backend_pid()')[0]}_{secrets.token_hex(4)}"
        self.table = f"{self.schema}.canary"

    def create(self, role: str) -> None:
        for (abandoned,) in self._direct.execute(_ABANDONED, [_NOTE]).fetchall():
            self._direct.execute(f"DROP SCHEMA IF EXISTS {abandoned} CASCADE")
        names = {"schema": sql.SQL(self.schema), "note": sql.Literal(_NOTE), "role": sql.Identifier(role)}
        self._direct.execute(sql.SQL(_CREATE).format(**names))

    def fill(self, rows: int) -> None:
        self._direct.execute(f"DELETE FROM {self.table}; SELECT {self.schema}.insert({rows}); ANALYZE {self.table}")

    def rows(self) -> int:
        return int(one(self._direct, f"SELECT count(*) FROM {self.table}")[0])

    def drop(self) -> None:
        self._direct.execute(f"DROP SCHEMA IF EXISTS {self.schema} CASCADE")
