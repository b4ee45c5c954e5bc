"""The agents that wait on this process for a decision, which may be made on another."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from sqlalchemy import Connection, delete, insert

from pginterlock.holds import lookup
from pginterlock.holds.periodic import PeriodicTask
from pginterlock.holds.ticket import Ticket
from pginterlock.store.store import Store, StoreError
from pginterlock.store.tables import waiters

HEARTBEAT = 2.0
STALE_AFTER = 6.0
POLL = 1.0  # notices expiry, and a lost signal
SHARED_SQLITE_POLL = 0.05  # SQLite cannot signal


class Waiter:
    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket
        self._decided = asyncio.Event()
        self.hear(ticket)

    def hear(self, ticket: Ticket) -> None:
        if ticket.state != "pending" and not self._decided.is_set():
            self._ticket = replace(ticket, asked=self._ticket.asked)
            self._decided.set()

    async def decision(self, seconds: float) -> Ticket | None:
        """The ticket once it has left "pending", for any other state; None if it has not within `seconds`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._decided.wait()
        return self._ticket if self._decided.is_set() else None


class WaitingRoom:
    def __init__(self, store: Store) -> None:
        self.process = secrets.token_hex(8)
        self._store = store
        self._waiters: dict[str, set[Waiter]] = {}
        self._announced = False
        self._poll = PeriodicTask(self._look, SHARED_SQLITE_POLL if store.shared and not store.dsn else POLL)
        self._heartbeat = PeriodicTask(self._announce, HEARTBEAT, rest=0.02)

    def start(self) -> None:
        self._poll.start()
        self._heartbeat.start()

    async def close(self) -> None:
        await self._poll.close()
        await self._heartbeat.close()
        self._waiters = {}
        with suppress(StoreError):
            await self._announce()

    def __contains__(self, ticket_id: str) -> bool:
        return ticket_id in self._waiters

    def __iter__(self) -> Iterator[str]:
        return iter(self._waiters)

    @contextmanager
    def seat(self, ticket: Ticket) -> Iterator[Waiter]:
        waiter = Waiter(ticket)
        seated = self._waiters.setdefault(ticket.id, set())
        seated.add(waiter)
        self.look()  # it may have been decided since it was read
        self._heartbeat.wake()
        try:
            yield waiter
        finally:
            seated.discard(waiter)
            if not seated:
                self._waiters.pop(ticket.id, None)
                self._heartbeat.wake()

    def tell(self, ticket: Ticket) -> None:
        for waiter in self._waiters.get(ticket.id, ()):
            waiter.hear(ticket)

    def look(self) -> None:
        self._poll.wake()

    async def _look(self) -> None:
        if ids := list(self._waiters):
            for ticket in await self._store.read(lambda connection: lookup.decided(connection, ids)):
                self.tell(ticket)

    async def _announce(self) -> None:
        """Tells other processes who waits here. The claim lapses unless it is renewed, so it dies with the process."""
        ids = list(self._waiters)
        if not self._store.shared or not (ids or self._announced):
            return

        def write(connection: Connection) -> None:
            connection.execute(delete(waiters).where(waiters.c.process == self.process))
            if ids:
                claim = {"process": self.process, "stale_at": time.time() + STALE_AFTER}
                connection.execute(insert(waiters), [{"ticket_id": each, **claim} for each in ids])

        await self._store.run(write)
        self._announced = bool(ids)
