"""Streaming replication's messages, and inside them those of the pgoutput plugin at protocol version 1."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

from pginterlock.wire.framing import ProtocolError, Reader, frame

POSTGRES_EPOCH = 946_684_800_000_000  # in microseconds since 1970
INSERT, UPDATE, DELETE = b"IUD"
WAL_DATA = ord("w")
WAL_HEADER = 25  # bytes before the plugin's message
_LENGTH = struct.Struct("!I")

Row = list[bytes | None]


@dataclass(frozen=True, slots=True)
class Keepalive:
    position: int  # every transaction that committed before it has been sent
    reply: bool


@dataclass(frozen=True, slots=True)
class Feedback:
    """A standby status update. The server may discard the WAL before `position`."""

    position: int
    reply: bool = False

    def encode(self) -> bytes:
        return frame(b"d", b"r" + self.position.to_bytes(8) * 3 + bytes(8) + bytes([self.reply]))


@dataclass(frozen=True, slots=True)
class Begin:
    xid: int


@dataclass(frozen=True, slots=True)
class Commit:
    position: int  # just past the commit record
    at: int  # microseconds since 1970


@dataclass(frozen=True, slots=True)
class Message:
    transactional: bool
    prefix: bytes
    content: bytes


class Column(NamedTuple):
    name: bytes
    type: int


@dataclass(frozen=True, slots=True)
class Relation:
    oid: int
    schema: bytes
    name: bytes
    columns: tuple[Column, ...]


@dataclass(frozen=True, slots=True)
class Truncate:
    oids: tuple[int, ...]


class Change(NamedTuple):
    kind: int  # INSERT, UPDATE or DELETE
    oid: int
    before: Row | None
    after: Row | None
    whole: bool  # False where the table's replica identity withheld some of the values


def lsn_text(position: int) -> str:
    return f"{position >> 32:X}/{position & 0xFFFFFFFF:X}"


def keepalive(body: bytes) -> Keepalive:
    if len(body) != 18 or body[0] != ord("k"):
        raise ProtocolError("expected WAL data or a keepalive")
    return Keepalive(int.from_bytes(body[1:9]), bool(body[17]))


def has_before(message: bytes) -> bool:
    """Whether an UPDATE or DELETE carries the whole old row, without decoding it."""
    return message[5:6] == b"O"


def decode(message: bytes) -> Begin | Commit | Message | Relation | Truncate | Change | None:
    """None for the descriptions of types and origins."""
    reader = Reader(message)
    match reader.take(1):
        case b"I" | b"U" | b"D":
            return change(message)
        case b"B":
            reader.take(16)
            return Begin(reader.unsigned(4))
        case b"C":
            reader.take(9)
            return Commit(reader.unsigned(8), reader.signed(8) + POSTGRES_EPOCH)
        case b"M":
            flags, _ = reader.unsigned(1), reader.take(8)
            return Message(bool(flags & 1), reader.string(), reader.take(reader.unsigned(4)))
        case b"R":
            oid, schema, name, _ = reader.unsigned(4), reader.string(), reader.string(), reader.take(1)
            columns = tuple(_column(reader) for _ in range(reader.unsigned(2)))
            return Relation(oid, schema or b"pg_catalog", name, columns)
        case b"T":
            count, _ = reader.unsigned(4), reader.take(1)
            return Truncate(tuple(reader.unsigned(4) for _ in range(count)))
        case b"Y" | b"O":
            return None
        case other:
            raise ProtocolError(f"unknown pgoutput message {other!r}")


def _column(reader: Reader) -> Column:
    _, name, type, _ = reader.take(1), reader.string(), reader.unsigned(4), reader.take(4)
    return Column(name, type)


def change(message: bytes) -> Change:
    before = after = None
    try:
        kind, at, whole = message[0], 5, message[0] == INSERT or has_before(message)
        if message[at] in b"OK":
            before, at = _row(message, at + 1, None)
        if kind != DELETE:
            after, at = _row(message, at + 1, before)
    except (IndexError, struct.error):
        raise ProtocolError("a row runs past the end of its message") from None
    if at != len(message):
        raise ProtocolError("a row does not fill its message")
    return Change(kind, int.from_bytes(message[1:5]), before, after, whole)


def _row(message: bytes, at: int, before: Row | None) -> tuple[Row, int]:
    row: Row = []
    count, at = message[at] << 8 | message[at + 1], at + 2
    for index in range(count):
        form = message[at]
        if form == 116:  # t
            start = at + 5
            at = start + _LENGTH.unpack_from(message, at + 1)[0]
            row.append(message[start:at])
        elif form in b"nu":
            # u is a TOASTed value that the update left alone, so only the old row has it.
            row.append(before[index] if before and form == 117 else None)
            at += 1
        else:
            raise ProtocolError(f"a value has the unknown form {chr(form)!r}")
    return row, at
