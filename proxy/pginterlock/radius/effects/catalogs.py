"""The system catalogs that describe objects, and the columns that are read from each."""

from typing import Any, NamedTuple

# Every row has `catalog`, `oid` and `sub`, which say what it describes, and its `version` and `xmax`.
# Most have `name`, and either `namespace` or the `relation` that they belong to.
CatalogRow = dict[str, Any]
Address = tuple[int, int, int]  # catalog, OID and, for a column, its number
Counters = dict[int, tuple[int, int, int]]  # rows inserted, updated and deleted, by the table's OID

CLASS, ATTRIBUTE, TYPE, PROC, NAMESPACE = 1259, 1249, 1247, 1255, 2615
DEFAULT, CONSTRAINT, DEPEND, INDEX, INHERITS, REWRITE, TRIGGER, ENUM = 2604, 2606, 2608, 2610, 2611, 2618, 2620, 3501
PUBLISHED_TABLE, PUBLISHED_SCHEMA, DEFAULT_ACL = 6106, 6237, 826
LARGE_OBJECTS = {2995: "pg_catalog.pg_largeobject_metadata", 2613: "pg_catalog.pg_largeobject"}
LONGEST_TREE = 256 * 1024  # bytes
# What stays the same in an expression's tree when a column's type changes.
SUBSTANCE = ":(?:opno|funcid|boolop|varattno|nulltesttype|booltesttype|useOr) [^ ]+|:constvalue [^}]*"


class Kind(NamedTuple):
    """A catalog whose rows are read. The harms are those of the statement that would have the same effect."""

    table: str
    object: str
    columns: str
    created: str = "none"
    dropped: str = "other"
    altered: str = "other"  # where no field that changed has a meaning of its own
    oid: str = "t.oid"
    sub: str = "0"


def _plain(table: str, object: str, prefix: str, harms: str, *, namespace: bool = True) -> Kind:
    columns = f"{prefix}name AS name" + f", {prefix}namespace AS namespace" * namespace
    return Kind(table, object, columns, *harms.split())


def _tree(text: str) -> str:
    """An expression's tree, which is some thirty times as long as its SQL.

    A long one becomes two hashes: of its SUBSTANCE, which is all that this matches in the result, and of the whole.
    """
    placeless = f"@regexp_replace({text}, ':(location|list_start|list_end) -?[0-9]+', '', 'g')"
    substance = f"(SELECT @string_agg(part[1], ' ') FROM @regexp_matches({text}, '{SUBSTANCE}', 'g') part)"
    hashes = (f"@encode(@sha256(@convert_to({of}, @getdatabaseencoding())), 'hex')" for of in (substance, placeless))
    return f"""CASE WHEN @octet_length({text}) > {LONGEST_TREE}
        THEN @concat(':constvalue ', {", '}', ".join(hashes)}) ELSE {text} END"""


_CODE = "code code code"
_TYPE_OF = "(SELECT {} FROM @pg_type WHERE oid = t.enumtypid)"
_CAST_COLUMNS = """@concat('(cast from ', (SELECT typname FROM @pg_type WHERE oid = t.castsource),
    ' to ', (SELECT typname FROM @pg_type WHERE oid = t.casttarget), ')') AS name"""
_COLUMN_OF = "(SELECT attname FROM @pg_attribute WHERE attrelid = t.adrelid AND attnum = t.adnum)"
_CLASS_COLUMNS = """relname AS name, relnamespace AS namespace, relowner AS owner, relacl AS acl, relkind, reltype,
    relpersistence, relfilenode, reltablespace, relrowsecurity, relforcerowsecurity, relreplident, relispopulated,
    relispartition, relhassubclass, relnatts, relhastriggers, relam, reloptions, reloftype, reltuples::@int8,
    @pg_stat_get_live_tuples(t.oid) AS live,
    @pg_stat_get_xact_tuples_inserted(t.oid) AS inserted,
    relacl IS NOT NULL AND NOT (@arraycontained(relacl, ARRAY(
        SELECT @unnest(defaclacl) FROM @pg_default_acl WHERE defaclrole = t.relowner
        UNION ALL SELECT @unnest(@acldefault('r', t.relowner)) UNION ALL SELECT @unnest(@acldefault('s', t.relowner)))))
        AS granted"""
_ATTRIBUTE_COLUMNS = """attname AS name, attrelid AS relation, attacl AS acl, atttypid, atttypmod, attisdropped,
    attnotnull, attidentity, attgenerated, @format_type(atttypid, atttypmod) AS type"""
# For a constraint `t` that is just CHECK (c IS NOT NULL): whether that column is NOT NULL anyway. Otherwise NULL.
REDUNDANT = """(SELECT a.attnotnull FROM @pg_attribute a
    WHERE t.conbin::@text OPERATOR(@~) '^.NULLTEST :arg .VAR [^{}]*. :nulltesttype 1 :argisrow false'
        AND a.attrelid = t.conrelid AND a.attnum = t.conkey[1])"""
_CONSTRAINT_COLUMNS = f"""{REDUNDANT} AS redundant,
    conname AS name, connamespace AS namespace, conrelid AS relation, contype, conindid, conkey,
    confrelid, confkey, confupdtype, confdeltype, confmatchtype, condeferrable, condeferred, convalidated,
    conexclop, confdelsetcols, connoinherit, contypid, conparentid AS parent,
    {_tree("conbin::@text")} AS expression,
    @to_json(t) OPERATOR(@->) 'conenforced'::@text AS conenforced"""
_INDEX_COLUMNS = f"""indrelid AS relation, indkey, indisunique, indisvalid, indoption, indclass, indcollation,
    indnkeyatts, indnullsnotdistinct, indisreplident,
    {_tree("@concat(indexprs, indpred)")} AS expression"""
_TRIGGER_COLUMNS = f"""tgname AS name, tgrelid AS relation, tgenabled, tgisinternal, tgparentid AS parent,
    tgfoid, tgtype, tgattr, tgargs, {_tree("tgqual::@text")} AS tgqual"""
# A view's query, but for where its words stood in the text and for the view's own OID, which Postgres 15 puts in it.
_RULE_COLUMNS = r"""rulename AS name, ev_class AS relation, ev_enabled, @hashtextextended(@regexp_replace(
    @replace(ev_action::@text, @concat(':relid ', ev_class, ' '), ''),
    ':(location|stmt_location|stmt_len|list_start|list_end) -?[0-9]+', '', 'g'), 0) AS query"""
_PROC_COLUMNS = """proname AS name, pronamespace AS namespace, proowner AS owner, proacl AS acl, prokind,
    @oidvectortypes(proargtypes) AS arguments, @hashtextextended(
        @concat(prosrc, prosqlbody, prolang, provolatile, prosecdef, proconfig, proargdefaults), 0) AS definition"""
_TYPE_COLUMNS = """typname AS name, typnamespace AS namespace, typowner AS owner, typacl AS acl, typtype, typrelid,
    typarray"""

# `fleeting` names a permanent object that depends on a temporary one, and so will be dropped when the session ends.
_DEPEND_COLUMNS = f"""classid, refclassid, refobjid, refobjsubid, deptype, CASE
    WHEN @pg_my_temp_schema() <> 0::@oid AND t.xmax = '0'::@xid AND refobjid >= 16384::@oid
        AND classid = ANY ('{{{CLASS},{TYPE},{PROC}}}'::@oid[])
    THEN (SELECT own.identity FROM @pg_identify_object(classid, objid, objsubid) own,
              @pg_identify_object(refclassid, refobjid, 0) other
          WHERE @starts_with(other.schema, 'pg_temp') AND NOT @starts_with(own.schema, 'pg_t')) END AS fleeting"""

KINDS = {
    CLASS: Kind("pg_class", "table", _CLASS_COLUMNS, altered="none"),
    ATTRIBUTE: Kind("pg_attribute", "column", _ATTRIBUTE_COLUMNS, "none", "loses_data", "none", "attrelid", "attnum"),
    DEFAULT: Kind("pg_attrdef", "default", f"{_COLUMN_OF} AS name, adrelid AS relation, adnum", "none", "none", "none"),
    CONSTRAINT: Kind("pg_constraint", "constraint", _CONSTRAINT_COLUMNS, "none", "weakens", "none"),
    TRIGGER: Kind("pg_trigger", "trigger", _TRIGGER_COLUMNS, "code", "code", "code"),
    REWRITE: Kind("pg_rewrite", "rule", _RULE_COLUMNS, "code", "code", "code"),
    3256: Kind("pg_policy", "policy", "polname AS name, polrelid AS relation", *["privileges"] * 3),
    TYPE: Kind("pg_type", "type", _TYPE_COLUMNS, altered="none"),
    ENUM: Kind(
        "pg_enum",
        "enum_value",
        f"""@concat({_TYPE_OF.format("typname")}, '.', enumlabel) AS name, enumlabel, enumtypid,
            {_TYPE_OF.format("typnamespace")} AS namespace""",
        altered="none",
    ),
    NAMESPACE: Kind(
        "pg_namespace", "schema", "nspname AS name, nspowner AS owner, nspacl AS acl", "none", "loses_data"
    ),
    PROC: Kind("pg_proc", "function", _PROC_COLUMNS, "code", "code", "code"),
    3079: _plain("pg_extension", "extension", "ext", _CODE, namespace=False),
    3466: _plain("pg_event_trigger", "event_trigger", "evt", _CODE, namespace=False),
    2617: _plain("pg_operator", "operator", "opr", _CODE),
    2616: _plain("pg_opclass", "opclass", "opc", _CODE),
    2612: _plain("pg_language", "language", "lan", _CODE, namespace=False),
    1417: _plain("pg_foreign_server", "foreign_server", "srv", _CODE, namespace=False),
    2328: _plain("pg_foreign_data_wrapper", "fdw", "fdw", _CODE, namespace=False),
    3456: _plain("pg_collation", "collation", "coll", "none"),
    3600: _plain("pg_ts_dict", "tsdictionary", "dict", "none"),
    3602: _plain("pg_ts_config", "tsconfiguration", "cfg", "none"),
    6104: _plain("pg_publication", "publication", "pub", "other", namespace=False),
    2605: Kind("pg_cast", "cast", _CAST_COLUMNS, *_CODE.split()),
    PUBLISHED_TABLE: Kind(
        "pg_publication_rel", "publication", "'(its publication)' AS name, prrelid AS relation", "other"
    ),
    PUBLISHED_SCHEMA: Kind(
        "pg_publication_namespace", "publication", "'(its publication)' AS name, pnnspid AS namespace", "other"
    ),
    DEFAULT_ACL: Kind(
        "pg_default_acl",
        "default_privileges",
        "'(default privileges)' AS name, defaclnamespace AS namespace",
        *["privileges"] * 3,
    ),
    # These say how objects belong together, and describe none themselves.
    INDEX: Kind("pg_index", "", _INDEX_COLUMNS, oid="indexrelid"),
    INHERITS: Kind("pg_inherits", "", "inhseqno", oid="inhrelid", sub="inhparent::@int8"),
    DEPEND: Kind("pg_depend", "", _DEPEND_COLUMNS, oid="objid", sub="objsubid"),
}

# A role may be unable to read these, so only their counters are: the object, and the harm of an insert, an update and a
# delete. A row with no harm comes and goes with an object that is read.
UNREAD = {
    1260: ("role", "privileges", "privileges", "privileges"),
    1261: ("role", "privileges", "privileges", "privileges"),
    2964: ("role", "privileges", "privileges", "privileges"),
    6243: ("privilege", "privileges", "privileges", "privileges"),
    1418: ("user_mapping", "privileges", "privileges", "privileges"),
    1262: ("database", "other", "other", "other"),
    1213: ("tablespace", "other", "other", "other"),
    6100: ("subscription", "code", "code", "code"),
    3118: ("foreign_table", "none", "code", "none"),
    3603: ("tsconfiguration", "none", "other", "none"),
}


def oid_array(catalogs: set[int]) -> str:
    return f"'{{{','.join(map(str, sorted(catalogs)))}}}'::pg_catalog.oid[]"


# Every COMMIT reads these counters, so it leaves out the catalogs that never change alone to any harm.
WATCHED_OIDS = oid_array({*KINDS, *UNREAD, *LARGE_OBJECTS} - {DEFAULT, INDEX, DEPEND})


def mine(xid: str) -> str:
    """SQL that is true where this transaction, or a subtransaction of it, wrote a row that it can see.

    Such a row's xid is in progress, or has started since the snapshot. A frozen row keeps an xid that may lie anywhere
    once the counter has wrapped, hence the bound on how far ahead one of ours can be.
    """
    top = "@pg_current_xact_id_if_assigned()::@text::@int8"
    ahead = f"(({xid}::@text::@int8 - {top}) OPERATOR(@&) 4294967295)"
    full = f"({top} + {ahead})::@text::@xid8"
    return f"""CASE WHEN @age({xid}) > 0 THEN false
        WHEN {full} < @pg_snapshot_xmax(@pg_current_snapshot()) THEN @pg_xact_status({full}) = 'in progress'
        ELSE {ahead} < 1000000 END"""
