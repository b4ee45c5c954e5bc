"""Puts changes to tickets and grants into the record."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from pginterlock.record.record import Record
from pginterlock.store.store import StoreError

T = TypeVar("T")
FLUSH_SECONDS = 2.0


class Journal:
    def __init__(self, record: Record) -> None:
        self.append = record.append
        self._record = record
        self._running: set[asyncio.Task[Any]] = set()

    async def uninterrupted(self, change: Coroutine[Any, Any, T]) -> T:
        """A client that goes away cancels its task, and a change that has committed must still be recorded."""
        task = asyncio.create_task(change)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return await asyncio.shield(task)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()  # its caller has it, if there still is one

    async def flush(self) -> None:
        # The change itself is durable by now. An entry that cannot be written yet stays queued in the record.
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                await self._record.flush()

    async def close(self) -> None:
        await asyncio.gather(*self._running, return_exceptions=True)
