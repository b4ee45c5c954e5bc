"""Group commit: entries are written ahead at once, and stored in batches behind."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pginterlock.record.chain import Chain
from pginterlock.record.write_ahead import Intent, WriteAhead
from pginterlock.store.store import Store, StoreError

log = logging.getLogger(__name__)

GATHER_SECONDS = 0.05
# Storing a batch costs about as much as a hundred of its entries, so a busy proxy gathers for longer.
BUSY_RATE = 400  # entries a second
BUSY_GATHER_SECONDS = 0.2
RETRY_SECONDS = 0.25
BATCH = 5_000
QUEUE_BYTES = 64 * 1024 * 1024
DEFERRED = 64
TRIM_SECONDS = 1.0
SYNC_AFTER_SECONDS = 0.5  # an entry that has waited this long is not about to be stored


class Writer:
    def __init__(self, store: Store, chain: Chain, limit: int, max_backlog: float) -> None:
        self.chain = chain
        self.ahead = WriteAhead()
        self._max_backlog = max_backlog
        self._since: float | None = None  # no entry that waits for the store is older
        self._store = store
        self._limit = limit
        self._failure: str | None = None
        self.deferred: deque[tuple[Intent, int]] = deque()
        self._full = False
        self._dropped = 0
        self._waiting = asyncio.Event()
        self._turn = asyncio.Lock()

    @property
    def blocked(self) -> str | None:
        if self._failure:
            return f"the record cannot be written ({self._failure})"
        if self._full:
            return f"the record's queue is full: {len(self.chain.unsaved):,} entries are waiting for the store"
        if self._since is not None and time.monotonic() - self._since > self._max_backlog:
            return f"the record is behind: its entries have waited {self.backlog_seconds:.0f} s for the store"
        return None

    @property
    def backlog_seconds(self) -> float:
        return 0.0 if self._since is None else time.monotonic() - self._since

    def append(
        self, kind: str, agent: str | None, body: Mapping[str, Any], id: str | None, tables: Sequence[str]
    ) -> None:
        # A full queue stops writes but not refusals, which would otherwise grow it without end.
        if kind == "refusal" and self._full:
            self._dropped += 1
            return
        self._chain_deferred()
        at = time.time_ns() // 1000
        self.chain.add(kind, agent, body, id, tables, at)
        self.ahead.entry(self.chain.seq, at, kind, agent, id, tables, body)
        self._queue_changed()

    def confirm(self, id: str) -> None:
        """Entries that are chained together cost a fraction of those chained between two clients' turns."""
        at = time.time_ns() // 1000
        self.deferred.append((self.ahead.commit(id, self.chain.seq + len(self.deferred) + 1, at), at))
        if len(self.deferred) >= DEFERRED:
            self._chain_deferred()
        self._queue_changed()

    def _queue_changed(self) -> None:
        queued = len(self.chain.unsaved) + len(self.deferred)
        self._full = queued >= self._limit or self.chain.unsaved_bytes >= QUEUE_BYTES
        if queued:
            self._since = self._since or time.monotonic()
            self._waiting.set()

    def _chain_deferred(self) -> None:
        while self.deferred:
            intent, at = self.deferred.popleft()
            self.chain.add("commit", intent.agent, intent.body, intent.id, intent.tables, at)

    async def flush(self) -> None:
        """Returns once all that was appended before the call is durable."""
        self._chain_deferred()
        target = self.chain.seq
        while self.chain.unsaved and self.chain.unsaved[0][1] <= target:
            queued_behind = self._turn.locked()
            async with self._turn:
                if not (self.chain.unsaved and self.chain.unsaved[0][1] <= target):
                    return
                if queued_behind and self._failure:
                    raise StoreError(self._failure)
                await self._save()

    async def _save(self) -> None:
        self._chain_deferred()
        rows, began, whole = self.chain.unsaved[:BATCH], time.monotonic(), len(self.chain.unsaved) <= BATCH
        try:
            await self._store.run(partial(self.chain.save, rows=rows))
        except StoreError as error:
            self._failure = str(error)
            raise
        self._failure = None
        self.chain.saved(rows)
        if whole:
            self._since = began if self.chain.unsaved or self.deferred else None
        self._queue_changed()
        if self._dropped and not self._full:
            dropped, self._dropped = self._dropped, 0
            self.append("dropped", None, {"refusals": dropped}, None, ())

    async def tend_files(self) -> None:
        while True:
            await asyncio.sleep(TRIM_SECONDS)
            self.ahead.trim(self.chain.seq - len(self.chain.unsaved), self.chain.seq + len(self.deferred))
            if self.backlog_seconds > SYNC_AFTER_SECONDS:
                await self.ahead.sync()

    async def run(self) -> None:
        while True:
            await self._waiting.wait()
            await asyncio.sleep(RETRY_SECONDS if self._failure else GATHER_SECONDS)
            if not self._failure and len(self.chain.unsaved) + len(self.deferred) > BUSY_RATE * GATHER_SECONDS:
                await asyncio.sleep(BUSY_GATHER_SECONDS - GATHER_SECONDS)
            self._waiting.clear()
            try:
                with suppress(StoreError):  # the store logs it
                    await self.flush()
            except Exception as error:
                self._failure = type(error).__name__
                log.exception("the record's writer failed")
            if self.chain.unsaved or self.deferred:
                self._waiting.set()
