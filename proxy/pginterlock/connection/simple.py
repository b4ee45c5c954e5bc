"""The simple protocol: a Query of any number of statements, and FunctionCall."""

import asyncio
from collections.abc import AsyncIterator

from pginterlock.connection import rewrite
from pginterlock.connection.replies import ReplyRelay
from pginterlock.connection.statements import EMPTY, Statements
from pginterlock.gates import refusal
from pginterlock.gates.call import Call, CallFailed
from pginterlock.gates.plan import Plan, bare
from pginterlock.gates.refusal import Refusal
from pginterlock.radius.backend import NO_VALUES, BackendError, Bound
from pginterlock.sql.facts import Effect, Name, Statement
from pginterlock.upstream.payload import Payload
from pginterlock.wire import frontend, peek
from pginterlock.wire.kinds import FAILED

_FUNCTION_NAME = """
SELECT pg_catalog.format('%s.%I', pronamespace::pg_catalog.regnamespace, proname)
FROM pg_catalog.pg_proc WHERE oid OPERATOR(pg_catalog.=) $1::pg_catalog.oid
"""


async def _paced(statements: list[Statement]) -> AsyncIterator[Statement]:
    """Lets other connections have their turn."""
    for number, statement in enumerate(statements, 1):
        if number % 64 == 0:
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
        plan = plans[0]
        relay = ReplyRelay(self._statements.replies, plan, 0, not plan.control)
        return Call(plan, bare(self._statements.decode(raw)), NO_VALUES, Payload([(message, None)], relay, True))

    async def query(self, message: bytes) -> Call:
        statements, query = self._statements, frontend.read(message)
        assert isinstance(query, frontend.Query)
        statements.prepared.pop(b"", None)  # even if it does not parse
        parsed, limit = await statements.parse(query.text) or [EMPTY], statements.limits.statements_per_query
        if len(parsed) > limit:
            what = f"this query has {len(parsed):,} statements, and the limit is {limit:,}"
            advice = "Send them in several calls, in one transaction."
            raise refusal.over_limit(what, "limits.statements_per_query", advice)
        if len(parsed) == 1:
            plan, text = await statements.plan(parsed[0])
            statements.remember(query.text, parsed, [plan])
            instead = rewrite.substitute(parsed[0])
            return await self._execute(plan, text, frontend.Query(instead).encode() if instead else message)
        if all(statement.facts.effect is Effect.READ for statement in parsed):
            plans = [(await statements.plan(statement))[0] async for statement in _paced(parsed)]
            if all(plan.plain for plan in plans):  # they go as they came, in one Query
                statements.remember(query.text, parsed, plans)
                for other in plans[1:]:
                    self._session.outcome.count(other.decision.verdict)
                return await self._execute(plans[0], statements.decode(query.text), message)
        return await self._one_by_one(parsed)

    async def _execute(
        self,
        plan: Plan,
        text: str,
        message: bytes,
        bound: Bound = NO_VALUES,
        offset: int | None = None,
        last: bool = True,
    ) -> Call:
        """`offset` is given for a statement that shares its Query."""
        relay = ReplyRelay(self._statements.replies, plan, offset or 0, last and not plan.control)
        call = Call(plan, text, bound, Payload([(message, None)], relay, True), offset is None, offset or 0)
        await self._statements.execute(call, relay)
        return call

    async def _one_by_one(self, parsed: list[Statement]) -> Call:
        await self._check_whole(parsed)
        for statement in parsed:
            await self._session.ready()
            raw = rewrite.substitute(statement) or self._statements.backend.settings.encode(statement.text)
            plan, text = await self._statements.plan(statement)
            message, last = frontend.Query(raw).encode(), statement is parsed[-1]
            call = await self._execute(plan, text, message, offset=statement.offset, last=last)
        return call

    async def _check_whole(self, parsed: list[Statement]) -> None:
        """Refuse now what is sure to be refused later, before an earlier part of the text has been committed."""
        session = self._session
        in_block = session.transaction is not None and session.transaction.explicit
        can_ask = self._statements.backend.status != FAILED and not session.mode.wraps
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
        return await self._execute(plan, text, message, Bound.of((), call.formats, call.values))

    async def _function_name(self, oid: int) -> str:
        rows = await self._session.queries.ask(_FUNCTION_NAME, str(oid))
        if not rows:
            raise BackendError({"C": "42883", "M": f"function with OID {oid} does not exist"})
        name = rows[0][0] or ""
        if name.startswith("pg_catalog.") and len(self._functions) < 64:
            self._functions[oid] = name
        return name
