"""Bytes to text: UTF-8, UTF-16 or UTF-32, with or without a byte order mark, and any line ending."""

import codecs
import os
import re

MAX_BYTES = 64 * 1024 * 1024

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class FileError(Exception):
    """Prints as `path:line: cause`, or without the line where the whole file is at fault."""

    def __init__(self, source: str, line: int | None, cause: str) -> None:
        super().__init__(source, line, cause)
        self.source = source
        self.line = line
        self.cause = cause

    def __str__(self) -> str:
        place = f"{self.source}:{self.line}" if self.line else self.source
        return printable(f"{place}: {self.cause}")


def printable(text: str) -> str:
    """The text with the characters that would steer a terminal spelled out."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def read_text(path: str | os.PathLike[str], limit: int = MAX_BYTES) -> str:
    source = os.fspath(path)
    try:
        with open(source, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise FileError(source, None, f"cannot be read: {error.strerror}") from None
    return decode(data, source, limit)


def decode(data: bytes, source: str, limit: int = MAX_BYTES) -> str:
    """Lines end in a bare newline. Other encodings are refused: a wrong guess would misspell a table's name."""
    if len(data) > limit:
        raise FileError(source, None, f"is larger than the limit of {limit:,} bytes")
    encoding = _encoding(data)
    try:
        text = _newlines(data.decode(encoding))
    except UnicodeDecodeError as error:
        line = _newlines(data[: error.start].decode(encoding, "replace")).count("\n") + 1
        cause = f"byte 0x{data[error.start]:02x} is not valid {encoding.upper()}; save the file as UTF-8"
        raise FileError(source, line, cause) from None
    if (zero := text.find("\0")) >= 0:
        raise FileError(source, text.count("\n", 0, zero) + 1, "has a zero byte, so it is not a text file")
    # Old Windows tools end a file with Ctrl-Z.
    return text.lstrip("\ufeff").removesuffix("\x1a")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows as a zero beside the first ASCII character.
    if len(data) >= 2 and (data[0] == 0) != (data[1] == 0):
        return "utf-16-le" if data[0] else "utf-16-be"
    return "utf-8"


def _newlines(text: str) -> str:
    return re.sub("\r+\n|\r", "\n", text) if "\r" in text else text
