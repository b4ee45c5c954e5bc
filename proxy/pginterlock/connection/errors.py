"""The backend's errors and notices, as the client should see them."""

from pginterlock.connection.line import Line
from pginterlock.connection.transactions import Transactions
from pginterlock.gates import refusal
from pginterlock.gates.guard import Guard
from pginterlock.gates.judged import Judged
from pginterlock.wire import backend

_ERROR = ord("E")


class Errors:
    def __init__(self, line: Line, guard: Guard, transactions: Transactions) -> None:
        self._line = line
        self._environment = line.environment
        self._guard = guard
        self._transactions = transactions

    def amend(self, judged: Judged | None, offset: int, kind: int, fields: dict[str, bytes]) -> dict[str, bytes]:
        environment = self._environment
        if offset and "P" in fields:
            fields["P"] = b"%d" % (int(fields["P"]) + offset)
        if "D" in fields and self.may_quote_secrets(judged, fields.get("t", b"").decode(errors="replace")):
            del fields["D"]
        if (
            kind == _ERROR
            and fields.get("C") == b"25006"
            and self._transactions.current is None
            and environment.backstop
            and environment.may_write
        ):
            cause = fields.get("M", b"").decode(environment.codec, errors="replace")
            stopped = refusal.needs_transaction(f"this statement turns out to write ({cause}), so it", parameters=False)
            return self._line.fields("ERROR", stopped.sqlstate, stopped.message("Nothing was changed."))
        return fields

    def amend_relayed(self, message: bytes, judged: Judged | None = None) -> bytes:
        """`amend`, for an error or a notice from a statement that took the shortcut."""
        said = backend.decode(message[0], message[5:])
        assert isinstance(said, backend.ErrorResponse | backend.NoticeResponse)
        return type(said)(self.amend(judged, 0, message[0], said.fields)).encode()

    def may_quote_secrets(self, judged: Judged | None, table: str | None) -> bool:
        """Of an error's DETAIL: "Failing row contains ..." shows every column, of any table that a trigger reaches."""
        if not self._guard.policy.sensitive or not self._environment.backstop:
            return False
        if judged and judged.judgement.near_secrets:
            return True
        named = judged.judgement.catalog.named.values() if judged else ()
        return bool(table) and all(relation.name.name != table for relation in named)
