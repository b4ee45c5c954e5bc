"""Whether a filter lets every row through. NULLs are set aside: `id = id` is no filter, though it drops them."""

import re
from functools import cached_property
from typing import Any

from pginterlock.sql.folding import TRUE, Constant, Folder
from pginterlock.sql.parser import Node
from pginterlock.sql.setting_values import boolean
from pginterlock.sql.tree import constant, descend, fingerprint, last_word, uncast, unwrap

_MAX_DEPTH = 60
_OPPOSITE = {"<>": "=", ">=": "<", "<=": ">", "!~~": "~~", "!~~*": "~~*", "!~": "~", "!~*": "~*"}
_ON_ITSELF = {"=": True, "<=": True, ">=": True, "~~": True, "~~*": True, "<>": False, "<": False, ">": False}
_MATCHES_ALL = {"~~": re.compile("%+"), "~": re.compile(r"\^?(\.\*\$?)?")}
_VOLATILE = frozenset({"random", "random_normal", "nextval", "clock_timestamp", "gen_random_uuid", "uuidv4", "uuidv7"})


def always_true(node: Node, folder: Folder) -> bool:
    return _value(node, folder, 0) is True


def _value(node: Node, folder: Folder, depth: int) -> bool | None:
    """None: it depends on the row, or cannot be told."""
    if depth > _MAX_DEPTH:
        return None
    kind, fields = unwrap(node)
    depth += 1
    if kind == "A_Expr":
        return _comparison(fields, folder)
    if kind == "BoolExpr":
        return _logic(fields, folder, depth)
    if kind == "A_Const":
        return boolean((constant(node) or "").strip())
    if kind == "TypeCast" and last_word(fields["typeName"]["names"]) == "bool":
        return _value(fields["arg"], folder, depth)
    if kind == "CoalesceExpr":
        return _value(fields["args"][0], folder, depth)
    if kind == "BooleanTest" and "UNKNOWN" not in fields["booltesttype"]:
        inner = _value(fields["arg"], folder, depth)
        return None if inner is None else inner == (fields["booltesttype"] in ("IS_TRUE", "IS_NOT_FALSE"))
    if kind == "NullTest" and (literal := uncast(fields["arg"]).get("A_Const")):
        return ("isnull" in literal) == bool(fields["nulltesttype"] == "IS_NULL")
    if kind == "CaseExpr" and "arg" not in fields and "defresult" in fields:
        results = {_value(fields["defresult"], folder, depth)}
        for branch in reversed(fields["args"]):
            taken, result = (_value(branch["CaseWhen"][part], folder, depth) for part in ("expr", "result"))
            results = {result} if taken else results if taken is False else results | {result}
        return results.pop() if len(results) == 1 else None
    if kind == "SubLink":
        query = fields["subselect"]["SelectStmt"]
        if query.keys() == {"targetList", "limitOption", "op"}:
            if fields["subLinkType"] == "EXISTS_SUBLINK":
                return True
            if fields["subLinkType"] == "EXPR_SUBLINK":
                return _value(query["targetList"][0]["ResTarget"]["val"], folder, depth)
    return None


def _logic(fields: Node, folder: Folder, depth: int) -> bool | None:
    values = [_value(argument, folder, depth) for argument in fields["args"]]
    if fields["boolop"] == "NOT_EXPR":
        return None if values[0] is None else not values[0]
    decisive: bool = fields["boolop"] == "OR_EXPR"
    if decisive in values:
        return decisive
    if None not in values:
        return not decisive
    if decisive:
        tests = _without_largest([_polarity(argument) for argument in fields["args"]])
        if negative := {fingerprint(test) for test, positive in tests if not positive and _stable(test)}:
            return any(positive and fingerprint(test) in negative for test, positive in tests) or None
    return None


def _without_largest(tests: list[tuple[Any, bool]]) -> list[tuple[Any, bool]]:
    """A test that is larger than all the others has no opposite. It is not read, or each OR around it would read it."""
    unfinished = {index: descend(test) for index, (test, _) in enumerate(tests)}
    while len(unfinished) > 1:
        unfinished = {index: nodes for index, nodes in unfinished.items() if next(nodes, None)}
    return [test for index, test in enumerate(tests) if index not in unfinished]


def _polarity(node: Node) -> tuple[Any, bool]:
    """A test and its opposite give the same first value."""
    positive = True
    while node.get("BoolExpr", {}).get("boolop") == "NOT_EXPR":
        node, positive = node["BoolExpr"]["args"][0], not positive
    kind, fields = unwrap(node)
    if kind == "NullTest":
        return ["null", fields["arg"]], positive == (fields["nulltesttype"] == "IS_NULL")
    if kind == "BooleanTest" and "UNKNOWN" not in fields["booltesttype"]:
        return fields["arg"], positive == (fields["booltesttype"] in ("IS_TRUE", "IS_NOT_FALSE"))
    if kind == "A_Expr" and fields["kind"] in ("AEXPR_OP", "AEXPR_IN", "AEXPR_LIKE", "AEXPR_ILIKE"):
        operator = last_word(fields["name"])
        sides = [fields.get("lexpr", {}), fields["rexpr"]]
        if operator == "=" and "boolval" in sides[1].get("A_Const", ()):
            return sides[0], positive == (constant(sides[1]) == "true")
        return [_OPPOSITE.get(operator, operator), *sides], positive != (operator in _OPPOSITE)
    return node, positive


def _comparison(fields: Node, folder: Folder) -> bool | None:
    kind, left, right = fields["kind"], fields.get("lexpr"), fields["rexpr"]
    if left is None:
        return None
    operator = last_word(fields["name"])
    if kind in ("AEXPR_LIKE", "AEXPR_ILIKE", "AEXPR_OP") and (everything := _MATCHES_ALL.get(operator.strip("!*"))):
        pattern = constant(right)
        if pattern is not None and everything.fullmatch(pattern):
            return not operator.startswith("!")
    first = _Operand(left, folder)
    if kind == "AEXPR_IN":
        listed = right["List"]["items"]
        items = [_Operand(item, folder) for item in listed if "ColumnRef" in item or "ColumnRef" not in left][:100]
        if any(_compare("=", first, item) for item in items):
            return operator == "="
        if len(listed) == len(items) and all(_compare("<>", first, item) for item in items):
            return operator != "="
    elif kind == "AEXPR_BETWEEN":
        low, high = (_Operand(item, folder) for item in right["List"]["items"])
        return (_compare(">=", first, low) and _compare("<=", first, high)) or None
    elif kind in ("AEXPR_DISTINCT", "AEXPR_NOT_DISTINCT"):
        if all("isnull" in side.get("A_Const", ()) for side in (left, right)):
            return bool(kind == "AEXPR_NOT_DISTINCT")
        return _compare("<>" if kind == "AEXPR_DISTINCT" else "=", first, _Operand(right, folder))
    elif kind in ("AEXPR_OP", "AEXPR_LIKE", "AEXPR_ILIKE") and operator in _ON_ITSELF:
        return _compare(operator, first, _Operand(right, folder))
    return None


class _Operand:
    """One side of a comparison. IN compares its left side many times, so each answer is worked out once."""

    def __init__(self, node: Node, folder: Folder) -> None:
        self.node = node
        self.folder = folder

    @cached_property
    def fingerprint(self) -> bytes:
        return fingerprint(self.node)

    @cached_property
    def stable(self) -> bool:
        return _stable(self.node)

    @cached_property
    def value(self) -> Constant | None:
        return self.folder.value(self.node)


def _compare(operator: str, left: _Operand, right: _Operand) -> bool | None:
    if ("ColumnRef" in left.node) != ("ColumnRef" in right.node):
        return None
    if any("isnull" in uncast(side.node).get("A_Const", ()) for side in (left, right)):
        return None
    if left.node.keys() == right.node.keys() and left.fingerprint == right.fingerprint:
        return _ON_ITSELF[operator] if left.stable else None
    if left.value and right.value and (result := left.folder.apply(operator, left.value, right.value)):
        return result == TRUE
    return None


def _stable(node: Any) -> bool:
    return not any(kind == "FuncCall" and last_word(call["funcname"]) in _VOLATILE for kind, call in descend(node))
