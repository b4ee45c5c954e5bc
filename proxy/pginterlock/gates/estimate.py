"""The estimate gate: what will this one statement change, with these values?"""

import time
from collections.abc import Mapping

from pginterlock.gates import sizes
from pginterlock.gates.call import Call
from pginterlock.gates.ceilings import beyond
from pginterlock.gates.decision import Decision
from pginterlock.gates.effects import judge_effects, predicted, predicted_scans
from pginterlock.gates.plan import Plan
from pginterlock.gates.services import Rulebook
from pginterlock.gates.settings import Principal
from pginterlock.holds.retry_store import Filter
from pginterlock.policy.script import judge_changes
from pginterlock.policy.subject import Change
from pginterlock.policy.verdict import Action, Verdict
from pginterlock.radius.backend import Queries
from pginterlock.radius.cascade import reported_name
from pginterlock.radius.count import confirm
from pginterlock.radius.effects.summary import counts_of
from pginterlock.radius.estimate import Estimate, explain
from pginterlock.radius.measure import OPERATIONS
from pginterlock.sql.catalog import Relation
from pginterlock.sql.facts import Effect
from pginterlock.sql.parser import LARGE_TEXT

# In the planner's units: more than an index probe, and little enough to be worth doing twice.
SCAN_COST = (30, 50_000)
LOSE_OR_ADD_ROWS = (*OPERATIONS, "truncate")


class EstimateGate:
    """With `thorough` it always counts, and always reports why a statement could not be planned."""

    def __init__(self, rulebook: Rulebook, principal: Principal, queries: Queries, *, thorough: bool = False) -> None:
        self._rulebook = rulebook
        self._principal = principal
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
        estimate = await explain(*question, timeout=timeout, sized=self._to_size(plan)) if plans else Estimate()
        if estimate.error:
            # Nobody is asked about what cannot run. If nobody would be asked, Postgres gives the error itself.
            return decision._replace(error=estimate.error) if certain else decision
        decision = decision._replace(counts=estimate.counts, cost=estimate.cost, sizes=estimate.sizes)
        verdict = self._judge(plan, decision)
        # A planner's guess alone must not trouble a person.
        doubtful = certain or loosened or verdict != plan.decision.verdict or _worth_counting(estimate)
        doubtful = doubtful or self._lacks_a_size(plan, decision)
        if (doubtful or plan.predictable or plan.facts.may_scan) and plan.facts.effect is not Effect.READ:
            effects = await predicted(self._rulebook, self._queries, call) if plan.predictable else []
            effects += await predicted_scans(self._rulebook, self._principal, self._queries, call)
            counts = [*counts_of(effects), *await confirm(*question, estimate, timeout=timeout)]
            decision = await self._with_sizes(plan, decision._replace(counts=counts, effects=effects))
            verdict = self._judge(plan, decision) | judge_effects(self._rulebook.policy, *self._who, effects)
            if verdict.action is Action.HOLD:
                verdict |= self._foresee_commit(plan, decision)
        self._rulebook.meter.gate_seconds("estimate", time.perf_counter() - started)
        return decision._replace(verdict=verdict)

    def _to_size(self, plan: Plan) -> list[Relation]:
        """The statement's own tables, if a rule may want their size and a first look at it is cheap."""
        relations = ((plan.catalog.named.get(write.table), write.operation) for write in plan.facts.writes[:4])
        return [
            relation
            for relation, operation in relations
            if relation and relation.kind == "r" and not (relation.relatives or relation.temporary)
            if sizes.may_want(self._rulebook, self._who, Change(str(relation.name), operation, None))
        ]

    def _lacks_a_size(self, plan: Plan, decision: Decision) -> bool:
        """Of a table that had no first look, for a rule that Measure will not ask."""
        unsized = (change for change in _changes(plan, decision, OPERATIONS) if change.table not in decision.sizes)
        return any(self._rulebook.policy.wants_size_first(*self._who, plan.subject, change) for change in unsized)

    async def _with_sizes(self, plan: Plan, decision: Decision) -> Decision:
        wanted = sizes.wanted(self._rulebook, self._who, _changes(plan, decision, OPERATIONS))
        if lacking := sizes.lacking(wanted, decision.sizes):
            return decision._replace(
                sizes={**decision.sizes, **await sizes.count(self._rulebook, self._queries, lacking)}
            )
        return decision

    def _judge(self, plan: Plan, decision: Decision) -> Verdict:
        about, loosened = (self._rulebook.policy, *self._who, plan.subject), decision.loosened
        verdict = plan.decision.verdict | judge_changes(*about, [], decision.cost)
        for change in _changes(plan, decision, OPERATIONS):
            widened = change.table in loosened and (change.rows or 0) > max(loosened[change.table].rows, 1)
            verdict |= judge_changes(*about, [sizes.before_running(change, decision.sizes)], decision.cost, widened)
        return verdict

    def _foresee_commit(self, plan: Plan, decision: Decision) -> Verdict:
        """What Measure would deny, or want other approvers for. Nobody should be asked about less than that."""
        known = [sizes.before_running(c, decision.sizes) for c in _changes(plan, decision, LOSE_OR_ADD_ROWS) if c.rows]
        verdict = self._rulebook.policy.judge_measure(*self._who, known, budget=0)
        return Verdict.of(*(match for match in verdict.matches if beyond(match, [])))


def _changes(plan: Plan, decision: Decision, operations: tuple[str, ...]) -> list[Change]:
    """With the children that the statement names, as Measure will have them."""
    written = [relation for write in plan.facts.writes if (relation := plan.catalog.named.get(write.table))]
    changes = []
    for count in decision.counts:
        # How many of an upsert's rows conflict is known only when it has run.
        if count.operation in operations and not (plan.upserts and count.operation == "update"):
            own = [relation for relation in written if reported_name(relation) == count.table and not relation.root]
            children = tuple(str(each.name) for each in own) if any(each.ancestor for each in own) else ()
            changes.append(Change(count.table, count.operation, count.rows, children=children))
    return changes


def _worth_counting(estimate: Estimate) -> bool:
    """A low guess may be wrong too. A ticket raised before the write can show its rows, and keeps none locked."""
    if any(count.via for count in estimate.counts):
        return True  # an average says little about one parent's children
    filters = any(count.operation != "insert" for count in estimate.counts)
    return filters and SCAN_COST[0] <= (estimate.cost or 0) <= SCAN_COST[1]
