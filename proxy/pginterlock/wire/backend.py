"""What a server sends. Strings stay bytes: only the connection knows their encoding."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pginterlock.wire import framing
from pginterlock.wire.framing import ProtocolError, Reader, array, frame, string
from pginterlock.wire.frontend import CopyData as CopyData
from pginterlock.wire.frontend import CopyDone as CopyDone

_FIELD = struct.Struct("!IhIhih")


@dataclass(frozen=True, slots=True)
class Authentication:
    code: int  # one of those in wire.auth
    data: bytes = b""

    def encode(self) -> bytes:
        return frame(b"R", self.code.to_bytes(4) + self.data)


@dataclass(frozen=True, slots=True)
class BackendKeyData:
    pid: int
    secret: bytes

    def encode(self) -> bytes:
        return frame(b"K", self.pid.to_bytes(4) + self.secret)


@dataclass(frozen=True, slots=True)
class NegotiateProtocolVersion:
    version: int  # major and minor, as in the start-up packet
    unknown_options: tuple[bytes, ...] = ()

    def encode(self) -> bytes:
        names = b"".join(map(string, self.unknown_options))
        return frame(b"v", self.version.to_bytes(4) + len(self.unknown_options).to_bytes(4) + names)


@dataclass(frozen=True, slots=True)
class ErrorResponse:
    fields: dict[str, bytes]  # by field code: S severity, C SQLSTATE, M message ...

    def encode(self) -> bytes:
        return frame(b"E", _encode_fields(self.fields))


@dataclass(frozen=True, slots=True)
class NoticeResponse:
    fields: dict[str, bytes]

    def encode(self) -> bytes:
        return frame(b"N", _encode_fields(self.fields))


@dataclass(frozen=True, slots=True)
class ParameterStatus:
    name: bytes
    value: bytes

    def encode(self) -> bytes:
        return frame(b"S", string(self.name) + string(self.value))


@dataclass(frozen=True, slots=True)
class ReadyForQuery:
    status: bytes  # I idle, T in a transaction, E in a failed one

    def encode(self) -> bytes:
        return b"Z\0\0\0\5" + self.status


class Field(NamedTuple):
    name: bytes
    table: int = 0
    column: int = 0
    type: int = 25  # text
    size: int = -1
    modifier: int = -1
    format: int = 0


@dataclass(frozen=True, slots=True)
class RowDescription:
    fields: tuple[Field, ...]

    def encode(self) -> bytes:
        columns = b"".join(string(field.name) + _FIELD.pack(*field[1:]) for field in self.fields)
        return frame(b"T", len(self.fields).to_bytes(2) + columns)


@dataclass(frozen=True, slots=True)
class DataRow:
    values: tuple[bytes | None, ...]

    def encode(self) -> bytes:
        return frame(b"D", framing.values(self.values))


@dataclass(frozen=True, slots=True)
class CommandComplete:
    tag: bytes

    def encode(self) -> bytes:
        return frame(b"C", string(self.tag))


@dataclass(frozen=True, slots=True)
class ParameterDescription:
    types: tuple[int, ...]

    def encode(self) -> bytes:
        return frame(b"t", array("I", self.types))


@dataclass(frozen=True, slots=True)
class NotificationResponse:
    pid: int
    channel: bytes
    payload: bytes

    def encode(self) -> bytes:
        return frame(b"A", self.pid.to_bytes(4) + string(self.channel) + string(self.payload))


@dataclass(frozen=True, slots=True)
class FunctionCallResponse:
    value: bytes | None

    def encode(self) -> bytes:
        return frame(b"V", framing.value(self.value))


@dataclass(frozen=True, slots=True)
class CopyInResponse:
    format: int
    formats: tuple[int, ...]

    def encode(self) -> bytes:
        return frame(b"G", self.format.to_bytes(1) + array("h", self.formats))


@dataclass(frozen=True, slots=True)
class CopyOutResponse:
    format: int
    formats: tuple[int, ...]

    def encode(self) -> bytes:
        return frame(b"H", self.format.to_bytes(1) + array("h", self.formats))


@dataclass(frozen=True, slots=True)
class CopyBothResponse:
    format: int
    formats: tuple[int, ...]

    def encode(self) -> bytes:
        return frame(b"W", self.format.to_bytes(1) + array("h", self.formats))


@dataclass(frozen=True, slots=True)
class ParseComplete:
    def encode(self) -> bytes:
        return b"1\0\0\0\4"


@dataclass(frozen=True, slots=True)
class BindComplete:
    def encode(self) -> bytes:
        return b"2\0\0\0\4"


@dataclass(frozen=True, slots=True)
class CloseComplete:
    def encode(self) -> bytes:
        return b"3\0\0\0\4"


@dataclass(frozen=True, slots=True)
class NoData:
    def encode(self) -> bytes:
        return b"n\0\0\0\4"


@dataclass(frozen=True, slots=True)
class PortalSuspended:
    def encode(self) -> bytes:
        return b"s\0\0\0\4"


@dataclass(frozen=True, slots=True)
class EmptyQueryResponse:
    def encode(self) -> bytes:
        return b"I\0\0\0\4"


Message = (
    Authentication
    | BackendKeyData
    | NegotiateProtocolVersion
    | ErrorResponse
    | NoticeResponse
    | ParameterStatus
    | ReadyForQuery
    | RowDescription
    | DataRow
    | CommandComplete
    | ParameterDescription
    | NotificationResponse
    | FunctionCallResponse
    | CopyInResponse
    | CopyOutResponse
    | CopyBothResponse
    | CopyData
    | CopyDone
    | ParseComplete
    | BindComplete
    | CloseComplete
    | NoData
    | PortalSuspended
    | EmptyQueryResponse
)

_DECODERS: dict[int, Callable[[Reader], Message]] = {
    ord("R"): lambda r: Authentication(r.unsigned(4), r.rest()),
    ord("K"): lambda r: BackendKeyData(r.unsigned(4), r.rest()),
    ord("v"): lambda r: NegotiateProtocolVersion(r.unsigned(4), tuple(r.string() for _ in range(r.unsigned(4)))),
    ord("E"): lambda r: ErrorResponse(_decode_fields(r)),
    ord("N"): lambda r: NoticeResponse(_decode_fields(r)),
    ord("S"): lambda r: ParameterStatus(r.string(), r.string()),
    ord("Z"): lambda r: ReadyForQuery(r.take(1)),
    ord("T"): lambda r: RowDescription(tuple(_decode_column(r) for _ in range(r.unsigned(2)))),
    ord("D"): lambda r: DataRow(r.values()),
    ord("C"): lambda r: CommandComplete(r.string()),
    ord("t"): lambda r: ParameterDescription(r.array("I")),
    ord("A"): lambda r: NotificationResponse(r.unsigned(4), r.string(), r.string()),
    ord("V"): lambda r: FunctionCallResponse(r.value()),
    ord("G"): lambda r: CopyInResponse(r.unsigned(1), r.array("h")),
    ord("H"): lambda r: CopyOutResponse(r.unsigned(1), r.array("h")),
    ord("W"): lambda r: CopyBothResponse(r.unsigned(1), r.array("h")),
    ord("d"): lambda r: CopyData(r.rest()),
    ord("c"): lambda r: CopyDone(),
    ord("1"): lambda r: ParseComplete(),
    ord("2"): lambda r: BindComplete(),
    ord("3"): lambda r: CloseComplete(),
    ord("n"): lambda r: NoData(),
    ord("s"): lambda r: PortalSuspended(),
    ord("I"): lambda r: EmptyQueryResponse(),
}


def _encode_fields(fields: dict[str, bytes]) -> bytes:
    return b"".join(code.encode("latin-1") + string(text) for code, text in fields.items()) + b"\0"


def _decode_fields(reader: Reader) -> dict[str, bytes]:
    fields = {}
    while code := reader.unsigned(1):
        fields[chr(code)] = reader.string()
    return fields


def _decode_column(reader: Reader) -> Field:
    return Field(reader.string(), *_FIELD.unpack(reader.take(_FIELD.size)))


def decode(kind: int, body: bytes) -> Message:
    if (decoder := _DECODERS.get(kind)) is None:
        raise ProtocolError(f"invalid backend message type {kind}")
    reader = Reader(body)
    message = decoder(reader)
    reader.finish()
    return message


def read(message: bytes) -> Message:
    """`decode`, for a message with its header."""
    return decode(message[0], message[5:])
