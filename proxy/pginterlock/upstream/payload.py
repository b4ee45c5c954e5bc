"""The messages that run one of the agent's statements, and what Postgres makes of them."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from pginterlock.radius.backend import Bound
from pginterlock.upstream.backend import Backend, Output, Request
from pginterlock.wire import backend, frontend, kinds, peek
from pginterlock.wire.frontend import PORTAL, STATEMENT, Bind, Close, CopyFail, Describe, Execute
from pginterlock.wire.kinds import COMMAND_COMPLETE, DATA_ROW, ERROR, READY

if TYPE_CHECKING:
    from _hashlib import HASH as Hash

Accepted = Callable[[], object] | None  # what to call once the backend has accepted a message
Message = tuple[bytes, Accepted]  # with its header

_ACKNOWLEDGEMENTS = {
    kinds.PARSE: backend.ParseComplete().encode(),
    kinds.BIND: backend.BindComplete().encode(),
    kinds.DESCRIBE: backend.NoData().encode(),
    kinds.CLOSE: backend.CloseComplete().encode(),
}
_ACKNOWLEDGING = frozenset(message[0] for message in _ACKNOWLEDGEMENTS.values())
_BEFORE_A_TAG = bytes((*_ACKNOWLEDGING, kinds.ROW_DESCRIPTION))
# With a Parse before them, these do what a Query of one statement does.
_AS_QUERY: list[frontend.Message] = [
    Bind(b"", b""),
    Describe(PORTAL, b""),
    Execute(b""),
    Close(PORTAL, b""),
    Close(STATEMENT, b""),
]
_AS_QUERY_DATA = b"".join(message.encode() for message in _AS_QUERY)
_AS_QUERY_KINDS = bytes((kinds.PARSE, *peek.kinds(_AS_QUERY_DATA)))


class Fetch(NamedTuple):
    """How a client asked for a statement's rows."""

    formats: tuple[int, ...] = ()
    most_rows: int = 0


AS_TEXT = Fetch()


class Result:
    """Notes how a statement ends. ReadyForQuery is held back, since the proxy may have more to do first."""

    passes_rows = True
    tag: bytes | None = None  # the whole CommandComplete
    tags = 0  # a Query of several reads has one for each
    rows: int | None = None  # as it reports them
    error: dict[str, bytes] | None = None
    returned: "Hash | None" = None  # of its rows, once `hash_rows` has been called
    keeps_back: str | None = None
    acknowledges = True  # the client sent the Parse, Bind and Describe itself, and expects their answers

    def try_again(self, keeping_back: str | None) -> None:
        """Before each try of a statement. An error with this SQLSTATE is not for the client."""
        self.error, self.keeps_back = None, keeping_back

    def hash_rows(self) -> None:
        self.returned, self.passes_rows = hashlib.sha256(), False

    def hide_acknowledgements(self) -> None:
        self.acknowledges = False

    def completed(self, tag: bytes, rows: int | None) -> bytes:
        """Returns what the client gets now."""
        self.tag, self.rows = tag, rows
        return b""

    def take(self, kind: int, message: bytes) -> bytes | None:
        if kind == DATA_ROW:
            if self.returned:
                self.returned.update(message)
            return message
        if kind in _ACKNOWLEDGING:
            return message if self.acknowledges else None
        if kind == COMMAND_COMPLETE:
            self.tags += 1
            return self.completed(message, peek.rows(message))
        if kind == ERROR:
            error = backend.read(message)
            assert isinstance(error, backend.ErrorResponse)
            self.error = error.fields
            if self.keeps_back and error.fields.get("C") == self.keeps_back.encode():
                return None
        return None if kind == READY else message

    async def copy_in(self, into: Backend, ending: bytes) -> None:
        """Supply the data of COPY FROM STDIN, and then `ending`."""
        into.copy(CopyFail(b"interlock: there is no client to send the data").encode() + ending, last=True)

    @property
    def command(self) -> bytes:
        return peek.command(self.tag) if self.tag else b""


class StatementFailed(Exception):
    """Postgres refused the agent's own statement. A client has had the error already."""

    def __init__(self, result: Result) -> None:
        fields = result.error or {}
        self.sqlstate = fields.get("C", b"XX000").decode()
        super().__init__(fields.get("M", b"").decode(errors="replace"))


class Payload:
    """A part of a packet. `shares_packet`: it can be left unsent for now, and other parts can come behind it."""

    __slots__ = ("_accepted", "data", "kinds", "result", "shares_packet", "simple")

    def __init__(self, data: bytes, result: Result, shares_packet: bool = False, kinds: bytes = b"") -> None:
        """`kinds` has those of the messages in `data`. A Query or a FunctionCall needs none: it is `simple`, and brings
        its own ReadyForQuery.
        """
        self.data = data
        self.kinds = kinds or data[:1]
        self.result = result
        self.shares_packet = shares_packet
        self.simple = not kinds
        self._accepted: Sequence[Accepted] = ()

    @staticmethod
    def extended(messages: Sequence[Message], result: Result, shares_packet: bool = False) -> "Payload":
        data = sent = b""
        accepted = []
        for message, then in messages:
            data += message
            sent += message[:1]
            accepted.append(then)
        payload = Payload(data, result, shares_packet, sent)
        payload._accepted = accepted
        return payload

    @staticmethod
    def bound(text: bytes, bound: Bound, fetch: Fetch, result: Result) -> "Payload":
        """As a client would run it, through the unnamed statement."""
        bind = Bind(b"", b"", bound.formats, bound.values, fetch.formats)
        messages = (frontend.Parse(b"", text, bound.types), bind, Execute(b"", fetch.most_rows))
        return Payload.extended([(message.encode(), None) for message in messages], result)

    def replace_query(self, text: bytes) -> None:
        self.data = frontend.query_message(text)

    def without_execute(self) -> "Payload | None":
        messages = [*zip_longest(peek.split(self.data), self._accepted)][:-1]
        return Payload.extended(messages, self.result) if messages else None

    def make_extended(self) -> None:
        """A Query ends with its own ReadyForQuery, and Postgres would go on to the next part even if it failed."""
        assert self.shares_packet
        self.data = frontend.unnamed_parse_message(self.data) + _AS_QUERY_DATA
        self.kinds, self.simple = _AS_QUERY_KINDS, False
        self.result.hide_acknowledgements()

    def requests(self) -> list[Request]:
        return [Request(kind, self.result, then) for kind, then in zip_longest(self.kinds, self._accepted)]

    @property
    def failed(self) -> bool:
        return self.result.error is not None

    def check(self) -> None:
        if self.result.error:
            raise StatementFailed(self.result)

    def meaning(self) -> tuple[bytes, bytes, int | None] | None:
        """What `replay` needs, if the answer was to one statement."""
        result = self.result
        acknowledgements = [_ACKNOWLEDGEMENTS.get(kind, b"") for kind in self.kinds if result.acknowledges]
        return (b"".join(acknowledgements), result.tag, result.rows) if result.tag and result.tags == 1 else None

    def replay(self, meaning: tuple[bytes, bytes, int | None], output: Output) -> None:
        for accepted in self._accepted:
            if accepted:
                accepted()
        output.write(meaning[0] + self.result.completed(meaning[1], meaning[2]))


class RepeatedPayload(Payload):
    """`first`, and then `more`: the messages that run the same statement again, `times` times in all.

    It sees only how each execution ends, and leaves errors and notices to the result.
    """

    __slots__ = ("_tags", "_times")
    passes_rows = True

    def __init__(self, first: Payload, more: bytes, times: int) -> None:
        super().__init__(first.data + more, first.result, True, first.kinds)
        self._accepted, self._times = first._accepted, times
        self._tags: list[bytes] = []

    def requests(self) -> list[Request]:
        first = [Request(kind, self, then) for kind, then in zip_longest(self.kinds, self._accepted)]
        return first + [Request(kinds.EXECUTE, self, skip=_BEFORE_A_TAG)] * (self._times - 1)

    def take(self, kind: int, message: bytes) -> bytes | None:
        if kind != COMMAND_COMPLETE:
            return self.result.take(kind, message)
        self._tags.append(message)
        return message

    def rows(self) -> list[int | None]:
        """As each execution that succeeded reported them."""
        rows = {tag: peek.rows(tag) for tag in set(self._tags)}
        return [rows[tag] for tag in self._tags]
