"""The runbook's steps as tools. No argument names a file or a database: the operator fixed both at start-up."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from pginterlock.conninfo import parse_dsn
from pginterlock.mcp.output import Json
from pginterlock.triage.runbook import Runbook

Interval = Annotated[float, Field(gt=0, le=20, description="Seconds between the two samples.")]


def steps(workspace: Path, dsn: str, logs: Sequence[str]) -> list[Callable[..., Json]]:
    """Each blocks, and returns the runbook's report. Their names and docstrings are the tools'."""
    runbook = Runbook(workspace)
    given = parse_dsn(dsn, "the DSN is malformed")
    database = given.get("dbname") or given.get("user", "")

    def triage_inspect() -> Json:
        """Start here to diagnose a slow or stuck database: finds what evidence exists. Every triage report lists
        next_actions; the action `query-families` is the tool triage_query_families, and so on."""
        nonlocal database
        report = runbook.inspect(logs, dsn)
        report.pop("dsn_kept_in", None)
        database = (report.get("server") or {}).get("database", database)
        return report

    def triage_query_families(
        limit: Annotated[int, Field(ge=1, le=200)] = 10, source: Literal["logs", "pg_stat_statements"] | None = None
    ) -> Json:
        """Rank statements by total time, from the operator's logs or else from pg_stat_statements."""
        # A log need not say which database a line is from, so it is read whole.
        from_logs = logs and source != "pg_stat_statements"
        chosen = source or ("logs" if logs else None)
        return runbook.query_families(limit=limit, source=chosen, database=None if from_logs else database)

    def triage_activity() -> Json:
        """Show waits and blocking chains."""
        return runbook.activity()

    def triage_explain(family: str | int, analyze: bool = False, values: list[str | None] | None = None) -> Json:
        """Show the plan of a family, by its id or rank. `analyze` runs it too, where an earlier report allows that.
        `values` are for its $1, $2 and so on."""
        return runbook.explain(str(family), analyze=analyze, values=values or ())

    def triage_vacuum_health(interval: Interval = 2.0) -> Json:
        """Show what holds vacuum back, cache miss rates, and the true xid and multixact ages."""
        return runbook.vacuum_health(interval)

    def triage_row(table: str, key: str | int) -> Json:
        """Show whether a row was written, and when. `key` is its primary key: 42, or a=1,b=2 for several columns."""
        return runbook.row(table, str(key))

    def triage_host(interval: Interval = 1.0) -> Json:
        """Show swap, free memory and load on the machine that runs this tool, which may not be the database's."""
        return runbook.host(interval)

    return [
        triage_inspect,
        triage_query_families,
        triage_activity,
        triage_explain,
        triage_vacuum_health,
        triage_row,
        triage_host,
    ]
