"""The path of a write. Read `execute` first: its steps follow in order, and those of `commit` are in commit.py.

The backend is read-only by default. `_open` lifts that for a transaction, and `commit` is the only way for one to end
with its writes. The one exception is `_run`, for an allowed or approved statement that no transaction can hold.
"""

import asyncio
from collections.abc import Awaitable
from functools import partial

from pginterlock.gates import refusal
from pginterlock.gates.approval import Approvals
from pginterlock.gates.call import Call, CallFailed
from pginterlock.gates.caller import Caller
from pginterlock.gates.commit import Commits
from pginterlock.gates.decision import PASSED, Approval, Decision
from pginterlock.gates.effects import EffectWatch
from pginterlock.gates.estimate import EstimateGate
from pginterlock.gates.foresight import Foresight
from pginterlock.gates.job import Job
from pginterlock.gates.measure import MeasureGate
from pginterlock.gates.mode import mode_of
from pginterlock.gates.needs import Needs
from pginterlock.gates.outbox import Outbox
from pginterlock.gates.outcome import Outcome
from pginterlock.gates.plan import Plan
from pginterlock.gates.polite import Polite
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.reprieve import Reprieves
from pginterlock.gates.resends import writes
from pginterlock.gates.services import Services
from pginterlock.gates.settings import Agent, Principal
from pginterlock.gates.snapshots import Snapshots, promises
from pginterlock.gates.text import TextGate
from pginterlock.gates.transaction import Chain, Phase, Transaction
from pginterlock.gates.watch import Watch
from pginterlock.policy.verdict import Verdict
from pginterlock.radius.backend import BackendError
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.measure import ZERO_COUNTERS
from pginterlock.sql.facts import Control, Effect, Statement
from pginterlock.sql.setting_values import boolean
from pginterlock.store.store import StoreError
from pginterlock.upstream import packet
from pginterlock.upstream.backend import FAILED, IDLE, Backend, StateUnknown
from pginterlock.upstream.own_queries import OwnQueries
from pginterlock.upstream.payload import Payload, StatementFailed
from pginterlock.upstream.settings import depends_on_settings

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
        self.queries = queries = OwnQueries(backend, self.flush, lambda batch: self._outbox.add_own(batch))
        self.text = TextGate(services, principal, queries)
        self.outcome = Outcome(services, principal, self.text)
        self.mode = mode_of(services.settings)(agent, self.outcome)
        self._services = services
        self._backend = backend
        self._settings = backend.settings
        self._caller = caller or Caller()
        self._estimate = EstimateGate(services, principal, queries)
        self._measure = MeasureGate(services, principal, queries)
        self._polite = Polite(services, backend, queries, self._caller, on=self.mode.asks)
        self._effects = EffectWatch(services, queries, self._polite.lock)
        self._reprieves = Reprieves(services, principal, queries, self._polite)
        self._is_recent = partial(services.recent.has, principal)
        self.records = agent.secret is not None and self.mode.asks  # its transactions, so that a ticket can be run
        self._foresight = Foresight(services, principal, queries, self.text, self._reprieves, self._estimate_only)
        self._snapshots = Snapshots(services, queries, self._caller, self._polite)
        self._approvals = Approvals(
            services,
            principal,
            agent,
            queries,
            self._caller,
            self.text,
            self._foresight,
            self._measure,
            self._snapshots,
        )
        self._resends = self._approvals.resends
        self.watch = Watch(services, principal, agent, backend, queries, self._caller, lambda: self.transaction)
        self._cancelling: asyncio.Future[None] | None = None
        self._running: Call | None = None  # the latest call, if an error in it may be that of a resend
        self._outbox = outbox = Outbox(backend, self.outcome)
        self._commits = Commits(
            services,
            principal,
            backend,
            queries,
            outbox,
            self._caller,
            self.mode,
            self.outcome,
            self._measure,
            self._approvals,
            self._snapshots,
            self.watch,
        )
        self._counters_dirty = False  # the backend's counters may still hold rows from before

    async def execute(self, call: Call) -> None:
        """Take a statement through the gates, and run it or leave it in the outbox for `flush`.

        Raises CallFailed, which may be about an earlier call that was waiting there.
        """
        plan, decision, approval, outbox = call.plan, call.plan.decision, _BY_THE_RULES, self._outbox
        job = call.job
        if self.watch.alert:
            await self._heed_watch(call)
        if self._backend.status == FAILED and not plan.control:
            await self.send(call.payload)  # for Postgres to refuse
            return
        try:
            if outbox.calls and not self._may_follow(call):
                await outbox.flush()
            if self._settings.stale:
                await self.ready()
            self._running = call

            # Text
            if decision is not PASSED:
                self.mode.screen(decision)
            self._admit(call)

            # The rest of its job, through Text and Estimate, and to a person if any of it is held
            if job and job.foreseen is None and self.mode.asks:
                await self._look_ahead(job, call)

            # Estimate
            if plan.estimated or (call.times == 1 and self.outcome.may_be_retry(plan)):
                decision = await self._estimated(call)
            transaction = self.transaction or await self._wrap(call)
            if plan.control:
                transaction = None  # it changes no rows, so it is no part of what the transaction has done
            elif transaction:
                transaction.starting(call, self._settings.counting)
                if transaction.rehearsed and plan.runs_code:
                    self._approvals.check_rehearsal(transaction)
                if decision.sizes:
                    transaction.sized(decision.sizes)
                if decision.verdict.matches:
                    decision = await self._reprieves.reconsider(call, decision, transaction)
            outbox.count(decision.verdict)

            # Hold
            if decision.verdict.matches:
                approval = await self._approved(call, decision, transaction)
                if approval.effects is not None:
                    promised = bool(approval.grant) or promises(approval.ticket)
                    await self._snapshots.before(decision.effects, transaction, promised=promised)

            # Run
            if self.transaction and self.transaction.recording:
                self.transaction.recording.add(call)
            expected = None
            if transaction and (plan.watched or transaction.schema.watching):
                expected = await self._effects.before_statement(call, decision, transaction)
                if expected and (decision.deferred or plan.facts.kind == "do") and self.mode.asks:
                    await self._snapshots.before(expected.effects, transaction, promised=False)  # judged at COMMIT
            if plan.control:
                await self._control(call, plan.control)
            elif transaction and plan.may_wait and call.payload.shares_packet and not decision.verdict.matches:
                self.queries.check_cancelled()
                outbox.add(call, decision, approval, transaction)
                if outbox.full:
                    await outbox.flush()
            else:
                await self._run(call, decision, approval, transaction)
                if transaction and expected is not None:
                    await self._effects.after_statement(expected, decision, approval, transaction)
            if job and job.ticket and transaction and call.place + call.times > job.last:
                await self._approvals.jobs.after(job, transaction)
        except (StatementFailed, Refusal, BackendError) as error:
            raise CallFailed(error, call) from error

    async def commit(self, payload: Payload | None = None) -> None:
        """With the client's COMMIT, or else one of the proxy's. If it fails, the transaction is rolled back."""
        transaction = self.transaction
        assert transaction
        if transaction.second_begin and not (transaction.statements or transaction.transcript.reads):
            self._warn_of_empty_transaction()
        try:
            if transaction.dry_run:
                raise refusal.dry_run_commit()
            measured = transaction.needs_measure and not self._settings.standby
            if not (measured and await self._commits.on_forecast(transaction, payload)):
                await self._commits.in_full(transaction, payload, measured=measured)
        except (Refusal, BackendError, StatementFailed) as error:
            transaction.failed(error, None)
            skipped = payload and not payload.failed and transaction.phase is not Phase.COMMITTING
            await self.roll_back()
            if payload and skipped and (rest := payload.without_execute()):
                await self.send(rest)  # on a direct connection, only its Execute could fail
            raise
        self._leave(transaction, Phase.COMMITTED)
        await self.outcome.committed(transaction)

    def flush(self) -> Awaitable[None]:
        """Send the calls that are waiting. If one fails, raises CallFailed."""
        return self._outbox.flush()

    @property
    def waiting(self) -> bool:
        return bool(self._outbox.calls)

    async def send(
        self, payload: Payload, sync: bool = True, plan: Plan | None = None, proof_since: float = 0.0
    ) -> None:
        """For messages that start no statement, or one that cannot write. Raises StatementFailed.

        `plan` is that of the one statement that they are about, if it is known: see `Transaction.sends`.
        """
        if self.transaction:
            self.transaction.sends(plan, proof_since)
        await self._outbox.flush(payload, sync=sync)
        payload.check()

    # ---- Before `execute`

    async def ready(self, text: bytes = b"") -> None:
        """Wait for the backend to catch up, and put back any setting that the last statement may have changed.

        `text` is what comes next. A trigger of a call that is still waiting could change how Postgres reads it.
        """
        backend = self._backend
        if self._outbox.calls and depends_on_settings(text):
            await self._outbox.flush()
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

    def passes_any_values(self, plan: Plan) -> bool:
        """Whether it is a write whose executions need not be judged one by one, and so may be a RepeatedCall."""
        return plan.may_wait and not plan.plain and self._may_join(plan) and self._backend.status != FAILED

    def passed_by_text(self, plan: Plan) -> bool:
        """No rule matched at Text, and Estimate has nothing to ask."""
        return plan.decision is PASSED and not (plan.estimated or self.outcome.may_be_retry(plan))

    async def changes(self) -> list[RowCount]:
        """What the open transaction has changed so far."""
        transaction = self.transaction
        return await self._measure.so_far(transaction) if transaction and transaction.needs_measure else []

    # ---- The steps of `execute`

    async def _heed_watch(self, call: Call) -> None:
        action = call.plan.control.action if call.plan.control else None
        try:
            if self.watch.interrupted:
                await self.flush()
            await self.watch.before_statement(rolls_back=action == "rollback")
        except Refusal as error:
            if action == "commit" and self.transaction:
                await self.roll_back()
            raise CallFailed(error, call) from error

    def _may_follow(self, call: Call) -> bool:
        """Whether it can be judged and sent before the calls that are waiting have been answered."""
        plan, transaction = call.plan, self.transaction
        if plan.control:
            return (
                plan.decision is PASSED
                and plan.control.action == "commit"
                and bool(transaction and transaction.explicit)
            )
        return self._may_join(plan)

    def _may_join(self, plan: Plan) -> bool:
        return self.passed_by_text(plan) and not self._outbox.may_be_widened_by(plan)

    async def _look_ahead(self, job: Job, call: Call) -> None:
        facts = call.plan.facts
        if call.plan.control or (facts.settings and not call.plan.writes):
            return  # what it sets may change what the rest means
        if facts.kind == "lock" and await self.queries.ask("SHOW transaction_isolation") != [("read committed",)]:
            return  # a look-up would take the snapshot that must come after the lock
        await self._foresight.look(job, call, self.transaction)
        if self._approvals.jobs.may_need_ticket(job) and (transaction := self.transaction or await self._wrap(call)):
            try:
                await self._approvals.jobs.ask(job, call, transaction)
            except StoreError as error:
                raise refusal.store_failing(error) from error
            except CallFailed as error:
                if isinstance(error.error, Refusal) and error.error.rules and job.foreseen:
                    self.outcome.count(job.foreseen[error.call.place].decision.verdict)
                    self._caller.warn(
                        Verdict.of(*(m for each in job.foreseen.values() for m in each.decision.verdict.matches))
                    )
                raise

    def _admit(self, call: Call) -> None:
        plan, transaction = call.plan, self.transaction
        if plan.facts.alone == "must" and transaction and plan.decision.verdict.stops:
            # Nobody is asked about what cannot run.
            raise BackendError({"C": "25001", "M": f"{plan.facts.kind.upper()} cannot run inside a transaction block"})
        if not plan.writes:
            return
        if not (transaction.explicit if transaction else call.only and plan.facts.alone):
            self.require_transaction(call)
        if cause := self._services.record.blocked:
            self.mode.refuse(refusal.unavailable(cause))

    async def _wrap(self, call: Call) -> Transaction | None:
        """Begin a transaction for a statement that comes outside one, if it needs one."""
        plan = call.plan
        if plan.control and plan.control.action != "set_transaction":
            return None
        # Statements that share a Query or a batch are one transaction, as on a direct connection.
        if not call.only or not (plan.needs is Needs.NOTHING or self.mode.runs_alone(call)):
            await self._open(self._settings.may_write)
        return self.transaction

    async def wrap(self) -> None:
        """Begin a transaction that `finish` will end."""
        await self._open(self._settings.may_write)

    def require_transaction(self, call: Call) -> None:
        """For a statement that comes with no BEGIN before it."""
        facts = call.plan.facts
        if call.plan.needs is Needs.TRANSACTION and not self.mode.wraps and facts.alone != "must":
            what = f"this {facts.kind.upper()}"
            self.mode.refuse(refusal.needs_transaction(what, parameters=bool(call.bound.values)), [call])

    async def _estimated(self, call: Call) -> Decision:
        decision = (call.job and call.job.estimated(call)) or await self._estimate_only(call)
        if decision.error:
            self.mode.refuse(decision.error)
        return decision

    async def _estimate_only(self, call: Call) -> Decision:
        try:
            loosened = await self.outcome.loosened(call.plan)
        except StoreError as error:
            self.mode.refuse(refusal.store_failing(error))
            loosened = {}
        return await self._estimate.judge(call, loosened)

    async def _approved(self, call: Call, decision: Decision, transaction: Transaction | None) -> Approval:
        async def again() -> Decision:
            latest = await self._estimate_only(call)
            if latest.error:
                raise latest.error
            return latest

        approval = _BY_THE_RULES
        if self.mode.holds_statement(call, decision, transaction):
            try:
                approval = await self._approvals.for_statement(call, decision, transaction, again)
            except StoreError as error:
                raise refusal.store_failing(error) from error
        self._caller.warn(decision.verdict, refusal.safe_forms(decision.effects))
        return approval

    async def _run(self, call: Call, decision: Decision, approval: Approval, transaction: Transaction | None) -> None:
        plan, ticket, backend = call.plan, approval.ticket, self._backend
        before = await self._measure.before_approved(plan, ticket) if ticket and transaction else None
        self.queries.check_cancelled()
        if transaction is None and self.mode.runs_alone(call):
            self._counters_dirty = True
            if backend.unsynced:
                await self.queries.sync()
            await self._settings.suspend_backstop(self.queries)
        if plan.subject.masks and not decision.verdict.stops:
            self.mode.masking(call)
        if polite := self._polite.applies_to(call):
            await self._outbox.flush()
        if transaction is None:
            await self._intend_alone(call, decision, approval)
        self.watch.exempt_alone = any(each and each.exempt for each in (ticket, approval.grant))
        self._outbox.add(call, decision, approval, transaction)
        try:
            # A Sync that follows the Execute of a COPY would be swallowed, and text that did not parse may be one.
            sync = not plan.facts.copy_in and plan.facts.kind != "unknown"
            await self._outbox.flush(sync=sync, send=partial(self._polite.send, call) if polite else packet.send)
        except (CallFailed, BackendError) as error:
            self.outcome.withdraw()
            if plan.opaque:
                self.queries.forget()
            if isinstance(error, BackendError) and ticket and transaction is None:
                await self.outcome.gave_up(ticket, error, call)
            raise
        finally:
            self.watch.exempt_alone = False
        if not backend.unsynced and (backend.status == IDLE) != (transaction is None):
            raise StateUnknown("a statement began or ended a transaction unexpectedly")

        if plan.changes_session:
            await self._session_changed(plan)
        if transaction is None:
            await self.outcome.ran_alone(call, decision, approval)
            return
        if ticket and before is not None:
            await self._measure.after_approved(call, ticket, before, transaction)

    async def _intend_alone(self, call: Call, decision: Decision, approval: Approval) -> None:
        try:
            self.outcome.intend_alone(call, decision, approval)
        except Refusal as error:
            if approval.ticket:
                await self.outcome.gave_up(approval.ticket, error, call)
            self.mode.refuse(error)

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
                elif setting.name == "interlock.dry_run":
                    transaction.make_dry_run()
        if facts.kind == "discard":
            self.text.forget_scope()
        self._settings.note_custom(plan.custom_settings)
        await self._settings.after_statement(facts, self.queries, opaque=plan.opaque)

    async def resume(self, payload: Payload, plan: Plan | None) -> None:
        """Fetch more from a portal that `execute` has started, or from a cursor, which has no plan."""
        if self.watch.alert:
            await self.watch.before_statement(rolls_back=False)
        if self.transaction and self.transaction.recording:
            self.transaction.recording.stop("the rows of one of its statements were fetched in parts")
        await self.send(payload)
        if plan and plan.opaque:
            await self._session_changed(plan)

    # ---- BEGIN, savepoints and the end

    async def _control(self, call: Call, control: Control) -> None:
        transaction, payload = self.transaction, call.payload
        if transaction is None:
            if control.action != "begin":
                await self.send(payload)  # Postgres warns or fails, as it should
                return
            asked = control.read_only
            await self._open(self._settings.may_write if asked is None else not asked, call)
        elif control.action in ("begin", "set_transaction"):
            await self.send(payload, plan=call.plan, proof_since=call.proof_since)
            if control.action == "begin":
                transaction.begun_again()
            else:
                transaction.count_statement()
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
        if self._commits.proofs.due and writable:
            await self._commits.proofs.make()
        access = "READ WRITE" if writable else "READ ONLY"
        self.transaction, outbox = Transaction(bool(begin or chain), writable, chain, self._is_recent), self._outbox
        if writable and self.records:
            self.transaction.record()
        if begin is None:
            modes = f"{chain.characteristics} {access}" if chain else access * self.mode.backstop
            outbox.add_own(queries.fixed(((f"BEGIN {modes}", (), True),)))
            return
        self.transaction.sends(begin.plan, begin.proof_since)
        lifts, payload = writable and self.mode.backstop, begin.payload
        if lifts and payload.simple:  # a comment may end its text, hence the new line
            payload.replace_query(self._settings.encode(f"{begin.text}\n{access}"))
        outbox.add(begin, PASSED, _BY_THE_RULES, None)
        if lifts and not payload.simple:
            outbox.add_own(queries.batch(f"SET TRANSACTION {access}", notices=False))
        if not payload.shares_packet:
            await outbox.flush()

    async def _savepoint(self, call: Call, control: Control, transaction: Transaction) -> None:
        (words, tag), name = _SAVEPOINTS[control.action], control.savepoint or ""
        limit = self._services.settings.limits.prepared_statements
        if not transaction.explicit:
            raise _outside_block(words)
        if control.action == "savepoint" and len(transaction.savepoints) >= limit:
            advice = "Release the savepoints that you no longer need."
            raise refusal.over_limit(f"{limit:,} savepoints are open", "limits.prepared_statements", advice)
        transaction.count_statement()
        if control.action == "savepoint" and self._backend.status != FAILED:
            await self._effects.before_savepoint(transaction)
        await self.send(call.payload, plan=call.plan, proof_since=call.proof_since)
        if call.payload.result.command != tag:
            raise StateUnknown("lost track of the transaction's savepoints")
        if control.action == "savepoint":
            transaction.saved(name)
        elif control.action == "release":
            transaction.released(name)
        else:
            transaction.rolled_back_to(name, call)
            self._settings.after_rollback_to()
            await transaction.schema.rolled_back_to(self.queries, len(transaction.savepoints))
            if transaction.own_catalog:
                self.text.forget_scope()

    async def _end(self, payload: Payload, control: Control, transaction: Transaction) -> None:
        if not transaction.explicit:
            if control.chain:
                raise _outside_block(f"{control.action.upper()} AND CHAIN")
            self._caller.notice("WARNING", "25P01", "there is no transaction in progress")
        failed = self._backend.status == FAILED
        if control.action == "rollback" or failed:
            await self.send(payload)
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
        await self.flush()

    async def _begin_afresh(self, transaction: Transaction) -> None:
        """The client still believes that it is in a transaction, and must not find itself in autocommit."""
        await self.roll_back()
        chain = transaction.chain or Chain("", self._settings.may_write)
        await self._open(chain.writable, chain=chain)
        await self.flush()

    def _warn_of_empty_transaction(self) -> None:
        """dbt sends such a transaction and means nothing by it, so it cannot be refused."""
        if self._services.policy.rules:
            self._caller.notice("WARNING", "25001", refusal.EMPTY_TRANSACTION)

    def _leave(self, transaction: Transaction, phase: Phase) -> None:
        """The backend is no longer in the transaction."""
        transaction.move_to(phase)
        self.transaction = self._running = None
        self._snapshots.ended(committed=phase is Phase.COMMITTED)
        if phase is Phase.COMMITTED or not self.watch.untold:
            self.watch.transaction_ended()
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
        return open_ended or bool(self._outbox.parts) or self._backend.unsynced or settings.stale

    async def finish(self, last: Call | None = None) -> None:
        """End what a direct connection would end with the Query or the batch. An error is laid to `last`."""
        transaction, backend = self.transaction, self._backend
        try:
            if transaction and not transaction.explicit:
                await (self.roll_back() if backend.status == FAILED or backend.skipping else self.commit())
            elif self._outbox.parts:
                await self._outbox.flush()
            elif backend.unsynced:
                await self.queries.sync()
            if backend.status == IDLE:
                self._settings.after_transaction()
            if self._settings.stale:
                await self.ready()
        except (Refusal, BackendError) as error:
            raise (CallFailed(error, last) if last else error) from None

    def better_error(self, sqlstate: str, plan: Plan | None) -> Refusal | None:
        """What to show the client in place of an error from Postgres, which may only be a consequence."""
        if error := self.watch.take():
            if self.transaction is None:
                self.watch.transaction_ended()
            return error
        if sqlstate == "57014" and self.watch.paused:
            return self.watch.paused
        if not (self.transaction and plan and self._resends.any) or sqlstate.startswith(("25", "40", "5")):
            return None
        unsent = [*self._outbox.unsent, *filter(None, [self._running])]
        failing = next((number for number, call in enumerate(unsent, 1) if call.plan is plan), 0)
        if not (failing and writes(unsent[failing - 1 : failing])):
            return None
        return self._resends.begins_one_that_ran([*self.transaction.transcript.calls, *unsent[:failing]])

    def cancel_statement(self) -> None:
        self._cancelling = asyncio.ensure_future(self._caller.cancel_statement())

    async def cancel_landed(self) -> None:
        """After `cancel_statement`, so that it cannot hit a later one."""
        if self._cancelling:
            await self._cancelling
            self._cancelling = None

    async def fail(self, error: Exception, call: Call | None = None, *, end_transaction: bool = False) -> None:
        """Leave the backend as a failed statement would, and note the failure. Call `flush` first."""
        transaction, backend = self.transaction, self._backend
        if transaction:
            transaction.failed(error, call)
        if transaction and (end_transaction or not transaction.explicit):
            await self.roll_back()
        elif backend.unsynced or (backend.status != IDLE and not isinstance(error, StatementFailed)):
            if transaction is None and backend.status != IDLE:
                await self.roll_back()  # a probe's own transaction, cut short
            elif transaction and isinstance(error, Refusal) and error.give_way:
                await self._begin_afresh(transaction)
            await self.queries.fail()
        if self.transaction and backend.status == IDLE:
            await self.roll_back()  # its BEGIN failed
        if (transaction := self.transaction) and backend.status == FAILED and not transaction.savepoints:
            await self.outcome.rolled_back(transaction)  # nothing can revive it

        if isinstance(error, Refusal):
            await self.outcome.refused(error, call)
        elif call and (
            isinstance(error, StatementFailed) or (isinstance(error, BackendError) and error.sqlstate != "57014")
        ):
            await self.outcome.failed(call, error.sqlstate, str(error))  # a tool that tires of a hold cancels it

    async def roll_back(self) -> None:
        """The whole transaction, whatever state it is in."""
        transaction, queries = self.transaction, self.queries
        if transaction:
            transaction.move_to(Phase.ROLLING_BACK)
        if self._outbox.parts:
            self._outbox.clear()
            queries.forget()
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
    def phase(self) -> Phase | None:
        return self.transaction.phase if self.transaction else None

    @property
    def committing(self) -> bool:
        """COMMIT has been sent and may have run, and its answer has not come."""
        if self.phase is Phase.FORECAST:
            # A backend that is terminated sends all that it has to say first, so the answers show how far it came.
            return self._backend.status != FAILED and (self._commits.as_forecast or not self._backend.said_why)
        return self.phase is Phase.COMMITTING

    async def close(self) -> None:
        """The connection is about to be closed. Only a rollback that is seen to happen gives approvals back."""
        if (transaction := self.transaction) and self.committing:
            for _, call, decision, _, within in self._outbox.calls:
                if within:
                    transaction.ran(call, decision, approved=False)
            transaction.move_to(Phase.IN_DOUBT)
            await self.outcome.committed(transaction)
        elif transaction and not self._backend.lost and not self._backend.busy:
            await self.roll_back()
        elif transaction:
            self.outcome.withdraw()
            self._snapshots.ended(committed=False)
            await self.outcome.refund(transaction)


def _outside_block(words: str) -> BackendError:
    """The proxy's own transaction must not make this work where a direct connection would refuse it."""
    return BackendError({"C": "25P01", "M": f"{words} can only be used in transaction blocks"})
