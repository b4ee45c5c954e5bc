"""The client's socket: whole messages in, bytes out, and back-pressure both ways."""

import asyncio
import select
from collections import deque
from collections.abc import Callable

from pginterlock.wire.framing import HEADER, LARGEST

QUEUED_BYTES = 1024 * 1024  # of messages waiting their turn; past this, the socket is not read
_CORKED_BYTES = 64 * 1024

# Stand-ins in the inbox for what cannot be a message. Neither is a kind that a client may send.
TOO_LARGE = 0xFF  # followed by the kind of the message that was dropped
MALFORMED = 0xFE  # followed by the reason; nothing comes after it

_MAY_BE_LARGE = frozenset(b"QPBFd")
_SMALL = frozenset(b"DECHSXcf")
_SMALL_LIMIT = 10_000  # as in Postgres


class Client(asyncio.Protocol):
    """Messages wait in `inbox` as raw bytes, header included."""

    def __init__(self, transport: asyncio.Transport, limit: int, on_gone: Callable[[], None]) -> None:
        self.transport = transport
        self.inbox: deque[bytes] = deque()
        # Set while the session's coroutine is waiting for input, to deal with what they can without waking it.
        self.shortcut: Callable[[], None] | None = None  # takes from the inbox
        self._whole: Callable[[bytes], bool] | None = None  # is offered each read that starts afresh
        self.trace: Callable[[bytes], None] | None = None
        self.gone = False
        self.writable = True
        self.on_writable: Callable[[bool], None] = lambda _: None
        self._limit = limit
        self._on_gone = on_gone
        self._partial: list[bytes] = []
        self._missing = 0  # bytes still to come, of the message in `_partial`
        self._dropping = 0  # and of one that is too large
        self._queued = 0
        self._reading = True
        self._watch: asyncio.TimerHandle | None = None
        self._broken = False
        self._out: list[bytes] = []
        self._corked = 0
        self._waiter: asyncio.Future[None] | None = None

    def data_received(self, data: bytes) -> None:
        inbox, size = self.inbox, len(data)
        self._queued = self._queued + size if inbox else size
        if self._partial or self._dropping or self._broken:
            data = self._continue(data)
            size = len(data)
        elif not inbox and self._whole and 5 < size <= self._limit and self._whole(data):
            return
        at = 0
        while at < size:
            if at + 5 > size:
                self._partial, self._missing = [data[at:]], at + 5 - size
                break
            kind, length = HEADER.unpack_from(data, at)
            end = at + 1 + length
            if not 4 <= length <= (self._limit if kind in _MAY_BE_LARGE else _SMALL_LIMIT if kind in _SMALL else 0):
                if kind not in _MAY_BE_LARGE or not 4 <= length <= LARGEST:
                    inbox.append(b"%cinvalid message: type %d, length %d" % (MALFORMED, kind, length))
                    self._broken = True
                    break
                inbox.append(bytes((TOO_LARGE, kind)))
                self._dropping = max(end - size, 0)
            elif end > size:
                self._partial, self._missing = [data[at:]], end - size
            else:
                inbox.append(data[at:end])
                if self.trace:
                    self.trace(inbox[-1])
            at = end
        if inbox and self.shortcut:
            self.shortcut()
        if inbox:
            self.wake()
            if self._queued > QUEUED_BYTES and self._reading:
                self._reading = False
                self.transport.pause_reading()
                self._watch = self._watch or asyncio.get_running_loop().call_later(1, self._watch_while_paused)

    def _watch_while_paused(self) -> None:
        self.look_for_hangup()
        paused = not self._reading and not self.gone
        self._watch = asyncio.get_running_loop().call_later(1, self._watch_while_paused) if paused else None

    def look_for_hangup(self) -> None:
        """The event loop does not notice the end of a socket that it is not reading."""
        if not self._reading and not self.gone and not self.transport.is_closing():
            poll = select.poll()
            poll.register(self.transport.get_extra_info("socket").fileno(), getattr(select, "POLLRDHUP", 0))
            if poll.poll(0):
                self.gone = True
                self.transport.abort()

    def _continue(self, data: bytes) -> bytes:
        """The bytes to scan, given what the last read left unfinished."""
        if self._broken:
            return b""
        if self._dropping:
            dropped = min(self._dropping, len(data))
            self._dropping -= dropped
            return data[dropped:]
        self._partial.append(data)
        self._missing -= len(data)
        if self._missing > 0:
            return b""
        whole, self._partial = b"".join(self._partial), []
        return whole

    async def wait(
        self, shortcut: Callable[[], None] | None = None, whole: Callable[[bytes], bool] | None = None
    ) -> None:
        """Return when something has happened: input that the shortcut left, the end of input, or a `wake`."""
        self.flush()
        if not self._reading and not self.inbox and not self.gone:
            self._reading = True
            self.transport.resume_reading()
        self._waiter = asyncio.get_running_loop().create_future()
        self.shortcut, self._whole = shortcut, None if self.trace else whole
        try:
            await self._waiter
        finally:
            self.shortcut = self._whole = self._waiter = None

    def wake(self) -> None:
        self.shortcut = self._whole = None
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def write(self, data: bytes) -> None:
        """Sent at the next `flush`, so that one reply costs one system call."""
        self._out.append(data)
        self._corked += len(data)
        if self._corked > _CORKED_BYTES:
            self.flush()

    def flush(self) -> None:
        if out := self._out:
            self._out, self._corked = [], 0
            if not self.gone:
                self.transport.write(out[0] if len(out) == 1 else b"".join(out))

    def send(self, data: bytes) -> None:
        if self._out:
            self._out.append(data)
            self.flush()
        elif not self.gone:
            self.transport.write(data)

    def pause_writing(self) -> None:
        self.writable = False
        self.on_writable(False)

    def resume_writing(self) -> None:
        self.writable = True
        self.on_writable(True)
        self.wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self.gone = True
        self.resume_writing()
        self._on_gone()
