"""What the recorder tells every process, through the store. These field names are a stored format."""

from dataclasses import dataclass, field, fields
from typing import Any, Self


@dataclass(slots=True)
class Status:
    v: int = 1
    owner: str | None = None  # who wrote this
    problem: str | None = "it has not started yet"  # None while it streams
    database: str | None = None
    encoding: str | None = None
    source: str | None = None  # the cluster and database that `position` belongs to
    position: int = 0  # every marked transaction that ends at or before this LSN is stored
    lag_bytes: int = 0
    read_until: float = 0.0  # all that had committed by this time has been read
    slotless: bool = False  # so what commits now will never be read
    in_gap: bool = False
    mismatches: int = 0
    gaps: int = 0
    coverage: str | None = None  # changes whenever the stored coverage does

    @classmethod
    def read(cls, stored: dict[str, Any]) -> Self:
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})


@dataclass(frozen=True, slots=True)
class Reach:
    """Which tables the recorder has full images of. A partition counts under its root."""

    covered: frozenset[str] = frozenset()
    uncovered: dict[str, str] = field(default_factory=dict)  # to the reason

    def obstacle(self, table: str, operation: str) -> str | None:
        if operation == "truncate":
            return f"TRUNCATE of {table} leaves no row images in the WAL"
        if operation not in ("insert", "update", "delete"):
            return f"DDL ({operation} {table}) leaves no row images in the WAL"
        if table in self.uncovered or table not in self.covered:
            return self.uncovered.get(table, f"{table} is not in the record's publication")
        return None
