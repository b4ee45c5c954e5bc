"""The proxy's own statements, sent on the client's backend without the client noticing.

They use names of their own, because a simple Query or an unnamed Parse would destroy the client's unnamed statement.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from typing import Protocol

from pginterlock.connection.link import FLUSH_MESSAGE, IDLE, SYNC_MESSAGE, Link, Request
from pginterlock.radius.backend import NO_VALUES, Answer, BackendError, Bound, ProbeError, Row
from pginterlock.wire import backend
from pginterlock.wire.framing import Reader
from pginterlock.wire.frontend import PORTAL, STATEMENT, Bind, Close, Describe, Execute, Parse

RESERVED = b"interlock:"  # no client may use a statement or portal name that starts with this
PREPARED = 48  # statements kept per backend

_PORTAL = RESERVED + b"portal"
_ONCE = RESERVED + b"once"
_SAVEPOINT = '"interlock:probe"'
_CLOSE_PORTAL = Close(PORTAL, _PORTAL).encode()
_EXECUTE = Execute(_PORTAL).encode() + _CLOSE_PORTAL
_CLOSE, _SYNC = b"CS"
_ROW, _NOTICE = b"DN"


class Encoding(Protocol):
    codec: str


def row_in(message: bytes, codec: str) -> Row:
    return tuple([None if raw is None else raw.decode(codec, errors="replace") for raw in Reader(message[5:]).values()])


# Most commits measure the same few rows as the one before.
_short_row = lru_cache(maxsize=1024)(row_in)


class Batch:
    """Statements to send together, and what came back. Each statement ends in a Close, whose answer marks its end."""

    __slots__ = ("_asker", "_notices", "_rows", "closes", "columns", "data", "error", "results", "types")
    passes_rows = False

    def __init__(self, asker: "Asker", *, notices: bool) -> None:
        self.data = b""
        self.closes = 0
        self.results: list[list[Row]] = []
        self.columns: tuple[str, ...] = ()
        self.types: tuple[int, ...] = ()
        self.error: dict[str, str] | None = None
        self._rows: list[Row] = []
        self._asker = asker
        self._notices = notices  # a deferred trigger's are the client's to see

    def requests(self, *, sync: bool) -> list[Request]:
        return [Request(_SYNC, self)] if sync else [Request(_CLOSE, self)] * self.closes

    def take(self, kind: int, message: bytes) -> bytes | None:
        if kind in b"123Zn":
            return None
        codec = self._asker.text.codec
        if kind == _ROW:
            self._rows.append((_short_row if len(message) < 200 else row_in)(message, codec))
        elif kind in b"CI":
            self.results.append(self._rows)
            self._rows = []
        elif kind == _NOTICE:
            return message if self._notices else None
        else:
            match backend.decode(kind, message[5:]):
                case backend.RowDescription(fields):
                    self.columns = tuple(field.name.decode(codec, errors="replace") for field in fields)
                case backend.ParameterDescription(types):
                    self.types = types
                case backend.ErrorResponse(fields):
                    self.error = {code: text.decode(codec, errors="replace") for code, text in fields.items()}
                    self._asker.forget()
        return None

    def check(self) -> None:
        if self.error:
            raise BackendError(self.error)


class Asker:
    def __init__(self, link: Link, text: Encoding) -> None:
        self._link = link
        self.text = text
        self.cancelled = False  # the client has sent a CancelRequest for the statement in hand
        self._names: dict[str, bytes] = {}
        self._prepared: dict[str, bytes] = {}  # the messages that run each, with no arguments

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

    def prepared(self, sql: str) -> bytes | None:
        """The messages that run a statement, if it needs no Parse. The last of them is its one Close."""
        return self._prepared.get(sql)

    def batch(self, *statements: str, notices: bool = True) -> Batch:
        batch = Batch(self, notices=notices)
        for sql in statements:
            self.add(batch, sql)
        return batch

    def add(self, batch: Batch, sql: str, arguments: Sequence[str | None] = (), *, keep: bool = True) -> None:
        """`keep` prepares the statement for next time."""
        run = self._prepared.get(sql)
        if run is None:
            if keep and sql not in self._names and len(self._names) < PREPARED:
                self._names[sql] = RESERVED + b"%d" % len(self._names)
            name = self._names.get(sql, _ONCE)
            self._parse(batch, name, sql, ())
            run = Bind(_PORTAL, name).encode() + _EXECUTE
            if name != _ONCE:
                self._prepared[sql] = run
        if arguments:
            values = tuple([None if argument is None else self._encode(argument) for argument in arguments])
            run = Bind(_PORTAL, self._names.get(sql, _ONCE), (), values).encode() + _EXECUTE
        batch.data += run
        batch.closes += 1

    def _encode(self, text: str) -> bytes:
        return text.encode(self.text.codec, errors="replace")

    def _parse(self, batch: Batch, name: bytes, sql: str, types: tuple[int, ...]) -> None:
        # After a failure everything is parsed again, and the portal that failed is still there.
        batch.data += _CLOSE_PORTAL + Close(STATEMENT, name).encode() + Parse(name, self._encode(sql), types).encode()
        batch.closes += 2

    def send(self, batch: Batch, *, sync: bool | None = None) -> None:
        """A Sync ends the client's implicit transaction, so by default there is none while one is open."""
        link = self._link
        if sync is None:
            sync = link.status != IDLE or not link.unsynced
        link.send(batch.data + (SYNC_MESSAGE if sync else FLUSH_MESSAGE), batch.requests(sync=sync), synced=sync)

    async def finish(self, batch: Batch, *, sync: bool | None = None) -> list[list[Row]]:
        self.send(batch, sync=sync)
        await self._link.drain()
        batch.check()
        return batch.results

    async def sync(self) -> None:
        await self.finish(self.batch(), sync=True)

    async def ask_all(self, *statements: str) -> list[list[Row]]:
        return await self.finish(self.batch(*statements))

    async def ask(self, sql: str, *arguments: str | None) -> list[Row]:
        batch = self.batch()
        self.add(batch, sql, arguments)
        return (await self.finish(batch))[0]

    async def fail(self) -> None:
        """Abort the backend's transaction as any error would, by describing a statement that does not exist."""
        batch = self.batch(notices=False)
        batch.data = Describe(STATEMENT, RESERVED + b"refused").encode()
        self.send(batch, sync=True)
        await self._link.drain()

    async def probe(self, sql: str, bound: Bound = NO_VALUES, *, timeout: float) -> Answer:
        run = Bind(_PORTAL, _ONCE, bound.formats, bound.values).encode() + Describe(PORTAL, _PORTAL).encode() + _EXECUTE
        batch = await self._probe(sql, bound, run, timeout)
        return Answer(batch.columns, batch.results[-1])

    async def parameter_types(self, sql: str, bound: Bound, *, timeout: float) -> tuple[int, ...]:
        return (await self._probe(sql, bound, Describe(STATEMENT, _ONCE).encode(), timeout)).types

    async def _probe(self, sql: str, bound: Bound, messages: bytes, timeout: float) -> Batch:
        in_block = self._link.status != IDLE
        # Rolling back also releases the locks that planning took.
        undo = (f"ROLLBACK TO {_SAVEPOINT}", f"RELEASE {_SAVEPOINT}") if in_block else ("ROLLBACK",)
        if not in_block and self._link.unsynced:
            await self.sync()
        limit = f"SET LOCAL statement_timeout = {max(int(timeout * 1000), 1)}"
        opening = f"SAVEPOINT {_SAVEPOINT}" if in_block else "BEGIN"
        batch = self.batch(opening, "SET TRANSACTION READ ONLY", "SET LOCAL jit = off", limit, notices=False)
        self._parse(batch, _ONCE, sql, bound.types)
        batch.data += messages
        self.send(batch, sync=True)
        closing = self.batch(notices=False)
        closing.data = _CLOSE_PORTAL
        for statement in undo:
            self.add(closing, statement)
        await self.finish(closing, sync=True)
        self.check_cancelled()
        if batch.error:
            raise ProbeError(batch.error)
        return batch
