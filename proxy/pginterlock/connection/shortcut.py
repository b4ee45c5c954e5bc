"""The read path: what is known to be an allowed read goes to the backend at once, with no task switch and no parse.

It takes whole units only, a Query or a batch up to its Sync, and leaves anything in doubt to the session's coroutine.
"""

import struct
from functools import partial
from itertools import islice

from pginterlock.connection.asker import RESERVED
from pginterlock.connection.link import RELAYED, Request
from pginterlock.connection.names import NAME_BYTES, Parsed
from pginterlock.connection.routine import Routine
from pginterlock.connection.runner import Runner
from pginterlock.gates.memory import KEY_SIZE, Known
from pginterlock.sql.shape import text_key
from pginterlock.wire.framing import ProtocolError

_QUERY, _PARSE, _BIND, _DESCRIBE, _EXECUTE, _SYNC, _FLUSH = b"QPBDESH"
_TURNS = 64  # units at a time, so that one client's pipeline does not keep the others waiting
_ONE_QUERY = (RELAYED[_QUERY],)
_ONE_STATEMENT = (b"BES", b"BDES", b"PBES", b"PBDES")
_DESCRIBE_UNNAMED = b"D\0\0\0\6P\0"
_EXECUTE_ALL = b"E\0\0\0\x09\0\0\0\0\0"


class Shortcut:
    def __init__(self, runner: Runner, agent: str) -> None:
        self._runner = runner
        self._inbox = runner.line.client.inbox
        self._link = runner.line.link
        self._environment = runner.line.environment
        self._text = runner.gates.text
        self._transactions = runner.transactions
        self._statements = runner.names.statements
        self._portals = runner.names.portals
        self._memory = runner.guard.memory
        self._routine = Routine(runner)
        self._limit = runner.guard.settings.limits.prepared_statements
        self._count = partial(runner.guard.meter.statement, agent, "allow")
        self._naming = False  # an unanswered Parse may be about to change what a name means

    def forward(self) -> None:
        link, inbox, transaction = self._link, self._inbox, self._transactions.current
        if link.skipping or link.lost or self._environment.unsettled or self._runner.failed_routine:
            return
        if transaction and (not transaction.explicit or transaction.schema.judged):
            return
        turns = _TURNS
        while inbox and link.writable and not self._routine.busy and (turns := turns - 1):
            message = inbox[0]
            if message[0] != _QUERY:
                if not self._forward_reads() and not self._forward_routine():
                    return
                continue
            raw = message[5:-1]
            known = 0 if message[-1] else self._known(raw)
            if not isinstance(known, int):
                if not self._routine.query(message, raw, known):
                    return
            elif known:
                link.send(message, _ONE_QUERY, synced=True)
                self._count()
                for _ in range(1, known):
                    self._count()
                if transaction:
                    transaction.transcript.reads.append(raw)
            else:
                return
            inbox.popleft()

    def _known(self, raw: bytes) -> Known:
        """0 for text that must be looked at."""
        texts = self._text.known
        if len(raw) > KEY_SIZE or 0 in raw:
            return 0
        if known := texts.get(raw):
            return known
        key = text_key(raw) if texts else None
        return texts.get(b"\0" + key, 0) if key else 0

    def _bound(self, bind: bytes, parsed: dict[bytes, Parsed]) -> Parsed | None:
        """The statement that a Bind of the unnamed portal names.

        If one of the batch's own Parses fails, the rest is skipped, so within it they can be relied on.
        """
        end = bind.find(0, 6, 7 + NAME_BYTES)
        if end < 0 or bind[5]:
            return None
        name = bind[6:end]
        if name in parsed:
            return parsed[name]
        statement = None if self._naming and self._link.requests else self._statements.get(name)
        if statement is None or statement.known is not self._text.known or statement.codec != self._environment.codec:
            return None
        return statement if statement.generation == self._memory.generation else None

    def _forward_reads(self) -> bool:
        link, transaction = self._link, self._transactions.current
        requests: list[Request] = []
        parsed: dict[bytes, Parsed] = {}
        bound: Parsed | None = None
        executed: list[bytes] = []
        for message in self._inbox:
            kind = message[0]
            request = RELAYED.get(kind)
            if kind == _BIND:
                bound = self._bound(message, parsed)
                if bound is None or self._known(bound.raw) != 1:
                    return False
                if b"" in self._portals:
                    request = Request(_BIND, None, self._routine.forget_portal)
            elif kind == _EXECUTE and bound and len(message) == 10 and not message[5]:
                executed.append(bound.raw)
            elif kind == _PARSE:
                request = self._parse(message, parsed, reads_only=True)
            elif kind == _FLUSH and (transaction or not bound):
                break
            elif kind != _SYNC and (kind != _DESCRIBE or message.startswith(RESERVED, 6)):
                return False
            if request is None:
                return False
            requests.append(request)
            if kind == _SYNC:
                break
        else:
            return False

        self._naming = bool(parsed or (self._naming and link.requests))
        messages = [self._inbox.popleft() for _ in range(len(requests) + (kind == _FLUSH))]
        link.send(b"".join(messages), requests, synced=kind == _SYNC)
        for _ in executed:
            self._count()
        if transaction:
            transaction.transcript.reads.extend(executed)
        return True

    def _forward_routine(self) -> bool:
        messages = list(islice(self._inbox, 5))
        kinds = bytes([message[0] for message in messages])
        del messages[kinds.find(_SYNC) + 1 :]
        if kinds[: len(messages)] not in _ONE_STATEMENT or messages[-2] != _EXECUTE_ALL:
            return False
        parsed: dict[bytes, Parsed] = {}
        parse = self._parse(messages[0], parsed, reads_only=False) if kinds[0] == _PARSE else None
        if (kinds[0] == _PARSE and parse is None) or (
            _DESCRIBE in kinds[: len(messages)] and messages[-3] != _DESCRIBE_UNNAMED
        ):
            return False
        statement = self._bound(messages[parse is not None], parsed)
        if statement is None or isinstance(known := self._known(statement.raw), int):
            return False
        try:
            if not self._routine.batch(messages, statement.raw, statement.types, known, parse):
                return False
        except ProtocolError:
            return False  # the coroutine finds it too, and closes the connection
        for _ in messages:
            self._inbox.popleft()
        return True

    def _parse(self, message: bytes, parsed: dict[bytes, Parsed], *, reads_only: bool) -> Request | None:
        if len(message) > 2 * KEY_SIZE:
            return None
        name, raw, rest = [*message[5:].split(b"\0", 2), b"", b""][:3]
        count = int.from_bytes(rest[:2])
        known = self._known(raw)
        if len(rest) != 2 + 4 * count or (known != 1 if reads_only else isinstance(known, int)):
            return None
        if name and (
            len(name) > NAME_BYTES
            or not name.isascii()
            or name.startswith(RESERVED)
            or len(self._statements) + len(self._link.requests) + len(parsed) >= self._limit
        ):
            return None
        types, codec = struct.unpack_from(f"!{count}I", rest, 2), self._environment.codec
        parsed[name] = Parsed(raw, codec, types, known=self._text.known, generation=self._memory.generation)
        return Request(_PARSE, None, partial(self._statements.__setitem__, name, parsed[name]))
