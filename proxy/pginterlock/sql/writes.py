"""What an INSERT, UPDATE, DELETE or MERGE does to its target."""

from typing import Literal

from pginterlock.sql.facts import Setting, Write
from pginterlock.sql.folding import Folder
from pginterlock.sql.parser import Node
from pginterlock.sql.tree import constant, descend, last_word, relation_name, uncast, unwrap, visible_name, words
from pginterlock.sql.truth import always_true

_NOW = frozenset({"now", "clock_timestamp", "statement_timestamp", "transaction_timestamp"})
_NOW_KEYWORDS = ("SVFOP_CURRENT_TIMESTAMP", "SVFOP_LOCALTIMESTAMP")
# Any other call in a one-row VALUES might return a set.
_SCALAR = _NOW | frozenset(
    """abs btrim concat currval date_trunc decode encode gen_random_uuid json_build_object jsonb_build_array
    jsonb_build_object length lower md5 nextval random repeat replace round timezone to_char to_date to_json to_jsonb
    to_timestamp to_tsvector upper uuid_generate_v4 uuidv4 uuidv7""".split()  # noqa: SIM905
)
_MERGE_OPERATIONS: dict[str, Literal["insert", "update", "delete"]] = {
    "CMD_INSERT": "insert",
    "CMD_UPDATE": "update",
    "CMD_DELETE": "delete",
}


def writes_of(kind: str, node: Node, folder: Folder) -> list[Write]:
    if kind == "InsertStmt":
        return _insert(node)
    if kind == "MergeStmt":
        return _merge(node, folder)
    relation, where, assignments = node["relation"], node.get("whereClause"), node.get("targetList", [])
    compared, pinned = _equalities(where, visible_name(relation))
    write = Write(
        relation_name(relation),
        "update" if kind == "UpdateStmt" else "delete",
        has_where=where is not None,
        always_true=where is not None and always_true(where, folder),
        equality_columns=compared,
        pinned_columns=frozenset((column, len(values)) for column, values in pinned.items()),
        set_columns=_assigned(assignments),
        touch_only=bool(assignments) and all(_is_now(item["ResTarget"]["val"]) for item in assignments),
        only="inh" not in relation,
    )
    return [write]


def setting_updated(node: Node) -> Setting:
    """What an UPDATE of pg_settings sets."""
    names = _equalities(node.get("whereClause"), visible_name(node["relation"]))[1].get("name", [])
    values = {item["ResTarget"]["name"]: item["ResTarget"]["val"] for item in node["targetList"]}
    known = constant(names[0]) if len(names) == 1 else None
    return Setting(known and known.lower(), constant(values.get("setting", {})), "set_config")


def _assigned(assignments: list[Node]) -> frozenset[str]:
    return frozenset([item["ResTarget"]["name"] for item in assignments])


def _insert(node: Node) -> list[Write]:
    table = relation_name(node["relation"])
    rows = _values_rows(node["selectStmt"]["SelectStmt"]) if "selectStmt" in node else 1
    writes = [Write(table, "insert", values_rows=rows)]
    if assignments := node.get("onConflictClause", {}).get("targetList"):
        writes.append(Write(table, "update", set_columns=_assigned(assignments), values_rows=rows))
    return writes


def _values_rows(query: Node) -> int | None:
    rows = query.get("valuesLists")
    if not rows or "limitCount" in query or "limitOffset" in query:
        return None
    computed = [item for row in rows for item in row["List"]["items"] if "A_Const" not in item]
    for kind, fields in descend(computed, skip=("typeName", "ParamRef", "A_Const")):
        if kind == "SubLink" or (
            kind == "FuncCall" and len(rows) == 1 and last_word(fields["funcname"]) not in _SCALAR
        ):
            return None
    return len(rows)


def _merge(node: Node, folder: Folder) -> list[Write]:
    relation = node["relation"]
    clauses = [clause["MergeWhenClause"] for clause in node["mergeWhenClauses"]]
    matches_all = always_true(node["joinCondition"], folder)
    writes = []
    for command, operation in _MERGE_OPERATIONS.items():
        if not (own := [clause for clause in clauses if clause["commandType"] == command]):
            continue
        matched = [clause for clause in own if clause["matchKind"] == "MERGE_WHEN_MATCHED"]
        write = Write(
            relation_name(relation),
            operation,
            always_true=matches_all
            and any("condition" not in c or always_true(c["condition"], folder) for c in matched),
            equality_columns=_equalities(node["joinCondition"] if matched == own else None, visible_name(relation))[0],
            set_columns=_assigned([i for c in own if operation == "update" for i in c["targetList"]]),
            only="inh" not in relation,
        )
        writes.append(write)
    return writes


def _equalities(where: Node | None, target: str) -> tuple[frozenset[str], dict[str, list[Node]]]:
    compared: set[str] = set()
    pinned: dict[str, list[Node]] = {}
    stack = [where] if where else []
    while stack:
        kind, fields = unwrap(stack.pop())
        if kind == "BoolExpr" and fields["boolop"] == "AND_EXPR":
            stack.extend(fields["args"])
        elif kind == "SubLink" and fields["subLinkType"] == "ANY_SUBLINK":
            if "operName" not in fields or last_word(fields["operName"]) == "=":
                compared.update(_columns(fields["testexpr"], target))
        elif kind == "A_Expr" and "lexpr" in fields and words(fields["name"]) in (["="], ["pg_catalog", "="]):
            left, right = fields["lexpr"], fields["rexpr"]
            if fields["kind"] == "AEXPR_IN" and len(right["List"]["items"]) == 1:
                right = right["List"]["items"][0]
            elif fields["kind"] in ("AEXPR_IN", "AEXPR_OP_ANY"):
                compared.update(columns := _columns(left, target))
                values = right.get("List", {}).get("items", [])
                if columns and "ColumnRef" in left and values and all(map(_is_given, values)):
                    pinned.setdefault(columns[0], values)
                continue
            elif fields["kind"] != "AEXPR_OP":
                continue
            on_left, on_right = _columns(left, target), _columns(right, target)
            if on_left == on_right:
                continue
            compared.update(on_left, on_right)
            for side, columns, other in ((left, on_left, right), (right, on_right, left)):
                if columns and "ColumnRef" in side and _is_given(other):
                    pinned[columns[0]] = [other]
    return frozenset(compared), pinned


def _is_given(value: Node) -> bool:
    return unwrap(uncast(value))[0] in ("A_Const", "ParamRef")


def _columns(node: Node, target: str) -> list[str]:
    """The target's columns that this side of a comparison is. A bare name may be the target's, so it counts."""
    columns = []
    for item in node["RowExpr"].get("args", []) if "RowExpr" in node else [node]:
        if reference := uncast(item).get("ColumnRef"):
            parts = words(reference["fields"])
            if len(parts) == 1 or parts[-2] == target:
                columns.append(parts[-1])
    return columns


def _is_now(node: Node) -> bool:
    kind, fields = unwrap(uncast(node))
    if kind == "FuncCall" and last_word(fields["funcname"]) == "timezone" and "args" in fields:
        kind, fields = unwrap(uncast(fields["args"][-1]))
    if kind == "FuncCall":
        return last_word(fields["funcname"]) in _NOW
    return kind == "SQLValueFunction" and fields["op"].startswith(_NOW_KEYWORDS)
