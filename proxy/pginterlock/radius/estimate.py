"""How many rows a statement will change, by the planner's guess or by a bound that needs no plan."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from pginterlock.radius.backend import NO_VALUES, Bound, ProbeError, Queries
from pginterlock.radius.cascade import Change, consequences, steps
from pginterlock.radius.catalog import look_up
from pginterlock.radius.evidence import RowCount
from pginterlock.radius.share import Size, look_sql, size_from
from pginterlock.radius.views import assigned_in, tables_under
from pginterlock.sql import probes
from pginterlock.sql.catalog import Catalog, Relation
from pginterlock.sql.facts import Facts, Name, Statement
from pginterlock.sql.off_loop import off_loop

# Only VERBOSE names a table's schema.
_EXPLAIN = "EXPLAIN (FORMAT JSON, VERBOSE) "
# Bad data, a missing schema or object, no privilege, a feature or view that does not allow it.
_OWN_FAULTS = ("22", "3F", "42", "0A", "55000")
_MOST_ROWS = 2**62  # a cross join's estimate can outgrow the integers of a rule


@dataclass(frozen=True, slots=True)
class Estimate:
    counts: list[RowCount] = field(default_factory=list)  # one per table and operation
    cost: float | None = None  # None: there is no plan
    error: ProbeError | None = None  # the statement itself cannot run
    sizes: dict[str, Size] = field(default_factory=dict)


def bounded(facts: Facts, catalog: Catalog) -> list[RowCount] | None:
    """Upper bounds from the text and the catalog, or None if some write needs a plan. No plan shows triggers."""
    counts = []
    for write in facts.writes:
        relation = catalog.named.get(write.table)
        if relation is None or relation.kind not in ("r", "p"):
            return None
        if relation.temporary:
            continue
        change = Change(relation, write.operation, write.set_columns)
        rows = write.values_rows
        if rows is None and not relation.has_rules:
            values = dict(write.pinned_columns)
            keys = (key for key in relation.unique_keys if key <= values.keys())
            rows = min((min(math.prod(values[column] for column in key), _MOST_ROWS) for key in keys), default=None)
        if rows is None or any(consequences(change, catalog)):
            return None
        counts.append(RowCount(change.table, write.operation, rows, "estimated"))
    return merged(counts) if facts.writes else None


def merged(counts: Iterable[RowCount]) -> list[RowCount]:
    """One count per table and operation. A sum with an unknown part is unknown."""
    sums: dict[tuple[str, str], RowCount] = {}
    for count in counts:
        first = sums.setdefault((count.table, count.operation), count)
        if first is not count:
            sums[count.table, count.operation] = replace(
                first,
                rows=None if first.rows is None or count.rows is None else first.rows + count.rows,
                basis=first.basis if first.basis == count.basis else "estimated",
                note=count.note if count.rows is None else first.note or count.note,
            )
    return list(sums.values())


async def explain(
    backend: Queries,
    statement: Statement,
    bound: Bound,
    catalog: Catalog,
    *,
    timeout: float,
    sized: Sequence[Relation] = (),
) -> Estimate:
    """`sized`: tables to take a first look at, in the same round trip."""
    text = statement.text
    inner = await off_loop(len(text), probes.plannable, text) if statement.facts.plannable else None
    if inner is None or any(function.acts_when_planned for function in catalog.functions.values()):
        return Estimate()
    questions = [(_EXPLAIN + inner, bound), *((look_sql(table), NO_VALUES) for table in sized)]
    answer, *looks = await backend.probes(questions, timeout=timeout)
    if isinstance(answer, ProbeError):
        return Estimate(error=_own_error(answer, statement.text, inner))
    seen = ((table, look) for table, look in zip(sized, looks, strict=True) if not isinstance(look, ProbeError))
    sizes = {str(table.name): size_from(look.rows[0], table) for table, look in seen}
    try:
        entries = orjson.loads(answer.rows[0][0] or "[]") if answer.rows else []
    except orjson.JSONDecodeError:  # nested too deep to read
        return Estimate()
    # A rule's NOTIFY shows as a bare string.
    plans = [entry["Plan"] for entry in entries if isinstance(entry, dict) and "Plan" in entry]
    nodes = [node for node in _nodes(plans) if node["Node Type"] == "ModifyTable" and node["Schema"] != "pg_temp"]

    names = [Name(node["Schema"], node["Relation Name"]) for node in nodes]
    if not {relation.name for relation in catalog.relations.values()}.issuperset(names):
        # A rule writes to a table that the statement does not name.
        others = await look_up(backend, names, ())
        catalog = replace(catalog, relations={**catalog.relations, **others.relations})
    relations = {relation.name: relation for relation in catalog.relations.values()}

    written = [(relations[name], node) for name, node in zip(names, nodes, strict=True) if name in relations]
    assigned = _assigned(statement.facts, catalog)
    direct = [
        (change, _rows(node))
        for relation, node in written
        for change in _changes(node, relation, statement.facts, assigned.get(relation.oid))
    ]
    counts = [RowCount(change.table, change.operation, rows, "estimated") for change, rows in direct]
    cost = sum(each["Total Cost"] for each in plans)
    return Estimate(merged([*counts, *_fan_out(direct, catalog)]), cost, sizes=sizes)


def _nodes(plans: list[Any]) -> Iterator[Any]:
    waiting = plans[::-1]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += node.get("Plans", [])[::-1]


def _rows(node: Any) -> int:
    """ModifyTable's own figure is what it returns. What it changes is what its Outer child feeds it."""
    fed = sum(child["Plan Rows"] for child in node.get("Plans", []) if child["Parent Relationship"] == "Outer")
    return min(int(fed), _MOST_ROWS)


def _assigned(facts: Facts, catalog: Catalog) -> dict[int, frozenset[str]]:
    """By OID, the columns that the statement sets in each relation that it writes to, also through a view."""
    by_name: dict[Name, set[str]] = defaultdict(set)
    for write in facts.writes:
        by_name[write.table] |= write.set_columns
    assigned: dict[int, frozenset[str]] = defaultdict(frozenset)
    for name, columns in by_name.items():
        if named := catalog.named.get(name):
            for table in (named, *tables_under(named, catalog)):
                assigned[table.oid] |= assigned_in(table, named, frozenset(columns), catalog)
    return assigned


def _changes(node: Any, relation: Relation, facts: Facts, columns: frozenset[str] | None) -> list[Change]:
    operations = [node["Operation"].lower()]
    if operations == ["merge"]:
        own = [write for write in facts.writes if write.table.name == relation.name.name] or facts.writes
        operations = list(dict.fromkeys(write.operation for write in own))
    elif node.get("Conflict Resolution") == "UPDATE":
        operations.append("update")
    if columns is None:  # a rule's own SET list is not known, so it may set anything
        columns = frozenset(column.name for column in relation.columns)
    return [Change(relation, operation, columns if operation == "update" else frozenset()) for operation in operations]


def _fan_out(direct: list[tuple[Change, int]], catalog: Catalog) -> Iterator[RowCount]:
    """A child loses the same share of its rows as its parent. Its count is unknown while either has no statistics."""
    reached: dict[Change, int | None] = defaultdict(int)
    for change, rows in direct:
        reached[change] = (reached[change] or 0) + rows
    for cause, _, effect in steps(list(reached), catalog):
        parents, so_far, size = reached[cause], reached[effect], effect.relation.rows
        share: int | None
        if parents == 0:
            share = 0
        elif parents is None or so_far is None or size is None or cause.relation.rows is None:
            share = None
        else:
            share = max(0, min(size - so_far, math.ceil(size * parents / max(cause.relation.rows, 1))))
        if so_far is not None and not (share is None and so_far):
            reached[effect] = None if share is None else so_far + share
        # An unknown part must not hide a known part that is already large.
        if share is not None or not so_far:
            note = "no statistics to estimate the cascade from" if share is None else None
            yield RowCount(effect.table, effect.operation, share, "estimated", via=cause.table, note=note)


def _own_error(error: ProbeError, text: str, inner: str) -> ProbeError | None:
    # With a context, the error came from a function that the planner tried and the statement may never call.
    if not error.sqlstate.startswith(_OWN_FAULTS) or "W" in error.fields:
        return None
    fields = dict(error.fields)
    position, start = int(fields.pop("P", "0")) - len(_EXPLAIN), text.rfind(inner)
    if position > 0 and start >= 0:
        fields["P"] = str(position + start)
    return ProbeError(fields)
