"""The extended protocol.

A statement is judged when it is executed, with its values. Parse, Bind and Describe are kept back until their Execute
comes, so that a hold, or the proxy's BEGIN, goes ahead of them. The client cannot tell: it may expect no answer before
it sends Flush or Sync, and either one sends them on.
"""

from collections.abc import Callable
from functools import partial

from pginterlock.connection import virtual
from pginterlock.connection.asker import RESERVED
from pginterlock.connection.line import Outgoing
from pginterlock.connection.link import FAILED
from pginterlock.connection.names import NAME_BYTES, Parsed, Portal, tables_of
from pginterlock.connection.outcomes import Stopped
from pginterlock.connection.runner import Runner
from pginterlock.connection.simple import bound_values
from pginterlock.connection.statements import EMPTY
from pginterlock.connection.watch import Watch
from pginterlock.gates.judged import Judged
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.transcript import Entry
from pginterlock.radius.backend import BackendError
from pginterlock.sql.facts import Effect, SqlError
from pginterlock.wire.frontend import STATEMENT, Bind, Close, Describe, Execute, Parse

_SYNC, _FLUSH = b"SH"


class Extended:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._line = runner.line
        self._names = runner.names
        self.kept: list[tuple[bytes, Callable[[], None] | None]] = []
        self._parsed: tuple[bytes, Parsed] | None = None  # the Parse among them
        self._bound: tuple[bytes, Portal] | None = None  # and the Bind

    def discard(self) -> None:
        self.kept = []
        self._parsed = self._bound = None

    def _name(self, name: bytes) -> bytes:
        if name.startswith(RESERVED):
            raise Refusal("42939", f"names that start with {RESERVED.decode()} are the proxy's own", "Use another.")
        if not name.isascii() and not self._line.environment.unicode_names:
            raise Refusal("42602", "without UTF8, a statement's or portal's name must be ASCII", "Use another.")
        return name[:NAME_BYTES]

    async def parse(self, message: bytes, parse: Parse) -> None:
        await self.send_kept()
        name, statements = self._name(parse.name), self._names.statements
        if not name:
            statements.pop(name, None)  # even if the new one does not parse
        parts = await self._runner.statements.parse(parse.text)
        if len(parts) > 1 and self._line.link.status != FAILED:
            raise SqlError("cannot insert multiple commands into a prepared statement")
        if name:
            self._runner.statements.check_room(statements, "prepared statements", len(parse.text))
        parsed = Parsed(parse.text, self._line.environment.codec, parse.types, parts[0] if parts else EMPTY)
        if len(parts) == 1 and (instead := virtual.substitute(parts[0])):
            message = Parse(parse.name, instead, parse.types).encode()
        self.kept.append((message, partial(statements.__setitem__, name, parsed)))
        self._parsed = (name, parsed)
        if name and name in statements:
            await self.send_kept()  # a duplicate: let it fail now

    async def bind(self, message: bytes, bind: Bind) -> None:
        if self._bound or (self._parsed and self._parsed[0] != bind.statement[:NAME_BYTES]):
            await self.send_kept()
        runner, name = self._runner, self._name(bind.portal)
        parsed = self._parsed[1] if self._parsed else self._names.statements.get(self._name(bind.statement))
        if parsed is None:
            # The backend may know the name, from a function. It must not run what the proxy has not read.
            named = bind.statement.decode(errors="replace")
            which = f'prepared statement "{named}"' if named else "unnamed prepared statement"
            raise BackendError({"C": "26000", "M": f"{which} does not exist"})
        if name:
            runner.statements.check_room(self._names.portals, "portals", len(message) + parsed.size)
        bound = bound_values(parsed.types, bind.formats, bind.values)
        portal = Portal(parsed, await self._judge(parsed), bound)
        if self._parsed:
            runner.statements.note_plan(parsed, portal.judged)
        elif not portal.judged.judgement.facts.prepared:
            await runner.statements.refresh_plan(parsed, portal.judged)
        self.kept.append((message, partial(self._names.portals.__setitem__, name, portal)))
        self._bound = (name, portal)

    async def _judge(self, parsed: Parsed) -> Judged:
        runner = self._runner
        generation = runner.guard.memory.generation
        judged = await runner.statements.judge(await runner.statements.statement_of(parsed))
        if self._line.link.status != FAILED and parsed.codec == self._line.environment.codec:
            runner.gates.text.remember(parsed.raw, [judged], generation)
        return judged

    async def describe(self, message: bytes, describe: Describe) -> None:
        kept = self._parsed if describe.kind == STATEMENT else self._bound
        if kept and kept[0] == describe.name[:NAME_BYTES] and len(self.kept) < 8:
            self.kept.append((message, None))
            return
        await self.send_kept()
        self._name(describe.name)
        self.kept.append((message, None))
        await self.send_kept()

    async def close(self, message: bytes, close: Close) -> None:
        await self.send_kept()
        name = self._name(close.name)
        names = self._names.statements if close.kind == STATEMENT else self._names.portals

        def closed() -> None:
            names.pop(name, None)

        self.kept.append((message, closed))
        await self.send_kept()

    async def execute(self, message: bytes, execute: Execute) -> None:
        if not self._bound or self._bound[0] != execute.portal[:NAME_BYTES] or self._answers_first(*self._bound):
            await self.send_kept()
        portal = self._bound[1] if self._bound else self._names.portals.get(self._name(execute.portal))
        outgoing, bound_earlier = Outgoing([*self.kept, (message, None)], simple=False), self._bound is None
        self.discard()
        if portal and bound_earlier and not portal.started:
            await self._refuse_if_changed(portal)
        if portal is None or portal.started:
            await self._runner.resume(outgoing, portal)
            return
        facts = portal.judged.judgement.facts
        if self._runner.transactions.current is None and facts.effect in (Effect.READ, Effect.SESSION, Effect.CONTROL):
            outgoing.only = bool(facts.alone or (facts.control and facts.control.action != "set_transaction"))
            outgoing.only = outgoing.only or await self._sync_is_next()
        await self._runner.run(portal.judged, portal.bound, outgoing, portal)

    async def _refuse_if_changed(self, portal: Portal) -> None:
        """A query resolves its names at Bind and DDL at Execute, so they must mean the same at both."""
        if self._line.link.status == FAILED or not self._line.environment.backstop:
            return
        then, now = (
            portal.judged,
            await self._runner.statements.judge(await self._runner.statements.statement_of(portal.parsed)),
        )
        if (then.statement.text, tables_of(then), then.judgement.verdict) != (
            now.statement.text,
            tables_of(now),
            now.judgement.verdict,
        ):
            raise Refusal(
                "55006", "the names in this portal's statement have changed meaning since Bind", "Bind it again."
            )

    def _answers_first(self, name: bytes, portal: Portal) -> bool:
        """Whether a Bind must be answered before the proxy acts on its COMMIT or the like: it may fail, or the proxy
        may have something of its own to say after it.
        """
        transaction = self._runner.transactions.current
        if transaction is None or portal.judged.judgement.facts.control is None:
            return False
        return bool(name or portal.bound.values or portal.parsed.types) or not transaction.explicit

    async def _sync_is_next(self) -> bool:
        client = self._line.client
        while not client.inbox and not client.gone and not self._line.link.lost:
            await client.wait()
        return next((message[0] for message in client.inbox if message[0] != _FLUSH), None) == _SYNC

    async def send_kept(self) -> None:
        """Send what was kept back, without an Execute."""
        if not self.kept:
            return
        runner, outgoing = self._runner, Outgoing(self.kept, simple=False)
        parsed, portal = self._parsed and self._parsed[1], self._bound and self._bound[1]
        self.discard()
        if portal and self._line.link.status != FAILED:
            # Planning runs stable functions, and the portal must be made in the transaction that will execute it.
            runner.in_hand = Entry(portal.judged, portal.bound)
            runner.gates.refuse_if_denied(portal.judged)
            if runner.transactions.current is None and not portal.judged.judgement.facts.alone:
                await runner.transactions.open()
        elif parsed and parsed.statement and parsed.statement.facts.plannable and not parsed.statement.facts.prepared:
            runner.statements.note_plan(parsed, await runner.statements.judge(parsed.statement))
        watch = Watch(partial(runner.errors.amend, None, 0))
        try:
            await self._line.deliver(outgoing, watch, sync=runner.transactions.current is not None)
        except Stopped as error:
            if parsed and parsed.statement and parsed.statement.facts.writes:
                await runner.gates.failed_to_parse(parsed.statement.text, error.sqlstate)
            raise
        if parsed and watch.types:
            parsed.types = watch.types
