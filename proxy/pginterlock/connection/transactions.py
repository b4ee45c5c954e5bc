"""Opening, committing and rolling back. Every way to commit passes Measure, here or in brackets.py.

The backend is read-only by default. Only `open`, `_begin` and `alone` lift that, and a routine BEGIN (brackets.py).
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from pginterlock.connection.asker import Batch
from pginterlock.connection.line import Line, Outgoing
from pginterlock.connection.link import FAILED, IDLE
from pginterlock.connection.outcomes import Doubt, Stopped
from pginterlock.connection.watch import Watch
from pginterlock.gates import refusal
from pginterlock.gates.judged import Judged
from pginterlock.gates.path import Gates
from pginterlock.gates.settings import Agent, Settings
from pginterlock.gates.transaction import Transaction
from pginterlock.radius.backend import BackendError, Row
from pginterlock.radius.measure import ZERO_COUNTERS
from pginterlock.record.marker import PREFIX
from pginterlock.sql.facts import Control
from pginterlock.sql.tree import quote
from pginterlock.wire import backend

LIFT, SEAL = "SET TRANSACTION READ WRITE", "SET TRANSACTION READ ONLY"
_MARK = "SELECT pg_catalog.pg_logical_emit_message(true, $1::pg_catalog.text, $2::pg_catalog.text)"
_SAVEPOINT_WORDS = {"savepoint": "SAVEPOINT", "release": "RELEASE SAVEPOINT", "rollback_to": "ROLLBACK TO SAVEPOINT"}
_SAVEPOINT_TAGS = {"savepoint": b"SAVEPOINT", "release": b"RELEASE", "rollback_to": b"ROLLBACK"}


class Transactions:
    def __init__(self, line: Line, gates: Gates, agent: Agent, settings: Settings, ended: Callable[[], None]) -> None:
        self.current: Transaction | None = None
        self.committing: Transaction | None = None  # COMMIT is on its way
        self.begun_in_unit = False  # the open transaction began in the Query that is being handled
        self.committed_in_unit = False
        self.counters_dirty = False
        self._line = line
        self._link = line.link
        self._environment = line.environment
        self._gates = gates
        self.wraps = agent.transactions == "wrap" or settings.observe
        self._limit = settings.limits.prepared_statements
        self._ended = ended

    async def _start_afresh(self) -> None:
        """The lift must come before any snapshot, and even a bare Parse has taken one. Counters must start at zero."""
        if self._link.unsynced:
            await self._line.sync()
        if self.counters_dirty:
            self.counters_dirty = False
            self._line.send(self._line.batch(ZERO_COUNTERS), sync=True)

    def can_begin_at_once(self) -> bool:
        """Whether BEGIN READ WRITE would be all that the client's BEGIN needs."""
        link, environment = self._link, self._environment
        at_rest = self.current is None and not link.requests and not link.unsynced and not self.counters_dirty
        return at_rest and environment.backstop and environment.may_write

    def opened(self, *, explicit: bool, writable: bool, routine: bool = False) -> None:
        self.current = Transaction(explicit, writable, measured=writable, routine=routine)
        self.begun_in_unit = True
        self._gates.text.snapshot_may_be_old = True

    async def open(self, *, explicit: bool = False, characteristics: str = "", writable: bool | None = None) -> None:
        """Begin a transaction that the client did not ask for in so many words."""
        await self._start_afresh()
        writable = self._environment.may_write if writable is None else writable
        mode = "" if not self._environment.backstop and not explicit else "READ WRITE" if writable else "READ ONLY"
        await self._line.finish(self._line.batch(f"BEGIN {characteristics} {mode}"), sync=True)
        self.opened(explicit=explicit, writable=writable)

    async def control(self, judged: Judged, outgoing: Outgoing, watch: Watch) -> None:
        transaction, control = self.current, judged.judgement.facts.control
        assert control
        if control.action == "begin":
            await self._begin(control, outgoing, watch)
        elif transaction is None:
            await self._line.deliver(outgoing, watch)  # Postgres warns or fails, as it should
        elif control.action in _SAVEPOINT_WORDS:
            await self._savepoint(transaction, control, outgoing, watch)
            if control.action == "rollback_to":
                transaction.transcript.rolled_back(judged, transaction.saved_at[-1])
        elif control.action == "set_transaction":
            await self._line.deliver(outgoing, watch)
            self.set_read_only(control.read_only)
        else:
            await self._end(transaction, control, outgoing, watch)

    def set_read_only(self, read_only: bool | None) -> None:
        if (transaction := self.current) and read_only is not None:
            transaction.measured |= not read_only
            if not transaction.savepoints:  # within one, the change ends with it
                transaction.writable = not read_only

    async def _begin(self, control: Control, outgoing: Outgoing, watch: Watch) -> None:
        if transaction := self.current:
            watch.hide_notice = None if transaction.explicit else b"25001"
            await self._line.deliver(outgoing, watch)
            transaction.second_begin = transaction.explicit
            transaction.explicit = True
            self.set_read_only(control.read_only)
            return
        await self._start_afresh()
        writable = self._environment.may_write if control.read_only is None else not control.read_only
        lifts = writable and control.read_only is None and self._environment.backstop
        lift = self._line.batch(LIFT, notices=False) if lifts else None
        await self.begun(self._line.deliver(outgoing, watch, after=lift), writable=writable)

    async def begun(self, answer: Awaitable[None], *, writable: bool) -> None:
        try:
            await answer
        finally:
            if self._link.status != IDLE:
                self.opened(explicit=True, writable=writable)

    async def _savepoint(self, transaction: Transaction, control: Control, outgoing: Outgoing, watch: Watch) -> None:
        savepoints, name = transaction.savepoints, control.savepoint or ""
        if not transaction.explicit:
            raise _outside_block(_SAVEPOINT_WORDS[control.action])
        if control.action == "savepoint" and len(savepoints) >= self._limit:
            advice = "Release the savepoints that you no longer need."
            raise refusal.over_limit(f"{self._limit:,} savepoints are open", "limits.prepared_statements", advice)
        await self._line.deliver(outgoing, watch)
        if watch.command != _SAVEPOINT_TAGS[control.action] or (
            control.action != "savepoint" and name not in savepoints
        ):
            raise Doubt("lost track of the transaction's savepoints")
        if control.action == "savepoint":
            savepoints.append(name)
            transaction.saved_at.append(len(transaction.transcript))
            return
        latest = len(savepoints) - 1 - savepoints[::-1].index(name)
        del savepoints[latest + (control.action == "rollback_to") :]
        del transaction.saved_at[len(savepoints) :]
        if control.action == "rollback_to":
            self._environment.transaction_boundary(ended=False)
            self._gates.text.rolled_back_to_savepoint()

    async def _end(self, transaction: Transaction, control: Control, outgoing: Outgoing, watch: Watch) -> None:
        if not transaction.explicit:
            if control.chain:
                raise _outside_block(f"{control.action.upper()} AND CHAIN")
            fields = self._line.fields("WARNING", "25P01", "there is no transaction in progress")
            self._line.client.write(backend.NoticeResponse(fields).encode())
        writable = transaction.writable
        if self._link.status == FAILED and not transaction.savepoints:
            writable = self._environment.may_write  # aborting has reset what BEGIN asked for
        if control.action == "rollback" or self._link.status == FAILED:
            await self._line.deliver(outgoing, watch)
            if watch.command != b"ROLLBACK":
                raise Doubt("lost track of the transaction")
            await self._closed(committed=False)
        else:
            await self.commit(outgoing, watch)
        if self._link.status != IDLE:
            if not control.chain:
                raise Doubt("the transaction did not end")
            await self._restart_chained(writable=writable)

    async def _restart_chained(self, *, writable: bool) -> None:
        """AND CHAIN has begun a transaction that is still sealed and has the old counters. Swap it for a fresh one."""
        asked = await self._line.ask_all("SHOW transaction_isolation", "SHOW transaction_deferrable", "ROLLBACK")
        isolation, deferrable = asked[0][0][0], asked[1][0][0]
        if self._environment.unsettled:
            await self._environment.settle(self._line)
            self._gates.text.forget_scope()
        characteristics = f"ISOLATION LEVEL {isolation} {'DEFERRABLE' if deferrable == 'on' else 'NOT DEFERRABLE'}"
        await self.open(explicit=True, characteristics=characteristics, writable=writable)

    async def commit(
        self,
        outgoing: Outgoing | None = None,
        watch: Watch | None = None,
        *,
        counted: Batch | None = None,
        sealed: Batch | None = None,
    ) -> None:
        """With the client's COMMIT, or else one of the proxy's. If it fails, the transaction is rolled back.

        A routine commit may have come part of the way: it has `counted`, or has also `sealed` and sent the COMMIT.
        """
        transaction = self.current
        assert transaction
        try:
            if sealed and outgoing and watch:
                await self._line.conclude(outgoing, watch, sealed, None)
            else:
                await self._send_commit(transaction, outgoing, watch, counted)
        except (refusal.Refusal, BackendError, Stopped):
            unsent = outgoing.messages[:-1] if outgoing and self.committing is None else None
            self.committing = None
            await self.roll_back()
            if unsent and watch:
                await self._line.deliver(Outgoing(unsent, simple=False), watch)  # only its Execute fails
            raise
        self.committed_in_unit |= transaction.record_id is not None
        await self._closed(committed=True)

    async def _send_commit(
        self, transaction: Transaction, outgoing: Outgoing | None, watch: Watch | None, counted: Batch | None
    ) -> None:
        if counted:
            counted.check()
        seal = await self._measure(transaction, counted.results[-1][0] if counted else None)
        self._line.check_cancelled()
        self.committing = transaction
        if outgoing and watch:
            await self._line.deliver(outgoing, watch, before=seal)
        else:
            seal = seal or self._line.batch()
            self._line.add(seal, "COMMIT")
            await self._line.finish(seal, sync=True)

    async def _measure(self, transaction: Transaction, changes: Row | None) -> Batch | None:
        """Pass the measure gate. Returns what must run between the count and COMMIT."""
        backstop = self._environment.backstop
        if backstop and transaction.second_begin and not transaction.statements and not transaction.transcript.reads:
            raise refusal.empty_transaction()
        if not transaction.measured or self._environment.standby:
            return None
        await self._gates.measure.clear(transaction, changes, may_write=transaction.explicit or self.wraps)
        seal = self._line.batch()
        if marker := await self._gates.ledger.mark(transaction, self._line):
            self._line.add(seal, _MARK, (PREFIX, marker))
        if backstop:
            # A holdable cursor or a re-deferred trigger runs during COMMIT, after the count. Read-only stops it from
            # writing, but a subtransaction would undo that setting as it ends, so none may be open.
            for name in [name for name in transaction.savepoints if name == transaction.savepoints[0]]:
                self._line.add(seal, f"RELEASE {quote(name)}", keep=False)
            self._line.add(seal, SEAL)
        return seal

    async def roll_back(self) -> None:
        """The whole transaction, whatever state it is in."""
        try:
            if self._link.unsynced:
                await self._line.fail()
            if self._link.status != IDLE:
                self._line.forget()
                line = self._line
                await line.despite_cancel(lambda: line.finish(line.batch("ROLLBACK", notices=False), sync=True))
        except BackendError as error:
            raise Doubt("could not roll back") from error
        await self._closed(committed=False)

    def leave(self) -> None:
        """The backend is no longer in the transaction."""
        self.current = self.committing = None
        self.begun_in_unit = False
        self._environment.transaction_boundary(ended=True)
        self._gates.text.transaction_ended()
        self._ended()

    async def _closed(self, *, committed: bool) -> None:
        transaction = self.current
        self.leave()
        if transaction is None:
            return
        if committed:
            await self._gates.ledger.committed(transaction)  # Measure has had its counters zeroed
        else:
            self.counters_dirty |= transaction.measured
            await self._gates.ledger.rolled_back(transaction)

    async def fail(self, *, give_way: bool) -> None:
        """Leave the backend as an error of its own would."""
        if self.current is None and self._link.status != IDLE:
            await self.roll_back()  # a probe's own transaction, cut short
        if self.current and give_way:
            # The client still believes that it is in a transaction, and must not find itself in autocommit.
            await self.roll_back()
            await self.open(explicit=True)
        await self._line.fail()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Around a statement that cannot run in a transaction."""
        lifts = self._environment.backstop and self._environment.may_write
        if self._link.unsynced:
            await self._line.sync()
        self.counters_dirty = True
        try:
            if lifts:
                await self._line.ask("SET default_transaction_read_only = off")
            yield
        finally:
            self._environment.unsettled |= lifts  # which puts the default back before anything else runs


def _outside_block(words: str) -> BackendError:
    """The proxy's own transaction must not make this work where a direct connection would refuse it."""
    return BackendError({"C": "25P01", "M": f"{words} can only be used in transaction blocks"})
