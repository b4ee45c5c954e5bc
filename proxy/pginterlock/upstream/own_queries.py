"""The proxy's own statements, sent on the client's backend without the client noticing.

They use names of their own, because a simple Query or an unnamed Parse would destroy the client's unnamed statement.
"""

import hashlib
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from pginterlock.bounded import Bounded
from pginterlock.radius.backend import NO_VALUES, Answer, BackendError, Bound, ProbeError, Row
from pginterlock.upstream.backend import FLUSH_MESSAGE, SYNC_MESSAGE, Backend, Output, Request
from pginterlock.upstream.payload import Payload, Result
from pginterlock.upstream.when_fetched import when_fetched
from pginterlock.wire import backend, kinds
from pginterlock.wire.frontend import PORTAL, STATEMENT, Bind, Close, Describe, Execute, Parse

RESERVED = b"interlock:"  # no client may use a statement or portal name that starts with this
PREPARED = 96  # statements kept per backend

Own = tuple[str, tuple[str, ...], bool]  # a statement, its arguments, and whether to keep it prepared

_PORTAL = RESERVED + b"portal"
_KEPT_PORTAL = RESERVED + b"catalog"  # stays open while the client's statements run
_ONCE = RESERVED + b"once"  # always parsed in the batch that uses it
_SAVEPOINT = '"interlock:probe"'
_CLOSE_PORTAL = Close(PORTAL, _PORTAL).encode()
_CLOSE_KEPT_PORTAL = Close(PORTAL, _KEPT_PORTAL).encode()
_EXECUTE = Execute(_PORTAL).encode() + _CLOSE_PORTAL
_REFUSED = Describe(STATEMENT, RESERVED + b"refused").encode()
_JIT_OFF = """
SELECT pg_catalog.set_config('interlock.jit', pg_catalog.current_setting('jit'), true),
    pg_catalog.set_config('jit', 'off', true)
"""
_JIT_BACK = "SELECT pg_catalog.set_config('jit', pg_catalog.current_setting('interlock.jit'), true)"
_ACKNOWLEDGEMENTS = frozenset((kinds.PARSE_COMPLETE, kinds.BIND_COMPLETE, kinds.CLOSE_COMPLETE, kinds.READY))


def _bind_and_execute(name: bytes, arguments: tuple[str | None, ...], codec: str) -> bytes:
    values = tuple([None if argument is None else argument.encode(codec, "replace") for argument in arguments])
    return Bind(_PORTAL, name, (), values).encode() + _EXECUTE


class QueryBatch:
    """Statements to send together, and what came back. Each statement ends in a Close, whose answer marks its end."""

    passes_rows = simple = False
    data = b""
    kinds = b""  # one byte for each Close
    columns: tuple[str, ...] = ()
    types: tuple[int, ...] = ()
    error: dict[str, str] | None = None
    _repeats = True

    def __init__(self, queries: "OwnQueries", notices: bool) -> None:
        self.queries = queries
        self.results: list[list[Row]] = []  # may be shared with other batches, so they must not be changed
        self._rows: list[Row] = []
        self._notices = notices  # whether the client sees them, as it should a deferred trigger's

    def add(self, messages: bytes, closes: int = 0) -> None:
        self.data += messages
        self.kinds += b"*" * closes

    def never_repeats(self) -> None:
        """Its answer is not worth keeping as a usual one."""
        self._repeats = False

    def requests(self) -> list[Request]:
        return [Request(kinds.CLOSE, self)] * len(self.kinds)

    @property
    def failed(self) -> bool:
        return self.error is not None

    def meaning(self) -> list[list[Row]] | None:
        return self.results if self._repeats else None

    def replay(self, meaning: list[list[Row]], _: Output) -> None:
        self.results = meaning

    def take(self, kind: int, message: bytes) -> bytes | None:
        if kind in _ACKNOWLEDGEMENTS:
            return None
        codec = self.queries.codec
        match backend.read(message):
            case backend.DataRow(values):
                self._rows.append(tuple([None if raw is None else raw.decode(codec, "replace") for raw in values]))
            case backend.CommandComplete() | backend.EmptyQueryResponse():
                self.results.append(self._rows)
                self._rows = []
            case backend.NoticeResponse() if self._notices:
                return message
            case backend.RowDescription(fields):
                self.columns = tuple(field.name.decode(codec, "replace") for field in fields)
            case backend.ParameterDescription(types):
                self.types = types
            case backend.ErrorResponse(fields):
                self.error = {code: text.decode(codec, "replace") for code, text in fields.items()}
                self.queries.forget()
        return None

    def check(self) -> None:
        if self.error:
            raise BackendError(self.error)


class OwnQueries:
    """`flush` sends what has been kept back for this backend, and `keep_back` adds to that.

    The first is awaited before each question or probe.
    """

    def __init__(
        self,
        backend: Backend,
        flush: Callable[[], Awaitable[None]] | None = None,
        keep_back: Callable[[QueryBatch], None] | None = None,
    ) -> None:
        self.flush = flush or backend.drain
        self._keep_back = keep_back or self.send
        self.settings = backend.settings
        self.cancelled = False  # the client has sent a CancelRequest for the statement in hand
        self.polling = False  # the backend is running `poll`, which a cancel must not be sent to
        self._backend = backend
        self._names: dict[str, bytes] = {}
        self._prepared: dict[str, bytes] = {}  # the messages that run each, with no arguments
        self._fixed: Bounded[Hashable, tuple[bytes, bytes]] = Bounded(64)

    @property
    def codec(self) -> str:
        return self.settings.codec

    @property
    def has_room(self) -> bool:
        """For statements that are worth keeping only if that leaves room for those that every session needs."""
        return not self.settings.pooled and len(self._names) < PREPARED - 32

    def set_cancelled(self, cancelled: bool) -> None:
        self.cancelled = cancelled

    def check_cancelled(self) -> None:
        if self.cancelled:
            self.cancelled = False
            raise BackendError({"C": "57014", "M": "canceling statement due to user request"})

    async def despite_cancel(self, step: Callable[[], Awaitable[object]]) -> None:
        """For a step that must not fail and can be repeated. A cancel may land late, on the proxy's own statement."""
        for _ in range(5):
            try:
                await step()
                return
            except BackendError as error:
                if error.sqlstate != "57014":
                    raise
        await step()

    def forget(self) -> None:
        """The proxy's statements may have been dropped or replaced, or a Parse of one may never have run."""
        self._prepared.clear()
        self._fixed.clear()

    def batch(self, *statements: str, notices: bool = True) -> QueryBatch:
        batch = QueryBatch(self, notices)
        for sql in statements:
            self.add(batch, sql)
        return batch

    def add(self, batch: QueryBatch, sql: str, arguments: tuple[str | None, ...] = (), *, keep: bool = True) -> None:
        """`keep` prepares the statement for next time."""
        run = None if arguments else self._prepared.get(sql)
        batch.add(run or _bind_and_execute(self._statement(batch, sql, keep=keep), arguments, self.settings.codec), 1)

    def _statement(self, batch: QueryBatch, sql: str, *, keep: bool) -> bytes:
        """The name of its prepared statement. If the backend has none, the batch gains a Parse."""
        if keep and not self.settings.pooled and sql not in self._names and len(self._names) < PREPARED:
            # Behind a pooler, other sessions' statements are on the backend too. A name must say what it runs.
            self._names[sql] = RESERVED + hashlib.sha256(sql.encode()).hexdigest()[:16].encode()
        name = self._names.get(sql, _ONCE)
        if sql not in self._prepared:
            self._parse(batch, name, sql)
            if name != _ONCE:
                self._prepared[sql] = Bind(_PORTAL, name).encode() + _EXECUTE
        return name

    def fixed(self, statements: tuple[Own, ...]) -> QueryBatch:
        """`batch`, for statements and arguments that are sent together again and again."""
        batch = QueryBatch(self, True)
        if known := self._fixed.get(statements):
            batch.data, batch.kinds = known
            return batch
        for sql, arguments, keep in statements:
            self.add(batch, sql, arguments, keep=keep)
        if len(batch.kinds) == len(statements):  # none of them needed a Parse
            self._fixed.put(statements, (batch.data, batch.kinds))
        return batch

    def _parse(self, batch: QueryBatch, name: bytes, sql: str, types: tuple[int, ...] = ()) -> None:
        # After a failure everything is parsed again, and the portal that failed is still there.
        parse = Parse(name, self.settings.encode(sql), types).encode()
        batch.add(_CLOSE_PORTAL + Close(STATEMENT, name).encode() + parse, 2)

    def send(self, batch: QueryBatch, *, sync: bool | None = None) -> None:
        """A Sync ends the client's implicit transaction, so by default there is none while one is open."""
        if sync is None:
            sync = self._backend.status != kinds.IDLE or not self._backend.unsynced
        requests = [Request(kinds.SYNC, batch)] if sync else batch.requests()
        self._backend.send(batch.data + (SYNC_MESSAGE if sync else FLUSH_MESSAGE), requests, sync)

    async def finish(self, batch: QueryBatch, *, sync: bool | None = None) -> list[list[Row]]:
        """Send the batch, and return the rows of each of its statements. Nothing may be waiting for `flush`."""
        self.send(batch, sync=sync)
        await self._backend.drain()
        batch.check()
        return batch.results

    async def sync(self) -> None:
        await self.finish(self.batch(), sync=True)

    async def ask(self, sql: str, *arguments: str | None) -> list[Row]:
        await self.flush()
        batch = self.batch()
        self.add(batch, sql, arguments)
        return (await self.finish(batch))[0]

    async def ask_once(self, sql: str, *arguments: str | None) -> list[Row]:
        await self.flush()
        batch = self.batch()
        with self._without_jit(batch):
            self.add(batch, sql, arguments, keep=False)
        return (await self.finish(batch))[1]

    @contextmanager
    def _without_jit(self, batch: QueryBatch) -> Iterator[None]:
        """Compiling a query over large catalogs takes seconds, and running it milliseconds."""
        self.add(batch, _JIT_OFF)
        yield
        self.add(batch, _JIT_BACK)

    async def ask_all(self, *statements: str) -> list[list[Row]]:
        await self.flush()
        return await self.finish(self.batch(*statements))

    async def command(self, *statements: str) -> list[list[Row]]:
        """`ask_all`, for statements that are not worth keeping prepared."""
        await self.flush()
        batch = self.batch(notices=False)
        for sql in statements:
            self.add(batch, sql, keep=False)
        return await self.finish(batch)

    def again(self, sql: str, bound: Bound, result: Result) -> Payload:
        """To run a client's statement once more, when its Parse and Bind have been answered already."""
        result.hide_acknowledgements()
        messages = (
            Close(PORTAL, _PORTAL),
            Close(STATEMENT, _ONCE),
            Parse(_ONCE, self.settings.encode(sql), bound.types),
            Bind(_PORTAL, _ONCE, bound.formats, bound.values),
            Execute(_PORTAL),
            Close(PORTAL, _PORTAL),
        )
        return Payload.extended([(message.encode(), None) for message in messages], result)

    def replace_with_failed_transaction(self) -> QueryBatch:
        """Roll back, savepoints and all, and leave the backend in a failed transaction. It waits for nothing."""
        batch = self.batch(notices=False)
        for sql in ("ROLLBACK", "BEGIN"):
            self.add(batch, sql, keep=False)
        batch.add(_REFUSED)
        self.send(batch, sync=True)
        return batch

    async def poll(self, sql: str) -> list[Row]:
        """`ask`, while the client's statement is held."""
        self.polling = True
        try:
            return await self.ask(sql)
        finally:
            self.polling = False

    async def fail(self) -> None:
        """Abort the backend's transaction as any error would, by describing a statement that does not exist."""
        batch = self.batch(notices=False)
        batch.add(_REFUSED)
        self.send(batch, sync=True)
        await self._backend.drain()

    async def grammar_error(self, text: str) -> dict[str, str]:
        """The error that the server's grammar has for this text, or else 42601. Either aborts the transaction.

        Postgres refuses a Parse of two statements as soon as it has read them, so nothing is analysed or locked.
        """
        await self.flush()
        batch = self.batch(notices=False)
        self._parse(batch, _ONCE, f"{text}\n;SELECT")
        self.send(batch, sync=True)
        await self._backend.drain()
        return batch.error or {"C": "42601"}

    async def ask_about_portal(self, sql: str, *, bind: str | None = None) -> list[Row]:
        await self.flush()
        return (await self.finish(self._about_portal(sql, bind)))[-1]

    def ask_about_portal_later(self, sql: str, *, bind: str) -> Callable[[], list[Row] | None]:
        self._keep_back(batch := self._about_portal(sql, bind))
        return lambda: batch.results[-1] if batch.results and not batch.failed else None

    def _about_portal(self, sql: str, bind: str | None) -> QueryBatch:
        batch = self.batch()
        batch.never_repeats()
        if bind:
            defers = self.settings.defers_portals
            with nullcontext() if defers else self._without_jit(batch):
                statement = self._statement(batch, when_fetched(bind) if defers else bind, keep=True)
                batch.add(_CLOSE_KEPT_PORTAL + Bind(_KEPT_PORTAL, statement).encode(), 1)
        self.add(batch, sql, (_KEPT_PORTAL.decode(),))
        return batch

    async def fetch_portal(self) -> list[Row]:
        await self.flush()
        batch = self.batch()
        with self._without_jit(batch):
            batch.add(Execute(_KEPT_PORTAL).encode() + _CLOSE_PORTAL, 1)
        return (await self.finish(batch))[1]

    async def close_portal(self) -> None:
        await self.flush()
        batch = self.batch()
        batch.add(_CLOSE_KEPT_PORTAL, 1)
        await self.finish(batch)

    async def probe(self, sql: str, bound: Bound = NO_VALUES, *, timeout: float) -> Answer:
        (answer,) = await self.probes([(sql, bound)], timeout=timeout)
        if isinstance(answer, ProbeError):
            raise answer
        return answer

    async def probes(self, questions: Sequence[tuple[str, Bound]], *, timeout: float) -> list[Answer | ProbeError]:
        def run(bound: Bound) -> bytes:
            bind = Bind(_PORTAL, _ONCE, bound.formats, bound.values)
            return bind.encode() + Describe(PORTAL, _PORTAL).encode() + _EXECUTE

        batches = await self._probe([(sql, bound, run(bound)) for sql, bound in questions], timeout)
        return [ProbeError(each.error) if each.error else Answer(each.columns, each.results[-1]) for each in batches]

    async def parameter_types(self, sql: str, bound: Bound, *, timeout: float) -> tuple[int, ...]:
        (batch,) = await self._probe([(sql, bound, Describe(STATEMENT, _ONCE).encode())], timeout)
        if batch.error:
            raise ProbeError(batch.error)
        return batch.types

    async def _probe(self, questions: Sequence[tuple[str, Bound, bytes]], timeout: float) -> list[QueryBatch]:
        await self.flush()
        in_block = self._backend.status != kinds.IDLE
        # Rolling back also releases the locks that planning took.
        undo = (f"ROLLBACK TO {_SAVEPOINT}", f"RELEASE {_SAVEPOINT}") if in_block else ("ROLLBACK",)
        if not in_block and self._backend.unsynced:
            await self.sync()
        limit = f"SET LOCAL statement_timeout = {max(int(timeout * 1000), 1)}"
        opening = f"SAVEPOINT {_SAVEPOINT}" if in_block else "BEGIN"
        batches = []
        for sql, bound, messages in questions:
            batch = self.batch(opening, "SET TRANSACTION READ ONLY", "SET LOCAL jit = off", limit, notices=False)
            self._parse(batch, _ONCE, sql, bound.types)
            batch.add(messages)
            closing = self.batch(notices=False)
            closing.add(_CLOSE_PORTAL)
            for statement in undo:
                self.add(closing, statement)
            batches += [batch, closing]
        data = b"".join(batch.data + SYNC_MESSAGE for batch in batches)
        self._backend.send(data, [Request(kinds.SYNC, batch) for batch in batches], True)
        await self._backend.drain()
        for closing in batches[1::2]:
            closing.check()
        self.check_cancelled()
        return batches[::2]
