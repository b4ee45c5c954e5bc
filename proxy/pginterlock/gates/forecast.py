"""Judges a transaction by what it is expected to measure, so that COMMIT need not wait for the count.

Most transactions change just the rows that their command tags report. A forecast lists the measurements that would
then be possible. If the rules pass every one, COMMIT is sent behind a query that fails unless the real measurement is
among them. A wrong forecast costs time and nothing else: the transaction is then measured and judged as any other.
"""

import itertools
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from pginterlock.gates.measure import Measured, MeasureGate
from pginterlock.gates.outbox import Waiting
from pginterlock.gates.services import Rulebook
from pginterlock.gates.settings import Principal
from pginterlock.gates.transaction import Transaction
from pginterlock.policy.subject import NO_SPEND, Spend
from pginterlock.radius.backend import Row
from pginterlock.radius.measure import FIRE_DEFERRED, NOT_AS_FORECAST, Leaf, as_forecast_sql, changes_row, changes_sql
from pginterlock.radius.proof import Proof
from pginterlock.upstream.own_queries import OwnQueries

MOST_OUTCOMES = 16
DISTRUST_SECONDS = 600  # after a wrong forecast, which leaves an error in the server's log

_SAVEPOINT = '"interlock:forecast"'
_TRUSTED = 0.0  # in `distrusted`, in place of the time until which it is not

_Ranges = tuple[tuple[Leaf, tuple[int, int]], ...]  # the fewest and the most rows


class Forecast(NamedTuple):
    outcomes: dict[str | None, Measured]  # by the first column of the measuring query
    most: Measured
    sql: str  # fails unless the measurement is among them
    argument: str  # the outcomes, for that
    settled: bool  # the rules pass it whatever the budget and the tables' sizes are
    sized: bool  # a rule needs a table's size
    provable: bool  # it writes, and no extension in the database keeps rows where the counters do not see them


class Condition:
    """The statements that go ahead of a COMMIT on a forecast, and what came of them.

    The forecast lapses in about a second. A statement that waits longer for a lock is judged afresh, by the rules of
    that moment, and cannot commit if the proxy has gone meanwhile.
    """

    RECOVERY = (f"ROLLBACK TO {_SAVEPOINT}", f"RELEASE {_SAVEPOINT}")  # if it is `unmet`
    _BEFORE = ((FIRE_DEFERRED, ()), (f"SAVEPOINT {_SAVEPOINT}", ()))
    _AFTER = (f"RELEASE {_SAVEPOINT}", ())

    def __init__(self, queries: OwnQueries, forecast: Forecast, transaction: Transaction, proof: Proof | None) -> None:
        lapses = str(round(time.monotonic() - transaction.began) + 1)
        count = (
            (proof.sql, (forecast.argument, lapses, proof.stamp))
            if proof
            else (forecast.sql, (forecast.argument, lapses))
        )
        self.batch = queries.fixed(*self._BEFORE, count, self._AFTER)
        self._forecast = forecast

    @property
    def met(self) -> bool:
        return len(self.batch.results) > len(self._BEFORE)

    @property
    def unmet(self) -> bool:
        """It failed on the count, and not on a deferred trigger or a cancel."""
        error = self.batch.error or {}
        return error.get("C") == NOT_AS_FORECAST and len(self.batch.results) == len(self._BEFORE)

    @property
    def proof_lapsed(self) -> bool:
        return self.batch.results[len(self._BEFORE)][0][1] is not None

    @property
    def found(self) -> Measured:
        return self._forecast.outcomes[self.batch.results[len(self._BEFORE)][0][0]]


class Forecasts:
    def __init__(self, rulebook: Rulebook, principal: Principal, measure: MeasureGate) -> None:
        self._rulebook = rulebook
        self._measure = measure
        self._database = rulebook.caches.of((principal.cluster, principal.database))
        self._cache = rulebook.caches.of(principal)

    def ranges(self, transaction: Transaction, unsent: Sequence[Waiting]) -> _Ranges | None:
        """What the transaction will have reported once these calls have run. None if that would say too little."""
        if transaction.reported is None:
            return None
        ranges = {leaf: (rows, rows) for leaf, rows in transaction.reported.items()}
        for _, call, decision, _, _ in unsent:
            plan = call.plan
            if decision.loosened:
                return None
            if plan.leaf:
                low, high = ranges.get(plan.leaf, (0, 0))
                counted = decision.counts[0].rows if decision.counts and decision.counts[0].basis == "counted" else None
                if (rows := plan.most_rows if counted is None else counted) is None:
                    return None
                ranges[plan.leaf] = (low + (counted or 0), high + rows * call.times)
            elif not plan.reports_changes:
                return None
        return tuple(ranges.items())

    def known(self, ranges: _Ranges) -> Forecast | None:
        return self._cache.forecasts.get(ranges)

    async def make(self, ranges: _Ranges, transaction: Transaction) -> Forecast | None:
        """None unless such a transaction has measured as it reported before, and the rules pass it without a budget."""
        leaves, caches, tables = tuple(leaf for leaf, _ in ranges), self._rulebook.caches, self._database.tables
        if self._database.distrusted.get(leaves) != _TRUSTED or any(oid not in tables for oid, _ in leaves):
            return None
        if math.prod(high - low + 1 for _, (low, high) in ranges) > MOST_OUTCOMES:
            return None
        outcomes: dict[str | None, Measured] = {}
        generation = caches.generation
        uncounted = await self._measure.uncounted(transaction)
        for counts in itertools.product(*(range(low, high + 1) for _, (low, high) in ranges)):
            row = changes_row(dict(zip(leaves, counts, strict=True)))
            outcomes[row[0]] = most = await self._measure.interpret(row, transaction, uncounted)
        sized = any(self._measure.wanted_sizes(found, transaction) for found in outcomes.values())
        settled = not (sized or self._rulebook.policy.uses("budget"))
        sql = as_forecast_sql(changes_sql(tuple(uncounted)))
        forecast = Forecast(
            outcomes, most, sql, "".join(map(str, outcomes)), settled, sized, bool(leaves and not uncounted)
        )
        if settled and not self.passes(forecast, transaction, NO_SPEND):
            return None
        if caches.may_keep(generation, self._rulebook.policy.expires):
            return self._cache.forecasts.put(ranges, forecast)
        return None

    def passes(self, forecast: Forecast, transaction: Transaction, budget: Spend) -> bool:
        """Whether no rule matches any outcome. `budget` includes the rows of the largest."""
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
