"""Sets a transaction's three counts side by side: as Postgres reported to the agent, as measured, as in the WAL."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

ROW_OPERATIONS = ("insert", "update", "delete")
# Statements of these kinds may change rows, but no definitions.
_PLAIN_KINDS = frozenset(
    {*ROW_OPERATIONS, "merge", "copy", "truncate", "select", "do", "call", "explain", "show", "set", "reset", "lock"}
    | {"prepare", "execute", "deallocate", "discard", "declare", "fetch", "move", "close", "analyze", "checkpoint"}
    | {"listen", "unlisten", "notify", "begin", "savepoint", "release", "rollback", "commit"}
)


@dataclass(slots=True)
class Line:
    table: str
    operation: str
    reported: int | None = 0
    measured: int | None = 0  # None: unknown
    wal: int | None = None  # None: the WAL has not been read
    mismatch: bool = False  # more rows changed than the gates saw


def definitions_changed(commit: dict[str, Any]) -> list[str]:
    """The DDL in a `commit` entry's body, in words."""
    statements = [each for each in commit.get("statements", ()) if each.get("kind") not in _PLAIN_KINDS]
    changes = [each for each in commit.get("changes", ()) if each["operation"] not in (*ROW_OPERATIONS, "truncate")]
    return [each["sql"][:80] for each in statements] or [f"{each['operation']} {each['table']}" for each in changes]


def side_by_side(commit: dict[str, Any], wal: Iterable[dict[str, Any]] | None) -> list[Line]:
    lines: dict[tuple[str, str], Line] = {}
    for side, counts in (("measured", commit.get("changes")), ("wal", wal), ("reported", commit.get("reported"))):
        for count in counts or ():
            key = (count["table"], count["operation"])
            line = lines.setdefault(key, Line(*key, wal=None if wal is None else 0))
            so_far = getattr(line, side)
            setattr(line, side, None if so_far is None or count["rows"] is None else so_far + count["rows"])
    # TRUNCATE and rewrites erase a table's counters, and Measure leaves out tables that the transaction made.
    erased = {line.table for line in lines.values() if line.operation not in ROW_OPERATIONS or line.measured is None}
    measured = {count["table"] for count in commit.get("changes", ())}
    has_ddl = bool(definitions_changed(commit))
    for line in lines.values():
        excused = line.table in erased or (has_ddl and line.table not in measured)
        line.mismatch = not excused and (line.wal or 0) > (line.measured or 0)
    return list(lines.values())
