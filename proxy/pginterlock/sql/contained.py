"""Whether a statement's text leaves Postgres no way to reach a user's code, but by its one table or an operator.

`radius/proof.py` asks the catalog about those two. What is refused here can come to mean a user's function with no
notice to any backend: a call with arguments, which an overload may take over, and a value of a user's type.
"""

from collections.abc import Iterator

from pginterlock.sql.facts import Columns
from pginterlock.sql.parser import Node
from pginterlock.sql.tree import BUILTIN_TYPES, descend, unwrap, words

EVERY_COLUMN = ""
MOST_NODES = 2000

_KINDS = frozenset(
    """SelectStmt InsertStmt UpdateStmt DeleteStmt RangeVar ResTarget ColumnRef String List A_Const ParamRef A_Expr
    A_ArrayExpr BoolExpr BooleanTest NullTest CaseExpr CaseWhen CoalesceExpr MinMaxExpr TypeCast FuncCall
    SQLValueFunction SetToDefault SortBy LockingClause IndexElem Integer""".split()  # noqa: SIM905
)
_FIELDS_REFUSED = frozenset({"intoClause", "indirection", "colnames"})
# With no arguments, pg_catalog's own always wins.
_CALLS = frozenset({"now", "clock_timestamp", "statement_timestamp", "transaction_timestamp"})
_CALLS |= {"count", "gen_random_uuid", "random"}


def contained(statement: Node) -> Columns | None:
    kind, root = unwrap(statement)
    results = [*root.get("targetList", ())] if kind == "SelectStmt" else []
    results += root.get("returningList") or root.get("returningClause", {}).get("exprs", ())
    as_they_are = {id(item["ResTarget"]["val"].get("ColumnRef")) for item in results}
    named, computed, tables = set[str](), set[str](), 0
    parts = descend(statement, skip=("A_Const", "LockingClause"), stop=lambda _, node: id(node) in as_they_are)
    for number, (part, node) in enumerate(parts):
        if number > MOST_NODES or not _allowed(part, node):
            return None
        if part == "ColumnRef" and "String" in node["fields"][-1]:  # a star is refused unless it is a result
            (named if id(node) in as_they_are else computed).add(words(node["fields"])[-1])
        tables += "relname" in node
    if tables > 1 or "targetList" in root.get("onConflictClause", ()):
        return None
    for column, value in _assigned(kind, root):
        constant = value.get("A_Const", ())
        (named if "sval" in constant or "isnull" in constant or "SetToDefault" in value else computed).add(column)
    return Columns(frozenset(named | computed), frozenset(computed))


def _assigned(kind: str, root: Node) -> Iterator[tuple[str, Node]]:
    if kind == "UpdateStmt":
        yield from ((item["ResTarget"]["name"], item["ResTarget"]["val"]) for item in root["targetList"])
    elif kind == "InsertStmt":
        columns = [item["ResTarget"]["name"] for item in root.get("cols", ())]
        query = root.get("selectStmt", {}).get("SelectStmt", {})
        plain = query.keys() == {"valuesLists", "limitOption", "op"}  # with more, its strings would be text
        rows = [row["List"]["items"] for row in query["valuesLists"]] if plain else []
        if columns and rows:
            yield from (pair for row in rows for pair in zip(columns, row, strict=False))
        else:
            yield EVERY_COLUMN, {}


def _allowed(kind: str, node: Node) -> bool:
    if kind == "FuncCall":
        return node.keys().isdisjoint(("args", "agg_order")) and _is_built_in(node["funcname"], _CALLS)
    if kind == "typeName":
        return _is_built_in(node["names"], BUILTIN_TYPES)
    return (kind in _KINDS or kind[0].islower()) and _FIELDS_REFUSED.isdisjoint(node)


def _is_built_in(name: list[Node], known: frozenset[str]) -> bool:
    *schema, last = words(name)
    return last in known and schema in ([], ["pg_catalog"])
