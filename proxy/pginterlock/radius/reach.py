"""One query that follows foreign keys from a set of rows, and counts what it reaches.

It recurses over row addresses, so cycles end and a row that two paths delete counts once. A row that two keys set to
NULL is updated twice, so each updating key counts by itself.
"""

from collections.abc import Mapping

from pginterlock.radius import catalog_sql
from pginterlock.radius.backend import Queries, Row
from pginterlock.radius.cascade import Change, consequences
from pginterlock.radius.catalog import FIRST_USER_OID, ComparedKey
from pginterlock.radius.document import ask_document
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.quoting import array, qualify, quoted
from pginterlock.radius.totals import own_rows
from pginterlock.radius.views import base_columns
from pginterlock.sql.catalog import Catalog, ForeignKey, Relation
from pginterlock.sql.probes import Target
from pginterlock.sql.tree import quote

_Steps = list[tuple[Change, ForeignKey, Change]]

# The recursive reference may appear once only, so an inner WITH hands it to each key. The last branch names the
# nodes whose tables have row security.
_REACH = qualify("""
    WITH RECURSIVE interlock_reached(node, rel, tid) AS (
        SELECT 0, rel, tid FROM ({seed}) interlock_seed(rel, tid)
        UNION (WITH interlock_last AS MATERIALIZED (SELECT * FROM interlock_reached) {steps})
    )
    SELECT node, @count(*) FROM (
        SELECT node FROM interlock_reached WHERE node <> 0 LIMIT {limit}) interlock_rows GROUP BY node
    UNION ALL
    SELECT node::@int4, NULL FROM @unnest('{oids}'::@oid[]) WITH ORDINALITY t(oid, node) WHERE @row_security_active(oid)
""")
_STEP = qualify("""
    SELECT {node}, c.tableoid, c.ctid FROM {child} c WHERE EXISTS (
        SELECT FROM interlock_last l, {parent} p
        WHERE l.node = ANY ('{causes}'::@int4[]) AND p.ctid = l.tid AND p.tableoid = l.rel AND {match}){fresh}
""")
_BY_KEY = qualify("SELECT tableoid, ctid FROM {table} WHERE ({key}) = ANY ({rows})")
_NOT_DELETED_DIRECTLY = qualify("""
    AND NOT EXISTS (SELECT FROM ({seed}) s(rel, tid) WHERE s.tid = c.ctid AND s.rel = c.tableoid)
""")


def seed(target: Target, named: Relation, change: Change, catalog: Catalog) -> str | None:
    """A query for the addresses of the rows that the statement changes directly. A view's are found by their keys."""
    if named is change.relation:
        return target.rows(["tableoid", "ctid"])
    shown = {column: alias for alias, column in base_columns(named, change.relation, catalog).items()}
    queries = []
    for key in dict.fromkeys(key.referenced for key, _ in consequences(change, catalog)):
        if not shown.keys() >= set(key) or (rows := target.rows([shown[column] for column in key])) is None:
            return None
        queries.append(_BY_KEY.format(table=quoted(change.relation.name), key=", ".join(map(quote, key)), rows=rows))
    return " UNION ".join(queries)


async def operator_schemas(backend: Queries, steps: _Steps) -> dict[int, str]:
    keys = [key for _, key, _ in steps if isinstance(key, ComparedKey)]
    custom = {operator for key in keys for operator in key.operators if operator >= FIRST_USER_OID}
    found = await ask_document(backend, catalog_sql.OPERATOR_SCHEMAS, array(custom)) if custom else []
    return {int(oid): schema for oid, schema in found}


class Reach:
    """Node 0 is the statement's own change. Each further node is a table's deletes, or its updates by one key."""

    def __init__(self, start: Change, steps: _Steps, schemas: Mapping[int, str]) -> None:
        self._start = start
        self._schemas = schemas
        self._steps: list[tuple[Change, ForeignKey, int]] = []
        self._nodes: list[tuple[Change, str | None]] = [(start, None)]
        numbers: dict[object, int] = {}
        for cause, key, effect in steps:
            identity = effect if effect.operation == "delete" else (cause, key)
            if identity not in numbers:
                numbers[identity] = len(self._nodes)
                self._nodes.append((effect, cause.table))
            self._steps.append((cause, key, numbers[identity]))

    def sql(self, seed: str, limit: int) -> str:
        return _REACH.format(
            seed=seed,
            steps=" UNION ALL ".join(self._step(*step, seed) for step in self._steps),
            limit=limit,
            oids=array(change.relation.oid for change, _ in self._nodes[1:]),
        )

    def _step(self, cause: Change, key: ForeignKey, node: int, seed: str) -> str:
        effect = self._nodes[node][0]
        operators = key.operators if isinstance(key, ComparedKey) else (0,) * len(key.columns)
        match = " AND ".join(
            f"p.{quote(theirs)} OPERATOR({quote(self._schemas.get(oid, 'pg_catalog'))}.=) c.{quote(own)}"
            for theirs, own, oid in zip(key.referenced, key.columns, operators, strict=True)
        )
        returns = effect == self._start and effect.operation == "delete"
        return _STEP.format(
            node=node,
            child=own_rows(effect.relation),
            parent=quoted(cause.relation.name),
            causes=array(number for number, (change, _) in enumerate(self._nodes) if change == cause),
            match=match,
            fresh=" " + _NOT_DELETED_DIRECTLY.format(seed=seed) if returns else "",
        )

    def seen(self, rows: list[Row]) -> int:
        return sum(int(number) for _, number in rows if number is not None)

    def counts(self, rows: list[Row]) -> list[RowCount]:
        """Keys ignore row security and this query cannot: a table that has it is unknown, with all that follows."""
        numbers = {int(node or 0): int(number) for node, number in rows if number is not None}
        hidden = [int(node or 0) for node, number in rows if number is None]
        for node in hidden:
            hidden += {after for cause, _, after in self._steps if cause == self._nodes[node][0]} - set(hidden)
        return [
            RowCount(
                change.table, change.operation, None if node in hidden else numbers.get(node, 0), "counted", via=via
            )
            for node, (change, via) in enumerate(self._nodes)
            if node
        ]
