"""What the open transaction has really changed, read from its own backend.

Every write takes a table lock that lasts until the transaction ends, so the backend's locks say where to look, and its
pending statistics say how many rows changed there. Neither can be read from another connection.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from pginterlock.radius.backend import Queries, Row
from pginterlock.radius.document import ask_document, document_sql
from pginterlock.radius.effects.catalogs import LARGE_OBJECTS, WATCHED_OIDS, Counters
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.quoting import array
from pginterlock.radius.uncounted import Uncounted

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


@lru_cache(maxsize=64)
def changes_sql(uncounted: tuple[int, ...] = ()) -> str:
    """The measuring query. It runs at every commit, and a larger plan takes longer to start, so it joins nothing.

    A foreign table counts no rows, so what has no file is listed even so, as are the `uncounted` tables.
    """
    listed = f" OR relation OPERATOR(pg_catalog.=) ANY ('{array(uncounted)}'::pg_catalog.oid[])" if uncounted else ""
    return f"""
SELECT ARRAY(
        SELECT {_COUNTERS} FROM pg_catalog.pg_lock_status()
        WHERE pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid() AND mode OPERATOR(pg_catalog.=) 'RowExclusiveLock'
            AND ({_CHANGED} OR pg_catalog.pg_relation_filenode(relation) IS NULL{listed})
        ORDER BY relation
    )::pg_catalog.text AS tables,
    ARRAY(
        SELECT {_COUNTERS} FROM pg_catalog.unnest({WATCHED_OIDS}) relation WHERE {_CHANGED}
    )::pg_catalog.text AS catalogs,
    pg_catalog.current_setting('track_counts') AS counting, pg_catalog.pg_stat_force_next_flush()
"""


def counters_sql(tables: Iterable[int]) -> str:
    """An expression for the measuring query's first column, where no other table has changed."""
    oids = sorted(tables)
    listed = f"ARRAY[{', '.join(_COUNTERS.replace('relation', f'{oid}::pg_catalog.oid') for oid in oids)}]"
    for oid in oids:
        listed = f"pg_catalog.array_remove({listed}, '{oid} 0 0 0')"
    return f"{listed}::pg_catalog.text"


def as_forecast_sql(changes: str, more_columns: str = "") -> str:
    """Returns the first column of `changes`, a measuring query, if $1 has it, nothing else changed, and the transaction
    is under $2 seconds old. Otherwise it fails.
    """
    return f"""
SELECT CASE WHEN pg_catalog.strpos($1::pg_catalog.text, tables) OPERATOR(pg_catalog.>) 0
        AND catalogs OPERATOR(pg_catalog.=) '{{}}' AND counting OPERATOR(pg_catalog.=) 'on'
        AND (pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) pg_catalog.now())
            OPERATOR(pg_catalog.<) $2::pg_catalog.interval
    THEN tables
    ELSE pg_catalog.concat('interlock: not as forecast, so it will be counted again: ', tables)
        ::pg_catalog.int4::pg_catalog.text END{more_columns}
FROM ({changes} OFFSET 0) changes
"""


# For tables that the transaction may not have locked. ROLLBACK TO frees a table's lock and keeps its counters.
_COUNTERS_OF = f"SELECT ARRAY(SELECT {_COUNTERS} FROM pg_catalog.unnest($1::pg_catalog.oid[]) relation)"

# Each table with the names of its line, from itself up to its root. A partition goes by its root's name alone, unless
# it is in another schema. A table that is newer than the transaction's snapshot has no visible row, and is named
# through regclass. That prints the number of one that was dropped.
_TABLES = document_sql("""
    SELECT @json_agg(@json_build_array(relation::@int8, c.relkind, c.relpersistence, relation::@regclass::@text, ARRAY(
        WITH RECURSIVE line(oid) AS (
            SELECT COALESCE((SELECT oid FROM @pg_class WHERE c.relispartition AND oid = @pg_partition_root(c.oid)::@oid
                                 AND relnamespace = c.relnamespace), c.oid)
            UNION
            SELECT (SELECT inhparent FROM @pg_inherits WHERE inhrelid = line.oid ORDER BY inhseqno LIMIT 1) FROM line)
        SELECT @to_json((@pg_identify_object_as_address(1259, oid, 0)).object_names) FROM line WHERE oid IS NOT NULL)))
    FROM @unnest((SELECT $1::@oid[])) relation
        LEFT JOIN LATERAL (SELECT * FROM @pg_class WHERE oid = relation OFFSET 0) c ON true
""")
_FIRST_USER_OID = 16384
_FOREIGN = "a foreign table: Postgres does not count its rows"

Key = tuple[str, str]  # table and operation
Leaf = tuple[int, str]  # the OID of a table or partition, and operation


class Table(NamedTuple):
    name: str  # a partition's or a child's root
    children: tuple[str, ...] = ()  # for a child: itself, and the tables between it and the root
    foreign: bool = False


Tables = dict[
    int, Table | None
]  # None for what holds nobody's rows: an index, TOAST, a temporary table, a materialized view


@dataclass(frozen=True, slots=True)
class TableChange:
    table: str
    children: tuple[str, ...]
    rows: tuple[int, int, int]  # in the order of OPERATIONS


@dataclass
class Measurement:
    tables: dict[int, TableChange] = field(default_factory=dict)  # by OID
    catalogs: Counters = field(default_factory=dict)
    blind: bool = False  # track_counts is off
    unseen: dict[str, str] = field(default_factory=dict)  # tables locked for writing that count no rows, and why

    def children(self, table: str) -> tuple[str, ...]:
        """Where its changed rows are, if any is in a table that inherits from it."""
        lines = [each.children for each in self.tables.values() if each.table == table]
        return tuple(dict.fromkeys(name for line in lines for name in line or (table,))) if any(lines) else ()

    def leaves(self) -> dict[Leaf, int]:
        return _leaves({oid: change.rows for oid, change in self.tables.items()})

    def totals(self, created: frozenset[int], covered: Mapping[Leaf, int] | None = None) -> dict[Key, int]:
        """Rows by table and operation, without the tables that the transaction made or the rows that are covered."""
        totals: dict[Key, int] = {}
        for (oid, operation), rows in self.leaves().items():
            rows -= covered.get((oid, operation), 0) if covered else 0
            if rows > 0 and oid not in created:
                key = self.tables[oid].table, operation
                totals[key] = totals.get(key, 0) + rows
        for (catalog, operation), rows in _leaves(self.catalogs).items():
            # One row of metadata is one large object. Its pages matter only where they are overwritten.
            if rows and catalog in LARGE_OBJECTS and (catalog == 2995 or operation == "update"):
                totals[LARGE_OBJECTS[catalog], operation] = rows
        return totals


def _leaves(counters: Counters) -> dict[Leaf, int]:
    return {(oid, op): count for oid, rows in counters.items() for op, count in zip(OPERATIONS, rows, strict=True)}


def _counters(text: str | None) -> Counters:
    """From an array of `_COUNTERS`."""
    rows = (map(int, item.split()) for item in (text or "").split('"')[1::2])
    return {oid: (inserted, updated, deleted) for oid, inserted, updated, deleted in rows}


def changes_row(rows: Mapping[Leaf, int]) -> Row:
    """What the measuring query returns for a transaction that changed these rows and nothing else."""
    oids = sorted({oid for (oid, _), count in rows.items() if count})
    items = (f'"{oid} {" ".join(str(rows.get((oid, operation), 0)) for operation in OPERATIONS)}"' for oid in oids)
    return f"{{{','.join(items)}}}", "{}", "on", ""


def measured(totals: dict[Key, int]) -> tuple[RowCount, ...]:
    return tuple(RowCount(*key, rows, "measured") for key, rows in totals.items())


async def read(
    backend: Queries, changes: Row, known: Tables | None = None, uncounted: Mapping[int, Uncounted] | None = None
) -> tuple[Measurement, Tables]:
    """From the measuring query's answer. Also returns what it learned of tables that other transactions may use."""
    locked = {oid: rows for oid, rows in _counters(changes[0]).items() if oid >= _FIRST_USER_OID}
    found = Measurement(catalogs=_counters(changes[1]), blind=changes[2] != "on")
    if found.catalogs or known is None:  # its own DDL may have renamed or attached any of them
        known = {}
    tables = {oid: known[oid] for oid in locked if oid in known}
    learned: Tables = {}
    if missing := locked.keys() - tables.keys():
        for oid, kind, persistence, printed, line in await ask_document(backend, _TABLES, array(missing)):
            *children, root = [".".join(names) for names in line if names] or [printed]
            counts = kind not in ("t", "m") and persistence != "t" and printed != str(oid)
            tables[oid] = Table(root, tuple(children), kind == "f") if counts else None
            if kind and not found.catalogs:
                learned[oid] = tables[oid]
    for oid, rows in locked.items():
        if uncounted and oid in uncounted:
            found.unseen[uncounted[oid].table] = uncounted[oid].reason
        elif (table := tables[oid]) and table.foreign:
            found.unseen[table.name] = _FOREIGN
        elif table and any(rows):
            found.tables[oid] = TableChange(table.name, table.children, rows)
    return found, learned


async def measure(backend: Queries) -> Measurement:
    return (await read(backend, (await backend.ask(changes_sql()))[0]))[0]


async def baseline(backend: Queries, tables: Iterable[int]) -> dict[Leaf, int]:
    """The counters before a statement that is about to write to these tables."""
    (locked, *_), (named,) = (await backend.ask(changes_sql()))[0], (await backend.ask(_COUNTERS_OF, array(tables)))[0]
    return _leaves(_counters(locked) | _counters(named))
