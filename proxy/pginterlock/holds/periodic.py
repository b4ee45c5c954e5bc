"""Work that repeats in the background and outlives a failing store."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pginterlock.store.store import StoreError

log = logging.getLogger(__name__)


class PeriodicTask:
    """Runs every `interval` seconds, and sooner when woken, but rests for `rest` seconds between runs."""

    def __init__(self, work: Callable[[], Awaitable[object]], interval: float, rest: float = 0.0) -> None:
        self._work = work
        self._interval = interval
        self._rest = rest
        self._woken = asyncio.Event()
        self._closing = False
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._repeat())

    def wake(self) -> None:
        self._woken.set()

    async def close(self) -> None:
        """Lets a run that has begun finish: one that was cancelled could not tell whether it had committed."""
        self._closing = True
        self.wake()
        if self._task:
            await self._task

    async def _repeat(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._interval):
                    await self._woken.wait()
            if self._closing:
                return
            self._woken.clear()
            try:
                await self._work()
            except StoreError:
                await asyncio.sleep(0.2)  # the store has logged it
            except Exception:
                log.exception("background work failed")
            await asyncio.sleep(self._rest)
