"""What a client sends once it has logged in. Strings stay bytes: only the connection knows their encoding."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

from pginterlock.wire import framing
from pginterlock.wire.framing import HEADER, ProtocolError, Reader, array, frame, string

STATEMENT = b"S"
PORTAL = b"P"

_USUAL_FORMATS = {array("h", formats): formats for formats in ((), (0,), (1,))}
_COUNT, _SIZE = struct.Struct("!H").unpack_from, struct.Struct("!i").unpack_from


@dataclass(frozen=True, slots=True)
class Query:
    text: bytes

    def encode(self) -> bytes:
        return query_message(self.text)


def query_message(text: bytes) -> bytes:
    return b"Q%b%b" % ((len(text) + 5).to_bytes(4), string(text))


def unnamed_parse_message(query: bytes) -> bytes:
    """The Parse, with no name and no types, of an encoded Query's text."""
    return b"P%b\0%b\0\0" % ((len(query) + 2).to_bytes(4), query[HEADER.size :])


@dataclass(frozen=True, slots=True)
class Parse:
    name: bytes
    text: bytes
    types: tuple[int, ...] = ()

    def encode(self) -> bytes:
        return frame(b"P", string(self.name) + string(self.text) + array("I", self.types))


@dataclass(frozen=True, slots=True)
class Bind:
    portal: bytes
    statement: bytes
    formats: tuple[int, ...] = ()
    values: tuple[bytes | None, ...] = ()
    result_formats: tuple[int, ...] = ()

    def encode(self) -> bytes:
        names = string(self.portal) + string(self.statement)
        parameters = array("h", self.formats) + framing.values(self.values)
        return frame(b"B", names + parameters + array("h", self.result_formats))


@dataclass(frozen=True, slots=True)
class Describe:
    kind: bytes  # STATEMENT or PORTAL
    name: bytes

    def encode(self) -> bytes:
        return frame(b"D", self.kind + string(self.name))


@dataclass(frozen=True, slots=True)
class Execute:
    portal: bytes
    max_rows: int = 0

    def encode(self) -> bytes:
        return frame(b"E", string(self.portal) + self.max_rows.to_bytes(4, signed=True))


@dataclass(frozen=True, slots=True)
class Close:
    kind: bytes  # STATEMENT or PORTAL
    name: bytes

    def encode(self) -> bytes:
        return frame(b"C", self.kind + string(self.name))


@dataclass(frozen=True, slots=True)
class Flush:
    def encode(self) -> bytes:
        return b"H\0\0\0\4"


@dataclass(frozen=True, slots=True)
class Sync:
    def encode(self) -> bytes:
        return b"S\0\0\0\4"


@dataclass(frozen=True, slots=True)
class Terminate:
    def encode(self) -> bytes:
        return b"X\0\0\0\4"


@dataclass(frozen=True, slots=True)
class CopyData:
    data: bytes

    def encode(self) -> bytes:
        return frame(b"d", self.data)


@dataclass(frozen=True, slots=True)
class CopyDone:
    def encode(self) -> bytes:
        return b"c\0\0\0\4"


@dataclass(frozen=True, slots=True)
class CopyFail:
    message: bytes

    def encode(self) -> bytes:
        return frame(b"f", string(self.message))


@dataclass(frozen=True, slots=True)
class FunctionCall:
    oid: int
    formats: tuple[int, ...] = ()
    values: tuple[bytes | None, ...] = ()
    result_format: int = 0

    def encode(self) -> bytes:
        arguments = array("h", self.formats) + framing.values(self.values)
        return frame(b"F", self.oid.to_bytes(4) + arguments + self.result_format.to_bytes(2, signed=True))


Message = (
    Query
    | Parse
    | Bind
    | Describe
    | Execute
    | Close
    | Flush
    | Sync
    | Terminate
    | CopyData
    | CopyDone
    | CopyFail
    | FunctionCall
)

_DECODERS: dict[int, Callable[[Reader], Message]] = {
    ord("Q"): lambda r: Query(r.string()),
    ord("P"): lambda r: Parse(r.string(), r.string(), r.array("I")),
    ord("B"): lambda r: Bind(*bind_fields(r.rest())),
    ord("D"): lambda r: Describe(_target(r), r.string()),
    ord("E"): lambda r: Execute(r.string(), r.signed(4)),
    ord("C"): lambda r: Close(_target(r), r.string()),
    ord("H"): lambda r: Flush(),
    ord("S"): lambda r: Sync(),
    ord("X"): lambda r: Terminate(),
    ord("d"): lambda r: CopyData(r.rest()),
    ord("c"): lambda r: CopyDone(),
    ord("f"): lambda r: CopyFail(r.string()),
    ord("F"): lambda r: FunctionCall(r.unsigned(4), r.array("h"), r.values(), r.signed(2)),
}


def _formats(counted: bytes) -> tuple[int, ...]:
    if (usual := _USUAL_FORMATS.get(counted)) is not None:
        return usual
    return struct.unpack(f"!{_COUNT(counted)[0]}h", counted[2:])


def bind_fields(body: bytes) -> tuple[bytes, bytes, tuple[int, ...], tuple[bytes | None, ...], tuple[int, ...]]:
    """The fields of a Bind, in one pass: every write with parameters has one."""
    try:
        portal, statement, rest = body.split(b"\0", 2)
        (count,) = _COUNT(rest)
        at = 2 + 2 * count
        formats = _formats(rest[:at]) if count else ()
        (count,) = _COUNT(rest, at)
        at += 2
        values: list[bytes | None] = []
        while count:
            (size,) = _SIZE(rest, at)
            if size >= 0:
                at += 4 + size
                values.append(rest[at - size : at])
            elif size == -1:
                at += 4
                values.append(None)
            else:
                raise ValueError
            count -= 1
        return portal, statement, formats, tuple(values), _formats(rest[at:])
    except (ValueError, struct.error):
        raise ProtocolError("the fields of a Bind do not fill its message") from None


def _target(reader: Reader) -> bytes:
    kind = reader.take(1)
    if kind not in (STATEMENT, PORTAL):
        raise ProtocolError(f"invalid Describe or Close subtype {kind[0]}")
    return kind


_COMMON: dict[bytes, Message] = {one.encode(): one for one in (Describe(PORTAL, b""), Execute(b""))}


def decode(kind: int, body: bytes) -> Message:
    if (decoder := _DECODERS.get(kind)) is None:
        raise ProtocolError(f"invalid frontend message type {kind}")
    reader = Reader(body)
    message = decoder(reader)
    reader.finish()
    return message


def read(message: bytes) -> Message:
    """`decode`, for a message with its header."""
    return (len(message) <= 10 and _COMMON.get(message)) or decode(message[0], message[5:])
