"""An agent's text as HTML. It stays text, and no character in it can hide or reorder what a person reads."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from markupsafe import Markup, escape

from pginterlock.printable import printable
from pginterlock.sql.facts import SqlError
from pginterlock.sql.parser import scan
from pginterlock.sql.shape import pretty
from pginterlock.sql.source import LITERALS

COLOURED_CHARACTERS = 20_000
FOLD_CHARACTERS = 3_000
FOLD_LINES = 30


def _spelled(text: str, form: str) -> str:
    return printable(text.replace("\r\n", "\n"), lambda each: form.format(ord(each)), blanks=True)


def visible(value: object) -> object:
    """What every template prints passes through this, and is escaped afterwards."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _spelled(value, "<U+{:04X}>")
    return "" if value is None else value


def marked(text: str) -> Markup:
    """Like `visible`, with each such character drawn as a badge, which the text itself cannot imitate."""
    return Markup(_spelled(str(escape(text)), '<span class="unseen">U+{:04X}</span>'))


@lru_cache(maxsize=64)
def _formatted(sql: str) -> str:
    return pretty(sql)


def formatted(sql: str) -> str:
    return _formatted(sql) if len(sql) <= COLOURED_CHARACTERS else sql


def _spans(sql: str) -> Iterator[tuple[int, int, str]]:
    try:
        tokens = scan(sql, comments=True) if len(sql) <= COLOURED_CHARACTERS else []
    except SqlError:
        return
    for start, end, kind in tokens:
        if kind in LITERALS or kind == "PARAM":
            yield start, end, "literal"
        elif kind.endswith("_COMMENT"):
            yield start, end, "comment"
        elif kind not in ("IDENT", "UIDENT") and sql[start:end].isupper():
            # Formatting capitalises the words that act as keywords, and leaves a column called `name` alone.
            yield start, end, "keyword"


class Listing(NamedTuple):
    """Long SQL keeps both its ends in view, since the WHERE comes last."""

    head: Markup
    middle: Markup
    tail: Markup
    folded: int  # characters


def listing(sql: str) -> Listing:
    first = last = len(sql)
    if len(sql) > FOLD_CHARACTERS or sql.count("\n") > FOLD_LINES:
        characters, lines = FOLD_CHARACTERS // 3, FOLD_LINES // 3
        first = len("\n".join(sql[:characters].split("\n")[:lines]))
        last = len(sql) - len("\n".join(sql[first:][-characters:].split("\n")[-lines:]))
    spans = list(_spans(sql))

    def part(done: int, stop: int) -> Markup:
        pieces = []
        for start, end, kind in spans:
            start, end = max(start, done), min(end, stop)
            if start < end:
                pieces += [
                    marked(sql[done:start]),
                    Markup('<span class="{}">{}</span>').format(kind, marked(sql[start:end])),
                ]
                done = end
        return Markup().join([*pieces, marked(sql[done:stop])])

    return Listing(part(0, first), part(first, last), part(last, len(sql)), last - first)


def without_preamble(sql: str) -> str:
    """Less the comments that lead up to the statement: they are the agent's claim, which is shown apart."""
    done = 0
    for start, end, kind in _spans(sql):
        if kind != "comment" or sql[done:start].strip():
            break
        done = end
    return sql[done:].strip() or sql


def excerpt(sql: str, length: int = 160) -> str:
    """One line. Comments are left out, or one that ends with its line would seem to swallow the rest."""
    sql, pieces, done = sql[:FOLD_CHARACTERS], [], 0
    for start, end, kind in _spans(sql) if "--" in sql or "/*" in sql else ():
        if kind == "comment":
            pieces.append(sql[done:start])
            done = end
    line = " ".join(" ".join([*pieces, sql[done:]]).split()) or " ".join(sql.split())
    return line if len(line) <= length else line[: length - 1] + "…"
