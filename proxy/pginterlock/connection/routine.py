"""Routine writes, sent at once like known reads.

A write is routine when an earlier one of its shape passed Text with no match, and a unique key or a plain VALUES list
bounds it below every rule. Nothing about it needs waiting for, and Measure still judges it at COMMIT.
"""

from functools import partial

from pginterlock.connection.link import IN_BLOCK, READY_MESSAGE
from pginterlock.connection.outcomes import Stopped
from pginterlock.connection.runner import Runner
from pginterlock.connection.simple import bound_values
from pginterlock.connection.unit import BIND, Unit, acknowledged, as_judged, as_outgoing, complete
from pginterlock.connection.watch import rows_in
from pginterlock.gates.admission import Admission
from pginterlock.gates.judged import Judgement, bare
from pginterlock.gates.transaction import Transaction
from pginterlock.gates.transcript import Entry
from pginterlock.radius.backend import NO_VALUES
from pginterlock.wire import backend, frontend

_COMPLETE, _ERROR, _NOTICE, _READY = b"CENZ"
# The whole answer to most, and the rows that it reports.
_USUAL = {
    before + complete(b"%b %d" % (command, rows)) + READY_MESSAGE[IN_BLOCK]: rows
    for before in map(acknowledged, (b"", b"B", b"BD", b"PB", b"PBD"))
    for command in (b"UPDATE", b"DELETE", b"INSERT 0")
    for rows in range(4)
}


def _entry(judgement: Judgement, text: str, unit: Unit | None, rows: int | None) -> Entry:
    bound = NO_VALUES
    if unit:
        bind = frontend.decode(BIND, unit.bind[5:])
        assert isinstance(bind, frontend.Bind)
        bound = bound_values(unit.types, bind.formats, bind.values)
    return Entry(as_judged(text, judgement), bound, rows)


class Routine:
    """One at a time. It is also the `Reply` to the one that is on its way."""

    passes_rows = True

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._link = runner.line.link
        self._client = runner.line.client
        self._environment = runner.line.environment
        self._gates = runner.gates
        self._transactions = runner.transactions
        self._write: tuple[Transaction, Judgement, str, Unit | None, int] | None = None

    def send(self, data: bytes, raw: bytes, judgement: Judgement, unit: Unit | None) -> bool:
        """`data` is a Query, or all of `unit`. False if anything stands in the way."""
        transaction, link = self._transactions.current, self._link
        if transaction is None or link.status != IN_BLOCK or not self._environment.counting:
            return False
        if not self._gates.admit_routine(judgement, transaction):
            return False
        self._runner.routine_busy = True
        link.expect(data, partial(self._glance, data, unit))
        self._write = transaction, judgement, bare(raw.decode(self._environment.codec)), unit, len(data) + len(raw)
        return True

    def _glance(self, sent: bytes, unit: Unit | None, answer: bytes) -> bool:
        rows = _USUAL.get(answer) if len(answer) < 64 else None
        if rows is None:
            self._link.requests.extend(as_outgoing(sent, unit).requests(self, None, None))
            return False
        self._client.send(answer)
        self._runner.routine_done()
        if unit:
            unit.accepted()
        self._ran(rows)
        return True

    def _ran(self, rows: int | None) -> None:
        assert self._write
        transaction, judgement, text, unit, size = self._write
        self._write = None
        self._gates.ledger.wrote(judgement, text, rows or 0)
        transaction.transcript.add_later(partial(_entry, judgement, text, unit, rows), size)
        transaction.unapproved = True

    def take(self, kind: int, message: bytes) -> bytes | None:
        runner = self._runner
        if kind == _READY:
            if runner.unfinished:
                return None  # the session sends one when the retry guard is armed
            runner.routine_done()
        elif kind == _COMPLETE:
            self._ran(rows_in(message))
        elif kind == _NOTICE and self._write:
            _, judgement, text, *_ = self._write
            return runner.errors.amend_relayed(message, as_judged(text, judgement))
        elif kind == _ERROR:
            error = backend.decode(kind, message[5:])
            assert isinstance(error, backend.ErrorResponse)
            if self._write is None:
                return runner.errors.amend_relayed(message)
            _, judgement, text, unit, _ = self._write
            runner.hand_over(partial(self._failed, partial(_entry, judgement, text, unit, None), Stopped(error.fields)))
            self._write = None
            return runner.errors.amend_relayed(message, as_judged(text, judgement))
        return message

    async def _failed(self, make: partial[Entry], error: Stopped) -> None:
        entry = make()
        admission = Admission(entry, entry.judged.judgement.verdict)
        await self._gates.failed(admission, error.sqlstate, error.message, self._transactions.current)
        raise error
