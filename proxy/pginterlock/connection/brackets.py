"""BEGIN and COMMIT with no task switch, around a transaction of nothing but known reads and routine writes.

The backend is sent what `Transactions` would send it. At the first answer that is not the usual one, or a measurement
that the gate cannot pass at once, `Transactions` takes over where this has got to.
"""

import time
from functools import lru_cache, partial

from pginterlock.connection.asker import Batch, row_in
from pginterlock.connection.line import Outgoing
from pginterlock.connection.link import IDLE, IN_BLOCK, READY_MESSAGE, SYNC_MESSAGE
from pginterlock.connection.outcomes import Doubt
from pginterlock.connection.runner import Runner
from pginterlock.connection.transactions import LIFT, SEAL
from pginterlock.connection.unit import Unit, acknowledged, as_judged, as_outgoing, complete
from pginterlock.connection.watch import Watch
from pginterlock.gates.judged import Judged, Judgement, bare
from pginterlock.gates.transcript import Entry
from pginterlock.radius.backend import NO_VALUES, Row
from pginterlock.radius.measure import CHANGES, FIRE_DEFERRED
from pginterlock.wire import frontend
from pginterlock.wire.framing import HEADER

_BEGIN = frontend.Query(b"BEGIN READ WRITE").encode()
_BOUND, _CLOSED = acknowledged(b"B"), acknowledged(b"C")
_SET = _BOUND + complete(b"SET") + _CLOSED
_BEGUN = complete(b"BEGIN") + READY_MESSAGE[IN_BLOCK]
_BEGUN_AND_LIFTED = complete(b"BEGIN") + _SET + READY_MESSAGE[IN_BLOCK]
_COMMITTED = complete(b"COMMIT") + READY_MESSAGE[IDLE]
_BEFORE_ROW = _BOUND + complete(b"SET CONSTRAINTS") + _CLOSED + _BOUND
_AFTER_ROW = complete(b"SELECT 1") + _CLOSED + READY_MESSAGE[IN_BLOCK]
_LONGEST_COUNT = 2000  # bytes


@lru_cache(maxsize=1024)
def _changes_in(answer: bytes) -> Row | None:
    """The row of CHANGES, if the answer holds nothing else that matters."""
    row = answer[len(_BEFORE_ROW) : -len(_AFTER_ROW)]
    usual = answer == _BEFORE_ROW + row + _AFTER_ROW and row[:5] == HEADER.pack(ord("D"), max(len(row) - 1, 0))
    return row_in(row, "ascii") if usual else None


class Brackets:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._line = runner.line
        self._link = runner.line.link
        self._client = runner.line.client
        self._gates = runner.gates
        self._transactions = runner.transactions
        self._can_commit = not runner.guard.record.marking
        self._sent: tuple[bytes, bytes, Judgement] | None = None
        self._unit: Unit | None = None
        self._seal = b""
        self._started = 0.0

    def send(self, data: bytes, raw: bytes, judgement: Judgement, unit: Unit | None) -> bool:
        """`data` is a Query, or all of `unit`. False if anything stands in the way."""
        control, transaction, line = judgement.facts.control, self._transactions.current, self._line
        assert control
        if control.action == "begin":
            lift = line.prepared(LIFT) if unit else b""
            if lift is None or not self._transactions.can_begin_at_once():
                return False
            self._link.expect(b"".join([*unit.parts, lift, SYNC_MESSAGE]) if unit else _BEGIN, self._begun)
        else:
            if not (transaction and transaction.routine and self._can_commit and self._link.status == IN_BLOCK):
                return False
            fire, count, seal = line.prepared(FIRE_DEFERRED), line.prepared(CHANGES), line.prepared(SEAL)
            if not (fire and count and seal):
                return False
            self._link.expect(fire + count + SYNC_MESSAGE, self._counted)
            self._seal, self._started = seal, time.perf_counter()
        self._runner.routine_busy = True
        self._sent, self._unit = (data, raw, judgement), unit
        self._gates.ledger.count(judgement.verdict)
        return True

    def _begun(self, answer: bytes) -> bool:
        unit = self._unit
        if answer != (unit.answer + _BEGUN_AND_LIFTED if unit else _BEGUN):
            return self._hand_over_begin()
        self._client.send(unit.answer + _BEGUN if unit else answer)
        if unit:
            unit.accepted()
        self._link.status = IN_BLOCK
        self._runner.routine_done()
        self._transactions.opened(explicit=True, writable=True, routine=True)
        return True

    def _counted(self, answer: bytes) -> bool:
        transaction = self._transactions.current
        assert transaction and self._sent
        changes = _changes_in(answer) if len(answer) <= _LONGEST_COUNT else None
        # A session that is closing has no coroutine left, and must not commit behind its back.
        if (
            not changes
            or self._client.gone
            or self._line.cancelled
            or not self._gates.measure.clear_routine(transaction, changes, self._started)
        ):
            counted = self._line.batch()
            self._link.requests.extend(counted.requests(sync=True))
            self._runner.hand_over(partial(self._commit, *self._in_hand(), counted=counted))
            return False
        self._link.expect(self._seal + self._sent[0], self._committed)
        self._transactions.committing = transaction
        self._gates.ledger.name(transaction)
        return True

    def _committed(self, answer: bytes) -> bool:
        transaction, unit = self._transactions.committing, self._unit
        assert transaction
        usual = unit.answer + _COMMITTED if unit else _COMMITTED
        if answer != _SET + usual:
            judged, outgoing, watch = self._in_hand()
            sealed = self._line.batch()
            sealed.closes = 1
            self._link.requests.extend(outgoing.requests(watch, sealed, None))
            self._runner.hand_over(partial(self._commit, judged, outgoing, watch, sealed=sealed))
            return False
        self._client.send(usual)
        if unit:
            unit.accepted()
        self._link.status = IDLE
        self._runner.routine_done()
        self._transactions.leave()
        self._gates.ledger.enter(transaction)
        return True

    def _in_hand(self) -> tuple[Judged, Outgoing, Watch]:
        """The statement, as the coroutine would have had it."""
        assert self._sent
        data, raw, judgement = self._sent
        judged = as_judged(bare(raw.decode(self._line.environment.codec)), judgement)
        return judged, as_outgoing(data, self._unit), Watch(partial(self._runner.errors.amend, judged, 0))

    def _hand_over_begin(self) -> bool:
        _, outgoing, watch = self._in_hand()
        lift = self._line.batch(notices=False) if self._unit else None
        self._link.requests.extend(outgoing.requests(watch, None, lift))
        self._runner.hand_over(
            lambda: self._transactions.begun(self._line.conclude(outgoing, watch, None, lift), writable=True)
        )
        return False

    async def _commit(self, judged: Judged, outgoing: Outgoing, watch: Watch, **so_far: Batch) -> None:
        self._runner.in_hand = Entry(judged, NO_VALUES)
        await self._runner.control(judged, self._transactions.commit(outgoing, watch, **so_far))
        if self._link.status != IDLE:
            raise Doubt("the transaction did not end")
