"""The estimate gate: what will this one statement change, with these values?"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from pginterlock.gates.ceilings import beyond
from pginterlock.gates.guard import Guard
from pginterlock.gates.judged import LARGE_TEXT, Judged
from pginterlock.gates.port import Port
from pginterlock.holds.retry_store import Filter
from pginterlock.policy.policy import Policy
from pginterlock.policy.subject import Change, Subject
from pginterlock.policy.verdict import ALLOW, Action, Verdict
from pginterlock.radius.backend import Bound
from pginterlock.radius.count import confirm
from pginterlock.radius.estimate import Estimate, plan
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.measure import OPERATIONS
from pginterlock.sql.facts import Effect

# In the planner's units: more than an index probe, and little enough to be worth doing twice.
SCAN_COST = (30, 50_000)
_LOSE_OR_ADD_ROWS = (*OPERATIONS, "truncate")


@dataclass(slots=True)
class Reach:
    verdict: Verdict = ALLOW
    counts: list[RowCount] = field(default_factory=list)
    cost: float | None = None
    # Where the retry guard is armed and this statement drops an equality column: the table's last filter.
    loosened: dict[str, Filter] = field(default_factory=dict)


def judge_counts(
    policy: Policy,
    agent: str,
    database: str,
    subject: Subject,
    counts: Sequence[RowCount],
    cost: float | None,
    widened: Collection[str],
) -> Verdict:
    verdict = policy.judge_estimate(agent, database, subject, rows=None, cost=cost) if cost is not None else ALLOW
    for count in counts:
        if count.operation in OPERATIONS:
            verdict |= policy.judge_estimate(
                agent,
                database,
                subject,
                rows=count.rows,
                cost=cost,
                widened=count.table in widened,
                kind=count.operation,
                tables=(count.table,),
            )
    return verdict


def _worth_counting(estimate: Estimate) -> bool:
    """A low guess may be wrong too. A ticket raised before the write can show its rows, and keeps none locked."""
    if any(count.via for count in estimate.counts):
        return True  # an average says little about one parent's children
    filters = any(count.operation != "insert" for count in estimate.counts)
    return filters and SCAN_COST[0] <= (estimate.cost or 0) <= SCAN_COST[1]


class EstimateGate:
    def __init__(self, guard: Guard, agent: str, database: str, port: Port) -> None:
        self._guard = guard
        self._agent = agent
        self._database = database
        self._port = port

    async def judge(self, judged: Judged, bound: Bound) -> Reach:
        judgement, policy = judged.judgement, self._guard.policy
        facts = judgement.facts
        reach = Reach(loosened=await self._loosened(judged))
        must_count = judgement.verdict.action is Action.HOLD or bool(reach.loosened)
        may_be_large = bool(facts.writes) and not judgement.small and policy.uses("rows")
        if not (must_count or may_be_large or judgement.wants_cost):
            return reach
        if len(judged.statement.text) > LARGE_TEXT:
            return reach

        started, timeout = time.perf_counter(), self._guard.settings.probe_timeout
        statement, catalog = replace(judged.statement, facts=facts), judgement.catalog
        estimate = Estimate([], None, None)
        if facts.plannable:
            estimate = await plan(self._port, statement, bound, catalog, timeout=timeout)
        if estimate.error:
            if judgement.verdict.action is Action.HOLD and not self._guard.settings.observe:
                raise estimate.error  # nobody is asked about what cannot run
            return reach
        reach.counts, reach.cost = estimate.counts, estimate.cost
        self._judge(judged, reach)
        if (must_count or reach.verdict.matches or _worth_counting(estimate)) and facts.effect is not Effect.READ:
            # A planner's guess alone must not trouble a person.
            reach.counts = await confirm(self._port, statement, bound, catalog, estimate, timeout=timeout)
            self._judge(judged, reach)
            if (judgement.verdict | reach.verdict).action is Action.HOLD:
                reach.verdict |= self._foresee_commit(reach.counts)
        self._guard.meter.gate_seconds("estimate", time.perf_counter() - started)
        return reach

    def _foresee_commit(self, counts: Sequence[RowCount]) -> Verdict:
        """What Measure would deny, or want other approvers for. Nobody should be asked about less than that."""
        known = [Change(c.table, c.operation, c.rows) for c in counts if c.rows and c.operation in _LOSE_OR_ADD_ROWS]
        verdict = self._guard.policy.judge_measure(self._agent, self._database, known, budget=0)
        return Verdict.of(*(match for match in verdict.matches if beyond(match, [])))

    def _judge(self, judged: Judged, reach: Reach) -> None:
        widened = {
            count.table
            for count in reach.counts
            if (last := reach.loosened.get(count.table)) and count.rows is not None and count.rows > max(last.rows, 1)
        }
        subject = judged.judgement.subject
        reach.verdict = judge_counts(
            self._guard.policy, self._agent, self._database, subject, reach.counts, reach.cost, widened
        )

    async def _loosened(self, judged: Judged) -> dict[str, Filter]:
        loosened = {}
        judgement = judged.judgement
        for write, table in zip(judgement.facts.writes, judgement.targets, strict=True):
            if table and write.operation in ("update", "delete") and judgement.facts.kind != "insert":
                if not self._guard.policy.uses("retry"):
                    break
                last = await self._guard.retry_guard.armed(self._agent, self._database, table)
                if last and last.columns and last.columns - write.equality_columns:
                    loosened[table] = last
        return loosened
