"""The loads. Postgres's own C clients drive all that they can, so that a slow client does not flatter the proxy."""

import itertools
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.compare import Run
from bench.executemany import executemany, with_asyncpg, with_psycopg
from bench.rig import SCALE, Rig, Target

UPDATE = "UPDATE pgbench_accounts SET abalance = :tid WHERE aid = :aid"


@dataclass(frozen=True)
class Load:
    name: str
    clients: int
    run: Callable[[Target, int], Run]
    distant: bool = False  # Postgres is behind a network with a delay


def pgbench(rig: Rig, clients: int, *flags: str) -> Callable[[Target, int], Run]:
    def run(target: Target, seconds: int) -> Run:
        seconds += clients // 32  # pgbench's clock runs while its clients log in, though its rate leaves that out
        with tempfile.TemporaryDirectory() as logs:
            command = [rig.program("pgbench"), "-n", f"-c{clients}", f"-T{seconds}", f"-s{SCALE}", *flags, target.dsn]
            cpu = target.cpu_seconds()
            done = subprocess.run([*command, "-l"], cwd=logs, capture_output=True, text=True)
            cpu = target.cpu_seconds() - cpu
            if done.returncode:
                raise SystemExit(f"pgbench failed through {target.name}:\n{done.stderr[-2000:]}")
            times = [int(line.split()[2]) / 1000 for log in Path(logs).iterdir() for line in log.open()]
        cuts = statistics.quantiles(times, n=100, method="inclusive")
        rate = float(re.findall(r"tps = ([\d.]+)", done.stdout)[0])
        return Run(rate, cpu / len(times) * 1e6, cuts[49], cuts[98])

    return run


def script(rig: Rig, name: str, text: str, weight: int = 1) -> str:
    path = rig.folder / f"{name}.sql"
    path.write_text(f"\\set aid random(1, {SCALE * 100_000})\n\\set tid random(1, {SCALE * 10})\n{text}\n")
    return f"-f{path}@{weight}"


def with_trigger(rig: Rig) -> str:
    """A one-row UPDATE that has no proof, so its commit walks the lock table."""
    rig.db.run("""
        CREATE TABLE IF NOT EXISTS touched AS SELECT *, now() AS updated_at FROM pgbench_accounts;
        CREATE UNIQUE INDEX IF NOT EXISTS touched_aid ON touched (aid);
        CREATE OR REPLACE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.updated_at = now(); RETURN NEW; END';
        CREATE OR REPLACE TRIGGER touch BEFORE UPDATE ON touched FOR EACH ROW EXECUTE FUNCTION touch()""")
    rig.db.run("VACUUM ANALYZE touched")
    return script(rig, "touched", f"{UPDATE.replace('pgbench_accounts', 'touched')};")


def in_a_function(rig: Rig) -> str:
    rig.db.run(f"""
        CREATE OR REPLACE FUNCTION set_balance(account int, balance int) RETURNS void LANGUAGE plpgsql
            AS 'BEGIN {UPDATE.replace(":aid", "account").replace(":tid", "balance")}; END'""")
    return script(rig, "function", "SELECT set_balance(:aid, :tid);")


def orm_mix(rig: Rig) -> list[str]:
    """Forty read shapes and two small write transactions. Values are inline, so hardly any text comes twice."""
    columns = ['"a"."aid"', '"a"."aid", "a"."abalance"', '"a"."bid", "a"."filler"', "count(*)"]
    filters = [
        'WHERE "a"."aid" = :aid LIMIT 21',
        *(f'WHERE "a"."aid" IN ({", ".join([":aid"] * count)})' for count in (2, 3, 5, 8)),
        'WHERE "a"."aid" BETWEEN :aid AND :aid + 10',
        'WHERE "a"."aid" = :aid AND "a"."filler" <> \'user :tid\'',
        'JOIN "pgbench_branches" "b" ON "b"."bid" = "a"."bid" WHERE "a"."aid" = :aid',
        'WHERE "a"."aid" = :aid AND EXISTS (SELECT 1 FROM "pgbench_tellers" "t" WHERE "t"."tid" = :tid)',
        "WHERE \"a\".\"aid\" = :aid /* controller='accounts',trace=':aid' */",
    ]
    reads = [
        f'SELECT {what} FROM "pgbench_accounts" "a" {where};' for what, where in itertools.product(columns, filters)
    ]
    writes = [
        'BEGIN;\nUPDATE "pgbench_accounts" SET "abalance" = :tid WHERE "pgbench_accounts"."aid" = :aid;\nCOMMIT;',
        'BEGIN;\nINSERT INTO "pgbench_history" ("tid", "aid") VALUES (:tid, :aid) RETURNING "aid";\nCOMMIT;',
    ]
    return [script(rig, f"orm{n}", text, 2 if text in writes else 1) for n, text in enumerate(reads + writes)]


def copy_in(rig: Rig, clients: int) -> Callable[[Target, int], Run]:
    """10,000 rows of 100 bytes a transaction, which is the most that the default policy passes."""
    data, commands = rig.folder / "rows.tsv", rig.folder / "copy.sql"
    data.write_text("".join(f"{n}\t{'x' * 94}\n" for n in range(10_000)))
    rig.db.run("CREATE TABLE IF NOT EXISTS copied (id int, note text) WITH (autovacuum_enabled = off)")

    def run(target: Target, seconds: int) -> Run:
        count = 20 * seconds
        commands.write_text(f"BEGIN;\n\\copy copied FROM '{data}'\nCOMMIT;\n" * count)
        rig.db.run("TRUNCATE copied")
        command = [rig.program("psql"), "-qX", "-vON_ERROR_STOP=1", "-f", commands, target.dsn]
        cpu, began = target.cpu_seconds(), time.perf_counter()
        if any([process.wait() for process in [subprocess.Popen(command) for _ in range(clients)]]):  # noqa: C419
            raise SystemExit(f"COPY failed through {target.name}")
        total = count * clients
        return Run(total / (time.perf_counter() - began), (target.cpu_seconds() - cpu) / total * 1e6)

    return run


def loads(rig: Rig) -> list[Load]:
    built_in = {"reads, simple": ["-S"], "reads, prepared": ["-S", "-Mprepared"], "TPC-B": []}
    large = script(rig, "large", "SELECT * FROM pgbench_accounts LIMIT 100000;")
    alone, whole = script(rig, "alone", f"{UPDATE};"), script(rig, "whole", f"BEGIN\\; {UPDATE}\\; COMMIT;")
    ranged = script(rig, "ranged", f"{UPDATE.replace('= :aid', 'BETWEEN :aid AND :aid + 4')};")
    drivers = {"psycopg": with_psycopg, "asyncpg": with_asyncpg}
    return [
        *(Load(name, n, pgbench(rig, n, *flags)) for name, flags in built_in.items() for n in (1, 8, 64)),
        Load("TPC-B, prepared", 8, pgbench(rig, 8, "-Mprepared")),
        Load("UPDATE, autocommit", 8, pgbench(rig, 8, alone)),
        Load("UPDATE, prepared", 8, pgbench(rig, 8, alone, "-Mprepared")),
        Load("UPDATE, one call", 8, pgbench(rig, 8, whole)),
        Load("UPDATE, prepared, trigger", 8, pgbench(rig, 8, with_trigger(rig), "-Mprepared")),
        Load("UPDATE, prepared, estimated", 8, pgbench(rig, 8, ranged, "-Mprepared")),
        Load("UPDATE, prepared, in a function", 8, pgbench(rig, 8, in_a_function(rig), "-Mprepared")),
        *(
            Load(f"executemany, {name}", n, executemany(rig, n, client), distant=True)
            for name, client in drivers.items()
            for n in (1, 8)
        ),
        Load("ORM mix", 8, pgbench(rig, 8, *orm_mix(rig))),
        Load("large result", 8, pgbench(rig, 8, large)),
        Load("COPY in", 8, copy_in(rig, 8)),
        Load("connection set-up", 8, pgbench(rig, 8, "-S", "-C")),
    ]
