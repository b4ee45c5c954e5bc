"""One statement in the extended protocol, as the shortcut takes it, and the answers that it usually gets."""

from collections.abc import Callable
from typing import NamedTuple

from pginterlock.connection.line import Outgoing
from pginterlock.gates.judged import Judged, Judgement
from pginterlock.sql.facts import Statement
from pginterlock.wire import backend

PARSE, BIND = b"PB"
_ACKNOWLEDGEMENTS = {
    PARSE: backend.ParseComplete().encode(),
    BIND: backend.BindComplete().encode(),
    ord("D"): backend.NoData().encode(),
    ord("C"): backend.CloseComplete().encode(),
}


def acknowledged(kinds: bytes) -> bytes:
    """The answers to a Parse, a Bind, the Describe of what returns no rows, or a Close."""
    return b"".join([_ACKNOWLEDGEMENTS[kind] for kind in kinds])


def complete(tag: bytes) -> bytes:
    return backend.CommandComplete(tag).encode()


class Unit(NamedTuple):
    """[Parse], Bind, [Describe] and Execute, all of the unnamed portal. A Sync follows."""

    parts: list[bytes]
    bind: bytes
    types: tuple[int, ...]
    answer: bytes  # to all but the Execute
    on_parsed: Callable[[], None] | None
    on_bound: Callable[[], None]

    def accepted(self) -> None:
        if self.on_parsed:
            self.on_parsed()
        self.on_bound()


def as_outgoing(data: bytes, unit: Unit | None) -> Outgoing:
    """A Query, or all of `unit`, as the coroutine would have sent it."""
    if unit is None:
        return Outgoing([(data, None)], simple=True)
    notes = {PARSE: unit.on_parsed, BIND: unit.on_bound}
    return Outgoing([(message, notes.get(message[0])) for message in unit.parts], simple=False)


def as_judged(text: str, judgement: Judgement) -> Judged:
    return Judged(Statement(text, 0, judgement.facts), judgement)
