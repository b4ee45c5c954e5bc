"""One client and its backend, from the end of the login until both are closed."""

import asyncio
import contextlib
import logging
from functools import partial
from typing import Literal

from pginterlock.connection.client import Client, ClientGone
from pginterlock.connection.dispatch import Dispatch
from pginterlock.connection.known_reads import KnownReads
from pginterlock.connection.login import Login
from pginterlock.connection.replies import Replies, own_fields
from pginterlock.connection.statements import Statements
from pginterlock.gates.caller import Caller
from pginterlock.gates.mode import mode_of
from pginterlock.gates.services import Services
from pginterlock.gates.session import GuardedSession
from pginterlock.gates.settings import Principal
from pginterlock.gates.transaction import Phase
from pginterlock.radius.backend import BackendError
from pginterlock.upstream.backend import Backend, BackendLost, StateUnknown
from pginterlock.upstream.identity import Identity, identify
from pginterlock.upstream.own_queries import OwnQueries
from pginterlock.upstream.settings import SessionSettings
from pginterlock.wire import trace
from pginterlock.wire.backend import ErrorResponse, NoticeResponse, ReadyForQuery
from pginterlock.wire.framing import ProtocolError

log = logging.getLogger(__name__)

GRACE_SECONDS = 1.0  # for what a client sent just before it went
_CLOSING_SECONDS = 5.0


class Closing(Exception):
    def __init__(self, sqlstate: str, message: str) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


class Connection(Caller):
    def __init__(self, login: Login, services: Services) -> None:
        settings, traced = services.settings, services.settings.trace
        self.credentials, self.pid = login.credentials, login.pid
        self._login = login
        self._services = services
        self._settings = SessionSettings(login.parameters, login.agent.timeouts, backstop=mode_of(settings).backstop)
        self._settings.note_custom(login.settings)
        self._settings.pooled = login.pooled
        sent, received = [partial(self._trace, way) if traced else None for way in ("frontend", "backend")]
        self._backend = Backend(login.backend, self._settings, learns=settings.caches, trace=received)
        self._client = Client(login.client, self._backend, settings.limits.statement_bytes, self._client_gone, sent)
        self._session: GuardedSession | None = None
        self._statements: Statements
        self._dispatch: Dispatch
        self._task: asyncio.Task[None] | None = None
        self._cancelling: asyncio.Future[None]
        self._draining: str | None = None  # why
        self._closed_for: str | None = None

    async def run(self) -> None:
        self._client.start(self._login.unread)
        self._backend.start(self._client)
        self._task = asyncio.create_task(self._backend.stepper.run(self._serve))
        try:
            await asyncio.wait([self._task])
        finally:
            self._task.cancel()
            await self._close(self._why_it_ended(self._task))

    # ---- For the server

    async def cancel(self) -> None:
        """During a hold the backend has nothing of the client's to cancel, and the next poll sees the flag."""
        if self._session:
            self._session.queries.set_cancelled(self._dispatch.busy or self._session.waiting)
        if self._backend.busy and not (self._session and (self._session.queries.polling or self._session.watch.asking)):
            await self._login.cancel_backend()

    def drain(self, reason: str = "the proxy is shutting down; connect again") -> None:
        self._draining = reason
        self._client.wake()

    def abort(self) -> None:
        if self._task:
            self._task.cancel()

    # ---- For the session

    def notice(self, severity: str, sqlstate: str, message: str) -> None:
        self._client.send(NoticeResponse(own_fields(self._settings, severity, sqlstate, message)).encode())

    def check_present(self) -> None:
        self._client.check_present()

    @property
    def busy(self) -> bool:
        return self._dispatch.busy

    def close(self, reason: str) -> None:
        self._closed_for = reason
        self.abort()

    async def cancel_statement(self) -> None:
        await self._login.cancel_backend()

    def transaction_ended(self) -> None:
        self._statements.portals.clear()

    # ---- From the greeting to the end

    async def _serve(self) -> None:
        session, reads = await self._greet()
        client, backend, dispatch, inbox = self._client, self._backend, self._dispatch, self._client.inbox
        turns = 0
        while not backend.lost:
            if self._draining and dispatch.at_rest and session.transaction is None and not backend.unsynced:
                await backend.drain()
                raise Closing("57P01", self._draining)
            if not backend.writable:
                await backend.room()
            elif inbox and client.writable:
                await dispatch.handle(inbox.popleft())
                if len(inbox) > 16 and (turns := turns + 1) % 16 == 0:
                    await asyncio.sleep(0)  # input that needs no round trip would otherwise keep the event loop
                if inbox and dispatch.at_rest and not self._draining:
                    reads.forward()
            elif client.gone:
                await backend.drain()
                raise ClientGone
            else:
                await client.wait(reads if dispatch.at_rest and not self._draining else None)
        raise BackendLost

    async def _greet(self) -> tuple[GuardedSession, KnownReads]:
        login, services, backend, agent = self._login, self._services, self._backend, self._login.agent
        cluster, role_is_read_only, self._settings.defers_portals = await self._identify()
        pinned = services.settings.system_identifier
        if pinned and pinned != cluster:
            log.error("the upstream's system_identifier is %s, not the pinned %s", cluster, pinned)
            raise Closing("08004", f"the upstream is cluster {cluster}, but the proxy is pinned to {pinned}")

        session = GuardedSession(services, Principal(agent.name, cluster, login.database), agent, backend, self)
        replies = Replies(self._client, session, services)
        self._statements = Statements(session, backend, replies, services, agent)
        self._session, self._dispatch = session, Dispatch(self._statements)
        session.watch.start()
        backend.amend_errors(replies.amend)
        greeting = self._settings.greeting(read_only=role_is_read_only if login.read_only is None else login.read_only)
        self._client.send(greeting + login.greeting + ReadyForQuery(b"I").encode())
        return session, KnownReads(self._statements, services.meter, agent.name, traced=services.settings.trace)

    async def _identify(self) -> Identity:
        login, caches = self._login, self._services.caches
        key = (str(login.backend.get_extra_info("peername")), login.database, login.user)
        if not self._services.settings.system_identifier and (known := caches.identities.get(key)):
            return known
        generation = caches.generation
        identity = await identify(OwnQueries(self._backend))
        return caches.identities.put(key, identity) if caches.may_keep(generation) else identity

    def _client_gone(self) -> None:
        def give_up() -> None:
            if self._session and self._session.committing:
                if self._session.phase is Phase.FORECAST:  # a deferred trigger may be waiting, with its locks held
                    self._cancelling = asyncio.ensure_future(self._login.cancel_backend())
                self._client_gone()  # the record needs to know how it ends
            else:
                self.abort()

        if self._task and not self._task.done():
            asyncio.get_running_loop().call_later(GRACE_SECONDS, give_up)

    def _why_it_ended(self, task: asyncio.Task[None]) -> Closing | None:
        """What to tell the client, if it is there to be told."""
        error = None if task.cancelled() or not task.done() else task.exception()
        about = {"agent": self._login.agent.name, "database": self._login.database}
        in_doubt = self._session and self._session.committing
        outcome = (
            "it is not known whether the COMMIT took effect" if in_doubt else "nothing that was open was committed"
        )
        match error:
            case None if self._closed_for:
                return Closing("57P01", f"{self._closed_for}; {outcome}")
            case None:
                return Closing("57P01", f"the proxy is shutting down; {outcome}")
            case Closing():
                return error
            case ClientGone():
                return None
            case BackendLost():
                return None if self._backend.said_why else Closing("08006", f"lost Postgres; {outcome}")
            case ProtocolError():
                return Closing("08P01", str(error))
            case StateUnknown() | BackendError():
                log.warning("closed a connection in doubt: %s", type(error).__name__, extra=about)
                return Closing("08006", f"closing the connection: {error}")
        log.error("closed a connection after an internal error", exc_info=error, extra=about)
        return Closing("XX000", f"internal error; {outcome}. Tell your user.")

    async def _close(self, why: Closing | None) -> None:
        backend, session = self._backend, self._session
        try:
            if session:
                session.watch.stop()
                with contextlib.suppress(TimeoutError, BackendLost):
                    async with asyncio.timeout(GRACE_SECONDS):
                        await (backend.drain() if session.watch.asking else asyncio.sleep(0))
            if why and not backend.mid_message:
                fields = own_fields(self._settings, "FATAL", why.sqlstate, f"interlock: {why}")
                self._client.write(ErrorResponse(fields).encode())
            self._client.close()
            if session and session.phase is Phase.FORECAST and backend.busy and not backend.lost:
                with contextlib.suppress(TimeoutError, OSError, BackendLost):
                    async with asyncio.timeout(GRACE_SECONDS):  # to learn that it did not commit
                        await self._login.cancel_backend()
                        await backend.drain()
            with contextlib.suppress(TimeoutError, OSError, BackendLost, StateUnknown):
                async with asyncio.timeout(_CLOSING_SECONDS):
                    if backend.busy and not backend.lost and not (session and session.committing):
                        # It would not notice the closed socket until its statement ends, and would keep its locks.
                        await self._login.cancel_backend()
                    elif session:
                        await session.close()
        finally:
            if session:
                session.outcome.abandon()
            backend.say_goodbye()
            for transport in (self._login.backend, self._login.client):
                transport.close()
                if transport.get_write_buffer_size():  # a peer that never reads must not keep its socket
                    asyncio.get_running_loop().call_later(_CLOSING_SECONDS, transport.abort)

    def _trace(self, direction: Literal["frontend", "backend"], message: bytes) -> None:
        log.info("%s", trace.describe(direction, message[0], message[5:]), extra={"agent": self._login.agent.name})
