"""Multixact churn, and its usual cause: foreign-key checks lock a parent row that something else keeps updating."""

import re

from pginterlock.triage.ages import CIRCLE
from pginterlock.triage.findings import Finding, Json, Measured, Outcome
from pginterlock.triage.live import Live
from pginterlock.triage.normalize import normalize

PER_SECOND = 10  # new multixacts that count as churn
FEWEST = 20  # of the latest multixacts, those that must show a key lock beside an update
SAMPLED = 200
_ACTIVITY = ("updates", "child_writes")

COUNTER = f"""
    SELECT (datminmxid::text::bigint + mxid_age(datminmxid)) % {CIRCLE} AS next_multixact,
        mxid_age(datminmxid) AS multixact_age
    FROM pg_database WHERE datconnlimit <> -2 ORDER BY 2 DESC LIMIT 1
"""
_MEMBERS = """
    SELECT count(*) AS sampled, count(*) FILTER (WHERE 'keysh' = ANY (modes)) AS with_key_share,
        count(*) FILTER (WHERE 'keysh' = ANY (modes) AND modes && '{nokeyupd,fornokeyupd}') AS key_share_beside_update
    FROM (SELECT array_agg(m.mode) AS modes
        FROM generate_series($1::bigint, $2::bigint) id, pg_get_multixact_members(id::text::xid) m GROUP BY id) modes
"""
_PARENTS = """
    SELECT s.relid::regclass::text AS table, s.relname AS name, s.n_tup_upd AS updates, s.n_live_tup AS live_rows,
        s.autovacuum_count, array_agg(DISTINCT k.conrelid::regclass::text) AS referenced_by,
        sum(pg_stat_get_tuples_inserted(k.conrelid) + pg_stat_get_tuples_updated(k.conrelid))::bigint AS child_writes
    FROM pg_stat_user_tables s JOIN pg_constraint k ON k.confrelid = s.relid AND k.contype = 'f'
    WHERE s.n_tup_upd > 0 GROUP BY s.relid, 2, 3, 4, 5
    ORDER BY s.n_tup_upd::float8 / greatest(s.n_live_tup, 1) DESC LIMIT 1000
"""
_EXTENSION = """
    SELECT n.nspname FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace
    WHERE e.extname = 'pg_stat_statements'
"""
_UPDATES = r"""
    SELECT left(query, 10000) AS query, calls, rows FROM {view}
    WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND query ~* '\mupdate\M.*\mset\M'
    ORDER BY calls DESC LIMIT 200
"""
_NAME = r'(?:"[^"]+"|[\w$]+)'
_UPDATE = re.compile(
    rf"\b(?:update|insert into) (?:only )?(?:{_NAME}\.)?({_NAME})"
    r"(?:[ (].*?)?\bset (.*?)(?: (?:where|from|returning) |$)",
    re.IGNORECASE,
)
_SAME = re.compile(rf"({_NAME}) ?= ?(?:(?!excluded\.){_NAME}\.)?\1", re.IGNORECASE)
_TOUCH = re.compile(rf"{_NAME} ?= ?(?:now\(\)|current_timestamp|localtimestamp|\w+_timestamp\(\))", re.IGNORECASE)


def _effect(assignments: str) -> str:
    parts = [part.strip() for part in assignments.split(",")]
    if all(_SAME.fullmatch(part) for part in parts):
        return "no-op"
    return "timestamp only" if all(_SAME.fullmatch(part) or _TOUCH.fullmatch(part) for part in parts) else "unknown"


def _updates(live: Live, parents: list[Json], limitations: list[str]) -> Measured | None:
    installed = live.measure(_EXTENSION).value
    if not installed:
        return None
    view = live.quote(installed[0]["nspname"], "pg_stat_statements")
    measured = live.attempt("pg_stat_statements", limitations, _UPDATES.format(view=view))
    if measured is None:
        return None
    tables, rows = {parent["name"]: parent["table"] for parent in parents}, []
    for row in measured.value:
        text = normalize(row["query"])
        if found := _UPDATE.search(text):
            name = found[1][1:-1] if found[1].startswith('"') else found[1].lower()
            if name in tables:
                rows.append(row | {"query": text[:1000], "table": tables[name], "changes": _effect(found[2])})
    return Measured(measured.query, rows[:10])


def parent_tables(live: Live, limitations: list[str]) -> Measured:
    return live.attempt("the tables that foreign keys refer to", limitations, _PARENTS) or Measured(_PARENTS, [])


def _likeliest(before: Measured, after: Measured) -> Measured:
    """First those that were updated, and referred to, while sampling. Then the most updates for each row."""
    earlier = {parent["table"]: parent for parent in before.value}

    def weight(parent: Json) -> tuple[bool, bool, float]:
        updates, writes = (parent[key] - earlier.get(parent["table"], {}).get(key, 0) for key in _ACTIVITY)
        busy = updates > 0 and writes > 0
        return busy, parent["child_writes"] > 0, (updates if busy else parent["updates"]) / max(parent["live_rows"], 1)

    return Measured(after.query, sorted(after.value, key=weight, reverse=True)[:5])


def _cause(parents: list[Json], updates: list[Json]) -> str:
    if not parents:
        return "No updated parent table shows in this database's statistics: look in the cluster's other databases."
    parent = parents[0]
    if idle := next((update for update in updates if update["changes"] != "unknown"), None):
        return (
            f"The likely source is {parent['table']}, where `{idle['query']}` ran {idle['calls']:,} times as a "
            f"{idle['changes']} update. Drop that update, or skip it where nothing changes."
        )
    most = f", mostly by `{updates[0]['query']}`" if updates else ""
    return (
        f"The likely source is {parent['table']}: {parent['updates']:,} updates of {parent['live_rows']:,} rows{most}, "
        f"referenced by {', '.join(parent['referenced_by'])}. Check whether those are no-op updates, and if so skip "
        "them with IS DISTINCT FROM."
    )


def observe(
    live: Live, first: Measured, second: Measured, first_parents: Measured, seconds: float, outcome: Outcome
) -> None:
    latest, age = second.value[0]["next_multixact"], second.value[0]["multixact_age"]
    rate = (latest - first.value[0]["next_multixact"]) % CIRCLE / seconds
    outcome.fields["multixacts_per_second"] = round(rate, 1)
    if age < FEWEST:
        return
    start = max(1, latest - min(age, SAMPLED))
    members = live.attempt("the latest multixacts", outcome.limitations, _MEMBERS, start, latest - 1)
    modes = members.value[0] if members else {"sampled": 0, "with_key_share": 0, "key_share_beside_update": 0}
    beside_updates = modes["key_share_beside_update"] >= FEWEST
    if rate < PER_SECOND and not beside_updates:
        return
    counter = Measured(second.query, {"first": first.value[0], "second": second.value[0], "seconds": round(seconds, 2)})
    measured = [counter, *([members] if members else [])]
    inferred = f"{rate:,.0f} multixacts a second were made while sampling"
    inferred += ". " if rate >= PER_SECOND else ", so this churn is slow or has passed. "
    if beside_updates:
        parents = _likeliest(first_parents, parent_tables(live, outcome.limitations))
        updates = _updates(live, parents.value[:1], outcome.limitations)
        measured += [parents, *([updates] if updates else [])]
        inferred += (
            f"Of the latest {modes['sampled']}, {modes['key_share_beside_update']} join a foreign-key lock "
            f"(FOR KEY SHARE) to an update of the same row. {_cause(parents.value, updates.value if updates else [])} "
        )
    elif modes["with_key_share"]:
        inferred += "Foreign-key locks are among them: many transactions refer to the same parent rows at once. "
    elif members:
        inferred += "They hold no foreign-key lock: look for FOR SHARE, or row locks taken around savepoints. "
    inferred += "Freezing would not stop this."
    outcome.findings.append(Finding("multixact-churn", "warning" if rate >= PER_SECOND else "info", measured, inferred))
