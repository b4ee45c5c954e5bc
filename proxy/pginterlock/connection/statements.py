"""From what a client sends, or names, to the Call that the session executes. Both protocols come through here."""

from collections.abc import Awaitable, Sequence
from dataclasses import replace
from functools import partial

from pginterlock.connection import rewrite
from pginterlock.connection.prepared import Portal, Prepared, check_room
from pginterlock.connection.read_limits import ReadLimits
from pginterlock.connection.replies import Replies, ReplyRelay
from pginterlock.gates.call import Call, CallFailed
from pginterlock.gates.plan import Plan, bare
from pginterlock.gates.recording import may_return_rows
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.services import Services
from pginterlock.gates.session import GuardedSession
from pginterlock.gates.settings import Agent
from pginterlock.radius.backend import BackendError, ProbeError
from pginterlock.sql.facts import Effect, Facts, SqlError, Statement
from pginterlock.sql.parser import LARGE_TEXT
from pginterlock.sql.statements import inline_execute, prepared_body
from pginterlock.upstream import version
from pginterlock.upstream.backend import Backend
from pginterlock.wire.kinds import FAILED
from pginterlock.wire.peek import NAME_BYTES

EMPTY = Statement("", 0, Facts("empty", Effect.READ))
_NOT_PARSED = Statement("/* not parsed */", 0, Facts("unknown", Effect.MAINTENANCE, alone="may"))


class Statements:
    def __init__(
        self, session: GuardedSession, backend: Backend, replies: Replies, services: Services, agent: Agent
    ) -> None:
        self.session = session
        self.backend = backend
        self.replies = replies
        self.caches = services.caches
        self.limits = services.settings.limits
        self.prepared: dict[bytes, Prepared] = {}
        # A portal that is not here is a cursor, or a known read: either has been judged already.
        self.portals: dict[bytes, Portal] = {}
        self._tickets = services.tickets
        self._agent = agent.name
        self.read_limits = ReadLimits(services, agent, session) if agent.reads and session.mode.asks else None

    def decode(self, raw: bytes) -> str:
        settings = self.backend.settings
        try:
            return raw.decode(settings.codec)
        except UnicodeDecodeError as error:
            reason = f"byte {error.start + 1} of the statement cannot be read in client_encoding"
            advice = "Send it as UTF8, with client_encoding set to match."
            raise Refusal("22021", f"{reason} {settings.client_encoding}", advice) from error

    async def parse(self, raw: bytes, most: int | None = None) -> list[Statement]:
        try:
            return await self.caches.statements(self.decode(raw), most)
        except (SqlError, Refusal) as error:
            await self.session.flush()
            try:
                self.session.mode.refuse(error)
            except SqlError:
                raise await self._parse_error(self.decode(raw), error) from None
            return [_NOT_PARSED]

    async def _parse_error(self, text: str, error: SqlError | Refusal) -> Exception:
        """The parser gives no SQLSTATE, so the server is asked about any error that may not be one of syntax."""
        found: SqlError | Refusal | ProbeError = error
        if error.sqlstate == "42601" and not str(error).startswith("syntax error") and len(text) <= LARGE_TEXT:
            fields = await self.session.queries.grammar_error(text)
            found = error if fields["C"] == "42601" else ProbeError(fields)
        if isinstance(found, SqlError) and found.sqlstate == "42601":
            found = version.noting_newer_grammar(found, self.backend.settings.server_version)
        await self.session.outcome.failed_to_parse(text, found.sqlstate)
        return found

    def remember(self, raw: bytes, statements: list[Statement], plans: Sequence[Plan]) -> None:
        """So that `recall` finds these plans. A recalled statement's text is taken to be all of `raw`."""
        if all(plan.plain for plan in plans) or (
            plans[0].fits_any_literals and bare(self.decode(raw)) == statements[0].text.strip()
        ):
            self.session.text.remember(raw, plans)

    async def plan(self, statement: Statement) -> tuple[Plan, str]:
        """With the text that was judged. For SQL's EXECUTE, that is the statement which it runs."""
        executes = statement.facts.prepared
        if not executes or executes.action != "execute" or self.backend.status == FAILED:
            return await self.session.plan(statement), statement.text
        await self.session.flush()  # a Parse of that name may be waiting
        name = executes.name or ""
        prepared = self.prepared.get(name.encode()[:NAME_BYTES])
        if prepared is None:
            self.session.mode.refuse(BackendError({"C": "26000", "M": f'prepared statement "{name}" does not exist'}))
            return await self.session.plan(statement), statement.text
        prepare = prepared.prepare_text or f"PREPARE p AS {(await self.statement_of(prepared)).text}"
        try:
            (inlined,) = await self.caches.statements(await self.caches.read(inline_execute, statement.text, prepare))
        except SqlError as error:
            raise Refusal("42601", f"cannot tell what EXECUTE {name} would do: {error}") from error
        # Marked as an EXECUTE still, so that its text is never remembered as a plain read.
        plan = await self.session.plan(replace(inlined, facts=replace(inlined.facts, prepared=executes)))
        await self.replan(prepared, plan)
        return plan, inlined.text

    async def statement_of(self, prepared: Prepared) -> Statement:
        statement = prepared.statement or next(iter(await self.caches.statements(prepared.text)), EMPTY)
        prepared.parsed_as(statement)
        return statement

    async def replan(self, prepared: Prepared, plan: Plan) -> None:
        """Make sure that a statement prepared earlier will use the tables that it has just been judged by."""
        text, transaction = self.session.text, self.session.transaction
        # The session can make one name mean another table, with the same OIDs before and after, only by itself.
        own_names = (transaction and transaction.own_catalog) or (text.last_scope and text.last_scope.temporary)
        same = prepared.plan and prepared.plan.tables == plan.tables and (prepared.cache is text.plans or not own_names)
        if plan.tables and not same and self.backend.status != FAILED:
            await self.session.queries.ask("DISCARD PLANS")
        prepared.planned(plan, text.plans)

    def execute(self, call: Call, portal: Portal | None = None) -> Awaitable[None]:
        """`GuardedSession.execute`, with what only a client needs around it. `portal` is the call's own."""
        failed = self.backend.status == FAILED
        limits = self.read_limits if self.read_limits and may_return_rows(call) and not failed else None
        if not limits and (call.plan.may_wait or call.plan.control or failed):  # these need nothing around them
            return self.session.execute(call)
        relay = call.payload.result
        assert isinstance(relay, ReplyRelay)
        return self._limited(limits, call, relay, portal) if limits else self._execute(call, relay, portal)

    async def _limited(self, limits: ReadLimits, call: Call, relay: ReplyRelay, portal: Portal | None) -> None:
        try:
            await limits.within(relay, partial(self._execute, call, relay, portal))
        except Refusal as error:
            raise CallFailed(error, call) from error

    async def _execute(self, call: Call, relay: ReplyRelay, portal: Portal | None) -> None:
        plan, facts, session = call.plan, call.plan.facts, self.session
        if session.waiting:
            await session.flush()
        try:
            session.mode.screen(plan.decision)
            if facts.kind in ("fetch", "move", "do") and any(
                p.guarded for p in self.portals.values() if p is not portal
            ):
                reason = "FETCH, MOVE and DO could read a portal that is still to be judged or masked"
                session.mode.refuse(Refusal("55006", reason, "Execute that portal to its end, or close it, first."))
            if facts.prepared and facts.prepared.action == "prepare":
                check_room(self.prepared, "prepared statements", len(call.text), self.limits)
            await rewrite.load(facts.shows, session, self._tickets, self._agent)
        except (Refusal, BackendError) as error:
            raise CallFailed(error, call) from error
        relay.rewrite_rows(rewrite.rewriter(plan, session))
        try:
            await session.execute(call)
        finally:
            if facts.prepared and relay.tag:
                await self._note_prepared(call)

    async def _note_prepared(self, call: Call) -> None:
        change = call.plan.facts.prepared
        assert change
        name = (change.name or "").encode()[:NAME_BYTES]
        if change.action == "prepare":  # the protocol can bind it too
            body, _ = await self.caches.read(prepared_body, call.text)
            self.prepared[name] = Prepared(body, prepare_text=call.text)
            self.prepared[name].planned(call.plan, self.session.text.plans)
        elif change.action == "deallocate":
            for gone in [name] if name else [named for named in self.prepared if named]:
                self.prepared.pop(gone, None)
