"""What stands between a planned statement and EXPLAIN ANALYZE, which really runs it."""

import re
from collections.abc import Iterator

from pginterlock.sql.facts import Effect, Facts
from pginterlock.triage.findings import Json, Measured
from pginterlock.triage.live import Live
from pginterlock.triage.normalize import normalize

_CALL = re.compile(r'(?:"((?:[^"]|"")+)"|([\w$]+))\(')
_NODES = {
    "ModifyTable": "It writes.",
    "LockRows": "It locks rows.",
    "Foreign Scan": "It reads a foreign table, whose cost and effects cannot be seen from here.",
}

# Planning locked every table, view and index that the statement reaches, however indirectly.
_REACHED = """
    SELECT DISTINCT relation::bigint FROM pg_lock_status() WHERE pid = pg_backend_pid() AND locktype = 'relation'
"""
# A wait for a row shows as a wait for a transaction. The table is then the one with the waiter's tuple lock, or,
# when it waits on a unique key and has none, any that it writes.
_LOCK_WAITS = """
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
    SELECT l.relation::regclass::text AS table, count(DISTINCT w.pid) AS waiting
    FROM locks w JOIN locks l ON l.pid = w.pid
    WHERE NOT w.granted AND l.relation = ANY ($1::oid[])
        AND l.database IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
        AND (NOT l.granted OR l.locktype = 'tuple' OR (w.locktype IN ('transactionid', 'spectoken')
            AND l.mode = 'RowExclusiveLock'
            AND NOT EXISTS (SELECT FROM locks t WHERE t.pid = w.pid AND t.locktype = 'tuple')))
    GROUP BY 1 ORDER BY 1
"""
# Names are taken at their worst, over all schemas and overloads. A user's STABLE function counts too: nothing
# stops its body from calling a volatile one.
_FUNCTIONS = r"""
    WITH trees AS (
        SELECT ev_action::text AS tree FROM pg_rewrite WHERE ev_class = ANY ($1::oid[]) AND ev_type = '1'
        UNION ALL SELECT polqual::text FROM pg_policy WHERE polrelid = ANY ($1::oid[]) AND row_security_active(polrelid)
    ), called AS (
        SELECT oid FROM pg_proc WHERE proname = ANY ($2::text[])
        UNION SELECT m[1]::oid FROM trees, regexp_matches(tree, ':(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') m
        UNION SELECT oprcode::oid FROM pg_operator WHERE oid >= 16384 AND strpos($3, oprname::text) > 0
        UNION SELECT c.castfunc FROM pg_cast c JOIN pg_type t ON t.oid IN (c.castsource, c.casttarget)
            WHERE c.oid >= 16384 AND t.oid >= 16384 AND (strpos(lower($3), lower(t.typname::text)) > 0
                OR t.oid IN (SELECT atttypid FROM pg_attribute WHERE attrelid = ANY ($1::oid[])))
        UNION SELECT m[1]::oid FROM pg_constraint c JOIN pg_type t ON t.oid = c.contypid,
            regexp_matches(c.conbin::text, ':(?:funcid|opfuncid) (\d+)', 'g') m
            WHERE strpos(lower($3), lower(t.typname::text)) > 0
    )
    SELECT DISTINCT p.oid::regproc::text AS function, p.provolatile = 'v' AS volatile
    FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
    WHERE (p.provolatile = 'v' OR (p.provolatile = 's' AND p.oid >= 16384 AND l.lanname NOT IN ('c', 'internal')))
        AND p.prorettype <> 'tsm_handler'::regtype
        AND p.oid IN (SELECT oid FROM called UNION SELECT unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn,
            aggmtransfn, aggminvtransfn, aggmfinalfn])::oid FROM pg_aggregate JOIN called ON oid = aggfnoid::oid)
    ORDER BY 1
"""


def nodes(plan: Json) -> Iterator[Json]:
    stack = [plan]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.get("Plans", ()))


def _expressions(plan: Json) -> str:
    values = (value for node in nodes(plan) for key, value in node.items() if key != "Plans")
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return " ".join(normalize(item) for item in items if isinstance(item, str))


def text_obstacles(facts: Facts) -> list[str]:
    if facts.kind != "select" or facts.effect != Effect.READ or facts.writes:
        return ["It is not a plain SELECT: it writes."]
    return ["It is not a plain SELECT: it locks rows."] if facts.locks_rows else []


def plan_obstacles(live: Live, text: str, facts: Facts, plan: Json) -> tuple[list[str], list[Measured]]:
    """Call it in the transaction that planned the statement, with the user's search_path left."""
    obstacles = text_obstacles(facts) or sorted(
        {
            f"It is not a plain SELECT. {_NODES[node['Node Type']]}"
            for node in nodes(plan)
            if node["Node Type"] in _NODES
        }
    )
    reached = [row["relation"] for row in live.ask(_REACHED).value]
    expressions = _expressions(plan)
    names = {quoted.replace('""', '"') or bare for quoted, bare in _CALL.findall(expressions)}
    names |= {function.name for function in facts.functions}
    functions = live.ask(_FUNCTIONS, reached, sorted(names), f"{text} {expressions}")
    for row in functions.value:
        why = "is volatile" if row["volatile"] else "is user code that may do anything"
        obstacles.append(f"It is not a plain SELECT: it may call {row['function']}, which {why}.")
    waits = live.ask(_LOCK_WAITS, reached)
    obstacles += [f"There are lock waits on {row['table']}: see activity, then explain again." for row in waits.value]
    if not plan["Total Cost"] <= live.limits.max_cost:
        obstacles.append(f"Its cost, {plan['Total Cost']:,.0f}, is above the limit of {live.limits.max_cost:,.0f}.")
    return obstacles, [functions, waits]
