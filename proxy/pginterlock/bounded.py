"""A cache that is a dictionary with a limit on its size."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Bounded(dict[K, V]):
    """Write with `put`, and read as any dictionary.

    When full it is emptied. Dropping only the least used entry would need bookkeeping on every read.
    """

    __slots__ = ("_limit",)

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def put(self, key: K, value: V) -> V:
        if len(self) >= self._limit and key not in self:
            self.clear()
        self[key] = value
        return value
