"""The answer to a client's statement: relayed as it comes, and noted on the way."""

from collections.abc import Callable

from pginterlock.wire import backend

Values = tuple[bytes | None, ...]

_READY, _ERROR, _NOTICE, _COMPLETE, _ROW, _PARAMETERS = b"ZENCDt"


def rows_in(command_complete: bytes) -> int | None:
    count = command_complete[5:-1].rpartition(b" ")[2]
    return int(count) if count.isdigit() else None


class Watch:
    """ReadyForQuery is always held back: the session sends one when it has finished its own work."""

    __slots__ = ("amend", "error", "hide_notice", "keep_tag", "passes_rows", "rewrite", "tag", "types")

    def __init__(
        self,
        amend: Callable[[int, dict[str, bytes]], dict[str, bytes]],
        *,
        rewrite: Callable[[Values], Values] | None = None,
        keep_tag: bool = False,
        hide_notice: bytes | None = None,
    ) -> None:
        self.amend = amend  # the fields of an error or a notice
        self.rewrite = rewrite
        self.passes_rows = rewrite is None
        self.keep_tag = keep_tag  # CommandComplete is held back too, until the proxy has committed
        self.hide_notice = hide_notice  # by SQLSTATE
        self.tag: bytes | None = None  # the whole message
        self.error: dict[str, bytes] | None = None
        self.types: tuple[int, ...] = ()

    def take(self, kind: int, message: bytes) -> bytes | None:
        if kind == _COMPLETE:
            self.tag = message
            return None if self.keep_tag else message
        if kind == _READY:
            return None
        if kind not in (_ERROR, _NOTICE, _ROW, _PARAMETERS):
            return message
        match backend.decode(kind, message[5:]):
            case backend.DataRow(values) if self.rewrite:
                return backend.DataRow(self.rewrite(values)).encode()
            case backend.ParameterDescription(types):
                self.types = types
            case backend.ErrorResponse(fields):
                self.error = self.amend(kind, fields)
                return backend.ErrorResponse(self.error).encode()
            case backend.NoticeResponse(fields):
                hidden = fields.get("C") == self.hide_notice
                return None if hidden else backend.NoticeResponse(self.amend(kind, fields)).encode()
        return message

    @property
    def command(self) -> bytes:
        return self.tag[5:-1] if self.tag else b""

    @property
    def rows(self) -> int | None:
        return rows_in(self.tag) if self.tag else None
