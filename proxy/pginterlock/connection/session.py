"""One client and its backend, from the end of the login until both are closed."""

import asyncio
import contextlib
import itertools
import logging
from functools import partial
from typing import Literal

from pginterlock.connection.dispatch import Dispatch
from pginterlock.connection.line import Line
from pginterlock.connection.link import BackendLost
from pginterlock.connection.login import Login
from pginterlock.connection.outcomes import ClientGone, Doubt
from pginterlock.connection.runner import Runner
from pginterlock.connection.shortcut import Shortcut
from pginterlock.gates.guard import Guard
from pginterlock.gates.path import Gates
from pginterlock.radius.backend import BackendError
from pginterlock.wire import backend, frontend, trace
from pginterlock.wire.framing import ProtocolError

log = logging.getLogger(__name__)

GRACE_SECONDS = 1.0  # for what a client sent just before it went
_CLOSING_SECONDS = 5.0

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


class Closing(Exception):
    def __init__(self, sqlstate: str, message: str) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


class Session:
    def __init__(self, login: Login, guard: Guard) -> None:
        self._login = login
        self._guard = guard
        self._line = Line(login, guard, self._client_gone)
        self._runner: Runner | None = None
        self._dispatch: Dispatch | None = None
        self._task: asyncio.Task[None] | None = None
        self._draining: str | None = None  # why

    async def run(self) -> None:
        login, client, link = self._login, self._line.client, self._line.link
        if self._guard.settings.trace:
            client.trace, link.trace = partial(self._trace, "frontend"), partial(self._trace, "backend")
        for transport, protocol in ((login.client, client), (login.backend, link)):
            transport.set_protocol(protocol)
            if transport.is_closing():
                protocol.connection_lost(None)
            else:
                transport.resume_reading()
        if login.unread:
            client.data_received(login.unread)
        self._task = asyncio.create_task(self._serve())
        try:
            await asyncio.wait([self._task])
        finally:
            self._task.cancel()
            await self._close(self._why_it_ended(self._task))

    async def cancel(self) -> None:
        """During a hold the backend has nothing of the client's to cancel, and the next poll sees the flag."""
        runner, dispatch = self._runner, self._dispatch
        self._line.cancelled = bool(runner and dispatch and (dispatch.busy or runner.routine_busy))
        if self._line.link.requests and not self._line.polling:
            await self._login.cancel_backend()

    def drain(self, reason: str = "the proxy is shutting down; connect again") -> None:
        self._draining = reason
        self._line.client.wake()

    def abort(self) -> None:
        if self._task:
            self._task.cancel()

    def _client_gone(self) -> None:
        def give_up() -> None:
            if self._runner and self._runner.transactions.committing:
                self._client_gone()  # the record needs to know how it ends
            else:
                self.abort()

        if self._task and not self._task.done():
            asyncio.get_running_loop().call_later(GRACE_SECONDS, give_up)

    async def _serve(self) -> None:
        runner, dispatch = await self._greet()
        client, link = self._line.client, self._line.link
        shortcut = Shortcut(runner, self._login.agent.name)
        for turn in itertools.count():
            if link.lost:
                break
            if turn % 16 == 15 and len(client.inbox) > 16:
                await asyncio.sleep(0)  # input that needs no round trip would otherwise keep the event loop
            if runner.routine_busy:
                await dispatch.catch_up()
            at_rest = dispatch.at_rest
            if self._draining and at_rest and runner.transactions.current is None and not link.unsynced:
                if not link.requests:
                    raise Closing("57P01", self._draining)
                await link.drain()  # which may begin a transaction
                continue
            if client.inbox and at_rest:
                shortcut.forward()
                if runner.routine_busy and (client.inbox or client.gone or self._draining):
                    continue
            if not link.writable:
                await link.room()
            elif client.inbox and client.writable:
                await dispatch.handle(client.inbox.popleft())
            elif client.gone:
                await link.drain()
                raise ClientGone
            elif at_rest and not self._draining:
                await client.wait(shortcut.forward, shortcut.whole)
            else:
                await client.wait()
        raise BackendLost

    async def _greet(self) -> tuple[Runner, Dispatch]:
        login, guard, line = self._login, self._guard, self._line
        system_identifier, role_is_read_only = await self._identify()
        pinned = guard.settings.system_identifier
        if pinned and pinned != system_identifier:
            log.error("the upstream's system_identifier is %s, not the pinned %s", system_identifier, pinned)
            raise Closing("08004", f"the upstream is cluster {system_identifier}, but the proxy is pinned to {pinned}")
        if login.read_only is None and role_is_read_only:
            line.environment.read_only = line.environment.initial_read_only = True

        gates = Gates(guard, login.agent.name, login.database, system_identifier, line)
        gates.text.codec = line.environment.codec
        self._runner = runner = Runner(line, gates, guard, login.agent)
        self._dispatch = Dispatch(runner)
        line.link.on_error = runner.errors.amend_relayed
        line.client.send(line.environment.greeting() + login.greeting + backend.ReadyForQuery(b"I").encode())
        return runner, self._dispatch

    async def _identify(self) -> tuple[str, bool]:
        memory, key = (
            self._guard.memory,
            (str(self._login.backend.get_extra_info("peername")), self._login.database, self._login.user),
        )
        known = None if self._guard.settings.system_identifier else memory.logins.get(key)
        if known is None:
            generation = memory.generation
            try:
                system_identifier = (await self._line.ask(_SYSTEM_IDENTIFIER))[0][0] or ""
            except BackendError as error:
                if error.sqlstate != "42501":
                    raise
                system_identifier = "unknown"
            known = (system_identifier, await self._line.ask(_READ_ONLY_ROLE) == [("t",)])
            memory.keep(memory.logins, key, known, generation)
        return known

    def _why_it_ended(self, task: asyncio.Task[None]) -> Closing | None:
        """What to tell the client, if it is there to be told."""
        error = None if task.cancelled() or not task.done() else task.exception()
        about = {"agent": self._login.agent.name, "database": self._login.database}
        in_doubt = self._runner and self._runner.transactions.committing
        outcome = (
            "it is not known whether the COMMIT took effect" if in_doubt else "nothing that was open was committed"
        )
        match error:
            case None:
                return Closing("57P01", f"the proxy is shutting down; {outcome}")
            case Closing():
                return error
            case ClientGone():
                return None
            case BackendLost():
                return None if self._line.link.said_why else Closing("08006", f"lost Postgres; {outcome}")
            case ProtocolError():
                return Closing("08P01", str(error))
            case Doubt() | BackendError():
                log.warning("closed a connection in doubt: %s", type(error).__name__, extra=about)
                return Closing("08006", f"closing the connection: {error}")
        log.error("closed a connection after an internal error", exc_info=error, extra=about)
        return Closing("XX000", f"internal error; {outcome}. Tell your user.")

    async def _close(self, why: Closing | None) -> None:
        line, client, link = self._line, self._line.client, self._line.link
        try:
            if why and not link.mid_message:
                client.write(backend.ErrorResponse(line.fields("FATAL", why.sqlstate, f"interlock: {why}")).encode())
            client.flush()
            client.transport.close()
            client.gone = True
            link.set_reading(True)
            with contextlib.suppress(TimeoutError, OSError, BackendLost, Doubt):
                async with asyncio.timeout(_CLOSING_SECONDS):
                    await self._release_backend()
        finally:
            if not link.lost and not link.requests:
                link.transport.write(frontend.Terminate().encode())
            for transport in (link.transport, client.transport):
                transport.close()
                if transport.get_write_buffer_size():  # a peer that never reads must not keep its socket
                    asyncio.get_running_loop().call_later(_CLOSING_SECONDS, transport.abort)

    async def _release_backend(self) -> None:
        link, runner = self._line.link, self._runner
        if runner and (transaction := runner.transactions.committing):
            await runner.gates.ledger.committed(transaction, in_doubt=True)
        elif link.lost:
            return
        elif link.requests:
            # A backend does not notice a closed socket until its statement ends, and keeps its locks until then.
            await self._login.cancel_backend()
        elif runner and runner.transactions.current:
            await runner.transactions.roll_back()  # seen to happen, so its approvals can be given back

    def _trace(self, direction: Literal["frontend", "backend"], message: bytes) -> None:
        log.info("%s", trace.describe(direction, message[0], message[5:]), extra={"agent": self._login.agent.name})
