"""The steps, as functions. Each returns its report as JSON-ready data, and raises for none of the expected failures."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import cast

import orjson

from pginterlock.triage import activity, families, graph, host, live, row, vacuum
from pginterlock.triage.findings import BadInput, Blocked, Finding, Json, Outcome, StepError
from pginterlock.triage.live import Limits, Live
from pginterlock.triage.logs.lines import Progress, log_files
from pginterlock.triage.workspace import Connection, Sample, Samples, State, Workspace

REPORT_VERSION = 1
INSPECTED_LINES = 20_000
MAX_LIMIT = 200
MAX_INTERVAL = 300

Paths = Sequence[str | Path]


class Runbook:
    """A report's `status` is "done", or else "blocked", "failed" or "bad_input", with a `reason`. Calls block."""

    def __init__(self, workspace: str | Path, limits: Limits | None = None, progress: Progress | None = None) -> None:
        self._workspace = Workspace(workspace)
        self._limits = limits or Limits()
        self._progress = progress

    def inspect(self, logs: Paths = (), dsn: str | None = None, log_line_prefix: str | None = None) -> Json:
        """Starts afresh from this evidence. Given none, checks the workspace's own again."""

        def step(before: State) -> Outcome:
            if logs or dsn:
                return self._inspect(log_files(logs), dsn, log_line_prefix)
            kept = self._workspace.load(Connection).dsn
            return self._inspect(log_files(before.logs), kept, log_line_prefix or before.log_line_prefix)

        return self._report("inspect", step)

    def query_families(
        self,
        logs: Paths = (),
        *,
        limit: int = 20,
        source: str | None = None,
        database: str | None = None,
        log_line_prefix: str | None = None,
    ) -> Json:
        """Logs named here replace the workspace's, and need no `inspect`."""

        def step(before: State) -> Outcome:
            if not 1 <= limit <= MAX_LIMIT:
                raise BadInput(f"the limit must be from 1 to {MAX_LIMIT}.")
            if source not in (None, "logs", "pg_stat_statements") or (logs and source == "pg_stat_statements"):
                raise BadInput("the source must be logs, or pg_stat_statements with no log named.")
            if not logs:
                _require(graph.obstacle(before, "query-families"))
            prefix = log_line_prefix or before.log_line_prefix
            if source != "pg_stat_statements" and (logs or before.logs):
                ranking = families.from_logs(
                    log_files(logs or before.logs),
                    prefix or (before.server.log_line_prefix if before.server else None),
                    limit=limit,
                    database=database,
                    progress=self._progress,
                )
            elif source != "logs" and before.server and before.server.statements_schema:
                with self._connect() as server:
                    schema = before.server.statements_schema
                    ranking = families.from_statistics(server, schema, limit=limit, database=database)
            else:
                raise Blocked(f"The source {source} is not among the evidence that inspect found.")
            recognised = ranking.outcome.fields["source"] != "logs" or ranking.usable_logs
            with self._workspace.edit() as state:
                state.inspected = True
                if recognised:
                    state.families, state.obstacles = ranking.families, {}
                    self._workspace.save(Samples(families=ranking.samples))
                if recognised and logs:
                    state.logs, state.log_line_prefix = ranking.usable_logs, prefix
            if not recognised:
                raise StepError("Nothing was recognised as a Postgres log, so nothing is known.", ranking.outcome)
            return ranking.outcome

        return self._report("query-families", step)

    def activity(self) -> Json:
        return self._live_report("activity", activity.observe)

    def vacuum_health(self, interval: float = 2.0) -> Json:
        return self._live_report("vacuum-health", lambda server: vacuum.observe(server, _interval(interval)))

    def row(self, table: str, key: str) -> Json:
        return self._live_report("row", lambda server: row.observe(server, table, key))

    def host(self, interval: float = 1.0) -> Json:
        def step(state: State) -> Outcome:
            _require(graph.obstacle(state, "host"))
            return host.observe(_interval(interval), state.server.host if state.server else None)

        return self._report("host", step)

    def explain(self, family_id: str, *, analyze: bool = False, values: Sequence[str | None] = ()) -> Json:
        """`values` are for the family's $1, $2 and so on, in place of its slowest run's."""

        def step(before: State) -> Outcome:
            # Only this step pays for the SQL parser.
            from pginterlock.triage.explain import explain

            _require(graph.obstacle(before, "explain"))
            _require(None if before.families else "It needs a family's id. Run query-families first.")
            family = next((f for f in before.families if family_id.lower() in (f.id, str(f.rank))), None)
            if family is None:
                raise BadInput(f"no family has the id or rank {family_id!r}. query-families lists them.")
            _require(graph.explain_obstacle(before, family, analyze))
            sample = self._workspace.load(Samples).families.get(family.id)
            if values or sample is None:
                sample = Sample(sql=family.normalized_sql, values=list(values) or None)
            with self._connect() as server:
                outcome, obstacles = explain(server, family, sample, analyze)
            with self._workspace.edit() as state:
                # A verdict on one server must not unlock ANALYZE on another that was inspected meanwhile.
                if state.server == before.server:
                    state.obstacles[family.id] = obstacles
            if analyze and obstacles:
                raise Blocked(" ".join(obstacles), outcome)
            if outcome.fields["plan"] is None:
                raise StepError(" ".join(obstacles), outcome)
            return outcome

        return self._report("explain", step)

    def _inspect(self, logs: list[Path], dsn: str | None, prefix: str | None) -> Outcome:
        ranking = families.from_logs(logs, prefix, most_lines=INSPECTED_LINES, progress=self._progress)
        outcome, server = ranking.outcome, None
        limitations: list[str] = []
        if dsn:
            try:
                with live.connect(dsn, self._limits) as connection:
                    server, measured = live.examine(connection, limitations)
                outcome.findings.append(Finding("live-evidence", "ok", [measured], "The live steps can run."))
            except BadInput:
                raise
            except StepError as error:
                limitations.append(str(error))
        outcome.fields["server"] = server.model_dump() if server else None
        outcome.fields["dsn_kept_in"] = str(self._workspace.path(Connection)) if dsn else None
        with self._workspace.edit() as state:
            state.inspected, state.logs, state.log_line_prefix = True, ranking.usable_logs, prefix
            state.server, state.limitations, state.families, state.obstacles = server, limitations, [], {}
            self._workspace.save(Connection(dsn=dsn))
            self._workspace.save(Samples())
        if not (server or ranking.usable_logs):
            raise StepError("There is no evidence: no Postgres log and no live database. Stop here.", outcome)
        return outcome

    def _connect(self) -> AbstractContextManager[Live]:
        if dsn := self._workspace.load(Connection).dsn:
            return live.connect(dsn, self._limits)
        raise Blocked("The workspace no longer has the DSN. Run inspect again, with --dsn.")

    def _live_report(self, workflow: str, observe: Callable[[Live], Outcome]) -> Json:
        def step(state: State) -> Outcome:
            _require(graph.obstacle(state, workflow))
            with self._connect() as server:
                return observe(server)

        return self._report(workflow, step)

    def _report(self, workflow: str, step: Callable[[State], Outcome]) -> Json:
        state, status, reason = State(), "done", None
        try:
            state = self._workspace.load(State)
            try:
                outcome = step(state)
            finally:
                state = self._workspace.load(State)
        except StepError as error:
            outcome, status, reason = error.outcome, error.status, str(error)
        missing = [] if state.logs else ["There is no log, so past events cannot be seen."]
        missing += [] if state.server else ["There is no live database, so its present state cannot be seen."]
        report = {
            "version": REPORT_VERSION,
            "workflow": workflow,
            "status": status,
            "reason": reason,
            "operating_mode": graph.operating_mode(state),
            "limitations": [*outcome.limitations, *state.limitations, *missing],
            **outcome.fields,
            "findings": outcome.findings,
            "next_actions": graph.next_actions(state),
        }
        return cast(Json, orjson.loads(orjson.dumps(report, default=str)))


def _require(obstacle: str | None) -> None:
    if obstacle:
        raise Blocked(obstacle)


def _interval(seconds: float) -> float:
    if not 0 < seconds <= MAX_INTERVAL:
        raise BadInput(f"the interval must be above 0 and at most {MAX_INTERVAL} seconds.")
    return seconds
