"""What can be asked of a backend, and the forms of its answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

Row = tuple[str | None, ...]


class Bound(NamedTuple):
    """A statement's parameters, exactly as its client sent them."""

    types: tuple[int, ...] = ()  # OIDs; 0 or missing where the client left the type to Postgres
    formats: tuple[int, ...] = ()  # one per value: 0 text, 1 binary
    values: tuple[bytes | None, ...] = ()

    @staticmethod
    def of(types: tuple[int, ...], formats: tuple[int, ...], values: tuple[bytes | None, ...]) -> "Bound":
        """From a message, where one format stands for all the values, and none means text."""
        if len(formats) != len(values):
            formats = (formats[0] if formats else 0,) * len(values)
        return Bound(types, formats, values)


NO_VALUES = Bound()


@dataclass(frozen=True, slots=True)
class Answer:
    columns: tuple[str, ...]
    rows: list[Row]


class BackendError(Exception):
    """An error from Postgres. `fields` is keyed by the protocol's letters: C is the SQLSTATE, M the message."""

    def __init__(self, fields: dict[str, str]) -> None:
        super().__init__(fields.get("M", ""))
        self.fields = fields

    @property
    def sqlstate(self) -> str:
        return self.fields.get("C", "XX000")


class ProbeError(BackendError):
    """A probe failed and was rolled back. The client's transaction is as it was."""


class Queries(Protocol):
    @property
    def codec(self) -> str:
        """Python's name for the session's encoding."""

    async def ask(self, sql: str, *arguments: str | None) -> list[Row]:
        """Run the proxy's own SQL. A BackendError has aborted the client's transaction."""

    async def ask_once(self, sql: str, *arguments: str | None) -> list[Row]:
        """The same, without keeping it prepared, and without JIT where that can be arranged."""
        return await self.ask(sql, *arguments)

    async def probe(self, sql: str, bound: Bound = NO_VALUES, *, timeout: float) -> Answer:
        """Run SQL that holds the agent's text: read-only, for `timeout` seconds at most, and rolled back."""

    async def probes(self, questions: Sequence[tuple[str, Bound]], *, timeout: float) -> list[Answer | ProbeError]:
        """Several, in one round trip where that can be done. Each fails by itself."""
        answers: list[Answer | ProbeError] = []
        for sql, bound in questions:
            try:
                answers.append(await self.probe(sql, bound, timeout=timeout))
            except ProbeError as error:
                answers.append(error)
        return answers

    async def parameter_types(self, sql: str, bound: Bound, *, timeout: float) -> tuple[int, ...]:
        """Have Postgres analyse a statement without running it, as a probe, and name its parameters' types."""


class PortalQueries(Queries, Protocol):
    """With one portal that stays open in the client's transaction."""

    async def ask_about_portal(self, sql: str, *, bind: str | None = None) -> list[Row]:
        """`ask`, with the portal's name as $1. First it is bound to the query `bind`, which takes its snapshot now."""

    def ask_about_portal_later(self, sql: str, *, bind: str) -> Callable[[], list[Row] | None]:
        """The same, in one packet with the next statement. Returns what gives its answer, or None if it never ran."""

    async def fetch_portal(self) -> list[Row]: ...

    async def close_portal(self) -> None: ...
