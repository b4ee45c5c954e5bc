"""Figures that test the reason for a VACUUM, so that a false wraparound emergency is visible as one."""

from pginterlock.radius.backend import ProbeError
from pginterlock.radius.evidence import Premise
from pginterlock.radius.prober import Prober
from pginterlock.radius.quoting import array, qualify
from pginterlock.sql.catalog import Catalog
from pginterlock.sql.facts import Facts

_LIMIT_NAMES = ("autovacuum_freeze_max_age", "autovacuum_multixact_freeze_max_age")
_LIMITS = ", ".join(f"@current_setting('{name}')" for name in _LIMIT_NAMES)

_DATABASE = qualify(f"""
    SELECT datname, @age(datfrozenxid), @mxid_age(datminmxid), {_LIMITS}
    FROM @pg_database WHERE datname = @current_database()
""")
# The oldest of a table, its partitions and their TOAST tables. A partitioned table's own fields hold no age.
_TABLES = qualify(f"""
    WITH RECURSIVE parts(origin, oid) AS (
        SELECT o, o FROM @unnest('{{oids}}'::@oid[]) o
        UNION
        SELECT origin, i.inhrelid FROM parts, @pg_inherits i WHERE i.inhparent = parts.oid
    )
    SELECT origin, @max(@age(s.relfrozenxid)), @max(@mxid_age(s.relminmxid)), {_LIMITS}
    FROM parts, @pg_class c, @pg_class s
    WHERE c.oid = parts.oid AND s.oid = ANY (ARRAY[c.oid, c.reltoastrelid]) AND s.relkind = ANY ('{{{{r,m,t}}}}')
    GROUP BY origin ORDER BY origin
""")


async def premises(prober: Prober, facts: Facts, catalog: Catalog) -> list[Premise]:
    if facts.kind != "vacuum":
        return []
    names = {str(relation.oid): str(relation.name) for relation in catalog.named.values()}
    measures = (
        ("age(relfrozenxid)", "mxid_age(relminmxid)") if facts.tables else ("age(datfrozenxid)", "mxid_age(datminmxid)")
    )
    try:
        rows = await prober.rows(_TABLES.format(oids=array(names)) if facts.tables else _DATABASE)
    except ProbeError:
        return []
    return [
        Premise(
            names[subject or ""] if facts.tables else f"database {subject}",
            measure,
            int(age or 0),
            int(limit or 0),
            limit_name,
        )
        for subject, *figures in rows
        for measure, age, limit, limit_name in zip(measures, figures[:2], figures[2:], _LIMIT_NAMES, strict=True)
    ]
