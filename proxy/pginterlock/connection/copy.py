"""COPY FROM STDIN: the client's data goes to the backend in bulk, as fast as the backend takes it."""

from pginterlock.connection.client import TOO_LARGE, Client, ClientGone
from pginterlock.upstream.backend import Backend, BackendLost
from pginterlock.wire.framing import ProtocolError
from pginterlock.wire.frontend import CopyFail
from pginterlock.wire.kinds import COPY_DATA, COPY_DONE, COPY_FAIL, FLUSH, SYNC, TERMINATE

_TOO_LARGE = CopyFail(b"interlock: one message of COPY data is over `limits.statement_bytes`").encode()


async def copy_in(client: Client, backend: Backend, ending: bytes) -> None:
    """Return when the client has finished and `ending` has followed, or the backend has failed the COPY."""
    inbox = client.inbox
    while backend.copying:
        if backend.lost:
            raise BackendLost
        if not backend.writable:
            await backend.room()
        elif not inbox:
            if client.gone:
                raise ClientGone
            await client.wait()
        elif inbox[0][0] == COPY_DATA:
            data = []
            while inbox and inbox[0][0] == COPY_DATA:
                data.append(inbox.popleft())
            backend.copy(b"".join(data))
        elif (message := inbox.popleft()) == bytes((TOO_LARGE, COPY_DATA)):
            backend.copy(_TOO_LARGE + ending, last=True)
        elif message[0] in (COPY_DONE, COPY_FAIL):
            backend.copy(message + ending, last=True)
        elif message[0] == TERMINATE:
            raise ClientGone
        elif message[0] not in (FLUSH, SYNC):  # the backend would ignore these two
            raise ProtocolError(f"unexpected message type 0x{message[0]:02X} during COPY from stdin")
