"""What follows from a verdict or an outcome: metrics, the record, the retry guard, and approvals settled."""

import contextlib
import logging
from functools import partial
from typing import Any, Literal

from pginterlock.gates.commit import Commit
from pginterlock.gates.guard import Guard
from pginterlock.gates.judged import Judgement, Needs
from pginterlock.gates.port import Scope
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.text import TextGate
from pginterlock.gates.transaction import Transaction
from pginterlock.gates.transcript import Entry, shape_of
from pginterlock.holds.grants import Grant
from pginterlock.holds.retry_store import Filter
from pginterlock.holds.ticket import Ticket
from pginterlock.policy.verdict import Verdict
from pginterlock.radius.backend import Backend
from pginterlock.radius.measure import XID
from pginterlock.sql.facts import Effect
from pginterlock.store.store import StoreError

log = logging.getLogger(__name__)

# After these the right next step is the same statement again, so they do not arm the retry guard.
_RESEND = frozenset({"25P01", "55000", "40001", "40P01", "58000"})


class Ledger:
    def __init__(self, guard: Guard, agent: str, database: str, text: TextGate) -> None:
        self._guard = guard
        self._agent = agent
        self._database = database
        self._text = text

    def count(self, verdict: Verdict) -> None:
        self._guard.meter.statement(self._agent, verdict.action.value)
        for match in verdict.matches:
            self._guard.meter.rule_match(match.rule, match.action.value)

    def observe(self, verdict: Verdict, *texts: str) -> None:
        if verdict.stops:
            shapes = "; ".join(dict.fromkeys(map(shape_of, texts)))
            self._guard.tickets.observe(self._agent, self._database, verdict.matches, shapes)

    def wrote(self, judgement: Judgement, sql: str, rows: int, failed: bool = False) -> None:
        if self._guard.policy.uses("retry"):
            for table, columns in judgement.filters:
                self._guard.retry_guard.wrote(
                    self._agent, self._database, Filter(table, columns, rows, sql), failed=failed
                )

    async def refused(self, refusal: Refusal, entry: Entry | None) -> None:
        sql = entry.masked_text()[0] if entry else None
        body = {
            "database": self._database,
            "sql": sql,
            "sqlstate": refusal.sqlstate,
            "rules": list(refusal.rules),
            "ticket": refusal.ticket,
        }
        tables = entry.judged.judgement.subject.tables if entry else ()
        self._guard.record.append("refusal", self._agent, body, tables=tables)
        if not refusal.rules:
            self._guard.meter.statement(self._agent, "deny")
        if entry:
            await self.failed(entry, refusal.sqlstate, f"refused ({', '.join(refusal.rules) or refusal.reason})")

    async def failed(self, entry: Entry, sqlstate: str, message: str) -> None:
        judgement = entry.judged.judgement
        if judgement.needs is Needs.TRANSACTION or judgement.facts.kind == "commit":
            # Postgres quotes values in its messages.
            await self.arm(entry.masked_text()[0], sqlstate, "failed" if judgement.near_secrets else message)

    async def arm(self, sql: str, sqlstate: str, message: str) -> None:
        if sqlstate not in _RESEND and self._guard.policy.uses("retry"):
            with contextlib.suppress(StoreError):  # the client must still get its error
                await self._guard.retry_guard.failed(self._agent, self._database, sql, f"{sqlstate}: {message[:500]}")

    async def ran_alone(self, entry: Entry, verdict: Verdict, ticket: Ticket | None, grant: Grant | None) -> None:
        """A statement ran outside any transaction."""
        judgement, record_id = entry.judged.judgement, None
        if judgement.facts.effect in (Effect.SCHEMA, Effect.MAINTENANCE, Effect.CODE):
            self._guard.memory.forget()
            record_id = self._guard.record.new_id()
            tickets = [ticket.id] if ticket else []
            commit = Commit(self._database, self._text.last_scope, [entry], {}, verdict, tickets, grant)
            self._append(record_id, *commit.describe())
        if ticket:
            await self.settle(ticket, "ran", record_id=record_id)

    def name(self, transaction: Transaction) -> None:
        """Give a transaction that wrote its id in the record."""
        transcript = transaction.transcript
        if transaction.changes or any(
            entry.judged.judgement.needs is Needs.TRANSACTION for entry in transcript.entries
        ):
            transaction.record_id = self._guard.record.new_id()

    async def mark(self, transaction: Transaction, backend: Backend) -> str | None:
        """Name it. Returns its WAL marker, if the recorder wants one."""
        self.name(transaction)
        if transaction.record_id is None or not self._guard.record.marking:
            return None
        ((xid,),) = await backend.ask(XID)
        return self._guard.record.marker_text(transaction.record_id, int(xid) if xid else None)

    async def committed(self, transaction: Transaction, *, in_doubt: bool = False) -> None:
        """`in_doubt`: COMMIT was sent, and the connection ended before its answer."""
        if transaction.schema.changed:
            self._guard.memory.forget()
        self.enter(transaction, in_doubt)
        for spent in () if in_doubt else transaction.spent:
            await self.settle(spent.ticket, "committed", record_id=transaction.record_id)

    def enter(self, transaction: Transaction, in_doubt: bool = False) -> None:
        """All that `committed` does for a transaction with no DDL and no approval."""
        guard = self._guard
        for (_, operation), rows in transaction.changes.items():
            if rows and not in_doubt:
                guard.meter.rows_committed(self._agent, operation, rows)
        if record_id := transaction.record_id:
            describe = partial(_describe, self._database, self._text.last_scope, transaction, in_doubt)
            if transaction.transcript.small:
                guard.record.append_commit(self._agent, record_id, describe)
            else:
                self._append(record_id, *describe())

    async def rolled_back(self, transaction: Transaction) -> None:
        """Call only for a rollback that the proxy saw. It may be called again for the same transaction."""
        try:
            await self.refund_budget(transaction)
            while transaction.grants_charged:
                await self._guard.tickets.grants.refund(*transaction.grants_charged.pop())
        except StoreError as error:
            log.warning("could not refund a rolled-back transaction's rows: %s", error)
        while transaction.spent:
            spent = transaction.spent.pop()
            await self.settle(spent.ticket, "rolled_back", refund=spent.refundable)

    async def refund_budget(self, transaction: Transaction) -> None:
        if rows := transaction.budget_charged:
            transaction.budget_charged = 0
            await self._guard.budget.refund(self._agent, rows)

    async def settle(
        self,
        ticket: Ticket,
        outcome: Literal["committed", "ran", "rolled_back", "failed"],
        *,
        refund: bool = False,
        record_id: str | None = None,
    ) -> None:
        try:
            await self._guard.tickets.settle(ticket, outcome, refund=refund, transaction=record_id)
        except StoreError as error:
            log.warning("could not store the outcome of ticket %s, which stays spent: %s", ticket.id, error)

    def _append(self, record_id: str, body: dict[str, Any], tables: list[str]) -> None:
        self._guard.record.append("commit", self._agent, body, id=record_id, tables=tables)


def _describe(
    database: str, scope: Scope | None, transaction: Transaction, in_doubt: bool
) -> tuple[dict[str, Any], list[str]]:
    transcript, tickets = transaction.transcript, [spent.ticket.id for spent in transaction.spent]
    changes, verdict, grant = transaction.changes, transaction.verdict, transaction.grant
    entries = transcript.entries
    return Commit(database, scope, entries, changes, verdict, tickets, grant, transcript.omitted, in_doubt).describe()
