"""How many rows each agent has changed without approval, in a sliding window of one-second buckets."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, bindparam, delete, func, select, update

from pginterlock.holds.periodic import PeriodicTask
from pginterlock.store.dialect import fixed_upsert, serialize
from pginterlock.store.servers import split_key
from pginterlock.store.store import Store, StoreError
from pginterlock.store.tables import budget

MOST_ROWS = 10**15  # keeps a sum within a bigint
_RECENT = (budget.c.agent == bindparam("who")) & (budget.c.second >= bindparam("oldest"))
_TOTAL = select(func.coalesce(func.sum(budget.c.rows), 0)).where(_RECENT)
_SET = fixed_upsert(budget, '"rows" = excluded."rows"')
_ADD = fixed_upsert(budget, '"rows" = budget."rows" + excluded."rows"')

_Charged = dict[str, tuple[int, int]]  # by agent: the total from before, and the rows leased
Runner = Callable[[Callable[[Connection], _Charged]], Awaitable[_Charged]]
Margin = Callable[[str, int], float]  # how far an account's total is from any that the rules judge otherwise

# An agent's inserts are kept as another agent's rows would be, under its name with this after it.
INSERTS = "\x1finserted"
READS = "\x1fread"  # and so are the rows that it reads, if those have a limit

SAVE_SECONDS = 0.25
PRUNE_SECONDS = 60.0
LEASE_ROWS = 1000
LEASE_SECONDS = 1.0
LEASE_MARGIN = 100_000


class Budget(ABC):
    def __init__(self, store: Store, window: float) -> None:
        self._store = store
        self.window = window
        self._tasks = (PeriodicTask(self.flush, SAVE_SECONDS), PeriodicTask(self.prune, PRUNE_SECONDS))

    @staticmethod
    def of(store: Store, window: float, run: Runner, margin: Margin) -> "Budget":
        """`run` makes the transaction in which a shared store is charged."""
        return SharedBudget(store, window, run, margin) if store.shared else LocalBudget(store, window)

    async def start(self) -> None:
        for task in self._tasks:
            task.start()

    async def close(self) -> None:
        for task in self._tasks:
            await task.close()
        with suppress(StoreError):
            await self.flush()

    async def prune(self) -> None:
        own = self._store.server.has_key(budget.c.agent)  # another server's window may be longer
        old = delete(budget).where(own, budget.c.second < int(time.time() - self.window))
        await self._store.run(lambda connection: connection.execute(old).close())

    async def totals(self) -> dict[str, int]:
        """Of each account on this server that has any, to be shown. Rows that are leased count as spent."""
        with suppress(StoreError):
            await self.flush()
        recent = self._store.server.has_key(budget.c.agent) & (budget.c.second >= int(time.time() - self.window))
        query = select(budget.c.agent, func.sum(budget.c.rows)).where(recent).group_by(budget.c.agent)
        found = await self._store.read(lambda connection: connection.execute(query).all())
        return {split_key(account)[1]: int(rows) for account, rows in found if rows}

    @abstractmethod
    async def charge(self, agent: str, rows: int) -> int:
        """Adds the rows, and returns the window's total."""

    @abstractmethod
    async def refund(self, agent: str, rows: int) -> None: ...

    @abstractmethod
    async def flush(self) -> None:
        """Returns once the store has every charge."""


class LocalBudget(Budget):
    """For a process that has the store to itself: memory is the truth, and the store lets it survive a restart."""

    def __init__(self, store: Store, window: float) -> None:
        super().__init__(store, window)
        self._buckets: dict[str, deque[list[int]]] = {}  # [second, rows], oldest first
        self._totals: dict[str, int] = {}
        self._unsaved: dict[tuple[str, int], int] = {}

    async def start(self) -> None:
        query = select(budget).where(budget.c.second >= int(time.time() - self.window)).order_by(budget.c.second)
        for row in await self._store.read(lambda connection: connection.execute(query).all()):
            self._buckets.setdefault(row.agent, deque()).append([row.second, row.rows])
            self._totals[row.agent] = self._totals.get(row.agent, 0) + row.rows
        await super().start()

    async def charge(self, agent: str, rows: int) -> int:
        return self.spend(agent, rows)

    def spend(self, agent: str, rows: int) -> int:
        now, buckets = time.time(), self._buckets.get(agent)
        if buckets and buckets[0][0] < now - self.window:
            self._age(agent, now)
        if rows:
            if not buckets:
                buckets = self._buckets[agent] = deque()
            if not buckets or buckets[-1][0] <= now - 1:
                buckets.append([int(now), 0])
            self._adjust(agent, buckets[-1], rows if rows < MOST_ROWS else MOST_ROWS)
        return self._totals.get(agent, 0)

    async def refund(self, agent: str, rows: int) -> None:
        for bucket in reversed(self._buckets.get(agent, ())):
            if not rows:
                break
            taken = min(rows, bucket[1])
            self._adjust(agent, bucket, -taken)
            rows -= taken

    def _adjust(self, agent: str, bucket: list[int], rows: int) -> None:
        bucket[1] += rows
        self._totals[agent] = self._totals.get(agent, 0) + rows
        self._unsaved[agent, bucket[0]] = bucket[1]

    def _age(self, agent: str, now: float) -> None:
        buckets = self._buckets.get(agent)
        while buckets and buckets[0][0] < int(now - self.window):
            second, rows = buckets.popleft()
            self._totals[agent] -= rows
            self._unsaved.pop((agent, second), None)
            if not buckets:
                del self._buckets[agent], self._totals[agent]

    async def flush(self) -> None:
        for agent in list(self._buckets):
            self._age(agent, time.time())
        unsaved, self._unsaved = self._unsaved, {}
        if rows := [{"agent": agent, "second": second, "rows": n} for (agent, second), n in unsaved.items()]:
            try:
                await self._store.run(lambda connection: connection.execute(_SET, rows).close())
            except StoreError:
                self._unsaved = unsaved | self._unsaved
                raise


@dataclass(slots=True)
class _Lease:
    """Rows that the store has been charged for, and no transaction yet."""

    left: int
    total: int  # the store's, with those
    ends: float


class SharedBudget(Budget):
    """Charges take turns in the store, through `run`. Those that arrive together share one transaction.

    While an agent is far from every limit, a charge also leases a block of rows, which later ones draw on without
    waiting. Other processes count the whole block from the start. This one misses their charges until the lease ends.
    """

    def __init__(self, store: Store, window: float, run: Runner, margin: Margin) -> None:
        super().__init__(store, window)
        self._run = run
        self._margin = margin
        self._leases: dict[str, _Lease] = {}
        self._queue: list[tuple[str, int, asyncio.Future[int]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def close(self) -> None:
        for lease in self._leases.values():
            lease.ends = 0
        await super().close()

    async def flush(self) -> None:
        if self._writer:
            await asyncio.wait([self._writer])
        for agent in list(self._leases):
            if agent in self._leases and not self._usable(agent):
                await self._take_back(agent, self._leases.pop(agent).left)

    def _usable(self, agent: str) -> _Lease | None:
        lease = self._leases.get(agent)  # the margin is asked for again, as the rules may have been reloaded
        return (
            lease
            if lease and time.monotonic() < lease.ends and self._margin(agent, lease.total) > LEASE_MARGIN
            else None
        )

    def _draw(self, agent: str, rows: int) -> int | None:
        if (lease := self._usable(agent)) and rows <= lease.left:
            lease.left -= rows
            return lease.total - lease.left
        return None

    async def charge(self, agent: str, rows: int) -> int:
        if (drawn := self._draw(agent, rows)) is not None:
            return drawn
        total: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._queue.append((agent, min(rows, MOST_ROWS), total))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._drain())
        return await total

    async def _drain(self) -> None:
        while self._queue:
            batch, self._queue = self._queue, []
            sums: dict[str, int] = {}
            for agent, rows, _ in batch:
                sums[agent] = sums.get(agent, 0) + rows
            unused = {agent: self._leases.pop(agent).left for agent in sums if agent in self._leases}
            ends = time.monotonic() + LEASE_SECONDS
            try:
                charged = await self._run(partial(self._add, sums, unused))
            except Exception as error:
                batch, self._queue = batch + self._queue, []
                for *_, total in batch:
                    if not total.done():
                        total.set_exception(error)
                return
            totals = {agent: before for agent, (before, _) in charged.items()}
            for agent, (before, leased) in charged.items():
                if leased:
                    self._leases[agent] = _Lease(leased, before + sums[agent] + leased, ends)
            for agent, rows, total in batch:
                totals[agent] += rows
                if not total.done():
                    total.set_result(totals[agent])
            # Those that came meanwhile must not end the new lease, or a busy agent would never keep one.
            batch, self._queue = self._queue, []
            for agent, rows, total in batch:
                if (drawn := self._draw(agent, rows)) is None:
                    self._queue.append((agent, rows, total))
                elif not total.done():
                    total.set_result(drawn)

    def _add(self, sums: dict[str, int], unused: dict[str, int], connection: Connection) -> _Charged:
        """`unused` is what is left of earlier leases, which end here."""
        serialize(connection, "activity")
        for agent, left in unused.items():
            _subtract(agent, left, connection)
        now, charged, rows = time.time(), _Charged(), []
        for agent, added in sums.items():
            before = int(connection.scalar(_TOTAL, {"who": agent, "oldest": int(now - self.window)}) or 0)
            leased = LEASE_ROWS if added and self._margin(agent, before + added + LEASE_ROWS) > LEASE_MARGIN else 0
            charged[agent] = before, leased
            if added:
                rows.append({"agent": agent, "second": int(now), "rows": added + leased})
        if rows:
            connection.execute(_ADD, rows)
        return charged

    async def refund(self, agent: str, rows: int) -> None:
        if (lease := self._usable(agent)) and lease.left + rows <= LEASE_ROWS:
            lease.left += rows
        else:
            await self._take_back(agent, rows)

    async def _take_back(self, agent: str, rows: int) -> None:
        def take_back(connection: Connection) -> None:
            serialize(connection, "activity")
            _subtract(agent, rows, connection)

        await self._store.run(take_back)


def _subtract(agent: str, rows: int, connection: Connection) -> None:
    """From the newest buckets: a negative one would outlive the charge that it cancels, and hide a later one."""
    mine = budget.c.agent == agent
    newest = select(budget).where(mine).order_by(budget.c.second.desc())
    for bucket in connection.execute(newest).all() if rows else ():
        if taken := min(rows, bucket.rows):
            connection.execute(
                update(budget).where(mine, budget.c.second == bucket.second).values(rows=bucket.rows - taken)
            )
            rows -= taken
