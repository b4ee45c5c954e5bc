"""The simple protocol: a Query of any number of statements, and FunctionCall."""

import asyncio
from collections.abc import AsyncIterator

from pginterlock.connection import rewrite
from pginterlock.connection.statements import EMPTY, Statements
from pginterlock.gates import refusal
from pginterlock.gates.call import Call, CallFailed
from pginterlock.gates.job import Known, places_in_jobs
from pginterlock.gates.plan import KEY_SIZE, Plan, bare
from pginterlock.gates.refusal import Refusal
from pginterlock.radius.backend import NO_VALUES, BackendError, Bound
from pginterlock.sql.facts import Effect, Name, Statement
from pginterlock.sql.statements import TooManyStatements
from pginterlock.upstream.payload import Payload
from pginterlock.upstream.settings import depends_on_settings
from pginterlock.wire import frontend, peek
from pginterlock.wire.kinds import FAILED

_FUNCTION_NAME = """
SELECT pg_catalog.format('%s.%I', pronamespace::pg_catalog.regnamespace, proname)
FROM pg_catalog.pg_proc WHERE oid OPERATOR(pg_catalog.=) $1::pg_catalog.oid
"""


async def _paced(statements: list[Statement]) -> AsyncIterator[Statement]:
    """Lets other connections have their turn."""
    for number, statement in enumerate(statements, 1):
        if number % 64 == 0 or len(statement.text) > 512:
            await asyncio.sleep(0)
        yield statement


class Simple:
    """Each method returns the last call that it made, to which an error at the proxy's own COMMIT is laid."""

    def __init__(self, statements: Statements) -> None:
        self._statements = statements
        self._session = statements.session
        self._functions: dict[int, str] = {}  # built-in ones' names

    def recall(self, message: bytes) -> Call | None:
        """The call for a Query whose plan is cached, which can go straight to the session."""
        raw = peek.query_text(message)
        if raw is None or len(plans := self._session.text.plans.recall(raw)) != 1:
            return None
        self._statements.prepared.pop(b"", None)  # as any Query does
        return self._call(plans[0], bare(self._statements.decode(raw)), message, True)

    async def query(self, message: bytes) -> Call:
        statements = self._statements
        statements.prepared.pop(b"", None)  # even if it does not parse
        if len(message) <= KEY_SIZE and (script := self._recall_script(peek.query_text(message) or b"")):
            for plan, raw, offset in script:
                text, last = raw.decode(), offset == script[-1][2]
                call = self._call(plan, text, frontend.query_message(raw), True, offset, last)
                await statements.execute(call)
            return call
        query = frontend.read(message)
        assert isinstance(query, frontend.Query)
        limit = statements.limits.statements_per_query
        try:
            parsed = await statements.parse(query.text, limit) or [EMPTY]
        except TooManyStatements as error:
            what = f"this query has {error.count:,} statements, and the limit is {limit:,}"
            advice = "Send them in several calls, in one transaction."
            raise refusal.over_limit(what, "limits.statements_per_query", advice) from None
        if len(parsed) == 1:
            plan, text = await statements.plan(parsed[0])
            statements.remember(query.text, parsed, [plan])
            if instead := rewrite.substitute(parsed[0]):
                message = frontend.query_message(instead)
            return await self._execute(self._call(plan, text, message, True))
        one_by_one = statements.read_limits or (self._session.transaction and self._session.transaction.is_recorded)
        if not one_by_one and all(statement.facts.effect is Effect.READ for statement in parsed):
            plans = [(await statements.plan(statement))[0] async for statement in _paced(parsed)]
            if all(plan.plain for plan in plans):  # they go as they came, in one Query
                statements.remember(query.text, parsed, plans)
                for other in plans[1:]:
                    self._session.outcome.count(other.decision.verdict)
                    if self._session.transaction:
                        self._session.transaction.sends(other)
                return await self._execute(self._call(plans[0], statements.decode(query.text), message, last=False))
        return await self._one_by_one(parsed)

    def _recall_script(self, raw: bytes) -> list[tuple[Plan, bytes, int]] | None:
        """Each statement's plan, text and offset, if every piece between semicolons has a cached plan.

        Each piece is then a whole statement, so no semicolon is inside a string or a comment. None has been denied, and
        the BEGIN and COMMIT that are allowed here leave nothing else for `_check_whole` to find.
        """
        session, pieces = self._session, raw.rstrip(b"; \t\r\n").split(b";")
        if not 1 < len(pieces) <= self._statements.limits.statements_per_query:
            return None
        if b"--" in raw or depends_on_settings(raw):
            return None
        in_block = session.mode.wraps or bool(session.transaction and session.transaction.explicit)
        script: list[tuple[Plan, bytes, int]] = []
        at, plain, recall = 0, True, session.text.plans.recall
        for piece in pieces:
            text = piece.strip()
            if len(plans := recall(text)) != 1:
                return None
            plan, start, at = plans[0], at, at + len(piece) + 1
            if plan.control:
                if (plan.control.action, len(script)) not in (("begin", 0), ("commit", len(pieces) - 1)):
                    return None
                in_block = in_block or plan.control.action == "begin"
            elif plan.facts.kind == EMPTY.facts.kind or session.outcome.may_be_retry(plan):
                return None
            if not in_block:
                return None
            plain = plain and plan.plain
            script.append((plan, text, start + piece.index(text)))
        return None if plain else script

    def _call(
        self, plan: Plan, text: str, message: bytes, one: bool = False, offset: int | None = None, last: bool = True
    ) -> Call:
        """`one`: the message is a Query of one statement. `offset` is given if the client sent it with others."""
        # A Parse can stand for a Query unless there is a parameter in it, which would get another error there.
        payload = Payload(message, self._statements.replies.relay(plan, offset or 0, last), one and "$" not in text)
        call = Call(plan, text, NO_VALUES, payload, offset is None, offset or 0)
        call.final = last
        return call

    async def _execute(self, call: Call) -> Call:
        await self._statements.execute(call)
        return call

    async def _one_by_one(self, parsed: list[Statement]) -> Call:
        statements = self._statements
        await self._check_whole(parsed)
        for statement, within in zip(parsed, places_in_jobs([Known(each) for each in parsed]), strict=True):
            raw = statements.backend.settings.encode(statement.text)
            await self._session.ready(raw)
            plan, text = await statements.plan(statement)
            statements.remember(raw, [statement], [plan])
            message, last = frontend.query_message(rewrite.substitute(statement) or raw), statement is parsed[-1]
            call = self._call(plan, text, message, True, statement.offset, last)
            call.belongs_to(*within)
            await statements.execute(call)
        return call

    async def _check_whole(self, parsed: list[Statement]) -> None:
        """Refuse now what is sure to be refused later, before an earlier part of the text has been committed."""
        session = self._session
        in_block = session.transaction is not None and session.transaction.explicit
        can_ask = self._statements.backend.status != FAILED and session.mode.backstop and not session.mode.wraps
        temporary: set[Name | None] = set()
        async for statement in _paced(parsed):
            facts, call = statement.facts, Call(session.text.assess(statement), statement.text)
            temporary.update(change.relation for change in facts.alterations if change.temporary)
            try:
                session.mode.screen(call.plan.decision)
                if facts.control and facts.control.action in ("begin", "commit", "rollback", "prepare_transaction"):
                    in_block = facts.control.action == "begin" or facts.control.chain
                elif can_ask and not in_block and facts.effect in (Effect.WRITE, Effect.SCHEMA, Effect.CODE):
                    targets = {write.table for write in facts.writes} | {one.relation for one in facts.alterations}
                    if not targets or not targets <= temporary:
                        call = Call(await session.plan(statement), statement.text)
                        session.require_transaction(call)
            except (Refusal, BackendError) as error:
                raise CallFailed(error, call) from error

    async def function_call(self, message: bytes) -> Call:
        """Judged as the SELECT that would make the same call."""
        call, statement = frontend.read(message), EMPTY
        assert isinstance(call, frontend.FunctionCall)
        if self._statements.backend.status != FAILED:
            name = self._functions.get(call.oid) or await self._function_name(call.oid)
            arguments = ", ".join(f"${number + 1}" for number in range(len(call.values)))
            (statement,) = await self._statements.caches.statements(f"SELECT {name}({arguments})")
        plan, text = await self._statements.plan(statement)
        select = self._call(plan, text, message)
        select.bound = Bound.of((), call.formats, call.values)
        return await self._execute(select)

    async def _function_name(self, oid: int) -> str:
        rows = await self._session.queries.ask(_FUNCTION_NAME, str(oid))
        if not rows:
            raise BackendError({"C": "42883", "M": f"function with OID {oid} does not exist"})
        name = rows[0][0] or ""
        if name.startswith("pg_catalog.") and len(self._functions) < 64:
            self._functions[oid] = name
        return name
