"""What the open transaction has really changed, read from its own backend.

Every write takes a table lock that lasts until the transaction ends, so the backend's locks say where to look, and its
pending statistics say how many rows changed there. Neither can be read from another connection.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pginterlock.radius.backend import Queries, Row
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.quoting import array
from pginterlock.radius.schema import CATALOG_OIDS, Counters
from pginterlock.sql.facts import Name

OPERATIONS = ("insert", "update", "delete")

# Counters carry over from earlier transactions. This zeroes them when the backend is next idle.
ZERO_COUNTERS = "SELECT pg_catalog.pg_stat_force_next_flush()"

# Deferred triggers write too.
FIRE_DEFERRED = "SET CONSTRAINTS ALL IMMEDIATE"

XID = "SELECT pg_catalog.pg_current_xact_id_if_assigned()"

_INSERTED, _UPDATED, _DELETED = (
    f"pg_catalog.pg_stat_get_xact_tuples_{done}(relation)" for done in ("inserted", "updated", "deleted")
)
_COUNTERS = f"pg_catalog.concat_ws(' ', relation, {_INSERTED}, {_UPDATED}, {_DELETED})"

_CHANGED = f"{_INSERTED} OPERATOR(pg_catalog.+) {_UPDATED} OPERATOR(pg_catalog.+) {_DELETED} OPERATOR(pg_catalog.>) 0"

# This runs at every commit, and a larger plan takes longer to start, so it joins nothing. A foreign table counts
# no rows, so what has no file is listed even so.
CHANGES = f"""
SELECT ARRAY(
        SELECT {_COUNTERS} FROM pg_catalog.pg_lock_status()
        WHERE pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid() AND mode OPERATOR(pg_catalog.=) 'RowExclusiveLock'
            AND ({_CHANGED} OR pg_catalog.pg_relation_filenode(relation) IS NULL)
        ORDER BY relation
    )::pg_catalog.text AS tables,
    ARRAY(
        SELECT {_COUNTERS} FROM pg_catalog.unnest({CATALOG_OIDS}) relation WHERE {_CHANGED}
    )::pg_catalog.text AS catalogs,
    pg_catalog.current_setting('track_counts') AS counting, pg_catalog.pg_stat_force_next_flush()
"""

# Returns the first column of CHANGES if $1 has it, nothing else changed, and the transaction is under $2 seconds old.
# Otherwise it fails, with NOT_AS_FORECAST.
AS_FORECAST = f"""
SELECT CASE WHEN pg_catalog.strpos($1::pg_catalog.text, tables) OPERATOR(pg_catalog.>) 0
        AND catalogs OPERATOR(pg_catalog.=) '{{}}' AND counting OPERATOR(pg_catalog.=) 'on'
        AND (pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) pg_catalog.now())
            OPERATOR(pg_catalog.<) $2::pg_catalog.interval
    THEN tables
    ELSE pg_catalog.concat('interlock: not as forecast, so it will be counted again: ', tables)
        ::pg_catalog.int4::pg_catalog.text END
FROM ({CHANGES} OFFSET 0) changes
"""
NOT_AS_FORECAST = "22P02"

# For tables that the transaction may not have locked. ROLLBACK TO frees a table's lock and keeps its counters.
_COUNTERS_OF = f"SELECT ARRAY(SELECT {_COUNTERS} FROM pg_catalog.unnest($1::pg_catalog.oid[]) relation)"

# A table that is newer than the transaction's snapshot has no visible row, and is named through regclass. That prints
# the number of one that was dropped.
_TABLES = """
SELECT relation, c.relkind, c.relpersistence, c.names[1],
    COALESCE(c.names[2], relation::pg_catalog.regclass::pg_catalog.text)
FROM pg_catalog.unnest($1::pg_catalog.oid[]) relation LEFT JOIN LATERAL (
    SELECT relkind, relpersistence, (pg_catalog.pg_identify_object_as_address(
        1259, CASE WHEN relispartition THEN pg_catalog.pg_partition_root(oid) ELSE oid END, 0)).object_names AS names
    FROM pg_catalog.pg_class WHERE oid OPERATOR(pg_catalog.=) relation OFFSET 0
) c ON true
"""
_FIRST_USER_OID = 16384
_LARGE_OBJECTS = {2995: "pg_catalog.pg_largeobject_metadata", 2613: "pg_catalog.pg_largeobject"}

Key = tuple[str, str]  # table and operation
Leaf = tuple[int, str]  # the OID of a table or partition, and operation


class Table(NamedTuple):
    name: Name  # a partition's root
    foreign: bool = False


Tables = dict[int, Table | None]  # None for what holds nobody's rows: an index, TOAST, a temporary table


@dataclass(frozen=True, slots=True)
class TableChange:
    table: Name
    rows: tuple[int, int, int]  # in the order of OPERATIONS
    foreign: bool


@dataclass
class Measurement:
    tables: dict[int, TableChange] = field(default_factory=dict)  # by OID
    catalogs: Counters = field(default_factory=dict)
    blind: bool = False  # track_counts is off

    @property
    def foreign(self) -> list[str]:
        return [str(change.table) for change in self.tables.values() if change.foreign]

    def leaves(self) -> dict[Leaf, int]:
        return _leaves({oid: change.rows for oid, change in self.tables.items()})

    def totals(self, created: frozenset[int], covered: Mapping[Leaf, int] | None = None) -> dict[Key, int]:
        """Rows by table and operation, without the tables that the transaction made or the rows that are covered."""
        totals: dict[Key, int] = {}
        for (oid, operation), rows in self.leaves().items():
            rows -= covered.get((oid, operation), 0) if covered else 0
            if rows > 0 and oid not in created:
                key = str(self.tables[oid].table), operation
                totals[key] = totals.get(key, 0) + rows
        for (catalog, operation), rows in _leaves(self.catalogs).items():
            # One row of metadata is one large object. Its pages matter only where they are overwritten.
            if rows and catalog in _LARGE_OBJECTS and (catalog == 2995 or operation == "update"):
                totals[_LARGE_OBJECTS[catalog], operation] = rows
        return totals


def _leaves(counters: Counters) -> dict[Leaf, int]:
    return {(oid, op): count for oid, rows in counters.items() for op, count in zip(OPERATIONS, rows, strict=True)}


def _counters(text: str | None) -> Counters:
    """From an array of `_COUNTERS`."""
    rows = (map(int, item.split()) for item in (text or "").split('"')[1::2])
    return {oid: (inserted, updated, deleted) for oid, inserted, updated, deleted in rows}


def changes_row(rows: Mapping[Leaf, int]) -> Row:
    """What CHANGES returns for a transaction that changed these rows and nothing else."""
    oids = sorted({oid for (oid, _), count in rows.items() if count})
    items = (f'"{oid} {" ".join(str(rows.get((oid, operation), 0)) for operation in OPERATIONS)}"' for oid in oids)
    return f"{{{','.join(items)}}}", "{}", "on", ""


def changes_in(counts: Iterable[RowCount]) -> list[tuple[str, str, int | None]]:
    """The table, operation and rows of each count that Measure could confirm, which leaves out whole tables."""
    return [(count.table, count.operation, count.rows) for count in counts if count.operation in OPERATIONS]


def measured(totals: dict[Key, int]) -> tuple[RowCount, ...]:
    return tuple(RowCount(*key, rows, "measured") for key, rows in totals.items())


async def read(backend: Queries, changes: Row, known: Tables | None = None) -> tuple[Measurement, Tables]:
    """From the answer to CHANGES. Also returns what it learned of tables, if other transactions may rely on that."""
    locked = {oid: rows for oid, rows in _counters(changes[0]).items() if oid >= _FIRST_USER_OID}
    catalogs = _counters(changes[1])
    if catalogs or known is None:  # its own DDL may have renamed or attached any of them
        known = {}
    tables = {oid: known[oid] for oid in locked if oid in known}
    learned: Tables = {}
    if missing := locked.keys() - tables.keys():
        for oid, kind, persistence, schema, name in await backend.ask(_TABLES, array(missing)):
            counts = kind != "t" and persistence != "t" and name != oid
            table = tables[int(oid or 0)] = Table(Name(schema, name or ""), kind == "f") if counts else None
            if kind and not catalogs:
                learned[int(oid or 0)] = table
    changed = {
        oid: TableChange(table.name, rows, table.foreign)
        for oid, rows in locked.items()
        if (table := tables[oid]) and (table.foreign or any(rows))
    }
    return Measurement(changed, catalogs, blind=changes[2] != "on"), learned


async def measure(backend: Queries) -> Measurement:
    return (await read(backend, (await backend.ask(CHANGES))[0]))[0]


async def baseline(backend: Queries, tables: Iterable[int]) -> dict[Leaf, int]:
    """The counters before a statement that is about to write to these tables."""
    (locked, *_), (named,) = (await backend.ask(CHANGES))[0], (await backend.ask(_COUNTERS_OF, array(tables)))[0]
    return _leaves(_counters(locked) | _counters(named))
