"""Gets a person's word for what the rules hold: through a ticket, or from a grant; now, or by COMMIT."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from pginterlock.gates import refusal, rehearsable
from pginterlock.gates.call import Call
from pginterlock.gates.caller import Caller
from pginterlock.gates.ceilings import named
from pginterlock.gates.decision import Approval, Decision
from pginterlock.gates.foresight import Foresight
from pginterlock.gates.hold import Hold
from pginterlock.gates.job_approval import JobApprovals
from pginterlock.gates.measure import MeasureGate
from pginterlock.gates.needs import Needs
from pginterlock.gates.plan import Plan
from pginterlock.gates.question import Question, Questions, held, rest_of_transaction
from pginterlock.gates.reach import lost_rows
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.resends import Resends
from pginterlock.gates.services import Services
from pginterlock.gates.settings import Agent, Principal
from pginterlock.gates.snapshots import Snapshots, promises
from pginterlock.gates.text import TextGate
from pginterlock.gates.transaction import Rehearsed, Transaction
from pginterlock.holds.grants import Grant
from pginterlock.holds.ticket import Ticket
from pginterlock.policy.verdict import Action
from pginterlock.radius.backend import BackendError
from pginterlock.sql.words import Words
from pginterlock.upstream.own_queries import OwnQueries

_NAMES_ITS_TABLES = ("truncate", "vacuum", "cluster", "reindex")
_MAY_SHOW_ROWS = Words("returning select table stdout raise call")


class Approvals:
    def __init__(
        self,
        services: Services,
        principal: Principal,
        agent: Agent,
        queries: OwnQueries,
        caller: Caller,
        text: TextGate,
        foresight: Foresight,
        measure: MeasureGate,
        snapshots: Snapshots,
    ) -> None:
        self._snapshots = snapshots
        self._services = services
        self._tickets = services.tickets
        self._grants = services.tickets.grants
        self._principal = principal
        self._agent = agent
        self._settings = queries.settings
        self._caller = caller
        self._foresight = foresight
        self._questions = Questions(services, principal, queries, caller)
        self._hold = Hold(services, principal, agent, queries, caller, text, snapshots)
        self.resends = Resends(services, principal, caller.claimed)
        self.jobs = JobApprovals(
            agent.name,
            foresight,
            self._questions,
            self._hold,
            self._grants,
            self.resends,
            measure,
            snapshots,
            self._may_rehearse,
        )

    async def for_statement(
        self, call: Call, decision: Decision, transaction: Transaction | None, again: Callable[[], Awaitable[Decision]]
    ) -> Approval:
        """Return once the statement may run. `again` estimates it afresh."""
        plan, job = call.plan, call.job
        self._refuse_what_cannot_run(plan, transaction)
        if transaction and job and job.foreseen is not None and not job.asked:
            if not job.foreseen[call.place].decision.verdict.stops:  # only running the others has brought this out
                await self._foresight.look(job, call, transaction, decision)
            if self.jobs.may_need_ticket(job):
                await self.jobs.ask(job, call, transaction)
        if transaction and job and job.ticket:
            effects = self.jobs.covered(call, decision)
            # If the snapshot that its approver was promised cannot be taken after all, they are asked again.
            broken = promises(job.ticket) and await self._snapshots.unsaveable(decision.effects, transaction)
            if effects is not None and not broken:
                self._spent(job.ticket, call, transaction)
                return Approval(effects=effects)

        approval: Approval | None = None

        async def ask(latest: Decision) -> Question:
            nonlocal decision
            decision = latest._replace(verdict=latest.verdict | decision.verdict)
            if decision.verdict.action is Action.DENY:
                raise refusal.denied(decision.verdict.matches)
            question = await self._questions.of_statement(call, decision, transaction)
            return replace(question, afresh=afresh) if plan.predictable else question

        async def afresh() -> Question:
            return await ask(await again())

        async def instead(question: Question, pending: Ticket | None) -> bool:
            nonlocal approval
            if grant := await self._granted(question, decision, transaction):
                if pending:
                    await self._hold.close(pending, question, grant)
                approval = Approval(grant=grant, effects=decision.effects)
            elif transaction and not pending and await self._will_rehearse(call, decision, question, transaction):
                approval = await self._rehearse(call, decision, question, transaction)
            else:
                so_far = [*(transaction.transcript.calls if transaction else ()), *(question.rest or [call])]
                await self.resends.refuse_if_ran(so_far, whole=question.rest is not None)
            return approval is not None

        question = await ask(decision)
        if transaction and transaction.dry_run:
            if why := self._obstacle(call, decision, transaction):
                raise refusal.not_in_dry_run(question.matches, why)
            approval = await self._rehearse(call, decision, question, transaction)
        elif ticket := await self._hold.approval(question, instead):
            approval = Approval(ticket, effects=named(ticket, decision.effects))
            if transaction:
                self._spent(ticket, call, transaction)
        if transaction:
            transaction.was_held(question.alike)
        assert approval
        return approval

    async def for_commit(self, transaction: Transaction, decision: Decision) -> None:
        """Return once the transaction may commit."""

        async def by_grant(question: Question, pending: Ticket | None) -> bool:
            grant, rows = transaction.grant, question.reach.rows
            # A transaction that the rules pass may go on to write outside the grant that one of its statements used.
            if held(decision.verdict):
                grant = await self._grants.covering(self._agent.name, question.reach, question.matches)
                if grant and await self._snapshots.unsaveable(decision.effects, transaction, ran=True):
                    grant = None
            if grant:
                await self._hold.refuse_rejected_parts(question.parts)
            if not (grant and await self._grants.charge(grant, rows)):
                await self.resends.refuse_if_ran(transaction.transcript.calls, whole=True)
                return False
            transaction.granted(grant, (), rows or 0)
            if pending:
                await self._hold.close(pending, question, grant)
            return True

        if ticket := await self._hold.approval(await self._questions.of_commit(transaction, decision), by_grant):
            transaction.approved(ticket, refundable=True)

    @staticmethod
    def _spent(ticket: Ticket, call: Call, transaction: Transaction) -> None:
        plan = call.plan
        # A rollback does not take back what the agent has read.
        shows = plan.subject.touches_sensitive and _MAY_SHOW_ROWS.any_in(call.text)
        refundable = plan.needs is Needs.TRANSACTION and not plan.subject.irreversible and not shows
        transaction.approved(ticket, refundable=refundable, lasting=plan.subject.irreversible)

    def _may_rehearse(self, call: Call, decision: Decision, transaction: Transaction) -> bool:
        """A transaction that is known in full is asked about before it runs, unless it is under way on trust."""
        under_way = transaction.rehearsed or (call.job and call.job.ticket)
        asked_for = self._agent.review == "transaction" and rest_of_transaction(call, transaction) is None
        return bool(under_way or asked_for) and self._obstacle(call, decision, transaction) is None

    async def _will_rehearse(
        self, call: Call, decision: Decision, question: Question, transaction: Transaction
    ) -> bool:
        if not self._may_rehearse(call, decision, transaction):
            return False
        key = (await self._hold.binding(question)).key
        hopeless = self._services.failed_rehearsals.is_hopeless(key)
        return not hopeless or await self._approved_at_commit(key) is not None

    async def _approved_at_commit(self, key: str) -> Ticket | None:
        """The approval that this held statement's transaction can expect to find."""
        found = self._caller.claimed
        if not (found and key in found.parts):
            found = (await self._tickets.by_part(self._agent.name, "approved")).get(key)
        return found if found and found.gate == "measure" else None

    def check_rehearsal(self, transaction: Transaction) -> None:
        """Before a statement that runs code. Nobody has read a new trigger's function, which may do anything."""
        for each in transaction.rehearsed:
            if each.watched and rehearsable.sets_trigger(each.call):
                for_good = not transaction.dry_run and self._services.failed_rehearsals.add(each.key, for_good=True)
                cause = "this statement could fire a trigger that nobody has approved"
                raise refusal.rehearsal_ended(cause, each.matches, for_good=for_good)

    def _obstacle(self, call: Call, decision: Decision, transaction: Transaction) -> str | None:
        so_far = sum(rehearsable.rows_of(each.decision) for each in transaction.rehearsed)
        why = rehearsable.obstacle(self._services, self._principal, call, decision, so_far)
        return why or self._snapshots.too_slow(decision.effects, transaction)

    async def _rehearse(self, call: Call, decision: Decision, question: Question, transaction: Transaction) -> Approval:
        key = (await self._hold.binding(question)).key
        expected = None if transaction.dry_run else await self._approved_at_commit(key)
        exempt = expected is not None and expected.exempt
        transaction.rehearses(Rehearsed(call, decision, question.matches, key, expected is None, exempt))
        if not expected:
            self._caller.notice("NOTICE", "00000", refusal.rehearsing(question.matches, dry_run=transaction.dry_run))
        return Approval(effects=())

    async def _granted(self, question: Question, decision: Decision, transaction: Transaction | None) -> Grant | None:
        """Rows that Measure will count are charged at COMMIT, and those that it cannot see here."""
        grant = await self._grants.covering(self._agent.name, question.reach, question.matches)
        if grant is None or await self._snapshots.unsaveable(decision.effects, transaction):
            return None
        await self._hold.refuse_rejected_parts([(await self._hold.binding(question)).key])
        rows = lost_rows(decision.counts) or 0 if grant.rows is not None else 0
        if rows and not await self._grants.charge(grant, rows):
            return None
        if transaction:
            transaction.granted(grant, question.matches, rows)
        return grant

    def _refuse_what_cannot_run(self, plan: Plan, transaction: Transaction | None) -> None:
        facts, names_tables = plan.facts, plan.facts.kind in _NAMES_ITS_TABLES
        if plan.writes and not (transaction.writable if transaction else self._settings.may_write or not names_tables):
            raise Refusal("25006", f"cannot execute {facts.kind.upper()} in a read-only transaction")
        for table in facts.tables if names_tables else ():
            if table not in plan.catalog.named:
                raise BackendError({"C": "42P01", "M": f'relation "{table}" does not exist'})
