"""Hands each of the client's messages to its protocol, turns whatever stops one into an error, and ends each request.

A request here is a Query, or a batch up to its Sync: what a direct connection would run as one implicit transaction.
"""

from collections.abc import Awaitable, Callable

from pginterlock.connection.client import MALFORMED, TOO_LARGE, WHOLE_BATCH, ClientGone
from pginterlock.connection.extended import Extended
from pginterlock.connection.simple import Simple
from pginterlock.connection.statements import Statements
from pginterlock.gates import refusal
from pginterlock.gates.call import Call, CallFailed
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.transaction import Transaction
from pginterlock.radius.backend import BackendError
from pginterlock.sql.facts import SqlError
from pginterlock.upstream.backend import SYNC_MESSAGE
from pginterlock.upstream.payload import StatementFailed
from pginterlock.wire import backend, kinds, peek
from pginterlock.wire.framing import ProtocolError
from pginterlock.wire.kinds import COPY_DATA, FAILED, FLUSH, FUNCTION_CALL, IDLE, QUERY, SYNC

_READY = {status: backend.ReadyForQuery(bytes([status])).encode() for status in (IDLE, kinds.IN_BLOCK, FAILED)}
_ODD = frozenset((MALFORMED, kinds.TERMINATE, COPY_DATA, kinds.COPY_DONE, kinds.COPY_FAIL))
_SYNCS = (SYNC, WHOLE_BATCH)
_QUERIES = (QUERY, FUNCTION_CALL)
_ERRORS = (CallFailed, StatementFailed, Refusal, BackendError, SqlError)


class Dispatch:
    def __init__(self, statements: Statements) -> None:
        self.busy = False  # a message is being handled
        self.at_rest = True  # the next message starts afresh, so it may be forwarded as a known read
        self._session = statements.session
        self._backend = statements.backend
        self._replies = statements.replies
        self._client = statements.replies.client
        self._portals = statements.portals
        self._limits = statements.limits
        self._simple = Simple(statements)
        self._extended = extended = Extended(statements)
        self._handlers: dict[int, Callable[[bytes], Awaitable[Call | None]]] = {
            QUERY: self._simple.query,
            FUNCTION_CALL: self._simple.function_call,
            kinds.PARSE: extended.parse,
            kinds.BIND: extended.bind,
            kinds.DESCRIBE: extended.describe,
            kinds.EXECUTE: extended.execute,
            kinds.CLOSE: extended.close,
            FLUSH: extended.flush,
            SYNC: extended.sync,
            TOO_LARGE: self._too_large,
        }
        self._skipping = False  # after an error in a batch, everything up to its Sync is ignored
        # A call whose plan is cached needs nothing around it, unless its rows are limited.
        self._recalls = {} if statements.read_limits else {QUERY: self._simple.recall, WHOLE_BATCH: extended.recall}

    async def handle(self, message: bytes) -> None:
        kind, session, backend, replies = message[0], self._session, self._backend, self._replies
        if kind in _ODD:
            await self._odd(message)
            return
        if backend.busy:  # with known reads
            await backend.drain()
            self._client.send(b"")  # the next statement may wait long
        if replies.last and kind != SYNC:
            replies.release_tag()
        last = None
        if self.at_rest and kind in self._recalls and not (backend.skipping or backend.settings.stale):
            last = self._recalls[kind](message)
        if last is None and kind == WHOLE_BATCH:
            self._client.inbox.extendleft(reversed([*peek.split(message[1:])]))
            return
        if (self._skipping or backend.skipping) and kind != SYNC:
            self._skipping, self.at_rest = True, False
            return
        self.busy, begun_before = True, session.transaction
        is_query = (message[1] if kind == TOO_LARGE else kind) in _QUERIES
        try:
            if last:
                await session.execute(last)
            else:
                if is_query and not self.at_rest:
                    is_query = False  # if what was kept back fails, the backend ignores a Query too
                    await self._extended.send_kept()
                    await session.flush()
                    is_query, begun_before = True, session.transaction
                if backend.settings.stale:
                    await session.ready()
                if message != SYNC_MESSAGE or self._extended.kept:
                    last = await self._handlers[kind](message)
        except _ERRORS as error:
            await self._fail(error, begun_before if is_query else session.transaction)
            self._skipping, last = not is_query, None
        if not is_query and kind not in _SYNCS:
            self.busy, self.at_rest = False, kind == FLUSH and not self._skipping and session.commits == replies.commits
            return

        if session.unfinished:
            try:
                await session.finish(last if is_query else None)
            except _ERRORS as error:
                if not is_query and isinstance(error, BackendError):
                    replies.release_tag()  # in a batch, Postgres completes the statement before its commit fails
                await self._fail(error, session.transaction)
            replies.release_tag()
        if self._extended.ahead.looked:
            self._extended.ahead.forget()
        if self._portals and backend.status == IDLE:
            self._portals.clear()
        if backend.settings.untold:
            self._client.write(backend.settings.news())
        if session.queries.cancelled:
            session.queries.set_cancelled(False)  # it came too late, and must not hit the next statement
        self.busy, self.at_rest, self._skipping, replies.commits = False, True, False, session.commits
        self._client.send(_READY[backend.status])

    async def _odd(self, message: bytes) -> None:
        """COPY messages are ignored here: they are the rest of a COPY that has failed."""
        if message[0] == MALFORMED:
            raise ProtocolError(message[1:].decode())
        if message[0] == kinds.TERMINATE:
            await self._backend.drain()
            raise ClientGone

    async def _too_large(self, message: bytes) -> None:
        if message[1] != COPY_DATA:
            await self._extended.send_kept()
            what = f"the message is over the limit of {self._limits.statement_bytes:,} bytes"
            raise refusal.over_limit(what, "limits.statement_bytes", "Send the data with COPY, or in smaller parts.")

    async def _fail(self, error: Exception, begun_before: Transaction | None) -> None:
        """`begun_before` is the transaction that was open when this Query came; in a batch, any that is open."""
        session, call = self._session, None
        self._replies.release_tag(send=False)
        try:
            await session.flush()
        except (CallFailed, BackendError) as earlier:
            error = earlier  # on a direct connection, the statement that was stopped would never have been reached
        if isinstance(error, CallFailed):
            call, error = error.call, error.error
        self._extended.discard()
        transaction = session.transaction
        if isinstance(error, BackendError | Refusal | SqlError):
            plan = call.plan if call and isinstance(error, BackendError) else None
            error = session.better_error(error.sqlstate, plan) or error
        by_proxy = isinstance(error, Refusal) or self._replies.replaced
        self._replies.replaced = False
        # A tool that sends BEGIN; ...; COMMIT in one call never sends ROLLBACK, and would keep a dead connection.
        await session.fail(error, call, end_transaction=by_proxy and transaction is not begun_before)
        if not isinstance(error, StatementFailed):
            committed = self._replies.committed(bool(transaction or (call and call.plan.facts.control)))
            self._replies.send_error(
                error, call, committed + " End it with ROLLBACK." * (self._backend.status == FAILED)
            )
