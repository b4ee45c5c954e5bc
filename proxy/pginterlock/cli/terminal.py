"""Printing text that an agent wrote. It must not move the cursor, hide or reorder words, or style itself."""

import json
import sys
import time
from datetime import datetime
from typing import TYPE_CHECKING

from pginterlock.files.duration import format_duration
from pginterlock.printable import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

PIPE_WIDTH = 200


def plain(text: object, *, lines: bool = False) -> str:
    """Spells out every control, bidi and zero-width character. Unless `lines`, the result is one line."""
    text = str(text).replace("\r\n", "\n").replace("\t", "    " if lines else " ")
    if not lines:
        text = text.replace("\n", " ")
    return printable(text)


def one_line(sql: str, length: int) -> str:
    text = plain(" ".join(sql.split())[: length + 1])
    return text if len(text) <= length else text[: length - 1] + "…"


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))  # ASCII, so it is as safe on a terminal as in a pipe


def ago(moment: str) -> str:
    return format_duration(time.time() - datetime.fromisoformat(moment).timestamp())


def ahead(moment: str) -> str:
    return format_duration(datetime.fromisoformat(moment).timestamp() - time.time())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def console() -> "Console":
    """Rich reads no markup and no emoji codes on it: style with `rich.text.Text`."""
    from rich.console import Console

    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else PIPE_WIDTH)


def table(*headings: str) -> "Table":
    from rich.table import Column, Table

    return Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
