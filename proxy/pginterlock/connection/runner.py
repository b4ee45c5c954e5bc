"""Takes one statement through the gates and to the backend, whichever protocol it came by."""

from collections.abc import Awaitable, Callable
from functools import partial

from pginterlock.connection import virtual
from pginterlock.connection.errors import Errors
from pginterlock.connection.handshake.parameters import boolean
from pginterlock.connection.line import Line, Outgoing
from pginterlock.connection.link import FAILED, IDLE
from pginterlock.connection.names import Names, Portal
from pginterlock.connection.outcomes import Doubt, Stopped
from pginterlock.connection.statements import Statements
from pginterlock.connection.transactions import Transactions
from pginterlock.connection.watch import Watch
from pginterlock.gates import refusal
from pginterlock.gates.admission import Admission
from pginterlock.gates.guard import Guard
from pginterlock.gates.judged import HOLDS_SETTING, Judged, Needs
from pginterlock.gates.path import Gates
from pginterlock.gates.settings import Agent
from pginterlock.gates.transcript import Entry
from pginterlock.radius.backend import NO_VALUES, BackendError, Bound
from pginterlock.sql.facts import Effect, Facts


class Runner:
    def __init__(self, line: Line, gates: Gates, guard: Guard, agent: Agent) -> None:
        self.line = line
        self.gates = gates
        self.guard = guard
        self.names = Names()
        self.transactions = Transactions(line, gates, agent, guard.settings, self.names.portals.clear)
        self.statements = Statements(line, gates, guard, self.names)
        self.errors = Errors(line, guard, self.transactions)
        self.in_hand: Entry | None = None  # the statement that an error would be about
        self.offset = 0  # and where it starts in its Query
        # A CommandComplete that waits for the proxy's COMMIT, so that a refusal there is the statement's own error.
        # psql would print `DELETE 500` before it, and psycopg cannot leave a pipeline whose Sync fails.
        self.kept_tag: bytes | None = None
        self.routine_busy = False  # something routine has been sent, and its ReadyForQuery is still owed
        self.unfinished: Callable[[], Awaitable[None]] | None = None  # what the coroutine must do about it
        self._agent = agent
        self._link = line.link
        self._environment = line.environment

    async def ready(self) -> None:
        """Wait for the backend to catch up, so that its state is known."""
        link = self._link
        if link.requests:
            await link.drain()
        if self._environment.unsettled and link.status != FAILED and not link.skipping:
            try:
                settle = partial(self._environment.settle, self.line)
                await (self.line.despite_cancel(settle) if link.status == IDLE and not link.unsynced else settle())
            except BackendError as error:
                if link.status == IDLE:
                    raise Doubt("could not restore the session's settings") from error
                raise
            self.gates.text.forget_scope()
            self.gates.text.codec = self._environment.codec

    def hand_over(self, rest: Callable[[], Awaitable[None]]) -> None:
        """Something routine has met with the unexpected. The coroutine runs `rest`, and ends the unit."""
        self.unfinished = rest
        self.line.client.wake()

    def routine_done(self) -> None:
        """A cancel that came too late for it must not hit the next statement."""
        self.routine_busy = self.line.cancelled = False

    def release_tag(self) -> None:
        if self.kept_tag:
            self.line.client.write(self.kept_tag)
            self.kept_tag = None

    async def run(self, judged: Judged, bound: Bound, outgoing: Outgoing, portal: Portal | None = None) -> None:
        judgement, transactions = judged.judgement, self.transactions
        facts = judgement.facts
        self.in_hand, self.offset = Entry(judged, bound), outgoing.offset
        watch = Watch(partial(self.errors.amend, judged, outgoing.offset))
        if self._link.status == FAILED and not facts.control:
            await self.line.deliver(outgoing, watch)
            return
        self.gates.refuse_if_denied(judged)
        if transactions.current is None and self._wants_wrapping(judged, bound, outgoing):
            await transactions.open()
        transaction = transactions.current

        if facts.control and facts.control.action != "finish_prepared":
            if judgement.verdict.matches:
                await self.gates.admit(judged, bound, None)
            else:
                self.gates.ledger.count(judgement.verdict)
            if transaction and facts.control.action not in ("begin", "commit"):
                transaction.statements += 1
            await self.control(judged, transactions.control(judged, outgoing, watch))
            return

        if transaction:
            if not transaction.explicit:
                self.require_transaction(judged, bound)
            if facts.alone == "must" and judgement.verdict.stops:
                raise BackendError({"C": "25001", "M": f"{facts.kind.upper()} cannot run inside a transaction block"})
            if facts.kind in ("fetch", "move", "do") and self._environment.backstop:
                self._refuse_if_portal_is_guarded(portal)
            transaction.statements += 1
            transaction.measured |= not judgement.plain
            transaction.blind |= not self._environment.counting and judgement.needs is not Needs.NOTHING
            watch.keep_tag = outgoing.last and not transaction.explicit
        admission = await self.gates.admit(judged, bound, transaction)
        if not judgement.plain:
            await self._prepare_reply(judged, watch)
        if portal:
            portal.started, portal.rewrite = True, watch.rewrite
        await self._send(admission, outgoing, watch)
        self.kept_tag = watch.tag if watch.keep_tag else None
        if portal:
            portal.finished = watch.tag is not None
            portal.parsed.types = watch.types or portal.parsed.types
        await self._note_effects(judged)
        await self.gates.ran(admission, watch.rows, transaction)

    def _refuse_if_portal_is_guarded(self, own: Portal | None) -> None:
        if any(portal.guarded for portal in self.names.portals.values() if portal is not own):
            reason = "FETCH, MOVE and DO could read a portal that is still to be judged or masked"
            raise refusal.Refusal("55006", reason, "Execute that portal to its end, or close it, first.")

    def _wants_wrapping(self, judged: Judged, bound: Bound, outgoing: Outgoing) -> bool:
        """For a statement that comes outside any transaction."""
        judgement, facts = judged.judgement, judged.judgement.facts
        if facts.control and facts.control.action != "set_transaction":
            return False
        if self._runs_alone(facts) and (outgoing.only or not outgoing.simple):
            return False
        self.require_transaction(judged, bound)
        # Statements that share a Query or a batch are one transaction, as on a direct connection.
        return judgement.needs is not Needs.NOTHING or not outgoing.only

    def _runs_alone(self, facts: Facts) -> bool:
        # A procedure may commit, which it cannot do once wrapped. Only observe mode can afford to let it.
        return facts.alone is not None or (facts.effect is Effect.CODE and self.guard.settings.observe)

    def require_transaction(self, judged: Judged, bound: Bound = NO_VALUES) -> None:
        facts = judged.judgement.facts
        if judged.judgement.needs is Needs.TRANSACTION and not self.transactions.wraps and facts.alone != "must":
            self.in_hand = Entry(judged, bound)
            raise refusal.needs_transaction(f"this {facts.kind.upper()}", parameters=bool(bound.values))

    async def control(self, judged: Judged, step: Awaitable[None]) -> None:
        try:
            await step
        except Stopped as error:
            await self.gates.ledger.failed(Entry(judged, NO_VALUES), error.sqlstate, error.message)
            raise

    async def _prepare_reply(self, judged: Judged, watch: Watch) -> None:
        facts, transaction = judged.judgement.facts, self.transactions.current
        if facts.shows == HOLDS_SETTING:
            await virtual.load_holds(self.line, self.guard.tickets, self._agent.name)
        elif self._environment.backstop:
            explicit = transaction is not None and transaction.explicit
            watch.rewrite = virtual.rewriter(judged.judgement, self._environment, explicit=explicit)
            watch.passes_rows = watch.rewrite is None
        if facts.prepared and facts.prepared.action == "prepare":
            self.statements.check_room(self.names.statements, "prepared statements", len(judged.statement.text))

    async def _send(self, admission: Admission, outgoing: Outgoing, watch: Watch) -> None:
        facts, transaction = admission.entry.judged.judgement.facts, self.transactions.current
        self.line.check_cancelled()
        try:
            if transaction is None and self._runs_alone(facts):
                async with self.transactions.alone():
                    await self.line.deliver(outgoing, watch, sync=facts.kind != "unknown")
            else:
                # A Sync that follows the Execute of a COPY would be swallowed.
                await self.line.deliver(outgoing, watch, sync=not facts.copy_in)
        except Stopped as error:
            if admission.entry.judged.judgement.opaque:
                self.line.forget()
            await self.gates.failed(admission, error.sqlstate, error.message, transaction)
            raise
        if not self._link.unsynced and (self._link.status == IDLE) != (transaction is None):
            raise Doubt("a statement began or ended a transaction unexpectedly")

    async def _note_effects(self, judged: Judged) -> None:
        judgement, facts = judged.judgement, judged.judgement.facts
        if judgement.opaque or (facts.prepared and facts.prepared.action != "execute"):
            self.line.forget()
        if facts.prepared:
            self.statements.note_prepared(judged)
        if facts.effect in (Effect.SCHEMA, Effect.CODE) and self.transactions.current:
            self.gates.text.go_private()
        elif facts.kind == "discard":
            self.gates.text.forget_scope()
        if self.transactions.current is None and (
            facts.kind == "discard" or (facts.effect is not Effect.READ and not facts.settings)
        ):
            self.transactions.counters_dirty = True
        if facts.settings or judgement.opaque:
            for setting in facts.settings:
                if setting.name == "transaction_read_only":
                    self.transactions.set_read_only(bool(boolean(self._environment.encode(setting.value or ""))))
            await self._environment.after(facts, self.line, opaque=judgement.opaque)

    async def resume(self, outgoing: Outgoing, portal: Portal | None) -> None:
        """Execute a portal that has passed the gates already, or a cursor."""
        if (transaction := self.transactions.current) and self._link.status != FAILED:
            await transaction.schema.turn(self.line, judged=False)
        watch = Watch(
            partial(self.errors.amend, portal.judged if portal else None, 0), rewrite=portal.rewrite if portal else None
        )
        await self.line.deliver(outgoing, watch)
        if portal:
            portal.finished = watch.tag is not None
        if portal and portal.judged.judgement.opaque:
            await self._note_effects(portal.judged)
