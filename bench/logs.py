"""`interlock triage query-families` on large logs: its peak memory, and its speed beside pgbadger on one core.

    python bench/logs.py [--large-mb 1000] [--race-mb 20] [--rounds 3]

Speed is a ratio of CPU times within one run, so other work on the machine does not decide it. Exits 1 on a miss.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

MOST_MB = 200
LEAST_RATIO = 2.0
PREFIX = "%t [%p]: [%l-1] user=%u,db=%d,app=%a,client=%h "
STATEMENTS = (
    "statement: SELECT id, total FROM orders_{t} WHERE customer_id = {n} AND state = 'open' ORDER BY id LIMIT 20",
    "statement: UPDATE stock_{t} SET held = held + {t}, changed = '2025-03-04 10:{t:02}:00' WHERE sku = 'S-{n}'",
    'statement: SELECT "c"."id", "c"."name", sum("o"."total")\n\tFROM "customers" "c"\n\tJOIN "orders_{t}" "o" '
    'ON "o"."customer_id" = "c"."id"\n\tWHERE "c"."id" IN ({n}, {t}, 7) GROUP BY 1, 2 /* request {n} */',
    "execute <unnamed>: INSERT INTO events_{t} (actor, body) VALUES ($1, $2)\n"
    "{head}DETAIL:  parameters: $1 = '{n}', $2 = 'viewed page {n}'",
)


class Usage(NamedTuple):
    cpu_seconds: float
    peak_mb: float


def write_log(path: Path, megabytes: int, *, hostile: bool) -> int:
    """Returns how many statements it wrote. In a hostile log, one in three is unique, and one line is a fifth of it."""
    chance, written, count = random.Random(1), 0, 0
    with path.open("w") as log:
        while written < megabytes * 1_000_000:
            count += 1
            second, pid = count // 100, 1000 + (count if hostile else chance.randrange(50))
            head = f"2025-03-04 {second // 3600 % 24:02}:{second // 60 % 60:02}:{second % 60:02} UTC [{pid}]: "
            head += f"[{count}-1] user=web,db=store,app=till,client=10.0.0.7 "
            written += log.write(f"{head}LOG:  duration: {chance.expovariate(0.1):.3f} ms  ")
            if hostile and count == 100_000:
                written += log.write("statement: SELECT '")
                written += sum(log.write("x" * 200_000) for _ in range(megabytes)) + log.write("'\n")
            elif hostile and count % 3 == 0:
                written += log.write(f"statement: SELECT total FROM report_{count} WHERE id = {count}\n")
            else:
                text = chance.choice(STATEMENTS).format(t=chance.randrange(50), n=chance.randrange(10**7), head=head)
                written += log.write(text + "\n")
    return count


def measure(command: list[str], output: Path) -> Usage:
    with output.open("w") as stdout:
        process = subprocess.Popen(command, stdout=stdout)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command[0]} exited with {process.returncode}")
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def triage(log: Path, statements: int) -> Usage:
    command = [sys.executable, "-m", "pginterlock", "triage", "--workspace", str(log.parent / "workspace")]
    usage = measure([*command, "query-families", str(log)], output := log.with_suffix(".json"))
    report = json.loads(output.read_text())
    if (report["statements"], report["unparsed_lines"]) != (statements, 0):
        sys.exit(f"triage counted {report['statements']} of {statements} statements")
    return usage


def pgbadger(log: Path, statements: int) -> Usage:
    command = ["pgbadger", "--quiet", "--jobs", "1", "-f", "stderr", "--prefix", PREFIX, "-x", "text", "-o", "-"]
    usage = measure([*command, "--pid-dir", str(log.parent), str(log)], output := log.with_suffix(".txt"))
    if f"Number of queries: {statements:,}" not in output.read_text():
        sys.exit(f"pgbadger did not count {statements:,} statements, so the two did different work")
    return usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--large-mb", type=int, default=1000, help="0 leaves the memory run out")
    parser.add_argument("--race-mb", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves the race out")
    options = parser.parse_args()
    if options.rounds and not shutil.which("pgbadger"):
        sys.exit("pgbadger is not installed")
    met = True
    with tempfile.TemporaryDirectory(prefix="interlock-logs-") as folder:
        log = Path(folder) / "postgres.log"
        if options.rounds:
            count = write_log(log, options.race_mb, hostile=False)
            rounds = [(triage(log, count), pgbadger(log, count)) for _ in range(options.rounds)]
            ratios = [theirs.cpu_seconds / ours.cpu_seconds for ours, theirs in rounds]
            for ours, theirs in rounds:
                print(f"{options.race_mb} MB: triage {ours.cpu_seconds:.1f} s, pgbadger {theirs.cpu_seconds:.1f} s")
            ratio = statistics.median(ratios)
            print(f"speed: {ratio:.1f} times pgbadger ({min(ratios):.1f} to {max(ratios):.1f}); needs {LEAST_RATIO}")
            met &= ratio >= LEAST_RATIO
        if options.large_mb:
            count = write_log(log, options.large_mb, hostile=True)
            usage = triage(log, count)
            print(f"{options.large_mb} MB, {count:,} statements, a third of them unique: {usage.cpu_seconds:.0f} s")
            print(f"memory: {usage.peak_mb:.0f} MB at the peak; needs under {MOST_MB}")
            met &= usage.peak_mb < MOST_MB
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
