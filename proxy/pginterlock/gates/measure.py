"""The measure gate: what has this transaction really changed, and what do the rules say to that?"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pginterlock.gates import refusal, sizes
from pginterlock.gates.call import Call
from pginterlock.gates.ceilings import beyond, cover
from pginterlock.gates.decision import PASSED, Decision
from pginterlock.gates.effects import judge_effects, with_protection
from pginterlock.gates.estimate import LOSE_OR_ADD_ROWS
from pginterlock.gates.plan import Plan
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.services import Rulebook
from pginterlock.gates.settings import Principal
from pginterlock.gates.transaction import Transaction
from pginterlock.holds.ticket import Ticket
from pginterlock.policy.patterns import split_name
from pginterlock.policy.subject import Change, Spend
from pginterlock.policy.verdict import Verdict
from pginterlock.radius.backend import Row
from pginterlock.radius.effects.summary import counts_of, operation
from pginterlock.radius.effects.watch import Entry, new_tables
from pginterlock.radius.estimate import merged
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.measure import OPERATIONS, XID, Key, Leaf, Measurement, baseline, measure, measured, read
from pginterlock.radius.uncounted import Uncounted, uncounted_tables
from pginterlock.schema_effect import SchemaEffect
from pginterlock.upstream.own_queries import OwnQueries

_HOLDABLE = "SELECT EXISTS (SELECT FROM pg_catalog.pg_cursors WHERE is_holdable)"
_BLIND = "track_counts is off, so Postgres counted nothing"
_BY_TAG = "{:,} of these are known only from the statements' command tags"


@dataclass(frozen=True, slots=True)
class Measured:
    """What a transaction has changed. Transactions that change the same may share one."""

    counts: Sequence[RowCount]
    totals: Mapping[Key, int | None]  # the same, by table and operation
    whole: tuple[Change, ...]  # the same again, as the rules see them
    uncovered: tuple[Change, ...]  # the part of that which no approval covers
    effects: Sequence[SchemaEffect]  # those that nobody has judged yet
    spend: Spend  # what the uncovered changes cost the budget
    users_table: str | None  # one of the tables or objects, if any is not a migration tool's own


class MeasureGate:
    def __init__(self, rulebook: Rulebook, principal: Principal, queries: OwnQueries) -> None:
        self._rulebook = rulebook
        self._who = (principal.agent, principal.database)
        self._queries = queries
        self._cache = rulebook.caches.of((principal.cluster, principal.database))
        self._own_cache = rulebook.caches.of(principal)

    async def uncounted(self, transaction: Transaction) -> Mapping[int, Uncounted]:
        """The tables that the measuring query must list though their counters are zero."""
        caches, tables = self._rulebook.caches, self._own_cache.uncounted
        if tables is None or transaction.own_catalog:
            generation = caches.generation
            tables = await uncounted_tables(self._queries, timeout=self._rulebook.settings.probe_timeout)
            if not transaction.own_catalog and caches.may_keep(generation):
                self._own_cache.uncounted = tables
        return tables

    # ---- Around an approved statement, so that COMMIT can tell what the approver has already seen

    async def before_approved(self, plan: Plan, ticket: Ticket) -> dict[Leaf, int] | None:
        """The counters so far, if the ticket has ceilings that they can be held to."""
        counted = any(count.operation in OPERATIONS for count in ticket.counts)
        return await baseline(self._queries, plan.catalog.relations) if counted else None

    async def after_approved(
        self, call: Call, ticket: Ticket, before: dict[Leaf, int], transaction: Transaction
    ) -> None:
        tag = call.plan.tag
        tagged = {(tag.table, tag.operation): call.rows or 0} if tag and len(call.plan.facts.writes) == 1 else {}
        transaction.cover(*cover(ticket, before, await measure(self._queries), tagged))

    async def baseline(self, relations: Iterable[int]) -> dict[Leaf, int]:
        return await baseline(self._queries, relations)

    async def after_job(self, ticket: Ticket, strict: Collection[Key], transaction: Transaction) -> None:
        after, start = await measure(self._queries), transaction.job_start
        assert start
        # Some statement of the job may have had a ticket of its own.
        before = dict(start.counters)
        for leaf, rows in transaction.covered.items():
            before[leaf] = before.get(leaf, 0) + rows - start.covered.get(leaf, 0)
        tags = {tag: rows - start.tagged.get(tag, 0) for tag, rows in transaction.tagged.items()}
        tagged = Counter[Key]()
        for tag, rows in tags.items():
            tagged[tag.table, tag.operation] += rows
        covered, overruns = cover(ticket, before, after, tagged, strict)
        ceilings = {(c.table, c.operation): ticket.ceiling(c.rows) for c in ticket.counts if c.rows is not None}
        left = {tag: rows for tag, rows in tags.items() if tagged[tag[1:]] > ceilings.get(tag[1:], 0)}
        transaction.job_ends(covered, overruns, left)

    async def so_far(self, transaction: Transaction) -> list[RowCount]:
        """What an open transaction has changed, without its deferred triggers."""
        found, timeout = await measure(self._queries), self._rulebook.settings.probe_timeout
        await transaction.schema.before_savepoint(self._queries, timeout, len(transaction.savepoints))
        created = await new_tables(self._queries) if found.catalogs else frozenset[int]()
        unseen = [RowCount(table, "update", None, "measured") for table in found.unseen]
        whole_tables = counts_of(entry.effect for entry in transaction.schema.entries if not _joins(entry))
        return [*measured(found.totals(created)), *unseen, *whole_tables]

    # ---- At COMMIT

    async def holdable_cursor(self) -> Refusal | None:
        if await self._queries.ask(_HOLDABLE) != [("t",)]:
            return None
        reason = "a WITH HOLD cursor could change settings or large objects during COMMIT, after rows are counted"
        return Refusal(refusal.DENIED, reason, "Declare the cursor without WITH HOLD, or close it first.")

    async def interpret(self, row: Row, transaction: Transaction, uncounted: Mapping[int, Uncounted]) -> Measured:
        """`row` is the answer to the measuring query."""
        # In an ordinary transaction nothing changes what the counters mean.
        ordinary = not (transaction.covered or transaction.blind or transaction.rehearsed)
        known = self._own_cache.measured.get(row) if ordinary else None
        if known and not _beyond_counters(transaction, known.uncovered):
            return known
        caches, cache, schema = self._rulebook.caches, self._cache, transaction.schema
        generation = caches.generation
        found, learned = await read(self._queries, row, cache.tables, uncounted)
        created: frozenset[int] = frozenset()
        if found.catalogs:
            await schema.at_commit(self._queries, self._rulebook.settings.probe_timeout)
            created = await new_tables(self._queries) if found.tables else created
        # A new table that joins an old one has been counted under it, unless CREATE TABLE AS filled it.
        entries = [e for e in schema.entries if not (schema.made(e.oid) and e.oid in found.tables and _joins(e))]
        if transaction.rehearsed:  # what Text has judged is yet to be approved
            entries = [e._replace(settled=e.settled and e.effect.harm == "none") for e in entries]
        unsettled = [with_protection(self._rulebook.policy, entry.effect) for entry in entries if not entry.settled]

        uncovered = measured(found.totals(created, transaction.covered))
        extra = [count for count in counts_of(unsettled) if count.operation == "insert"]
        extra += self._unknown(unsettled)
        extra += _beyond_counters(transaction, uncovered)
        if (found.blind or transaction.blind) and await self._queries.ask(XID) != [(None,)]:
            extra.append(RowCount("(any table)", "update", None, "measured", note=_BLIND))
        unseen = [
            RowCount(table, done, None, "measured", note=why)
            for table, why in found.unseen.items()
            for done in _named(transaction, table)
        ]
        whole_tables = counts_of(entry.effect for entry in entries if entry.settled or not _joins(entry))
        counts = merged([*extra, *measured(found.totals(created)), *unseen, *whole_tables])
        extra += [count for count in unseen if not _all_approved(transaction, count.table)]
        result = self._summarise(found, counts, merged([*extra, *uncovered]), unsettled)

        if caches.may_keep(generation, self._rulebook.policy.expires):
            for oid, described in learned.items():
                cache.tables.put(oid, described)
            lasting = (
                not (found.catalogs or unseen or extra or found.blind) and found.tables.keys() <= cache.tables.keys()
            )
            if ordinary and lasting and len(found.tables) <= 16:
                self._own_cache.measured.put(row, result)
        return result

    def _unknown(self, effects: Sequence[SchemaEffect]) -> list[RowCount]:
        """A policy with no rule about harms cannot judge an effect. To it, one that code has hidden is unknown."""
        known = self._rulebook.policy.uses("stmt.harms")
        unknown = (e for e in effects if e.harm == "unknown" or not (known or e.harm == "none"))
        return [RowCount(e.table or e.name, operation(e) or "alter", None, "measured", note=e.note) for e in unknown]

    def _summarise(
        self, found: Measurement, counts: list[RowCount], uncovered: list[RowCount], effects: list[SchemaEffect]
    ) -> Measured:
        def changes(counts: Sequence[RowCount]) -> tuple[Change, ...]:
            each = (Change(c.table, c.operation, c.rows, children=found.children(c.table)) for c in counts)
            return tuple(sizes.after_running(change, {}, 0, 0) for change in each)

        changed = [count.table for count in counts]
        changed += [e.table or e.name for e in effects if e.action != "create" or e.harm != "none" or e.detail]
        is_bookkeeping = self._rulebook.policy.is_bookkeeping
        return Measured(
            counts=counts,
            totals={(count.table, count.operation): count.rows for count in counts},
            whole=changes([count for count in counts if count.operation in LOSE_OR_ADD_ROWS]),
            uncovered=changes(uncovered),
            effects=effects,
            spend=self._rulebook.policy.spend(*self._who, changes(uncovered)),
            users_table=next((table for table in changed if not is_bookkeeping(split_name(table))), None),
        )

    def wanted_sizes(self, found: Measured, transaction: Transaction) -> dict[str, int]:
        changes = (*found.uncovered, *(found.whole if transaction.spent else ()))
        return sizes.wanted(self._rulebook, self._who, (c for c in changes if c.operation in OPERATIONS), measured=True)

    def with_known_sizes(self, found: Measured, transaction: Transaction) -> Measured | None:
        """With the sizes that Estimate found before the transaction wrote. None if a rule needs more than those."""
        if not (wanted := self.wanted_sizes(found, transaction)):
            return found
        if sizes.lacking(wanted, transaction.sizes):
            return None
        sized = partial(sizes.before_running, sizes=transaction.sizes)
        return replace(found, whole=tuple(map(sized, found.whole)), uncovered=tuple(map(sized, found.uncovered)))

    async def with_sizes(self, found: Measured, transaction: Transaction) -> Measured:
        """Nobody is asked on the sizes that Estimate found: by now, rows may have been written more than once."""
        known = self.with_known_sizes(found, transaction)
        if known is found or (known and not self.judge(known, transaction, found.spend).verdict.matches):
            return known or found

        def rows(table: str, done: str = "insert") -> int:
            return found.totals.get((table, done)) or 0

        counted = await sizes.count(self._rulebook, self._queries, self.wanted_sizes(found, transaction), rows)

        def sized(change: Change) -> Change:
            return sizes.after_running(change, counted, rows(change.table), rows(change.table, "delete"))

        return replace(found, whole=tuple(map(sized, found.whole)), uncovered=tuple(map(sized, found.uncovered)))

    def judge(self, found: Measured, transaction: Transaction, budget: Spend) -> Decision:
        """`budget`: the agent's rows in the window, with this transaction's."""
        policy, tickets = self._rulebook.policy, [spent.ticket for spent in transaction.spent]
        judge = partial(policy.judge_measure, *self._who, budget=budget.rows, inserted=budget.inserted)
        verdict = judge(found.uncovered, widened=bool(transaction.widened))
        if not (tickets or found.effects or transaction.overruns or transaction.rehearsed):
            return Decision(verdict, found.counts) if verdict.matches or transaction.grant else PASSED

        asked, answered = {match.rule for ticket in tickets for match in ticket.matches}, set[str]()
        if all(_all_approved(transaction, change.table) for change in found.uncovered):
            # A rule that one row would match is about the table, not the count, and the approver has seen the table.
            one_row = [change._replace(rows=1) for change in found.uncovered]
            answered = {match.rule for match in judge(one_row, budget=0, inserted=0).matches} & asked
        harmful = judge_effects(policy, *self._who, (e for e in found.effects if e.harm != "none"))
        harmless = judge_effects(policy, *self._who, (e for e in found.effects if e.harm == "none"))
        unanswered = Verdict.of(
            *harmful.matches,
            *(match for match in harmless.matches if transaction.unapproved or match.rule not in asked),
            *(match for match in verdict.matches if match.rule not in answered),
            *(match for match in judge(found.whole).matches if beyond(match, tickets) and (tickets or harmful.stops)),
            *transaction.overruns,
            *(match for each in transaction.rehearsed for match in each.matches),
        )
        return Decision(unanswered, found.counts, effects=found.effects)


def _joins(entry: Entry) -> bool:
    return operation(entry.effect) == "insert"


def _beyond_counters(transaction: Transaction, changes: Sequence[Change | RowCount]) -> list[RowCount]:
    """The rows that command tags reported and the counters did not see, as when an extension keeps them elsewhere."""
    schema, missing = transaction.schema, list[RowCount]()
    # TRUNCATE and DROP zero a table's counters, and after other DDL its rows may be counted under another name.
    altered = {table for entry in schema.entries for table in entry.effect.tables}
    left: dict[str, int] = {}
    for change in changes:
        left[change.table] = left.get(change.table, 0) + (change.rows or 0)
    # Inserts are set against the counters first, so that what is left over is taken for the worse.
    for (oid, table, done), rows in sorted(transaction.tagged.items(), key=lambda item: item[0].operation != "insert"):
        seen = min(rows, left.get(table, 0))
        left[table] = left.get(table, 0) - seen
        if rows > seen and table not in altered and not schema.made(oid):
            missing.append(RowCount(table, done, rows - seen, "measured", note=_BY_TAG.format(rows - seen)))
    return missing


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
