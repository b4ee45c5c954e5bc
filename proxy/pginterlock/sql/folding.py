"""Arithmetic on constants, which is sqlglot's job. It is slow, so it gets one operator at a time, and few of them."""

from typing import Any, NamedTuple

from pginterlock.sql.facts import SqlError
from pginterlock.sql.parser import Node
from pginterlock.sql.tree import constant, last_word, unwrap

MAX_FOLDS = 5_000  # each takes about 0.4 ms
_OPERATORS = {"=": "EQ", "<>": "NEQ", "<": "LT", "<=": "LTE", ">": "GT", ">=": "GTE"}
_OPERATORS |= {"+": "Add", "-": "Sub", "*": "Mul", "||": "DPipe"}


class Constant(NamedTuple):
    text: str
    is_string: bool = False


TRUE, FALSE = Constant("1"), Constant("0")


class Folder:
    """For one text, however many statements it has. None means not constant. Past MAX_FOLDS, it raises SqlError."""

    def __init__(self) -> None:
        self._results: dict[tuple[str, Constant, Constant], Constant | None] = {}

    def value(self, node: Node) -> Constant | None:
        try:
            return self._value(node)
        except (ValueError, RecursionError):
            return None

    def apply(self, operator: str, left: Constant, right: Constant) -> Constant | None:
        key = (operator, left, right)
        if key not in self._results and operator in _OPERATORS:
            if len(self._results) >= MAX_FOLDS:
                message = f"the filters have over {MAX_FOLDS:,} different operations on constants, such as 2 > 1."
                raise SqlError(f"{message} Send fewer statements at a time, or work them out first.", sqlstate="54001")
            self._results[key] = _fold(*key)
        return self._results.get(key)

    def _value(self, node: Node) -> Constant | None:
        kind, fields = unwrap(node)
        if kind == "TypeCast" and "A_Const" in fields["arg"] and last_word(fields["typeName"]["names"])[:3] == "int":
            return Constant(str(int(constant(fields["arg"]) or "")))
        if kind == "A_Expr" and fields["kind"] == "AEXPR_OP" and "lexpr" in fields:
            left = self._value(fields["lexpr"])
            right = left and self._value(fields["rexpr"])
            return self.apply(last_word(fields["name"]), left, right) if left and right else None
        if (text := constant(node)) is None:
            return None
        if "boolval" in fields:
            return TRUE if text == "true" else FALSE
        return Constant(text, kind == "TypeCast" or "sval" in fields)


def _fold(operator: str, left: Constant, right: Constant) -> Constant | None:
    """Few statements get here, so the slow import waits until one does."""
    from sqlglot import exp
    from sqlglot.errors import SqlglotError
    from sqlglot.optimizer.simplify import simplify

    def literal(side: Constant) -> Any:
        if not side.is_string:
            return exp.Literal.number(side.text)
        if operator != "||" and not (left.is_string and right.is_string):  # beside a number, '1' is a number
            return exp.Literal.number(int(side.text))
        return exp.Literal.string(side.text)

    try:
        operation = getattr(exp, _OPERATORS[operator])(this=literal(left), expression=literal(right))
        result = simplify(operation, dialect="postgres")
        if isinstance(result, exp.Boolean):
            return TRUE if result.this else FALSE
        return Constant(str(result.to_py()), result.is_string) if result.is_number or result.is_string else None
    except (ValueError, ArithmeticError, SqlglotError):
        return None
