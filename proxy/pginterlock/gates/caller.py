"""Whoever sends statements to a GuardedSession."""

from pginterlock.holds.ticket import Ticket
from pginterlock.policy.verdict import Action, Verdict
from pginterlock.upstream.credentials import Credentials


class Caller:
    """This one hears nothing and never leaves, which is all that a session with no client needs."""

    # For a second connection to its database: the agent's own under `agents:`, or else those of the upstream's DSN.
    credentials: Credentials | None = None
    # Set if it is the proxy, running this ticket's transaction. It has spent the ticket, and waits for no other.
    claimed: Ticket | None = None
    pid = 0  # its backend's

    @property
    def busy(self) -> bool:
        """It is waiting for an answer."""
        return True

    def notice(self, severity: str, sqlstate: str, message: str) -> None:
        """Tell it something now."""

    def warn(self, verdict: Verdict, more: str = "") -> None:
        for match in verdict.matches:
            if match.action is Action.WARN:
                self.notice("WARNING", "01000", f"interlock: warning (rule {match.rule}): {match.message}{more}")

    def check_present(self) -> None:
        """Raise if it has gone, so that nobody is asked on its behalf and no approval is spent."""

    def close(self, reason: str) -> None:
        """Its statement cannot be stopped in any other way."""

    async def cancel_statement(self) -> None:
        """Have Postgres cancel what the backend is running."""

    async def committing(self, xid: str | None) -> None:
        """If it has `claimed` a ticket: COMMIT is about to be sent. Raise a Refusal to prevent that."""

    def transaction_ended(self) -> None:
        """The backend has left the transaction, and dropped its portals."""
