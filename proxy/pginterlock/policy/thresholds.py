"""Where the rules can change their minds about `budget.rows` or `budget.inserted`.

Each is new at every commit, but rules nearly always just compare it with a number. All totals between two such numbers
are then judged alike, so one verdict serves for them all.
"""

import bisect
import math
from collections.abc import Iterable

from pginterlock.policy.cel import Node
from pginterlock.policy.fields import UNKNOWN_ROWS

_BUDGET = Node("name", "budget")
_MEMBERS = [Node("member", name, (_BUDGET,)) for name in ("rows", "inserted")]
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")

Numbers = frozenset[int] | None  # None: it is used in some other way, so any total may differ from the next


def compared_with_budget(node: Node) -> list[Numbers]:
    """In the order of `Spend`."""
    return [_compared(node, member) for member in _MEMBERS]


def _compared(node: Node, member: Node) -> Numbers:
    if node in (_BUDGET, *_MEMBERS):
        return None if node in (_BUDGET, member) else frozenset()
    if node.kind == "operator" and node.text in _COMPARISONS and member in node.parts:
        return frozenset(part.integer for part in node.parts if part.integer is not None) or None
    return _union(_compared(part, member) for part in node.parts)


def _union(each: Iterable[Numbers]) -> Numbers:
    found: frozenset[int] = frozenset()
    for numbers in each:
        if numbers is None:
            return None
        found |= numbers
    return found


class Thresholds:
    def __init__(self, each: Iterable[Numbers]) -> None:
        numbers = _union(each)
        self._numbers = None if numbers is None else sorted(numbers)

    def lowest_like(self, total: int) -> int:
        """The lowest total that every rule judges as it does this one."""
        if self._numbers is None:
            return total
        reached = bisect.bisect_right(self._numbers, total)
        return min(self._numbers[reached - 1] + 1, total) if reached else 0

    def alike(self, total: int, rows: int) -> range:
        """The totals that every rule judges as it does this one, also with up to `rows` taken off each."""
        if self._numbers is None:
            return range(0)
        above = bisect.bisect_left(self._numbers, total)
        lowest = self._numbers[above - 1] + 1 + rows if above else 0
        beyond = self._numbers[above] if above < len(self._numbers) else UNKNOWN_ROWS
        return range(lowest, beyond) if lowest <= total < beyond else range(0)

    def margin(self, total: int) -> float:
        """How far this total is from the nearest that some rule may judge otherwise."""
        if self._numbers is None:
            return 0
        return min([abs(number - total) for number in self._numbers], default=math.inf)
