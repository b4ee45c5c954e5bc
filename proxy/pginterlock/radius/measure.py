"""What the open transaction has really changed, read from its own backend.

Every write takes a table lock that lasts until the transaction ends, so the backend's locks say where to look, and its
pending statistics say how many rows changed there. Neither can be read from another connection.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from pginterlock.radius.backend import Backend, Row
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.schema import CATALOG_COUNTERS, Counters
from pginterlock.sql.facts import Name

OPERATIONS = ("insert", "update", "delete")

# Counters carry over from earlier transactions. This zeroes them when the backend is next idle.
ZERO_COUNTERS = "SELECT pg_catalog.pg_stat_force_next_flush()"

# Deferred triggers write too.
FIRE_DEFERRED = "SET CONSTRAINTS ALL IMMEDIATE"

XID = "SELECT pg_catalog.pg_current_xact_id_if_assigned()"

# The join is LATERAL with OFFSET 0 so that it stays one index probe per changed table, however large pg_class is. A
# table that is newer than the transaction's snapshot has no visible row there, and is named through regclass.
CHANGES = f"""
SELECT l.relation, l.ins, l.upd, l.del, c.relkind, c.schema, COALESCE(c.name, l.relation::pg_catalog.regclass::pg_catalog.text)
FROM (
    SELECT relation,
        pg_catalog.pg_stat_get_xact_tuples_inserted(relation) AS ins,
        pg_catalog.pg_stat_get_xact_tuples_updated(relation) AS upd,
        pg_catalog.pg_stat_get_xact_tuples_deleted(relation) AS del
    FROM pg_catalog.pg_lock_status()
    WHERE pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid()
        AND relation OPERATOR(pg_catalog.>=) 16384::pg_catalog.oid
        AND mode OPERATOR(pg_catalog.=) 'RowExclusiveLock'
    OFFSET 0
) l
LEFT JOIN LATERAL (
    SELECT relkind, relpersistence,
        CASE WHEN relispartition
            THEN (pg_catalog.pg_identify_object_as_address(1259, pg_catalog.pg_partition_root(oid), 0)).object_names[1]
            ELSE (SELECT nspname FROM pg_catalog.pg_namespace n WHERE n.oid OPERATOR(pg_catalog.=) relnamespace)
        END::pg_catalog.text AS schema,
        CASE WHEN relispartition
            THEN (pg_catalog.pg_identify_object_as_address(1259, pg_catalog.pg_partition_root(oid), 0)).object_names[2]
            ELSE relname
        END::pg_catalog.text AS name
    FROM pg_catalog.pg_class WHERE oid OPERATOR(pg_catalog.=) l.relation
    OFFSET 0
) c ON true
WHERE c.relkind IS NULL OR c.relkind OPERATOR(pg_catalog.=) 'f' OR (
    l.ins OPERATOR(pg_catalog.+) l.upd OPERATOR(pg_catalog.+) l.del OPERATOR(pg_catalog.>) 0
    AND c.relkind OPERATOR(pg_catalog.<>) 't' AND c.relpersistence OPERATOR(pg_catalog.<>) 't')
UNION ALL
SELECT catalog, ins, upd, del, 'C', NULL, NULL FROM ({CATALOG_COUNTERS}) k
UNION ALL
SELECT 0, 0, 0, 0, 'B', NULL, NULL
WHERE pg_catalog.pg_stat_force_next_flush() IS NULL OR NOT pg_catalog.current_setting('track_counts')::pg_catalog.bool
"""  # noqa: E501

# For tables that the transaction may not have locked. ROLLBACK TO frees a table's lock and keeps its counters.
_COUNTERS_OF = """
SELECT relation, pg_catalog.pg_stat_get_xact_tuples_inserted(relation),
    pg_catalog.pg_stat_get_xact_tuples_updated(relation), pg_catalog.pg_stat_get_xact_tuples_deleted(relation)
FROM pg_catalog.unnest($1::pg_catalog.oid[]) relation
"""

Key = tuple[str, str]  # table and operation
Leaf = tuple[int, str]  # the OID of a table or partition, and operation


@dataclass(frozen=True, slots=True)
class TableChange:
    table: Name  # a partition's root
    rows: tuple[int, int, int]  # in the order of OPERATIONS
    foreign: bool


@dataclass
class Measurement:
    """Shared between the transactions that measure the same, so never changed once read."""

    tables: dict[int, TableChange] = field(default_factory=dict)  # by OID
    catalogs: Counters = field(default_factory=dict)
    blind: bool = False  # track_counts is off

    @classmethod
    def read(cls, rows: list[Row]) -> "Measurement":
        """From the answer to CHANGES."""
        return _remembered(tuple(rows)) if len(rows) <= 16 else cls._read(rows)

    @cached_property
    def all_totals(self) -> dict[Key, int]:
        return self.totals(frozenset())

    @cached_property
    def counts(self) -> tuple[RowCount, ...]:
        return measured(self.all_totals)

    @cached_property
    def foreign(self) -> list[str]:
        return [str(change.table) for change in self.tables.values() if change.foreign]

    @classmethod
    def _read(cls, rows: Sequence[Row]) -> "Measurement":
        found = cls()
        for oid, inserted, updated, deleted, kind, schema, name in rows:
            counts = (int(inserted or 0), int(updated or 0), int(deleted or 0))
            if kind == "B":
                found.blind = True
            elif kind == "C":
                found.catalogs[int(oid or 0)] = counts
            elif name != oid and (kind or any(counts)):  # regclass prints the number of a table that was dropped
                found.tables[int(oid or 0)] = TableChange(Name(schema, name or ""), counts, kind == "f")
        return found

    def leaves(self) -> dict[Leaf, int]:
        changes = self.tables.items()
        return {(oid, op): rows for oid, change in changes for op, rows in zip(OPERATIONS, change.rows, strict=True)}

    def totals(self, created: frozenset[int], covered: Mapping[Leaf, int] | None = None) -> dict[Key, int]:
        """Rows by table and operation, without the tables that the transaction made or the rows that are covered."""
        totals: dict[Key, int] = {}
        for oid, change in self.tables.items():
            if oid not in created:
                table = str(change.table)
                for operation, rows in zip(OPERATIONS, change.rows, strict=True):
                    if (rows := rows - covered.get((oid, operation), 0) if covered else rows) > 0:
                        totals[table, operation] = totals.get((table, operation), 0) + rows
        for catalog, table in ((2995, "pg_catalog.pg_largeobject_metadata"), (2613, "pg_catalog.pg_largeobject")):
            if counts := self.catalogs.get(catalog):
                # One row of metadata is one large object. Its pages matter only where they are overwritten.
                for operation, rows in zip(OPERATIONS, counts, strict=True):
                    if rows and (catalog == 2995 or operation == "update"):
                        totals[table, operation] = rows
        return totals


_remembered = lru_cache(maxsize=1024)(Measurement._read)


def measured(totals: dict[Key, int]) -> tuple[RowCount, ...]:
    return tuple(RowCount(*key, rows, "measured") for key, rows in totals.items())


async def measure(backend: Backend) -> Measurement:
    return Measurement.read(await backend.ask(CHANGES))


async def baseline(backend: Backend, tables: Iterable[int]) -> dict[Leaf, int]:
    """The counters before a statement that is about to write to these tables."""
    counters = (await measure(backend)).leaves()
    for oid, *rows in await backend.ask(_COUNTERS_OF, f"{{{','.join(map(str, tables))}}}"):
        counters.update({(int(oid or 0), op): int(count or 0) for op, count in zip(OPERATIONS, rows, strict=True)})
    return counters
