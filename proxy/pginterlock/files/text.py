"""Bytes to text: UTF-8, UTF-16 or UTF-32, with or without a byte order mark, and any line ending."""

import json
import os
import re

from pginterlock.printable import printable

MAX_BYTES = 64 * 1024 * 1024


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
    try:
        text = _newlines(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = _newlines(error.object[: error.start].decode(error.encoding, "replace")).count("\n") + 1
        cause = f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}; save the file as UTF-8"
        raise FileError(source, line, cause) from None
    if (zero := text.find("\0")) >= 0:
        raise FileError(source, text.count("\n", 0, zero) + 1, "has a zero byte, so it is not a text file")
    # Old Windows tools end a file with Ctrl-Z.
    return text.lstrip("\ufeff").removesuffix("\x1a")


def _newlines(text: str) -> str:
    return re.sub("\r+\n|\r", "\n", text) if "\r" in text else text
