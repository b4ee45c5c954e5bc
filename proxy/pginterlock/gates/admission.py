"""A statement that the rules hold: what its approver is shown, and what their answer lets it do."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pginterlock.gates import refusal
from pginterlock.gates.estimate import EstimateGate, Reach
from pginterlock.gates.guard import Guard
from pginterlock.gates.hold import HoldGate, Question
from pginterlock.gates.judged import LARGE_TEXT, Judgement, Needs
from pginterlock.gates.port import Port
from pginterlock.gates.text import TextGate
from pginterlock.gates.transaction import Spent, Transaction
from pginterlock.gates.transcript import Entry, exact_digest, loose_digest
from pginterlock.holds.grants import Grant
from pginterlock.holds.ticket import Ticket
from pginterlock.policy.verdict import Action, Verdict
from pginterlock.radius.backend import BackendError, ProbeError
from pginterlock.radius.describe import gather
from pginterlock.radius.evidence import Evidence, RowCount, Step
from pginterlock.radius.measure import OPERATIONS, Leaf, baseline
from pginterlock.sql.shape import purpose

_NAMES_ITS_TABLES = ("truncate", "vacuum", "cluster", "reindex")
_MAY_SHOW_ROWS = re.compile(r"\b(returning|select|table|to\s+stdout|raise|call)\b", re.IGNORECASE)


@dataclass(slots=True)
class Admission:
    """A statement that may now be sent."""

    entry: Entry
    verdict: Verdict
    reach: Reach = field(default_factory=Reach)
    ticket: Ticket | None = None
    grant: Grant | None = None
    before: dict[Leaf, int] | None = None  # the transaction's changes up to an approved write


class StatementHold:
    def __init__(
        self, guard: Guard, agent: str, port: Port, text: TextGate, estimate: EstimateGate, hold: HoldGate
    ) -> None:
        self._guard = guard
        self._agent = agent
        self._port = port
        self._text = text
        self._estimate = estimate
        self._hold = hold

    async def clear(self, admission: Admission, transaction: Transaction | None) -> None:
        """Return once a grant or an approval lets the statement run."""
        self._refuse_what_cannot_run(admission.entry.judged.judgement, transaction)
        entry, counts = admission.entry, admission.reach.counts
        subject = entry.judged.judgement.subject
        matches = tuple(match for match in admission.verdict.matches if match.action is Action.HOLD)
        tables = tuple(dict.fromkeys([*subject.tables, *(count.table for count in counts)]))

        grant = await self._guard.tickets.grants.covering(self._agent, tables, matches, subject, counts)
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
        if subject.touches_sensitive:
            question = replace(question, about=_sensitive_part(entry.judged.judgement))
        if any(count.operation not in OPERATIONS for count in counts):
            question = replace(question, recount=lambda: self._recount(entry))
        admission.ticket = await self._hold.clear(question, await self._text.scope())
        if transaction:
            # A rollback does not take back what the agent has read.
            judgement = entry.judged.judgement
            shows = subject.touches_sensitive and _MAY_SHOW_ROWS.search(entry.judged.statement.text)
            refundable = judgement.needs is Needs.TRANSACTION and not subject.irreversible and not shows
            transaction.spent.append(Spent(admission.ticket, refundable))
            if any(count.operation in OPERATIONS for count in admission.ticket.counts):
                admission.before = await baseline(self._port, judgement.catalog.relations)

    def _refuse_what_cannot_run(self, judgement: Judgement, transaction: Transaction | None) -> None:
        facts = judgement.facts
        writable = transaction.writable if transaction else self._port.may_write or facts.kind not in _NAMES_ITS_TABLES
        if judgement.writes and not writable:
            raise refusal.Refusal("25006", f"cannot execute {facts.kind.upper()} in a read-only transaction")
        for table in facts.tables if facts.kind in _NAMES_ITS_TABLES else ():
            if table not in judgement.catalog.named:
                raise BackendError({"C": "42P01", "M": f'relation "{table}" does not exist'})

    async def _recount(self, entry: Entry) -> list[RowCount]:
        return (await self._estimate.judge(entry.judged, entry.bound)).counts

    async def _within(self, grant: Grant, counts: Sequence[RowCount], transaction: Transaction | None) -> bool:
        """Rows that Measure will count are charged at COMMIT. Those that it cannot see are charged here."""
        if grant.rows_left is None:
            return True
        lost = [count.rows for count in counts if count.operation in ("truncate", "drop")]
        changed = sum(count.rows or 0 for count in counts if count.operation in OPERATIONS)
        whole = sum(rows or 0 for rows in lost)
        if None in lost or whole + changed > grant.rows_left:
            return False
        if whole and not await self._guard.tickets.grants.charge(grant, whole):
            return False
        if transaction and whole:
            transaction.grants_charged.append((grant, whole))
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


def _sensitive_part(judgement: Judgement) -> str:
    tables = ", ".join(spellings[0] for spellings in judgement.subject.sensitive_tables[:5])
    columns = f" (marked columns: {', '.join(sorted(judgement.hidden)[:10])})" if judgement.hidden else ""
    return f"this {judgement.facts.kind.upper()} touches {tables}{columns}. "
