"""The path of a write: text, estimate, hold, run, measure, commit."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from pginterlock.gates import refusal
from pginterlock.gates.ceilings import cover
from pginterlock.gates.estimate import EstimateGate, Reach
from pginterlock.gates.guard import Guard
from pginterlock.gates.hold import HoldGate, Question
from pginterlock.gates.judged import LARGE_TEXT, Judged, Needs
from pginterlock.gates.ledger import Ledger
from pginterlock.gates.measure import MeasureGate
from pginterlock.gates.port import Port
from pginterlock.gates.text import TextGate
from pginterlock.gates.transaction import Spent, Transaction
from pginterlock.gates.transcript import Entry, exact_digest, loose_digest
from pginterlock.holds.activity import Filter
from pginterlock.holds.grants import Grant
from pginterlock.holds.ticket import Ticket
from pginterlock.policy.verdict import Action, Verdict
from pginterlock.radius.backend import Bound, ProbeError
from pginterlock.radius.describe import gather
from pginterlock.radius.evidence import Evidence, RowCount, Step
from pginterlock.radius.measure import OPERATIONS, Key
from pginterlock.sql.facts import Effect
from pginterlock.sql.shape import purpose
from pginterlock.store.store import StoreError

_FILENODE = "SELECT pg_catalog.pg_relation_filenode($1::pg_catalog.oid)"
_LOOKS_LIKE_A_WRITE = re.compile(r"\s*(insert|update|delete|merge)\b", re.IGNORECASE)


@dataclass(slots=True)
class Admission:
    """A statement that may now be sent."""

    entry: Entry
    verdict: Verdict
    reach: Reach = field(default_factory=Reach)
    ticket: Ticket | None = None
    grant: Grant | None = None
    before: dict[Key, int] | None = None  # the transaction's changes up to an approved write


class Gates:
    """One session's. The connection calls `text.judge`, `admit`, `ran`, `measure.clear`, then `ledger.committed`."""

    def __init__(self, guard: Guard, agent: str, database: str, system_identifier: str, port: Port) -> None:
        self._guard = guard
        self._agent = agent
        self._port = port
        self.text = TextGate(guard, agent, database, port)
        self.ledger = Ledger(guard, agent, database, self.text)
        self._estimate = EstimateGate(guard, agent, database, port)
        self._hold = HoldGate(guard, agent, database, system_identifier, port)
        self.measure = MeasureGate(guard, agent, database, port, self.text, self._hold, self.ledger)

    def refuse_if_denied(self, judged: Judged) -> None:
        verdict = judged.judgement.verdict
        if verdict.action is Action.DENY and not self._guard.settings.observe:
            self.ledger.count(verdict)
            raise refusal.denied(verdict.matches)

    async def admit(self, judged: Judged, bound: Bound, transaction: Transaction | None) -> Admission:
        """Return once the statement may run. Raise a Refusal if it may not, or not yet."""
        judgement, enforcing = judged.judgement, not self._guard.settings.observe
        admission = Admission(Entry(judged, bound), judgement.verdict)
        writes = judgement.needs is Needs.TRANSACTION or judgement.facts.effect is Effect.MAINTENANCE
        self.refuse_if_denied(judged)
        if writes and enforcing and (cause := self._guard.record.blocked):
            raise refusal.unavailable(cause)
        if transaction:
            await self._before_running(judged, transaction)

        if judgement.facts.writes or judgement.verdict.stops or judgement.wants_cost:
            with self._store():
                admission.reach = await self._estimate.judge(judged, bound)
            admission.verdict |= admission.reach.verdict
        verdict = admission.verdict
        self.ledger.count(verdict)
        if not verdict.matches:
            return admission

        if not enforcing:
            self.ledger.observe(verdict, judged.statement.text)
        elif verdict.action is Action.DENY:
            raise refusal.denied(verdict.matches)
        elif verdict.action is Action.HOLD:
            if writes and transaction and not transaction.writable:
                kind = judgement.facts.kind.upper()
                raise refusal.Refusal("25006", f"cannot execute {kind} in a read-only transaction")
            with self._store():
                await self._hold_statement(admission, transaction)
        for match in verdict.matches:
            if match.action is Action.WARN:
                self._port.notice(f"interlock: warning (rule {match.rule}): {match.message}", warning=True)
        return admission

    @contextlib.contextmanager
    def _store(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if not self._guard.settings.observe:
                raise refusal.unavailable(f"its store is failing ({error})") from error

    async def _before_running(self, judged: Judged, transaction: Transaction) -> None:
        judgement, facts = judged.judgement, judged.judgement.facts
        # DDL that calls a function may do more than Text saw, and so may a DROP of a table that was not there a moment
        # ago. Computed SQL is taken as seen, because a person has to approve it.
        may_do_more = judgement.opaque or any(change.absent for change in facts.alterations)
        seen = facts.effect in (Effect.SCHEMA, Effect.MAINTENANCE) and (judgement.verdict.stops or not may_do_more)
        computed = "dynamic_sql" in facts.hazards and judgement.verdict.stops
        await transaction.schema.turn(self._port, judged=seen or computed)
        if judgement.runs_code:
            await transaction.schema.expect_code(self._port)
            transaction.schema.names.update((r.oid, str(r.name)) for r in judgement.catalog.named.values())

    async def _hold_statement(self, admission: Admission, transaction: Transaction | None) -> None:
        entry, counts = admission.entry, admission.reach.counts
        subject = entry.judged.judgement.subject
        matches = tuple(match for match in admission.verdict.matches if match.action is Action.HOLD)
        tables = tuple(dict.fromkeys([*subject.tables, *(count.table for count in counts)]))

        grant = await self._guard.desk.grants.covering(self._agent, tables, matches)
        if grant and await self._within(grant, counts, transaction):
            admission.grant = grant
            if transaction:
                transaction.grant, transaction.granted_for = grant, (*transaction.granted_for, *matches)
            return

        question = Question(
            gate="text" if entry.judged.judgement.verdict.stops else "estimate",
            matches=matches,
            counts=counts,
            tables=tables,
            digests=(exact_digest([entry]), *loose_digest([entry])),
            describe=lambda: self._describe(admission, transaction),
            # How many rows match a filter on a secret says something about the secret.
            subject=None if subject.touches_sensitive else entry.judged.judgement.facts.kind.upper(),
            unit=transaction.unit if transaction else "statement",
        )
        admission.ticket = await self._hold.clear(question, await self.text.scope())
        if transaction:
            # A rollback does not take back what the agent has read.
            changes = entry.judged.judgement.facts.effect in (Effect.WRITE, Effect.SCHEMA)
            refundable = changes and not subject.irreversible and not subject.touches_sensitive
            transaction.spent.append(Spent(admission.ticket, refundable))
            if any(count.operation in OPERATIONS for count in admission.ticket.counts):
                admission.before = await self.measure.so_far()

    async def _within(self, grant: Grant, counts: Sequence[RowCount], transaction: Transaction | None) -> bool:
        """Rows that Measure will count are charged at COMMIT. Those that it cannot see are charged here."""
        if grant.rows_left is None:
            return True
        lost = [count.rows for count in counts if count.operation in ("truncate", "drop")]
        changed = sum(count.rows or 0 for count in counts if count.operation in OPERATIONS)
        whole = sum(rows or 0 for rows in lost)
        if None in lost or whole + changed > grant.rows_left:
            return False
        if whole and not await self._guard.desk.grants.charge(grant, whole):
            return False
        if transaction:
            transaction.grant_charged += whole
        return True

    async def _describe(self, admission: Admission, transaction: Transaction | None) -> tuple[str, Evidence]:
        (statement, judgement), bound, _ = admission.entry
        timeout, reach = self._guard.settings.probe_timeout, admission.reach
        if len(statement.text) > LARGE_TEXT:
            evidence = Evidence(counts=reach.counts)
        else:
            statement = replace(statement, facts=judgement.facts)
            sensitive = self._guard.policy.is_sensitive
            evidence = await gather(
                self._port, statement, bound, judgement.catalog, reach.counts, is_sensitive=sensitive, timeout=timeout
            )
            evidence.purpose = purpose(statement.text)
            if any(bound.formats):
                with contextlib.suppress(ProbeError):
                    types = await self._port.parameter_types(statement.text, bound, timeout=timeout)
                    bound = bound._replace(types=types)
        sql, evidence.values = Entry(admission.entry.judged, bound).masked()
        evidence.cost = reach.cost
        evidence.earlier = [Step(last.sql, rows=last.rows) for last in reach.loosened.values()]
        if transaction and transaction.transcript.entries:
            evidence.transaction = transaction.transcript.steps()
        return sql, evidence

    async def ran(self, admission: Admission, rows: int | None, transaction: Transaction | None) -> None:
        """The statement succeeded, and reported `rows`."""
        entry = admission.entry._replace(rows=rows)
        judgement = entry.judged.judgement
        if judgement.facts.writes:
            self._note_filters(entry, rows or 0)
        if transaction is None:
            await self.ledger.ran_alone(entry, admission.verdict, admission.ticket, admission.grant)
            return
        if judgement.plain:
            transaction.transcript.reads.append(entry.judged.statement.text.encode())
            return
        transaction.transcript.add(entry)
        transaction.verdict |= admission.verdict
        transaction.unapproved |= admission.ticket is None and judgement.needs is not Needs.NOTHING
        if admission.ticket and admission.before is not None:
            cover(transaction, admission.ticket, admission.before, await self.measure.so_far())
        elif not admission.ticket:
            loosened = admission.reach.loosened.values()
            transaction.widened += [last for last in loosened if rows is not None and rows > last.rows]
        if judgement.facts.alterations and not judgement.verdict.stops:
            await self._check_not_rewritten(entry.judged, transaction)

    def _note_filters(self, entry: Entry, rows: int) -> None:
        judgement = entry.judged.judgement
        sql = entry.masked()[0]
        for write, table in zip(judgement.facts.writes, judgement.targets, strict=True):
            if table:
                filters = write.operation in ("update", "delete") and judgement.facts.kind != "insert"
                self.ledger.wrote(Filter(table, write.equality_columns if filters else None, rows, sql))

    async def _check_not_rewritten(self, judged: Judged, transaction: Transaction) -> None:
        """Text passed this ALTER as one that leaves the table's file alone. Postgres has the last word."""
        facts, catalog = judged.judgement.facts, judged.judgement.catalog
        if any(change.harm != "none" for change in facts.alterations):
            return
        altered = {change.relation for change in facts.alterations if change.action in ("alter_type", "add_column")}
        for relation in [catalog.named[name] for name in altered if name in catalog.named]:
            if relation.filenode and not relation.temporary:
                ((filenode,),) = await self._port.ask(_FILENODE, str(relation.oid))
                if filenode != str(relation.filenode):
                    transaction.schema.report(str(relation.name), "rewrite", "rewritten by ALTER TABLE")

    async def failed(self, admission: Admission, sqlstate: str, message: str, transaction: Transaction | None) -> None:
        """Postgres refused the statement."""
        entry = admission.entry
        if transaction is None and admission.ticket:
            await self.ledger.settle(admission.ticket, "failed")
        if entry.judged.judgement.facts.writes and admission.ticket is None:
            guesses = [count.rows for count in admission.reach.counts if count.via is None and count.rows]
            self._note_filters(entry, max(guesses, default=1))
        await self.ledger.failed(entry, sqlstate, message)

    async def failed_to_parse(self, text: str, sqlstate: str) -> None:
        if found := _LOOKS_LIKE_A_WRITE.match(text):
            # What did not parse cannot be masked, so none of it is kept.
            await self.ledger.arm(f"{found[1].upper()} /* that did not parse */", sqlstate, "syntax error")
