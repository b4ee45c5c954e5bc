"""Takes the rest of a job through Text and Estimate before any of it runs, so that one ticket can show it all.

The database still is as it was before the job. So what is found for a statement is only a forecast, and each goes
through the gates again when its turn comes.
"""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from pginterlock.gates.call import Call, CallFailed
from pginterlock.gates.decision import Decision
from pginterlock.gates.earlier import AT_MOST, Earlier
from pginterlock.gates.estimate import EstimateGate
from pginterlock.gates.job import Foreseen, Job
from pginterlock.gates.plan import Plan
from pginterlock.gates.refusal import denied
from pginterlock.gates.reprieve import Reprieves
from pginterlock.gates.services import Rulebook
from pginterlock.gates.settings import Principal
from pginterlock.gates.text import TextGate
from pginterlock.gates.transaction import Transaction
from pginterlock.policy.verdict import ALLOW, Action
from pginterlock.radius.backend import BackendError
from pginterlock.radius.estimate import bounded
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.prober import Prober
from pginterlock.radius.totals import total
from pginterlock.schema_effect import SchemaEffect
from pginterlock.sql.facts import Effect, Facts, Name
from pginterlock.sql.parser import LARGE_TEXT
from pginterlock.upstream.own_queries import OwnQueries

COUNTING = 5  # times `probe_timeout`, for all of a job's statements

_WAITS = "it cannot be counted until the statements before it have run"
_NO_TIME = "there was no time left to count it"
_TOO_LONG = "its text is too long to count it"


class Foresight:
    def __init__(
        self,
        rulebook: Rulebook,
        principal: Principal,
        queries: OwnQueries,
        text: TextGate,
        reprieves: Reprieves,
        estimate: Callable[[Call], Awaitable[Decision]],
    ) -> None:
        self._rulebook = rulebook
        self._queries = queries
        self._text = text
        self._estimate = estimate
        self._thorough = EstimateGate(rulebook, principal, queries, thorough=True)
        self._reprieves = reprieves

    async def look(
        self, job: Job, first: Call, transaction: Transaction | None, decision: Decision | None = None
    ) -> None:
        """Fill in `job.foreseen` from this call on, asking no more than the gates would. `decision`: its own."""
        job.foreseen, earlier, explicit = {}, Earlier(), bool(transaction and transaction.explicit)
        for place, (statement, bound, fetch) in enumerate(job.known[first.place :], first.place):
            call = first
            if place > first.place:
                plan = self._text.assess(statement) if earlier.moved else await self._text.plan(statement, transaction)
                call = Call(plan, statement.text, bound, only=False, offset=statement.offset)
                call.belongs_to(job, place, fetch)
                decision = None
            job.foreseen[place] = found = await self._foresee(call, decision, earlier, explicit)
            earlier.add(call.plan, found.decision)

    async def _foresee(self, call: Call, decision: Decision | None, earlier: Earlier, explicit: bool) -> Foreseen:
        plan, sure = call.plan, earlier.leaves_alone(call.plan.facts)
        if earlier.moved:
            return Foreseen(call, plan.decision._replace(verdict=ALLOW), False, _WAITS)
        may_pass = earlier.changes_only_new(plan) or earlier.may_own_sequence(plan) or earlier.may_prove(plan)
        if may_pass and not plan.subject.touches_sensitive:
            return Foreseen(call, plan.decision._replace(verdict=ALLOW), False)
        if decision or plan.decision.verdict.action is Action.DENY or plan.control:
            return Foreseen(call, decision or plan.decision, sure)
        estimated = await self._estimate(call)
        return Foreseen(call, self._reprieves.foresee(call, estimated, explicit), sure, estimated=estimated)

    async def complete(self, job: Job) -> None:
        """For a job that a person will be asked about: count all that can be counted. Raises if it cannot run."""
        assert job.foreseen
        earlier, deadline = Earlier(), time.monotonic() + COUNTING * self._rulebook.settings.probe_timeout
        for place, found in job.foreseen.items():
            call = found.call
            if not earlier.changes_only_new(call.plan):
                found = await self._counted(found, earlier, in_time=time.monotonic() < deadline)
            if error := _sure_to_stop(found, earlier):
                raise CallFailed(error, call)
            job.foreseen[place] = found._replace(decision=found.decision._replace(error=None))
            earlier.add(call.plan, found.decision)

    async def _counted(self, found: Foreseen, earlier: Earlier, *, in_time: bool) -> Foreseen:
        call, decision, note = found.call, found.decision, found.note
        plan, facts = call.plan, call.plan.facts
        if earlier.moved or earlier.may_own_sequence(plan) or (earlier.renamed and facts.effect is Effect.SCHEMA):
            # What it names may be missing now, and hold rows by then.
            assert call.job
            by_text = self._text.assess(call.job.known[call.place].statement)
            verdict = decision.verdict | by_text.decision.verdict
            unseen = verdict.stops and not decision.effects
            decision = decision._replace(verdict=verdict, effects=decision.effects or _losses(by_text.facts, plan))
            return found._replace(decision=decision, note=_WAITS if unseen else note)
        if facts.effect is not Effect.WRITE:
            return found
        if (bounds := _close_bounds(plan)) is not None and not decision.counts:
            counts = [replace(count, note=AT_MOST.format("by its key or its VALUES")) for count in bounds]
            return found._replace(decision=decision._replace(counts=counts))
        # Counting parses again, in this process, where nothing limits the parser's memory.
        skipped = _TOO_LONG if len(call.text) > LARGE_TEXT else None if in_time else _NO_TIME
        if not (decision.verdict.stops and decision.counts) and not decision.error:
            decision = decision._replace(counts=()) if skipped else await self._thorough.judge(call, decision.loosened)
        if decision.error or (skipped and not decision.counts):
            note = skipped or _WAITS
            return found._replace(
                decision=decision._replace(counts=await self._whole_tables(plan, earlier, note)), note=note
            )
        counts = [earlier.adjusted(count, call) for count in decision.counts]
        return found._replace(decision=decision._replace(counts=counts))

    async def _whole_tables(self, plan: Plan, earlier: Earlier, why: str) -> list[RowCount]:
        prober, counts = Prober(self._queries, self._rulebook.settings.probe_timeout), []
        for write, target in zip(plan.facts.writes, plan.targets, strict=True):
            name, table = earlier.new_names.get(write.table.name) or (target, plan.catalog.named.get(write.table))
            if name and table and write.operation in ("update", "delete"):
                rows, _ = await total(prober, table)
                counts.append(RowCount(name, write.operation, rows, "estimated", note=AT_MOST.format(why)))
        return counts


def _losses(facts: Facts, plan: Plan) -> list[SchemaEffect]:
    """What the text alone says is dropped or emptied, so that the ticket's headline has it."""

    def table(name: Name) -> str:
        return str(found.name if (found := plan.catalog.named.get(name)) else name)

    losses: list[tuple[str, str, Name, str | None]] = []
    losses += [("truncate", "table", write.table, None) for write in facts.writes if write.operation == "truncate"]
    for change in facts.alterations:
        if change.relation and change.harm == "loses_data" and change.action in ("drop", "drop_column"):
            losses.append(("drop", "column" if change.column else change.object, change.relation, change.column))
    return [
        SchemaEffect(
            action,
            kind,
            f"{table(name)}.{column}" if column else table(name),
            "loses_data",
            table(name),
            "drop_column" if column else None,
            note=_WAITS,
        )
        for action, kind, name, column in losses
    ]


def _sure_to_stop(found: Foreseen, earlier: Earlier) -> Exception | None:
    """Nobody is asked about what cannot run."""
    facts, decision = found.call.plan.facts, found.decision
    if facts.alone == "must":
        return BackendError({"C": "25001", "M": f"{facts.kind.upper()} cannot run inside a transaction block"})
    if decision.verdict.action is Action.DENY:
        return denied(decision.verdict.matches, decision.effects)
    return None if earlier.any_ddl or earlier.any_setting or not found.sure else decision.error


def _close_bounds(plan: Plan) -> list[RowCount] | None:
    """Those that a count would not improve on. A list may have absent keys, and a count warns of triggers."""
    bounds = bounded(plan.facts, plan.catalog)
    if bounds is None or all(write.values_rows for write in plan.facts.writes):
        return bounds
    for write in plan.facts.writes:
        if plan.catalog.named[write.table].runs_code or any(values > 1 for _, values in write.pinned_columns):
            return None
    return bounds
