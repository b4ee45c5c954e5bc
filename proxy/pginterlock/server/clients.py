"""A worker's clients, from accept to close."""

import asyncio
import hashlib
import logging
import socket
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from pginterlock.connection.connection import Connection
from pginterlock.connection.handshake import opening
from pginterlock.connection.handshake.access import Access
from pginterlock.connection.handshake.handshake import Handshake
from pginterlock.connection.handshake.refusal import Refusal, refuse
from pginterlock.connection.login import Login
from pginterlock.gates.services import Services
from pginterlock.server.listener import peer_address
from pginterlock.server.loaded_config import LoadedConfig
from pginterlock.server.metrics import Metrics
from pginterlock.server.peers import Peers
from pginterlock.upstream.channel import Channel, Closed, is_local
from pginterlock.wire.framing import ProtocolError
from pginterlock.wire.startup import CancelRequest

log = logging.getLogger(__name__)

LOGGED_PER_SECOND = 20  # refused logins; the metric counts all of them


def fingerprint(pid: int, secret: bytes) -> str:
    """Stands for a cancel key, so that neither a look-up's timing nor a message between processes gives it away."""
    return hashlib.sha256(pid.to_bytes(4) + secret).hexdigest()


class Clients:
    """`elsewhere` is given the fingerprint of a cancel key that no session here has."""

    def __init__(
        self,
        loaded: LoadedConfig,
        services: Services,
        metrics: Metrics,
        peers: Peers,
        elsewhere: Callable[[str], Awaitable[None]],
    ) -> None:
        self._access, self._config = loaded.access, loaded.config
        self._services, self._metrics, self._peers, self._elsewhere = services, metrics, peers, elsewhere
        self._sessions: dict[str, tuple[Connection, Login, Access]] = {}
        self._logins: dict[asyncio.Task[None], None] = {}  # oldest first
        self._tasks: set[asyncio.Task[None]] = set()
        self._draining = False
        self._logged = (0, 0)

    @property
    def connections(self) -> int:
        return len(self._sessions)

    @property
    def idle(self) -> bool:
        return not self._tasks

    def take(self, connection: socket.socket) -> asyncio.Task[None]:
        if len(self._logins) >= self._config.limits.logins:
            # Turning the newest away would let clients that never finish shut everyone else out.
            oldest = next(iter(self._logins))
            del self._logins[oldest]
            oldest.cancel()
        task = asyncio.create_task(self._serve(connection))
        self._logins[task] = None
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def cancel(self, key: str) -> bool:
        if found := self._sessions.get(key):
            await found[0].cancel()
        return found is not None

    def reload(self, access: Access) -> None:
        self._access = access
        for session, login, granted in list(self._sessions.values()):
            if not self._is_welcome(login, granted):
                session.drain("the operator has changed this agent's access")

    def drain(self) -> None:
        self._draining = True
        for task in self._logins:
            task.cancel()
        for session, _, _ in list(self._sessions.values()):
            session.drain()

    def abort(self) -> None:
        for session, _, _ in list(self._sessions.values()):
            session.abort()

    def _is_welcome(self, login: Login, granted: Access) -> bool:
        """Whether a login made now would lead to the same role, database and server as it did under `granted`."""
        access = self._access
        account = access.account(login.agent.name)
        return (
            not self._draining
            and account is not None
            and access.reaches(account, login.database)
            and (account.upstream_user or login.agent.name) == login.user
            and set(granted.upstream.hosts) <= set(access.upstream.hosts)
        )

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._logins.pop(task, None)
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a connection failed", exc_info=error)

    async def _serve(self, connection: socket.socket) -> None:
        address, access = peer_address(connection), self._access
        client: Channel | None = None
        handshake: Handshake | None = None
        login: Login | None = None
        try:
            try:
                async with asyncio.timeout(self._config.login_timeout):
                    client = await opening.attach(connection, access.certificate)
                    request = await opening.read_request(client, access.certificate)
                    if not isinstance(request, CancelRequest):
                        # The newest passwords, but the certificate that this client was shown.
                        access = replace(self._access, certificate=access.certificate)
                        handshake = Handshake(client, address, is_local(address), access, self._peers)
                        login = await handshake.run(request)
            except (Refusal, ProtocolError, TimeoutError, asyncio.CancelledError) as error:
                self._refuse(self._refusal(error), client, address, handshake.user if handshake else None)
                return
            except (Closed, OSError):
                return  # psql leaves like this to prompt for a password, and so does every port check
            self._logins.pop(asyncio.current_task(), None)  # type: ignore[arg-type]
            if isinstance(request, CancelRequest):
                # The client takes the close as the sign that its next statement is safe from this cancel.
                if not await self.cancel(key := fingerprint(request.pid, request.secret)):
                    await self._elsewhere(key)
            elif handshake and login:
                await self._run(login, access, fingerprint(handshake.key.pid, handshake.key.secret), address)
        finally:
            if handshake and handshake.seated:
                self._peers.tell("leave", handshake.user)
            if login:
                login.backend.close()
            if client:
                client.close()

    async def _run(self, login: Login, granted: Access, key: str, address: str) -> None:
        session = Connection(login, self._services)
        self._sessions[key] = session, login, granted
        log.debug("logged in", extra={"agent": login.agent.name, "database": login.database, "address": address})
        if not self._is_welcome(login, granted):  # a reload or SIGTERM came during its login
            asyncio.get_running_loop().call_soon(session.drain)
        try:
            await session.run()
        finally:
            del self._sessions[key]

    def _refusal(self, error: BaseException) -> Refusal:
        if isinstance(error, Refusal):
            return error
        if isinstance(error, ProtocolError):
            return refuse("protocol", "08P01", str(error))
        if isinstance(error, TimeoutError):
            return refuse("timeout", "57014", f"the login took more than {self._config.login_timeout:g} s")
        if self._draining:
            return refuse("limit", "57P03", "the proxy is shutting down. Connect again")
        return refuse("limit", "53300", "too many clients are logging in at once. Try again shortly")

    def _refuse(self, refusal: Refusal, client: Channel | None, address: str, user: str | None) -> None:
        if client:
            client.write(refusal.response.encode())
        self._metrics.login_failure(refusal.reason)
        second = int(time.monotonic())
        self._logged = second, (self._logged[1] + 1 if second == self._logged[0] else 1)
        if self._logged[1] <= LOGGED_PER_SECOND:
            details = {"reason": refusal.reason, "cause": str(refusal), "user": user, "address": address}
            log.warning("login refused", extra=details)
