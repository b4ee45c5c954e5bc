"""What a process remembers between statements. Every part is bounded, and all that depends on the catalog expires."""

import asyncio
import math
import time
import weakref
from collections.abc import Hashable
from typing import NamedTuple, TypeVar

from pginterlock.gates.judged import LARGE_TEXT, Judgement
from pginterlock.gates.parsers import Parsers
from pginterlock.gates.settings import Settings
from pginterlock.policy.subject import Change
from pginterlock.radius.backend import Row
from pginterlock.radius.measure import Measurement, Tables
from pginterlock.sql.catalog import Catalog
from pginterlock.sql.facts import Statement
from pginterlock.sql.statements import analyze

ENTRIES = 4096  # in each dictionary
KEY_SIZE = 8192  # longer text is not remembered
VIEWS = 64

# Text that can be sent at once: how many plain reads it holds, or the judgement of a routine statement.
Known = int | Judgement

_K = TypeVar("_K")
_V = TypeVar("_V")


class Reading(NamedTuple):
    """A measurement that changed no catalog, with what the rules are asked about it."""

    found: Measurement
    changes: tuple[Change, ...]
    spends: int  # of the budget


class View:
    """What is known for one agent, database and Scope."""

    __slots__ = ("__weakref__", "catalogs", "judgements", "known", "masks", "measurements", "tables")

    def __init__(self) -> None:
        self.known: dict[bytes, Known] = {}  # by text, and by a zero byte and the text's key
        self.masks: dict[bytes, Known] = {}  # the same by masked text, and 0 where a mask says too little
        self.judgements: dict[Hashable, Judgement] = {}
        self.catalogs: dict[Hashable, Catalog] = {}
        self.tables: Tables = {}
        self.measurements: dict[Row, Reading] = {}

    def clear(self) -> None:
        self.known.clear()
        self.masks.clear()
        self.judgements.clear()
        self.catalogs.clear()
        self.tables.clear()
        self.measurements.clear()


class Memory:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._parsed: dict[str, list[Statement]] = {}
        self._shared: dict[Hashable, View] = {}
        self._views: weakref.WeakSet[View] = weakref.WeakSet()
        self._timer: asyncio.TimerHandle | None = None
        self._ends = 0.0
        self._parsers = Parsers()
        self.logins: dict[Hashable, tuple[str, bool]] = {}
        self.generation = 0  # an answer that was asked for in an earlier generation must not be kept

    def view(self, key: Hashable | None) -> View:
        """The view that all sessions with this key share, or for None a private one."""
        view = self._shared.get(key)
        if view is None:
            view = View()
            self._views.add(view)
            if key is not None:
                if len(self._shared) >= VIEWS:
                    del self._shared[next(iter(self._shared))]
                self._shared[key] = view
        return view

    def keep(self, cache: dict[_K, _V], key: _K, value: _V, generation: int, until: float | None = None) -> None:
        """Remember something for `catalog_ttl` at most, and not past the epoch time `until`."""
        if not self._settings.caches or generation != self.generation:
            return
        if len(cache) >= ENTRIES:
            cache.clear()
        cache[key] = value
        # One timer empties everything, so that a cached read need not look at the clock.
        now = time.time()
        ends = min(now + self._settings.catalog_ttl, until or math.inf)
        if self._timer is None or ends < self._ends:
            if self._timer:
                self._timer.cancel()
            self._timer, self._ends = asyncio.get_running_loop().call_later(max(ends - now, 0), self.forget), ends

    def forget(self) -> None:
        self.generation += 1
        self.logins.clear()
        for view in self._views:
            view.clear()
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def statements(self, text: str) -> list[Statement]:
        if (known := self._parsed.get(text)) is not None:
            return known
        if len(text) > LARGE_TEXT:
            return await self._parsers.analyze(text)
        statements = analyze(text)
        if self._settings.caches and len(text) <= KEY_SIZE:
            if len(self._parsed) >= ENTRIES:
                self._parsed.clear()
            self._parsed[text] = statements
        return statements

    def close(self) -> None:
        self.forget()
        self._parsers.close()
