"""Carries a cancel request to the replica that has its session, by NOTIFY on the shared store."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import psycopg
from sqlalchemy import func, select

from pginterlock.store.engines import postgres_options
from pginterlock.store.store import Store, StoreError

log = logging.getLogger(__name__)

CHANNEL = "interlock_cancel_v1"  # payloads: "cancel FINGERPRINT", and in answer "done FINGERPRINT"
ANSWER_SECONDS = 1.0
MOST_WAITING = 50  # anyone can send a cancel request, and must not be able to flood the store with them


class CancelRelay:
    """`cancel` says whether this process had the session."""

    def __init__(self, store: Store, cancel: Callable[[str], Awaitable[bool]]) -> None:
        self._store, self._cancel = store, cancel
        self._waiting: dict[str, asyncio.Event] = {}
        self.listening = asyncio.Event()

    async def send(self, key: str) -> None:
        """Returns once a replica has cancelled, or none has said so for a second."""
        if key not in self._waiting and len(self._waiting) >= MOST_WAITING:
            return
        first = key not in self._waiting
        done = self._waiting.setdefault(key, asyncio.Event())
        try:
            with suppress(TimeoutError):
                if first:
                    await self._notify(f"cancel {key}")
                await asyncio.wait_for(done.wait(), ANSWER_SECONDS)
        finally:
            if first:
                del self._waiting[key]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as answers:
            while True:
                try:
                    await self._listen(answers)
                except psycopg.Error as error:
                    log.debug("not listening for cancel requests", extra={"cause": type(error).__name__})
                await asyncio.sleep(1)

    async def _listen(self, answers: asyncio.TaskGroup) -> None:
        options = postgres_options(self._store.dsn or "")
        async with await psycopg.AsyncConnection.connect(autocommit=True, **options) as connection:
            await connection.execute(f"LISTEN {CHANNEL}")
            self.listening.set()
            async for notification in connection.notifies():
                word, _, key = notification.payload.partition(" ")
                if word == "done" and key in self._waiting:
                    self._waiting[key].set()
                elif word == "cancel":
                    answers.create_task(self._answer(key))

    async def _answer(self, key: str) -> None:
        try:
            if await self._cancel(key):
                await self._notify(f"done {key}")
        except Exception:
            log.exception("a relayed cancel request failed")

    async def _notify(self, payload: str) -> None:
        notify = select(func.pg_notify(CHANNEL, payload))
        with suppress(StoreError):  # the store logs it, and Postgres never promises that a cancel has effect
            await self._store.run(lambda connection: connection.execute(notify).close(), timeout=5)
