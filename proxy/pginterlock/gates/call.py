"""One execution of a statement, and how it is shown to people."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from psycopg import pq
from psycopg.adapt import Transformer

from pginterlock.gates.job import Job
from pginterlock.gates.plan import Plan, bare
from pginterlock.radius.backend import NO_VALUES, Bound
from pginterlock.radius.evidence import MASK
from pginterlock.sql.facts import Effect, SqlError, Statement
from pginterlock.sql.lineage import redact
from pginterlock.sql.parser import LARGE_TEXT
from pginterlock.upstream.payload import AS_TEXT, Fetch, Payload, RepeatedPayload, Result

SHOWN_VALUES = 100
SHOWN_VALUE = 200  # characters
_READ = SHOWN_VALUE * 4 + 4  # bytes that are sure to hold more

_NOTHING = Payload(b"", Result())


class Call:
    """The gates judge `text` and `bound`. They send `payload`, which must run just that, and never open it.

    `only` is False when other statements share its Query, or its batch up to Sync, and so its implicit transaction.
    `offset` is the number of characters before it in that Query. `final`: nothing follows it in its Query or batch.
    `job` has the statements that are known to share its transaction, and `place` is its own among them.
    """

    __slots__ = (
        "bound",
        "fetch",
        "final",
        "job",
        "offset",
        "only",
        "payload",
        "place",
        "plan",
        "proof_since",
        "rows",
        "text",
    )
    times = 1  # executions that it stands for

    def __init__(
        self,
        plan: Plan,
        text: str,
        bound: Bound = NO_VALUES,
        payload: Payload = _NOTHING,
        only: bool = True,
        offset: int = 0,
    ) -> None:
        self.plan = plan
        self.text = text
        self.bound = bound
        self.payload = payload
        self.only = only
        self.offset = offset
        self.final = only
        self.job: Job | None = None
        self.place = 0
        self.fetch = AS_TEXT
        self.proof_since = 0.0  # see `Transaction.sends`
        self.rows: int | None = None  # as Postgres reported them

    def belongs_to(self, job: Job | None, place: int, fetch: Fetch = AS_TEXT) -> None:
        self.job, self.place, self.fetch = job, place, fetch
        if job:
            job.calls.update(enumerate(self.each(), place))

    def is_like(self, other: "Call") -> bool:
        return bare(self.text) == bare(other.text) and self.bound[1:] == other.bound[1:]

    def ran(self) -> list[int | None]:
        """Its transaction keeps it from here on, and has no use for its messages.

        Returns the rows that the retry guard must hear of: its last execution's, after a 0 if another found none.
        """
        self.rows, self.payload = self.payload.result.rows, _NOTHING
        return [self.rows]

    def each(self) -> Iterable["Call"]:
        """One call for each execution."""
        return (self,)

    def after(self, executions: int) -> "Call":
        """Without that many of its first executions, which must leave some."""
        return self

    @property
    def size(self) -> int:
        """Of its text and values."""
        size = len(self.text)
        for value in self.bound.values:
            size += len(value) if value else 0
        return size

    @property
    def statement(self) -> Statement:
        return Statement(self.text, 0, self.plan.facts)

    def masked(self) -> tuple[str, list[str | None]]:
        """The text and the values, as a ticket or the record may keep them."""
        text, secret = self.masked_text()
        if not self.bound.values or secret is None:
            return text, []
        places = range(len(self.bound.values[:SHOWN_VALUES]))
        return text, [MASK if index + 1 in secret else _shown(self.bound, index) for index in places]

    def masked_text(self, longest: int = LARGE_TEXT) -> tuple[str, Collection[int] | None]:
        """With the numbers of the parameters that are secret; None if any may be. Longer text is not parsed."""
        text, plan = self.text.strip(), self.plan
        if not plan.near_secrets and plan.facts.effect is Effect.WRITE:
            if len(text) > LARGE_TEXT:
                text = f"{text[:LARGE_TEXT]} /* cut here: {len(text):,} characters in all */"
            return text, ()
        if len(text) <= longest:
            with suppress(SqlError):
                return redact(text, plan.hidden)
        return f"/* a {plan.facts.kind.upper()} of {len(text):,} characters, too large to mask */", None


class RepeatedCall(Call):
    """Executions of one statement in a row, as `executemany` sends them, whose plan passes with any values.

    `values` has each one's, as its client sent them. They are decoded only for the record or a ticket.
    """

    __slots__ = ("_decode", "_rows", "_values", "times")

    def __init__(
        self, plan: Plan, text: str, values: list[bytes], decode: Callable[[bytes], Bound], payload: Payload = _NOTHING
    ) -> None:
        super().__init__(plan, text, decode(values[0]), payload, only=False)
        self.times, self._values, self._decode = len(values), values, decode
        self._rows: list[int | None] = [None] * len(values)

    def ran(self) -> list[int | None]:
        """From here on it stands only for the executions that succeeded, which may be none."""
        assert isinstance(self.payload, RepeatedPayload)
        self._reported(self.payload.rows())
        self.payload = _NOTHING
        return [0, *self._rows[-1:]] if 0 in self._rows[:-1] else self._rows[-1:]

    def _reported(self, rows: list[int | None]) -> None:
        self._rows, self._values, self.times = rows, self._values[: len(rows)], len(rows)
        self.rows = None if None in rows else sum(filter(None, rows))

    def each(self) -> Iterable[Call]:
        for values, rows in zip(self._values, self._rows, strict=True):
            call = Call(self.plan, self.text, self._decode(values))
            call.rows = rows
            yield call

    def after(self, executions: int) -> Call:
        rest = RepeatedCall(self.plan, self.text, self._values[executions:], self._decode)
        rest._reported(self._rows[executions:])
        return rest

    @property
    def size(self) -> int:
        return len(self.text) + sum(map(len, self._values))


class CallFailed(Exception):
    """An error, with the call that it is about."""

    def __init__(self, error: Exception, call: Call) -> None:
        super().__init__(error)
        self.error = error
        self.call = call


def type_of(bound: Bound, index: int) -> int:
    return bound.types[index] if index < len(bound.types) else 0


@lru_cache(maxsize=256)
def _binary_loader(oid: int) -> Any:
    return Transformer().get_loader(oid, pq.Format.BINARY)


def _shown(bound: Bound, index: int) -> str | None:
    value = bound.values[index]
    if value is None:
        return None
    binary = bound.formats[index]
    text = _from_binary(value, type_of(bound, index)) if binary else value[:_READ].decode("utf-8", "replace")
    return text if len(text) <= SHOWN_VALUE else f"{text[:SHOWN_VALUE]}…"


def _from_binary(value: bytes, oid: int) -> str:
    try:
        loaded = _binary_loader(oid).load(value) if len(value) <= LARGE_TEXT else None
    except Exception:  # the bytes are the client's, and each type's loader fails in its own way
        loaded = None
    return f"\\x{value[:SHOWN_VALUE].hex()}" if loaded is None or isinstance(loaded, bytes) else str(loaded)
