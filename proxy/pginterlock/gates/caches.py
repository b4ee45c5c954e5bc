"""What a process remembers between statements. Every part is bounded, and all that depends on the catalog expires."""

import asyncio
import math
import time
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from pginterlock.bounded import Bounded
from pginterlock.gates.plan import ENTRIES, KEY_SIZE, PlanCache
from pginterlock.gates.settings import Settings
from pginterlock.radius.backend import Row
from pginterlock.radius.measure import Table
from pginterlock.radius.uncounted import Uncounted
from pginterlock.sql.catalog import Catalog
from pginterlock.sql.facts import Statement
from pginterlock.sql.off_loop import off_loop
from pginterlock.sql.parser import LARGE_TEXT, TooSlow
from pginterlock.sql.parser_pool import Parsers
from pginterlock.sql.statements import analyze
from pginterlock.upstream.identity import Identity

if TYPE_CHECKING:
    from pginterlock.gates.forecast import Forecast
    from pginterlock.gates.measure import Measured

T = TypeVar("T")

SCOPES = 64


class Scope(NamedTuple):
    """All that decides what a name means, and how text is read."""

    role: str
    search_path: str  # the schemas that it resolves to
    codec: str
    temporary: bool  # the session has a temporary schema


class ScopeCache:
    """What is known in one Scope of one Principal, or in all of a database."""

    def __init__(self) -> None:
        self.plans = PlanCache()
        self.catalogs: Bounded[Hashable, Catalog] = Bounded(ENTRIES)  # by the names that were looked up
        self.tables: Bounded[int, Table | None] = Bounded(ENTRIES)  # by OID
        self.measured: Bounded[Row, Measured] = Bounded(ENTRIES)  # by the answer to the measuring query
        self.uncounted: dict[int, Uncounted] | None = None
        self.forecasts: Bounded[Hashable, Forecast] = Bounded(ENTRIES)
        # By the tables and operations that a transaction writes: until when it gets no forecast, or 0 if it may.
        # No verdict rests on this, so it is not cleared.
        self.distrusted: Bounded[Hashable, float] = Bounded(ENTRIES)

    def clear(self) -> None:
        for cache in (self.plans, self.catalogs, self.tables, self.measured, self.forecasts):
            cache.clear()
        self.uncounted = None


class Caches:
    def __init__(self, settings: Settings) -> None:
        self.generation = 0  # moves on whenever the caches are emptied
        self.identities: Bounded[Hashable, Identity] = Bounded(ENTRIES)
        self._settings = settings
        self._parsed: Bounded[str, list[Statement]] = Bounded(ENTRIES)
        self._shared: dict[Hashable, ScopeCache] = {}
        self._all: weakref.WeakSet[ScopeCache] = weakref.WeakSet()
        self._timer: asyncio.TimerHandle | None = None
        self._ends = 0.0
        self._parsers = Parsers()

    def of(self, key: Hashable | None) -> ScopeCache:
        """The cache that all sessions with this key share, or for None a private one."""
        cache = self._shared.get(key)
        if cache is None:
            cache = ScopeCache()
            self._all.add(cache)
            if key is not None:
                if len(self._shared) >= SCOPES:
                    del self._shared[next(iter(self._shared))]
                self._shared[key] = cache
        return cache

    def may_keep(self, generation: int, until: float | None = None) -> bool:
        """Whether an answer that was asked for in `generation` may be cached.

        If so, the caches will be emptied within `catalog_ttl`, and by the epoch time `until`.
        """
        if not self._settings.caches or generation != self.generation:
            return False
        # One timer empties everything, so that a cached read need not look at the clock.
        now = time.time()
        ends = min(now + self._settings.catalog_ttl, until or math.inf)
        if self._timer is None or ends < self._ends:
            if self._timer:
                self._timer.cancel()
            self._timer, self._ends = asyncio.get_running_loop().call_later(max(ends - now, 0), self.forget), ends
        return True

    def forget(self) -> None:
        self.generation += 1
        self.identities.clear()
        for cache in self._all:
            cache.clear()
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def forget_forecasts(self) -> None:
        for cache in self._all:
            cache.forecasts.clear()

    async def statements(self, text: str, most: int | None = None) -> list[Statement]:
        """Raises TooManyStatements past `most`."""
        if (known := self._parsed.get(text)) is not None and (most is None or len(known) <= most):
            return known
        try:
            statements = await self.read(partial(analyze, hurried=len(text) <= LARGE_TEXT, most=most), text)
        except TooSlow:
            statements = await self._parsers.run(partial(analyze, text, most=most))
        return self._parsed.put(text, statements) if self._settings.caches and len(text) <= KEY_SIZE else statements

    async def read(self, function: Callable[..., T], *texts: str) -> T:
        """Calls a function that parses these texts, where it keeps no other client waiting."""
        size, work = sum(map(len, texts)), partial(function, *texts)
        return await (self._parsers.run(work) if size > LARGE_TEXT else off_loop(size, work))

    def close(self) -> None:
        self.forget()
        self._parsers.close()
