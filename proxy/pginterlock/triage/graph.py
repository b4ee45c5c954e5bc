"""Which actions the evidence so far allows. The same functions list an action and guard it, so the two agree."""

import re
from pathlib import Path

from pginterlock.triage.findings import Json
from pginterlock.triage.workspace import Family, State

LISTED_FAMILIES = 5
PLANNABLE = re.compile(r"[(\s]*(?:select|with|values|table|insert|update|delete|merge)\b", re.IGNORECASE)

_STOPPED = "inspect found no evidence. Run it again with a Postgres log or a --dsn that connects."
_PURPOSES = {
    "query-families": "Ranks statements by total time.",
    "activity": "Shows who waits, and for whom.",
    "vacuum-health": "Shows what holds vacuum back, and the true xid and multixact ages.",
    "row": "Shows whether one row was written, and when.",
    "host": "Shows this machine's swap, memory and load.",
}
_ARGUMENTS = {"row": " TABLE KEY"}


def operating_mode(state: State) -> str | None:
    if state.server:
        return "log_and_live" if state.logs else "live_only"
    return "log_backed_only" if state.logs else None


def obstacle(state: State, step: str) -> str | None:
    """Why the step is blocked, if it is."""
    if state.inspected and not operating_mode(state):
        return _STOPPED
    if step == "host":
        return None if Path("/proc/meminfo").exists() else "It reads Linux's /proc, which this machine lacks."
    if not state.inspected:
        return "Nothing is inspected yet. Run `inspect [LOG]... [--dsn DSN]` first."
    if step == "query-families":
        if state.logs or (state.server and state.server.statements_schema):
            return None
        return "There is no log, and pg_stat_statements cannot be read in this database. Name a log."
    return None if state.server else "It needs the live database. Run inspect again, adding --dsn."


def explain_obstacle(state: State, family: Family, analyze: bool) -> str | None:
    if reason := obstacle(state, "explain"):
        return reason
    if family.truncated:
        return "The statement was too long to keep whole."
    if not PLANNABLE.match(family.normalized_sql):
        return "Only SELECT, INSERT, UPDATE, DELETE and MERGE have a plan."
    if not analyze:
        return None
    if family.id not in state.obstacles:
        return f"The plan comes first: run `explain {family.id}`."
    return " ".join(state.obstacles[family.id]) or None


def _action(action_id: str, command: str, blocked: str | None, purpose: str) -> Json:
    status = "blocked" if blocked else "allowed"
    return {"action_id": action_id, "status": status, "reason": blocked or purpose, "command": command}


def next_actions(state: State) -> list[Json]:
    """Cheapest first."""
    actions = []
    if not state.inspected:
        actions.append(_action("inspect", "inspect [LOG]... [--dsn DSN]", None, "Finds what evidence exists."))
    for step, purpose in _PURPOSES.items():
        actions.append(_action(step, step + _ARGUMENTS.get(step, ""), obstacle(state, step), purpose))
    if not state.families:
        reason = obstacle(state, "explain") or "It needs a family's id. Run query-families first."
        return [*actions, _action("explain", "explain ID", reason, "")]
    listed = [family for family in state.families if family.rank <= LISTED_FAMILIES or family.id in state.obstacles]
    for analyze, name, flag, purpose in (
        (False, "explain", "", "Plans the family ranked {}, without running it."),
        (True, "explain-analyze", " --analyze", "Runs the family ranked {} once, read-only, if a fresh check agrees."),
    ):
        for family in listed:
            blocked = explain_obstacle(state, family, analyze)
            command = f"explain {family.id}{flag}"
            actions.append(_action(f"{name}:{family.id}", command, blocked, purpose.format(family.rank)))
    return actions
