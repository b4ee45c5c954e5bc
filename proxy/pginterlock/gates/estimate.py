"""The estimate gate: what will this one statement change, with these values?"""

import time
from collections.abc import Mapping, Sequence

from pginterlock.gates.call import Call
from pginterlock.gates.ceilings import beyond
from pginterlock.gates.decision import Decision
from pginterlock.gates.plan import Plan
from pginterlock.gates.services import Rulebook
from pginterlock.gates.settings import Principal
from pginterlock.holds.retry_store import Filter
from pginterlock.policy.script import judge_changes
from pginterlock.policy.subject import Change
from pginterlock.policy.verdict import Action, Verdict
from pginterlock.radius.backend import Queries
from pginterlock.radius.count import confirm
from pginterlock.radius.estimate import Estimate, explain
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.measure import OPERATIONS, changes_in
from pginterlock.sql.facts import Effect
from pginterlock.sql.parser import LARGE_TEXT

# In the planner's units: more than an index probe, and little enough to be worth doing twice.
SCAN_COST = (30, 50_000)
_LOSE_OR_ADD_ROWS = (*OPERATIONS, "truncate")


class EstimateGate:
    """With `thorough` it always counts, and always reports why a statement could not be planned."""

    def __init__(self, rulebook: Rulebook, principal: Principal, queries: Queries, *, thorough: bool = False) -> None:
        self._rulebook = rulebook
        self._who = (principal.agent, principal.database)
        self._queries = queries
        self._thorough = thorough

    async def judge(self, call: Call, loosened: Mapping[str, Filter]) -> Decision:
        """`loosened`: see Decision."""
        plan, started, timeout = call.plan, time.perf_counter(), self._rulebook.settings.probe_timeout
        decision = plan.decision._replace(loosened=loosened)
        if not self._thorough and (len(call.text) > LARGE_TEXT or not (plan.estimated or loosened)):
            return decision
        certain = self._thorough or decision.verdict.action is Action.HOLD
        question = (self._queries, call.statement, call.bound, plan.catalog)
        # A script's CREATE TABLE AS may read tables that only its earlier statements would make.
        plans = not self._thorough or plan.facts.writes or plan.wants_cost
        estimate = await explain(*question, timeout=timeout) if plans else Estimate()
        if estimate.error:
            # Nobody is asked about what cannot run. If nobody would be asked, Postgres gives the error itself.
            return decision._replace(error=estimate.error) if certain else decision
        decision = self._judge(plan, estimate.counts, estimate.cost, loosened)
        # A planner's guess alone must not trouble a person.
        doubtful = certain or loosened or decision.verdict != plan.decision.verdict or _worth_counting(estimate)
        if doubtful and plan.facts.effect is not Effect.READ:
            decision = self._judge(plan, await confirm(*question, estimate, timeout=timeout), estimate.cost, loosened)
            if decision.verdict.action is Action.HOLD:
                decision = decision._replace(verdict=decision.verdict | self._foresee_commit(decision.counts))
        self._rulebook.meter.gate_seconds("estimate", time.perf_counter() - started)
        return decision

    def _judge(
        self, plan: Plan, counts: list[RowCount], cost: float | None, loosened: Mapping[str, Filter]
    ) -> Decision:
        about = (self._rulebook.policy, *self._who, plan.subject)
        widened = {c.table for c in counts if c.table in loosened and (c.rows or 0) > max(loosened[c.table].rows, 1)}
        verdict = plan.decision.verdict | judge_changes(*about, [], cost)
        for change in changes_in(counts):
            verdict |= judge_changes(*about, [change], cost, change[0] in widened)
        return Decision(verdict, counts, cost=cost, loosened=loosened)

    def _foresee_commit(self, counts: Sequence[RowCount]) -> Verdict:
        """What Measure would deny, or want other approvers for. Nobody should be asked about less than that."""
        known = [Change(c.table, c.operation, c.rows) for c in counts if c.rows and c.operation in _LOSE_OR_ADD_ROWS]
        verdict = self._rulebook.policy.judge_measure(*self._who, known, budget=0)
        return Verdict.of(*(match for match in verdict.matches if beyond(match, [])))


def _worth_counting(estimate: Estimate) -> bool:
    """A low guess may be wrong too. A ticket raised before the write can show its rows, and keeps none locked."""
    if any(count.via for count in estimate.counts):
        return True  # an average says little about one parent's children
    filters = any(count.operation != "insert" for count in estimate.counts)
    return filters and SCAN_COST[0] <= (estimate.cost or 0) <= SCAN_COST[1]
