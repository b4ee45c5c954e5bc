"""The backend's socket: which request each reply answers, and whose it is.

Replies come in the order of their requests, so a queue is enough. Result rows are relayed as bytes and never decoded.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Protocol

from pginterlock.connection.client import Client
from pginterlock.wire.backend import ReadyForQuery
from pginterlock.wire.framing import HEADER

IDLE, IN_BLOCK, FAILED = b"ITE"
READY_MESSAGE = {status: ReadyForQuery(bytes([status])).encode() for status in (IDLE, IN_BLOCK, FAILED)}
SYNC_MESSAGE = b"S\0\0\0\4"
FLUSH_MESSAGE = b"H\0\0\0\4"

_ERROR, _READY, _PARAMETER, _NOTIFICATION, _COPY_IN, _SYNC = b"EZSAGS"
_ALWAYS_SEEN = frozenset(b"ESG")
_ROWS, _NOTHING = frozenset(b"Dd"), frozenset[int]()
# The replies that end each kind of request.
_ENDS = {
    ord(kind): frozenset(ends)
    for kind, ends in {
        "P": b"1",
        "B": b"2",
        "C": b"3",
        "D": b"Tn",
        "E": b"CIs",
        "S": b"Z",
        "Q": b"Z",
        "F": b"Z",
    }.items()
}


class BackendLost(Exception):
    pass


class Reply(Protocol):
    passes_rows: bool  # rows go to the client unseen

    def take(self, kind: int, message: bytes) -> bytes | None:
        """Return what the client gets in this message's place: `message` itself, something else, or nothing."""


class Request:
    """One message that the backend will answer. With no `reply`, the answer goes to the client as it is."""

    __slots__ = ("accepted", "ends", "kind", "reply", "unseen")

    def __init__(self, kind: int, reply: Reply | None = None, accepted: Callable[[], None] | None = None) -> None:
        self.kind = kind
        self.ends = _ENDS[kind]
        self.reply = reply
        self.unseen = _ROWS if reply is None or reply.passes_rows else _NOTHING  # what is relayed without a look
        self.accepted = accepted  # called if it succeeds


RELAYED = {kind: Request(kind) for kind in _ENDS}
SKIMMED_QUERY = Request(ord("Q"))  # a relayed one whose answer need not be traced
SKIMMED_QUERY.unseen = _ROWS | frozenset(b"TC")
SKIMMED_BATCH = Request(_SYNC)  # the same for a Bind, a Describe, an Execute and their Sync
SKIMMED_BATCH.unseen = _ROWS | frozenset(b"2TnC")
_EXPECTED = Request(_SYNC)  # stands for the requests of a unit until its answer starts to come


class Link(asyncio.Protocol):
    def __init__(self, transport: asyncio.Transport, client: Client, on_lost: Callable[[], None]) -> None:
        self.transport = transport
        self.requests: deque[Request] = deque()
        self.status = IDLE  # from the latest ReadyForQuery
        self.unsynced = False  # extended messages have been sent since the last Sync or Query
        self.skipping = False  # one of them failed, so the backend ignores everything up to a Sync
        self.copying = False
        self.writable = True
        self.lost = False
        self.said_why = False  # the backend sent a fatal error
        self.on_parameter: Callable[[bytes], bytes | None] = lambda message: message
        self.on_error: Callable[[bytes], bytes] = lambda message: message  # for requests with no `reply`
        self.trace: Callable[[bytes], None] | None = None
        self._client = client
        self._on_lost = on_lost
        self._partial: list[bytes] = []
        self._missing = 0
        self._streaming = 0  # bytes still to come of a message that is being relayed
        self._glance: Callable[[bytes], bool] | None = None
        self._waiter: asyncio.Future[None] | None = None

    def send(self, data: bytes, requests: Iterable[Request], *, synced: bool) -> None:
        """`synced`: the last message is a Sync, Query or FunctionCall. While `skipping`, send nothing but a Sync."""
        if self.lost:
            raise BackendLost
        self.requests.extend(requests)
        self.unsynced = not synced
        self.skipping = False
        self.transport.write(data)

    def expect(self, data: bytes, glance: Callable[[bytes], bool]) -> None:
        """Send one whole unit to a backend that has nothing else to answer, and offer the next read to `glance`.

        That returns True if the read is a whole answer that it knows, and has dealt with. Otherwise it puts the unit's
        requests in `requests`, and the answer is taken message by message.
        """
        self.requests.append(_EXPECTED)
        self._glance = glance
        self.transport.write(data)

    @property
    def mid_message(self) -> bool:
        """The client has had only part of a message."""
        return self._streaming > 0

    async def drain(self) -> None:
        """Wait until every request is answered, or the backend wants COPY data."""
        while self.requests and not self.copying:
            await self._wait()

    async def room(self) -> None:
        while not self.writable:
            await self._wait()

    async def _wait(self) -> None:
        if not self.lost:
            self._waiter = asyncio.get_running_loop().create_future()
            try:
                await self._waiter
            finally:
                self._waiter = None
        if self.lost:
            raise BackendLost

    def _wake(self) -> bool:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
            return True
        return False

    def data_received(self, data: bytes) -> None:
        at = 0
        if self._streaming:
            at = self._streaming
        elif self._partial:
            self._partial.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data, self._partial = b"".join(self._partial), []

        requests = self.requests
        if glance := self._glance:
            self._glance = None
            requests.clear()
            if glance(data):
                if self._waiter and not requests:
                    self._wake()
                return

        size, unpack = len(data), HEADER.unpack_from
        head = requests[0] if requests else None
        last = size - 5
        start = 0  # of the bytes that go to the client unchanged
        while at <= last:
            kind, length = unpack(data, at)
            if head and kind in head.unseen:
                at += length + 1
                continue
            end = at + length + 1
            if end > size:
                self._missing = end - size
                break
            if head is None or head.reply or kind in _ALWAYS_SEEN or self.trace:
                message = data[at:end]
                if (instead := self._take(head, kind, message)) is not message:
                    if start < at:
                        self._client.write(data[start:at])
                    if instead:
                        self._client.write(instead)
                    start = end
                head = requests[0] if requests else None
            if head and kind in head.ends:
                if kind == _READY:
                    self.status = data[at + 5]
                elif head.accepted:
                    head.accepted()
                requests.popleft()
                head = requests[0] if requests else None
            at = end
        else:
            self._missing = 5 - (size - at)

        self._streaming = max(at - size, 0)
        if at < size:
            self._partial = [data[at:]]
        if self._waiter and (not requests or self.copying) and self._wake():
            # The coroutine adds to this reply before it goes out.
            if start < at:
                self._client.write(data[start:at])
        elif start < at:
            self._client.send(data[start:at])
        else:
            self._client.flush()

    def _take(self, head: Request | None, kind: int, message: bytes) -> bytes | None:
        if self.trace:
            self.trace(message)
        if kind == _PARAMETER:
            return self.on_parameter(message)
        if kind == _ERROR and (b"\0VFATAL\0" in message[:64] or b"\0VPANIC\0" in message[:64]):
            self.said_why = True
            return message
        if head is None or kind == _NOTIFICATION:
            return message
        if kind == _COPY_IN:
            self.copying = True
        if kind == _ERROR:
            if self.copying:
                self.copying = False
                self._client.wake()
            if _READY not in head.ends:
                self._skip()
            if head.reply is None:
                return self.on_error(message)
        return head.reply.take(kind, message) if head.reply else message

    def _skip(self) -> None:
        requests = self.requests
        while requests and requests[0].kind != _SYNC:
            requests.popleft()
        if not requests:
            self.skipping = self.unsynced = True

    def set_reading(self, reading: bool) -> None:
        if not self.transport.is_closing():
            if reading:
                self.transport.resume_reading()
            else:
                self.transport.pause_reading()

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = True
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost = True
        self._wake()
        self._on_lost()
