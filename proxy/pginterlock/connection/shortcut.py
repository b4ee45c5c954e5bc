"""The read path: what is known to be an allowed read goes to the backend at once, with no task switch and no parse.

It takes whole units only, a Query or a batch up to its Sync, and leaves anything in doubt to the session's coroutine.
"""

import struct
from functools import partial
from itertools import islice

from pginterlock.connection.asker import RESERVED
from pginterlock.connection.link import RELAYED, Request
from pginterlock.connection.names import NAME_BYTES, Parsed
from pginterlock.connection.runner import Runner
from pginterlock.gates.memory import KEY_SIZE
from pginterlock.sql.shape import read_key

_QUERY, _PARSE, _BIND, _DESCRIBE, _EXECUTE, _SYNC, _FLUSH = b"QPBDESH"
_ONE_QUERY = (RELAYED[_QUERY],)


class Shortcut:
    def __init__(self, runner: Runner, agent: str) -> None:
        self._inbox = runner.line.client.inbox
        self._link = runner.line.link
        self._environment = runner.line.environment
        self._text = runner.gates.text
        self._transactions = runner.transactions
        self._statements = runner.names.statements
        self._portals = runner.names.portals
        self._limit = runner.guard.settings.limits.prepared_statements
        self._count = partial(runner.guard.meter.statement, agent, "allow")
        self._naming = False  # an unanswered Parse may be about to change what a name means

    def forward(self) -> None:
        link, inbox, transaction = self._link, self._inbox, self._transactions.current
        if link.skipping or link.lost or self._environment.unsettled:
            return
        if transaction and (not transaction.explicit or transaction.schema.judged):
            return
        while inbox and link.writable:
            message = inbox[0]
            if message[0] == _QUERY:
                raw = message[5:-1]
                statements = 0 if message[-1] else self._known(raw)
                if not statements:
                    return
                link.send(inbox.popleft(), _ONE_QUERY, synced=True)
                for _ in range(statements):
                    self._count()
                if transaction:
                    transaction.transcript.reads.append(raw)
            elif not self._forward_batch():
                return

    def _known(self, raw: bytes) -> int:
        """How many statements the text has, if all are allowed reads."""
        reads = self._text.reads
        if len(raw) > KEY_SIZE or 0 in raw:
            return 0
        if statements := reads.get(raw):
            return statements
        key = read_key(raw) if reads else None
        return reads.get(b"\0" + key, 0) if key else 0

    def _forward_batch(self) -> bool:
        link, transaction = self._link, self._transactions.current
        naming = self._naming and bool(link.requests)
        requests: list[Request] = []
        # If one of this batch's own Parses or Binds fails, the rest is skipped, so within it they can be relied on.
        parsed: dict[bytes, bytes] = {}
        bound: dict[bytes, bytes] = {}
        executed: list[bytes] = []
        for message in self._inbox:
            kind = message[0]
            if kind == _BIND:
                portal, name, *rest = [*message[5:200].split(b"\0", 2), b""]
                if portal or len(rest) < 2:
                    return False
                raw = parsed.get(name)
                if raw is None:
                    known = None if naming or len(name) > NAME_BYTES else self._statements.get(name)
                    if known is None or known.codec != self._environment.codec or self._known(known.raw) != 1:
                        return False
                    raw = known.raw
                bound[portal] = raw
                requests.append(Request(_BIND, None, self._unbind) if portal in self._portals else RELAYED[_BIND])
            elif kind == _EXECUTE:
                if (raw := bound.get(message[5:-5])) is None:
                    return False
                executed.append(raw)
                requests.append(RELAYED[_EXECUTE])
            elif kind == _DESCRIBE:
                if message.startswith(RESERVED, 6):
                    return False
                requests.append(RELAYED[_DESCRIBE])
            elif kind == _PARSE:
                request = self._parse(message, parsed)
                if request is None:
                    return False
                requests.append(request)
            elif kind == _SYNC:
                requests.append(RELAYED[_SYNC])
                break
            elif kind == _FLUSH and (transaction or not bound):
                break
            else:
                return False
        else:
            return False

        count = len(requests) + (kind == _FLUSH)
        link.send(b"".join(islice(self._inbox, count)), requests, synced=kind == _SYNC)
        for _ in range(count):
            self._inbox.popleft()
        self._naming = naming or bool(parsed)
        for _ in executed:
            self._count()
        if transaction:
            transaction.transcript.reads.extend(executed)
        return True

    def _parse(self, message: bytes, parsed: dict[bytes, bytes]) -> Request | None:
        name, raw, rest = [*message[5 : 2 * KEY_SIZE].split(b"\0", 2), b"", b""][:3]
        count = int.from_bytes(rest[:2])
        if len(rest) != 2 + 4 * count or len(message) > 2 * KEY_SIZE or self._known(raw) != 1:
            return None
        if name and (
            len(name) > NAME_BYTES
            or not name.isascii()
            or name.startswith(RESERVED)
            or len(self._statements) + len(self._link.requests) + len(parsed) >= self._limit
        ):
            return None
        parsed[name] = raw
        known = Parsed(raw, self._environment.codec, struct.unpack_from(f"!{count}I", rest, 2))
        return Request(_PARSE, None, partial(self._statements.__setitem__, name, known))

    def _unbind(self) -> None:
        self._portals.pop(b"", None)
