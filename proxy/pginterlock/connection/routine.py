"""BEGIN and routine writes, sent at once like known reads.

A write is routine when an earlier one of its shape passed Text with no match, and a unique key or a plain VALUES list
bounds it below every rule. Nothing about it needs waiting for, and Measure still judges it at COMMIT.
"""

from pginterlock.connection.link import IN_BLOCK, Request
from pginterlock.connection.runner import Runner
from pginterlock.connection.simple import bound_values
from pginterlock.connection.watch import rows_in
from pginterlock.gates.judged import Judged, Judgement, bare
from pginterlock.gates.transaction import Transaction
from pginterlock.gates.transcript import Entry
from pginterlock.radius.backend import NO_VALUES
from pginterlock.sql.facts import Statement
from pginterlock.wire import backend, frontend

_QUERY, _BIND, _DESCRIBE, _EXECUTE, _SYNC = b"QBDES"
_COMPLETE, _ERROR, _READY = b"CEZ"
_BEGIN = frontend.Query(b"BEGIN READ WRITE").encode()


class Routine:
    """One at a time. It is also the `Reply` to the one that is on its way."""

    passes_rows = True

    def __init__(self, runner: Runner) -> None:
        self.busy = False
        self._runner = runner
        self._link = runner.line.link
        self._environment = runner.line.environment
        self._gates = runner.gates
        self._transactions = runner.transactions
        self._write: tuple[Entry, Transaction] | None = None
        self._query = (Request(_QUERY, self),)
        self._execute = (Request(_EXECUTE, self), Request(_SYNC, self))

    def query(self, message: bytes, raw: bytes, judgement: Judgement) -> bool:
        """Send it, if nothing stands in the way."""
        if judgement.facts.control:
            if not self._transactions.can_begin_at_once():
                return False
            self._gates.ledger.count(judgement.verdict)
            self._write, message = None, _BEGIN
        elif not self._admit(judgement, raw, None):
            return False
        self.busy = True
        self._link.send(message, self._query, synced=True)
        return True

    def batch(
        self, messages: list[bytes], raw: bytes, types: tuple[int, ...], judgement: Judgement, parse: Request | None
    ) -> bool:
        """The same for [Parse], Bind, [Describe], Execute, Sync."""
        bind = frontend.decode(_BIND, messages[parse is not None][5:])
        assert isinstance(bind, frontend.Bind)
        if judgement.facts.control or not self._admit(judgement, raw, (types, bind)):
            return False
        requests = [Request(parse.kind, self, parse.accepted)] if parse else []
        requests.append(Request(_BIND, self, self.forget_portal))
        requests += [Request(_DESCRIBE, self)] * (messages[-3][0] == _DESCRIBE)
        self.busy = True
        self._link.send(b"".join(messages), (*requests, *self._execute), synced=True)
        return True

    def forget_portal(self) -> None:
        self._runner.names.portals.pop(b"", None)

    def _admit(self, judgement: Judgement, raw: bytes, bind: tuple[tuple[int, ...], frontend.Bind] | None) -> bool:
        transaction, link = self._transactions.current, self._link
        if transaction is None or link.requests or link.unsynced or link.status != IN_BLOCK:
            return False
        if not self._environment.counting or not self._gates.admit_routine(judgement, transaction):
            return False
        judged = Judged(Statement(bare(raw.decode(self._environment.codec)), 0, judgement.facts), judgement)
        bound = bound_values(bind[0], bind[1].formats, bind[1].values) if bind else NO_VALUES
        self._write = Entry(judged, bound), transaction
        return True

    def take(self, kind: int, message: bytes) -> bytes | None:
        if kind == _READY:
            self.busy = False
            if self._runner.failed_routine:
                self._runner.line.client.wake()
                return None  # the session sends one when the retry guard is armed
            if self._write is None and message[5] == IN_BLOCK:
                self._transactions.opened(explicit=True, writable=True)
        elif self._write is None:
            pass
        elif kind == _COMPLETE:
            (judged, bound, _), transaction = self._write
            self._gates.ran_routine(Entry(judged, bound, rows_in(message)), transaction)
        elif kind == _ERROR:
            error = backend.decode(kind, message[5:])
            assert isinstance(error, backend.ErrorResponse)
            self._runner.failed_routine = self._write[0], error.fields
            return self._runner.errors.amend_relayed(message, self._write[0].judged)
        return message
