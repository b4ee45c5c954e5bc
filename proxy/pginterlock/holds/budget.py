"""How many rows each agent has changed without approval, in a sliding window of one-second buckets."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

from sqlalchemy import Connection, bindparam, delete, func, select, update

from pginterlock.store.dialect import fixed_upsert, serialize
from pginterlock.store.store import Store, StoreError
from pginterlock.store.tables import budget

MOST_ROWS = 10**15  # keeps a sum within a bigint
_RECENT = (budget.c.agent == bindparam("who")) & (budget.c.second >= bindparam("oldest"))
_TOTAL = select(func.coalesce(func.sum(budget.c.rows), 0)).where(_RECENT)
_SET = fixed_upsert(budget, '"rows" = excluded."rows"')
_ADD = fixed_upsert(budget, '"rows" = budget."rows" + excluded."rows"')

Runner = Callable[[Callable[[Connection], dict[str, int]]], Awaitable[dict[str, int]]]


def prune(connection: Connection, window: float) -> None:
    connection.execute(delete(budget).where(budget.c.second < int(time.time() - window)))


class LocalBudget:
    """For a process that has the store to itself: memory is the truth, and the store lets it survive a restart."""

    def __init__(self, store: Store, window: float) -> None:
        self._store = store
        self._window = window
        self._buckets: dict[str, deque[list[int]]] = {}  # [second, rows], oldest first
        self._totals: dict[str, int] = {}
        self._unsaved: dict[tuple[str, int], int] = {}

    async def load(self) -> None:
        query = select(budget).where(budget.c.second >= int(time.time() - self._window)).order_by(budget.c.second)
        for row in await self._store.read(lambda connection: connection.execute(query).all()):
            self._buckets.setdefault(row.agent, deque()).append([row.second, row.rows])
            self._totals[row.agent] = self._totals.get(row.agent, 0) + row.rows

    async def charge(self, agent: str, rows: int) -> int:
        return self.spend(agent, rows)

    def spend(self, agent: str, rows: int) -> int:
        now = time.time()
        self._age(agent, now)
        if rows:
            buckets = self._buckets.setdefault(agent, deque())
            if not buckets or buckets[-1][0] < int(now):
                buckets.append([int(now), 0])
            self._adjust(agent, buckets[-1], rows)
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
        while buckets and buckets[0][0] < int(now - self._window):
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


class SharedBudget:
    """Charges take turns in the store, through `run`. Those that arrive together share one transaction."""

    def __init__(self, store: Store, window: float, run: Runner) -> None:
        self._store = store
        self._window = window
        self._run = run
        self._queue: list[tuple[str, int, asyncio.Future[int]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def load(self) -> None:
        """Nothing is kept in memory."""

    async def flush(self) -> None:
        if self._writer:
            await asyncio.wait([self._writer])

    async def charge(self, agent: str, rows: int) -> int:
        total: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._queue.append((agent, rows, total))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._drain())
        return await total

    async def _drain(self) -> None:
        while self._queue:
            batch, self._queue = self._queue, []
            sums: dict[str, int] = {}
            for agent, rows, _ in batch:
                sums[agent] = sums.get(agent, 0) + rows
            try:
                totals = await self._run(partial(self._add, sums))
            except Exception as error:
                batch, self._queue = batch + self._queue, []
                for *_, total in batch:
                    if not total.done():
                        total.set_exception(error)
                return
            for agent, rows, total in batch:
                totals[agent] += rows
                if not total.done():
                    total.set_result(totals[agent])

    def _add(self, sums: dict[str, int], connection: Connection) -> dict[str, int]:
        """Returns each agent's total from before."""
        serialize(connection, "activity")
        now = time.time()
        oldest = int(now - self._window)
        before = {agent: int(connection.scalar(_TOTAL, {"who": agent, "oldest": oldest}) or 0) for agent in sums}
        if rows := [{"agent": agent, "second": int(now), "rows": n} for agent, n in sums.items() if n]:
            connection.execute(_ADD, rows)
        return before

    async def refund(self, agent: str, rows: int) -> None:
        # From the newest buckets: a negative one would outlive the charge that it cancels, and hide a later one.
        def take_back(connection: Connection) -> None:
            serialize(connection, "activity")
            mine, left = budget.c.agent == agent, rows
            for bucket in connection.execute(select(budget).where(mine).order_by(budget.c.second.desc())).all():
                if taken := min(left, bucket.rows):
                    same = update(budget).where(mine, budget.c.second == bucket.second)
                    connection.execute(same.values(rows=bucket.rows - taken))
                    left -= taken

        await self._store.run(take_back)
