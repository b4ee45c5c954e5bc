"""Logs in as a config would, and reads from the catalog what that role can do."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.rows import dict_row

from pginterlock.scan.connections import CONTAINER_HOSTS, Connection
from pginterlock.scan.detect import ENFORCING, SHOW_HOLDS, is_proxy

AT_ONCE = 8

_PASSED = ("host", "hostaddr", "port", "user", "password", "dbname", "options", "sslmode", "sslpassword")
_FILES = ("passfile", "sslrootcert", "sslcert", "sslkey")
_NO_FILE = f"{os.devnull}/none"
# Neither libpq's nor the server's words are repeated: they quote what they were sent.
_FAILURES = {
    "no password supplied": "the server wants a password, and the config gives none",
    "authentication failed": "the server refused the login",
    "pg_hba.conf": "pg_hba.conf does not admit this machine",
    "does not exist": "the role, the database or a certificate does not exist",
    "connection refused": "the connection was refused",
    "resolve host": "the host's name does not resolve",
    "translate host": "the host's name does not resolve",
    "timeout": "the server did not answer in time",
    "ssl": "TLS could not be set up as the config asks",
    "certificate": "TLS could not be set up as the config asks",
}
# MEMBER takes in roles that are not inherited, since SET ROLE reaches those.
_ROLE = f"""
WITH mine AS MATERIALIZED (SELECT * FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER')),
schemas AS (SELECT * FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'),
tables AS (
    SELECT c.oid, c.relowner, format('%I.%I', s.nspname, c.relname) AS name
    FROM pg_class c JOIN schemas s ON s.oid = c.relnamespace WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
)
SELECT
    ARRAY(SELECT rolname::text FROM mine WHERE rolsuper ORDER BY 1) AS superusers,
    ARRAY(SELECT rolname::text FROM mine ORDER BY 1) AS roles,
    (SELECT bool_or(rolbypassrls) FROM mine) AS bypasses_rls,
    (SELECT bool_or(rolcreaterole) FROM mine) AS creates_roles,
    (SELECT bool_or(rolreplication) FROM mine) AS replicates,
    ARRAY(
        SELECT name FROM tables WHERE relowner IN (SELECT oid FROM mine)
        UNION ALL SELECT format('schema %I', nspname) FROM schemas WHERE nspowner IN (SELECT oid FROM mine)
        UNION ALL SELECT format('database %I', datname) FROM pg_database WHERE datdba IN (SELECT oid FROM mine)
        ORDER BY 1
    ) AS owned,
    ARRAY(
        SELECT name FROM tables t WHERE EXISTS (
            SELECT FROM mine WHERE has_table_privilege(mine.oid, t.oid, 'DELETE, TRUNCATE, TRIGGER')
                OR has_any_column_privilege(mine.oid, t.oid, 'INSERT, UPDATE'))
        UNION ALL SELECT format('schema %I', nspname) FROM schemas s WHERE EXISTS (
            SELECT FROM mine WHERE has_schema_privilege(mine.oid, s.oid, 'CREATE'))
        UNION ALL SELECT format('database %I', current_database()) WHERE EXISTS (
            SELECT FROM mine WHERE has_database_privilege(mine.oid, current_database(), 'CREATE'))
        ORDER BY 1
    ) AS writable,
    ARRAY(
        SELECT DISTINCT format('%I.%I', s.nspname, p.proname) FROM pg_proc p JOIN schemas s ON s.oid = p.pronamespace
        WHERE p.prosecdef AND p.provolatile = 'v' AND p.prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
            AND p.proowner NOT IN (SELECT oid FROM mine) AND EXISTS (
                SELECT FROM mine WHERE has_function_privilege(mine.oid, p.oid, 'EXECUTE')
                    AND has_schema_privilege(mine.oid, s.oid, 'USAGE'))
        ORDER BY 1
    ) AS definers,
    ({ENFORCING}) AS backstop
"""


@dataclass(frozen=True, slots=True)
class Access:
    """What the role can do, by itself or through any role that it belongs to."""

    proxied: bool
    tls: bool
    read_only: bool  # its transactions are so by default
    superusers: list[str]
    roles: list[str]
    bypasses_rls: bool
    creates_roles: bool
    replicates: bool
    owned: list[str]
    writable: list[str]
    definers: list[str]  # volatile SECURITY DEFINER functions that it may call
    backstop: bool  # the proxy makes its backend read-only, except in observe mode

    @property
    def guarded(self) -> bool:
        return self.proxied and self.backstop


def probe_all(connections: Sequence[Connection], timeout: float) -> list[Access | str]:
    """For each, its access, or why that is unknown. Equal logins are tried once, so that no account is locked out."""

    async def run() -> list[Access | str]:
        turn = asyncio.Semaphore(AT_ONCE)
        tasks: dict[object, asyncio.Task[Access | str]] = {}
        ordered = []
        for settings in map(_settings, connections):
            key = tuple(settings.items())
            if key not in tasks:
                tasks[key] = asyncio.create_task(_probe(settings, timeout, turn))
            ordered.append(tasks[key])
        return [await task for task in ordered]

    with _without_libpq_variables():
        return asyncio.run(run())


@contextmanager
def _without_libpq_variables() -> Iterator[None]:
    """libpq has no switch for this, and PGHOSTADDR or PGSERVICE would send the login somewhere else."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("PG")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _settings(connection: Connection) -> dict[str, Any]:
    """Only known keys pass: others make libpq write files, load code or ask another server."""
    given = connection.parameters
    settings = {key: given[key] for key in _PASSED if given.get(key)}
    if connection.host.lower() in CONTAINER_HOSTS:
        settings["hostaddr"] = "127.0.0.1"
    # The scanning user's own password file and client certificate are not the config's.
    settings |= {"passfile": _NO_FILE, "sslcert": _NO_FILE, "gssencmode": "disable"}
    if psycopg.pq.version() >= 160000:
        settings["require_auth"] = "!gss,!sspi"
    for key in _FILES:
        if (name := given.get(key)) == "system":
            settings[key] = name
        elif name:
            path = connection.server.folder / os.path.expanduser(name)
            settings[key] = str(path.absolute()) if os.path.isfile(path) else _NO_FILE
    return settings | {"application_name": "interlock scan", "client_encoding": "UTF8"}


async def _probe(settings: dict[str, Any], timeout: float, turn: asyncio.Semaphore) -> Access | str:
    async with turn:
        try:
            async with asyncio.timeout(timeout):
                link = await psycopg.AsyncConnection.connect(autocommit=True, row_factory=dict_row, **settings)
        except (psycopg.Error, OSError, ValueError) as error:
            words = "timeout" if isinstance(error, TimeoutError) else str(error).lower()
            return next((cause for sign, cause in _FAILURES.items() if sign in words), "the login failed")
        reading = asyncio.create_task(_read(link, timeout))
        try:
            await asyncio.wait([reading], timeout=2 * timeout)
            if reading.done():
                return reading.result()
            reading.cancel()
            return _FAILURES["timeout"]
        except (psycopg.Error, LookupError, TypeError, ValueError) as error:
            code = getattr(error, "sqlstate", None)
            return "the catalog could not be read" + (f" (SQLSTATE {code[:5]})" if code else "")
        finally:
            await link.close()
            await asyncio.gather(reading, return_exceptions=True)


async def _read(link: psycopg.AsyncConnection[dict[str, Any]], timeout: float) -> Access:
    try:
        proxied = is_proxy(column.name for column in (await link.execute(SHOW_HOLDS)).description or ())
    except psycopg.errors.UndefinedObject:
        proxied = False
    (default,) = await (await link.execute("SHOW transaction_read_only")).fetchall()
    await link.execute(
        f"BEGIN READ ONLY; SET LOCAL statement_timeout = {round(timeout * 1000)}; SET LOCAL lock_timeout = 1000;"
        "SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL jit = off"
    )
    (role,) = await (await link.execute(_ROLE)).fetchall()
    await link.execute("ROLLBACK")
    return Access(proxied, link.pgconn.ssl_in_use, default["transaction_read_only"] == "on", **role)
