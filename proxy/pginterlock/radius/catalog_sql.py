"""The catalog queries behind `look_up`.

Each row is reached by an index from a subquery, so the cost does not grow with the number of tables. Sets pass through
`unnest((SELECT ...))`, which the planner takes for ten rows: that keeps the estimated cost far below the JIT threshold.
"""

from pginterlock.radius.document import document_sql

SCHEMA_OF_C = "(SELECT n.nspname FROM @pg_namespace n WHERE n.oid = c.relnamespace)"

# The planner cannot turn a fenced subquery into a scan of all of pg_class.
CLASS_OF_W = "LATERAL (SELECT * FROM @pg_class WHERE oid = w.oid OFFSET 0) c"

_WRITTEN_SCHEMA = """
    CASE WHEN w.schema = 'pg_temp' THEN @pg_my_temp_schema()
         ELSE (SELECT n.oid FROM @pg_namespace n WHERE n.nspname = w.schema) END
"""


def _written(schemas: str, names: str) -> str:
    return f"""
        ROWS FROM (@unnest((SELECT {schemas}::@name[])), @unnest((SELECT {names}::@name[])))
        WITH ORDINALITY w(schema, name, position)
    """


def keys_to(relation: str) -> str:
    """The foreign keys that point at a relation. pg_constraint has no index for that, but their triggers do."""
    return f"""
        (SELECT * FROM @pg_constraint k
         WHERE k.oid = ANY (ARRAY(SELECT t.tgconstraint FROM @pg_trigger t WHERE t.tgrelid = {relation}))
           AND k.confrelid = {relation} OFFSET 0) k
    """


_ACTS = "(k.confdeltype = ANY ('{c,n,d}') OR k.confupdtype = ANY ('{c,n,d}'))"

_RUNS_CODE = """
    (c.relhastriggers AND EXISTS (
        SELECT FROM @pg_trigger t WHERE t.tgrelid = c.oid AND NOT t.tgisinternal AND t.tgenabled <> 'D' OFFSET 0))
"""

# Of the pg_proc row `p`. Language 14 is SQL, and 2279 and 3838 are the types of triggers. 1255 is pg_proc.
# CALL is given a procedure's OUT arguments too. WITHIN GROUP gives an aggregate more than its parentheses hold.
_FUNCTION = """
    @json_build_object(
        'oid', p.oid, 'schema', (SELECT n.nspname FROM @pg_namespace n WHERE n.oid = p.pronamespace), 'name', p.proname,
        'volatility', p.provolatile, 'language', p.prolang, 'types', p.proargtypes::@text,
        'arguments', COALESCE(CASE WHEN p.prokind = 'p' THEN @cardinality(p.proallargtypes) END, p.pronargs),
        'optional', CASE WHEN p.prokind = 'a' THEN p.pronargs ELSE p.pronargdefaults END,
        'variadic', p.provariadic <> 0::@oid,
        'extension', CASE WHEN p.oid >= 16384::@oid THEN (
            SELECT (SELECT e.extname FROM @pg_extension e WHERE e.oid = d.refobjid)
            FROM (SELECT * FROM @pg_depend WHERE classid = 1255::@oid AND objid = p.oid OFFSET 0) d
            WHERE d.deptype = 'e' LIMIT 1) END,
        'size', CASE WHEN p.oid >= 16384::@oid AND p.prorettype <> ALL ('{2279,3838}'::@oid[]) AND (
            p.prolang = 14::@oid OR (SELECT l.lanname FROM @pg_language l WHERE l.oid = p.prolang) = 'plpgsql')
            THEN @length(p.prosrc) END)
"""

# to_regclass() takes no lock, but raises for a schema that the role may not use: it gets bare names only.
# A function's language is 12 for `internal` and 13 for C.
RELATIONS = document_sql(f"""
    WITH RECURSIVE named AS MATERIALIZED (
        SELECT ARRAY(
            SELECT CASE WHEN w.name = '' THEN NULL
                        WHEN w.schema = '' THEN @to_regclass(@quote_ident(w.name))::@oid
                        ELSE (SELECT c.oid FROM @pg_class c
                              WHERE c.relname = w.name AND c.relnamespace = {_WRITTEN_SCHEMA}) END
            FROM {_written("$1", "$2")}) AS oids
    ), reached(oid) AS (
        SELECT @unnest(@array_cat((SELECT oids FROM named), $3::@oid[]))
        UNION (
            WITH latest AS (SELECT oid FROM reached)
            SELECT k.conrelid FROM @unnest(ARRAY(SELECT oid FROM latest)) r(oid), LATERAL {keys_to("r.oid")}
            WHERE {_ACTS})
    )
    SELECT @json_build_object(
        'named', (SELECT oids FROM named),
        'relations', ARRAY(
            SELECT @json_build_object(
                'oid', c.oid, 'schema', {SCHEMA_OF_C}, 'name', c.relname, 'kind', c.relkind,
                'persistence', c.relpersistence, 'rows', c.reltuples::@int8,
                'indexed', CASE WHEN c.relkind = ANY ('{{i,I}}') THEN (
                    SELECT (SELECT relname FROM @pg_class WHERE oid = i.indrelid)
                    FROM @pg_index i WHERE i.indexrelid = c.oid) END,
                'rules', c.relhasrules, 'triggers', {_RUNS_CODE},
                'related', c.relhassubclass OR EXISTS (SELECT FROM @pg_inherits i WHERE i.inhrelid = c.oid OFFSET 0),
                'columns', ARRAY(
                    SELECT @json_build_array(a.attnum, a.attname, @format_type(a.atttypid, a.atttypmod), a.atttypid)
                    FROM @pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0::@int2 AND NOT a.attisdropped),
                'generated', ARRAY(
                    SELECT @json_build_array(a.attnum, (
                        SELECT d.adbin::@text FROM @pg_attrdef d WHERE d.adrelid = c.oid AND d.adnum = a.attnum))
                    FROM @pg_attribute a WHERE a.attrelid = c.oid AND a.attgenerated <> '' AND NOT a.attisdropped),
                'unique', ARRAY(
                    SELECT @json_build_array(i.indkey::@int2[], i.indnkeyatts) FROM @pg_index i
                    WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indimmediate
                      AND i.indpred IS NULL AND i.indexprs IS NULL),
                'keys', ARRAY(
                    SELECT @json_build_array(k.conrelid, k.conkey, k.confkey, k.confdeltype, k.confupdtype, k.conpfeqop)
                    FROM {keys_to("c.oid")} WHERE c.relhastriggers AND {_ACTS}))
            FROM @unnest(ARRAY(SELECT oid FROM reached)) w(oid), {CLASS_OF_W}),
        'functions', ARRAY(
            SELECT @json_build_array(w.position, {_FUNCTION})
            FROM {_written("$4", "$5")},
                LATERAL (SELECT * FROM @pg_proc WHERE proname = w.name OFFSET 0) p
            WHERE CASE WHEN w.schema = '' THEN @pg_function_is_visible(p.oid)
                       ELSE p.pronamespace = {_WRITTEN_SCHEMA} END))
""")

# pg_depend leaves out what is built in, pg_authid and pg_terminate_backend() alike, so the stored tree is searched.
# pg_get_viewdef() runs a query of its own with a bare `=` on oid (607) and name (93), which the agent could shadow.
# It also locks the view's tables. Reading a view does too, but reading a materialized view must not wait for them.
RULES = document_sql(f"""
    SELECT @json_agg(@json_build_object(
        'oid', r.ev_class, 'selects', r.ev_type = '1',
        'definition', CASE
            WHEN r.ev_type <> '1' OR NOT (@pg_operator_is_visible(607) AND @pg_operator_is_visible(93)) THEN NULL
            WHEN c.relkind = 'v' THEN @pg_get_viewdef(c.oid)
            WHEN NOT EXISTS (
                SELECT FROM @pg_lock_status() l
                WHERE l.relation = ANY (tree.tables) AND l.mode = 'AccessExclusiveLock'
                  AND l.pid <> @pg_backend_pid()) THEN @pg_get_viewdef(c.oid) END,
        'reads', ARRAY(
            SELECT @json_build_array(t, @pg_table_is_visible(t)) FROM @unnest(tree.tables) t WHERE t <> r.ev_class),
        'functions', ARRAY(
            SELECT {_FUNCTION}
            FROM @pg_proc p WHERE p.oid = ANY (ARRAY(
                SELECT m[2]::@oid
                FROM @regexp_matches(r.ev_action::@text, ' :(funcid|opfuncid|aggfnoid|winfnoid) ([0-9]+)', 'g') m
                WHERE m[1] <> 'opfuncid' OR m[2]::@oid >= 16384::@oid)))))
    FROM @unnest((SELECT $1::@oid[])) w(oid), {CLASS_OF_W},
        LATERAL (SELECT * FROM @pg_rewrite WHERE ev_class = w.oid OFFSET 0) r,
        LATERAL (SELECT ARRAY(
            SELECT DISTINCT m[1]::@oid FROM @regexp_matches(r.ev_action::@text, ' :relid ([0-9]+)', 'g') m
        ) OFFSET 0) tree(tables)
""")

# Each relation's ancestors, itself and its descendants. A partition's copies of its parent's keys are not its own.
# A partitioned table depends internally on each column of its key, those inside expressions too. 1259 is pg_class.
FAMILY = document_sql(f"""
    WITH RECURSIVE up(origin, oid) AS (
        SELECT o, o FROM @unnest((SELECT $1::@oid[])) o
        UNION
        SELECT origin, @unnest(ARRAY(SELECT i.inhparent FROM @pg_inherits i WHERE i.inhrelid = up.oid)) FROM up
    ), down(origin, oid) AS (
        SELECT o, o FROM @unnest((SELECT $1::@oid[])) o
        UNION
        SELECT origin, @unnest(ARRAY(SELECT i.inhrelid FROM @pg_inherits i WHERE i.inhparent = down.oid)) FROM down
    ), family AS (
        SELECT @array_agg(origin) origins, @array_agg(oid) oids, @array_agg(above) aboves
        FROM (SELECT *, true FROM up WHERE oid <> origin UNION ALL SELECT *, false FROM down) f(origin, oid, above)
    )
    SELECT @json_agg(@json_build_object(
        'origin', w.origin, 'oid', c.oid, 'above', w.above, 'schema', {SCHEMA_OF_C}, 'name', c.relname,
        'kind', c.relkind, 'partition', c.relispartition, 'rows', c.reltuples::@int8, 'triggers', {_RUNS_CODE},
        'parent', (SELECT i.inhparent FROM @pg_inherits i WHERE i.inhrelid = c.oid ORDER BY i.inhseqno LIMIT 1),
        'partition_key', CASE WHEN c.relkind = 'p' THEN ARRAY(
            SELECT (SELECT a.attname FROM @pg_attribute a WHERE a.attrelid = c.oid AND a.attnum = d.objsubid)
            FROM (SELECT * FROM @pg_depend WHERE classid = 1259::@oid AND objid = c.oid OFFSET 0) d
            WHERE d.deptype = 'i' AND d.refobjid = c.oid) END,
        'own_keys', c.relhastriggers AND EXISTS (SELECT FROM {keys_to("c.oid")} WHERE k.conparentid = 0::@oid)))
    FROM family, ROWS FROM (@unnest(origins), @unnest(oids), @unnest(aboves)) w(origin, oid, above), {CLASS_OF_W}
""")

# pg_get_function_sqlbody() locks the body's tables, as a call does. 2278 is void.
DEFINITIONS = document_sql("""
    SELECT @json_agg(@json_build_object(
        'oid', p.oid,
        'language', CASE WHEN p.prosqlbody IS NOT NULL THEN 'atomic'
                         WHEN p.prolang = 14::@oid THEN 'sql' ELSE 'plpgsql' END,
        'text', CASE WHEN p.prosqlbody IS NULL THEN p.prosrc ELSE @pg_get_function_sqlbody(p.oid) END,
        'names', p.proargnames, 'modes', p.proargmodes, 'types', COALESCE(p.proallargtypes, p.proargtypes::@oid[]),
        'result', CASE WHEN p.proretset THEN 'set' WHEN p.prorettype = 2278::@oid THEN 'nothing' ELSE 'value' END,
        'settings', p.proconfig, 'definer', CASE WHEN p.prosecdef THEN p.proowner END,
        'session_path', @current_setting('search_path')))
    FROM @unnest((SELECT $1::@oid[])) w(oid), LATERAL (SELECT * FROM @pg_proc WHERE oid = w.oid OFFSET 0) p
""")

# The schemas of the search_path $2 in which Postgres looks for the role $1, or for the current one if that is NULL.
USABLE_SCHEMAS = document_sql("""
    SELECT @json_agg(s.name ORDER BY w.position)
    FROM @unnest((SELECT $2::@name[])) WITH ORDINALITY w(name, position),
        LATERAL (SELECT CASE WHEN w.name <> '$user' THEN w.name
                             ELSE COALESCE(@pg_get_userbyid($1::@oid), CURRENT_USER) END) s(name)
    WHERE s.name = 'pg_temp' OR (
        SELECT COALESCE(@has_schema_privilege($1::@oid, n.oid, 'USAGE'), @has_schema_privilege(n.oid, 'USAGE'))
        FROM @pg_namespace n WHERE n.nspname = s.name)
""")

TEXTUAL_TYPES = document_sql("""
    SELECT @json_agg(t.oid) FROM @pg_type t WHERE t.oid = ANY ($1::@oid[]) AND t.typcategory = 'S'
      AND (SELECT p.prosrc FROM @pg_proc p WHERE p.oid = t.typsend) = ANY ('{textsend,varcharsend,bpcharsend}')
""")

OPERATOR_SCHEMAS = document_sql("""
    SELECT @json_agg(@json_build_array(o.oid, (SELECT n.nspname FROM @pg_namespace n WHERE n.oid = o.oprnamespace)))
    FROM @pg_operator o WHERE o.oid = ANY ($1::@oid[])
""")

REFERRING_TABLES = document_sql(f"""
    SELECT @json_agg(k.conrelid) FROM @unnest((SELECT $1::@oid[])) w(oid), LATERAL {keys_to("w.oid")}
""")

SCHEMA_TABLES = document_sql(f"""
    SELECT @json_agg(c.oid) FROM @pg_class c
    WHERE c.relkind = ANY ('{{r,p,m}}') AND {SCHEMA_OF_C} = ANY ($1::@name[])
""")
