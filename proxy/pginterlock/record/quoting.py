"""Puts users' text into SQL that is safe for Postgres, for psql and for the terminal that shows it."""

import re

from pginterlock.printable import printable

# Control characters, those that reorder text on screen, and bytes that are not UTF-8 (from a SQL_ASCII database).
_UNSAFE = "\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\udc80-\udcff"
_HIDDEN = re.compile(f"[{_UNSAFE}]")
_SPECIAL = re.compile(f"[\\\\'{_UNSAFE}]")
_SHORT = {"\\": "\\\\", "'": "''", "\n": "\\n", "\t": "\\t", "\r": "\\r"}


def text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def _escape(found: re.Match[str]) -> str:
    character = found[0]
    code = ord(character)
    return _SHORT.get(character) or (f"\\x{code & 0xFF:02x}" if code < 0x80 or code >= 0xDC80 else f"\\u{code:04x}")


def literal(value: str | None) -> str:
    """Always one line, and the same whatever standard_conforming_strings is."""
    if value is None:
        return "NULL"
    return f"E'{_SPECIAL.sub(_escape, value)}'" if _SPECIAL.search(value) else f"'{value}'"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def regclass_text(schema: str, name: str) -> str:
    """A table's name as a cast to regclass reads it, which knows no escapes. Pass it through `literal`."""
    return f"{_quoted(schema)}.{_quoted(name)}"


def identifier(name: str) -> str:
    quoted = _quoted(name)
    if not _HIDDEN.search(name):
        return quoted
    return "U&" + _HIDDEN.sub(lambda found: f"\\{ord(found[0]):04x}", quoted.replace("\\", "\\\\"))


def one_line(words: str) -> str:
    """For a `--` comment or a terminal: nothing in it can end the line or move the cursor."""
    return printable(words, keep="")
