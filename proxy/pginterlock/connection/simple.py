"""The simple protocol: a Query of any number of statements, and FunctionCall."""

import asyncio
from collections.abc import AsyncIterator

from pginterlock.connection import virtual
from pginterlock.connection.line import Outgoing
from pginterlock.connection.link import FAILED
from pginterlock.connection.runner import Runner
from pginterlock.connection.statements import EMPTY
from pginterlock.gates import refusal
from pginterlock.gates.judged import Judged
from pginterlock.gates.transcript import Entry
from pginterlock.radius.backend import NO_VALUES, BackendError, Bound
from pginterlock.sql.facts import Effect, Name, Statement
from pginterlock.wire.frontend import FunctionCall, Query

_FUNCTION_NAME = """
SELECT pg_catalog.format('%s.%I', pronamespace::pg_catalog.regnamespace, proname)
FROM pg_catalog.pg_proc WHERE oid OPERATOR(pg_catalog.=) $1::pg_catalog.oid
"""


def bound_values(types: tuple[int, ...], formats: tuple[int, ...], values: tuple[bytes | None, ...]) -> Bound:
    """One format stands for all the values, and none means text."""
    if len(formats) != len(values):
        formats = (formats[0] if formats else 0,) * len(values)
    return Bound(types, formats, values)


async def _paced(statements: list[Statement]) -> AsyncIterator[Statement]:
    """Lets other connections have their turn."""
    for number, statement in enumerate(statements, 1):
        if number % 64 == 0:
            await asyncio.sleep(0)
        yield statement


async def query(runner: Runner, message: bytes, raw: bytes) -> None:
    runner.names.statements.pop(b"", None)  # as any Query does, even one that does not parse
    statements = await runner.statements.parse(raw) or [EMPTY]
    if len(statements) > (limit := runner.guard.settings.limits.statements_per_query):
        what = f"this query has {len(statements):,} statements, and the limit is {limit:,}"
        raise refusal.over_limit(what, "limits.statements_per_query", "Send them in several calls, in one transaction.")
    if len(statements) == 1 or all(statement.facts.effect is Effect.READ for statement in statements):
        generation = runner.guard.memory.generation
        judged = (
            [await runner.statements.judge(statement) async for statement in _paced(statements)]
            if statements[1:]
            else [await runner.statements.judge(statements[0])]
        )
        plain = all(one.judgement.plain for one in judged)
        if plain or len(judged) == 1:
            if runner.line.link.status != FAILED:
                runner.gates.text.remember(raw, judged, generation)
            for other in judged[1:]:
                runner.gates.ledger.count(other.judgement.verdict)
            instead = virtual.substitute(statements[0])
            outgoing = Outgoing([(Query(instead).encode() if instead else message, None)], simple=True)
            await runner.run(judged[0], NO_VALUES, outgoing)
            return

    await _check_whole(runner, statements)
    for statement in statements:
        await runner.ready()
        text = virtual.substitute(statement) or runner.line.environment.encode(statement.text)
        last = statement is statements[-1]
        outgoing = Outgoing([(Query(text).encode(), None)], simple=True, only=False, last=last, offset=statement.offset)
        await runner.run(await runner.statements.judge(statement), NO_VALUES, outgoing)


async def _check_whole(runner: Runner, statements: list[Statement]) -> None:
    """Refuse now what is sure to be refused later, before an earlier part of the text has been committed."""
    in_block = runner.transactions.current is not None and runner.transactions.current.explicit
    can_ask = runner.line.link.status != FAILED and not runner.transactions.wraps
    temporary: set[Name | None] = set()
    async for statement in _paced(statements):
        facts = statement.facts
        judged = Judged(statement, runner.gates.text.assess(statement, None))
        runner.in_hand = Entry(judged, NO_VALUES)
        runner.gates.refuse_if_denied(judged)
        temporary.update(change.relation for change in facts.alterations if change.temporary)
        if facts.control and facts.control.action in ("begin", "commit", "rollback", "prepare_transaction"):
            in_block = facts.control.action == "begin" or facts.control.chain
        elif can_ask and not in_block and facts.effect in (Effect.WRITE, Effect.SCHEMA, Effect.CODE):
            targets = {write.table for write in facts.writes} | {change.relation for change in facts.alterations}
            if not targets or not targets <= temporary:
                runner.require_transaction(await runner.gates.text.judge(statement))
    runner.in_hand = None


async def function_call(runner: Runner, message: bytes, call: FunctionCall, known: dict[int, str]) -> None:
    """Judged as the SELECT that would make the same call. `known` remembers built-in functions' names."""
    statement = EMPTY
    if runner.line.link.status != FAILED:
        name = known.get(call.oid)
        if name is None:
            rows = await runner.line.ask(_FUNCTION_NAME, str(call.oid))
            if not rows:
                raise BackendError({"C": "42883", "M": f"function with OID {call.oid} does not exist"})
            name = rows[0][0] or ""
            if name.startswith("pg_catalog.") and len(known) < 64:
                known[call.oid] = name
        arguments = ", ".join(f"${number + 1}" for number in range(len(call.values)))
        (statement,) = await runner.guard.memory.statements(f"SELECT {name}({arguments})")
    bound = bound_values((), call.formats, call.values)
    await runner.run(await runner.statements.judge(statement), bound, Outgoing([(message, None)], simple=True))
