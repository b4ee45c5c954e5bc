"""Interleaved rounds, and the ratios that come of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from bench.rig import Target


@dataclass(frozen=True)
class Run:
    rate: float  # transactions a second
    cpu_us: float  # of the proxy or PgBouncer, for each
    p50_ms: float | None = None
    p99_ms: float | None = None


Runs = dict[str, list[Run]]


@dataclass(frozen=True)
class Ratio:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, runs: Runs, top: str, bottom: str, value: Callable[[Run], float] = lambda run: run.rate) -> "Ratio":
        """Each round gives its own ratio, so that a slow minute falls on both sides."""
        ratios = [value(a) / value(b) for a, b in zip(runs[top], runs[bottom], strict=True)]
        return cls(median(ratios), min(ratios), max(ratios))

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.low:.2f}–{self.high:.2f})"

    def bar(self, width: int = 40) -> str:
        """Solid up to the lowest round, shaded up to the highest, with a tick at 1.0."""
        low, high = (min(round(value * width), width + 10) for value in (self.low, self.high))
        cells = ("█" * low + "▒" * (high - low)).ljust(width + 10)
        return f"{cells[:width]}|{cells[width:]}".rstrip()


def interleave(run: Callable[[Target, int], Run], targets: Sequence[Target], rounds: int, seconds: int) -> Runs:
    """Each round starts with another target."""
    runs: Runs = {target.name: [] for target in targets}
    for target in targets:
        run(target, 1)  # warm up
    for number in range(rounds):
        first = number % len(targets)
        for target in (*targets[first:], *targets[:first]):
            runs[target.name].append(run(target, seconds))
    return runs


def added_latency(runs: Runs, name: str) -> str:
    """Milliseconds over a direct connection, at the median and the 99th percentile."""
    if runs[name][0].p50_ms is None:
        return "–"
    pairs = list(zip(runs[name], runs["direct"], strict=True))
    added = [median(getattr(a, field) - getattr(b, field) for a, b in pairs) for field in ("p50_ms", "p99_ms")]
    return f"{added[0]:+.2f} / {added[1]:+.2f}"
