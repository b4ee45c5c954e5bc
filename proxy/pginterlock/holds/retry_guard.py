"""The retry guard: what each agent has written lately, on any connection, and the tables that a failure has armed.

Where processes share the store, `armed` answers from a list of armed tables that is trusted for LEASE seconds after
it was asked for, and `failed` returns only LEASE seconds after its commit. So no process can still trust a list
from before a failure once the agent has been told of it, and the usual answer costs no query. While writes keep
coming, the list is renewed before it runs out.
"""

import asyncio
import hashlib
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

from sqlalchemy import Connection

from pginterlock.holds import retry_store
from pginterlock.holds.budget import MOST_ROWS
from pginterlock.holds.periodic import PeriodicTask
from pginterlock.holds.retry_store import MISSED, SETTING, Filter, Key, Write
from pginterlock.radius.evidence import Step
from pginterlock.store.store import Store, StoreError

T = TypeVar("T")

LEASE = 0.1
SAVE_SECONDS = 0.25
PRUNE_SECONDS = 60.0
TABLES_KEPT = 20_000
SETTINGS_COMPARED = 200  # for one table


_AND = re.compile(r"\band\b", re.IGNORECASE)


def _overlaps(retry: Filter, earlier: Filter) -> bool:
    return retry.sets is None or earlier.sets is None or bool(retry.sets & earlier.sets)


def drops_a_column(retry: Filter, earlier: Filter) -> bool:
    return bool((earlier.columns or frozenset()) - (retry.columns or frozenset()))


def _only_drops_columns(retry: Filter, missed: Filter) -> bool:
    """A retry with no equality is other work, unless the miss had conditions of another kind, which it may keep."""
    kept, compared = retry.columns or frozenset(), missed.columns or frozenset()
    related = bool(kept) or len(_AND.findall(missed.sql)) >= len(compared)
    return retry.sets == missed.sets and kept < compared and related


def _last(writes: Iterable[Write | None], retry: Filter | None) -> Write | None:
    """Of those that set some of the retry's columns."""
    alike = (each for each in writes if each and each.filter and (retry is None or _overlaps(retry, each.filter)))
    return max(alike, key=lambda write: write.filtered_at, default=None)


@lru_cache(maxsize=1024)
def _setting(columns: frozenset[str] | None) -> str:
    """A digest, since a key in the store must be short."""
    return SETTING + hashlib.sha256(ascii(sorted(columns or ())).encode()).hexdigest()[:16]


_NO_WRITE = (Filter("", None, 0, ""), 0.0, False)
_TESTS = (("", drops_a_column), (MISSED, _only_drops_columns))


class RetryGuard:
    def __init__(self, store: Store, window: float = 300) -> None:
        self._store = store
        self._window = window
        self._noted: dict[Key, Write] = {}  # the least recently written first
        # By table, its latest write and when, and whether that is yet to be noted. See `wrote`.
        self._latest: dict[Key, tuple[Filter, float, bool]] = {}
        self._unsaved: dict[Key, float] = {}  # since when
        self._armed: dict[Key, float] = {}
        self._trusted_until = 0.0
        self._renewing = asyncio.Lock()
        self._renewal: asyncio.Future[None] | None = None
        self._saver = PeriodicTask(self.flush, SAVE_SECONDS, rest=LEASE / 4)
        self._pruner = PeriodicTask(self.prune, PRUNE_SECONDS)

    async def start(self) -> None:
        if not self._store.shared:
            self._noted = await self._store.read(retry_store.writes)
            self._armed = await self._store.read(lambda connection: retry_store.armed_tables(connection, self._window))
        self._saver.start()
        self._pruner.start()

    async def close(self) -> None:
        await self._saver.close()
        await self._pruner.close()
        if self._renewal:
            await self._renewal
        with suppress(StoreError):
            await self.flush()

    def _caught_up(self) -> dict[Key, Write]:
        """`_noted`, once the writes that were waiting are in it."""
        latest, self._latest = self._latest, {}
        for key, (filter, at, waiting) in latest.items():
            if waiting:
                self._note_all(key, filter, at, False)
        return self._noted

    def wrote(self, agent: str, database: str, filter: Filter, *, failed: bool = False) -> None:
        """A `failed` write leaves a recent filter in place: it may itself be the wider retry, with a typo in it.

        Of writes that follow one another with the same columns, only the last matters, so it waits for a reader.
        """
        key, now, missed = (agent, database, filter.table), time.time(), failed or not filter.rows
        before, at, waiting = self._latest.pop(key, _NO_WRITE)
        repeats = not missed and before.columns == filter.columns and before.sets == filter.sets and at > 0
        if not repeats:
            if waiting:
                self._note_all(key, before, at, False)
            self._note_all(key, filter, now, failed)
        if not missed:
            self._latest[key] = filter, now, repeats

    def _note_all(self, key: Key, filter: Filter, now: float, failed: bool) -> None:
        agent, database, table = key
        self._note(key, filter, now, failed)
        if filter.columns is not None and not failed:
            self._note((agent, database, table + _setting(filter.sets)), filter, now, False)
        if filter.columns and (failed or not filter.rows):
            key = (agent, database, table + MISSED)
            self._note(key, filter, now, False)
            self._armed[key] = now

    def _note(self, key: Key, filter: Filter, now: float, failed: bool) -> None:
        write = self._noted.pop(key, None)
        if write is None:
            write = Write(None, 0.0, 0.0)
            if len(self._noted) >= TABLES_KEPT:
                self._forget(next(iter(self._noted)))
        news = now - write.written_at > 1
        if filter.columns is not None and not (failed and now - write.filtered_at < self._window):
            if len(filter.sql) > retry_store.SQL_LENGTH or filter.rows > MOST_ROWS:
                filter = filter._replace(sql=filter.sql[: retry_store.SQL_LENGTH], rows=min(filter.rows, MOST_ROWS))
            news = news or write.filter is None or write.filter.columns != filter.columns
            write.filter, write.filtered_at = filter, now
        write.written_at = now
        self._noted[key] = write
        self._unsaved.setdefault(key, now)
        if news and self._store.shared:
            self._saver.wake()

    async def failed(self, agent: str, database: str, sql: str, error: str) -> None:
        now = time.time()
        if not self._store.shared:
            for key, write in self._caught_up().items():
                if key[0] == agent and write.written_at > now - self._window:
                    self._armed[key] = now
        await self.run(lambda connection: retry_store.fail(connection, agent, database, sql, error, now, self._window))
        if self._store.shared:
            await asyncio.sleep(LEASE + 0.002)  # the event loop's timers round to a millisecond

    def may_widen(self, agent: str, database: str, filter: Filter) -> bool:
        """False only where `widens` would return None without asking the store."""
        if self._store.shared and (left := self._trusted_until - time.monotonic()) < LEASE / 3:
            if left <= 0:
                return True
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.ensure_future(self._renew_early())
        for table, test in _TESTS if self._armed else ():
            key = (agent, database, filter.table + table)
            if self._armed.get(key, 0) > time.time() - self._window:
                write = _last(map(self._caught_up().get, self._keys(key)), filter)
                # Another process may have a later filter than this one's, unless the miss that armed it is this one's.
                known = not self._store.shared or (table and write and write.filtered_at >= self._armed[key])
                if not known or (write and write.filter and test(filter, write.filter)):
                    return True
        return False

    async def widens(self, agent: str, database: str, filter: Filter) -> Filter | None:
        """The earlier write that this one is a looser form of, if the guard is armed on its table."""
        for table, test in _TESTS:
            if (earlier := await self.armed(agent, database, filter.table + table, filter)) and test(filter, earlier):
                return earlier
        return None

    async def armed(self, agent: str, database: str, table: str, retry: Filter | None = None) -> Filter | None:
        """The table's last filter, if the guard is armed on it. For a `retry`, the last that overlaps with it."""
        key = (agent, database, table)
        if self._store.shared and (asked := time.monotonic()) >= self._trusted_until:
            await self._renew(asked)
        armed_at = self._armed.get(key)
        if armed_at is None or armed_at <= time.time() - self._window:
            return None
        keys = self._keys(key)
        known = [*map(self._caught_up().get, keys)]
        if self._store.shared:
            known += (await self._store.read(lambda connection: retry_store.writes(connection, keys))).values()
        last = _last(known, retry)
        return last.filter if last and last.filtered_at > time.time() - 2 * self._window else None

    def _keys(self, key: Key) -> list[Key]:
        """The table's own, and the armed ones for its writes that set other columns."""
        prefix, since = key[2] + SETTING, time.time() - self._window
        others = (each for each, at in self._armed.items() if each[2].startswith(prefix) and at > since)
        return [key, *[each for each in others if each[:2] == key[:2]][-SETTINGS_COMPARED:]]

    async def failures(self, agent: str) -> list[Step]:
        """Oldest first."""
        return await self._store.read(lambda connection: retry_store.recent_failures(connection, agent, self._window))

    async def flush(self) -> None:
        if self._unsaved or self._latest:
            await self.run(lambda _: None)

    async def prune(self) -> None:
        now = time.time()
        self._armed = {key: at for key, at in self._armed.items() if at > now - self._window}
        for key in [key for key, write in self._caught_up().items() if write.written_at < now - 2 * self._window]:
            self._forget(key)
        await self._store.run(lambda connection: retry_store.prune(connection, self._store.server, self._window))

    def _forget(self, key: Key) -> None:
        del self._noted[key]
        self._unsaved.pop(key, None)

    async def _renew_early(self) -> None:
        with suppress(StoreError):  # the next write will ask, and be refused
            await self._renew(self._trusted_until)

    async def _renew(self, asked: float) -> None:
        async with self._renewing:
            if asked >= self._trusted_until:
                began = time.monotonic()
                armed = await self._store.read(lambda connection: retry_store.armed_tables(connection, self._window))
                self._armed = {key: at for key, at in self._armed.items() if key[2].endswith(MISSED)} | armed
                self._trusted_until = began + LEASE

    async def run(self, work: Callable[[Connection], T]) -> T:
        """A transaction in the store that also saves the writes not yet saved.

        A shared budget is charged through this, so that a write is saved before its COMMIT at no extra cost.
        """
        noted = self._caught_up()
        unsaved, self._unsaved = self._unsaved, {}
        writes = {key: replace(noted[key], unsaved_since=since) for key, since in unsaved.items()}

        def both(connection: Connection) -> T:
            if writes:
                retry_store.save(connection, writes, self._window)
            return work(connection)

        try:
            return await self._store.run(both)
        except BaseException:
            self._unsaved |= {key: since for key, since in unsaved.items() if key in self._noted}
            raise
