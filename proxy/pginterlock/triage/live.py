"""The one way that triage reaches a database: read-only transactions with short timeouts, always rolled back."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg
from psycopg import sql
from psycopg.rows import dict_row
from psycopg.types.numeric import FloatLoader

from pginterlock.conninfo import has_bad_address, parse_dsn
from pginterlock.triage.findings import BadInput, Json, Measured, StepError
from pginterlock.triage.workspace import Server

MARK = "/* interlock triage */"  # tells triage's own statements from the workload's


@dataclass(frozen=True, slots=True)
class Limits:
    statement_seconds: float = 5.0
    lock_seconds: float = 0.5
    max_cost: float = 100_000.0  # of a plan that ANALYZE may run


def describe(error: psycopg.Error) -> str:
    """The primary message alone, since the rest quotes the statement."""
    return error.diag.message_primary or " ".join(str(error).split())


def _settings(dsn: str) -> Json:
    malformed = "the DSN is malformed. Use postgresql://user:password@host/database, with %40 for an @."
    try:
        settings = parse_dsn(dsn, malformed)
    except ValueError:
        raise BadInput(malformed) from None
    if has_bad_address(settings) or ("://" in dsn and "user" not in settings and "@" in settings.get("dbname", "")):
        raise BadInput(malformed)
    return {"connect_timeout": 5, **settings, "application_name": "interlock triage", "client_encoding": "UTF8"}


class Live:
    def __init__(self, connection: psycopg.Connection[Json], limits: Limits) -> None:
        self.connection = connection
        self.limits = limits

    @contextmanager
    def transaction(self, *, users_path: bool = False) -> Iterator[None]:
        """SET LOCAL, not start-up options, so that the limits also hold behind a pooler and leave nothing there."""
        try:
            self.run(
                "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;"
                f"SET LOCAL statement_timeout = {max(1, round(self.limits.statement_seconds * 1000))};"
                f"SET LOCAL lock_timeout = {max(1, round(self.limits.lock_seconds * 1000))};"
                "SET LOCAL DateStyle = ISO; SET LOCAL jit = off"
            )
            # The server must read a statement as the parser that judged it did.
            if self.connection.info.parameter_status("standard_conforming_strings") != "on":
                self.run("SET LOCAL standard_conforming_strings = on")
            if not users_path:
                self.leave_users_path()
            yield
        finally:
            if not self.connection.broken:
                self.run("ROLLBACK")

    def leave_users_path(self) -> None:
        """From here on, nobody's function or operator can stand in for a built-in one."""
        self.run("SET LOCAL search_path = pg_catalog, pg_temp")

    def run(self, query: str, values: Sequence[object] | None = None) -> list[Json]:
        cursor = self.connection.execute(query.encode(), values)
        return cursor.fetchall() if cursor.description else []

    def ask(self, query: str, *values: object) -> Measured:
        """Call it inside `transaction`."""
        query = re.sub(r"\n\s*", " ", query.strip())
        return Measured(query, self.run(query.replace("SELECT", f"SELECT {MARK}", 1), values or None))

    def measure(self, query: str, *values: object) -> Measured:
        with self.transaction():
            return self.ask(query, *values)

    def attempt(self, what: str, limitations: list[str], query: str, *values: object) -> Measured | None:
        """For evidence that a step can do without: a failure becomes a limitation."""
        try:
            return self.measure(query, *values)
        except psycopg.Error as error:
            if self.connection.broken:
                raise
            limitations.append(f"Could not read {what}: {describe(error)}.")
            return None

    def quote(self, *names: str) -> str:
        return sql.Identifier(*names).as_string(self.connection)


@contextmanager
def connect(dsn: str, limits: Limits) -> Iterator[Live]:
    settings = _settings(dsn)
    try:
        with psycopg.Connection[Json].connect(
            autocommit=True, prepare_threshold=None, row_factory=dict_row, cursor_factory=psycopg.RawCursor, **settings
        ) as connection:
            connection.adapters.register_loader("numeric", FloatLoader)
            yield Live(connection, limits)
    except psycopg.Error as error:
        raise StepError(f"The database could not be read: {describe(error)}") from None
    except UnicodeEncodeError:
        raise BadInput("an argument is not valid UTF-8.") from None


_SERVER = """
    SELECT current_database() AS database, current_user AS user, pg_is_in_recovery() AS standby,
        current_setting('server_version_num')::int AS server_version,
        pg_has_role('pg_read_all_stats', 'USAGE') AS sees_all, current_setting('log_line_prefix') AS log_line_prefix,
        (SELECT n.nspname FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace
         WHERE e.extname = 'pg_stat_statements') AS statements_schema,
        current_setting('track_counts')::bool AND current_setting('track_activities')::bool AS tracks
"""


def examine(live: Live, limitations: list[str]) -> tuple[Server, Measured]:
    """What this server and this role can show."""
    measured = live.measure(_SERVER)
    found = measured.value[0]
    server = Server(host=live.connection.info.host, port=live.connection.info.port, **found)
    if server.statements_schema is None:
        limitations.append("pg_stat_statements is not installed in this database, so statements come from logs alone.")
    else:
        view = live.quote(server.statements_schema, "pg_stat_statements")
        if not live.attempt("pg_stat_statements", limitations, f"SELECT 1 FROM {view}(false) LIMIT 1"):
            server.statements_schema = None
    if not server.sees_all:
        limitations.append("This role lacks pg_read_all_stats, so other roles' statements and waits are hidden.")
    if server.standby:
        limitations.append("This is a standby: it may lag, and its statistics and activity are not the primary's.")
    if not found["tracks"]:
        limitations.append("track_counts or track_activities is off, so statistics or activity are missing.")
    return server, measured
