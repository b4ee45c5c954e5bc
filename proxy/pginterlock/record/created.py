"""What a transaction's code created: tables and other objects that neither its statements nor the WAL name.

The proxy reports DDL that code runs only where it changes what was there. New objects are found afterwards, by the
transaction ids on their rows in the catalogs.
"""

from typing import Any

from pginterlock.record.source import Connection

LISTED = 50

# A row of pg_depend is written with its object, and outlives ALTER. Schemas and enum labels have none. What came with
# another new object, such as its row type or an index, is left out.
_SINCE = """
WITH since (top) AS MATERIALIZED (SELECT age(%(xid)s::text::xid)),
new AS MATERIALIZED (
    SELECT classid, objid, max(age(xmin)) AS age FROM pg_depend
    WHERE age(xmin) BETWEEN 0 AND (TABLE since) AND objsubid = 0 AND objid >= 16384
      AND classid = ANY ('{pg_class,pg_type,pg_collation,pg_statistic_ext}'::regclass[])
    GROUP BY 1, 2
), named (name, schema, age) AS (
    SELECT o.type || ' ' || o.identity, o.schema, age FROM new n, pg_identify_object(classid, objid, 0) o
    WHERE NOT EXISTS (
        SELECT FROM pg_depend d WHERE (d.classid, d.objid) = (n.classid, n.objid) AND CASE d.deptype
            WHEN 'i' THEN d.refobjid <> n.objid  -- a partitioned table's key columns depend on the table itself
            WHEN 'a' THEN o.type <> 'table' AND (d.refclassid, d.refobjid) IN (SELECT classid, objid FROM new) END)
    UNION ALL
    SELECT format('schema %%I', nspname), nspname, age(xmin) FROM pg_namespace WHERE oid >= 16384
    UNION ALL
    SELECT format('label %%L of type %%s', enumlabel, enumtypid::regtype), '', age(xmin) FROM pg_enum
    WHERE enumtypid NOT IN (SELECT objid FROM new)
)
SELECT name, age = top FROM named, since
WHERE schema NOT LIKE 'pg\\_%%' AND (age = top OR %(later)s AND age BETWEEN 0 AND top) ORDER BY age DESC, name
"""


def ran_code(commit: dict[str, Any]) -> bool:
    """`commit` is a `commit` entry's body. It lists a SELECT only if that was more than a plain read."""
    return _has(commit, "do", "call", "select")


def _has(commit: dict[str, Any], *kinds: str) -> bool:
    return any(statement.get("kind") in kinds for statement in commit.get("statements", ()))


def find(connection: Connection, commit: dict[str, Any], xid: int) -> list[str]:
    """One line for each object that is still there.

    An EXCEPTION block or a savepoint writes under a later id, which Postgres does not trace to its transaction. So
    where there may have been one, whatever is newer is listed too, as in doubt.
    """
    later = _has(commit, "do", "call", "savepoint")
    found = connection.execute(_SINCE, {"xid": str(xid), "later": later}).fetchall()
    lines = [
        f"{name}, which it {'created' if certain else 'or a later transaction created'}" for name, certain in found
    ]
    return lines[:LISTED] + [f"{len(lines) - LISTED:,} more new objects"] * (len(lines) > LISTED)
