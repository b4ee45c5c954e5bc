"""Whether a statement's text leaves Postgres no way to reach a user's code, but by its one table or an operator.

`radius/proof.py` asks the catalog about those two. What is refused here can come to mean a user's function with no
notice to any backend: a call with arguments, which an overload may take over, and a value of a user's type.
"""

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


def contained(statement: Node) -> frozenset[str] | None:
    """The columns that it names, or None. `t.name` calls a function unless the table has such a column."""
    columns, tables = set[str](), 0
    for number, (kind, node) in enumerate(descend(statement, skip=("A_Const", "LockingClause"), stop=_is_star)):
        if number > MOST_NODES or not _allowed(kind, node):
            return None
        if kind == "ColumnRef":
            columns.add(words(node["fields"])[-1])
        tables += "relname" in node
    kind, node = unwrap(statement)
    assigned = node.get({"UpdateStmt": "targetList", "InsertStmt": "cols"}.get(kind, ""), ())
    columns.update(item["ResTarget"]["name"] for item in assigned)
    if kind == "InsertStmt" and not assigned:
        columns.add(EVERY_COLUMN)
    return frozenset(columns) if tables <= 1 and "targetList" not in node.get("onConflictClause", ()) else None


def _allowed(kind: str, node: Node) -> bool:
    if kind == "FuncCall":
        return "args" not in node and _is_built_in(node["funcname"], _CALLS)
    if kind == "typeName":
        return _is_built_in(node["names"], BUILTIN_TYPES)
    return (kind in _KINDS or kind[0].islower()) and _FIELDS_REFUSED.isdisjoint(node)


def _is_built_in(name: list[Node], known: frozenset[str]) -> bool:
    *schema, last = words(name)
    return last in known and schema in ([], ["pg_catalog"])


def _is_star(kind: str, node: Node) -> bool:
    """In a list of results. Anywhere else, `t.*` is a value of the table's own type."""
    fields = node.get("val", {}).get("ColumnRef", {}).get("fields") if kind == "ResTarget" else None
    return bool(fields and "A_Star" in fields[-1] and "name" not in node)
