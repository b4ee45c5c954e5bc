"""How far xids and multixacts are from wraparound: each by its own function, and checked against a second source."""

from pginterlock.triage.findings import Finding, Json, Measured, Outcome, Severity
from pginterlock.triage.live import Live

CIRCLE = 2**32
HORIZON = 2**31  # Postgres stops assigning ids a little before this age
DANGER = 1_500_000_000

# The two are separate counters. age() accepts a multixact id without complaint, and returns nonsense.
_DATABASES = """
    SELECT max(age(datfrozenxid)) AS xid, max(mxid_age(datminmxid)) AS multixact,
        (array_agg(datname::text ORDER BY age(datfrozenxid) DESC))[1] AS xid_database,
        (array_agg(datname::text ORDER BY mxid_age(datminmxid) DESC))[1] AS multixact_database,
        current_setting('autovacuum_freeze_max_age')::bigint AS xid_limit,
        current_setting('autovacuum_multixact_freeze_max_age')::bigint AS multixact_limit
    FROM pg_database WHERE datconnlimit <> -2
"""
_CONTROL = """
    SELECT split_part(next_xid, ':', 2)::bigint AS next_xid, oldest_xid::text::bigint AS oldest_xid,
        next_multixact_id::text::bigint AS next_multixact, oldest_multi_xid::text::bigint AS oldest_multixact,
        checkpoint_time
    FROM pg_control_checkpoint()
"""
_TABLES = """
    SELECT oid::regclass::text AS table, {function}({column}) AS age FROM pg_class
    WHERE relkind IN ('r', 'm', 't') AND {column}::text <> '0' ORDER BY 2 DESC, relpages DESC LIMIT 3
"""


def _level(age: int, limit: int) -> Severity:
    if age >= DANGER:
        return "critical"
    return "warning" if age >= 1.5 * limit else "info" if age >= limit else "ok"


def judge(kind: str, age: int, second: int | None, limit: int) -> tuple[Severity, bool | None, str]:
    """The severity, whether the two sources agree, and what follows. The second is as old as the last checkpoint."""
    level = _level(age, limit)
    inferred = (
        f"The oldest {kind} is {age:,} old, {age / HORIZON:.1%} of the hard limit. "
        + {
            "ok": f"Autovacuum freezes by itself at {limit:,}. There is no need for VACUUM FREEZE.",
            "info": f"Past {limit:,}, autovacuum freezes by itself. That is routine.",
            "warning": f"Autovacuum began freezing at {limit:,} and is behind. Look for what holds it back.",
            "critical": "Wraparound protection will stop writes. Remove what holds vacuum back, then vacuum.",
        }[level]
    )
    if second is None:
        return level, None, f"{inferred} No second source could be read to confirm this."
    if abs(age - second) <= max(limit // 4, age // 10):
        return level, True, f"{inferred} The control file, as of the last checkpoint, is near: {second:,}."
    inferred = (
        f"The catalog gives the oldest {kind} an age of {age:,}, but the control file gave {second:,} at the last "
        "checkpoint. Measure again after the next checkpoint before acting on either."
    )
    return ("info" if max(age, second) < limit else "warning"), False, inferred


def observe(live: Live, outcome: Outcome) -> None:
    databases = live.measure(_DATABASES)
    control = live.attempt("the control file", outcome.limitations, _CONTROL)
    found: Json = databases.value[0]
    for kind, function, column in (("xid", "age", "relfrozenxid"), ("multixact", "mxid_age", "relminmxid")):
        age, limit = found[kind], found[f"{kind}_limit"]
        second = (control.value[0][f"next_{kind}"] - control.value[0][f"oldest_{kind}"]) % CIRCLE if control else None
        severity, agrees, inferred = judge(kind, age, second, limit)
        value = {"age": age, "database": found[f"{kind}_database"], "freeze_max_age": limit}
        outcome.fields[f"{kind}_age"] = value | {"function": function, "second_source": second, "sources_agree": agrees}
        tables = live.measure(_TABLES.format(function=function, column=column))
        measured = [Measured(databases.query, value), *([control] if control else []), tables]
        outcome.findings.append(Finding(f"{kind}-age", severity, measured, inferred))
