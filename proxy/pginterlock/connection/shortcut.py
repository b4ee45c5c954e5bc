"""The fast path: a known read, or anything routine, goes to the backend at once, with no task switch and no parse.

It takes whole units only, a Query or a batch up to its Sync, and leaves anything in doubt to the session's coroutine.
"""

import struct
from functools import partial
from itertools import islice

from pginterlock.connection.asker import RESERVED
from pginterlock.connection.brackets import Brackets
from pginterlock.connection.link import FAILED, RELAYED, SKIMMED_BATCH, SKIMMED_QUERY, SYNC_MESSAGE, Request
from pginterlock.connection.names import NAME_BYTES, Parsed
from pginterlock.connection.routine import Routine
from pginterlock.connection.runner import Runner
from pginterlock.connection.unit import Unit, acknowledged
from pginterlock.gates.judged import Judgement
from pginterlock.gates.memory import KEY_SIZE
from pginterlock.wire.framing import HEADER

_QUERY, _PARSE, _BIND, _DESCRIBE, _EXECUTE, _SYNC, _FLUSH = b"QPBDESH"
_TURNS = 64  # units at a time, so that one client's pipeline does not keep the others waiting
_DESCRIBE_UNNAMED = b"D\0\0\0\6P\0"
_EXECUTE_ALL = b"E\0\0\0\x09\0\0\0\0\0"
# What drivers send after the Bind of a prepared statement, whole and in parts.
_AFTER_BIND = {b"".join([*parts, SYNC_MESSAGE]): parts for parts in ([_EXECUTE_ALL], [_DESCRIBE_UNNAMED, _EXECUTE_ALL])}
_ANSWERS = {
    (parses, describes): acknowledged(b"P" * parses + b"B" + b"D" * describes)
    for parses in (0, 1)
    for describes in (0, 1)
}
# What follows the names in a Bind with no values, as drivers write it.
_NO_VALUES = frozenset(
    formats + b"\0\0" + results
    for formats in (b"\0\0", b"\0\1\0\0", b"\0\1\0\1")
    for results in (b"\0\0", b"\0\1\0\0", b"\0\1\0\1")
)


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
        self._brackets = Brackets(runner)
        self._limit = runner.guard.settings.limits.prepared_statements
        self._count = partial(runner.guard.meter.statement, agent, "allow")
        self._one_query = (RELAYED[_QUERY] if self._link.trace else SKIMMED_QUERY,)
        self._naming = False  # an unanswered Parse may be about to change what a name means

    def _is_open(self) -> bool:
        link, transaction = self._link, self._transactions.current
        if link.skipping or link.lost or not link.writable or self._environment.unsettled or self._runner.routine_busy:
            return False
        if link.status == FAILED or self._transactions.committed_in_unit:
            return False
        return transaction is None or (transaction.explicit and not transaction.schema.judged)

    def forward(self) -> None:
        inbox, turns = self._inbox, _TURNS
        while inbox and (turns := turns - 1):
            if inbox[0][0] == _QUERY:
                if not self._query(inbox[0]):
                    return
                inbox.popleft()
            elif not self._is_open() or not (self._forward_reads() or self._forward_routine()):
                return

    def whole(self, data: bytes) -> bool:
        """Take a read from the socket that is exactly one of the commonest units, without splitting it up."""
        kind, length = HEADER.unpack_from(data)
        if kind == _QUERY:
            return length == len(data) - 1 and self._query(data)
        rest = _AFTER_BIND.get(data[length + 1 :]) if kind == _BIND and length > 5 else None
        if rest is None or not self._is_open():
            return False
        link, bind = self._link, data[: length + 1]
        if (statement := self._bound(bind, {})) is None:
            return False
        known = self._text.recall(statement.raw)
        if not isinstance(known, int):
            return self._send_unit(data, [bind, *rest], statement, known, None)
        if known != 1 or b"" in self._portals:
            return False
        self._naming = False
        link.send(data, (SKIMMED_BATCH,), synced=True)
        self._count()
        if transaction := self._transactions.current:
            transaction.transcript.reads.append(statement.raw)
        return True

    def _query(self, message: bytes) -> bool:
        link, raw = self._link, message[5:-1]
        known = self._text.recall(raw)
        if not known or message[-1] or not self._is_open():
            return False
        if self._naming and link.requests:
            return False
        self._naming = False
        self._statements.pop(b"", None)  # as any Query does
        if not isinstance(known, int):
            return self._send_routine(message, raw, known, None)
        link.send(message, self._one_query, synced=True)
        self._count()
        if known > 1:
            for _ in range(1, known):
                self._count()
        if transaction := self._transactions.current:
            transaction.transcript.reads.append(raw)
        return True

    def _send_routine(self, data: bytes, raw: bytes, judgement: Judgement, unit: Unit | None) -> bool:
        link = self._link
        if link.requests or link.unsynced or link.trace:  # a trace needs the answer message by message
            return False
        return (self._brackets if judgement.facts.control else self._routine).send(data, raw, judgement, unit)

    def _forget_portal(self) -> None:
        self._portals.pop(b"", None)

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
                if bound is None or self._text.recall(bound.raw) != 1:
                    return False
                if b"" in self._portals:
                    request = Request(_BIND, None, self._forget_portal)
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
        link, inbox = self._link, self._inbox
        parts = list(islice(inbox, 5))
        if link.requests or link.unsynced or SYNC_MESSAGE not in parts:
            return False
        del parts[parts.index(SYNC_MESSAGE) :]
        parses, describes = inbox[0][0] == _PARSE, _DESCRIBE_UNNAMED in parts[-2:-1]
        if len(parts) != 2 + parses + describes or parts[-1] != _EXECUTE_ALL or parts[parses][0] != _BIND:
            return False
        bind, parsed = parts[parses], dict[bytes, Parsed]()
        parse = self._parse(parts[0], parsed, reads_only=False) if parses else None
        statement = None if parses and parse is None else self._bound(bind, parsed)
        if statement is None or isinstance(known := self._text.recall(statement.raw), int):
            return False
        if not self._send_unit(b"".join(parts) + SYNC_MESSAGE, parts, statement, known, parse):
            return False
        for _ in range(len(parts) + 1):
            inbox.popleft()
        return True

    def _send_unit(
        self, data: bytes, parts: list[bytes], statement: Parsed, judgement: Judgement, parse: Request | None
    ) -> bool:
        parses = parse is not None
        bind = parts[parses]
        if judgement.facts.control and (statement.types or bind[bind.index(0, 6) + 1 :] not in _NO_VALUES):
            return False
        answer, on_parsed = _ANSWERS[parses, len(parts) - 2 - parses], parse.accepted if parse else None
        unit = Unit(parts, bind, statement.types, answer, on_parsed, self._forget_portal)
        return self._send_routine(data, statement.raw, judgement, unit)

    def _parse(self, message: bytes, parsed: dict[bytes, Parsed], *, reads_only: bool) -> Request | None:
        if len(message) > 2 * KEY_SIZE:
            return None
        name, raw, rest = [*message[5:].split(b"\0", 2), b"", b""][:3]
        count = int.from_bytes(rest[:2])
        known = self._text.recall(raw)
        if len(rest) != 2 + 4 * count or (known != 1 if reads_only else isinstance(known, int)):
            return None
        if name and (
            len(name) > NAME_BYTES
            or name in self._statements
            or not name.isascii()
            or name.startswith(RESERVED)
            or len(self._statements) + len(self._link.requests) + len(parsed) >= self._limit
        ):
            return None
        types, codec = struct.unpack_from(f"!{count}I", rest, 2), self._environment.codec
        parsed[name] = Parsed(raw, codec, types, known=self._text.known, generation=self._memory.generation)
        return Request(_PARSE, None, partial(self._statements.__setitem__, name, parsed[name]))
