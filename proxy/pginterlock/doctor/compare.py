"""Whether two DSNs lead to two clusters."""

import secrets
from contextlib import ExitStack

from pginterlock.doctor.connections import Connection, LoginFailed, Options, connect, one, system_identifier
from pginterlock.doctor.findings import Failed, Unchecked

_LOCKED = "SELECT pg_catalog.count(*) FROM pg_catalog.pg_locks WHERE (locktype, classid, objid) = ('advisory', %s, %s)"


def same_server(first: Connection, second: Connection) -> bool:
    """Advisory locks live in one server's memory, so no copy and no standby shows another's."""
    key = secrets.randbits(31), secrets.randbits(31)
    with first.transaction(force_rollback=True):
        first.execute("SELECT pg_catalog.pg_advisory_xact_lock(%s::int4, %s::int4)", key)
        return bool(one(second, _LOCKED, *key)[0])


def compare(first: Options, second: Options) -> str:
    with ExitStack() as stack:
        connections = []
        for place, options in (("first", first), ("second", second)):
            try:
                connections.append(stack.enter_context(connect(options)))
            except LoginFailed as error:
                raise Failed(f"cannot connect to the {place} DSN: {error}") from None
        ours, theirs = map(system_identifier, connections)
        if ours != theirs:
            return f"two clusters: their system identifiers are {ours} and {theirs}"
        equal = f"both have system identifier {ours}. That alone proves nothing, since a physical copy keeps it"
        if same_server(*connections):
            raise Failed(f"{equal}; but a lock taken through one shows through the other, so they are one server")
        raise Unchecked(f"{equal}. They are two servers, and one may be a standby of the other")
