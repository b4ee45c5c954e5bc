"""Gets a person's word for what the rules hold: from a grant if one covers it, and otherwise through a ticket."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pginterlock.gates import refusal
from pginterlock.gates.call import Call
from pginterlock.gates.caller import Caller
from pginterlock.gates.decision import Decision
from pginterlock.gates.hold import Hold
from pginterlock.gates.needs import Needs
from pginterlock.gates.plan import Plan
from pginterlock.gates.question import Questions, held
from pginterlock.gates.services import Services
from pginterlock.gates.settings import Principal
from pginterlock.gates.text import TextGate
from pginterlock.gates.transaction import Transaction
from pginterlock.holds.grants import Grant
from pginterlock.holds.ticket import Ticket
from pginterlock.radius.backend import BackendError
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.measure import OPERATIONS
from pginterlock.upstream.own_queries import OwnQueries

_NAMES_ITS_TABLES = ("truncate", "vacuum", "cluster", "reindex")
_MAY_SHOW_ROWS = re.compile(r"\b(returning|select|table|to\s+stdout|raise|call)\b", re.IGNORECASE)


class Approval(NamedTuple):
    """What let a statement run. Neither is set where the rules did."""

    ticket: Ticket | None = None
    grant: Grant | None = None


class Approvals:
    def __init__(
        self, services: Services, principal: Principal, queries: OwnQueries, caller: Caller, text: TextGate
    ) -> None:
        self._grants = services.tickets.grants
        self._agent = principal.agent
        self._settings = queries.settings
        self._text = text
        self._questions = Questions(services, queries)
        self._hold = Hold(services, principal, queries, caller)

    async def for_statement(
        self, call: Call, decision: Decision, transaction: Transaction | None, again: Callable[[], Awaitable[Decision]]
    ) -> Approval:
        """Return once the statement may run. `again` estimates it afresh."""

        async def recount() -> Sequence[RowCount]:
            return (await again()).counts

        plan = call.plan
        self._refuse_what_cannot_run(plan, transaction)
        question = await self._questions.of_statement(call, decision, transaction)
        grant = await self._grants.covering(
            self._agent, question.tables, question.matches, plan.subject, decision.counts
        )
        if grant and (charged := await self._charge_whole_tables(grant, decision.counts)) is not None:
            if transaction:
                transaction.granted(grant, question.matches, charged)
            return Approval(grant=grant)

        if any(count.operation not in OPERATIONS for count in decision.counts):
            question = replace(question, recount=recount)
        ticket = await self._hold.approval(question, await self._text.scope())
        if transaction:
            # A rollback does not take back what the agent has read.
            shows = plan.subject.touches_sensitive and _MAY_SHOW_ROWS.search(call.text)
            refundable = plan.needs is Needs.TRANSACTION and not plan.subject.irreversible and not shows
            transaction.approved(ticket, refundable=refundable)
        return Approval(ticket)

    async def for_commit(self, transaction: Transaction, decision: Decision) -> None:
        """Return once the transaction may commit."""
        question, grant = await self._questions.of_commit(transaction, decision), transaction.grant
        # A transaction that the rules pass may go on to write outside the grant that one of its statements used.
        if held(decision.verdict):
            grant = await self._grants.covering(self._agent, question.tables, question.matches)
        counted = [count.rows for count in decision.counts]
        rows = None if None in counted else sum(filter(None, counted))
        if grant and await self._grants.charge(grant, rows):
            transaction.granted(grant, (), rows or 0)
        else:
            transaction.approved(await self._hold.approval(question, await self._text.scope()), refundable=True)

    def _refuse_what_cannot_run(self, plan: Plan, transaction: Transaction | None) -> None:
        facts, names_tables = plan.facts, plan.facts.kind in _NAMES_ITS_TABLES
        if plan.writes and not (transaction.writable if transaction else self._settings.may_write or not names_tables):
            raise refusal.Refusal("25006", f"cannot execute {facts.kind.upper()} in a read-only transaction")
        for table in facts.tables if names_tables else ():
            if table not in plan.catalog.named:
                raise BackendError({"C": "42P01", "M": f'relation "{table}" does not exist'})

    async def _charge_whole_tables(self, grant: Grant, counts: Sequence[RowCount]) -> int | None:
        """Rows that Measure will count are charged at COMMIT, and those that it cannot see here. None: no room."""
        if grant.rows_left is None:
            return 0
        lost = [count.rows for count in counts if count.operation in ("truncate", "drop")]
        changed = sum(count.rows or 0 for count in counts if count.operation in OPERATIONS)
        whole = sum(rows or 0 for rows in lost)
        if None in lost or whole + changed > grant.rows_left:
            return None
        return whole if not whole or await self._grants.charge(grant, whole) else None
