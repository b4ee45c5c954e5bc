"""Finds TRUNCATE and DDL that ran inside a function, a trigger or a DO block, where Text cannot see them.

They count no rows, and some leave no lock, but all of them write to the catalogs. A transaction alternates between DDL
that Text has judged and everything else. The catalogs are read at each change-over, so that what the first kind did is
never blamed on the second, nor the other way round.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from pginterlock.radius.backend import Queries
from pginterlock.radius.evidence import RowCount

Counters = dict[int, tuple[int, int, int]]  # rows inserted, updated and deleted, by the catalog's OID

_PG_CLASS = 1259
# These also change for temporary and new tables, so their rows are traced to the table that they describe.
_ABOUT_TABLES = {
    _PG_CLASS: "pg_class",
    1247: "pg_type",
    1249: "pg_attribute",
    2606: "pg_constraint",
    2611: "pg_inherits",
    2618: "pg_rewrite",
    2620: "pg_trigger",
    2224: "pg_sequence",
}
# A new row here takes nothing away.
_ADDITIVE = {2615: "pg_namespace", 3501: "pg_enum", 3456: "pg_collation"}
_ANY_CHANGE = {
    826: "pg_default_acl",
    1213: "pg_tablespace",
    1255: "pg_proc",
    1260: "pg_authid",
    1261: "pg_auth_members",
    1262: "pg_database",
    1417: "pg_foreign_server",
    1418: "pg_user_mapping",
    2328: "pg_foreign_data_wrapper",
    2605: "pg_cast",
    2612: "pg_language",
    2616: "pg_opclass",
    2617: "pg_operator",
    2964: "pg_db_role_setting",
    3079: "pg_extension",
    3118: "pg_foreign_table",
    3256: "pg_policy",
    3466: "pg_event_trigger",
    3600: "pg_ts_dict",
    3602: "pg_ts_config",
    3603: "pg_ts_config_map",
    6100: "pg_subscription",
    6104: "pg_publication",
    6106: "pg_publication_rel",
    6237: "pg_publication_namespace",
    6243: "pg_parameter_acl",
}
_LARGE_OBJECTS = {2613: "pg_largeobject", 2995: "pg_largeobject_metadata"}
CATALOGS = _ABOUT_TABLES | _ADDITIVE | _ANY_CHANGE | _LARGE_OBJECTS

_EQ = "OPERATOR(pg_catalog.=)"

CATALOG_OIDS = f"'{{{','.join(map(str, CATALOGS))}}}'::pg_catalog.oid[]"

_CATALOG_COUNTERS = f"""
SELECT * FROM (
    SELECT catalog,
        pg_catalog.pg_stat_get_xact_tuples_inserted(catalog) AS ins,
        pg_catalog.pg_stat_get_xact_tuples_updated(catalog) AS upd,
        pg_catalog.pg_stat_get_xact_tuples_deleted(catalog) AS del
    FROM pg_catalog.unnest({CATALOG_OIDS}) catalog
    OFFSET 0
) c WHERE ins OPERATOR(pg_catalog.+) upd OPERATOR(pg_catalog.+) del OPERATOR(pg_catalog.>) 0
"""


def _mine(xmin: str) -> str:
    """SQL that is true where this transaction, or a subtransaction of it, wrote a row that it can see.

    Such a row's xid is in progress, or has started since the snapshot. A frozen row keeps an xid that may lie anywhere
    once the counter has wrapped, hence the bound on how far ahead one of ours can be.
    """
    top = "pg_catalog.pg_current_xact_id_if_assigned()::pg_catalog.text::pg_catalog.int8"
    ahead = (
        f"(({xmin}::pg_catalog.text::pg_catalog.int8 OPERATOR(pg_catalog.-) {top}) OPERATOR(pg_catalog.&) 4294967295)"
    )
    full = f"({top} OPERATOR(pg_catalog.+) {ahead})::pg_catalog.text::pg_catalog.xid8"
    return f"""CASE WHEN pg_catalog.age({xmin}) OPERATOR(pg_catalog.>) 0 THEN false
        WHEN {full} OPERATOR(pg_catalog.<) pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())
            THEN pg_catalog.pg_xact_status({full}) {_EQ} 'in progress'
        ELSE {ahead} OPERATOR(pg_catalog.<) 1000000 END"""


_EXCLUSIVE = f"""
SELECT COALESCE(classid, {_PG_CLASS}) AS catalog, COALESCE(relation, objid) AS oid FROM pg_catalog.pg_lock_status()
WHERE pid {_EQ} pg_catalog.pg_backend_pid() AND mode {_EQ} 'AccessExclusiveLock'
    AND (locktype {_EQ} 'relation' OR locktype {_EQ} 'object')
"""

# The link from a table's row type to the table is written once, at CREATE. Indexes and sequences have no row type.
_CREATED = f"""
SELECT c.oid FROM ({_EXCLUSIVE}) l JOIN pg_catalog.pg_class c ON c.oid {_EQ} l.oid
WHERE l.catalog {_EQ} {_PG_CLASS} AND CASE WHEN c.reltype {_EQ} 0
    THEN EXISTS (SELECT FROM pg_catalog.pg_attribute a
        WHERE a.attrelid {_EQ} c.oid AND a.attnum {_EQ} 1 AND {_mine("a.xmin")})
    ELSE EXISTS (SELECT FROM pg_catalog.pg_depend d
        WHERE d.classid {_EQ} 1247 AND d.objid {_EQ} c.reltype AND d.deptype {_EQ} 'i' AND {_mine("d.xmin")}) END
"""

# A new partition of an old table is not one of these: its rows are that table's.
_NEW_TABLES = f"""
WITH created AS MATERIALIZED ({_CREATED})
SELECT oid FROM created WHERE COALESCE(pg_catalog.pg_partition_root(oid), oid) {_EQ} ANY (SELECT oid FROM created)
"""

_ROWS_WRITTEN = " UNION ALL ".join(
    f"SELECT {relation} AS oid, {catalog} AS catalog, ctid FROM pg_catalog.{CATALOGS[catalog]} WHERE {_mine('xmin')}"
    for catalog, relation in (
        (_PG_CLASS, "oid"),
        (1249, "attrelid"),
        (2606, "conrelid"),
        (2611, "inhrelid"),
        (2618, "ev_class"),
        (2620, "CASE WHEN NOT tgisinternal THEN tgrelid END"),
        (2224, "seqrelid"),
    )
)

# Objects that were here before the transaction and that it has changed: what each is, and which version of its row.
# $1 is the highest OID from before, and $2 the session's temporary objects from before.
_TOUCHED = f"""
WITH exclusive AS MATERIALIZED ({_EXCLUSIVE}), created AS MATERIALIZED ({_CREATED})
SELECT CASE WHEN c.relfilenode OPERATOR(pg_catalog.>) $1::pg_catalog.oid
        AND c.oid {_EQ} ANY (SELECT oid FROM exclusive) THEN 'truncate' ELSE 'alter' END,
    c.oid, pg_catalog.concat(n.nspname, '.', c.relname), pg_catalog.concat(w.catalog, w.ctid)
FROM ({_ROWS_WRITTEN}) w
JOIN pg_catalog.pg_class c ON c.oid {_EQ} w.oid JOIN pg_catalog.pg_namespace n ON n.oid {_EQ} c.relnamespace
WHERE c.relpersistence OPERATOR(pg_catalog.<>) 't' AND c.relkind OPERATOR(pg_catalog.<>) ALL ('{{t,i,I}}')
    AND c.oid OPERATOR(pg_catalog.<>) ALL (SELECT oid FROM created)
UNION ALL
SELECT 'drop', l.oid, NULL, l.catalog::pg_catalog.text FROM exclusive l
WHERE l.oid OPERATOR(pg_catalog.<=) $1::pg_catalog.oid AND l.oid OPERATOR(pg_catalog.<>) ALL ($2::pg_catalog.oid[])
    AND CASE WHEN l.catalog {_EQ} {_PG_CLASS} THEN NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid {_EQ} l.oid)
        ELSE l.catalog {_EQ} ANY ('{{1247,2606,2618,2620}}') END
UNION ALL
SELECT 'alter', t.oid, pg_catalog.concat(n.nspname, '.', t.typname), t.ctid::pg_catalog.text
FROM pg_catalog.pg_type t JOIN pg_catalog.pg_namespace n ON n.oid {_EQ} t.typnamespace
WHERE t.typrelid {_EQ} 0 AND t.typelem {_EQ} 0 AND t.oid OPERATOR(pg_catalog.<=) $1::pg_catalog.oid
    AND t.oid OPERATOR(pg_catalog.<>) ALL ($2::pg_catalog.oid[]) AND {_mine("t.xmin")}
"""

_HIGHEST = ", ".join(
    f"(SELECT pg_catalog.max(oid) FROM pg_catalog.{CATALOGS[catalog]})"
    for catalog in (_PG_CLASS, 1247, 2606, 2618, 2620)
)
_TEMPORARY = " UNION ALL ".join(
    f"SELECT oid FROM pg_catalog.{catalog} WHERE {condition}"
    for catalog, condition in (
        ("pg_class", f"relpersistence {_EQ} 't'"),
        ("pg_type", f"typnamespace {_EQ} pg_catalog.pg_my_temp_schema()"),
        ("pg_constraint", f"connamespace {_EQ} pg_catalog.pg_my_temp_schema()"),
    )
)
_HORIZON = f"""
SELECT GREATEST({_HIGHEST}), CASE WHEN pg_catalog.pg_my_temp_schema() {_EQ} 0 THEN '{{}}' ELSE ARRAY({_TEMPORARY}) END
"""
_NO_HORIZON = ("4294967295", "{}")  # anything that is gone may have been there before

_OBJECTS = {_PG_CLASS: "table, view or index", 1247: "type", 2606: "constraint", 2618: "rule", 2620: "trigger"}
_NOTES = {
    "truncate": "every row: truncated or rewritten by a function, trigger or DO block",
    "alter": "changed by a function, trigger or DO block",
    "drop": "dropped by a function, trigger or DO block",
}


async def _counters(backend: Queries) -> Counters:
    rows = [[int(value or 0) for value in row] for row in await backend.ask(_CATALOG_COUNTERS)]
    return {row[0]: (row[1], row[2], row[3]) for row in rows}


async def new_tables(backend: Queries) -> frozenset[int]:
    """The tables that the open transaction made."""
    return frozenset(int(oid or 0) for (oid,) in await backend.ask(_NEW_TABLES))


@dataclass(slots=True)
class SchemaWatch:
    """One transaction's catalog changes, and which of them no judged statement accounts for."""

    judged: bool = False  # the latest statement was DDL that Text has judged
    hidden: dict[tuple[str, str], RowCount] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)  # a dropped table can no longer be asked its name
    _counters: Counters = field(default_factory=dict)
    _seen: set[tuple[str | None, str | None]] = field(default_factory=set)
    _horizon: tuple[str | None, ...] | None = None

    @property
    def changed(self) -> bool:
        return bool(self._counters)

    async def expect_code(self, backend: Queries) -> None:
        """Note what exists now, so that a scratch table which the code makes and drops is not taken for a loss."""
        if self._horizon is None:
            (self._horizon,) = await backend.ask(_HORIZON)

    async def before_statement(self, backend: Queries, *, judged: bool) -> None:
        """`judged`: it is DDL that Text has judged."""
        if judged != self.judged:
            await self.read(backend, await _counters(backend))
            self.judged = judged

    async def read(self, backend: Queries, counters: Counters) -> None:
        changed = {catalog for catalog, counts in counters.items() if counts != self._counters.get(catalog)}
        if changed & _ABOUT_TABLES.keys():
            await self._trace(backend)
        if not self.judged:
            for catalog in changed:
                lost_rows = counters[catalog][1:] != self._counters.get(catalog, (0, 0, 0))[1:]
                if catalog in _ANY_CHANGE or (catalog in _ADDITIVE and lost_rows):
                    self.report(f"pg_catalog.{CATALOGS[catalog]}", "alter")
        self._counters = counters

    def report(self, table: str, operation: str, note: str | None = None) -> None:
        self.hidden[table, operation] = RowCount(table, operation, None, "measured", note=note or _NOTES[operation])

    async def created(self, backend: Queries) -> frozenset[int]:
        """Call after `read`."""
        return await new_tables(backend) if self._counters.get(_PG_CLASS, (0,))[0] else frozenset()

    async def attribute(self, backend: Queries, operation: str, tables: Collection[str]) -> None:
        """The statement that has just run was judged to do this to these tables, though its triggers were not."""
        before = set(self.hidden)
        await self.read(backend, await _counters(backend))
        for key in {(table, done) for table in tables for done in (operation, "alter")} - before:
            self.hidden.pop(key, None)

    async def _trace(self, backend: Queries) -> None:
        rows = await backend.ask(_TOUCHED, *(self._horizon or _NO_HORIZON))
        fresh = [row for row in rows if (row[1], row[3]) not in self._seen]
        self._seen.update((row[1], row[3]) for row in fresh)
        if self.judged:
            return
        # A dropped table takes its indexes, type and constraints along, and none of them has a name any more.
        for operation, oid, name, version in fresh:
            name = name or self.names.get(int(oid or 0))
            self.report(name or f"(a {_OBJECTS[int(version or 0)]})", operation or "alter")
