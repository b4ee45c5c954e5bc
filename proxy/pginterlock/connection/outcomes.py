"""How handling a message can end early."""


class Stopped(Exception):
    """The backend refused the client's own message, and the client already has the error."""

    def __init__(self, fields: dict[str, bytes]) -> None:
        super().__init__()
        self.sqlstate = fields.get("C", b"XX000").decode()
        self.message = fields.get("M", b"").decode(errors="replace")


class ClientGone(Exception):
    pass


class Doubt(Exception):
    """The connection is in a state that the proxy cannot vouch for, so it is closed."""
