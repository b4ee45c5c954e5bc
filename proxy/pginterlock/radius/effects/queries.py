"""The SQL that reads catalog rows. Each row comes back as a JSON object."""

from collections.abc import Mapping
from functools import lru_cache

from pginterlock.radius.document import document_sql
from pginterlock.radius.effects.catalogs import (
    ATTRIBUTE,
    CLASS,
    DEPEND,
    INDEX,
    INHERITS,
    KINDS,
    NAMESPACE,
    TYPE,
    UNREAD,
    mine,
    oid_array,
)
from pginterlock.radius.quoting import qualify

_VERSION = "@concat(t.tableoid, t.ctid, t.xmin)"
_ENDED_LATELY = "(t.xmax <> '0'::@xid AND @age(t.xmax) <= 0)"
_COUNTED = ", ".join(f"@pg_stat_get_xact_tuples_{done}(c)" for done in ("inserted", "updated", "deleted"))
_LOCKED = """ARRAY(
    SELECT relation FROM @pg_lock_status() WHERE pid = @pg_backend_pid() AND locktype = 'relation' AND {mode})"""
# pg_attribute is the largest by far. DDL locks each relation whose columns it changes, but for GRANT and its kin.
_OF_LOCKED = "t.attrelid = ANY (" + _LOCKED.format(mode="mode <> 'AccessShareLock'") + ")"
_EXCLUSIVELY_LOCKED = _LOCKED.format(mode="mode = 'AccessExclusiveLock'")


def _select(conditions: Mapping[int, str]) -> str:
    """Each row that meets its catalog's condition, with what pg_depend would call its object."""
    selects = [
        f"""SELECT {CLASS if catalog == ATTRIBUTE else catalog}::@oid AS classid, r.oid::@oid AS objid,
            @to_json(r) AS row
        FROM (SELECT {catalog} AS catalog, {KINDS[catalog].oid}::@int8 AS oid, {KINDS[catalog].sub} AS sub,
                {_VERSION} AS version, t.xmax AS xmax, {KINDS[catalog].columns}
            FROM @{KINDS[catalog].table} t WHERE {condition}) r"""
        for catalog, condition in conditions.items()
    ]
    return " UNION ALL ".join(selects) or "SELECT 0::@oid AS classid, 0::@oid AS objid, NULL::@json AS row WHERE false"


def _with_dependencies(conditions: Mapping[int, str], dependency: str = "t.deptype <> 'n'") -> str:
    """An array of those rows, and of what their objects depend on. pg_depend is large, and so is never scanned."""
    depends = _select({DEPEND: f"t.classid = each.classid AND t.objid = each.objid AND {dependency}"})
    return f"""ARRAY(
        WITH found AS MATERIALIZED ({_select(conditions)})
        SELECT row FROM found
        UNION ALL
        SELECT d.row FROM (SELECT DISTINCT classid, objid FROM found) each, LATERAL ({depends} OFFSET 0) d)"""


def _within(catalog: int, only_locked: bool) -> str:
    return _OF_LOCKED if only_locked and catalog == ATTRIBUTE else "true"


@lru_cache
def before_sql(only_locked: bool) -> str:
    """Bound before statements run, and fetched after. Its snapshot still shows the rows that they replaced or deleted.

    The counters are read when it is fetched, and spare the scan of a catalog that has only gained rows.
    """
    conditions = {
        catalog: f"""
            (SELECT @pg_stat_get_xact_tuples_updated({catalog}) + @pg_stat_get_xact_tuples_deleted({catalog}) > 0)
            AND {_within(catalog, only_locked)} AND {_ENDED_LATELY}"""
        for catalog in KINDS
        if catalog != DEPEND
    }
    return document_sql(f"@to_json({_with_dependencies(conditions)})")


# The counters; and when portal $1 was bound, since one of the agent's could take its name.
STATE = document_sql(f"""@json_build_object(
    'counters', ARRAY(SELECT @json_build_array(c::@int8, {_COUNTED})
                      FROM @unnest({oid_array({*KINDS, *UNREAD} - {DEPEND})}) c),
    'bound', (SELECT @encode(@timestamptz_send(creation_time), 'hex') FROM @pg_cursor() WHERE name = $1::@text))
""")


@lru_cache(maxsize=256)
def after_sql(written: tuple[int, ...], ended: tuple[int, ...], only_locked: bool) -> str:
    """In the `written` catalogs, the rows that this transaction wrote, but for the versions $1. In the `ended` ones,
    those that someone has tried to replace or delete, and that are still there.

    Also its locks: a rewrite gives a table the file of a transient one, whose OID is that file's number and stays
    locked.
    """
    new = f"{mine('t.xmin')} AND NOT ({_VERSION} = ANY (SELECT @unnest($1::@text[])))"
    telling = f"(t.deptype <> 'n' OR @pg_my_temp_schema() <> 0::@oid) AND {mine('t.xmin')}"
    kept = [
        f"SELECT {_VERSION} FROM @{KINDS[catalog].table} t WHERE {_within(catalog, only_locked)} AND {_ENDED_LATELY}"
        for catalog in ended
    ]
    return document_sql(f"""@json_build_object(
        'rows', {_with_dependencies({each: f"{_within(each, only_locked)} AND {new}" for each in written}, telling)},
        'kept', ARRAY({" UNION ALL ".join(kept) or "SELECT 0 WHERE false"}),
        'versions', @cardinality($1::@text[]),
        'locked', {_EXCLUSIVELY_LOCKED}::@int8[])
    """)


_AROUND = {
    CLASS: "t.oid = ANY ((SELECT oids FROM family)::@oid[])",
    INDEX: "t.indexrelid = ANY ((SELECT $1::@oid[])::@oid[])",
    INHERITS: "t.inhrelid = ANY ((SELECT oids FROM family)::@oid[])",
    NAMESPACE: """t.oid = ANY (@array_cat($2::@oid[], ARRAY(
        SELECT relnamespace FROM @pg_class WHERE oid = ANY ((SELECT oids FROM family)::@oid[]))))""",
}

# What it takes to name objects: relations $1 with their tables and ancestors, and schemas $2. Also which of the xids
# $3, each of which has ended a row that is gone, are this transaction's.
AROUND = document_sql(f"""
    WITH RECURSIVE up(oid) AS (
        SELECT @unnest((SELECT @array_cat($1::@oid[], ARRAY(
            SELECT indrelid FROM @pg_index WHERE indexrelid = ANY ((SELECT $1::@oid[])::@oid[])))))
        UNION
        SELECT @unnest(ARRAY(SELECT inhparent FROM @pg_inherits WHERE inhrelid = up.oid)) FROM up
    ), family AS MATERIALIZED (SELECT ARRAY(SELECT oid FROM up) AS oids)
    SELECT @json_build_object(
        'rows', ARRAY(SELECT row FROM ({_select(_AROUND)}) found),
        'mine', ARRAY(SELECT x FROM @unnest((SELECT $3::@xid[])) x WHERE {mine("x")}))
""")

# All that goes when these objects ($1, $2, $3) are dropped; with CASCADE if $4. An object that is an internal part of
# another, as a view's rule is, takes that one along.
DOOMED = document_sql("""
    WITH RECURSIVE reached(classid, objid, objsubid) AS (
        SELECT * FROM ROWS FROM (
            @unnest((SELECT $1::@oid[])), @unnest((SELECT $2::@oid[])), @unnest((SELECT $3::@int4[])))
        UNION
        SELECT next.* FROM reached r, LATERAL (
            SELECT d.classid, d.objid, d.objsubid FROM @pg_depend d
            WHERE d.refclassid = r.classid AND d.refobjid = r.objid AND (r.objsubid = 0 OR d.refobjsubid = r.objsubid)
                AND ($4::@bool OR d.deptype <> 'n')
            UNION ALL
            SELECT d.refclassid, d.refobjid, d.refobjsubid FROM @pg_depend d
            WHERE d.classid = r.classid AND d.objid = r.objid AND d.objsubid = r.objsubid
                AND $4::@bool AND d.deptype = ANY ('{i,e}')
            OFFSET 0) next
    )
    SELECT @json_agg(ARRAY[classid::@int8, objid::@int8, objsubid]) FROM reached
""")


def rows_sql(catalogs: list[int]) -> str:
    """The rows of these catalogs for some OIDs. There is one array of them for each, in order: $1, $2 and so on."""
    conditions = {each: f"{KINDS[each].oid} = ANY (${number}::@oid[])" for number, each in enumerate(catalogs, 1)}
    return document_sql(f"@to_json({_with_dependencies(conditions)})")


# The link from a table's row type to the table is written once, at CREATE. A new partition or child of an old table
# is not one of these: its rows are that table's.
NEW_TABLES = qualify(f"""
    WITH RECURSIVE created AS MATERIALIZED (
        SELECT c.oid FROM @pg_class c WHERE c.oid = ANY ({_EXCLUSIVELY_LOCKED})
        AND CASE WHEN c.relkind = 'S'
            THEN EXISTS (SELECT FROM @pg_attribute a WHERE a.attrelid = c.oid AND a.attnum = 1 AND {mine("a.xmin")})
            ELSE EXISTS (SELECT FROM @pg_depend d WHERE d.classid = {TYPE}::@oid AND d.objid = c.reltype
                             AND d.deptype = 'i' AND {mine("d.xmin")}) END
    ), line(oid, ancestor) AS (
        SELECT oid, oid FROM created
        UNION
        SELECT oid, @unnest(ARRAY(SELECT inhparent FROM @pg_inherits WHERE inhrelid = line.ancestor)) FROM line
    )
    SELECT oid FROM line GROUP BY oid HAVING @bool_and(ancestor = ANY (SELECT oid FROM created))
""")
