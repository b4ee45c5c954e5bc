"""What is counted over all workers: connections, and failed logins."""

import time
from collections import Counter
from collections.abc import Callable

FREE_FAILURES = 10  # for one name from one address; each is forgotten after a second
LONGEST_WAIT = 5.0
LONGEST_DEBT = 60.0
REMEMBERED = 10_000


class LoginLimits:
    def __init__(self, connections: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = connections
        self._clock = clock
        self._total = 0
        self._seats: Counter[str] = Counter()
        self._clear_at: dict[tuple[str, str], float] = {}  # when all of its failures are forgotten

    def seated(self) -> int:
        return self._total

    def seat(self, agent: str, limit: int | None) -> str | None:
        if limit is not None and self._seats[agent] >= limit:
            return f'agent "{agent}" has reached its limit of {limit}'
        if self._total >= self._limit:
            return f"the proxy has reached its limit of {self._limit}"
        self._total += 1
        self._seats[agent] += 1
        return None

    def leave(self, agent: str) -> None:
        self._total -= 1
        self._seats[agent] -= 1
        if not self._seats[agent]:
            del self._seats[agent]

    def turn(self, address: str, name: str) -> float | None:
        """Guesses are slowed to one a second, not locked out, so that the right password still gets its turn."""
        wait = self._clear_at.get((address, name), 0.0) - self._clock() - (FREE_FAILURES - 1)
        if wait <= 0:
            return 0.0
        if wait > LONGEST_WAIT:
            return None
        self.charge(address, name, 1)
        return wait

    def charge(self, address: str, name: str, failures: int) -> None:
        now = self._clock()
        debt = max(self._clear_at.pop((address, name), now) - now, 0.0)
        self._clear_at[address, name] = now + min(debt + failures, LONGEST_DEBT)
        if len(self._clear_at) > REMEMBERED:
            del self._clear_at[next(iter(self._clear_at))]
