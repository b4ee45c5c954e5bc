"""Group commit: entries are chained at once, and stored in batches behind."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pginterlock.record.chain import Chain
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

Describe = Callable[[], tuple[Mapping[str, Any], Sequence[str]]]  # an entry's body and tables


class Writer:
    def __init__(self, store: Store, chain: Chain, limit: int) -> None:
        self.chain = chain
        self._store = store
        self._limit = limit
        self._failure: str | None = None
        self.deferred: deque[tuple[str, str, Describe, int]] = deque()
        self._dropped = 0
        self._waiting = asyncio.Event()
        self._turn = asyncio.Lock()

    @property
    def blocked(self) -> str | None:
        if self._failure:
            return f"the record cannot be written ({self._failure})"
        if self._is_full():
            return f"the record's queue is full: {len(self.chain.unsaved):,} entries are waiting for the store"
        return None

    def _is_full(self) -> bool:
        return len(self.chain.unsaved) + len(self.deferred) >= self._limit or self.chain.unsaved_bytes >= QUEUE_BYTES

    def append(
        self, kind: str, agent: str | None, body: Mapping[str, Any], id: str | None, tables: Sequence[str]
    ) -> None:
        # A full queue stops writes but not refusals, which would otherwise grow it without end.
        if kind == "refusal" and self._is_full():
            self._dropped += 1
            return
        self._chain_deferred()
        self.chain.add(kind, agent, body, id, tables)
        self._waiting.set()

    def append_commit(self, agent: str, id: str, describe: Describe) -> None:
        """Entries that are built together cost a fraction of those built between one client's turn and another's."""
        self.deferred.append((agent, id, describe, time.time_ns() // 1000))
        if len(self.deferred) >= DEFERRED:
            self._chain_deferred()
        self._waiting.set()

    def _chain_deferred(self) -> None:
        while self.deferred:
            agent, id, describe, at = self.deferred.popleft()
            body, tables = describe()
            self.chain.add("commit", agent, body, id, tables, at)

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
        rows = self.chain.unsaved[:BATCH]
        try:
            await self._store.run(partial(self.chain.save, rows=rows))
        except StoreError as error:
            self._failure = str(error)
            raise
        self._failure = None
        self.chain.saved(rows)
        if self._dropped and not self._is_full():
            dropped, self._dropped = self._dropped, 0
            self.append("dropped", None, {"refusals": dropped}, None, ())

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
