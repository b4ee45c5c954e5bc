"""The path of a write: text, estimate, hold, run, measure, commit."""

import contextlib
import re
from collections.abc import Iterator

from pginterlock.gates import refusal
from pginterlock.gates.admission import Admission, StatementHold
from pginterlock.gates.ceilings import cover
from pginterlock.gates.estimate import EstimateGate
from pginterlock.gates.guard import Guard
from pginterlock.gates.hold import HoldGate
from pginterlock.gates.judged import Judged, Judgement, Needs, escapes_read_only
from pginterlock.gates.ledger import Ledger
from pginterlock.gates.measure import MeasureGate
from pginterlock.gates.port import Port, warn
from pginterlock.gates.text import TextGate
from pginterlock.gates.transaction import Transaction
from pginterlock.gates.transcript import Entry
from pginterlock.policy.verdict import Action
from pginterlock.radius.backend import Bound
from pginterlock.radius.measure import measure
from pginterlock.sql.facts import Effect
from pginterlock.store.store import StoreError

_FILENODE = "SELECT pg_catalog.pg_relation_filenode($1::pg_catalog.oid)"
_LOOKS_LIKE_A_WRITE = re.compile(r"\s*(insert|update|delete|merge)\b", re.IGNORECASE)


def _does_only_what_it_says(judgement: Judgement) -> bool:
    """Whether all that it does to the catalogs has been judged at Text."""
    facts = judgement.facts
    if facts.effect not in (Effect.SCHEMA, Effect.MAINTENANCE):
        return facts.kind == "discard"
    if facts.writes:
        return not judgement.runs_code and all(write.operation == "truncate" for write in facts.writes)
    if facts.plannable:
        return False  # CREATE TABLE AS runs a query, and what it makes needs no excuse
    # DDL may call a function, and a table that was not there a moment ago may be there now.
    return judgement.verdict.stops or not (judgement.opaque or any(change.absent for change in facts.alterations))


class Gates:
    """One session's. The connection calls `text.judge`, `admit`, `ran`, `measure.clear`, then `ledger.committed`."""

    def __init__(self, guard: Guard, agent: str, database: str, system_identifier: str, port: Port) -> None:
        self._guard = guard
        self._agent = agent
        self._database = database
        self._port = port
        self.text = TextGate(guard, agent, database, system_identifier, port)
        self.ledger = Ledger(guard, agent, database, self.text)
        self._estimate = EstimateGate(guard, agent, database, port)
        hold = HoldGate(guard, agent, database, system_identifier, port)
        self._held = StatementHold(guard, agent, port, self.text, self._estimate, hold)
        self.measure = MeasureGate(guard, agent, database, port, self.text, hold, self.ledger)

    def refuse_if_denied(self, judged: Judged) -> None:
        verdict = judged.judgement.verdict
        if verdict.action is Action.DENY and not self._guard.settings.observe:
            self.ledger.count(verdict)
            raise refusal.denied(verdict.matches)

    async def admit(self, judged: Judged, bound: Bound, transaction: Transaction | None) -> Admission:
        """Return once the statement may run. Raise a Refusal if it may not, or not yet."""
        judgement, enforcing = judged.judgement, not self._guard.settings.observe
        admission = Admission(Entry(judged, bound), judgement.verdict)
        self.refuse_if_denied(judged)
        if judgement.writes and enforcing and (cause := self._guard.record.blocked):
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
            with self._store():
                await self._held.clear(admission, transaction)
        warn(self._port, verdict)
        return admission

    def admit_routine(self, judgement: Judgement, transaction: Transaction) -> bool:
        """What `admit` would do for a routine write, if that takes no waiting. Otherwise False, and nothing done."""
        guard = self._guard
        if guard.record.blocked or (judgement.runs_code and not transaction.schema.expects_code):
            return False
        for table, _ in judgement.filters:
            if guard.retry_guard.may_be_armed(self._agent, self._database, table):
                return False
        guard.meter.statement(self._agent, "allow")
        transaction.statements += 1
        transaction.measured = True
        return True

    @contextlib.contextmanager
    def _store(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if not self._guard.settings.observe:
                raise refusal.unavailable(f"its store is failing ({error})") from error

    async def _before_running(self, judged: Judged, transaction: Transaction) -> None:
        judgement = judged.judgement
        await transaction.schema.turn(self._port, judged=_does_only_what_it_says(judgement))
        if judgement.runs_code:
            await transaction.schema.expect_code(self._port)
            transaction.schema.names.update((r.oid, str(r.name)) for r in judgement.catalog.named.values())
        if judgement.facts.kind in ("declare", "do"):
            transaction.may_write_at_commit |= escapes_read_only(judgement.facts, judgement.catalog)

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
            cover(transaction, admission.ticket, admission.before, await measure(self._port))
        elif not admission.ticket:
            loosened = admission.reach.loosened.values()
            transaction.widened += [last for last in loosened if rows is not None and rows > max(last.rows, 1)]
        if judgement.facts.kind == "truncate" and not transaction.schema.judged:
            named = judgement.catalog.named.values()
            tables = {str(name) for relation in named for name in (relation.name, *relation.relatives)}
            await transaction.schema.excuse(self._port, "truncate", tables | {c.table for c in admission.reach.counts})
        if judgement.facts.alterations and not judgement.verdict.stops:
            await self._check_not_rewritten(entry.judged, transaction)

    def _note_filters(self, entry: Entry, rows: int, *, failed: bool = False) -> None:
        self.ledger.wrote(entry.judged.judgement, entry.masked_text()[0], rows, failed)

    async def _check_not_rewritten(self, judged: Judged, transaction: Transaction) -> None:
        """Text passed this ALTER as one that leaves the table's file alone. Postgres has the last word."""
        facts, catalog = judged.judgement.facts, judged.judgement.catalog
        if any(change.harm != "none" for change in facts.alterations):
            return
        altered = {change.relation for change in facts.alterations if change.action in ("alter_type", "add_column")}
        for relation in [catalog.named[name] for name in altered if name and name in catalog.named]:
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
            self._note_filters(entry, max(guesses, default=1), failed=True)
        await self.ledger.failed(entry, sqlstate, message)

    async def failed_to_parse(self, text: str, sqlstate: str) -> None:
        if found := _LOOKS_LIKE_A_WRITE.match(text):
            # What did not parse cannot be masked, so none of it is kept.
            await self.ledger.arm(f"{found[1].upper()} /* that did not parse */", sqlstate, "syntax error")
