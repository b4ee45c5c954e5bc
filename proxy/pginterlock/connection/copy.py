"""COPY FROM STDIN: the client's data goes to the backend in bulk, as fast as the backend takes it."""

from pginterlock.connection.client import TOO_LARGE, Client
from pginterlock.connection.link import FLUSH_MESSAGE, BackendLost, Link
from pginterlock.connection.outcomes import ClientGone
from pginterlock.wire.framing import ProtocolError
from pginterlock.wire.frontend import CopyFail

_DATA, _TERMINATE = b"dX"
_TOO_LARGE = CopyFail(b"interlock: one message of COPY data is over `limits.statement_bytes`").encode()


async def copy_in(client: Client, link: Link, *, flush: bool) -> None:
    """Return when the client has finished, or the backend has failed the COPY."""
    inbox = client.inbox

    def forward() -> None:
        if link.copying and link.writable and not link.lost:
            data = []
            while inbox and inbox[0][0] == _DATA:
                data.append(inbox.popleft())
            link.transport.write(b"".join(data))

    while link.copying:
        await link.room()
        forward()
        if link.lost:
            raise BackendLost
        if not link.copying or (inbox and inbox[0][0] == _DATA):
            continue
        if not inbox:
            if client.gone:
                raise ClientGone
            await client.wait(forward)
            continue
        message = inbox.popleft()
        if message[0] in b"cf" or message == bytes((TOO_LARGE, _DATA)):
            link.copying = False
            link.transport.write((_TOO_LARGE if message[0] == TOO_LARGE else message) + FLUSH_MESSAGE * flush)
        elif message[0] == _TERMINATE:
            raise ClientGone
        elif message[0] not in b"HS":  # the backend would ignore these two
            raise ProtocolError(f"unexpected message type 0x{message[0]:02X} during COPY from stdin")
