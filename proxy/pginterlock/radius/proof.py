"""Proves that some statements change no table but those that they name, so that COMMIT need not walk the lock table.

Anything else that writes is a trigger, a rule, a cascade or a function. `sql/contained.py` has ruled out the functions
that text can reach. `prove` finds the rest absent from the catalog, and each commit checks that they are still absent.

That check costs nearly nothing, because Postgres keeps its own plans right in the same way. It analyses a prepared
statement again after any change to a table that the statement mentions, to any operator or schema, or to `search_path`.
The literal 'now' is read during that analysis, so its value is a stamp: while it stays the same, none of those has
changed. Once it has moved, the same query walks the lock table after all.
"""

import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

from pginterlock.radius.backend import Queries
from pginterlock.radius.catalog import FIRST_USER_OID
from pginterlock.radius.document import ask_document, document_sql
from pginterlock.radius.measure import as_forecast_sql, changes_sql, counters_sql
from pginterlock.radius.quoting import array, literal, qualify, quoted
from pginterlock.sql.catalog import Catalog
from pginterlock.sql.contained import EVERY_COLUMN
from pginterlock.sql.facts import Columns, Facts

MOST_TABLES = 64  # with those that their foreign keys check

_USER = f"{FIRST_USER_OID}::@oid"
# What a default, a constraint or an index may be made of, by the names that Postgres 15 to 18 store.
_NODES = """{CONST,VAR,FUNCEXPR,OPEXPR,BOOLEXPR,NULLTEST,BOOLEANTEST,RELABELTYPE,COERCEVIAIO,SCALARARRAYOPEXPR,ARRAY,
    ARRAYEXPR,ARRAYCOERCEEXPR,CASE,CASEEXPR,WHEN,CASEWHEN,CASETESTEXPR,COALESCE,COALESCEEXPR,MINMAX,MINMAXEXPR,
    NULLIFEXPR,DISTINCTEXPR,SQLVALUEFUNCTION,COLLATE,COLLATEEXPR}"""
# Beside the immutable ones, the functions that those may call. Some other built-in ones run SQL, or look for a cast.
_HARMLESS = """{now,clock_timestamp,statement_timestamp,transaction_timestamp,timestamp,timestamptz,date,timezone,
    date_trunc,timestamptz_pl_interval,timestamptz_mi_interval,nextval,gen_random_uuid,uuidv4,uuidv7,uuid_generate_v4,
    random}"""
# An enum, an extension's own type, or an array of one. Reading a value of such a type checks no domain.
_SIMPLE_TYPE = """(
    SELECT typtype = 'e' OR (typtype = 'b' AND typelem = 0::@oid) FROM @pg_type
    WHERE oid = CASE WHEN t.typelem = 0::@oid THEN t.oid ELSE t.typelem END)"""

# Operators and casts may be chosen for any statement. An extension's, written in C, are taken to write nothing.
# SQL can prepare a statement under a name that the client uses.
_SESSION = f"""
    (@current_schemas(true))[1] = 'pg_catalog'
    AND NOT EXISTS (SELECT FROM @pg_prepared_statement() WHERE from_sql)
    AND NOT EXISTS (
        SELECT FROM @pg_proc p WHERE p.oid = ANY (ARRAY(
            SELECT oprcode::@oid FROM @pg_operator WHERE oid >= {_USER}
            UNION ALL SELECT castfunc FROM @pg_cast WHERE oid >= {_USER}))
        AND (p.oid < {_USER} OR p.provolatile = 'v' OR p.prolang > 13::@oid))
    AND NOT EXISTS (
        SELECT FROM @pg_proc WHERE prolang > 13::@oid AND oid >= {_USER}
            AND oid = ANY (ARRAY(SELECT amproc::@oid FROM @pg_amproc WHERE oid >= {_USER})))
    AND NOT EXISTS (
        SELECT FROM @pg_type t WHERE t.oid = ANY (ARRAY(
            SELECT @unnest(ARRAY[oprleft, oprright]) FROM @pg_operator WHERE oid >= {_USER}))
        AND t.oid >= {_USER} AND NOT {_SIMPLE_TYPE})
"""
# The table, its defaults, constraints, indexes and statistics: each by catalog and OID, with its expressions.
_PARTS = """
    SELECT 1259::@oid, c.oid, NULL::@text
    UNION ALL SELECT tableoid, oid, adbin::@text FROM @pg_attrdef WHERE adrelid = c.oid
    UNION ALL SELECT tableoid, oid, conbin::@text FROM @pg_constraint WHERE conrelid = c.oid
    UNION ALL SELECT 1259::@oid, indexrelid, @concat(indexprs, indpred) FROM @pg_index WHERE indrelid = c.oid
    UNION ALL SELECT tableoid, oid, stxexprs::@text FROM @pg_statistic_ext WHERE stxrelid = c.oid
"""
# A part may depend on relations, schemas, constraints, collations and operator classes. Functions are judged by the
# expressions, since pg_depend leaves out built-in ones. A statement that was prepared while this table was renamed
# away would still mean its namesake.
_INERT = f"""
    c.relkind = 'r' AND c.relam = 2::@oid AND c.oid >= {_USER}
    AND NOT (c.relhasrules OR c.relhassubclass OR c.relispartition OR c.relrowsecurity)
    AND NOT EXISTS (
        SELECT FROM @pg_class other WHERE relname = c.relname AND oid <> c.oid
            AND (SELECT nspname FROM @pg_namespace WHERE oid = other.relnamespace) = ANY (@current_schemas(false))
            AND (SELECT nspname FROM @pg_namespace WHERE oid = c.relnamespace) = ANY (@current_schemas(false)))
    AND NOT EXISTS (
        SELECT FROM ({_PARTS}) part(catalog, oid, tree)
        WHERE EXISTS (
            SELECT FROM @pg_depend d WHERE d.classid = part.catalog AND d.objid = part.oid AND d.refobjid >= {_USER}
                AND d.refclassid <> ALL ('{{1259,2615,2606,3456,2616}}'::@oid[])
                AND NOT (d.refclassid = 1247::@oid AND (SELECT {_SIMPLE_TYPE} FROM @pg_type t WHERE oid = d.refobjid))
                AND NOT (d.refclassid = 1255::@oid AND (SELECT prolang = 13::@oid FROM @pg_proc WHERE oid = d.refobjid))
            OFFSET 0)
        OR EXISTS (
            SELECT FROM @regexp_matches(part.tree, '[{{]([A-Z]+)|:(?:op)?funcid ([0-9]+)', 'g') found
            WHERE found[1] <> ALL ('{_NODES}'::@text[]) OR (
                SELECT provolatile <> 'i' AND proname <> ALL ('{_HARMLESS}'::@name[])
                FROM @pg_proc WHERE oid = found[2]::@oid)))
"""
# A generated column can change without being assigned to, so it is listed as null.
_KEYS_TO_IT = """
    SELECT @json_build_array(k.conrelid::@int8, k.confupdtype, k.confdeltype, ARRAY(
        SELECT CASE WHEN attgenerated = '' THEN attname END FROM @pg_attribute
        WHERE attrelid = c.oid AND attnum = ANY (k.confkey)))
    FROM @pg_constraint k WHERE k.oid = ANY (ARRAY(SELECT tgconstraint FROM @pg_trigger WHERE tgrelid = c.oid))
        AND k.confrelid = c.oid
"""
_TABLES = document_sql(f"""
    SELECT @json_agg(@json_build_array(c.oid::@int8, {_INERT},
        EXISTS (SELECT FROM @pg_trigger WHERE tgrelid = c.oid AND NOT (tgisinternal AND tgfoid < {_USER})),
        (SELECT @json_object_agg(attname, atttypid < {_USER}) FROM @pg_attribute
         WHERE attrelid = c.oid AND NOT attisdropped),
        ARRAY(SELECT confrelid::@int8 FROM @pg_constraint WHERE conrelid = c.oid AND contype = 'f'),
        ARRAY({_KEYS_TO_IT})))
    FROM @unnest((SELECT $1::@oid[])) relation,
        LATERAL (SELECT * FROM @pg_class WHERE oid = relation OFFSET 0) c
    WHERE {_SESSION}
""")

# A prepared statement keeps the types that it was first given, whatever its table has become.
_TYPES_BUILT_IN = qualify(f"""
    SELECT NOT EXISTS (SELECT FROM @pg_prepared_statement(), @unnest(parameter_types) type WHERE type::@oid >= {_USER})
""")

_STAMP = qualify("@encode(@timestamptz_send('now'), 'hex')")
# The measuring query's first column, or something else if a catalog changed. As text, it costs nothing until it runs.
_WALKED = qualify("SELECT CASE WHEN catalogs = '{}' THEN tables ELSE '{DDL}' END") + f" FROM ({changes_sql()}) changes"
_WALK = qualify("@substring(@query_to_xml({}, false, true, '')::@text, '[{{].*[}}]')").format(literal(_WALKED))
_NAME = qualify("@to_regclass({name})::@oid = {oid}::@oid")
_CHANGES = qualify("""
    SELECT CASE WHEN {stamp} = $3::@text AND {names} AND ARRAY[{watched}]::@regclass[] IS NOT NULL
        THEN {counters} ELSE {walk} END AS tables,
    '{{}}'::@text AS catalogs, @current_setting('track_counts') AS counting, @pg_stat_force_next_flush(),
    CASE WHEN {stamp} <> $3::@text THEN {stamp} END AS new_stamp
""")


class Access(NamedTuple):
    """What a contained statement does with its table."""

    name: str  # as written, in quotes
    oid: int
    operation: str  # or "select"
    columns: Columns
    set_columns: frozenset[str]


class Proof(NamedTuple):
    sql: str  # `as_forecast_sql`, with the stamp for $3. Its second column is null while the proof holds.
    stamp: str
    types_built_in: bool  # no named statement had a parameter of a user's type
    made: float


class _Table(NamedTuple):
    inert: bool  # nothing about it runs a user's code, except perhaps triggers
    triggers: bool
    columns: dict[str, bool]  # whether the type of each is built in
    parents: list[int]
    children: list[tuple[int, str, str, list[str | None]]]  # with each key's ON UPDATE, ON DELETE and columns here


def accesses_of(facts: Facts, catalog: Catalog) -> frozenset[Access] | None:
    """One or none. None if the statement is not contained, or is sure to have no proof."""
    if facts.control:
        return frozenset()
    if facts.contained is None or facts.explain_analyze or facts.prepared:
        return None
    if not facts.tables:
        return frozenset()
    name, relation = quoted(facts.tables[0]), catalog.named.get(facts.tables[0])
    if relation is None or relation.kind != "r" or relation.temporary or not name.isascii():
        return None
    if facts.writes and relation.runs_code:
        return None
    set_columns = facts.writes[0].set_columns if facts.writes else frozenset()
    return frozenset([Access(name, relation.oid, facts.kind, facts.contained, set_columns)])


async def prove(backend: Queries, accesses: Collection[Access]) -> Proof | None:
    """Outside a transaction, so that the catalog is read after the stamp is made. Raises BackendError."""
    watched = {access.oid for access in accesses}
    for _ in range(2):  # again, if foreign keys lead to more tables
        sql = _sql(accesses, watched)
        ((_, stamp),) = await backend.ask(sql, "{}", "60", "")
        tables = {oid: _Table(*rest) for oid, *rest in await ask_document(backend, _TABLES, array(watched))}
        if tables.keys() != watched or not all(table.inert for table in tables.values()):
            return None
        checked = [_checked_by(access, tables[access.oid]) for access in accesses]
        needed = watched.union(*filter(None, checked))
        if None in checked or len(needed) > MOST_TABLES or not stamp:
            return None
        if needed == watched:
            return Proof(sql, stamp, await backend.ask(_TYPES_BUILT_IN) == [("t",)], time.monotonic())
        watched = needed
    return None


def _checked_by(access: Access, table: _Table) -> list[int] | None:
    """The tables that Postgres reads to check foreign keys. None if it may write to one, or run a user's code."""
    named, computed = access.columns
    built_in = {EVERY_COLUMN: all(table.columns.values()), **table.columns}
    if not (named <= built_in.keys() and all(built_in[column] for column in computed)):
        return None
    if access.operation == "select":
        return []
    checked = [] if access.operation == "delete" else list(table.parents)
    for child, on_update, on_delete, key in table.children:
        if access.operation == "delete" or (
            access.operation == "update" and not {None, *access.set_columns}.isdisjoint(key)
        ):
            if (on_delete if access.operation == "delete" else on_update) not in "ar":  # NO ACTION, RESTRICT
                return None
            checked.append(child)
    return None if table.triggers else checked


def _sql(accesses: Collection[Access], watched: Iterable[int]) -> str:
    """A table that has come to stand in front of a name stays there, as the transaction has locked it."""
    names = sorted({_NAME.format(name=literal(access.name), oid=access.oid) for access in accesses})
    changes = _CHANGES.format(
        stamp=_STAMP,
        names=" AND ".join(names),
        watched=", ".join(f"'{oid}'::pg_catalog.regclass" for oid in sorted(watched)),
        counters=counters_sql({access.oid for access in accesses if access.operation != "select"}),
        walk=_WALK,
    )
    return as_forecast_sql(changes, ", new_stamp")
