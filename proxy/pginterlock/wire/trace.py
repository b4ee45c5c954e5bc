"""One line for a message: its shape, and never SQL, a value or a password."""

from typing import Literal

from pginterlock.wire import backend, frontend
from pginterlock.wire.framing import ProtocolError


def describe(direction: Literal["frontend", "backend"], kind: int, body: bytes) -> str:
    try:
        message = frontend.decode(kind, body) if direction == "frontend" else backend.decode(kind, body)
    except ProtocolError:
        return f"unreadable message {chr(kind)!a}, {len(body)} bytes"
    return f"{type(message).__name__} {_details(message)}".rstrip()


def _details(message: frontend.Message | backend.Message) -> str:
    match message:
        case frontend.Query(data) | frontend.CopyData(data):
            return f"{len(data)} bytes"
        case frontend.Parse(name, text, types):
            return f"statement={_quoted(name)} {len(text)} bytes, {len(types)} types"
        case frontend.Bind(portal, statement, _, values):
            return f"portal={_quoted(portal)} statement={_quoted(statement)} {len(values)} values"
        case frontend.Describe(kind, name) | frontend.Close(kind, name):
            return f"{'portal' if kind == frontend.PORTAL else 'statement'}={_quoted(name)}"
        case frontend.Execute(portal, max_rows):
            return f"portal={_quoted(portal)} max_rows={max_rows}"
        case frontend.FunctionCall(oid, _, values):
            return f"oid={oid} {len(values)} values"
        case backend.ErrorResponse(fields) | backend.NoticeResponse(fields):
            return _quoted(fields.get("C", b""))
        case backend.ParameterStatus(word) | backend.CommandComplete(word) | backend.ReadyForQuery(word):
            return _quoted(word)
        case backend.RowDescription(items) | backend.DataRow(items) | backend.ParameterDescription(items):
            return f"{len(items)} items"
    return ""


def _quoted(name: bytes) -> str:
    return repr(name[:64]).removeprefix("b")
