"""What follows from a verdict or an ending: metrics, the record, the budget, the retry guard, and tickets closed."""

import contextlib
import logging
import re
from collections.abc import Iterable, Mapping

from pginterlock.gates import sightings
from pginterlock.gates.call import Call
from pginterlock.gates.commit_entry import Unsent, describe
from pginterlock.gates.decision import Approval, Decision
from pginterlock.gates.needs import Needs
from pginterlock.gates.plan import Plan
from pginterlock.gates.refusal import HELD, Refusal, unavailable
from pginterlock.gates.services import Services
from pginterlock.gates.settings import Principal
from pginterlock.gates.text import TextGate
from pginterlock.gates.transaction import Phase, Spent, Transaction
from pginterlock.holds.budget import INSERTS
from pginterlock.holds.retry_store import Filter
from pginterlock.holds.sighting import Sighting
from pginterlock.holds.ticket import Ending, Ticket
from pginterlock.policy.subject import NO_SPEND, Spend
from pginterlock.policy.verdict import Verdict
from pginterlock.radius.backend import BackendError
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.measure import OPERATIONS, Key
from pginterlock.record.write_ahead import WriteAheadError
from pginterlock.sql.facts import Effect
from pginterlock.sql.off_loop import INLINE_CHARACTERS, off_loop
from pginterlock.store.store import StoreError
from pginterlock.upstream.payload import StatementFailed

log = logging.getLogger(__name__)

# After these the right next step is the same statement again, so they do not arm the retry guard.
_RESEND = frozenset({"25P01", "55000", "40001", "40P01", "58000"})
_LOOKS_LIKE_A_WRITE = re.compile(r"\s*(insert|update|delete|merge)\b", re.IGNORECASE)
_RECORDED_ALONE = (Effect.SCHEMA, Effect.MAINTENANCE, Effect.CODE)


# An entry that is written ahead: its id, its statements' rows, the number that it omits, and its changes.
_Intended = tuple[str, list[int | None], int, Mapping[Key, int | None]]


async def _masked(call: Call) -> str:
    return (await off_loop(len(call.text), call.masked_text))[0]


def _any_writes(transaction: Transaction, unsent: Unsent) -> bool:
    calls = (*transaction.transcript.calls, *(call for call, _ in unsent))
    return any(call.plan.needs is Needs.TRANSACTION for call in calls)


def _alone(call: Call, decision: Decision, approval: Approval) -> Transaction:
    alone = Transaction(explicit=False, writable=True)
    alone.ran(call, decision, approved=True)
    if approval.ticket:
        alone.approved(approval.ticket, refundable=False)
    if approval.grant:
        alone.granted(approval.grant, (), 0)
    return alone


class Outcome:
    def __init__(self, services: Services, principal: Principal, text: TextGate) -> None:
        self._services = services
        self._meter = services.meter
        self._record = services.record
        self._retry_guard = services.retry_guard
        self._principal = principal
        self._agent = principal.agent
        self._account = services.tickets.server.key(principal.agent)  # for the budgets and the retry guard
        self._database = principal.database
        self._text = text
        self._intended: _Intended | None = None

    # ---- Verdicts

    def count(self, verdict: Verdict) -> None:
        self._meter.statement(self._agent, verdict.action.value if verdict.matches else "allow")
        for match in verdict.matches:
            self._meter.rule_match(match.rule, match.action.value)

    def count_allowed(self, statements: int) -> None:
        self._meter.statement(self._agent, "allow", statements)

    def observed(self, seen: Iterable[Sighting]) -> None:
        self._services.tickets.observe(self._agent, self._database, list(seen))

    def observed_at_commit(self, transaction: Transaction, decision: Decision, news: Verdict) -> None:
        who, calls = (self._agent, self._database), transaction.transcript.calls
        self.observed(sightings.of_commit(self._services.policy, who, calls, decision, news.matches))

    async def refused(self, refusal: Refusal, call: Call | None) -> None:
        if refusal.cause:  # the watch has noted it, once
            return
        body = {
            "database": self._database,
            "sql": await _masked(call) if call else None,
            "sqlstate": refusal.sqlstate,
            "rules": list(refusal.rules),
            "ticket": refusal.ticket,
        }
        self._record.append("refusal", self._agent, body, tables=call.plan.subject.tables if call else ())
        if not refusal.rules:
            self._meter.statement(self._agent, "deny")
        if call and not refusal.committed:
            await self.failed(call, refusal.sqlstate, f"refused ({', '.join(refusal.rules) or refusal.reason})")
        if refusal.sqlstate != "58000":
            await self._services.tickets.agents.refused(
                self._agent, refusal.ticket if refusal.sqlstate == HELD else None
            )

    # ---- The retry guard

    def may_be_retry(self, plan: Plan) -> bool:
        """False where `loosened` is sure to find nothing that matters."""
        for filter in plan.filters if plan.may_widen else ():
            if filter.columns is not None and self._retry_guard.may_widen(self._account, self._database, filter):
                return True
        return False

    async def loosened(self, plan: Plan) -> dict[str, Filter]:
        """See Decision."""
        loosened = {}
        for filter in plan.filters:
            if filter.columns is not None and (
                last := await self._retry_guard.widens(self._account, self._database, filter)
            ):
                loosened[filter.table] = last
        return loosened

    def wrote(self, call: Call, rows: int, failed: bool = False) -> None:
        for table, columns, _, _, sets in call.plan.filters:
            sql = "" if columns is None else call.masked_text(INLINE_CHARACTERS)[0]
            self._retry_guard.wrote(
                self._account, self._database, Filter(table, columns, rows, sql, sets), failed=failed
            )

    async def failed(self, call: Call, sqlstate: str, message: str) -> None:
        plan = call.plan
        if plan.needs is Needs.TRANSACTION or plan.facts.kind == "commit":
            # Postgres quotes values in its messages.
            await self._arm(await _masked(call), sqlstate, "failed" if plan.near_secrets else message)

    async def failed_to_parse(self, text: str, sqlstate: str) -> None:
        if found := _LOOKS_LIKE_A_WRITE.match(text):
            # What did not parse cannot be masked, so none of it is kept.
            await self._arm(f"{found[1].upper()} /* that did not parse */", sqlstate, "syntax error")

    async def _arm(self, sql: str, sqlstate: str, message: str) -> None:
        if sqlstate not in _RESEND and self._services.policy.uses("retry"):
            with contextlib.suppress(StoreError):  # the client must still get its error
                await self._retry_guard.failed(self._account, self._database, sql, f"{sqlstate}: {message[:500]}")

    # ---- The budget

    async def charge(self, transaction: Transaction, spend: Spend) -> Spend:
        """Returns the agent's rows in the window, of each kind that it spends. That is none unless a rule names it.

        It is charged before COMMIT, so that transactions which commit together cannot all fit under the same limit.
        """
        budget, rows, inserted = self._services.budget, 0, 0
        if spend.rows:
            rows = await budget.charge(self._account, spend.rows)
        if spend.inserted:
            transaction.charged(Spend(spend.rows))  # in case the store fails now
            inserted = await budget.charge(self._account + INSERTS, spend.inserted)
        transaction.charged(spend)
        return Spend(rows, inserted)

    async def refund(self, transaction: Transaction, keep: Spend = NO_SPEND) -> None:
        try:
            accounts = (self._account, self._account + INSERTS)
            for account, rows in zip(accounts, transaction.take_budget(keep), strict=True):
                if rows:
                    await self._services.budget.refund(account, rows)
        except StoreError as error:
            log.warning("could not refund rows that were not committed, which stay in the budget: %s", error)

    # ---- Endings

    def name(self, transaction: Transaction, unsent: Unsent = ()) -> None:
        """Give a transaction that wrote its id in the record."""
        wrote = transaction.changes or transaction.schema.entries or _any_writes(transaction, unsent)
        transaction.named(self._record.new_id() if wrote else None)

    def intend(self, transaction: Transaction, xid: str | None, unsent: Unsent = ()) -> None:
        """Write a named transaction's entry ahead, just before its COMMIT is sent. Raises a Refusal."""
        if id := transaction.record_id:
            body, tables, rows = describe(self._database, self._text.last_scope, transaction, unsent)
            try:
                self._record.intend(id, self._agent, body, tables, self._principal.cluster, xid)
            except WriteAheadError as error:
                raise unavailable(str(error)) from None
            self._intended = (id, rows, body["omitted"], transaction.changes)

    def intend_alone(self, call: Call, decision: Decision, approval: Approval) -> None:
        """The same for a statement that is about to run outside any transaction, and so will commit by itself."""
        if call.plan.facts.effect in _RECORDED_ALONE:
            alone = _alone(call, decision, approval)
            alone.named(self._record.new_id())
            self.intend(alone, None)

    def withdraw(self) -> None:
        """What was written ahead, if anything, has not committed."""
        if intended := self._take_intended():
            self._record.withdraw(intended[0])

    def abandon(self) -> None:
        """What was written ahead, if anything, will get no answer."""
        if intended := self._take_intended():
            self._record.doubt(intended[0])

    def _take_intended(self) -> _Intended | None:
        intended, self._intended = self._intended, None
        return intended

    async def committed(self, transaction: Transaction) -> None:
        """Or it is in doubt: then it is recorded as such, and its approvals stay spent."""
        if transaction.schema.changed:
            self._services.caches.forget()
            self._services.recent.add(self._principal, transaction.schema.relations_made)
        committed = transaction.phase is Phase.COMMITTED
        if transaction.record_id:
            self._enter(transaction.record_id, transaction, committed)
        if committed:
            for (_, operation), rows in transaction.changes.items():
                if rows and operation in OPERATIONS:
                    self._meter.rows_committed(self._agent, operation, rows)
            for spent in transaction.spent:
                changes = tuple(RowCount(*key, rows, "measured") for key, rows in transaction.changes.items())
                await self._close_ticket(spent.ticket, Ending("committed", False, transaction.record_id, changes))

    async def rolled_back(self, transaction: Transaction) -> None:
        """Call only for a rollback that the proxy saw. It may be called again for the same transaction."""
        self.withdraw()
        await self.refund(transaction)
        try:
            for grant, rows in transaction.take_grants():
                await self._services.tickets.grants.refund(grant, rows)
        except StoreError as error:
            log.warning("could not refund a rolled-back transaction's rows: %s", error)
        while spent := transaction.take_spent():
            await self._close_ticket(spent.ticket, self._ending(spent, transaction))

    def _ending(self, spent: Spent, transaction: Transaction) -> Ending:
        error, call = transaction.failure or (None, None)
        if isinstance(error, Refusal):
            waits_for = error.ticket if error.sqlstate == HELD else None
            reason = error.reason if spent.ticket.claim else None
            return Ending("rolled_back", spent.refundable, error=reason, waits_for=waits_for)
        if isinstance(error, StatementFailed | BackendError):
            return Ending("failed", spent.refundable, error=self._shown(error, call))
        return Ending("rolled_back", spent.refundable)

    def _shown(self, error: StatementFailed | BackendError | Refusal, call: Call | None) -> str:
        """Postgres quotes values in its messages."""
        secret = call.plan.near_secrets if call and not call.plan.control else bool(self._services.policy.sensitive)
        return error.sqlstate if secret else f"{error.sqlstate}: {str(error)[:500]}"

    async def ran_alone(self, call: Call, decision: Decision, approval: Approval) -> None:
        """A statement ran outside any transaction. The record shows it as a transaction of its own."""
        record_id = None
        if call.plan.facts.effect in _RECORDED_ALONE:
            self._services.caches.forget()
            record_id = self._intended[0] if self._intended else self._record.new_id()
            self._enter(record_id, _alone(call, decision, approval), committed=True)
        if approval.ticket:
            await self._close_ticket(approval.ticket, Ending("ran", transaction=record_id))

    async def gave_up(self, ticket: Ticket, error: BackendError | Refusal, call: Call) -> None:
        """A statement that runs alone never got its lock, or could not be written ahead."""
        await self._close_ticket(ticket, Ending("failed", refund=True, error=self._shown(error, call)))

    async def postgres_refused(self, call: Call, decision: Decision, approval: Approval, *, alone: bool) -> None:
        """Postgres refused a statement that the gates had passed."""
        if approval.ticket is None:
            guesses = [count.rows for count in decision.counts if count.via is None and count.rows]
            self.wrote(call, max(guesses, default=1), failed=True)
        elif alone:
            error = self._shown(StatementFailed(call.payload.result), call)
            await self._close_ticket(approval.ticket, Ending("failed", error=error))

    def _enter(self, record_id: str, transaction: Transaction, committed: bool) -> None:
        intended, transcript = self._take_intended(), transaction.transcript
        actual = (record_id, [call.rows for call in transcript.calls], transcript.omitted, transaction.changes)
        if committed and intended == actual:
            self._record.confirm(record_id)
        else:
            body, tables, _ = describe(self._database, self._text.last_scope, transaction)
            self._record.append("commit", self._agent, body, id=record_id, tables=tables)

    async def _close_ticket(self, ticket: Ticket, ending: Ending) -> None:
        try:
            await self._services.tickets.settle(ticket, ending)
        except StoreError as error:
            log.warning("could not store the outcome of ticket %s, which stays spent: %s", ticket.id, error)
