"""JSON values to Postgres's text form, and back."""

from pginterlock.mcp.output import Refused, dump

_BOOLEAN = 16
_INTEGERS = frozenset({20, 21, 23, 26})
_FLOATS = frozenset({700, 701})
_EXACT_IN_JSON = 2**53  # JavaScript clients round anything larger


def encode(text: str) -> bytes:
    if "\0" in text:  # libpq would send the text up to it, which may lack its WHERE
        raise Refused("interlock: Postgres text cannot hold a NUL character. Nothing was sent.")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Refused("interlock: the text is not valid Unicode. Nothing was sent.") from None


def parameter(value: object) -> bytes | None:
    """Untyped, so that Postgres takes it as whatever the statement needs there."""
    return None if value is None else encode(_text(value))


def _text(value: object) -> str:
    if isinstance(value, list):
        return "{" + ",".join(map(_element, value)) + "}"
    return value if isinstance(value, str) else dump(value)


def _element(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, list):
        return _text(value)
    return '"' + _text(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def cell(data: bytes | None, type_oid: int) -> object:
    """Whatever JSON cannot hold exactly stays as Postgres prints it."""
    if data is None:
        return None
    text = bytes(data).decode(errors="replace")
    if type_oid == _BOOLEAN:
        return text == "t"
    if type_oid in _INTEGERS and abs(int(text)) < _EXACT_IN_JSON:
        return int(text)
    if type_oid in _FLOATS and text[-1].isdigit():
        return float(text)
    return text
