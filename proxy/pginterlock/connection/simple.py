"""The simple protocol: a Query of any number of statements, and FunctionCall."""

import asyncio
from collections.abc import AsyncIterator

from pginterlock.connection import rewrite
from pginterlock.connection.statements import EMPTY, Statements
from pginterlock.gates import refusal
from pginterlock.gates.call import Call, CallFailed
from pginterlock.gates.job import Job, Known, places_in_jobs
from pginterlock.gates.plan import KEY_SIZE, Plan, bare
from pginterlock.gates.refusal import Refusal
from pginterlock.radius.backend import NO_VALUES, BackendError, Bound
from pginterlock.sql.facts import Effect, Name, Statement
from pginterlock.upstream.payload import Payload
from pginterlock.upstream.settings import depends_on_settings
from pginterlock.wire import frontend, peek
from pginterlock.wire.kinds import FAILED

_FUNCTION_NAME = """
SELECT pg_catalog.format('%s.%I', pronamespace::pg_catalog.regnamespace, proname)
FROM pg_catalog.pg_proc WHERE oid OPERATOR(pg_catalog.=) $1::pg_catalog.oid
"""


def _runs_as_parse(text: str) -> bool:
    """Whether a Parse could stand for this statement's Query. A parameter in it would get another error there."""
    return "$" not in text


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
        plan, text = plans[0], bare(self._statements.decode(raw))
        return Call(plan, text, NO_VALUES, Payload(message, self._statements.replies.relay(plan), _runs_as_parse(text)))

    async def query(self, message: bytes) -> Call:
        statements, query = self._statements, frontend.read(message)
        assert isinstance(query, frontend.Query)
        statements.prepared.pop(b"", None)  # even if it does not parse
        if len(query.text) <= KEY_SIZE and (script := self._recall_script(query.text)):
            for plan, text, offset in script:
                message, last = frontend.query_message(text.encode()), offset == script[-1][2]
                call = await self._execute(plan, text, message, one=True, offset=offset, last=last)
            return call
        parsed, limit = await statements.parse(query.text) or [EMPTY], statements.limits.statements_per_query
        if len(parsed) > limit:
            what = f"this query has {len(parsed):,} statements, and the limit is {limit:,}"
            advice = "Send them in several calls, in one transaction."
            raise refusal.over_limit(what, "limits.statements_per_query", advice)
        if len(parsed) == 1:
            plan, text = await statements.plan(parsed[0])
            statements.remember(query.text, parsed, [plan])
            instead = rewrite.substitute(parsed[0])
            return await self._execute(plan, text, frontend.query_message(instead) if instead else message, one=True)
        one_by_one = statements.read_limits or (self._session.transaction and self._session.transaction.is_recorded)
        if not one_by_one and all(statement.facts.effect is Effect.READ for statement in parsed):
            plans = [(await statements.plan(statement))[0] async for statement in _paced(parsed)]
            if all(plan.plain for plan in plans):  # they go as they came, in one Query
                statements.remember(query.text, parsed, plans)
                for other in plans[1:]:
                    self._session.outcome.count(other.decision.verdict)
                    if self._session.transaction:
                        self._session.transaction.sends(other)
                return await self._execute(plans[0], statements.decode(query.text), message, last=False)
        return await self._one_by_one(parsed)

    def _recall_script(self, raw: bytes) -> list[tuple[Plan, str, int]] | None:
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
        script, at = [], 0
        for number, piece in enumerate(pieces, 1):
            text = piece.strip()
            if len(plans := session.text.plans.recall(text)) != 1 or plans[0].facts.kind == EMPTY.facts.kind:
                return None
            if session.outcome.may_be_retry(plans[0]):
                return None
            action = plans[0].control and plans[0].control.action
            if action and (action, number) not in (("begin", 1), ("commit", len(pieces))):
                return None
            if not (in_block := in_block or action == "begin"):
                return None
            script.append((plans[0], text.decode(), at + piece.index(text)))
            at += len(piece) + 1
        return None if all(plan.plain for plan, _, _ in script) else script

    async def _execute(
        self,
        plan: Plan,
        text: str,
        message: bytes,
        bound: Bound = NO_VALUES,
        *,
        one: bool = False,
        offset: int | None = None,
        last: bool = True,
        within: tuple[Job | None, int] = (None, 0),
    ) -> Call:
        """`one`: the message is a Query of one statement. `offset` is given if the client sent it with others."""
        relay = self._statements.replies.relay(plan, offset or 0, last)
        payload = Payload(message, relay, one and _runs_as_parse(text))
        call = Call(plan, text, bound, payload, offset is None, offset or 0)
        call.final = last
        call.belongs_to(*within)
        await self._statements.execute(call, relay)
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
            call = await self._execute(plan, text, message, one=True, offset=statement.offset, last=last, within=within)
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
        return await self._execute(plan, text, message, Bound.of((), call.formats, call.values))

    async def _function_name(self, oid: int) -> str:
        rows = await self._session.queries.ask(_FUNCTION_NAME, str(oid))
        if not rows:
            raise BackendError({"C": "42883", "M": f"function with OID {oid} does not exist"})
        name = rows[0][0] or ""
        if name.startswith("pg_catalog.") and len(self._functions) < 64:
            self._functions[oid] = name
        return name
