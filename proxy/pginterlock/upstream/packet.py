"""Several parts, the agent's and the proxy's own, sent to the backend in one write and answered in one.

No Sync comes between them, so once one fails Postgres skips the rest.
"""

from functools import partial
from typing import Any

from pginterlock.bounded import Bounded
from pginterlock.upstream.backend import FLUSH_MESSAGE, SYNC_MESSAGE, Backend, Request
from pginterlock.upstream.own_queries import QueryBatch
from pginterlock.upstream.payload import Payload
from pginterlock.wire import kinds, peek

Part = Payload | QueryBatch

# A usual answer has only these, and rows that the proxy itself asked for.
_QUIET = frozenset(
    (
        kinds.PARSE_COMPLETE,
        kinds.BIND_COMPLETE,
        kinds.CLOSE_COMPLETE,
        kinds.NO_DATA,
        kinds.COMMAND_COMPLETE,
        kinds.READY,
    )
)
# By the kinds of message sent and the whole answer: what each part made of that answer when it was decoded.
_USUAL: Bounded[bytes, list[Any]] = Bounded(1024)


async def send(backend: Backend, parts: list[Part], sync: bool = True) -> int:
    """Wait for every answer. Returns how many parts succeeded; the next one, if any, has the error."""
    last = parts[-1]
    if len(parts) == 1:
        data, sent = last.data, last.kinds
    else:
        datas, each = [], []
        for part in parts:
            if part.simple and part is not last and isinstance(part, Payload):
                part.make_extended()
            datas.append(part.data)
            each.append(part.kinds)
        data, sent = b"".join(datas), b"|".join(each)
    if not last.simple:
        data += SYNC_MESSAGE if sync else FLUSH_MESSAGE
    if usual := await backend.exchange(data, partial(_requests, parts, sync), sync or last.simple, _USUAL, sent):
        for number, part in enumerate(parts):
            part.replay(usual[number], backend.output)
        return len(parts)

    while backend.copying and isinstance(last, Payload):
        await last.result.copy_in(backend, b"" if last.simple else FLUSH_MESSAGE)
        await backend.drain()
    for number, part in enumerate(parts):
        if part.failed:
            for skipped in parts[number:]:
                if isinstance(skipped, QueryBatch):
                    skipped.queries.forget()
            return number
    if (answer := backend.answer) and all(meanings := [part.meaning() for part in parts]):
        own_rows = sum(len(rows) for part in parts if isinstance(part, QueryBatch) for rows in part.results)
        if [kind for kind in peek.kinds(answer) if kind not in _QUIET] == [kinds.DATA_ROW] * own_rows:
            _USUAL.put(sent + b"\0" + answer, meanings)
    return len(parts)


def _requests(parts: list[Part], sync: bool) -> list[Request]:
    requests = [request for part in parts for request in part.requests()]
    if sync and not parts[-1].simple:
        requests.append(Request(kinds.SYNC, requests[-1].reply))
    return requests
