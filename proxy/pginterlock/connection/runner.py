"""Takes one statement through the gates and to the backend, whichever protocol it came by."""

from dataclasses import replace
from functools import partial

from pginterlock.connection import virtual
from pginterlock.connection.line import Line, Outgoing
from pginterlock.connection.link import FAILED, IDLE
from pginterlock.connection.names import NAME_BYTES, Names, Parsed, Portal
from pginterlock.connection.outcomes import Doubt, Stopped
from pginterlock.connection.transactions import Transactions
from pginterlock.connection.watch import Watch
from pginterlock.gates import refusal
from pginterlock.gates.guard import Guard
from pginterlock.gates.judged import HOLDS_SETTING, Judged, Needs
from pginterlock.gates.path import Admission, Gates
from pginterlock.gates.settings import Agent
from pginterlock.gates.transcript import Entry
from pginterlock.radius.backend import NO_VALUES, BackendError, Bound
from pginterlock.sql.facts import Effect, Facts, SqlError, Statement
from pginterlock.sql.statements import inline_execute
from pginterlock.wire import backend

_ERROR = ord("E")
_ON = ("on", "true", "yes", "1")
EMPTY = Statement("", 0, Facts("empty", Effect.READ))


class Runner:
    def __init__(self, line: Line, gates: Gates, guard: Guard, agent: Agent) -> None:
        self.line = line
        self.gates = gates
        self.guard = guard
        self.names = Names()
        self.transactions = Transactions(line, gates, agent, guard.settings, self.names.portals.clear)
        self.in_hand: Entry | None = None  # the statement that an error would be about
        self.offset = 0  # and where it starts in its Query
        # A CommandComplete that waits for the proxy's COMMIT, so that a refusal there is the statement's own error.
        # psql would print `DELETE 500` before it, and psycopg cannot leave a pipeline whose Sync fails.
        self.kept_tag: bytes | None = None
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
                await self._environment.settle(self.line)
            except BackendError as error:
                if link.status == IDLE:
                    raise Doubt("could not restore the session's settings") from error
                raise
            self.gates.text.forget_scope()
            self.gates.text.codec = self._environment.codec

    def release_tag(self) -> None:
        if self.kept_tag:
            self.line.client.write(self.kept_tag)
            self.kept_tag = None

    async def parse(self, raw: bytes) -> list[Statement]:
        try:
            text = self._environment.decode(raw)
            return await self.guard.memory.statements(text)
        except (SqlError, refusal.Refusal) as error:
            if self.guard.settings.observe:
                return [Statement("/* not parsed */", 0, Facts("unknown", Effect.MAINTENANCE, alone="may"))]
            if isinstance(error, SqlError):
                await self.gates.failed_to_parse(text, error.sqlstate)
            raise

    async def statement_of(self, parsed: Parsed) -> Statement:
        if parsed.statement is None:
            parsed.statement = next(iter(await self.guard.memory.statements(parsed.raw.decode(parsed.codec))), EMPTY)
        return parsed.statement

    async def judge(self, statement: Statement) -> Judged:
        """The text gate. SQL's EXECUTE is judged as the statement that it runs."""
        facts = statement.facts
        if self._link.status == FAILED and not facts.control:
            return Judged(statement, self.gates.text.assess(statement, None))  # the backend will refuse it
        if facts.prepared and facts.prepared.action == "execute":
            statement = await self._executed(statement, facts.prepared.name or "")
        return await self.gates.text.judge(statement)

    async def _executed(self, statement: Statement, name: str) -> Statement:
        parsed = self.names.statements.get(name.encode()[:NAME_BYTES])
        if parsed is None:
            if self.guard.settings.observe:
                return statement
            raise BackendError({"C": "26000", "M": f'prepared statement "{name}" does not exist'})
        prepare = parsed.prepare_text or f"PREPARE p AS {(await self.statement_of(parsed)).text}"
        try:
            (inlined,) = await self.guard.memory.statements(inline_execute(statement.text, prepare))
        except SqlError as error:
            raise refusal.Refusal("42601", f"cannot tell what EXECUTE {name} would do: {error}") from error
        # Marked as an EXECUTE still, so that its text is never remembered as a plain read.
        return replace(inlined, facts=replace(inlined.facts, prepared=statement.facts.prepared))

    async def run(self, judged: Judged, bound: Bound, outgoing: Outgoing, portal: Portal | None = None) -> None:
        judgement, transactions = judged.judgement, self.transactions
        facts = judgement.facts
        self.in_hand, self.offset = Entry(judged, bound), outgoing.offset
        watch = Watch(partial(self.amend, judged, outgoing.offset))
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
            await self._control(judged, outgoing, watch)
            return

        if transaction:
            if not transaction.explicit:
                self.require_transaction(judged, bound)
            if facts.alone == "must" and judgement.verdict.stops:
                raise BackendError({"C": "25001", "M": f"{facts.kind.upper()} cannot run inside a transaction block"})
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
        if portal and watch.types:
            portal.parsed.types = watch.types
        await self._note_effects(judged, watch)
        await self.gates.ran(admission, watch.rows, transaction)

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

    async def _control(self, judged: Judged, outgoing: Outgoing, watch: Watch) -> None:
        control = judged.judgement.facts.control
        assert control
        try:
            await self.transactions.control(control, outgoing, watch)
        except Stopped as error:
            await self.gates.ledger.failed(Entry(judged, NO_VALUES), error.sqlstate, error.message)
            raise

    async def _prepare_reply(self, judged: Judged, watch: Watch) -> None:
        facts, transaction = judged.judgement.facts, self.transactions.current
        if facts.shows == HOLDS_SETTING:
            await virtual.load_holds(self.line, self.guard.desk, self._agent.name)
        elif self._environment.backstop:
            explicit = transaction is not None and transaction.explicit
            watch.rewrite = virtual.rewriter(judged.judgement, self._environment, explicit=explicit)
            watch.passes_rows = watch.rewrite is None
        if facts.prepared and facts.prepared.action == "prepare":
            self.check_room(self.names.statements, "prepared statements")

    def check_room(self, names: dict[bytes, Parsed] | dict[bytes, Portal], what: str) -> None:
        if len(names) >= (limit := self.guard.settings.limits.prepared_statements):
            advice = "Close those that you no longer need."
            raise refusal.over_limit(f"this connection has {limit:,} {what}", "limits.prepared_statements", advice)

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

    async def _note_effects(self, judged: Judged, watch: Watch) -> None:
        judgement, facts = judged.judgement, judged.judgement.facts
        if judgement.opaque or (facts.prepared and facts.prepared.action != "execute"):
            self.line.forget()
        if facts.prepared:
            self._note_prepared(judged.statement)
        if facts.effect in (Effect.SCHEMA, Effect.CODE) and self.transactions.current:
            self.gates.text.go_private()
        elif facts.kind == "discard":
            self.gates.text.forget_scope()
        if self.transactions.current is None and facts.effect is not Effect.READ and not facts.settings:
            self.transactions.counters_dirty = True
        if facts.settings or judgement.opaque:
            for setting in facts.settings:
                if setting.name == "transaction_read_only":
                    self.transactions.set_read_only((setting.value or "").lower() in _ON)
            await self._environment.after(facts, self.line, opaque=judgement.opaque)

    def _note_prepared(self, statement: Statement) -> None:
        prepared, statements = statement.facts.prepared, self.names.statements
        assert prepared
        name = (prepared.name or "").encode()[:NAME_BYTES]
        if prepared.action == "prepare":
            statements[name] = virtual.prepared_by_sql(statement)
        elif prepared.action == "deallocate" and name:
            statements.pop(name, None)
        elif prepared.action == "deallocate":
            for named in [named for named in statements if named]:
                del statements[named]
            self.transactions.counters_dirty = True  # DISCARD ALL drops temporary tables

    async def resume(self, outgoing: Outgoing, portal: Portal | None) -> None:
        """Execute a portal that has passed the gates already, or a cursor."""
        if (transaction := self.transactions.current) and self._link.status != FAILED:
            await transaction.schema.turn(self.line, judged=False)
        watch = Watch(partial(self.amend, portal and portal.judged, 0), rewrite=portal.rewrite if portal else None)
        await self.line.deliver(outgoing, watch)
        if portal and portal.judged.judgement.opaque:
            await self._note_effects(portal.judged, watch)

    def amend_relayed(self, message: bytes) -> bytes:
        """The same, for an error in a read that took the shortcut."""
        error = backend.decode(_ERROR, message[5:])
        assert isinstance(error, backend.ErrorResponse)
        return backend.ErrorResponse(self.amend(None, 0, _ERROR, error.fields)).encode()

    def amend(self, judged: Judged | None, offset: int, kind: int, fields: dict[str, bytes]) -> dict[str, bytes]:
        """An error or a notice from the backend, as the client should see it."""
        environment = self._environment
        if offset and "P" in fields:
            fields["P"] = b"%d" % (int(fields["P"]) + offset)
        if judged and judged.judgement.hidden != frozenset() and environment.backstop:
            fields.pop("D", None)  # "Failing row contains ..." would show every column
        if (
            kind == _ERROR
            and fields.get("C") == b"25006"
            and self.transactions.current is None
            and environment.backstop
            and environment.may_write
        ):
            cause = fields.get("M", b"").decode(environment.codec, errors="replace")
            stopped = refusal.needs_transaction(f"this statement turns out to write ({cause}), so it", parameters=False)
            return self.line.fields("ERROR", stopped.sqlstate, stopped.message("Nothing was changed."))
        return fields
