"""The proxy against PgBouncer. Every figure is a ratio within one run.

python -m bench [--rounds 5] [--seconds 2] [--only TPC-B] [--clients 8] [--against REVISION]
"""

import argparse
import os
import platform
import re
from contextlib import nullcontext
from operator import attrgetter
from statistics import median

from bench import costs
from bench.compare import Ratio, added_latency, interleave
from bench.loads import loads
from bench.rig import HIGH_BUDGET, HIGH_ROW_BUDGET, rig
from tests.compare.builds import checkout

HEADER = (
    "| Load | Clients | Share of PgBouncer | Per second | Added ms, p50 / p99 | PgBouncer's | CPU µs each | MB |\n"
    "|---|--:|--:|--:|--:|--:|--:|--:|"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2, help="of each run")
    parser.add_argument("--only", help="a pattern for the loads' names; `costs` for the figures after the chart")
    parser.add_argument("--clients", type=int)
    parser.add_argument("--against", metavar="REVISION", help="also run that revision's proxy in every round")
    options = parser.parse_args()
    rounds, seconds = options.rounds, options.seconds

    with rig() as bench, checkout(options.against) if options.against else nullcontext() as tree:
        print(f"{os.cpu_count()} cores, {platform.machine()}, Postgres {bench.cluster.version}, ", end="")
        print(f"Python {platform.python_version()}. Median (lowest–highest) of {rounds} rounds of {seconds} s.\n")
        print(HEADER)
        near, distant, chart = [bench.direct, bench.pgbouncer(), bench.proxy()[0]], bench.distant(), []
        if tree:
            has_both = "insert-budget" in (tree / "rules" / "default.yaml").read_text()
            near.append(bench.proxy(options.against, HIGH_BUDGET if has_both else HIGH_ROW_BUDGET, tree=tree)[0])
        for load in loads(bench):
            if not re.search(options.only or "", load.name) or options.clients not in (None, load.clients):
                continue
            targets = distant if load.distant else near
            proxy, runs = targets[2], interleave(load.run, targets, rounds, seconds)
            share = Ratio.of(runs, proxy.name, "pgbouncer")
            cpu = [f"{median(run.cpu_us for run in runs[name]):,.0f}" for name in (proxy.name, "pgbouncer")]
            cells = [
                load.name,
                load.clients,
                share,
                f"{median(run.rate for run in runs[proxy.name]):,.0f}",
                added_latency(runs, proxy.name),
                added_latency(runs, "pgbouncer"),
                " / ".join(cpu),
                f"{proxy.memory() / 1e6:.0f}",
            ]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
            chart.append(f"{load.name:>31} ×{load.clients:<3}{share.median:5.2f} {share.bar()}")
            if options.against in runs:
                rate, cost = (Ratio.of(runs, proxy.name, options.against, attrgetter(of)) for of in ("rate", "cpu_us"))
                chart[-1] = f"{chart[-1]:<91}against {options.against}: throughput {rate}, CPU {cost}"
        print("\nShare of PgBouncer's throughput; | is PgBouncer, ▒ the spread.", *chart, "", sep="\n")

        if options.only in (None, "costs"):
            print(costs.idle_connections(bench), flush=True)
            for cost in (costs.many_rules, costs.many_tables, costs.many_locks, costs.two_workers, costs.production):
                print(cost(bench, rounds, seconds), flush=True)
            print(costs.command_start(bench))


if __name__ == "__main__":
    main()
