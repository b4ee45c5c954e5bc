"""Statements that act on every row of a table: TRUNCATE, DROP and rewrites."""

from pginterlock.radius import catalog_sql
from pginterlock.radius.backend import Queries
from pginterlock.radius.cascade import reported_name
from pginterlock.radius.catalog import look_up
from pginterlock.radius.document import ask_document
from pginterlock.radius.estimate import merged
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.prober import Prober
from pginterlock.radius.quoting import array
from pginterlock.radius.totals import total
from pginterlock.sql.catalog import Catalog, Relation
from pginterlock.sql.facts import Alteration, Facts

_STORED = ("r", "p", "m", "f")


async def whole_tables(prober: Prober, facts: Facts, catalog: Catalog) -> list[RowCount]:
    counts = []
    for relation, operation in await affected_tables(prober.backend, facts, catalog):
        size = await total(prober, relation)
        note = "not counted, and the table has no usable statistics" if size.rows is None else None
        counts.append(RowCount(reported_name(relation), operation, size.rows, size.basis, note=note))
    return merged(counts)


async def affected_tables(backend: Queries, facts: Facts, catalog: Catalog) -> list[tuple[Relation, str]]:
    """Each table that is emptied, dropped, rewritten or loses a column, with that operation."""
    oids: dict[str, set[int]] = {}
    for alteration in facts.alterations:
        if (operation := _operation(alteration)) and (start := await _altered(backend, alteration, catalog)):
            oids.setdefault(operation, set()).update(start)
    oids = {operation: await _with_children(backend, start) for operation, start in oids.items()}
    if truncates := [each for each in facts.writes if each.operation == "truncate" and each.table in catalog.named]:
        start = await _with_children(backend, {catalog.named[each.table].oid for each in truncates if not each.only})
        start |= {catalog.named[each.table].oid for each in truncates if each.only}
        oids["truncate"] = await _with_referrers(backend, start) if truncates[0].cascade else start
    if facts.kind == "cluster" or (facts.kind == "vacuum" and "full" in facts.hazards):
        oids["rewrite"] = {relation.oid for relation in catalog.named.values()}

    relations = dict(catalog.relations)
    if missing := {oid for each in oids.values() for oid in each} - relations.keys():
        relations.update((await look_up(backend, (), (), oids=missing)).relations)
    return [
        (relations[oid], operation)
        for operation, each in oids.items()
        for oid in sorted(each)
        if oid in relations and relations[oid].kind in _STORED and not relations[oid].temporary
    ]


def _operation(alteration: Alteration) -> str | None:
    if alteration.action == "drop":
        return "drop"
    if alteration.action == "drop_column":
        return "alter"
    return "rewrite" if alteration.harm == "rewrites" else None


async def _altered(backend: Queries, alteration: Alteration, catalog: Catalog) -> set[int]:
    if alteration.object == "schema" and alteration.cascade and alteration.name:
        return set(map(int, await ask_document(backend, catalog_sql.SCHEMA_TABLES, array([alteration.name]))))
    relation = catalog.named.get(alteration.relation) if alteration.relation else None
    if relation is None or (alteration.action == "drop" and not alteration.object.endswith(("table", "view"))):
        return set()  # dropping a trigger or a policy names its table too
    return {relation.oid}


async def _with_children(backend: Queries, oids: set[int]) -> set[int]:
    """These tables and those that inherit from them. A partition is left to the table above it, if that is here."""
    family = await ask_document(backend, catalog_sql.FAMILY, array(oids))
    below = [member for member in family if not member["above"] and member["oid"] != member["origin"]]
    return (oids | {int(member["oid"]) for member in below}) - {int(each["oid"]) for each in below if each["partition"]}


async def _with_referrers(backend: Queries, oids: set[int]) -> set[int]:
    """TRUNCATE ... CASCADE follows every foreign key, whatever its ON DELETE says."""
    reached, new = set(oids), oids
    while new:
        family = await ask_document(backend, catalog_sql.FAMILY, array(new))
        keyed = {int(each["oid"]) for each in family if each["partition"] and each["own_keys"] and not each["above"]}
        new = set(map(int, await ask_document(backend, catalog_sql.REFERRING_TABLES, array(new | keyed)))) - reached
        reached |= new
    return reached
