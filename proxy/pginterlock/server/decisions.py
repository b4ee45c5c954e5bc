"""Times each ticket's decision, in the one process where it is made."""

from collections.abc import Callable

from pginterlock.holds.desk import Desk
from pginterlock.holds.quorum import Approver
from pginterlock.holds.ticket import Ticket


class TimedDesk(Desk):
    on_decision: Callable[[float], None]

    async def approve(self, ticket_id: str, by: Approver, *, fresh_values: bool = False) -> Ticket:
        return self._timed(await super().approve(ticket_id, by, fresh_values=fresh_values))

    async def reject(self, ticket_id: str, by: Approver, reason: str) -> Ticket:
        return self._timed(await super().reject(ticket_id, by, reason))

    def _timed(self, ticket: Ticket) -> Ticket:
        if ticket.state != "pending" and ticket.decided_at is not None:
            self.on_decision(max(0.0, ticket.decided_at - ticket.created_at))
        return ticket
