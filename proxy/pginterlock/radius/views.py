"""What a write to a view touches underneath."""

from dataclasses import replace

from pginterlock.radius.quoting import quoted
from pginterlock.sql import lineage
from pginterlock.sql.catalog import Catalog, Relation


def tables_under(view: Relation, catalog: Catalog) -> list[Relation]:
    """What a view reads, through any views between."""
    reached, seen = [view], {view.oid}
    for relation in reached:
        if relation.kind == "v":
            new = set(relation.reads.values()) - seen
            seen |= new
            reached += [catalog.relations[oid] for oid in sorted(new)]
    return reached[1:]


def trace_view(view: Relation, catalog: Catalog) -> lineage.Lineage:
    return lineage.trace(f"SELECT * FROM {quoted(view.name)}", replace(catalog, named={view.name: view}))


def base_columns(view: Relation, table: Relation, catalog: Catalog) -> dict[str, str]:
    """The view's columns that plainly are columns of the table, to their names there."""
    sources = trace_view(view, catalog).outputs or ()
    pairs = zip(view.columns, sources, strict=False)
    return {column.name: source[1] for column, source in pairs if source and source[0] == table.name}


def assigned_in(table: Relation, named: Relation | None, columns: frozenset[str], catalog: Catalog) -> frozenset[str]:
    """The table's own names for columns that are set through `named`. They matter only where a key may cascade."""
    if named is None or named.kind != "v" or not (columns and table.referenced_by):
        return columns
    names = base_columns(named, table, catalog)
    return frozenset(names.get(column, column) for column in columns)
