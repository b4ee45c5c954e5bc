"""Reduces any number of changes to one step per row: what it is now, and what it was.

Rows are followed through their changes in a temporary SQLite file, so memory does not grow with the transaction. Steps
are then paired by key, so a key that exists both now and before is updated in place, and no foreign key to it cascades.
"""

import hashlib
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pginterlock.radius.evidence import MASK
from pginterlock.record.images import Shape
from pginterlock.record.quoting import literal
from pginterlock.wire import pgoutput

_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -32000; PRAGMA temp_store = FILE;
CREATE TABLE rows (number INTEGER, was_key, was_fixed, was, now_key, now_fixed, now_digest, now, via);
CREATE INDEX now_keys ON rows (number, now_key) WHERE now_key IS NOT NULL;
BEGIN;
"""
_FOLLOW = """
UPDATE rows SET via = CASE WHEN ? THEN coalesce(via, now) END, now_key = ?, now_fixed = ?, now_digest = ?, now = ?
WHERE rowid = (SELECT rowid FROM rows WHERE number = ? AND now_key = ? AND now_digest = ? LIMIT 1)
"""
_BEGIN = "INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)"
_KEYLESS = """
SELECT now, was, via, now_fixed IS was_fixed FROM rows NOT INDEXED WHERE number = ? AND rowid BETWEEN ? AND ?
ORDER BY rowid DESC
"""
# `heir` now has the key that this row had. `owner` had the key that this row has now.
_KEYED = """
SELECT x.now, x.was, x.via, x.now_fixed, x.was_fixed, heir.now, heir.via, heir.now_fixed,
       EXISTS (SELECT 1 FROM rows owner WHERE owner.number = x.number AND owner.was_key = x.now_key)
FROM rows x NOT INDEXED LEFT JOIN rows heir ON heir.number = x.number AND heir.now_key = x.was_key
WHERE x.number = ? AND x.rowid BETWEEN ? AND ? ORDER BY x.rowid DESC
"""


class CannotUndo(Exception):
    pass


class Step(NamedTuple):
    """Each is a row's values as SQL, every one after a comma, or None where there is no row."""

    now: str | None
    was: str | None
    via: str | None = None  # values that it had in between, which can break a cycle of unique values


@dataclass(slots=True)
class Table:
    number: int
    shape: Shape
    notes: dict[str, Any]
    masked: frozenset[str]
    encoding: str
    changed: set[int] = field(default_factory=set)
    first: int = 0
    last: int = 0
    stored: list[int] = field(init=False)  # these three are positions in a row
    key: list[int] = field(init=False)
    fixed: list[int] = field(init=False)  # GENERATED ALWAYS AS IDENTITY, which UPDATE cannot set

    def __post_init__(self) -> None:
        names, key = self.shape.columns, self.notes.get("key", ())
        self.stored = [i for i, name in enumerate(names) if name not in self.notes.get("generated", ())]
        self.key = [names.index(name) for name in key] if set(key) <= set(names) else []
        self.fixed = [i for i, name in enumerate(names) if name in self.notes.get("identity", ())]

    def names(self, positions: list[int]) -> list[str]:
        return [self.shape.columns[i] for i in positions]

    def side(self, row: pgoutput.Row | None) -> tuple[Any, str | None, bytes | None, str | None]:
        """Its key, its identity values, its digest and its SQL."""
        if row is None:
            return None, None, None, None
        encoding = self.encoding
        values = ["NULL" if value is None else literal(value.decode(encoding, "surrogateescape")) for value in row]
        sql = "".join([", " + values[i] for i in self.stored])
        digest = hashlib.blake2b(sql.encode(), digest_size=16).digest()
        key = ", ".join([values[i] for i in self.key]) if self.key else digest
        if self.masked:
            sql = "".join(
                ", " + (literal(MASK) if self.shape.columns[i] in self.masked else values[i]) for i in self.stored
            )
        return key, ",".join([values[i] for i in self.fixed]), digest, sql


class Net:
    def __init__(self) -> None:
        # An empty name is a private file that has no name on disk.
        self._db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._db.executescript(_SCHEMA)

    def add(self, table: Table, change: pgoutput.Change) -> None:
        """In the order in which the changes were made."""
        now = table.side(change.after)
        was_key, was_fixed, was_digest, was = table.side(change.before)
        if change.before is not None:
            if change.after is not None:
                pairs = zip(change.before, change.after, strict=True)
                table.changed.update([i for i, (old, new) in enumerate(pairs) if old != new])
            follow = ("unique" in table.notes, *now, table.number, was_key, was_digest)
            if table.first and self._db.execute(_FOLLOW, follow).rowcount:
                return
        table.last = self._db.execute(_BEGIN, (table.number, was_key, was_fixed, was, *now)).lastrowid or 0
        table.first = table.first or table.last

    def finish(self, tables: list[Table]) -> None:
        self._db.execute("CREATE INDEX was_keys ON rows (number, was_key) WHERE was_key IS NOT NULL")
        for table in (table for table in tables if table.key):
            for side in ("was_key", "now_key"):
                twice = (
                    f"SELECT {side} FROM rows WHERE number = ? AND {side} IS NOT NULL GROUP BY 1 HAVING count(*) > 1"
                )
                if found := self._db.execute(twice, (table.number,)).fetchone():
                    names = table.names(table.key)
                    row = f"({', '.join(names)})=({MASK if table.masked.intersection(names) else found[0]})"
                    raise CannotUndo(f"someone else changed row {row} of {table.shape} between these transactions")
            traded = """SELECT 1 FROM rows x JOIN rows heir ON heir.number = x.number AND heir.now_key = x.was_key
                        WHERE x.number = ? AND x.was_key IS NOT NULL AND heir.rowid <> x.rowid"""
            if self._db.execute(traded, (table.number,)).fetchone():
                table.changed.update(set(table.stored) - set(table.key))

    def steps(self, table: Table) -> Iterator[Step]:
        """The last row to be changed comes first."""
        bounds = (table.number, table.first, table.last)
        if not table.key:
            for now, was, via, same_identity in self._db.execute(_KEYLESS, bounds):
                yield from _paired(now, was, via, same_identity)
            return
        for row in self._db.execute(_KEYED, bounds):
            now, was, via, now_fixed, was_fixed, heir, heir_via, heir_fixed, owned = row
            mine = None if owned else now  # otherwise its owner's step deals with it
            if heir is None:
                yield from _paired(mine, was, via, now_fixed == was_fixed)
            else:
                yield from _paired(heir, was, heir_via, heir_fixed == was_fixed)
                yield from _paired(mine, None, None, False)

    def close(self) -> None:
        self._db.close()


def _paired(now: str | None, was: str | None, via: str | None, same_identity: bool) -> Iterator[Step]:
    if now is not None and was is not None and same_identity:
        yield Step(now, was, via)
        return
    if now is not None:
        yield Step(now, None)
    if was is not None:
        yield Step(None, was)
