"""Sets a transaction's three counts side by side: as Postgres reported to the agent, as measured, as in the WAL."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pginterlock.record.commit_body import CommitBody
from pginterlock.record.definitions import ROW_OPERATIONS, has_ddl


@dataclass(slots=True)
class Line:
    table: str
    operation: str
    reported: int | None = 0
    measured: int | None = 0  # None: unknown
    wal: int | None = None  # None: the WAL has not been read
    mismatch: bool = False  # more rows changed than the gates saw


def side_by_side(commit: CommitBody, wal: Iterable[dict[str, Any]] | None) -> list[Line]:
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
    ddl = has_ddl(commit)
    for line in lines.values():
        excused = line.table in erased or (ddl and line.table not in measured)
        line.mismatch = not excused and (line.wal or 0) > (line.measured or 0)
    return list(lines.values())
