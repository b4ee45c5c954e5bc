"""Calls that have passed the gates and have not been sent yet.

A client expects no answer before the end of its Query, or its Flush or Sync. Until then the statements that need no
answer of their own wait here, so that they cost one round trip between them, along with their BEGIN and COMMIT.
"""

from bisect import bisect_right
from collections.abc import Awaitable, Callable

from pginterlock.gates.call import Call, CallFailed
from pginterlock.gates.decision import Approval, Decision
from pginterlock.gates.outcome import Outcome
from pginterlock.gates.plan import Plan
from pginterlock.gates.transaction import Transaction
from pginterlock.holds.retry_guard import drops_a_column
from pginterlock.policy.verdict import Verdict
from pginterlock.radius.backend import BackendError
from pginterlock.upstream import packet
from pginterlock.upstream.backend import Backend
from pginterlock.upstream.own_queries import QueryBatch
from pginterlock.upstream.packet import Part
from pginterlock.upstream.payload import StatementFailed

MOST_CALLS = 1000
MOST_BYTES = 1024 * 1024
# `flush` masks text that is near a secret, on the event loop. Each character of it counts as this many bytes.
_MASKING = 256


Send = Callable[[Backend, list[Part], bool], Awaitable[int]]

# With its place in the packet. The transaction is None outside one, and for BEGIN.
Waiting = tuple[int, Call, Decision, Approval, Transaction | None]


class Outbox:
    def __init__(self, backend: Backend, outcome: Outcome) -> None:
        self.parts: list[Part] = []
        self.calls: list[Waiting] = []
        self._backend = backend
        self._outcome = outcome
        self._not_in_metrics: list[int] = []  # the parts of calls that count only if Postgres reaches them
        self.size = 0  # in bytes
        self._sending = False  # through a `send` that has questions of its own, each of which would flush again

    def count(self, verdict: Verdict) -> None:
        """Put the next statement in the metrics. One that comes behind others counts only if none of them fails."""
        if self.calls and not verdict.matches:
            self._not_in_metrics.append(len(self.parts))
        else:
            self._outcome.count(verdict)

    def add(self, call: Call, decision: Decision, approval: Approval, transaction: Transaction | None) -> None:
        if call.plan.near_secrets and call.plan.writes and not (self.calls and self.calls[-1][1].text == call.text):
            self.size += _MASKING * len(call.text)
        self.calls.append((len(self.parts), call, decision, approval, transaction))
        self.parts.append(call.payload)
        self.size += len(call.payload.data)

    @property
    def unsent(self) -> list[Call]:
        return [call for _, call, *_ in self.calls]

    def may_be_widened_by(self, plan: Plan) -> bool:
        """The retry guard must first hear how a write with more in its filter went."""
        filters = [each for each in plan.filters if each.columns is not None] if plan.may_widen else []
        if not filters:
            return False
        waiting = {earlier for call in self.unsent for earlier in call.plan.filters}
        return any(
            earlier.table == later.table and drops_a_column(later, earlier) for later in filters for earlier in waiting
        )

    @property
    def full(self) -> bool:
        return self.size >= MOST_BYTES or len(self.calls) >= MOST_CALLS

    def add_own(self, batch: QueryBatch) -> None:
        self.parts.append(batch)

    def clear(self) -> None:
        self.parts, self.calls, self._not_in_metrics, self.size = [], [], [], 0

    async def flush(self, *then: Part, sync: bool = True, send: Send = packet.send) -> None:
        """Send all that waits, with `then` behind it, and note how each call ended.

        Raises if something that waited has failed. The caller must check the parts of `then` itself.
        """
        parts, calls, not_in_metrics, outcome = self.parts, self.calls, self._not_in_metrics, self._outcome
        if self._sending or not (parts or then):
            return
        self._sending = send is not packet.send
        try:
            succeeded = await send(self._backend, [*parts, *then], sync)
        except BackendError:
            self.clear()
            raise
        finally:
            self._sending = False
        self.clear()
        if not_in_metrics:
            outcome.count_allowed(bisect_right(not_in_metrics, succeeded))
        for part, call, decision, approval, transaction in calls:
            if part > succeeded:
                break
            result, sent = call.payload.result, call.times
            if part < succeeded or sent > 1:
                reported = call.ran()
                if sent > 1:
                    outcome.count_allowed(min(call.times, sent - 1))  # the first was counted when it was judged
                if call.times and call.plan.filters:
                    for rows in reported:
                        outcome.wrote(call, rows or 0)
                if call.times and transaction:
                    transaction.ran(call, decision, approval.ticket is not None)
            if part == succeeded:
                await outcome.postgres_refused(call, decision, approval, alone=transaction is None)
                raise CallFailed(StatementFailed(result), call)
        if succeeded < len(parts):
            parts[succeeded].check()
