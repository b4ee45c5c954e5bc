"""The client's prepared statements and portals. A name is recorded only once the backend has accepted it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pginterlock.connection.watch import Values
from pginterlock.gates.judged import Judged
from pginterlock.radius.backend import Bound
from pginterlock.sql.facts import Effect, Statement

NAME_BYTES = 63  # Postgres ignores the rest


@dataclass(slots=True)
class Parsed:
    raw: bytes  # its text, as the client sent it
    codec: str
    types: tuple[int, ...] = ()
    statement: Statement | None = None  # None until something needs it
    prepare_text: str | None = None  # the whole PREPARE, if SQL made it
    # The backend keeps a plan's tables when a new one comes to stand in front of one, so these say what it has planned.
    tables: tuple[int, ...] | None = None  # their OIDs, if known
    known: object = None  # the text gate's `known` at the time
    generation: int = -1

    @property
    def size(self) -> int:
        return len(self.raw)


@dataclass(slots=True)
class Portal:
    """Judged when it was bound."""

    parsed: Parsed
    judged: Judged
    bound: Bound
    started: bool = False  # it has passed the gates; further Executes only fetch more rows
    finished: bool = False
    rewrite: Callable[[Values], Values] | None = None

    @property
    def size(self) -> int:
        return sum(len(value) for value in self.bound.values if value) + len(self.parsed.raw)

    @property
    def guarded(self) -> bool:
        """Whether FETCH, which reaches any portal, would get from it what Execute would not."""
        judgement = self.judged.judgement
        unjudged = not self.started and not judgement.plain and judgement.facts.effect is not Effect.CONTROL
        return not self.finished and (unjudged or bool(judgement.subject.masks))


def tables_of(judged: Judged) -> tuple[int, ...]:
    return tuple([relation.oid for relation in judged.judgement.catalog.named.values()])


@dataclass(slots=True)
class Names:
    statements: dict[bytes, Parsed] = field(default_factory=dict)
    # A portal that is not here is a cursor, or a plain read: either has been judged already.
    portals: dict[bytes, Portal] = field(default_factory=dict)
