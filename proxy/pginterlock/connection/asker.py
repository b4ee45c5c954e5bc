"""The proxy's own statements, sent on the client's backend without the client noticing.

They use names of their own, because a simple Query or an unnamed Parse would destroy the client's unnamed statement.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, cast

from pginterlock.connection.link import FLUSH_MESSAGE, IDLE, SYNC_MESSAGE, Link, Request
from pginterlock.radius.backend import NO_VALUES, Answer, BackendError, Bound, ProbeError, Row
from pginterlock.wire import backend, frontend
from pginterlock.wire.frontend import PORTAL, STATEMENT, Bind, Close, Describe, Execute, Parse

RESERVED = b"interlock:"  # no client may use a statement or portal name that starts with this
PREPARED = 48  # statements kept per backend

_PORTAL = RESERVED + b"portal"
_ONCE = RESERVED + b"once"
_SAVEPOINT = '"interlock:probe"'
_CLOSE_PORTAL = Close(PORTAL, _PORTAL).encode()
_EXECUTE = Execute(_PORTAL).encode()


class Encoding(Protocol):
    codec: str


class Batch:
    """Statements to send together, and what came back."""

    passes_rows = False

    def __init__(self, codec: str, *, notices: bool = True) -> None:
        self.data: list[bytes] = []
        self.requests: list[Request] = []
        self.results: list[list[Row]] = []
        self.columns: tuple[str, ...] = ()
        self.types: tuple[int, ...] = ()
        self.error: dict[str, str] | None = None
        self._rows: list[Row] = []
        self._codec = codec
        self._notices = notices  # a deferred trigger's are the client's to see

    def add(self, message: bytes, accepted: Callable[[], None] | None = None) -> None:
        self.data.append(message)
        self.requests.append(Request(message[0], self, accepted))

    def take(self, kind: int, message: bytes) -> bytes | None:
        if kind in b"123Zn":
            return None
        if kind in b"CI":
            self.results.append(self._rows)
            self._rows = []
            return None
        if kind == ord("N"):
            return message if self._notices else None
        match backend.decode(kind, message[5:]):
            case backend.DataRow(values):
                self._rows.append(tuple([None if value is None else self._text(value) for value in values]))
            case backend.RowDescription(fields):
                self.columns = tuple(self._text(field.name) for field in fields)
            case backend.ParameterDescription(types):
                self.types = types
            case backend.ErrorResponse(fields):
                self.error = self.error or {code: self._text(text) for code, text in fields.items()}
        return None

    def _text(self, raw: bytes) -> str:
        return raw.decode(self._codec, errors="replace")

    def check(self) -> None:
        if self.error:
            raise BackendError(self.error)


class Asker:
    def __init__(self, link: Link, text: Encoding) -> None:
        self._link = link
        self._text = text
        self.cancelled = False  # the client has sent a CancelRequest for the statement in hand
        self._prepared: dict[str, bytes] = {}
        self._slots: dict[str, bytes] = {}

    def check_cancelled(self) -> None:
        if self.cancelled:
            self.cancelled = False
            raise BackendError({"C": "57014", "M": "canceling statement due to user request"})

    def forget(self) -> None:
        """The client may have dropped or replaced the proxy's prepared statements."""
        self._prepared.clear()

    def batch(self, *statements: str, notices: bool = True) -> Batch:
        batch = Batch(self._text.codec, notices=notices)
        for sql in statements:
            self.add(batch, sql)
        return batch

    def add(self, batch: Batch, sql: str, arguments: Sequence[str | None] = (), *, keep: bool = True) -> None:
        """`keep` prepares the statement for next time."""
        name = self._prepared.get(sql)
        if name is None:
            if keep and sql not in self._slots and len(self._slots) < PREPARED:
                self._slots[sql] = RESERVED + b"%d" % len(self._slots)
            name = self._slots.get(sql, _ONCE)
            remember = None if name == _ONCE else lambda: self._prepared.__setitem__(sql, cast(bytes, name))
            self._parse(batch, name, sql, (), remember)
        values = tuple([None if argument is None else self._encode(argument) for argument in arguments])
        self._run(batch, Bind(_PORTAL, name, (), values))

    def _encode(self, text: str) -> bytes:
        return text.encode(self._text.codec, errors="replace")

    def _parse(
        self, batch: Batch, name: bytes, sql: str, types: tuple[int, ...], accepted: Callable[[], None] | None = None
    ) -> None:
        batch.add(Close(STATEMENT, name).encode())
        batch.add(Parse(name, self._encode(sql), types).encode(), accepted)

    def _run(self, batch: Batch, bind: frontend.Bind, *, describe: bool = False) -> None:
        batch.add(_CLOSE_PORTAL)  # one that failed is still there
        batch.add(bind.encode())
        if describe:
            batch.add(Describe(PORTAL, _PORTAL).encode())
        batch.add(_EXECUTE)

    def close(self, batch: Batch, *, sync: bool) -> bytes:
        """The batch's bytes."""
        batch.add(_CLOSE_PORTAL)
        if sync:
            batch.add(SYNC_MESSAGE)
        return b"".join(batch.data)

    def send(self, batch: Batch, *, sync: bool | None = None) -> None:
        """A Sync ends the client's implicit transaction, so by default there is none while one is open."""
        link = self._link
        if sync is None:
            sync = link.status != IDLE or not link.unsynced
        link.send(self.close(batch, sync=sync) + (b"" if sync else FLUSH_MESSAGE), batch.requests, synced=sync)

    async def finish(self, batch: Batch, *, sync: bool | None = None) -> list[list[Row]]:
        self.send(batch, sync=sync)
        await self._link.drain()
        if batch.error:
            self.forget()
        batch.check()
        return batch.results

    async def sync(self) -> None:
        batch = self.batch()
        batch.add(SYNC_MESSAGE)
        self._link.send(SYNC_MESSAGE, batch.requests, synced=True)
        await self._link.drain()
        batch.check()

    async def ask_all(self, *statements: str) -> list[list[Row]]:
        return await self.finish(self.batch(*statements))

    async def ask(self, sql: str, *arguments: str | None) -> list[Row]:
        batch = self.batch()
        self.add(batch, sql, arguments)
        return (await self.finish(batch))[0]

    async def fail(self) -> None:
        """Abort the backend's transaction as any error would, by describing a statement that does not exist."""
        batch = self.batch(notices=False)
        if not self._link.skipping:
            batch.add(Describe(STATEMENT, RESERVED + b"refused").encode())
        batch.add(SYNC_MESSAGE)
        self._link.send(b"".join(batch.data), batch.requests, synced=True)
        await self._link.drain()

    async def probe(self, sql: str, bound: Bound = NO_VALUES, *, timeout: float) -> Answer:
        batch = await self._probe(sql, bound, timeout, run=True)
        return Answer(batch.columns, batch.results[-1])

    async def parameter_types(self, sql: str, bound: Bound, *, timeout: float) -> tuple[int, ...]:
        return (await self._probe(sql, bound, timeout, run=False)).types

    async def _probe(self, sql: str, bound: Bound, timeout: float, *, run: bool) -> Batch:
        link = self._link
        in_block = link.status != IDLE
        opening = self.batch(f"SAVEPOINT {_SAVEPOINT}" if in_block else "BEGIN", notices=False)
        await self.finish(opening, sync=True)

        batch = self.batch("SET TRANSACTION READ ONLY", "SET LOCAL jit = off", notices=False)
        self.add(batch, f"SET LOCAL statement_timeout = {max(int(timeout * 1000), 1)}")
        self._parse(batch, _ONCE, sql, bound.types)
        if run:
            self._run(batch, Bind(_PORTAL, _ONCE, bound.formats, bound.values), describe=True)
        else:
            batch.add(Describe(STATEMENT, _ONCE).encode())
        self.send(batch, sync=True)
        # Rolling back also releases the locks that planning took.
        undo = (f"ROLLBACK TO {_SAVEPOINT}", f"RELEASE {_SAVEPOINT}") if in_block else ("ROLLBACK",)
        await self.finish(self.batch(*undo, notices=False), sync=True)
        self.check_cancelled()
        if batch.error:
            raise ProbeError(batch.error)
        return batch
