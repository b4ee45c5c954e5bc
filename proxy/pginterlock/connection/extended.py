"""The extended protocol.

A statement is judged when it is executed, with its values. Parse, Bind and Describe are kept back until their Execute
comes, so that a hold, or the proxy's BEGIN, goes ahead of them. The client cannot tell: it may expect no answer before
it sends Flush or Sync, and either one sends them on.
"""

from collections.abc import Sequence
from functools import partial

from pginterlock.connection import rewrite
from pginterlock.connection.ahead import Ahead
from pginterlock.connection.prepared import Portal, Prepared, check_room
from pginterlock.connection.repeats import take_repeats, values_of
from pginterlock.connection.replies import ReplyRelay
from pginterlock.connection.statements import EMPTY, Statements
from pginterlock.gates.call import Call, CallFailed, RepeatedCall
from pginterlock.gates.plan import Plan, bare
from pginterlock.gates.recording import may_return_rows
from pginterlock.gates.refusal import Refusal
from pginterlock.radius.backend import NO_VALUES, BackendError, Bound
from pginterlock.sql.facts import Effect, SqlError, Statement
from pginterlock.upstream.own_queries import RESERVED
from pginterlock.upstream.payload import Fetch, Message, Payload, RepeatedPayload, StatementFailed
from pginterlock.upstream.settings import depends_on_settings
from pginterlock.wire import peek
from pginterlock.wire.framing import HEADER
from pginterlock.wire.frontend import STATEMENT, Close, Describe, Execute, Parse, bind_fields, read
from pginterlock.wire.kinds import BIND, FAILED, FLUSH, SYNC
from pginterlock.wire.peek import NAME_BYTES


class Extended:
    def __init__(self, statements: Statements) -> None:
        self.kept: list[Message] = []
        self._statements = statements
        self._session = statements.session
        self._backend = statements.backend
        self._inbox = statements.replies.client.inbox
        self._parsed: tuple[bytes, Prepared] | None = None  # the Parse among the kept messages
        self._bound: tuple[bytes, Portal] | None = None  # and the Bind
        self._described = False  # one of them asks for the parameters' types, which the next Bind may need
        # Statements whose Parse waits in the session's outbox. If one fails, all that follows it is skipped.
        self._unsent: dict[bytes, Prepared] = {}
        self.ahead = Ahead(statements, self._named)

    def discard(self) -> None:
        self.kept = []
        self._parsed = self._bound = None
        self._described = False

    def _name(self, name: bytes) -> bytes:
        if name.startswith(RESERVED):
            raise Refusal("42939", f"names that start with {RESERVED.decode()} are the proxy's own", "Use another.")
        if not name.isascii() and not self._backend.settings.unicode_names:
            raise Refusal("42602", "without UTF8, a statement's or portal's name must be ASCII", "Use another.")
        return name[:NAME_BYTES]

    async def parse(self, message: bytes) -> None:
        parse = read(message)
        assert isinstance(parse, Parse)
        if self.kept:
            await self.send_kept()
        statements, session = self._statements, self._session
        if session.waiting:
            await session.ready(parse.text)
        name, names, cache = self._name(parse.name), statements.prepared, session.text.plans
        if not name:
            names.pop(name, None)
        if len(plans := cache.recall(parse.text)) == 1:
            prepared = Prepared(bare(statements.decode(parse.text)), parse.types)
            prepared.planned(plans[0], cache)
        else:
            prepared = Prepared("", parse.types, raw=parse.text)
            prepared.parsed_as(statement := await self._only_statement(parse))
            if instead := rewrite.substitute(statement):
                message = Parse(parse.name, instead, parse.types).encode()
        if name:
            if len(names) + len(self._unsent) >= statements.limits.prepared_statements:
                await session.flush()
            check_room(names, "prepared statements", len(parse.text), statements.limits)
        self.kept.append((message, partial(prepared.accepted, names, name)))
        self._parsed = (name, prepared)
        if name and self._named(name):
            await self.send_kept()  # a duplicate: let it fail now

    async def _only_statement(self, parse: Parse) -> Statement:
        try:
            parsed = await self._statements.parse(parse.text) or [EMPTY]
            if len(parsed) > 1 and self._backend.status != FAILED:
                raise SqlError("cannot insert multiple commands into a prepared statement")
        except (SqlError, Refusal, BackendError):
            await self._session.flush()
            if not parse.name:  # as in Postgres, even one whose Parse was still waiting is gone
                self._statements.prepared.pop(b"", None)
            raise
        return parsed[0]

    async def bind(self, message: bytes) -> None:
        name, statement, formats, values, result_formats = bind_fields(message[HEADER.size :])
        if self._bound or (self._parsed and self._parsed[0] != statement[:NAME_BYTES]):
            await self.send_kept()
        statements, name = self._statements, name and self._name(name)
        prepared = self._parsed[1] if self._parsed else self._named(self._name(statement))
        if prepared is None:
            # The backend may know the name, from a function. It must not run what the proxy has not read.
            named = statement.decode(errors="replace")
            which = f'prepared statement "{named}"' if named else "unnamed prepared statement"
            raise BackendError({"C": "26000", "M": f"{which} does not exist"})
        if name:
            check_room(statements.portals, "portals", len(message) + prepared.size, statements.limits)
        plan, text = prepared.current_plan(self._session.text.plans, statements.caches.generation), prepared.text
        if plan is None:
            plan, text = await self._plan(prepared, new=self._parsed is not None)
        portal = Portal(prepared, plan, text, Bound.of(prepared.types, formats, values), result_formats)
        self.kept.append((message, partial(statements.portals.__setitem__, name, portal)))
        self._bound = (name, portal)

    def _named(self, name: bytes) -> Prepared | None:
        if self._unsent and not self._session.waiting:
            self._unsent.clear()
        return self._unsent.get(name) or self._statements.prepared.get(name)

    async def _plan(self, prepared: Prepared, *, new: bool) -> tuple[Plan, str]:
        """`new`: the backend has not had its Parse yet."""
        statements = self._statements
        statement = await statements.statement_of(prepared)
        plan, text = await statements.plan(statement)
        if new:
            if prepared.raw:
                statements.remember(prepared.raw, [statement], [plan])
            prepared.planned(plan, self._session.text.plans)
        elif not plan.facts.prepared:
            await statements.replan(prepared, plan)
        return plan, text

    async def describe(self, message: bytes) -> None:
        describe = read(message)
        assert isinstance(describe, Describe)
        kept = self._parsed if describe.kind == STATEMENT else self._bound
        if kept and kept[0] == describe.name[:NAME_BYTES] and len(self.kept) < 8:
            self.kept.append((message, None))
            self._described |= describe.kind == STATEMENT
            return
        await self.send_kept()
        self._name(describe.name)
        self.kept.append((message, None))
        await self.send_kept()

    async def close(self, message: bytes) -> None:
        close = read(message)
        assert isinstance(close, Close)
        await self.send_kept()
        names = self._statements.prepared if close.kind == STATEMENT else self._statements.portals
        name = self._name(close.name)
        self.kept.append((message, lambda: names.pop(name, None)))
        await self.send_kept()

    def recall(self, stand_in: bytes) -> Call | None:
        """The call for a whole batch whose plan is cached, which can go straight to the session.

        Its portal is not remembered: it runs to its end, so a later Execute can start nothing.
        """
        statements = self._statements
        bind, data, kinds = peek.split_executed(stand_in[1:])
        _, name, formats, values, result_formats = bind_fields(bind)
        if b"" in statements.portals or (prepared := statements.prepared.get(name)) is None:
            return None
        plan = prepared.current_plan(self._session.text.plans, statements.caches.generation)
        if plan is None or not (plan.may_wait or plan.control):
            return None
        if plan.control and self._answers_first(b"", values, prepared):
            return None
        bound = Bound.of(prepared.types, formats, values) if values or prepared.types else NO_VALUES
        call = Call(plan, prepared.text, bound, Payload(data, statements.replies.relay(plan), True, kinds))
        call.proof_since = prepared.needs_proof_since()
        if any(result_formats):
            call.fetch = Fetch(result_formats)
        return call

    async def execute(self, message: bytes) -> None:
        execute = read(message)
        assert isinstance(execute, Execute)
        statements, bound = self._statements, self._bound
        if (
            not bound
            or bound[0] != execute.portal[:NAME_BYTES]
            or (bound[1].plan.control and self._answers_first(bound[0], bound[1].bound.values, bound[1].prepared))
        ):
            await self.send_kept()
            await self._session.flush()  # a Bind that is waiting would replace the portal
            bound = None
        portal = bound[1] if bound else statements.portals.get(self._name(execute.portal))
        fetch, job, place = Fetch(portal.result_formats if portal else (), execute.max_rows), None, 0
        if portal and not portal.started:
            job, place = await self.ahead.place_of(portal, fetch, self._parsed)
        messages = [*self.kept, (message, None)]
        if self._unsent and not self._session.waiting:
            self._unsent.clear()
        # A name can be prepared only once, and a row's trigger could change how the next row's Parse is read.
        repeatable = not (self._parsed and (self._parsed[0] or depends_on_settings(self._parsed[1].text.encode())))
        shares_packet = bound is not None and not (bound[0] or execute.max_rows or self._described)
        just_parsed = bound is not None and self._parsed is not None
        if self._parsed:
            self._unsent[self._parsed[0]] = self._parsed[1]
        self.discard()
        if portal is None or portal.started:
            await self._resume(messages, portal)
            return
        if not bound:
            await self._refuse_if_changed(portal)
        plan = portal.plan
        only = self._session.transaction is not None or await self._is_alone_in_batch(plan)
        final = bool(self._inbox) and self._inbox[0][0] == SYNC
        relay = statements.replies.relay(plan)
        payload = Payload.extended(messages, relay, shares_packet)
        call = Call(plan, portal.text, portal.bound, payload, only and not job)
        if repeatable and shares_packet and len(self._inbox) > len(messages):
            call = self._with_repeats(call, [message for message, _ in messages])
        call.final, call.fetch, call.proof_since = final, fetch, portal.prepared.needs_proof_since(just_parsed)
        if job:
            call.belongs_to(job, place, fetch)
            self.ahead.advance(call.times)
        try:
            await statements.execute(call, portal)
        except CallFailed:
            if relay.error and not plan.control:  # it passed the gates, and Postgres will not run it again
                portal.executed(relay)
            raise
        if not plan.control:  # each Execute of a COMMIT is judged
            portal.executed(relay)

    def _with_repeats(self, call: Call, messages: list[bytes]) -> Call:
        if not self._backend.learns or not self._session.passes_any_values(call.plan):
            return call
        if (self._session.records or self._statements.read_limits) and may_return_rows(call):
            return call  # each execution's rows must be seen
        more, binds = take_repeats(self._inbox, messages)
        if not binds:
            return call
        binds.insert(0, next(message for message in messages if message[0] == BIND))
        payload = RepeatedPayload(call.payload, more, len(binds))
        return RepeatedCall(call.plan, call.text, binds, partial(values_of, call.bound.types), payload)

    async def flush(self, message: bytes) -> None:
        read(message)
        self.ahead.forget()
        await self.send_kept()
        await self._session.flush()
        self._session.queries.check_cancelled()
        self._statements.replies.client.send(b"")

    async def sync(self, message: bytes) -> None:
        read(message)
        await self.send_kept()

    async def _resume(self, messages: list[Message], portal: Portal | None) -> None:
        plan = portal.plan if portal else None
        relay = ReplyRelay(self._statements.replies, plan)
        relay.rewrite_rows(portal.rewrite if portal else None)
        resume = partial(self._session.resume, Payload.extended(messages, relay), plan)
        limits = self._statements.read_limits
        await (limits.within(relay, resume, portal.rows_relayed if portal else 0) if limits else resume())
        if portal:
            portal.executed(relay)

    async def _refuse_if_changed(self, portal: Portal) -> None:
        """A query resolves its names at Bind and DDL at Execute, so they must mean the same at both."""
        if self._backend.status == FAILED:
            return
        plan, text = await self._statements.plan(await self._statements.statement_of(portal.prepared))
        then = (portal.plan.tables, portal.plan.decision.verdict, portal.plan.facts.prepared and portal.text)
        if then != (plan.tables, plan.decision.verdict, plan.facts.prepared and text):
            reason = "the names in this portal's statement have changed meaning since Bind"
            self._session.mode.refuse(Refusal("55006", reason, "Bind it again."))

    def _answers_first(self, portal: bytes, values: Sequence[bytes | None], prepared: Prepared) -> bool:
        """Whether the Bind of a COMMIT or the like must be answered before the proxy acts on it.

        That is so if the Bind may fail, or if the proxy may have something of its own to say after it.
        """
        transaction = self._session.transaction
        return bool(transaction and (portal or values or prepared.types or not transaction.explicit))

    async def _is_alone_in_batch(self, plan: Plan) -> bool:
        """For a statement outside any transaction. It waits for the next message only where the answer matters."""
        facts, client = plan.facts, self._statements.replies.client
        if facts.effect not in (Effect.READ, Effect.SESSION, Effect.CONTROL) or facts.alone:
            return True
        if facts.control and facts.control.action != "set_transaction":
            return True
        while not client.inbox and not client.gone and not self._backend.lost:
            await client.wait()
        return next((message[0] for message in client.inbox if message[0] != FLUSH), None) == SYNC

    async def send_kept(self) -> None:
        """Send what was kept back, without an Execute."""
        if not self.kept:
            return
        session, relay = self._session, ReplyRelay(self._statements.replies, None)
        payload = Payload.extended(self.kept, relay)
        prepared, portal = self._parsed and self._parsed[1], self._bound and self._bound[1]
        self.discard()
        if portal and self._backend.status != FAILED:
            await self._before_bind(Call(portal.plan, portal.text, portal.bound))
        elif prepared and (new := prepared.statement) and new.facts.plannable and not new.facts.prepared:
            await self._plan(prepared, new=True)
        try:
            about = portal.prepared if portal else prepared
            plan = about.current_plan(session.text.plans, self._statements.caches.generation) if about else None
            since = about.needs_proof_since(about is prepared) if about else 0.0
            await session.send(payload, session.transaction is not None, plan, since)
        except StatementFailed as error:
            if prepared and (await self._statements.statement_of(prepared)).facts.writes:
                await session.outcome.failed_to_parse(prepared.text, error.sqlstate)
            raise
        if prepared:
            prepared.described(relay.types)

    async def _before_bind(self, call: Call) -> None:
        """Planning runs stable functions, and the portal must be made in the transaction that will execute it."""
        await self._session.flush()
        try:
            if self._session.watch.paused and not call.plan.control:
                raise self._session.watch.paused
            self._session.mode.screen(call.plan.decision)
            if self._session.transaction is None and not call.plan.facts.alone:
                await self._session.wrap()
        except (Refusal, BackendError) as error:
            raise CallFailed(error, call) from error
