"""The measure gate: what has this transaction really changed, and what do the rules say to that?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from pginterlock.gates import refusal
from pginterlock.gates.call import Call
from pginterlock.gates.ceilings import beyond, cover
from pginterlock.gates.decision import PASSED, Decision
from pginterlock.gates.needs import escapes_read_only
from pginterlock.gates.plan import Plan
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.services import Rulebook
from pginterlock.gates.settings import Principal
from pginterlock.gates.transaction import Transaction
from pginterlock.holds.ticket import Ticket
from pginterlock.policy.subject import Change
from pginterlock.policy.verdict import Verdict
from pginterlock.radius.backend import Row
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.measure import (
    OPERATIONS,
    XID,
    Key,
    Leaf,
    Measurement,
    baseline,
    measure,
    measured,
    read,
)
from pginterlock.upstream.own_queries import OwnQueries

_HOLDABLE = "SELECT EXISTS (SELECT FROM pg_catalog.pg_cursors WHERE is_holdable)"
_FILENODE = "SELECT pg_catalog.pg_relation_filenode($1::pg_catalog.oid)"
_FOREIGN = "a foreign table: Postgres does not count its rows"
_BLIND = "track_counts is off, so Postgres counted nothing"


@dataclass(frozen=True, slots=True)
class Measured:
    """What a transaction has changed. Transactions that change the same may share one."""

    counts: Sequence[RowCount]
    totals: Mapping[Key, int | None]  # the same, by table and operation
    uncovered: tuple[Change, ...]  # what no approval covers
    budget_rows: int  # the updates and deletes among those
    users_table: str | None  # one of the tables, if any is not a migration tool's own


class MeasureGate:
    def __init__(self, rulebook: Rulebook, principal: Principal, queries: OwnQueries) -> None:
        self._rulebook = rulebook
        self._who = (principal.agent, principal.database)
        self._queries = queries
        self._cache = rulebook.caches.of((principal.cluster, principal.database))

    # ---- Around a statement, so that COMMIT can tell what Text and the approver have already seen

    async def before_statement(self, plan: Plan, transaction: Transaction) -> None:
        await transaction.schema.before_statement(self._queries, judged=plan.judged_ddl)
        if plan.runs_code:
            await transaction.schema.expect_code(self._queries)
            transaction.schema.names.update((r.oid, str(r.name)) for r in plan.catalog.named.values())
        if plan.facts.kind in ("declare", "do") and escapes_read_only(plan.facts, plan.catalog):
            transaction.declared_holdable()

    async def before_approved(self, plan: Plan, ticket: Ticket) -> dict[Leaf, int] | None:
        """The counters so far, if the ticket has ceilings that they can be held to."""
        counted = any(count.operation in OPERATIONS for count in ticket.counts)
        return await baseline(self._queries, plan.catalog.relations) if counted else None

    async def after_approved(self, ticket: Ticket, before: dict[Leaf, int], transaction: Transaction) -> None:
        transaction.cover(*cover(ticket, before, await measure(self._queries)))

    async def after_statement(self, call: Call, decision: Decision, transaction: Transaction) -> None:
        facts, catalog, schema = call.plan.facts, call.plan.catalog, transaction.schema
        if facts.kind == "truncate" and not schema.judged:
            tables = {str(name) for relation in catalog.named.values() for name in (relation.name, *relation.relatives)}
            await schema.attribute(self._queries, "truncate", tables | {count.table for count in decision.counts})
        if call.plan.decision.verdict.stops or any(change.harm != "none" for change in facts.alterations):
            return
        # Text passed any ALTER here as one that leaves the table's file alone. Postgres has the last word.
        altered = {change.relation for change in facts.alterations if change.action in ("alter_type", "add_column")}
        for relation in [catalog.named[name] for name in altered if name and name in catalog.named]:
            if relation.filenode and not relation.temporary:
                ((filenode,),) = await self._queries.ask(_FILENODE, str(relation.oid))
                if filenode != str(relation.filenode):
                    schema.report(str(relation.name), "rewrite", "rewritten by ALTER TABLE")

    # ---- At COMMIT

    async def holdable_cursor(self) -> Refusal | None:
        if await self._queries.ask(_HOLDABLE) != [("t",)]:
            return None
        reason = "a WITH HOLD cursor could change settings or large objects during COMMIT, after rows are counted"
        return Refusal(refusal.DENIED, reason, "Declare the cursor without WITH HOLD, or close it first.")

    async def interpret(self, row: Row, transaction: Transaction) -> Measured:
        """`row` is the answer to CHANGES."""
        # In an ordinary transaction nothing changes what the counters mean.
        ordinary = not (transaction.covered or transaction.blind or transaction.schema.hidden)
        if ordinary and (known := self._cache.measured.get(row)):
            return known
        caches, cache, schema = self._rulebook.caches, self._cache, transaction.schema
        generation = caches.generation
        found, learned = await read(self._queries, row, cache.tables)
        created: frozenset[int] = frozenset()
        if found.catalogs:
            await schema.read(self._queries, found.catalogs)
            created = await schema.created(self._queries) if found.tables else created
        counts = [*measured(found.totals(created)), *schema.hidden.values()]
        for table in found.foreign:
            counts += [RowCount(table, op, None, "measured", note=_FOREIGN) for op in _named(transaction, table)]
        if (found.blind or transaction.blind) and await self._queries.ask(XID) != [(None,)]:
            counts.append(RowCount("(any table)", "update", None, "measured", note=_BLIND))
        result = self._summarise(counts, found, found.totals(created, transaction.covered), transaction)

        if caches.may_keep(generation):
            for oid, described in learned.items():
                cache.tables.put(oid, described)
            lasting = (
                not (found.catalogs or found.foreign or found.blind) and found.tables.keys() <= cache.tables.keys()
            )
            if ordinary and lasting and len(found.tables) <= 16:
                cache.measured.put(row, result)
        return result

    def _summarise(
        self, counts: list[RowCount], found: Measurement, uncovered: dict[Key, int], transaction: Transaction
    ) -> Measured:
        changes = [Change(*key, rows) for key, rows in uncovered.items()]
        for count in counts:
            if count.rows is None and not (count.note == _FOREIGN and _all_approved(transaction, count.table)):
                changes.append(Change(count.table, count.operation, None))
        spared = {str(c.table) for c in found.tables.values() if self._rulebook.policy.is_bookkeeping(c.table)}
        return Measured(
            counts=counts,
            totals={(count.table, count.operation): count.rows for count in counts},
            uncovered=tuple(changes),
            budget_rows=sum(change.rows or 0 for change in changes if change.operation != "insert"),
            users_table=next((count.table for count in counts if count.table not in spared), None),
        )

    def judge(self, found: Measured, transaction: Transaction, budget: int) -> Decision:
        """`budget`: the agent's rows in the window, with this transaction's."""
        policy, (agent, database) = self._rulebook.policy, self._who
        verdict = policy.judge_measure(
            agent, database, found.uncovered, budget=budget, widened=bool(transaction.widened)
        )
        if not transaction.spent:
            return Decision(verdict, found.counts) if verdict.matches or transaction.grant else PASSED

        judge = partial(policy.judge_measure, agent, database)
        tickets = [spent.ticket for spent in transaction.spent]
        answered: set[str] = set()
        if all(_all_approved(transaction, change.table) for change in found.uncovered):
            # A rule that one row would match is about the table, not the count, and the approver has seen the table.
            by_table = judge([change._replace(rows=1) for change in found.uncovered], budget=0).matches
            answered = {match.rule for match in by_table} & {m.rule for ticket in tickets for m in ticket.matches}
        whole = judge([Change(count.table, count.operation, count.rows) for count in found.counts], budget=budget)
        unanswered = Verdict.of(
            *(match for match in verdict.matches if match.rule not in answered),
            *(match for match in whole.matches if beyond(match, tickets)),
            *transaction.overruns,
        )
        return Decision(unanswered, found.counts)


def _named(transaction: Transaction, table: str) -> list[str]:
    """The operations that the transaction's text aims at a table; all that lose data where the text does not say."""
    named = {
        write.operation
        for call in transaction.transcript.calls
        for write, target in zip(call.plan.facts.writes, call.plan.targets, strict=True)
        if target == table
    }
    return sorted(named) or ["delete", "update"]


def _all_approved(transaction: Transaction, table: str) -> bool:
    """Every write in the transaction was approved, and an approver was shown this table."""
    return not transaction.unapproved and any(table in spent.ticket.tables for spent in transaction.spent)
