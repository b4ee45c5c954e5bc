"""Hands each of the client's messages to its protocol, turns whatever stops one into an error, and ends each request.

A request here is a Query, or a batch up to its Sync: what a direct connection would run as one implicit transaction.
"""

from pginterlock.connection.client import MALFORMED, TOO_LARGE, ClientGone
from pginterlock.connection.extended import Extended
from pginterlock.connection.simple import Simple
from pginterlock.connection.statements import Statements
from pginterlock.gates import refusal
from pginterlock.gates.call import Call, CallFailed
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.transaction import Transaction
from pginterlock.radius.backend import BackendError
from pginterlock.sql.facts import SqlError
from pginterlock.upstream.payload import StatementFailed
from pginterlock.wire import backend, frontend, kinds
from pginterlock.wire.framing import ProtocolError
from pginterlock.wire.kinds import COPY_DATA, FAILED, FLUSH, FUNCTION_CALL, QUERY, SYNC

_READY = {status: backend.ReadyForQuery(bytes([status])).encode() for status in (kinds.IDLE, kinds.IN_BLOCK, FAILED)}
_ODD = frozenset((MALFORMED, kinds.TERMINATE, COPY_DATA, kinds.COPY_DONE, kinds.COPY_FAIL))
_ERRORS = (CallFailed, StatementFailed, Refusal, BackendError, SqlError)
_PARTLY_COMMITTED = (
    "An earlier transaction in this call was committed, so leave it out from now on. "
    "This one was not, and nothing after it ran."
)


class Dispatch:
    def __init__(self, statements: Statements) -> None:
        self.busy = False  # a message is being handled
        self.at_rest = True  # the next message starts afresh, so it may be forwarded as a known read
        self._session = statements.session
        self._backend = statements.backend
        self._replies = statements.replies
        self._client = statements.replies.client
        self._limits = statements.limits
        self._simple = Simple(statements)
        self._extended = Extended(statements)
        self._skipping = False  # after an error in a batch, everything up to its Sync is ignored
        self._commits = 0  # the session's, when the request began

    async def handle(self, message: bytes) -> None:
        kind, session, backend = message[0], self._session, self._backend
        if kind in _ODD:
            await self._odd(message)
            return
        if backend.busy:  # with known reads
            await backend.drain()
            self._client.flush()  # the next statement may wait long
        if (self._skipping or backend.skipping) and kind != SYNC:
            self._skipping, self.at_rest = True, False
            return
        if kind != SYNC and self._replies.kept_tag:
            self._replies.release_tag()
        self.busy, last, begun_before = True, None, session.transaction
        is_query = (message[1] if kind == TOO_LARGE else kind) in (QUERY, FUNCTION_CALL)
        try:
            if is_query and self._extended.kept:
                is_query = False  # if what was kept back fails, the backend ignores a Query too
                await self._extended.send_kept()
                is_query, begun_before = True, session.transaction
            if backend.settings.stale and not self._skipping:
                await session.ready()
            if kind == QUERY:
                last = await self._simple.query(message)
            elif kind != SYNC or self._extended.kept:
                last = await self._route(message)
        except _ERRORS as error:
            await self._fail(error, begun_before if is_query else session.transaction)
            self._skipping = not is_query
        if is_query or kind == SYNC:
            await self._finish(last, is_query)
        else:
            self.at_rest = kind == FLUSH and not self._skipping and session.commits == self._commits
        self.busy = False

    async def _odd(self, message: bytes) -> None:
        """COPY messages are ignored here: they are the rest of a COPY that has failed."""
        if message[0] == MALFORMED:
            raise ProtocolError(message[1:].decode())
        if message[0] == kinds.TERMINATE:
            await self._backend.drain()
            raise ClientGone

    async def _route(self, message: bytes) -> Call | None:
        extended = self._extended
        if message[0] == TOO_LARGE:
            if message[1] == COPY_DATA:
                return None
            await extended.send_kept()
            what = f"the message is over the limit of {self._limits.statement_bytes:,} bytes"
            raise refusal.over_limit(what, "limits.statement_bytes", "Send the data with COPY, or in smaller parts.")
        match decoded := frontend.read(message):
            case frontend.Bind():
                await extended.bind(message, decoded)
            case frontend.Describe():
                await extended.describe(message, decoded)
            case frontend.Execute():
                await extended.execute(message, decoded)
            case frontend.Parse():
                await extended.parse(message, decoded)
            case frontend.Sync():
                await extended.send_kept()
            case frontend.Flush():
                await extended.send_kept()
                self._session.queries.check_cancelled()
                self._client.flush()
            case frontend.Close():
                await extended.close(message, decoded)
            case frontend.FunctionCall():
                return await self._simple.function_call(message)
        return None

    async def _finish(self, last: Call | None, is_query: bool) -> None:
        session, replies = self._session, self._replies
        try:
            await session.finish(last)
        except _ERRORS as error:
            if not is_query and not isinstance(error, Refusal):
                replies.release_tag()  # in a batch, Postgres completes the statement before its commit fails
            await self._fail(error, session.transaction)
        if replies.kept_tag:
            replies.release_tag()
        self._skipping, self.at_rest, self._commits = False, True, session.commits
        session.queries.set_cancelled(False)  # a cancel that came too late must not hit the next statement
        self._client.send(self._backend.settings.news() + _READY[self._backend.status])

    async def _fail(self, error: Exception, begun_before: Transaction | None) -> None:
        """`begun_before` is the transaction that was open when this Query came; in a batch, any that is open."""
        session, call = self._session, None
        if isinstance(error, CallFailed):
            call, error = error.call, error.error
        self._extended.discard()
        self._replies.keep_tag(None)
        transaction = session.transaction
        # A tool that sends BEGIN; ...; COMMIT in one call never sends ROLLBACK, and would keep a dead connection.
        await session.fail(error, call, end_transaction=isinstance(error, Refusal) and transaction is not begun_before)
        if isinstance(error, StatementFailed):
            return
        if session.commits != self._commits:
            committed = _PARTLY_COMMITTED
        elif transaction or (call and call.plan.facts.control):
            committed = "Nothing in this transaction was committed."
        else:
            committed = "Nothing was committed."
        self._replies.send_error(error, call, committed + " End it with ROLLBACK." * (self._backend.status == FAILED))
