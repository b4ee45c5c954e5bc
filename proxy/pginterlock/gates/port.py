"""What the gates need from a connection, beyond questions to its backend."""

from typing import NamedTuple, Protocol

from pginterlock.policy.verdict import Action, Verdict
from pginterlock.radius.backend import Backend, Row


class Scope(NamedTuple):
    """All that decides what a name means, and how text is read."""

    role: str
    search_path: str  # the schemas that it resolves to
    codec: str
    temporary: bool  # the session has a temporary schema


class Port(Backend, Protocol):
    @property
    def may_write(self) -> bool:
        """False on a standby, and for a client that has chosen to be read-only."""

    async def ask_all(self, *statements: str) -> list[list[Row]]:
        """Like `ask`, for several statements in one round trip."""

    async def poll(self, sql: str) -> list[Row]:
        """Like `ask`, for a quick question that a client's cancel should not be sent to."""

    def notice(self, message: str, *, warning: bool = False) -> None:
        """Tell the client something now."""

    def check_interrupt(self) -> None:
        """Raise if the client has cancelled or gone."""


def warn(port: Port, verdict: Verdict) -> None:
    for match in verdict.matches:
        if match.action is Action.WARN:
            port.notice(f"interlock: warning (rule {match.rule}): {match.message}", warning=True)
