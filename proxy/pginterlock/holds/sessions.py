"""Browser sessions. They live in the store, so any replica knows them, and only a secret's SHA-256 is kept."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection, delete, insert, select

from pginterlock.holds.approvers import active, enrol, token_hash
from pginterlock.holds.errors import Forbidden
from pginterlock.holds.lookup import NOW
from pginterlock.holds.quorum import Approver
from pginterlock.store.store import Store
from pginterlock.store.tables import approvers, sessions

PER_APPROVER = 20


def _open(connection: Connection, hashed_token: str, groups: Sequence[str], seconds: float) -> str:
    owner = active(connection, approvers.c.token_hash == hashed_token)
    if owner is None:
        raise Forbidden("this approver has been revoked")
    theirs = select(sessions.c.secret_hash).where(sessions.c.approver == owner.name)
    surplus = theirs.order_by(sessions.c.expires_at.desc()).offset(PER_APPROVER - 1)
    connection.execute(delete(sessions).where((sessions.c.expires_at <= NOW) | sessions.c.secret_hash.in_(surplus)))
    secret = secrets.token_urlsafe(32)
    values = {"secret_hash": token_hash(secret), "approver": owner.name, "token_hash": hashed_token}
    connection.execute(insert(sessions).values(**values, groups=list(groups), expires_at=time.time() + seconds))
    return secret


class Sessions:
    """A session hangs on its approver's token: revoking them, or replacing the token, ends it."""

    def __init__(self, store: Store, seconds: float) -> None:
        self._store = store
        self._seconds = seconds

    async def open_by_token(self, token: str) -> str:
        """Returns the session's secret."""
        return await self._store.run(lambda connection: _open(connection, token_hash(token), (), self._seconds))

    async def open_by_provider(self, issuer: str, subject: str, email: str, groups: Sequence[str]) -> tuple[str, bool]:
        """The secret, and whether the approver is new. The provider's groups hold for this session alone."""

        def write(connection: Connection) -> tuple[str, bool]:
            hashed_token, added = enrol(connection, issuer, subject, email)
            return _open(connection, hashed_token, groups, self._seconds), added

        return await self._store.run(write)

    async def approver(self, secret: str) -> Approver | None:
        query = select(sessions).where(sessions.c.secret_hash == token_hash(secret), sessions.c.expires_at > NOW)

        def read(connection: Connection) -> Approver | None:
            session = connection.execute(query).one_or_none()
            if session is None:
                return None
            same = (approvers.c.name == session.approver) & (approvers.c.token_hash == session.token_hash)
            owner = active(connection, same)
            return owner and replace(owner, groups=tuple(dict.fromkeys([*owner.groups, *session.groups])))

        return await self._store.read(read)

    async def close(self, secret: str) -> None:
        ended = delete(sessions).where(sessions.c.secret_hash == token_hash(secret))
        await self._store.run(lambda connection: connection.execute(ended).close())
