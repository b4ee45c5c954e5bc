"""The values that conditions see, and the CEL operators that behave differently from cel-python's own.

Numbers compare and add across int and double, so `cost > 1000` works. Integer arithmetic stops at the largest int,
which stands for an unknown count. Errors are raised, since cel-python's `filter` takes a returned one as true.
"""

import operator
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any

from pginterlock.policy.cel import celtypes, checked, standard, type_of
from pginterlock.policy.fields import FIELDS, UNKNOWN_ROWS, Spellings

TRUE, FALSE = celtypes.BoolType(True), celtypes.BoolType(False)
BOOLS = (celtypes.BoolType, bool)


class Spelled(celtypes.StringType):  # type: ignore[misc]
    """A string that also equals its other spellings, in any letter case. `*.orders` stands for any schema."""

    spellings: frozenset[str]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str):
            return False
        written = other.replace('"', "").lower()
        return written in self.spellings or f"*.{written.partition('.')[2]}" in self.spellings

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return str.__hash__(self)


def _spelled(spellings: Spellings, bare: bool) -> Spelled:
    value = str.__new__(Spelled, spellings[0])
    lowered = [spelling.lower() for spelling in spellings]
    value.spellings = frozenset(lowered + [name.split(".", 1)[-1] for name in lowered if bare])
    return value


_CONVERSIONS: dict[str, Callable[[Any], object]] = {
    "bool": lambda value: TRUE if value else FALSE,
    "int": celtypes.IntType,
    "double": celtypes.DoubleType,
    "string": celtypes.StringType,
    "word": lambda word: _spelled((word,), False),
    "words": lambda words: celtypes.ListType(_spelled((word,), False) for word in words),
    "names": lambda names: celtypes.ListType(_spelled(name, True) for name in names),
}


@lru_cache(maxsize=256)  # the rules of one judgement convert the same values in turn
def to_cel(field: str, value: Hashable) -> object:
    return _CONVERSIONS[FIELDS[field].type](value)


def _number(value: Any) -> int | float | None:
    if isinstance(value, float):
        return float(value)
    return int(value) if isinstance(value, int) and not isinstance(value, BOOLS) else None


def _comparison(symbol: str, compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        one, other = _number(left), _number(right)
        if one is None or other is None:
            return standard(symbol, left, right)
        return TRUE if compare(one, other) else FALSE

    return apply


def _arithmetic(symbol: str, combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        one, other = _number(left), _number(right)
        if one is None or other is None or (symbol == "_/_" and type(one) is type(other)):
            return standard(symbol, left, right)
        result = combine(one, other)
        return celtypes.DoubleType(result) if isinstance(result, float) else celtypes.IntType(min(result, UNKNOWN_ROWS))

    return apply


def _logical(decisive: bool) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        known = [bool(side) for side in (left, right) if isinstance(side, BOOLS)]
        if decisive in known:
            return TRUE if decisive else FALSE
        if len(known) < 2:
            raise ValueError(f"{checked(left)!r} and {checked(right)!r} are not both true or false")
        return FALSE if decisive else TRUE

    return apply


_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISONS |= {"==": operator.eq, "!=": operator.ne}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"_{sign}_": _comparison(f"_{sign}_", function) for sign, function in _COMPARISONS.items()},
    **{f"_{sign}_": _arithmetic(f"_{sign}_", function) for sign, function in _ARITHMETIC.items()},
    **{symbol: partial(standard, symbol) for symbol in ("_in_", "_?_:_", "matches")},
    "type": type_of,
    "_||_": _logical(True),
    "_&&_": _logical(False),
}
