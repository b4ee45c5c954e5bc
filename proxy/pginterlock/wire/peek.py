"""Reads one field of a message that is being passed on as bytes, where decoding all of it would cost too much.

Every message here has its header. None means that the bytes are not what was asked for.
"""

from collections.abc import Iterator, Sequence

from pginterlock.wire.framing import HEADER
from pginterlock.wire.frontend import PORTAL, Describe, Execute, Sync
from pginterlock.wire.kinds import BIND, DESCRIBE, EXECUTE, QUERY

NAME_BYTES = 63  # of a statement's or portal's name; Postgres ignores the rest

_unpack = HEADER.unpack_from
# What drivers send after the Bind of a prepared statement.
_RUN = Execute(b"").encode() + Sync().encode()
_AFTER_BIND = {_RUN: bytes((BIND, EXECUTE)), Describe(PORTAL, b"").encode() + _RUN: bytes((BIND, DESCRIBE, EXECUTE))}
_SYNC_BYTES = len(Sync().encode())


def query_text(data: bytes) -> bytes | None:
    """The text, if `data` is one Query and nothing else."""
    kind, length = _unpack(data)
    return data[5:-1] if kind == QUERY and length == len(data) - 1 and not data[-1] else None


def bound_statement(bind: bytes) -> bytes | None:
    """The statement that a Bind names, if it binds the unnamed portal."""
    end = bind.find(0, 6, 7 + NAME_BYTES)
    return None if end < 0 or bind[5] else bind[6:end]


def bind_names(bind: bytes) -> tuple[bytes, bytes]:
    """The portal and the statement."""
    portal, _, rest = bind[5:256].partition(b"\0")
    return portal[:NAME_BYTES], rest.partition(b"\0")[0][:NAME_BYTES]


def executed_portal(execute: bytes) -> bytes:
    return execute[5:-5][:NAME_BYTES]


def binding_alike(bind: bytes, messages: Sequence[bytes]) -> int:
    """How many of the messages, from the first, bind the portal and the statement that this valid Bind does."""
    names = bind[5 : bind.index(0, bind.index(0, 5) + 1) + 1]
    others = (number for number, one in enumerate(messages) if one[0] != BIND or not one.startswith(names, 5))
    return next(others, len(messages))


def executed_statement(data: bytes) -> bytes | None:
    """The statement, if `data` is a Bind, perhaps a Describe, an Execute and a Sync, all of the unnamed portal."""
    kind, length = _unpack(data)
    if kind != BIND or data[length + 1 :] not in _AFTER_BIND or data[5]:
        return None
    name, found, _ = data[6 : length + 1].partition(b"\0")
    return name if found else None


def split_executed(data: bytes) -> tuple[bytes, bytes, bytes]:
    """For data that has an `executed_statement`: the Bind's body, all but the Sync, and the kinds of that."""
    end = _unpack(data)[1] + 1
    return data[5:end], data[:-_SYNC_BYTES], _AFTER_BIND[data[end:]]


def executes_unnamed(execute: bytes) -> bool:
    return len(execute) == 10 and not execute[5]


def described_name(describe: bytes) -> bytes:
    return describe[6:-1]


def described_statement(describe: bytes) -> bytes | None:
    return None if describe[5:6] == PORTAL else described_name(describe)


def is_fatal(error: bytes) -> bool:
    return b"\0VFATAL\0" in error[:64] or b"\0VPANIC\0" in error[:64]


def command(command_complete: bytes) -> bytes:
    return command_complete[5:-1]


def rows(command_complete: bytes) -> int | None:
    count = command_complete[5:-1].rpartition(b" ")[2]
    return int(count) if count.isdigit() else None


def split(messages: bytes) -> Iterator[bytes]:
    """Each of several whole messages."""
    at = 0
    while at < len(messages):
        start, at = at, at + 1 + _unpack(messages, at)[1]
        yield messages[start:at]


def kinds(messages: bytes) -> bytes:
    return bytes(message[0] for message in split(messages))
