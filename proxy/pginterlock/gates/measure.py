"""The measure gate: may this transaction, with all that it really changed, commit?"""

import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from pginterlock.gates import refusal
from pginterlock.gates.ceilings import beyond
from pginterlock.gates.guard import Guard
from pginterlock.gates.hold import HoldGate, Question
from pginterlock.gates.judged import LARGE_TEXT
from pginterlock.gates.ledger import Ledger
from pginterlock.gates.memory import Reading
from pginterlock.gates.port import Port, warn
from pginterlock.gates.text import TextGate
from pginterlock.gates.transaction import Spent, Transaction
from pginterlock.gates.transcript import script
from pginterlock.holds.budget import LocalBudget
from pginterlock.policy.subject import Change
from pginterlock.policy.verdict import Action, Verdict
from pginterlock.radius.backend import Row
from pginterlock.radius.describe import with_totals
from pginterlock.radius.evidence import Evidence, RowCount, Step
from pginterlock.radius.measure import CHANGES, FIRE_DEFERRED, XID, Key, Measurement, measured, read
from pginterlock.sql.shape import purpose
from pginterlock.store.store import StoreError

_HOLDABLE = "SELECT EXISTS (SELECT FROM pg_catalog.pg_cursors WHERE is_holdable)"
_FOREIGN = "a foreign table: Postgres does not count its rows"
_BLIND = "track_counts is off, so Postgres counted nothing"


class MeasureGate:
    def __init__(
        self, guard: Guard, agent: str, database: str, port: Port, text: TextGate, hold: HoldGate, ledger: Ledger
    ) -> None:
        self._guard = guard
        self._agent = agent
        self._database = database
        self._port = port
        self._text = text
        self._hold = hold
        self._ledger = ledger
        self._view = guard.memory.view(("tables", text.cluster, database))

    def clear_routine(self, transaction: Transaction, changes: Row, started: float) -> bool:
        """What `clear` would do for a routine transaction, if no rule matches and it takes no waiting.

        Otherwise False, and nothing done.
        """
        guard, reading = self._guard, self._view.measurements.get(changes)
        if reading is None or reading.found.blind or reading.found.foreign:
            return False
        if reading.changes:
            spends = reading.spends if guard.policy.uses("budget") else 0
            local = guard.budget if isinstance(guard.budget, LocalBudget) else None
            spent = (local.spend(self._agent, 0) if local else None) if spends else 0
            if spent is None or guard.record.blocked:
                return False
            if guard.policy.judge_measure(self._agent, self._database, reading.changes, budget=spent + spends).matches:
                return False
            if spends and local:
                local.spend(self._agent, spends)
                transaction.budget_charged = spends
            transaction.changes = dict(reading.found.all_totals)
            guard.meter.gate_seconds("measure", time.perf_counter() - started)
        return True

    async def clear(self, transaction: Transaction, changes: Row | None = None, *, may_write: bool) -> None:
        """Return once the transaction may commit. `may_write` is False for one wrapped only as a courtesy.

        `changes` is the answer to CHANGES, if it has just been asked.
        """
        started, enforcing = time.perf_counter(), not self._guard.settings.observe
        if transaction.may_write_at_commit and enforcing and await self._port.ask(_HOLDABLE) == [("t",)]:
            reason = "a WITH HOLD cursor could change settings or large objects during COMMIT, after rows are counted"
            raise refusal.Refusal(refusal.DENIED, reason, "Declare the cursor without WITH HOLD, or close it first.")
        counts, uncovered, found = await self._measure(transaction, changes)
        transaction.changes = {(count.table, count.operation): count.rows for count in counts}
        if not counts and not transaction.grant:  # a grant may have been revoked since its DDL ran
            return
        if enforcing and not may_write:
            self._refuse_users_rows(transaction, counts, found)
        if enforcing and (cause := self._guard.record.blocked):
            raise refusal.unavailable(cause)
        try:
            verdict = await self._judge(transaction, counts, uncovered)
            self._guard.meter.gate_seconds("measure", time.perf_counter() - started)
            if verdict.matches or transaction.grant:
                await self._act(transaction, counts, verdict)
        except StoreError as error:
            if enforcing:
                raise refusal.unavailable(f"its store is failing ({error})") from error

    async def _measure(
        self, transaction: Transaction, changes: Row | None
    ) -> tuple[list[RowCount], dict[Key, int], Measurement]:
        """Every change, the counted rows that no approval covers, and the reading behind both."""
        if changes is None:
            await transaction.schema.turn(self._port, judged=False)
            _, (changes,) = await self._port.ask_all(FIRE_DEFERRED, CHANGES)
        reading = self._view.measurements.get(changes)
        found = reading.found if reading else await self._read(changes)
        created: frozenset[int] = frozenset()
        if found.catalogs:
            await transaction.schema.read(self._port, found.catalogs)
            created = await transaction.schema.created(self._port) if found.tables else created
        counts = [*(measured(found.totals(created)) if created else found.counts), *transaction.schema.hidden.values()]
        for table in found.foreign:
            counts += [RowCount(table, op, None, "measured", note=_FOREIGN) for op in _named(transaction, table)]
        if (found.blind or transaction.blind) and await self._has_written():
            counts.append(RowCount("(any table)", "update", None, "measured", note=_BLIND))
        uncovered = found.totals(created, transaction.covered) if created or transaction.covered else found.all_totals
        return counts, uncovered, found

    async def _read(self, changes: Row) -> Measurement:
        memory, view = self._guard.memory, self._view
        generation = memory.generation
        found, learned = await read(self._port, changes, view.tables)
        for oid, table in learned.items():
            memory.keep(view.tables, oid, table, generation)
        if not found.catalogs and len(found.tables) <= 16 and found.tables.keys() <= view.tables.keys():
            judged = tuple(Change(*key, rows) for key, rows in found.all_totals.items())
            memory.keep(view.measurements, changes, Reading(found, judged, _spends(judged)), generation)
        return found

    def _refuse_users_rows(self, transaction: Transaction, counts: list[RowCount], found: Measurement) -> None:
        spared = {str(c.table) for c in found.tables.values() if self._guard.policy.is_bookkeeping(c.table)}
        if users := [count.table for count in counts if count.table not in spared]:
            parameters = any(entry.bound.values for entry in transaction.transcript.entries)
            what = f"this statement turns out to write to {users[0]}, so it"
            raise refusal.needs_transaction(what, parameters=parameters)

    async def _has_written(self) -> bool:
        return await self._port.ask(XID) != [(None,)]

    async def _judge(self, transaction: Transaction, counts: list[RowCount], uncovered: dict[Key, int]) -> Verdict:
        """Judge what no approval covers."""
        policy = self._guard.policy
        changes = [Change(*key, rows) for key, rows in uncovered.items()]
        for count in counts:
            if count.rows is None and not (count.note == _FOREIGN and _all_approved(transaction, count.table)):
                changes.append(Change(count.table, count.operation, None))
        budget = 0
        if policy.uses("budget") and (rows := _spends(changes)):
            # Charged before COMMIT, so that transactions which commit together cannot all fit under the same limit.
            budget = await self._guard.budget.charge(self._agent, rows)
            transaction.budget_charged = rows
        judge = partial(policy.judge_measure, self._agent, self._database)
        verdict = judge(changes, budget=budget, widened=bool(transaction.widened))
        if not transaction.spent:
            return verdict

        tickets = [spent.ticket for spent in transaction.spent]
        answered: set[str] = set()
        if all(_all_approved(transaction, change.table) for change in changes):
            # A rule that one row would match is about the table, not the count, and the approver has seen the table.
            by_table = judge([change._replace(rows=1) for change in changes], budget=0).matches
            answered = {match.rule for match in by_table} & {m.rule for ticket in tickets for m in ticket.matches}
        whole = judge([Change(count.table, count.operation, count.rows) for count in counts], budget=budget)
        return Verdict.of(
            *(match for match in verdict.matches if match.rule not in answered),
            *(match for match in whole.matches if beyond(match, tickets)),
            *transaction.overruns,
        )

    async def _act(self, transaction: Transaction, counts: list[RowCount], verdict: Verdict) -> None:
        fresh = Verdict.of(*(match for match in verdict.matches if match not in transaction.verdict.matches))
        transaction.verdict |= verdict
        if fresh.matches:
            self._ledger.count(fresh)
        if self._guard.settings.observe:
            self._ledger.observe(fresh, *(entry.judged.statement.text for entry in transaction.transcript.entries[:5]))
        elif verdict.action is Action.DENY:
            raise refusal.denied(verdict.matches)
        elif verdict.action is Action.HOLD or transaction.grant:
            # From here on it commits on a person's word or not at all, so it spends none of the budget.
            await self._ledger.refund_budget(transaction)
            await self._hold_commit(transaction, counts, verdict)
        warn(self._port, fresh)

    async def _hold_commit(self, transaction: Transaction, counts: list[RowCount], verdict: Verdict) -> None:
        held = [match for match in verdict.matches if match.action is Action.HOLD]
        matches = Verdict.of(*held, *transaction.granted_for).matches
        tables = tuple(dict.fromkeys(count.table for count in counts))
        grants = self._guard.tickets.grants
        # A transaction that the rules pass may go on to write outside the grant that one of its statements used.
        grant = await grants.covering(self._agent, tables, matches) if held else transaction.grant
        if grant:
            rows = None if any(count.rows is None for count in counts) else sum(count.rows or 0 for count in counts)
            if await grants.charge(grant, rows):
                transaction.grant = grant
                transaction.grants_charged.append((grant, rows or 0))
                return
        question = Question(
            gate="measure",
            matches=matches,
            counts=counts,
            tables=tables,
            digests=transaction.transcript.digests(),
            describe=lambda: self._describe(transaction, counts),
            subject=transaction.unit,
            unit=transaction.unit,
        )
        ticket = await self._hold.clear(question, await self._text.scope())
        transaction.spent.append(Spent(ticket, refundable=True))

    async def _describe(self, transaction: Transaction, counts: list[RowCount]) -> tuple[str, Evidence]:
        steps = transaction.transcript.steps()
        evidence = Evidence(
            counts=await with_totals(self._port, counts, timeout=self._guard.settings.probe_timeout),
            transaction=steps,
            earlier=[Step(last.sql, rows=last.rows) for last in transaction.widened],
        )
        texts = (entry.judged.statement.text for entry in transaction.transcript.entries[:20])
        claims = filter(None, (purpose(text) for text in texts if len(text) <= LARGE_TEXT))
        evidence.purpose = "\n".join(dict.fromkeys(claims)) or None
        evidence.counts = [_with_parent(transaction, count) for count in evidence.counts]
        if any(entry.judged.judgement.facts.control for entry in transaction.transcript.entries):
            note = "may include rows that ROLLBACK TO has undone"
            evidence.counts = [replace(count, note=count.note or note) for count in evidence.counts]
        return script(steps), evidence


def _spends(changes: Iterable[Change]) -> int:
    return sum(change.rows or 0 for change in changes if change.operation != "insert")


def _named(transaction: Transaction, table: str) -> list[str]:
    """The operations that the transaction's text aims at a table; all that lose data where the text does not say."""
    named = {
        write.operation
        for (_, judgement), _, _ in transaction.transcript.entries
        for write, target in zip(judgement.facts.writes, judgement.targets, strict=True)
        if target == table
    }
    return sorted(named) or ["delete", "update"]


def _all_approved(transaction: Transaction, table: str) -> bool:
    """Every write in the transaction was approved, and an approver was shown this table."""
    return not transaction.unapproved and any(table in spent.ticket.tables for spent in transaction.spent)


def _with_parent(transaction: Transaction, count: RowCount) -> RowCount:
    """Name the changed table whose foreign key leads to this one, unless the text writes to it directly."""
    judgements = [entry.judged.judgement for entry in transaction.transcript.entries]
    if any(count.table in judgement.targets for judgement in judgements):
        return count
    for relations in {id(j.catalog): j.catalog.relations for j in judgements}.values():
        for parent in relations.values():
            name = str(parent.root or parent.name)
            for key in parent.referenced_by:
                child = relations.get(key.child)
                if child is None or str(child.root or child.name) != count.table or name == count.table:
                    continue
                follows = {"delete": "delete" if key.on_delete == "c" else "update"} if key.on_delete in "cnd" else {}
                follows |= {"update": "update"} if key.on_update in "cnd" else {}
                if any((name, cause) in transaction.changes and count.operation == follows[cause] for cause in follows):
                    return replace(count, via=name)
    return count
