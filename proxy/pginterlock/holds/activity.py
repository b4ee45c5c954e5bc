"""What each agent has done lately, on any connection: its row budget, and the retry guard.

Where processes share the store, `armed` answers from a list of armed tables that is trusted for LEASE seconds after
it was asked for, and `failed` returns only LEASE seconds after its commit. So no process can still trust a list
from before a failure once the agent has been told of it, and the usual answer costs no query.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from sqlalchemy import Connection

from pginterlock.holds import budget, retries
from pginterlock.holds.chores import Chore
from pginterlock.holds.retries import Filter, Key, Write
from pginterlock.radius.evidence import Step
from pginterlock.store.store import Store, StoreError

__all__ = ["Activity", "Filter"]

T = TypeVar("T")

LEASE = 0.1
SAVE_SECONDS = 0.25
PRUNE_SECONDS = 60.0
TABLES_KEPT = 20_000


class Activity:
    def __init__(self, store: Store, budget_window: float = 600, retry_window: float = 300) -> None:
        self._store = store
        self._budget_window = budget_window
        self._window = retry_window
        self._budget = (
            budget.SharedBudget(store, budget_window, self._run)
            if store.shared
            else budget.LocalBudget(store, budget_window)
        )
        self._writes: dict[Key, Write] = {}  # the least recently written first
        self._unsaved: dict[Key, float] = {}  # since when
        self._armed: dict[Key, float] = {}
        self._trusted_until = 0.0
        self._renewing = asyncio.Lock()
        self._saver = Chore(self.flush, SAVE_SECONDS, rest=LEASE / 4)
        self._pruner = Chore(self.prune, PRUNE_SECONDS)

    async def start(self) -> None:
        await self._budget.load()
        if not self._store.shared:
            self._writes = await self._store.read(retries.writes)
            self._armed = await self._store.read(lambda connection: retries.armed_tables(connection, self._window))
        self._saver.start()
        self._pruner.start()

    async def close(self) -> None:
        await self._saver.close()
        await self._pruner.close()
        with suppress(StoreError):
            await self.flush()

    async def charge(self, agent: str, rows: int) -> int:
        """Adds the rows, and returns the window's total."""
        return await self._budget.charge(agent, min(max(rows, 0), budget.MOST_ROWS))

    def spent(self, agent: str) -> int | None:
        """The window's total. None if only the store knows it."""
        return self._budget.spend(agent, 0) if isinstance(self._budget, budget.LocalBudget) else None

    def spend(self, agent: str, rows: int) -> None:
        """`charge`, where `spent` has an answer."""
        assert isinstance(self._budget, budget.LocalBudget)
        self._budget.spend(agent, min(rows, budget.MOST_ROWS))

    async def refund(self, agent: str, rows: int) -> None:
        if rows > 0:
            await self._budget.refund(agent, min(rows, budget.MOST_ROWS))

    def wrote(self, agent: str, database: str, filter: Filter, *, failed: bool = False) -> None:
        """A `failed` write leaves a recent filter in place: it may itself be the wider retry, with a typo in it."""
        key, now = (agent, database, filter.table), time.time()
        write = self._writes.pop(key, None)
        if write is None:
            write = Write(None, 0.0, 0.0)
            if len(self._writes) >= TABLES_KEPT:
                self._forget(next(iter(self._writes)))
        news = now - write.written_at > 1
        if filter.columns is not None and not (failed and now - write.filtered_at < self._window):
            if len(filter.sql) > retries.SQL_LENGTH or filter.rows > budget.MOST_ROWS:
                filter = filter._replace(sql=filter.sql[: retries.SQL_LENGTH], rows=min(filter.rows, budget.MOST_ROWS))
            news = news or write.filter is None or write.filter.columns != filter.columns
            write.filter, write.filtered_at = filter, now
        write.written_at = now
        self._writes[key] = write
        self._unsaved.setdefault(key, now)
        if news and self._store.shared:
            self._saver.wake()

    async def failed(self, agent: str, database: str, sql: str, error: str) -> None:
        now = time.time()
        if not self._store.shared:
            for key, write in self._writes.items():
                if key[0] == agent and write.written_at > now - self._window:
                    self._armed[key] = now
        await self._run(lambda connection: retries.fail(connection, agent, database, sql, error, now, self._window))
        if self._store.shared:
            await asyncio.sleep(LEASE + 0.002)  # the event loop's timers round to a millisecond

    def may_be_armed(self, agent: str, database: str, table: str) -> bool:
        """False only where `armed` would return None without asking the store."""
        if self._store.shared and time.monotonic() >= self._trusted_until:
            return True
        armed_at = self._armed.get((agent, database, table))
        return armed_at is not None and armed_at > time.time() - self._window

    async def armed(self, agent: str, database: str, table: str) -> Filter | None:
        """The table's last filter, if the guard is armed on it."""
        key = (agent, database, table)
        if self._store.shared and (asked := time.monotonic()) >= self._trusted_until:
            await self._renew(asked)
        armed_at = self._armed.get(key)
        if armed_at is None or armed_at <= time.time() - self._window:
            return None
        known = [self._writes.get(key)]
        if self._store.shared:
            known += (await self._store.read(lambda connection: retries.writes(connection, key))).values()
        last = max(filter(None, known), key=lambda write: write.filtered_at, default=None)
        return last.filter if last and last.filtered_at > time.time() - 2 * self._window else None

    async def failures(self, agent: str) -> list[Step]:
        """Oldest first."""
        return await self._store.read(lambda connection: retries.recent_failures(connection, agent, self._window))

    async def flush(self) -> None:
        if self._unsaved:
            await self._run(lambda _: None)
        await self._budget.flush()

    async def prune(self) -> None:
        now = time.time()
        self._armed = {key: at for key, at in self._armed.items() if at > now - self._window}
        for key in [key for key, write in self._writes.items() if write.written_at < now - 2 * self._window]:
            self._forget(key)

        def forget(connection: Connection) -> None:
            retries.prune(connection, self._window)
            budget.prune(connection, self._budget_window)

        await self._store.run(forget)

    def _forget(self, key: Key) -> None:
        del self._writes[key]
        self._unsaved.pop(key, None)

    async def _renew(self, asked: float) -> None:
        async with self._renewing:
            if asked >= self._trusted_until:
                began = time.monotonic()
                self._armed = await self._store.read(lambda connection: retries.armed_tables(connection, self._window))
                self._trusted_until = began + LEASE

    async def _run(self, work: Callable[[Connection], T]) -> T:
        """Unsaved writes go with every transaction. A shared charge has one, so they are saved before their COMMIT."""
        unsaved, self._unsaved = self._unsaved, {}
        writes = {key: replace(self._writes[key], unsaved_since=since) for key, since in unsaved.items()}

        def both(connection: Connection) -> T:
            if writes:
                retries.save(connection, writes, self._window)
            return work(connection)

        try:
            return await self._store.run(both)
        except BaseException:
            self._unsaved |= {key: since for key, since in unsaved.items() if key in self._writes}
            raise
