"""A family's plan, and for a plain SELECT that is cheap and in nobody's way, one measured run."""

import re
import secrets
from typing import Any

import psycopg

from pginterlock.sql.facts import Facts, SqlError
from pginterlock.sql.statements import analyze as analyze_text
from pginterlock.triage.families import shown
from pginterlock.triage.findings import BadInput, Finding, Json, Measured, Outcome
from pginterlock.triage.live import MARK, Live, describe
from pginterlock.triage.normalize import highest_parameter, normalize
from pginterlock.triage.plainness import nodes, plan_obstacles, text_obstacles
from pginterlock.triage.workspace import Family, Sample

_OPTIONS = "VERBOSE, FORMAT JSON"
_EXPRESSION = re.compile(r"Cond|Filter|Key|Call|Order By|Remote SQL|Sampling Parameters|Repeatable Seed|^Window$")
# Normalising leaves `interval $1` and `extract($1 FROM x)`, neither of which is SQL.
_TYPED = re.compile(
    r"\b(interval|date|timestamptz|time(?:stamp)?(?: with(?:out)? time zone)?|uuid|jsonb?) (\$\d+)", re.IGNORECASE
)
_EXTRACT = re.compile(r"\bextract ?\((\$\d+) from ", re.IGNORECASE)
_QUOTED = re.compile(r'["«»].*["«»]', re.DOTALL)


def _statement(sample: Sample) -> tuple[str, Facts]:
    text = sample.sql
    if highest_parameter(text):
        text = _EXTRACT.sub(r"pg_catalog.extract(\1, ", _TYPED.sub(r"\2::\1", text))
    statements = analyze_text(text)
    if len(statements) != 1:
        raise SqlError(f"it is {len(statements)} statements sent as one")
    return statements[0].text, statements[0].facts


def _run(live: Live, command: str, values: list[str | None] | None = None) -> Json:
    plans: list[Json] = live.run(f"EXPLAIN {MARK} {command}", values or None)[0]["QUERY PLAN"]
    if len(plans) != 1 or not isinstance(plans[0], dict):
        raise SqlError("a rule rewrites it into several statements, or none")
    return plans[0]


def _generic_plan(live: Live, text: str, parameters: int) -> Json:
    if live.connection.info.server_version >= 160000:
        return _run(live, f"(GENERIC_PLAN, {_OPTIONS}) {text}")
    name = f"interlock_{secrets.token_hex(6)}"
    live.run("SET LOCAL plan_cache_mode = force_generic_plan")
    live.run(f"PREPARE {name} {MARK} AS {text}")
    live.run("SAVEPOINT planning")
    try:
        return _run(live, f"({_OPTIONS}) EXECUTE {name}({', '.join(['NULL'] * parameters)})")
    except psycopg.Error:
        live.run("ROLLBACK TO planning")
        raise
    finally:
        # A prepared statement outlives the rollback, and behind a pooler the connection too.
        live.run(f"DEALLOCATE {name}")


def _masked(value: Any, expression: bool = False) -> Any:
    """The plan without the logged statement's values."""
    if isinstance(value, dict):
        return {key: _masked(item, bool(_EXPRESSION.search(key))) for key, item in value.items() if key != "Output"}
    if isinstance(value, list):
        return [_masked(item, expression) for item in value]
    return re.sub(r"\$\d+", "?", normalize(value)) if expression and isinstance(value, str) else value


def _read_plan(query: str, explained: Json) -> list[Finding]:
    top = explained["Plan"]
    summary = {"cost": top["Total Cost"], "rows": top["Plan Rows"], "execution_ms": explained.get("Execution Time")}
    ran = "Execution Time" in explained
    inferred = "One run, on today's data and cache." if ran else "The planner's guess: nothing was run."
    findings = [Finding("plan", "info", [Measured(query, summary)], inferred)]
    for node in nodes(top):
        measured = [Measured(query, {key: value for key, value in node.items() if key != "Plans"})]
        if node["Node Type"] == "Seq Scan" and "Filter" in node and node["Total Cost"] >= 100:
            inferred = f"It reads all of {node['Relation Name']} to apply a filter. If few rows match, index for it."
            findings.append(Finding("sequential-scan", "warning", measured, inferred))
        if node.get("Sort Space Type") == "Disk" or node.get("Hash Batches", 1) > 1:
            findings.append(Finding("spill", "warning", measured, "This step outgrew work_mem and used the disk."))
        if "Relation Name" in node and node.get("Actual Rows", 0) >= 100 * max(node["Plan Rows"], 1):
            inferred = f"Far more rows came than planned. The statistics of {node['Relation Name']} may be stale."
            findings.append(Finding("misestimate", "warning", measured, inferred))
    return findings


def _failure(error: psycopg.Error | SqlError, shape: str) -> str:
    """It is printed and stored, so it may quote the statement's names, which are in `shape`, but not its values."""
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return "There are lock waits on one of its tables: see activity, then explain again."
    if isinstance(error, psycopg.DataError):
        return f"A value does not fit (SQLSTATE {error.sqlstate})."  # the message would quote the value
    if isinstance(error, psycopg.Error) and (error.sqlstate or "").startswith("P0"):
        return f"A function that it calls raised an error (SQLSTATE {error.sqlstate})."
    message = describe(error) if isinstance(error, psycopg.Error) else re.sub(r" at or near .*", "", str(error))
    if quoted := _QUOTED.search(message):
        names = set(re.findall(r"\w+", f"{shape} of relation".lower()))
        if not (words := set(re.findall(r"\w+", quoted[0].lower()))) or not words <= names:
            message = message.replace(quoted[0], "?")
    return f"EXPLAIN failed: {message}."


def explain(live: Live, family: Family, sample: Sample, analyze: bool) -> tuple[Outcome, list[str]]:
    """Also returns what stands in the way of ANALYZE. That is judged afresh, in the transaction that would run it."""
    outcome = Outcome({"family": shown(family), "analyzed": False, "generic": False, "plan": None})
    obstacles: list[str] = []
    if family.database not in (None, live.connection.info.dbname):
        outcome.limitations.append(f"The family ran in {family.database}; this plan is from the DSN's database.")
    outcome.limitations.append("The plan uses the DSN's role, search_path and settings, not the application's.")
    try:
        text, facts = _statement(sample)
        obstacles = text_obstacles(facts)
        parameters = highest_parameter(text)
        if sample.values and len(sample.values) != parameters:
            raise BadInput(f"the family takes {parameters} values, not {len(sample.values)}.")
        generic = outcome.fields["generic"] = bool(parameters and not sample.values)
        with live.transaction(users_path=True):
            path = live.run("SHOW search_path")[0]["search_path"]
            options = f"({_OPTIONS})"
            plan = _generic_plan(live, text, parameters) if generic else _run(live, f"{options} {text}", sample.values)
            live.leave_users_path()
            obstacles, checks = plan_obstacles(live, text, facts, plan["Plan"])
            if generic:
                outcome.limitations.append("This is a generic plan: real values may give another.")
                if any(node.get("Subplans Removed") for node in nodes(plan["Plan"])):
                    outcome.limitations.append("Postgres 15 leaves partitions out of a generic plan. Pass --value.")
                if not obstacles:
                    obstacles.append("Its values are unknown: explain it again with one --value for each $n.")
            outcome.fields["plan"] = _masked(plan)
            if analyze and not obstacles:
                live.run("SELECT set_config('search_path', $1, true)", [path])
                live.run("SET LOCAL max_parallel_workers_per_gather = 0")
                outcome.limitations.append("It ran without parallel workers, to spare the server.")
                options = f"(ANALYZE, BUFFERS, {_OPTIONS})"
                outcome.fields |= {"plan": _masked(_run(live, f"{options} {text}", sample.values)), "analyzed": True}
    except (psycopg.Error, SqlError) as error:
        return outcome, [*obstacles, _failure(error, family.normalized_sql)]
    outcome.findings = _read_plan(f"EXPLAIN {options} {shown(family)['normalized_sql']}", outcome.fields["plan"])
    verdict = " ".join(obstacles) or "It is a plain SELECT, within the cost limit, on tables with no lock waits."
    outcome.findings.append(Finding("analyze-check", "info" if obstacles else "ok", checks, verdict))
    return outcome, obstacles
