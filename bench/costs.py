"""What idle connections, many rules, tables or locks, a second worker, the recorder and a Postgres store cost."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median

import psycopg

from bench.compare import Ratio, Run, interleave
from bench.loads import UPDATE, pgbench, script, with_trigger
from bench.rig import HIGH_BUDGET, Rig, Target
from tests.record.recorded import set_up
from tests.support.database import Database

IDLE = 100
LOCKS = 10_000


def idle_connections(rig: Rig) -> str:
    target, _ = rig.proxy()

    def use(stack: contextlib.ExitStack, count: int) -> None:
        for _ in range(count):
            connection = stack.enter_context(psycopg.connect(target.dsn, autocommit=True))
            connection.execute("SELECT 1; BEGIN; UPDATE pgbench_tellers SET tbalance = 0 WHERE tid = 1; COMMIT")

    with contextlib.ExitStack() as stack:
        use(stack, 5)
        before = target.memory()
        use(stack, IDLE)
        each = (target.memory() - before) / IDLE
    return f"Memory: {before / 1e6:.0f} MB at rest, and {each / 1000:.0f} kB for each idle connection that has written"


def many_rules(rig: Rig, rounds: int, seconds: int) -> str:
    conditions = ['"public.t{}" in stmt.tables', 'stmt.functions.exists(f, f == "f{}")', 'agent == "a{}" && rows > 5']
    extra = (f"  - {{id: r{n}, when: '{conditions[n % 3].format(n)}', action: hold, message: m}}\n" for n in range(100))
    targets = [rig.proxy("default")[0], rig.proxy("many", HIGH_BUDGET + "".join(extra))[0]]
    runs = interleave(pgbench(rig, 8, "-S"), targets, rounds, seconds)
    return f"Reads with 100 more rules, as a share of the default's throughput: {Ratio.of(runs, 'many', 'default')}"


def many_tables(rig: Rig, rounds: int, seconds: int) -> str:
    target, proxy = rig.proxy()
    targets: list[Target] = []
    for count in (50, 5000):
        db = rig.database()
        for start in range(4, count, 500):
            db.run(";".join(f"CREATE TABLE t{n} (id int PRIMARY KEY)" for n in range(start, min(start + 500, count))))
        db.admin("VACUUM ANALYZE")
        targets.append(replace(target, name=str(count), dsn=proxy.dsn(db)))
    commit = script(rig, "commit", "BEGIN;\nUPDATE pgbench_accounts SET abalance = 1 WHERE aid = :aid;\nCOMMIT;")
    runs = interleave(pgbench(rig, 1, commit), targets, rounds, seconds)
    return f"A one-row transaction's time with 5,000 tables, over its time with 50: {Ratio.of(runs, '50', '5000')}"


def many_locks(rig: Rig, rounds: int, seconds: int) -> str:
    (target, _), lines = rig.proxy(), []
    for name, flag in {"": script(rig, "alone", f"{UPDATE};"), ", with a trigger": with_trigger(rig)}.items():
        run = partial(_beside_locks, rig, pgbench(rig, 1, flag))
        runs = interleave(run, [replace(target, name=str(locks)) for locks in (0, LOCKS)], rounds, seconds)
        none, many = (median(run.p50_ms or 0 for run in each) for each in runs.values())
        lines.append(
            f"A one-row UPDATE's time with {LOCKS:,} locks held elsewhere, over its time with none{name}: "
            f"{Ratio.of(runs, '0', str(LOCKS))}; at the median, {many:.2f} ms and {none:.2f} ms"
        )
    return "\n".join(lines)


def _beside_locks(rig: Rig, load: Callable[[Target, int], Run], target: Target, seconds: int) -> Run:
    """The target's name is the number of locks."""
    with psycopg.connect(rig.db.dsn, autocommit=True) as other:
        other.execute("SELECT count(pg_advisory_lock(n)) FROM generate_series(1, %s::int) n", [int(target.name)])
        return load(target, seconds)


def production(rig: Rig, rounds: int, seconds: int) -> str:
    recorded = rig.database()
    set_up(recorded)
    recording, proxy = rig.proxy("the recorder", record={"dsn": recorded.admin_dsn})
    others = [
        replace(recording, dsn=proxy.dsn(recorded)),
        rig.proxy("a Postgres store", state=Database(rig.cluster).dsn)[0],
    ]
    targets, lines = [rig.proxy("plain")[0], *others], []
    for name, flags in {"One-row UPDATE": [script(rig, "alone", f"{UPDATE};")], "TPC-B": []}.items():
        runs = interleave(pgbench(rig, 8, *flags), targets, rounds, seconds)
        shares = [f"with {other.name} {Ratio.of(runs, other.name, 'plain')}" for other in others]
        lines.append(f"{name}, as a share of the throughput with neither: {', '.join(shares)}")
    return "\n".join(lines)


def two_workers(rig: Rig, rounds: int, seconds: int) -> str:
    targets = [rig.proxy("one")[0], rig.proxy("two", workers=2)[0]]
    reads, writes = (interleave(pgbench(rig, 8, *flags), targets, rounds, seconds) for flags in (["-S"], []))
    return f"Two workers over one: reads {Ratio.of(reads, 'two', 'one')}, TPC-B {Ratio.of(writes, 'two', 'one')}"


def command_start(rig: Rig) -> str:
    _, proxy = rig.proxy()
    commands = {
        "python": lambda: subprocess.run([sys.executable, "-c", "pass"], check=True),
        "holds": lambda: proxy.cli("holds", check=True),
        "check": lambda: proxy.cli("check", "-c", "SELECT 1", check=True),
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(7):
        for name, command in commands.items():
            began = time.perf_counter()
            command()
            times[name].append(time.perf_counter() - began)
    python, holds, check = map(median, times.values())
    return f"`interlock holds` takes {holds:.2f} s, {holds / check:.2f} of `check`'s time; bare Python {python:.2f} s"
