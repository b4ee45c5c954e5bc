"""From what a client sends, or names, to the judged statement that the backend would run."""

from dataclasses import replace

from pginterlock.connection import virtual
from pginterlock.connection.line import Line
from pginterlock.connection.link import FAILED
from pginterlock.connection.names import NAME_BYTES, Names, Parsed, Portal, tables_of
from pginterlock.gates import refusal
from pginterlock.gates.guard import Guard
from pginterlock.gates.judged import Judged
from pginterlock.gates.memory import KEY_SIZE
from pginterlock.gates.path import Gates
from pginterlock.radius.backend import BackendError
from pginterlock.sql.facts import Effect, Facts, SqlError, Statement
from pginterlock.sql.statements import inline_execute

EMPTY = Statement("", 0, Facts("empty", Effect.READ))


class Statements:
    def __init__(self, line: Line, gates: Gates, guard: Guard, names: Names) -> None:
        self._line = line
        self._link = line.link
        self._environment = line.environment
        self._gates = gates
        self._guard = guard
        self._names = names

    async def parse(self, raw: bytes) -> list[Statement]:
        try:
            text = self._environment.decode(raw)
            return await self._guard.memory.statements(text)
        except (SqlError, refusal.Refusal) as error:
            if self._guard.settings.observe:
                return [Statement("/* not parsed */", 0, Facts("unknown", Effect.MAINTENANCE, alone="may"))]
            if isinstance(error, SqlError):
                await self._gates.failed_to_parse(text, error.sqlstate)
            raise

    async def statement_of(self, parsed: Parsed) -> Statement:
        if parsed.statement is None:
            parsed.statement = next(iter(await self._guard.memory.statements(parsed.raw.decode(parsed.codec))), EMPTY)
        return parsed.statement

    async def judge(self, statement: Statement) -> Judged:
        """The text gate. SQL's EXECUTE is judged as the statement that it runs."""
        facts = statement.facts
        if self._link.status == FAILED and not facts.control:
            return Judged(statement, self._gates.text.assess(statement, None))  # the backend will refuse it
        if facts.prepared and facts.prepared.action == "execute":
            return await self._judge_executed(statement, facts.prepared.name or "")
        return await self._gates.text.judge(statement)

    def note_plan(self, parsed: Parsed, judged: Judged) -> None:
        parsed.tables, parsed.known = tables_of(judged), self._gates.text.known
        parsed.generation = self._guard.memory.generation

    async def refresh_plan(self, parsed: Parsed, judged: Judged) -> None:
        """Make sure that a statement prepared earlier will use the tables that it has just been judged by."""
        text, tables = self._gates.text, tables_of(judged)
        unchanged = parsed.known is text.known
        if parsed.tables is None:
            same = unchanged and parsed.generation == self._guard.memory.generation
        else:
            same = parsed.tables == tables and (unchanged or not text.has_own_names)
        if tables and not same and self._link.status != FAILED:
            await self._line.ask("DISCARD PLANS")
        self.note_plan(parsed, judged)

    async def _judge_executed(self, statement: Statement, name: str) -> Judged:
        parsed = self._names.statements.get(name.encode()[:NAME_BYTES])
        if parsed is None:
            if self._guard.settings.observe:
                return await self._gates.text.judge(statement)
            raise BackendError({"C": "26000", "M": f'prepared statement "{name}" does not exist'})
        prepare = parsed.prepare_text or f"PREPARE p AS {(await self.statement_of(parsed)).text}"
        try:
            (inlined,) = await self._guard.memory.statements(inline_execute(statement.text, prepare))
        except SqlError as error:
            raise refusal.Refusal("42601", f"cannot tell what EXECUTE {name} would do: {error}") from error
        # Marked as an EXECUTE still, so that its text is never remembered as a plain read.
        inlined = replace(inlined, facts=replace(inlined.facts, prepared=statement.facts.prepared))
        judged = await self._gates.text.judge(inlined)
        await self.refresh_plan(parsed, judged)
        return judged

    def check_room(self, names: dict[bytes, Parsed] | dict[bytes, Portal], what: str, size: int) -> None:
        limits, advice = self._guard.settings.limits, "Close those that you no longer need."
        if len(names) >= limits.prepared_statements:
            raise refusal.over_limit(f"this connection has {len(names):,} {what}", "limits.prepared_statements", advice)
        # Small ones are bounded well enough by their number.
        if size > KEY_SIZE and size + sum(one.size for one in names.values()) > limits.statement_bytes:
            raise refusal.over_limit(f"this connection's {what} are too large in all", "limits.statement_bytes", advice)

    def note_prepared(self, judged: Judged) -> None:
        prepared, statements = judged.statement.facts.prepared, self._names.statements
        assert prepared
        name = (prepared.name or "").encode()[:NAME_BYTES]
        if prepared.action == "prepare":
            statements[name] = virtual.prepared_by_sql(judged.statement)
            self.note_plan(statements[name], judged)
        elif prepared.action == "deallocate" and name:
            statements.pop(name, None)
        elif prepared.action == "deallocate":
            for named in [named for named in statements if named]:
                del statements[named]
