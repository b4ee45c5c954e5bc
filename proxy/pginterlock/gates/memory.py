"""What a process remembers between statements. Every part is bounded, and all that depends on the catalog expires."""

import asyncio
import multiprocessing
import time
import weakref
from collections.abc import Hashable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from pginterlock.gates.judged import LARGE_TEXT, Judgement
from pginterlock.gates.settings import Settings
from pginterlock.sql.catalog import Catalog
from pginterlock.sql.facts import SqlError, Statement
from pginterlock.sql.statements import analyze

ENTRIES = 4096  # in each dictionary
KEY_SIZE = 8192  # longer text is not remembered
VIEWS = 64

_K = TypeVar("_K")
_V = TypeVar("_V")


class View:
    """What is known for one agent, database and Scope."""

    __slots__ = ("__weakref__", "catalogs", "judgements", "reads")

    def __init__(self) -> None:
        self.reads: dict[bytes, int] = {}  # texts and read keys that need nothing but forwarding: statements in each
        self.judgements: dict[Hashable, Judgement] = {}
        self.catalogs: dict[Hashable, Catalog] = {}

    def clear(self) -> None:
        self.reads.clear()
        self.judgements.clear()
        self.catalogs.clear()


class Memory:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._parsed: dict[str, list[Statement]] = {}
        self._shared: dict[Hashable, View] = {}
        self._views: weakref.WeakSet[View] = weakref.WeakSet()
        self._timer: asyncio.TimerHandle | None = None
        self._parsers: ProcessPoolExecutor | None = None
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
        if self._timer is None:
            # One timer empties everything, so that a cached read need not look at the clock.
            life = self._settings.catalog_ttl if until is None else min(self._settings.catalog_ttl, until - time.time())
            self._timer = asyncio.get_running_loop().call_later(max(life, 0), self.forget)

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
            return await self._parse_elsewhere(text)
        statements = analyze(text)
        if self._settings.caches and len(text) <= KEY_SIZE:
            if len(self._parsed) >= ENTRIES:
                self._parsed.clear()
            self._parsed[text] = statements
        return statements

    async def _parse_elsewhere(self, text: str) -> list[Statement]:
        """In a process, because the parser and the JSON reader both hold the interpreter lock."""
        if self._parsers is None:
            self._parsers = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), _end_with_parent)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._parsers, analyze, text)
        except (BrokenProcessPool, MemoryError) as error:
            self._parsers = None
            raise SqlError("the statement is too large or too complex to parse", sqlstate="54001") from error

    def close(self) -> None:
        self.forget()
        if self._parsers:
            self._parsers.shutdown(wait=False, cancel_futures=True)


def _end_with_parent() -> None:
    """A parser process would otherwise outlive a proxy that was killed."""
    import os
    import threading

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
