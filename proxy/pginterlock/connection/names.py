"""The client's prepared statements and portals. A name is recorded only once the backend has accepted it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pginterlock.connection.watch import Values
from pginterlock.gates.judged import Judged
from pginterlock.radius.backend import Bound
from pginterlock.sql.facts import Statement

NAME_BYTES = 63  # Postgres ignores the rest


@dataclass(slots=True)
class Parsed:
    raw: bytes  # its text, as the client sent it
    codec: str
    types: tuple[int, ...] = ()
    statement: Statement | None = None  # None until something needs it
    prepare_text: str | None = None  # the whole PREPARE, if SQL made it


@dataclass(slots=True)
class Portal:
    """Judged when it was bound, because that is when the backend resolved its names."""

    parsed: Parsed
    judged: Judged
    bound: Bound
    started: bool = False  # it has passed the gates; further Executes only fetch more rows
    rewrite: Callable[[Values], Values] | None = None


@dataclass(slots=True)
class Names:
    statements: dict[bytes, Parsed] = field(default_factory=dict)
    # A portal that is not here is a cursor, or a plain read: either has been judged already.
    portals: dict[bytes, Portal] = field(default_factory=dict)
