"""What a new backend is asked before it is used."""

from typing import NamedTuple

from pginterlock.radius.backend import BackendError
from pginterlock.upstream.own_queries import OwnQueries
from pginterlock.upstream.when_fetched import PERMITTED

_SYSTEM_IDENTIFIER = "SELECT system_identifier FROM pg_catalog.pg_control_system()"
# The proxy's start-up parameter overrides ALTER ROLE ... SET, which must still be honoured.
_READ_ONLY_ROLE = """
SELECT pg_catalog.split_part(setting, '=', 2)::pg_catalog.bool
FROM pg_catalog.pg_db_role_setting, pg_catalog.unnest(setconfig) setting
WHERE pg_catalog.starts_with(setting, 'default_transaction_read_only=')
    AND (setrole OPERATOR(pg_catalog.=) 0 OR pg_catalog.pg_get_userbyid(setrole) OPERATOR(pg_catalog.=) SESSION_USER)
    AND (setdatabase OPERATOR(pg_catalog.=) 0 OR setdatabase OPERATOR(pg_catalog.=)
        (SELECT oid FROM pg_catalog.pg_database WHERE datname OPERATOR(pg_catalog.=) pg_catalog.current_database()))
ORDER BY setrole DESC, setdatabase DESC LIMIT 1
"""


class Identity(NamedTuple):
    cluster: str  # its system_identifier, or "unknown" where the server does not let the role read that
    read_only: bool  # the role or the database is set to be
    defers_portals: bool  # `when_fetched` may be used


async def identify(queries: OwnQueries) -> Identity:
    try:
        cluster = (await queries.ask(_SYSTEM_IDENTIFIER))[0][0] or ""
    except BackendError as error:
        if error.sqlstate not in ("42501", "42883", "0A000"):
            raise
        cluster = "unknown"
    return Identity(cluster, *(rows == [("t",)] for rows in await queries.ask_all(_READ_ONLY_ROLE, PERMITTED)))
