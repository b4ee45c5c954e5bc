"""Whether a filter lets every row through. NULLs are set aside: `id = id` is no filter, though it drops them."""

import re
from typing import Any

from pginterlock.sql.parser import Node
from pginterlock.sql.setting_values import boolean
from pginterlock.sql.tree import constant, descend, fingerprint, last_word, uncast, unwrap

_MAX_DEPTH = 60
_MAX_FOLDED_NODES = 400
_OPPOSITE = {"<>": "=", ">=": "<", "<=": ">", "!~~": "~~", "!~~*": "~~*", "!~": "~", "!~*": "~*"}
_ON_ITSELF = {"=": True, "<=": True, ">=": True, "~~": True, "~~*": True, "<>": False, "<": False, ">": False}
_MATCHES_ALL = {"~~": re.compile("%+"), "~": re.compile(r"\^?(\.\*\$?)?")}
_VOLATILE = frozenset({"random", "random_normal", "nextval", "clock_timestamp", "gen_random_uuid", "uuidv4", "uuidv7"})


def always_true(node: Node) -> bool:
    return _value(node, 0) is True


def _value(node: Node, depth: int) -> bool | None:
    """None: it depends on the row, or cannot be told."""
    if depth > _MAX_DEPTH:
        return None
    kind, fields = unwrap(node)
    depth += 1
    if kind == "A_Expr":
        return _comparison(fields)
    if kind == "BoolExpr":
        return _logic(fields, depth)
    if kind == "A_Const":
        return boolean((constant(node) or "").strip())
    if kind == "TypeCast" and last_word(fields["typeName"]["names"]) == "bool":
        return _value(fields["arg"], depth)
    if kind == "CoalesceExpr":
        return _value(fields["args"][0], depth)
    if kind == "BooleanTest" and "UNKNOWN" not in fields["booltesttype"]:
        inner = _value(fields["arg"], depth)
        return None if inner is None else inner == (fields["booltesttype"] in ("IS_TRUE", "IS_NOT_FALSE"))
    if kind == "NullTest" and (literal := uncast(fields["arg"]).get("A_Const")):
        return ("isnull" in literal) == bool(fields["nulltesttype"] == "IS_NULL")
    if kind == "CaseExpr" and "arg" not in fields and "defresult" in fields:
        results = {_value(fields["defresult"], depth)}
        for branch in reversed(fields["args"]):
            taken, result = _value(branch["CaseWhen"]["expr"], depth), _value(branch["CaseWhen"]["result"], depth)
            results = {result} if taken else results if taken is False else results | {result}
        return results.pop() if len(results) == 1 else None
    if kind == "SubLink":
        query = fields["subselect"]["SelectStmt"]
        if query.keys() == {"targetList", "limitOption", "op"}:
            if fields["subLinkType"] == "EXISTS_SUBLINK":
                return True
            if fields["subLinkType"] == "EXPR_SUBLINK":
                return _value(query["targetList"][0]["ResTarget"]["val"], depth)
    return None


def _logic(fields: Node, depth: int) -> bool | None:
    values = [_value(argument, depth) for argument in fields["args"]]
    if fields["boolop"] == "NOT_EXPR":
        return None if values[0] is None else not values[0]
    decisive: bool = fields["boolop"] == "OR_EXPR"
    if decisive in values:
        return decisive
    if None not in values:
        return not decisive
    if decisive:
        tests = [_polarity(argument) for argument in fields["args"]]
        if negative := {fingerprint(test) for test, positive in tests if not positive and _stable(test)}:
            return any(positive and fingerprint(test) in negative for test, positive in tests) or None
    return None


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


def _comparison(fields: Node) -> bool | None:
    kind, left, right = fields["kind"], fields.get("lexpr"), fields["rexpr"]
    if left is None:
        return None
    operator = last_word(fields["name"])
    if kind in ("AEXPR_LIKE", "AEXPR_ILIKE", "AEXPR_OP") and (everything := _MATCHES_ALL.get(operator.strip("!*"))):
        pattern = constant(right)
        if pattern is not None and everything.fullmatch(pattern):
            return not operator.startswith("!")
    if kind == "AEXPR_IN":
        items = right["List"]["items"]
        if "ColumnRef" in left:
            items = [item for item in items if "ColumnRef" in item]
        if any(_compare("=", left, item) for item in items[:100]):
            return operator == "="
        if 0 < len(right["List"]["items"]) == len(items) <= 100 and all(_compare("<>", left, i) for i in items):
            return operator != "="
    elif kind == "AEXPR_BETWEEN":
        low, high = right["List"]["items"]
        return (_compare(">=", left, low) and _compare("<=", left, high)) or None
    elif kind in ("AEXPR_DISTINCT", "AEXPR_NOT_DISTINCT"):
        if all("isnull" in side.get("A_Const", ()) for side in (left, right)):
            return bool(kind == "AEXPR_NOT_DISTINCT")
        return _compare("<>" if kind == "AEXPR_DISTINCT" else "=", left, right)
    elif kind in ("AEXPR_OP", "AEXPR_LIKE", "AEXPR_ILIKE") and operator in _ON_ITSELF:
        return _compare(operator, left, right)
    return None


def _compare(operator: str, left: Node, right: Node) -> bool | None:
    if ("ColumnRef" in left) != ("ColumnRef" in right):
        return None
    if any("isnull" in uncast(side).get("A_Const", ()) for side in (left, right)):
        return None
    if left.keys() == right.keys() and fingerprint(left) == fingerprint(right):
        return _ON_ITSELF[operator] if _stable(left) else None
    for count, (kind, _) in enumerate(descend([left, right])):
        if count > _MAX_FOLDED_NODES or kind in ("ColumnRef", "ParamRef", "SubLink", "FuncCall"):
            return None
    return _fold(operator, left, right)


def _stable(node: Any) -> bool:
    return not any(kind == "FuncCall" and last_word(call["funcname"]) in _VOLATILE for kind, call in descend(node))


def _fold(operator: str, left: Node, right: Node) -> bool | None:
    """Arithmetic on constants is sqlglot's job. Few statements get here, so its slow import waits until one does."""
    from sqlglot import exp
    from sqlglot.errors import SqlglotError
    from sqlglot.optimizer.simplify import simplify

    operators: dict[str, Any] = {"=": exp.EQ, "<>": exp.NEQ, "<": exp.LT, "<=": exp.LTE, ">": exp.GT, ">=": exp.GTE}
    operators |= {"+": exp.Add, "-": exp.Sub, "*": exp.Mul, "||": exp.DPipe}

    def convert(node: Node) -> Any:
        kind, fields = unwrap(node)
        if kind == "TypeCast" and "A_Const" in fields["arg"] and last_word(fields["typeName"]["names"])[:3] == "int":
            return exp.Literal.number(int(constant(fields["arg"]) or ""))
        if kind == "A_Expr" and fields["kind"] == "AEXPR_OP":
            return exp.paren(combine(last_word(fields["name"]), fields["lexpr"], fields["rexpr"]))
        if (value := constant(node)) is None:
            raise KeyError(kind)
        if "boolval" in fields:
            return exp.Literal.number(int(value == "true"))
        return exp.Literal.string(value) if kind == "TypeCast" or "sval" in fields else exp.Literal.number(value)

    def combine(name: str, first: Node, second: Node) -> Any:
        sides = [convert(first), convert(second)]
        if name != "||" and any(side.is_number for side in sides):  # beside a number, '1' is a number
            sides = [exp.Literal.number(int(side.name)) if side.is_string else side for side in sides]
        return operators[name](this=sides[0], expression=sides[1])

    try:
        result = simplify(combine(operator, left, right), dialect="postgres")
    except (KeyError, ValueError, ArithmeticError, RecursionError, SqlglotError):
        return None
    return bool(result.this) if isinstance(result, exp.Boolean) else None
