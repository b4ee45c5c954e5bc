"""Judges a transaction by what it is expected to measure, so that COMMIT need not wait for the count.

Most transactions change just the rows that their command tags report. A forecast lists the measurements that would
then be possible. If the rules pass every one, COMMIT is sent behind a query that fails unless the real measurement is
among them. A wrong forecast costs time and nothing else: the transaction is then measured and judged as any other.
"""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from pginterlock.gates.call import Call
from pginterlock.gates.commit_entry import Unsent
from pginterlock.gates.measure import Measured, MeasureGate
from pginterlock.gates.outbox import Waiting
from pginterlock.gates.services import Rulebook
from pginterlock.gates.settings import Principal
from pginterlock.gates.transaction import Transaction
from pginterlock.policy.subject import Spend
from pginterlock.radius.backend import Row
from pginterlock.radius.measure import Leaf, as_forecast_sql, changes_row, changes_sql

MOST_OUTCOMES = 16
DISTRUST_SECONDS = 600  # after a wrong forecast, which leaves an error in the server's log

_TRUSTED = 0.0  # in `distrusted`, in place of the time until which it is not

# The fewest and the most rows: of what has been reported so far, and then of each write that is still to be sent.
Ranges = tuple[tuple[Leaf, int, int], ...]


@dataclass(slots=True)
class Forecast:
    outcomes: dict[str | None, Measured]  # by the first column of the measuring query
    most: Measured
    sql: str  # fails unless the measurement is among them
    argument: str  # the outcomes, for that
    sized: bool  # a rule needs a table's size
    provable: bool  # it writes, and no extension in the database keeps rows where the counters do not see them
    # The totals of the agent's two budgets with which the rules are known to pass it.
    passes_with: tuple[range, ...] = (range(0), range(0))


def expect(transaction: Transaction, waiting: Sequence[Waiting]) -> tuple[Ranges, Unsent] | None:
    """What the transaction will have reported once these calls have run. None if that would say too little."""
    if transaction.reported is None:
        return None
    ranges: Ranges = ()
    for leaf, reported in transaction.reported.items():
        ranges += ((leaf, reported, reported),)
    unsent: list[tuple[Call, int | None]] = []
    for _, call, decision, _, within in waiting:
        plan, counts = call.plan, decision.counts
        counted = counts[0].rows if counts and counts[0].basis == "counted" else None
        rows = plan.most_rows if counted is None else counted
        if decision.loosened or (rows is None if plan.leaf else not plan.reports_changes):
            return None
        if plan.leaf:
            ranges += ((plan.leaf, counted or 0, (rows or 0) * call.times),)
            if call.times > MOST_OUTCOMES or len(unsent) > MOST_OUTCOMES:
                return None
        if within and not plan.plain:
            for one in call.each():
                unsent.append((one, rows))
    return ranges, unsent


class Forecasts:
    def __init__(self, rulebook: Rulebook, principal: Principal, measure: MeasureGate) -> None:
        self._rulebook = rulebook
        self._measure = measure
        self._database = rulebook.caches.of((principal.cluster, principal.database))
        self.known = rulebook.caches.of(principal).forecasts

    async def make(self, ranges: Ranges, transaction: Transaction) -> Forecast | None:
        """None unless such a transaction has measured as it reported before."""
        totals: dict[Leaf, range] = {}
        for leaf, fewest, highest in ranges:
            before = totals.get(leaf, range(1))
            totals[leaf] = range(before.start + fewest, before.stop + highest)
        leaves, caches, tables = tuple(totals), self._rulebook.caches, self._database.tables
        if self._database.distrusted.get(leaves) != _TRUSTED or any(oid not in tables for oid, _ in leaves):
            return None
        if math.prod(map(len, totals.values())) > MOST_OUTCOMES:
            return None
        outcomes: dict[str | None, Measured] = {}
        generation = caches.generation
        uncounted = await self._measure.uncounted(transaction)
        for counts in itertools.product(*totals.values()):
            row = changes_row(dict(zip(leaves, counts, strict=True)))
            outcomes[row[0]] = most = await self._measure.interpret(row, transaction, uncounted)
        if not caches.may_keep(generation, self._rulebook.policy.expires):
            return None
        forecast = Forecast(
            outcomes,
            most,
            sql=as_forecast_sql(changes_sql(tuple(uncounted))),
            argument="".join(map(str, outcomes)),
            sized=any(self._measure.wanted_sizes(found, transaction) for found in outcomes.values()),
            provable=bool(leaves and not uncounted),
        )
        return self.known.put(ranges, forecast)

    def passes(self, forecast: Forecast, transaction: Transaction, budget: Spend) -> bool:
        """Whether no rule matches any outcome. `budget` includes the rows of the largest."""
        if budget.rows in forecast.passes_with[0] and budget.inserted in forecast.passes_with[1]:
            return True
        most, measure = forecast.most.spend, self._measure
        for outcome in forecast.outcomes.values():
            found = measure.with_known_sizes(outcome, transaction) if forecast.sized else outcome
            if found is None:
                return False
            if found.counts:
                rows, inserted = found.spend
                spent = Spend(
                    budget.rows and rows and budget.rows - most.rows + rows,
                    budget.inserted and inserted and budget.inserted - most.inserted + inserted,
                )
                if measure.judge(found, transaction, spent).verdict.matches:
                    return False
        if not forecast.sized:
            kinds = zip(self._rulebook.policy.budget, budget, most, strict=True)
            forecast.passes_with = tuple(each.alike(total, rows) if rows else range(1) for each, total, rows in kinds)
        return True

    def learn(self, transaction: Transaction, row: Row) -> None:
        """Note whether a transaction that was measured in full had changed just what it reported."""
        if transaction.reported is None:
            return
        leaves, distrusted, now = tuple(transaction.reported), self._database.distrusted, time.monotonic()
        if row != changes_row(transaction.reported):
            if distrusted.get(leaves) == _TRUSTED:
                self._rulebook.caches.forget_forecasts()
            distrusted.put(leaves, now + DISTRUST_SECONDS)
        elif distrusted.get(leaves, _TRUSTED) < now:
            distrusted.put(leaves, _TRUSTED)
