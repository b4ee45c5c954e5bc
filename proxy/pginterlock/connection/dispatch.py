"""Hands each of the client's messages to its protocol, turns whatever stops one into an error, and ends each unit.

A unit is a Query, or everything up to a Sync: what a direct connection would run as one implicit transaction.
"""

from pginterlock.connection import simple
from pginterlock.connection.client import MALFORMED, TOO_LARGE
from pginterlock.connection.extended import Extended
from pginterlock.connection.link import FAILED, IDLE, READY_MESSAGE
from pginterlock.connection.outcomes import ClientGone, Stopped
from pginterlock.connection.runner import Runner
from pginterlock.gates import refusal
from pginterlock.gates.refusal import Refusal
from pginterlock.radius.backend import BackendError, ProbeError
from pginterlock.sql.facts import SqlError
from pginterlock.wire import backend, frontend
from pginterlock.wire.framing import ProtocolError

_SYNC, _TERMINATE = b"SX"
_PARTLY_COMMITTED = (
    "An earlier transaction in this call was committed, so leave it out from now on. "
    "This one was not, and nothing after it ran."
)
_ERRORS = (Stopped, Refusal, BackendError, SqlError)


class Dispatch:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._line = runner.line
        self._link = runner.line.link
        self._transactions = runner.transactions
        self._extended = Extended(runner)
        self._functions: dict[int, str] = {}
        self._skipping = False  # after an error in a batch, everything up to its Sync is ignored
        self.in_batch = False  # some of a batch has been handled here, so the rest is too
        self.busy = False  # a message is being handled

    @property
    def at_rest(self) -> bool:
        """The next message starts afresh."""
        return not self._skipping and not self.in_batch

    async def catch_up(self) -> None:
        """Wait for what took the shortcut, and finish it if it was handed over."""
        runner = self._runner
        await self._link.drain()
        if rest := runner.unfinished:
            runner.unfinished, runner.in_hand, runner.offset = None, None, 0
            self._take_charge()
            try:
                await rest()
            except _ERRORS as error:
                await self._stop(error, in_query=False)
            await self._end_unit(is_query=True)
            self.busy = runner.routine_busy = False
        self._line.client.flush()  # the next statement may wait long

    def _take_charge(self) -> None:
        self.busy = True
        if transaction := self._transactions.current:
            transaction.routine = False

    async def handle(self, message: bytes) -> None:
        kind = message[0]
        if kind == MALFORMED:
            raise ProtocolError(message[1:].decode())
        if kind == _TERMINATE:
            await self.catch_up()
            raise ClientGone
        if kind in b"dcf":
            return  # the rest of a COPY that has failed
        if self._link.requests:
            await self.catch_up()
        self._skipping |= self._link.skipping
        if self._skipping and kind != _SYNC:
            return
        if kind != _SYNC:
            self._runner.release_tag()
        self._runner.in_hand = None
        self._take_charge()
        is_query = (message[1] if kind == TOO_LARGE else kind) in b"QF"
        try:
            if not self._skipping:
                if is_query and self._extended.kept:
                    is_query = False  # if what was kept back fails, the backend ignores a Query too
                    await self._extended.send_kept()
                    is_query = True
                if is_query:
                    self._transactions.begun_in_unit = False
                await self._runner.ready()
                await self._route(message)
        except _ERRORS as error:
            await self._stop(error, in_query=is_query)
            self._skipping = not is_query
        if is_query or kind == _SYNC:
            await self._end_unit(is_query=is_query)
        self.in_batch = not is_query and kind not in b"SH"
        self.busy = False

    async def _route(self, message: bytes) -> None:
        extended = self._extended
        if message[0] == TOO_LARGE:
            if message[1] == ord("d"):
                return
            await extended.send_kept()
            what = f"the message is over the limit of {self._runner.guard.settings.limits.statement_bytes:,} bytes"
            raise refusal.over_limit(what, "limits.statement_bytes", "Send the data with COPY, or in smaller parts.")
        match decoded := frontend.decode(message[0], message[5:]):
            case frontend.Query():
                await simple.query(self._runner, message, decoded.text)
            case frontend.Bind():
                await extended.bind(message, decoded)
            case frontend.Describe():
                await extended.describe(message, decoded)
            case frontend.Execute():
                await extended.execute(message, decoded)
            case frontend.Sync():
                await extended.send_kept()
            case frontend.Parse():
                await extended.parse(message, decoded)
            case frontend.Flush():
                await extended.send_kept()
                self._line.check_cancelled()
                self._line.client.flush()
            case frontend.Close():
                await extended.close(message, decoded)
            case frontend.FunctionCall():
                await simple.function_call(self._runner, message, decoded, self._functions)

    async def _end_unit(self, *, is_query: bool) -> None:
        runner, transactions, link = self._runner, self._transactions, self._link
        try:
            if transactions.current and not transactions.current.explicit:
                await (transactions.roll_back() if link.status == FAILED or link.skipping else transactions.commit())
                runner.release_tag()
            elif link.unsynced:
                await self._line.sync()
            if link.status == IDLE:
                self._line.environment.transaction_boundary(ended=True)
                runner.names.portals.clear()
            await runner.ready()
        except _ERRORS as error:
            if not is_query and not isinstance(error, Refusal):
                runner.release_tag()  # in a batch, Postgres completes the statement before its commit fails
            await self._stop(error, in_query=False)
        self._skipping = transactions.committed_in_unit = self._line.cancelled = False
        self._line.environment.report()
        self._line.client.send(READY_MESSAGE[link.status])

    async def _stop(self, error: Stopped | Refusal | BackendError | SqlError, *, in_query: bool) -> None:
        """Leave the backend as a failed statement would, and give the client its error."""
        runner, transactions = self._runner, self._transactions
        self._extended.discard()
        runner.kept_tag = None
        transaction, refused = transactions.current, isinstance(error, Refusal)
        had_transaction = transaction is not None
        # A tool that sends BEGIN; ...; COMMIT in one call never sends ROLLBACK, and would keep a dead connection.
        if transaction and (not transaction.explicit or (refused and in_query and transactions.begun_in_unit)):
            await transactions.roll_back()
        elif self._link.unsynced or (self._link.status != IDLE and not isinstance(error, Stopped)):
            await transactions.fail(give_way=isinstance(error, Refusal) and error.give_way)
        if (transaction := transactions.current) and self._link.status == FAILED and not transaction.savepoints:
            await runner.gates.ledger.rolled_back(transaction)  # nothing can revive it

        entry = runner.in_hand
        if isinstance(error, Refusal):
            await runner.gates.ledger.refused(error, entry)
            had_transaction |= entry is not None and entry.judged.judgement.facts.control is not None
            fields = self._line.fields("ERROR", error.sqlstate, error.message(self._committed(had_transaction)))
        elif isinstance(error, SqlError):
            message = error.message if error.sqlstate == "42601" else f"interlock: {error.message}"
            position = {"P": str(error.position)} if error.position else {}
            fields = self._line.fields("ERROR", error.sqlstate, message, **position)
        elif isinstance(error, BackendError):
            if entry and error.sqlstate != "57014":  # a tool that tires of a hold cancels it, and that is no failure
                await runner.gates.ledger.failed(entry, error.sqlstate, str(error))
            more = {code: text for code, text in error.fields.items() if code not in "SVCMP"}
            if isinstance(error, ProbeError) and "P" in error.fields:  # any other position is in the proxy's own SQL
                more["P"] = str(int(error.fields["P"]) + runner.offset)
            if runner.errors.may_quote_secrets(entry.judged if entry else None, error.fields.get("t")):
                more.pop("D", None)
            fields = self._line.fields("ERROR", error.sqlstate, str(error), **more)
        else:
            return
        self._line.client.write(backend.ErrorResponse(fields).encode())

    def _committed(self, had_transaction: bool) -> str:
        if self._transactions.committed_in_unit:
            said = _PARTLY_COMMITTED
        else:
            said = "Nothing in this transaction was committed." if had_transaction else "Nothing was committed."
        return f"{said} End it with ROLLBACK." if self._link.status == FAILED else said
