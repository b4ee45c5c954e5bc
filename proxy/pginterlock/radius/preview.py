"""A few of the rows that a statement will change, before and after. Sensitive values never leave the backend."""

from collections.abc import Callable
from contextlib import suppress

from pginterlock.radius.backend import Bound, ProbeError
from pginterlock.radius.evidence import MASK, Preview
from pginterlock.radius.prober import Prober, volatile_call
from pginterlock.radius.quoting import quoted
from pginterlock.sql import lineage, probes
from pginterlock.sql.catalog import Catalog, Relation
from pginterlock.sql.facts import Name, Statement

ROWS = 10
COLUMNS = 60  # the first so many, and those that are set
VALUE_LENGTH = 200  # characters; a longer value ends in an ellipsis

IsSensitive = Callable[[Name, str | None], bool]


async def previews(
    prober: Prober, statement: Statement, bound: Bound, catalog: Catalog, is_sensitive: IsSensitive
) -> list[Preview]:
    found = []
    secrets = _Secrets(catalog, is_sensitive)
    for target in probes.targets(statement.text) if statement.facts.writes else ():
        relation = catalog.named.get(target.table)
        if relation is None or target.operation == "insert" or secrets.covers(relation.name, None):
            continue
        if not volatile_call(target.functions, statement.facts, catalog):
            with suppress(ProbeError):
                bound = await prober.typed(statement, bound)
                if preview := await _preview(prober, statement, bound, target, relation, secrets):
                    found.append(preview)
    return found


class _Secrets:
    def __init__(self, catalog: Catalog, is_sensitive: IsSensitive) -> None:
        self.catalog = catalog
        self._is_sensitive = is_sensitive
        self._relations = {relation.name: relation for relation in catalog.relations.values()}

    def covers(self, table: Name, column: str | None) -> bool:
        """A table shares its rows with its partitions, parents and children, and so its secrets."""
        relatives = self._relations[table].relatives if table in self._relations else ()
        return any(self._is_sensitive(name, None) or self._is_sensitive(name, column) for name in (table, *relatives))

    def in_reach(self) -> bool:
        return any(self.covers(name, each.name) for name, table in self._relations.items() for each in table.columns)

    def columns_of(self, relation: Relation) -> set[str]:
        names = [column.name for column in relation.columns]
        hidden = {name for name in names if self.covers(relation.name, name)}
        if relation.kind == "v" and self.in_reach():
            traced = lineage.trace(f"SELECT * FROM {quoted(relation.name)}", self._naming(relation))
            if not traced.complete or traced.outputs is None or len(traced.outputs) != len(names):
                return set(names)
            computed_from_secret = any(self.covers(*source) for source in traced.used)
            for name, source in zip(names, traced.outputs, strict=True):
                if computed_from_secret if source is None else self.covers(*source):
                    hidden.add(name)
        return hidden

    def used_by(self, statement: Statement) -> bool:
        """Whether a new value could be made from a secret, as in `SET note = password_hash`."""
        if not self.in_reach():
            return False
        traced = lineage.trace(statement.text, self.catalog)
        return not traced.complete or any(self.covers(*source) for source in traced.used)

    def _naming(self, relation: Relation) -> Catalog:
        return Catalog({relation.name: relation}, self.catalog.relations, self.catalog.functions)


async def _preview(
    prober: Prober, statement: Statement, bound: Bound, target: probes.Target, relation: Relation, secrets: _Secrets
) -> Preview | None:
    assigned = {column for write in statement.facts.writes for column in write.set_columns}
    columns = [each.name for index, each in enumerate(relation.columns) if index < COLUMNS or each.name in assigned]
    hidden = secrets.columns_of(relation)
    shown = [name for name in columns if name not in hidden]
    if not shown:
        return None

    def lay_out(values: dict[str, str | None]) -> list[str | None]:
        return [MASK if name in hidden else values[name] for name in columns]

    if target.operation == "update" and not volatile_call(target.set_functions, statement.facts, secrets.catalog):
        with suppress(ProbeError):
            if built := target.preview(shown, ROWS):
                sql, changed = built
                safe = [] if secrets.used_by(statement) else [name for name in changed if name not in hidden]
                picked = [*range(len(shown)), *(len(shown) + changed.index(name) for name in safe)]
                rows = await _sample(prober, sql, bound, len(shown) + len(changed), picked)
                before = [dict(zip(shown, row, strict=False)) for row in rows]
                after = [
                    {**old, **dict.fromkeys(changed, MASK), **dict(zip(safe, row[len(shown) :], strict=True))}
                    for old, row in zip(before, rows, strict=True)
                ]
                return (
                    Preview(str(relation.name), columns, list(map(lay_out, before)), list(map(lay_out, after)))
                    if rows
                    else None
                )
    if (plain := target.rows(shown)) is None:
        return None
    rows = await _sample(prober, plain, bound, len(shown), list(range(len(shown))))
    return (
        Preview(str(relation.name), columns, [lay_out(dict(zip(shown, row, strict=True))) for row in rows])
        if rows
        else None
    )


async def _sample(prober: Prober, sql: str, bound: Bound, width: int, picked: list[int]) -> list[list[str | None]]:
    cells = ", ".join(f"pg_catalog.left(c{index}::pg_catalog.text, {VALUE_LENGTH + 1})" for index in picked)
    names = ", ".join(f"c{index}" for index in range(width))
    rows = await prober.rows(f"SELECT {cells} FROM ({sql}\n) interlock_rows({names}) LIMIT {ROWS}", bound, share=0.5)
    return [[cell[:VALUE_LENGTH] + "…" if cell and len(cell) > VALUE_LENGTH else cell for cell in row] for row in rows]
