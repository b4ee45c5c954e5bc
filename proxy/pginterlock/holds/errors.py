"""Why a request about a ticket, a grant or an approver is turned down. Each message is fit to show as it is."""


class HoldError(Exception):
    pass


class NotFound(HoldError):
    pass


class Forbidden(HoldError):
    """Not by this approver."""


class Conflict(HoldError):
    """Not in this state."""


class Invalid(HoldError):
    """Not with these arguments."""


class TooManyTickets(HoldError):
    def __init__(self, agent: str, limit: int) -> None:
        super().__init__(f"{agent} already has {limit} tickets waiting for a decision, which is the limit")
        self.limit = limit
