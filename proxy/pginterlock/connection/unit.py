"""One statement in the extended protocol, as the shortcut takes it, and the answers that it usually gets."""

from collections.abc import Callable
from typing import NamedTuple

from pginterlock.wire import backend

PARSE, BIND = b"PB"
_ACKNOWLEDGEMENTS = {
    kind: backend_kind + b"\0\0\0\4" for kind, backend_kind in zip(b"PBDC", (b"1", b"2", b"n", b"3"), strict=True)
}


def acknowledged(kinds: bytes) -> bytes:
    """The answers to a Parse, a Bind, the Describe of what returns no rows, or a Close."""
    return b"".join([_ACKNOWLEDGEMENTS[kind] for kind in kinds])


def complete(tag: bytes) -> bytes:
    return backend.CommandComplete(tag).encode()


def ready(status: int) -> bytes:
    return backend.ReadyForQuery(bytes([status])).encode()


class Unit(NamedTuple):
    """[Parse], Bind, [Describe] and Execute, all of the unnamed portal. A Sync follows."""

    parts: list[bytes]
    bind: bytes
    types: tuple[int, ...]
    answer: bytes  # to all but the Execute
    on_parsed: Callable[[], None] | None
    on_bound: Callable[[], None]

    def messages(self) -> list[tuple[bytes, Callable[[], None] | None]]:
        """Each with what to note if the backend accepts it."""
        notes = {PARSE: self.on_parsed, BIND: self.on_bound}
        return [(message, notes.get(message[0])) for message in self.parts]

    def accepted(self) -> None:
        if self.on_parsed:
            self.on_parsed()
        self.on_bound()
