"""Why a connection ends before it has logged in."""

from typing import Literal

from pginterlock.wire.backend import ErrorResponse

Reason = Literal["password", "throttled", "database", "parameters", "tls", "limit", "upstream", "timeout", "protocol"]


class Refusal(Exception):
    """`response` is for the client. `cause` is for the log, where the operator may be told more."""

    def __init__(self, reason: Reason, response: ErrorResponse, cause: str) -> None:
        super().__init__(cause)
        self.reason = reason
        self.response = response


def refuse(reason: Reason, sqlstate: str, message: str, cause: str | None = None) -> Refusal:
    text = f"interlock: {message}".encode(errors="replace")
    response = ErrorResponse({"S": b"FATAL", "V": b"FATAL", "C": sqlstate.encode(), "M": text})
    return Refusal(reason, response, cause or message)
