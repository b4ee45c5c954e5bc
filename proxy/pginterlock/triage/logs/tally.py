"""Totals by family in bounded memory: lossy counting, weighted by time."""

import heapq
import sys
from dataclasses import dataclass

from pginterlock.triage.logs.runs import Run
from pginterlock.triage.normalize import fingerprint

MAX_FAMILIES = 40_000
MAX_BYTES = 40_000_000

Key = tuple[str, str | None, str | None, str | None]  # fingerprint, database, user, application


@dataclass(slots=True)
class Total:
    text: str
    missed_ms: float  # the most that this family can have lost while it was out of the tally
    slowest: Run
    count: int = 0
    timed: int = 0
    total_ms: float = 0.0
    max_ms: float = 0.0


def _size(run: Run) -> int:
    return sys.getsizeof(run.sql) + sys.getsizeof(run.parameters)


class Tally:
    def __init__(self, database: str | None = None) -> None:
        self.totals: dict[Key, Total] = {}
        self.statements = 0
        self.untimed = 0
        self.total_ms = 0.0
        self.dropped = 0
        self.floor_ms = 0.0  # no family that was dropped had more time than this
        self._database = database
        self._bytes = 0

    def add(self, run: Run) -> None:
        _, database, user, application = run.origin
        if self._database not in (None, database):
            return
        shape, text = fingerprint(run.sql)
        if not shape:
            return
        key = (shape, database, user, application)
        total = self.totals.get(key)
        if total is None:
            total = self.totals[key] = Total(text, self.floor_ms, run)
            self._bytes += 2 * sys.getsizeof(text) + _size(run)
        total.count += run.executed
        self.statements += run.executed
        if run.ms is None:
            self.untimed += run.executed
        else:
            total.timed += run.executed
            total.total_ms += run.ms
            self.total_ms += run.ms
            total.max_ms = max(total.max_ms, run.ms)
            if (run.executed, run.ms) > (total.slowest.executed, total.slowest.ms or 0):
                self._bytes += _size(run) - _size(total.slowest)
                total.slowest = run
        if len(self.totals) > MAX_FAMILIES or self._bytes > MAX_BYTES:
            self._drop_lightest()

    def top(self, limit: int) -> list[tuple[Key, Total]]:
        return heapq.nlargest(limit, self.totals.items(), key=lambda item: (item[1].total_ms, item[1].count))

    def _drop_lightest(self) -> None:
        ranked = sorted(self.totals.items(), key=lambda item: (item[1].total_ms + item[1].missed_ms, item[1].count))
        self.totals, self._bytes = {}, 0
        while ranked and len(self.totals) < MAX_FAMILIES // 2 and self._bytes < MAX_BYTES // 2:
            key, total = ranked.pop()
            self.totals[key] = total
            self._bytes += 2 * sys.getsizeof(total.text) + _size(total.slowest)
        if ranked:
            self.dropped += len(ranked)
            self.floor_ms = max(self.floor_ms, ranked[-1][1].total_ms + ranked[-1][1].missed_ms)
