"""The measure gate: may this transaction, with all that it really changed, commit?"""

import time
from dataclasses import replace

from pginterlock.gates import refusal
from pginterlock.gates.guard import Guard
from pginterlock.gates.hold import HoldGate, Question
from pginterlock.gates.judged import LARGE_TEXT
from pginterlock.gates.ledger import Ledger
from pginterlock.gates.port import Port
from pginterlock.gates.text import TextGate
from pginterlock.gates.transaction import Spent, Transaction
from pginterlock.gates.transcript import script
from pginterlock.policy.subject import Change
from pginterlock.policy.verdict import Action, Verdict
from pginterlock.radius.describe import with_totals
from pginterlock.radius.evidence import Evidence, RowCount, Step
from pginterlock.radius.measure import CHANGES, FIRE_DEFERRED, Key, Measurement
from pginterlock.sql.shape import purpose
from pginterlock.store.store import StoreError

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

    async def so_far(self) -> dict[Key, int]:
        return Measurement.read(await self._port.ask(CHANGES)).totals()

    async def clear(self, transaction: Transaction, *, may_write: bool) -> None:
        """Return once the transaction may commit. `may_write` is False for one wrapped only as a courtesy."""
        started, enforcing = time.perf_counter(), not self._guard.settings.observe
        counts, bookkeeping = await self._measure(transaction)
        transaction.changes = {(count.table, count.operation): count.rows for count in counts}
        if not counts:
            return
        if enforcing and not may_write and (users := [c.table for c in counts if c.table not in bookkeeping]):
            parameters = any(entry.bound.values for entry in transaction.transcript.entries)
            what = f"this statement turns out to write to {users[0]}, so it"
            raise refusal.needs_transaction(what, parameters=parameters)
        if enforcing and (cause := self._guard.record.blocked):
            raise refusal.unavailable(cause)
        try:
            verdict = await self._judge(transaction, counts)
            self._guard.meter.gate_seconds("measure", time.perf_counter() - started)
            if verdict.matches or transaction.grant:
                await self._act(transaction, counts, verdict)
        except StoreError as error:
            if enforcing:
                raise refusal.unavailable(f"its store is failing ({error})") from error

    async def _measure(self, transaction: Transaction) -> tuple[list[RowCount], set[str]]:
        """Every change, and which of the tables are a migration tool's own."""
        await transaction.schema.turn(self._port, judged=False)
        found = Measurement.read((await self._port.ask_all(FIRE_DEFERRED, CHANGES))[1])
        created: frozenset[int] = frozenset()
        if found.catalogs:
            await transaction.schema.read(self._port, found.catalogs)
            created = await transaction.schema.created(self._port) if found.tables else created
        counts = [RowCount(*key, rows, "measured") for key, rows in found.totals(created).items()]
        counts += transaction.schema.hidden.values()
        for change in found.tables.values():
            if change.foreign:
                table = str(change.table)
                counts += [RowCount(table, op, None, "measured", note=_FOREIGN) for op in _named(transaction, table)]
        if (found.blind or transaction.blind) and await self._has_written():
            counts.append(RowCount("(any table)", "update", None, "measured", note=_BLIND))
        policy = self._guard.policy
        spared = set() if transaction.explicit else {c.table for c in found.tables.values()}
        return counts, {str(table) for table in spared if policy.is_bookkeeping(table)}

    async def _has_written(self) -> bool:
        return await self._port.ask("SELECT pg_catalog.pg_current_xact_id_if_assigned()") != [(None,)]

    async def _judge(self, transaction: Transaction, counts: list[RowCount]) -> Verdict:
        """Judge what no approval covers."""
        policy, changes = self._guard.policy, []
        for count in counts:
            if count.rows is None:
                if transaction.unapproved or count.note != _FOREIGN or not _approved(transaction, count.table):
                    changes.append(Change(count.table, count.operation, None))
            elif (rows := count.rows - transaction.covered.get((count.table, count.operation), 0)) > 0:
                changes.append(Change(count.table, count.operation, rows))
        budget = 0
        if policy.uses("budget") and (rows := sum(c.rows or 0 for c in changes if c.operation != "insert")):
            # Charged before COMMIT, so that transactions which commit together cannot all fit under the same limit.
            budget = await self._guard.activity.charge(self._agent, rows)
            transaction.budget_charged = rows
        widened = bool(transaction.widened)
        verdict = policy.judge_measure(self._agent, self._database, changes, budget=budget, widened=widened)
        return verdict | Verdict.of(*transaction.overruns) if transaction.overruns else verdict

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
        for match in fresh.matches:
            if match.action is Action.WARN:
                self._port.notice(f"interlock: warning (rule {match.rule}): {match.message}", warning=True)

    async def _hold_commit(self, transaction: Transaction, counts: list[RowCount], verdict: Verdict) -> None:
        held = [match for match in verdict.matches if match.action is Action.HOLD]
        matches = Verdict.of(*held, *transaction.granted_for).matches
        tables = tuple(dict.fromkeys(count.table for count in counts))
        grants = self._guard.desk.grants
        # A transaction that the rules pass may go on to write outside the grant that one of its statements used.
        grant = await grants.covering(self._agent, tables, matches) if held else transaction.grant
        if grant:
            rows = None if any(count.rows is None for count in counts) else sum(count.rows or 0 for count in counts)
            if await grants.charge(grant, rows):
                transaction.grant = grant
                transaction.grant_charged += rows or 0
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
        return script(steps), evidence


def _named(transaction: Transaction, table: str) -> list[str]:
    """The operations that the transaction's text aims at a table; all that lose data where the text does not say."""
    named = {
        write.operation
        for (_, judgement), _, _ in transaction.transcript.entries
        for write, target in zip(judgement.facts.writes, judgement.targets, strict=True)
        if target == table
    }
    return sorted(named) or ["delete", "update"]


def _approved(transaction: Transaction, table: str) -> bool:
    return any(count.table == table for spent in transaction.spent for count in spent.ticket.counts)


def _with_parent(transaction: Transaction, count: RowCount) -> RowCount:
    """Name the changed table whose foreign key leads to this one, unless the text writes to it directly."""
    judgements = [entry.judged.judgement for entry in transaction.transcript.entries]
    if any(count.table in judgement.targets for judgement in judgements):
        return count
    changed = {table for table, _ in transaction.changes} - {count.table}
    for relations in {id(j.catalog): j.catalog.relations for j in judgements}.values():
        for parent in relations.values():
            children = (relations.get(key.child) for key in parent.referenced_by)
            name = str(parent.root or parent.name)
            if name in changed and any(c and str(c.root or c.name) == count.table for c in children):
                return replace(count, via=name)
    return count
