"""Where one message ends and the next begins, and the fields inside one."""

import struct
from collections.abc import Sequence

HEADER = struct.Struct("!BI")  # the kind, and a length that counts itself
LARGEST = 0x3FFFFFFF  # Postgres allocates no more than this for one message


class ProtocolError(Exception):
    """The peer's bytes break the protocol. Nothing after them can be trusted."""


class MessageTooLarge(ProtocolError):
    def __init__(self, size: int, limit: int) -> None:
        super().__init__(f"a message of {size:,} bytes is over the limit of {limit:,} bytes")
        self.size = size
        self.limit = limit


def frame(kind: bytes, body: bytes = b"") -> bytes:
    return b"".join((kind, (len(body) + 4).to_bytes(4), body))


def string(text: bytes) -> bytes:
    if b"\0" in text:
        raise ValueError("a protocol string cannot hold a zero byte")
    return text + b"\0"


def array(code: str, items: Sequence[int]) -> bytes:
    """A count, then the items in the `struct` format `code`."""
    return struct.pack(f"!H{len(items)}{code}", len(items), *items)


def value(item: bytes | None) -> bytes:
    return b"\xff\xff\xff\xff" if item is None else len(item).to_bytes(4) + item


def values(items: Sequence[bytes | None]) -> bytes:
    return len(items).to_bytes(2) + b"".join(map(value, items))


class Framer:
    """Cuts a stream into messages. A bad length is refused as soon as it is seen, before its body arrives."""

    __slots__ = ("_buffer", "limit")

    def __init__(self, limit: int = LARGEST) -> None:
        self.limit = limit
        self._buffer = bytearray()

    def __len__(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> tuple[int, bytes] | None:
        """The next message's kind and body, or None until all of it is here."""
        if len(self._buffer) < 5:
            return None
        kind = self._buffer[0]
        body = self._take(1)
        return None if body is None else (kind, body)

    def next_startup(self) -> bytes | None:
        """The body of a connection's first packet, which has no kind."""
        return self._take(0) if len(self._buffer) >= 4 else None

    def rest(self) -> bytes:
        """Hand over the bytes that no message has taken."""
        unread = bytes(self._buffer)
        self._buffer.clear()
        return unread

    def _take(self, start: int) -> bytes | None:
        buffer = self._buffer
        length = int.from_bytes(buffer[start : start + 4])
        if length < 4:
            raise ProtocolError(f"a message claims a length of {length}")
        if length - 4 > self.limit:
            raise MessageTooLarge(length - 4, self.limit)
        end = start + length
        if len(buffer) < end:
            return None
        with memoryview(buffer) as view:
            body = bytes(view[start + 4 : end])
        del buffer[:end]
        return body


class Reader:
    """Reads a message body's fields in order."""

    __slots__ = ("_at", "_body")

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._at = 0

    def take(self, size: int) -> bytes:
        start, end = self._at, self._at + size
        if size < 0 or end > len(self._body):
            raise ProtocolError("a field runs past the end of its message")
        self._at = end
        return self._body[start:end]

    def signed(self, size: int) -> int:
        return int.from_bytes(self.take(size), signed=True)

    def unsigned(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def string(self) -> bytes:
        start, end = self._at, self._body.find(0, self._at)
        if end < 0:
            raise ProtocolError("a string has no terminator")
        self._at = end + 1
        return self._body[start:end]

    def array(self, code: str) -> tuple[int, ...]:
        count = self.unsigned(2)
        return struct.unpack(f"!{count}{code}", self.take(count * struct.calcsize(f"!{code}"))) if count else ()

    def value(self) -> bytes | None:
        size = self.signed(4)
        return None if size == -1 else self.take(size)

    def values(self) -> tuple[bytes | None, ...]:
        return tuple([self.value() for _ in range(self.unsigned(2))])

    def rest(self) -> bytes:
        return self.take(len(self._body) - self._at)

    def finish(self) -> None:
        if self._at != len(self._body):
            raise ProtocolError("a message has bytes after its last field")
