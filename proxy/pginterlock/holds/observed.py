"""What observe mode would have stopped, counted by rule and statement shape."""

import hashlib
import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from pginterlock.holds.periodic import PeriodicTask
from pginterlock.policy.verdict import Action, Match
from pginterlock.store.dialect import serialize, upsert
from pginterlock.store.store import Store, StoreError
from pginterlock.store.tables import observations

SHAPE_LENGTH = 2_000
SHAPES_IN_MEMORY = 2_000
SHAPES_IN_STORE = 20_000
OTHER = "(other statements)"  # past either limit, a rule's count stays right and the shape is given up

Key = tuple[str, str, str, str, str]
_KEY = ("agent", "database", "rule", "action", "shape")


@dataclass(slots=True)
class Observation:
    rule: str
    action: str
    shape: str
    count: int
    agents: list[str]
    databases: list[str]
    first_at: float
    last_at: float


def _digest(key: Key) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()


def _write(connection: Connection, counts: dict[Key, int]) -> None:
    serialize(connection, "observations")
    room = SHAPES_IN_STORE - connection.execute(select(func.count()).select_from(observations)).scalar_one()
    digests = observations.c.digest
    known = set(connection.scalars(select(digests).where(digests.in_([_digest(key) for key in counts]))))
    now, rows = time.time(), []
    for key, times in counts.items():
        if _digest(key) not in known:
            room -= 1
            key = key if room >= 0 else (*key[:4], OTHER)
        named = dict(zip(_KEY, key, strict=True))
        rows.append({**named, "digest": _digest(key), "times": times, "first_at": now, "last_at": now})
    added = upsert(connection, observations)
    more = {"times": observations.c.times + added.excluded.times, "last_at": added.excluded.last_at}
    connection.execute(added.on_conflict_do_update(index_elements=[digests], set_=more), rows)


class Tally:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._counts: dict[Key, int] = {}
        self._writer = PeriodicTask(self.flush, 1.0)

    def start(self) -> None:
        self._writer.start()

    async def close(self) -> None:
        await self._writer.close()
        with suppress(StoreError):
            await self.flush()

    def add(self, agent: str, database: str, matches: Sequence[Match], shape: str) -> None:
        for match in matches:
            if match.action is not Action.ALLOW:
                self._count((agent, database, match.rule, match.action.value, shape[:SHAPE_LENGTH]), 1)

    def _count(self, key: Key, times: int) -> None:
        if key not in self._counts and len(self._counts) >= SHAPES_IN_MEMORY:
            key = (*key[:4], OTHER)
        self._counts[key] = self._counts.get(key, 0) + times

    async def flush(self) -> None:
        counts, self._counts = self._counts, {}
        if counts:
            try:
                await self._store.run(lambda connection: _write(connection, counts))
            except StoreError:
                for key, times in counts.items():
                    self._count(key, times)
                raise

    async def report(self, *, agent: str | None = None, rule: str | None = None) -> list[Observation]:
        """The most frequent first."""
        with suppress(StoreError):
            await self.flush()
        query = select(observations).order_by(observations.c.agent, observations.c.database)
        if agent:
            query = query.where(observations.c.agent == agent)
        if rule:
            query = query.where(observations.c.rule == rule)

        def read(connection: Connection) -> list[Observation]:
            found: dict[tuple[str, str, str], Observation] = {}
            for row in connection.execute(query):
                key = (row.rule, row.action, row.shape)
                seen = found.setdefault(key, Observation(*key, 0, [], [], row.first_at, row.last_at))
                seen.count += row.times
                seen.agents += [row.agent] * (row.agent not in seen.agents)
                seen.databases += [row.database] * (row.database not in seen.databases)
                seen.first_at, seen.last_at = min(seen.first_at, row.first_at), max(seen.last_at, row.last_at)
            return sorted(found.values(), key=lambda seen: (-seen.count, seen.rule, seen.shape))

        return await self._store.read(read)
