"""interlock triage: the runbook's steps, each printing one JSON report."""

import json
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from pginterlock.cli.command import fail, new_app
from pginterlock.triage.findings import Json
from pginterlock.triage.live import Limits
from pginterlock.triage.runbook import Runbook

app = new_app("Diagnose a database, cheapest evidence first. Exit 1: blocked or failed. Exit 2: bad input.")

Logs = Annotated[list[str] | None, typer.Argument(metavar="[LOG]...", help="Log files, or folders of them.")]
LinePrefix = Annotated[str | None, typer.Option(help="The server's log_line_prefix, where it is not detected.")]
Interval = Annotated[float, typer.Option(help="Seconds between the two samples.")]
_DEFAULT = Limits()


class _Progress:
    def __init__(self) -> None:
        self._next = 0.0

    def __call__(self, path: Path, done: int, size: int) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + 2
            share = done / max(size, done, 1)
            print(f"interlock: reading {path.name!r}: {share:.0%} of {size / 1e6:,.0f} MB", file=sys.stderr)


def _print(report: Json) -> None:
    # ASCII only, so that no control character from a log reaches the terminal.
    print(json.dumps(report, indent=2))
    if report["status"] != "done":
        fail(json.dumps(report["reason"])[1:-1].replace('\\"', '"'), 2 if report["status"] == "bad_input" else 1)


@app.callback()
def options(
    context: typer.Context,
    workspace: Annotated[Path, typer.Option(metavar="DIR", help="Keeps the state.")] = Path(".interlock-triage"),
    timeout: Annotated[float, typer.Option(min=0.01, max=60, help="Seconds for each statement.")] = (
        _DEFAULT.statement_seconds
    ),
    max_cost: Annotated[float, typer.Option(min=0, help="The dearest plan that ANALYZE may run.")] = _DEFAULT.max_cost,
) -> None:
    context.obj = Runbook(workspace, Limits(statement_seconds=timeout, max_cost=max_cost), _Progress())


@app.command()
def inspect(
    context: typer.Context,
    logs: Logs = None,
    dsn: Annotated[str | None, typer.Option(help="Kept for later steps in a file that only you can read.")] = None,
    log_line_prefix: LinePrefix = None,
) -> None:
    """Find what evidence exists."""
    _print(context.obj.inspect(logs or (), dsn, log_line_prefix))


@app.command()
def query_families(
    context: typer.Context,
    logs: Logs = None,
    limit: Annotated[int, typer.Option(help="Families to list.")] = 20,
    source: Annotated[str | None, typer.Option(help="logs or pg_stat_statements. Logs, if there are any.")] = None,
    database: Annotated[str | None, typer.Option(help="Only this database's statements.")] = None,
    log_line_prefix: LinePrefix = None,
) -> None:
    """Rank statements by total time."""
    runbook: Runbook = context.obj
    _print(
        runbook.query_families(
            logs or (), limit=limit, source=source, database=database, log_line_prefix=log_line_prefix
        )
    )


@app.command()
def activity(context: typer.Context) -> None:
    """Show waits and blocking chains."""
    _print(context.obj.activity())


@app.command()
def explain(
    context: typer.Context,
    family: Annotated[str, typer.Argument(metavar="ID", help="A family's id or rank.")],
    analyze: Annotated[bool, typer.Option("--analyze", help="Run it too, where explain has allowed that.")] = False,
    value: Annotated[list[str] | None, typer.Option(help="For $1; repeat it for $2 and so on.")] = None,
) -> None:
    """Show a family's plan."""
    _print(context.obj.explain(family, analyze=analyze, values=value or ()))


@app.command()
def vacuum_health(context: typer.Context, interval: Interval = 2.0) -> None:
    """Show what holds vacuum back, and xid and multixact ages."""
    _print(context.obj.vacuum_health(interval))


@app.command(context_settings={"ignore_unknown_options": True})  # a key may be negative
def row(
    context: typer.Context,
    table: str,
    key: Annotated[str, typer.Argument(help="The primary key: 42, or a=1,b=2 for several columns.")],
) -> None:
    """Show whether a row was written, and when."""
    _print(context.obj.row(table, key))


@app.command()
def host(context: typer.Context, interval: Interval = 1.0) -> None:
    """Show this machine's swap beside its free memory and load."""
    _print(context.obj.host(interval))
