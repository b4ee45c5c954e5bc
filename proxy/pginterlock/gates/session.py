"""The path of a write. Read `execute` and `commit` first: the rest of the file is their steps, in order.

The backend is read-only by default. `_open` lifts that for a transaction, and `commit` is the only way for one to end
with its writes. The one exception is `_run`, for an allowed or approved statement that no transaction can hold.
"""

import time
from functools import partial

from pginterlock.gates import refusal
from pginterlock.gates.approval import Approval, Approvals
from pginterlock.gates.call import Call, CallFailed
from pginterlock.gates.caller import Caller
from pginterlock.gates.decision import PASSED, Decision
from pginterlock.gates.estimate import EstimateGate
from pginterlock.gates.measure import Measured, MeasureGate
from pginterlock.gates.mode import mode_of
from pginterlock.gates.needs import Needs
from pginterlock.gates.outcome import Outcome
from pginterlock.gates.plan import Plan
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.services import Services
from pginterlock.gates.settings import Agent, Principal
from pginterlock.gates.text import TextGate
from pginterlock.gates.transaction import Chain, Phase, Transaction
from pginterlock.policy.verdict import Action, Verdict
from pginterlock.radius.backend import BackendError
from pginterlock.radius.measure import XID, ZERO_COUNTERS
from pginterlock.record.marker import PREFIX
from pginterlock.sql.facts import Control, Effect, Statement
from pginterlock.sql.setting_values import boolean
from pginterlock.sql.tree import quote
from pginterlock.store.store import StoreError
from pginterlock.upstream.backend import FAILED, IDLE, Backend, StateUnknown
from pginterlock.upstream.own_queries import OwnQueries, QueryBatch
from pginterlock.upstream.payload import Payload, StatementFailed

_MARK = "SELECT pg_catalog.pg_logical_emit_message(true, $1::pg_catalog.text, $2::pg_catalog.text)"
# Each savepoint statement's name in an error, and its command tag.
_SAVEPOINTS = {
    "savepoint": ("SAVEPOINT", b"SAVEPOINT"),
    "release": ("RELEASE SAVEPOINT", b"RELEASE"),
    "rollback_to": ("ROLLBACK TO SAVEPOINT", b"ROLLBACK"),
}
_BY_THE_RULES = Approval()


class GuardedSession:
    """One backend, and the transaction on it. It needs no client.

    For each statement: `ready`, `plan`, `execute`. After a Query or a batch: `finish`. After any error: `fail`.
    """

    def __init__(
        self, services: Services, principal: Principal, agent: Agent, backend: Backend, caller: Caller | None = None
    ) -> None:
        self.transaction: Transaction | None = None
        self.commits = 0  # of transactions that wrote
        self.queries = queries = OwnQueries(backend)
        self.text = TextGate(services, principal, queries)
        self.outcome = Outcome(services, principal, self.text)
        self.mode = mode_of(services.settings)(agent, self.outcome)
        self._services = services
        self._backend = backend
        self._settings = backend.settings
        self._caller = caller or Caller()
        self._estimate = EstimateGate(services, principal, queries)
        self._measure = MeasureGate(services, principal, queries)
        self._approvals = Approvals(services, principal, queries, self._caller, self.text)
        self._counters_dirty = False  # the backend's counters may still hold rows from before

    async def execute(self, call: Call) -> None:
        """Return once the statement has run. Raises StatementFailed if Postgres refused it, or else CallFailed."""
        plan, decision, approval = call.plan, call.plan.decision, _BY_THE_RULES
        if self._backend.status == FAILED and not plan.control:
            await call.payload.send(self._backend)  # for Postgres to refuse
            return
        try:
            # Text
            if decision is not PASSED:
                self.mode.screen(decision)
            transaction = self.transaction or await self._wrap(call)
            if plan.control:
                transaction = None  # it changes no rows, so it is no part of what the transaction has done
            self._admit(call, transaction)
            if transaction and (plan.watched or transaction.schema.judged):
                await self._measure.before_statement(plan, transaction)

            # Estimate
            if plan.estimated or self.outcome.may_be_retry(plan):
                decision = await self._estimated(call)
            self.outcome.count(decision.verdict)

            # Hold
            if decision.verdict.matches:
                approval = await self._approved(call, decision, transaction)

            # Run
            if plan.control:
                await self._control(call, plan.control)
            else:
                await self._run(call, decision, approval, transaction)
        except StatementFailed as error:
            await self.outcome.failed(call, error.sqlstate, str(error))
            raise
        except (Refusal, BackendError) as error:
            raise CallFailed(error, call) from error

    async def commit(self, payload: Payload | None = None) -> None:
        """With the client's COMMIT, or else one of the proxy's. If it fails, the transaction is rolled back."""
        transaction, started = self.transaction, time.perf_counter()
        assert transaction
        transaction.move_to(Phase.MEASURING)
        try:
            if transaction.second_begin and not transaction.statements and not transaction.transcript.reads:
                self.mode.refuse(refusal.empty_transaction())
            seal, record_id = self.queries.batch(), None
            if transaction.needs_measure and not self._settings.standby:
                # Measure
                if transaction.may_write_at_commit and (error := await self._measure.holdable_cursor()):
                    self.mode.refuse(error)
                found = await self._measure.count(transaction)
                transaction.measured(found.totals)

                # Hold. A grant is asked again even if no row changed: it may have been revoked since its DDL ran.
                if found.counts or transaction.grant:
                    await self._approve_commit(transaction, found, started)
                record_id = self.outcome.new_record_id(transaction)
                await self._seal(seal, transaction, record_id)

            # Commit
            self.queries.check_cancelled()
            transaction.committing(record_id)
            if payload:
                await payload.send(self._backend, before=seal)
            else:
                self.queries.add(seal, "COMMIT")
                await self.queries.finish(seal, sync=True)
        except (Refusal, BackendError, StatementFailed):
            sent = transaction.phase is Phase.COMMITTING
            await self.roll_back()
            if payload and not sent:
                await payload.send_all_but_execute(self._backend)
            raise

        # Record
        self._leave(transaction, Phase.COMMITTED)
        await self.outcome.committed(transaction)

    # ---- Before `execute`

    async def ready(self) -> None:
        """Wait for the backend to catch up, and put back any setting that the last statement may have changed."""
        backend = self._backend
        await backend.drain()
        if self._settings.stale and backend.status != FAILED and not backend.skipping:
            restore = partial(self._settings.restore, self.queries)
            idle = backend.status == IDLE
            try:
                await (self.queries.despite_cancel(restore) if idle and not backend.unsynced else restore())
            except BackendError as error:
                if backend.status == IDLE:
                    raise StateUnknown("could not restore the session's settings") from error
                raise
            self.text.forget_scope()

    async def plan(self, statement: Statement) -> Plan:
        if self._backend.status == FAILED and not statement.facts.control:
            return self.text.assess(statement)  # nothing can be looked up, and Postgres will refuse it
        return await self.text.plan(statement, self.transaction)

    # ---- The steps of `execute`

    async def _wrap(self, call: Call) -> Transaction | None:
        """Begin a transaction for a statement that comes outside one, if it needs one."""
        plan = call.plan
        if (plan.control and plan.control.action != "set_transaction") or (
            call.only and self.mode.runs_alone(plan.facts)
        ):
            return None
        self.require_transaction(call)
        # Statements that share a Query or a batch are one transaction, as on a direct connection.
        if plan.needs is not Needs.NOTHING or not call.only:
            await self.wrap()
        return self.transaction

    async def wrap(self) -> None:
        """Begin a transaction that `finish` will end."""
        await self._open(self._settings.may_write)

    def require_transaction(self, call: Call) -> None:
        """For a statement that comes with no BEGIN before it."""
        facts = call.plan.facts
        if call.plan.needs is Needs.TRANSACTION and not self.mode.wraps and facts.alone != "must":
            raise refusal.needs_transaction(f"this {facts.kind.upper()}", parameters=bool(call.bound.values))

    def _admit(self, call: Call, transaction: Transaction | None) -> None:
        plan = call.plan
        if transaction:
            if not transaction.explicit:
                self.require_transaction(call)
            if plan.facts.alone == "must" and plan.decision.verdict.stops:  # nobody is asked about what cannot run
                message = f"{plan.facts.kind.upper()} cannot run inside a transaction block"
                raise BackendError({"C": "25001", "M": message})
            transaction.starting(call, self._settings.counting)
        if plan.writes and (cause := self._services.record.blocked):
            self.mode.refuse(refusal.unavailable(cause))

    async def _estimated(self, call: Call) -> Decision:
        try:
            loosened = await self.outcome.loosened(call.plan)
        except StoreError as error:
            self.mode.refuse(refusal.store_failing(error))
            loosened = {}
        decision = await self._estimate.judge(call, loosened)
        if decision.error:
            self.mode.refuse(decision.error)
        return decision

    async def _approved(self, call: Call, decision: Decision, transaction: Transaction | None) -> Approval:
        approval, again = _BY_THE_RULES, partial(self._estimated, call)
        if self.mode.holds(decision.verdict, decision.verdict, [call]):
            try:
                approval = await self._approvals.for_statement(call, decision, transaction, again)
            except StoreError as error:
                raise refusal.store_failing(error) from error
        self._warn(decision.verdict)
        return approval

    def _warn(self, verdict: Verdict) -> None:
        for match in verdict.matches:
            if match.action is Action.WARN:
                self._caller.notice("WARNING", "01000", f"interlock: warning (rule {match.rule}): {match.message}")

    async def _run(self, call: Call, decision: Decision, approval: Approval, transaction: Transaction | None) -> None:
        plan, ticket, backend = call.plan, approval.ticket, self._backend
        before = await self._measure.before_approved(plan, ticket) if ticket and transaction else None
        self.queries.check_cancelled()
        if transaction is None and self.mode.runs_alone(plan.facts):
            self._counters_dirty = True
            if backend.unsynced:
                await self.queries.sync()
            await self._settings.suspend_backstop(self.queries)
        try:
            # A Sync that follows the Execute of a COPY would be swallowed, and text that did not parse may be one.
            await call.payload.send(backend, sync=not plan.facts.copy_in and plan.facts.kind != "unknown")
        except StatementFailed:
            if plan.opaque:
                self.queries.forget()
            await self.outcome.did_not_run(call, decision, approval, alone=transaction is None)
            raise
        if not backend.unsynced and (backend.status == IDLE) != (transaction is None):
            raise StateUnknown("a statement began or ended a transaction unexpectedly")

        call.ran()
        if plan.changes_session:
            await self._session_changed(plan)
        if plan.filters:
            self.outcome.wrote(call, call.rows or 0)
        if transaction is None:
            await self.outcome.ran_alone(call, decision, approval)
            return
        transaction.ran(call, decision.verdict, ticket is not None, decision.loosened.values())
        if ticket and before is not None:
            await self._measure.after_approved(ticket, before, transaction)
        if plan.watched:
            await self._measure.after_statement(call, decision, transaction)

    async def _session_changed(self, plan: Plan) -> None:
        facts, transaction = plan.facts, self.transaction
        if plan.opaque or (facts.prepared and facts.prepared.action != "execute"):
            self.queries.forget()
        if transaction is None:
            self._counters_dirty |= facts.kind == "discard" or (facts.effect is not Effect.READ and not facts.settings)
        else:
            if facts.effect in (Effect.SCHEMA, Effect.CODE):
                transaction.set_own_catalog(True)
                self.text.forget_scope()
            for setting in facts.settings:
                if setting.name == "transaction_read_only":
                    transaction.set_read_only(bool(boolean(setting.value or "")))
        if facts.kind == "discard":
            self.text.forget_scope()
        await self._settings.after_statement(facts, self.queries, opaque=plan.opaque)

    async def resume(self, payload: Payload, plan: Plan | None) -> None:
        """Fetch more from a portal that `execute` has started, or from a cursor, which has no plan."""
        if self.transaction and self._backend.status != FAILED:
            await self.transaction.schema.before_statement(self.queries, judged=False)
        await payload.send(self._backend)
        if plan and plan.opaque:
            await self._session_changed(plan)

    # ---- BEGIN, savepoints and the end

    async def _control(self, call: Call, control: Control) -> None:
        transaction, payload = self.transaction, call.payload
        if transaction is None:
            if control.action != "begin":
                await payload.send(self._backend)  # Postgres warns or fails, as it should
                return
            asked = control.read_only
            await self._open(self._settings.may_write if asked is None else not asked, call)
        elif control.action in ("begin", "set_transaction"):
            await payload.send(self._backend)
            if control.action == "begin":
                transaction.begun_again()
            else:
                transaction.controlled()
            transaction.set_read_only(control.read_only)
        elif control.action in _SAVEPOINTS:
            await self._savepoint(call, control, transaction)
        else:
            await self._end(payload, control, transaction)

    async def _open(self, writable: bool, begin: Call | None = None, *, chain: Chain | None = None) -> None:
        """Begin with the client's BEGIN, as the next in a chain, or else for `wrap`. This is the lift."""
        backend, queries = self._backend, self.queries
        if backend.unsynced:
            await queries.sync()  # the lift must come before any snapshot, and even a bare Parse has taken one
        if self._counters_dirty:
            self._counters_dirty = False
            queries.send(queries.batch(ZERO_COUNTERS), sync=True)
        access = "READ WRITE" if writable else "READ ONLY"
        try:
            if begin is None:
                modes = f"{chain.characteristics} {access}" if chain else access * self.mode.backstop
                await queries.finish(queries.batch(f"BEGIN {modes}"), sync=True)
            elif not (writable and self.mode.backstop):
                await begin.payload.send(backend)
            elif begin.payload.simple:  # a comment may end its text, hence the new line
                await Payload.query(self._settings.encode(f"{begin.text}\n{access}"), begin.payload.result).send(
                    backend
                )
            else:
                await begin.payload.send(backend, after=queries.batch(f"SET TRANSACTION {access}", notices=False))
        finally:
            if backend.status != IDLE:
                self.transaction = Transaction(bool(begin or chain), writable, chain)

    async def _savepoint(self, call: Call, control: Control, transaction: Transaction) -> None:
        (words, tag), name = _SAVEPOINTS[control.action], control.savepoint or ""
        limit = self._services.settings.limits.prepared_statements
        if not transaction.explicit:
            raise _outside_block(words)
        if control.action == "savepoint" and len(transaction.savepoints) >= limit:
            advice = "Release the savepoints that you no longer need."
            raise refusal.over_limit(f"{limit:,} savepoints are open", "limits.prepared_statements", advice)
        transaction.controlled()
        await call.payload.send(self._backend)
        if call.payload.result.command != tag:
            raise StateUnknown("lost track of the transaction's savepoints")
        if control.action == "savepoint":
            transaction.saved(name)
        elif control.action == "release":
            transaction.released(name)
        else:
            transaction.rolled_back_to(name, call)
            self._settings.after_rollback_to()
            if transaction.own_catalog:
                self.text.forget_scope()

    async def _end(self, payload: Payload, control: Control, transaction: Transaction) -> None:
        if not transaction.explicit:
            if control.chain:
                raise _outside_block(f"{control.action.upper()} AND CHAIN")
            self._caller.notice("WARNING", "25P01", "there is no transaction in progress")
        failed = self._backend.status == FAILED
        if control.action == "rollback" or failed:
            await payload.send(self._backend)
            if payload.result.command != b"ROLLBACK":
                raise StateUnknown("lost track of the transaction")
            transaction.move_to(Phase.ROLLING_BACK)
            await self._rolled_back(transaction)
        else:
            await self.commit(payload)
        if self._backend.status != IDLE:
            if not control.chain:
                raise StateUnknown("the transaction did not end")
            await self._chain(transaction, aborted=failed and not transaction.savepoints)

    async def _chain(self, last: Transaction, *, aborted: bool) -> None:
        """AND CHAIN has begun a transaction that is still sealed and has the old counters. Swap it for a fresh one."""
        asked = await self.queries.ask_all("SHOW transaction_isolation", "SHOW transaction_deferrable", "ROLLBACK")
        characteristics = f"ISOLATION LEVEL {asked[0][0][0]} {'NOT ' * (asked[1][0][0] != 'on')}DEFERRABLE"
        # Postgres undoes what BEGIN or SET asked for when it aborts, but not what AND CHAIN passed on.
        chain = Chain(characteristics, self._settings.may_write if aborted else last.writable)
        chain = last.chain if aborted and last.chain else chain
        await self.ready()
        await self._open(chain.writable, chain=chain)

    # ---- The steps of `commit`

    async def _approve_commit(self, transaction: Transaction, found: Measured, started: float) -> None:
        services, mode = self._services, self.mode
        if found.users_table and not (transaction.explicit or mode.wraps):
            # It was wrapped as a statement that changes no user's rows.
            parameters = any(call.bound.values for call in transaction.transcript.calls)
            what = f"this statement turns out to write to {found.users_table}, so it"
            raise refusal.needs_transaction(what, parameters=parameters)
        if cause := services.record.blocked:
            mode.refuse(refusal.unavailable(cause))
        try:
            spends = found.budget_rows and services.policy.uses("budget")
            budget = await self.outcome.charge(transaction, found.budget_rows) if spends else 0
            decision = self._measure.judge(found, transaction, budget)
            services.meter.gate_seconds("measure", time.perf_counter() - started)
            if not decision.verdict.matches and not transaction.grant:
                return
            news = transaction.judged(decision.verdict)
            if news.matches:
                self.outcome.count(news)
            if mode.holds(decision.verdict, news, transaction.transcript.calls) or transaction.grant:
                # From here on it commits on a person's word or not at all, so it spends none of the budget.
                await self.outcome.refund(transaction)
                await self._approvals.for_commit(transaction, decision)
            self._warn(news)
        except StoreError as error:
            mode.refuse(refusal.store_failing(error))

    async def _seal(self, seal: QueryBatch, transaction: Transaction, record_id: str | None) -> None:
        """Add what must run between the count and COMMIT."""
        queries, record = self.queries, self._services.record
        if record_id and record.marking:
            ((xid,),) = await queries.ask(XID)
            queries.add(seal, _MARK, (PREFIX, record.marker_text(record_id, int(xid) if xid else None)))
        if self.mode.backstop:
            # A holdable cursor or a re-deferred trigger runs during COMMIT, after the count. Read-only stops it from
            # writing, but a subtransaction would undo that setting as it ends, so none may be open.
            for name, _ in transaction.savepoints:
                if name == transaction.savepoints[0][0]:
                    queries.add(seal, f"RELEASE {quote(name)}", keep=False)
            queries.add(seal, "SET TRANSACTION READ ONLY")

    def _leave(self, transaction: Transaction, phase: Phase) -> None:
        """The backend is no longer in the transaction."""
        transaction.move_to(phase)
        self.transaction = None
        self.commits += phase is Phase.COMMITTED and transaction.record_id is not None
        self._settings.after_transaction()
        if transaction.own_catalog:
            self.text.forget_scope()
        self._caller.transaction_ended()

    # ---- After `execute`

    @property
    def unfinished(self) -> bool:
        """False if `finish` would do nothing."""
        transaction, settings = self.transaction, self._settings
        open_ended = settings.changed_in_transaction if transaction is None else not transaction.explicit
        return open_ended or self._backend.unsynced or settings.stale

    async def finish(self, last: Call | None = None) -> None:
        """End what a direct connection would end with the Query or the batch. An error is laid to `last`."""
        transaction, backend = self.transaction, self._backend
        try:
            if transaction and not transaction.explicit:
                await (self.roll_back() if backend.status == FAILED or backend.skipping else self.commit())
            elif backend.unsynced:
                await self.queries.sync()
            if backend.status == IDLE:
                self._settings.after_transaction()
            if self._settings.stale:
                await self.ready()
        except (Refusal, BackendError) as error:
            raise (CallFailed(error, last) if last else error) from None

    async def fail(self, error: Exception, call: Call | None = None, *, end_transaction: bool = False) -> None:
        """Leave the backend as a failed statement would, and note the failure."""
        transaction, backend = self.transaction, self._backend
        if transaction and (end_transaction or not transaction.explicit):
            await self.roll_back()
        elif backend.unsynced or (backend.status != IDLE and not isinstance(error, StatementFailed)):
            if transaction is None and backend.status != IDLE:
                await self.roll_back()  # a probe's own transaction, cut short
            elif transaction and isinstance(error, Refusal) and error.give_way:
                # The client still believes that it is in a transaction, and must not find itself in autocommit.
                await self.roll_back()
                chain = transaction.chain or Chain("", self._settings.may_write)
                await self._open(chain.writable, chain=chain)
            await self.queries.fail()
        if (transaction := self.transaction) and backend.status == FAILED and not transaction.savepoints:
            await self.outcome.rolled_back(transaction)  # nothing can revive it

        if isinstance(error, Refusal):
            await self.outcome.refused(error, call)
        elif call and isinstance(error, BackendError) and error.sqlstate != "57014":
            await self.outcome.failed(call, error.sqlstate, str(error))  # a tool that tires of a hold cancels it

    async def roll_back(self) -> None:
        """The whole transaction, whatever state it is in."""
        transaction, queries = self.transaction, self.queries
        if transaction:
            transaction.move_to(Phase.ROLLING_BACK)
        try:
            if self._backend.unsynced:
                await queries.fail()
            if self._backend.status != IDLE:
                queries.forget()
                await queries.despite_cancel(
                    lambda: queries.finish(queries.batch("ROLLBACK", notices=False), sync=True)
                )
        except BackendError as error:
            raise StateUnknown("could not roll back") from error
        if transaction:
            await self._rolled_back(transaction)

    async def _rolled_back(self, transaction: Transaction) -> None:
        self._leave(transaction, Phase.ROLLED_BACK)
        self._counters_dirty |= transaction.needs_measure  # only the count at COMMIT zeroes them
        await self.outcome.rolled_back(transaction)

    @property
    def committing(self) -> bool:
        """COMMIT has been sent, and its answer has not come."""
        return self.transaction is not None and self.transaction.phase is Phase.COMMITTING

    async def close(self) -> None:
        """The connection is about to be closed. Only a rollback that is seen to happen gives approvals back."""
        if (transaction := self.transaction) and self.committing:
            transaction.move_to(Phase.IN_DOUBT)
            await self.outcome.committed(transaction)
        elif transaction and not self._backend.lost and not self._backend.busy:
            await self.roll_back()


def _outside_block(words: str) -> BackendError:
    """The proxy's own transaction must not make this work where a direct connection would refuse it."""
    return BackendError({"C": "25P01", "M": f"{words} can only be used in transaction blocks"})
