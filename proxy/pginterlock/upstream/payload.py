"""The messages that run one of the agent's statements, and what Postgres makes of them."""

from collections.abc import Callable
from functools import partial

from pginterlock.bounded import Bounded
from pginterlock.upstream.backend import FLUSH_MESSAGE, SYNC_MESSAGE, Backend, Request
from pginterlock.upstream.own_queries import QueryBatch
from pginterlock.wire import backend, kinds, peek
from pginterlock.wire.frontend import CopyFail, Query
from pginterlock.wire.kinds import COMMAND_COMPLETE, ERROR, READY, SYNC

# A message with its header, and what to call once the backend has accepted it.
Message = tuple[bytes, Callable[[], object] | None]

_ACKNOWLEDGEMENTS = {
    kinds.PARSE: backend.ParseComplete().encode(),
    kinds.BIND: backend.BindComplete().encode(),
    kinds.DESCRIBE: backend.NoData().encode(),
}
_QUIET = frozenset(
    (*(message[0] for message in _ACKNOWLEDGEMENTS.values()), kinds.CLOSE_COMPLETE, COMMAND_COMPLETE, READY)
)
# Whole answers that say nothing but "done": the client's acknowledgements in each, its CommandComplete, and its rows.
_DONE: Bounded[bytes, tuple[bytes, bytes, int | None]] = Bounded(1024)


class StatementFailed(Exception):
    """Postgres refused the agent's own statement. A client has had the error already."""

    def __init__(self, fields: dict[str, bytes]) -> None:
        self.sqlstate = fields.get("C", b"XX000").decode()
        super().__init__(fields.get("M", b"").decode(errors="replace"))


class Result:
    """Notes how a statement ends. ReadyForQuery is held back, since the proxy may have more to do first."""

    passes_rows = True
    tag: bytes | None = None  # the whole CommandComplete
    tags = 0  # a Query of several reads has one for each
    rows: int | None = None  # as it reports them
    error: dict[str, bytes] | None = None

    def completed(self, tag: bytes, rows: int | None) -> bytes:
        """Returns what the client gets now."""
        self.tag, self.rows = tag, rows
        return b""

    def take(self, kind: int, message: bytes) -> bytes | None:
        if kind == COMMAND_COMPLETE:
            self.tags += 1
            return self.completed(message, peek.rows(message))
        if kind == ERROR:
            error = backend.read(message)
            assert isinstance(error, backend.ErrorResponse)
            self.error = error.fields
        return None if kind == READY else message

    async def copy_in(self, into: Backend, ending: bytes) -> None:
        """Supply the data of COPY FROM STDIN, and then `ending`."""
        into.copy(CopyFail(b"interlock: there is no client to send the data").encode() + ending, last=True)

    @property
    def command(self) -> bytes:
        return peek.command(self.tag) if self.tag else b""


class Payload:
    """`simple`: it ends in a Query or a FunctionCall, which bring their own ReadyForQuery."""

    __slots__ = ("_messages", "result", "simple")

    def __init__(self, messages: list[Message], result: Result, simple: bool) -> None:
        self._messages = messages
        self.result = result
        self.simple = simple

    @staticmethod
    def query(text: bytes, result: Result) -> "Payload":
        return Payload([(Query(text).encode(), None)], result, True)

    async def send(
        self, to: Backend, before: QueryBatch | None = None, after: QueryBatch | None = None, sync: bool = True
    ) -> None:
        """Send the messages between the proxy's own, in one write, and wait for every answer.

        No Sync follows `before`, so if one of those fails the backend skips the rest.
        """
        messages, result, simple = self._messages, self.result, self.simple
        data = messages[0][0] if len(messages) == 1 else b"".join([message for message, _ in messages])
        if before:
            data = before.data + data
        if after:
            data += after.data + SYNC_MESSAGE
        elif not simple:
            data += SYNC_MESSAGE if sync else FLUSH_MESSAGE
        requests = partial(self._requests, before, after, sync)
        if done := await to.exchange(data, requests, sync or simple, _DONE):
            for _, accepted in messages:
                if accepted:
                    accepted()
            to.output.write(done[0] + result.completed(done[1], done[2]))
            return
        while to.copying:
            await result.copy_in(to, b"" if simple else FLUSH_MESSAGE)
            await to.drain()
        if result.error:
            if after:
                after.queries.forget()
            raise StatementFailed(result.error)
        for batch in (before, after):
            if batch:
                batch.check()
        if result.tag and result.tags == 1:
            acknowledgements = b"".join([_ACKNOWLEDGEMENTS.get(message[0], b"") for message, _ in messages])
            to.learn(_DONE, (acknowledgements, result.tag, result.rows), _QUIET)

    async def send_all_but_execute(self, to: Backend) -> None:
        """For a statement that is refused where, on a direct connection, only its Execute could fail."""
        if rest := self._messages[:-1]:
            await Payload(rest, self.result, simple=False).send(to)

    def _requests(self, before: QueryBatch | None, after: QueryBatch | None, sync: bool) -> list[Request]:
        requests = before.requests(sync=False) if before else []
        requests += [Request(message[0], self.result, accepted) for message, accepted in self._messages]
        if after:
            requests += after.requests()
        elif sync and not self.simple:
            requests.append(Request(SYNC, self.result))
        return requests
