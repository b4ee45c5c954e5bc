"""Who is waiting now, and behind whom."""

from collections import Counter, defaultdict, deque

from pginterlock.triage.findings import Finding, Json, Measured, Outcome
from pginterlock.triage.live import Live
from pginterlock.triage.normalize import normalize

LISTED = 50
LONG_SECONDS = 60

# pg_locks shows every role's waits, even where pg_stat_activity hides them. pg_blocking_pids takes the lock
# manager's own locks, so it is called for waiters alone.
_BACKENDS = """
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE NOT granted OR locktype = 'tuple')
    SELECT a.pid, a.datname AS database, a.usename AS user, a.application_name AS application, a.state,
        a.wait_event_type, a.wait_event, a.query,
        round(extract(epoch FROM clock_timestamp() - a.xact_start), 1) AS transaction_seconds,
        round(extract(epoch FROM clock_timestamp() - a.state_change), 1) AS state_seconds,
        round(extract(epoch FROM clock_timestamp() - w.waitstart), 1) AS lock_wait_seconds,
        w.locktype AS lock_type, w.mode AS lock_mode,
        (SELECT CASE WHEN a.datname = current_database() THEN l.relation::regclass::text ELSE l.relation::text END
         FROM locks l WHERE l.pid = a.pid AND l.relation IS NOT NULL ORDER BY l.granted LIMIT 1) AS lock_table,
        CASE WHEN w.pid IS NULL THEN '{}' ELSE pg_blocking_pids(a.pid) END AS blocked_by
    FROM pg_stat_activity a LEFT JOIN locks w ON w.pid = a.pid AND NOT w.granted
    WHERE a.pid <> pg_backend_pid()
"""
_CAPACITY = """
    SELECT count(*) AS connections, current_setting('max_connections')::int AS max_connections
    FROM pg_stat_activity WHERE datid IS NOT NULL AND coalesce(backend_type, 'client backend') = 'client backend'
"""


def _behind(root: int, waiters: dict[int, list[int]]) -> dict[int, int]:
    """Everyone who waits for the root, directly or not, and at what depth."""
    depths, queue = {root: 0}, deque([root])
    while queue:
        blocker = queue.popleft()
        for pid in waiters.get(blocker, ()):
            if pid not in depths:
                depths[pid] = depths[blocker] + 1
                queue.append(pid)
    del depths[root]
    return depths


def _chains(backends: dict[int, Json]) -> list[Json]:
    waiters = defaultdict(list)
    for pid, backend in backends.items():
        for blocker in backend["blocked_by"]:
            waiters[blocker].append(pid)
    chains: list[Json] = []
    placed: set[int] = set()
    # Roots come first. Whoever is left then has no root, and so waits in or behind a cycle.
    for pid in sorted(waiters, key=lambda pid: (bool(backends.get(pid, {}).get("blocked_by")), pid)):
        if pid in placed:
            continue
        root = backends.get(pid, {"pid": pid, "state": "prepared transaction" if pid == 0 else None})
        depths = _behind(pid, waiters)
        cycle = any(blocker in depths for blocker in root.get("blocked_by", ()))
        if root.get("blocked_by") and not cycle:
            continue
        placed |= depths.keys()
        listed = [backends[waiter] | {"depth": depth} for waiter, depth in depths.items()][:LISTED]
        chains.append({"root": root, "waiting": len(depths), "cycle": cycle, "waiters": listed})
    return sorted(chains, key=lambda chain: -chain["waiting"])[:LISTED]


def _chain_finding(query: str, chain: Json) -> Finding:
    root, state = chain["root"], chain["root"]["state"] or ""
    if chain["cycle"]:
        cause = "They wait in a cycle, which Postgres breaks by itself after deadlock_timeout."
    elif root["pid"] == 0:
        cause = "Pid 0 is a prepared transaction: vacuum-health names it, and its coordinator must finish it."
    elif state.startswith("idle in"):
        cause = "It is idle in a transaction, so its client must commit or roll back. Cancelling would do nothing."
    elif state == "idle":
        cause = "It is idle, so it holds a session-level lock that its client must release."
    else:
        cause = "They go on when its transaction ends. Ending a waiter does not free the lock."
    inferred = f"Pid {root['pid']} is at the head of a lock chain, with {chain['waiting']} waiting behind it. {cause}"
    longest = max((waiter["lock_wait_seconds"] or 0 for waiter in chain["waiters"]), default=0)
    if longest < 1 and state == "active" and not chain["cycle"]:
        inferred += " Nobody has waited a second, so this may be ordinary contention."
        return Finding("lock-chain", "info", [Measured(query, chain)], inferred)
    return Finding("lock-chain", "warning", [Measured(query, chain)], inferred)


def observe(live: Live) -> Outcome:
    measured, capacity = live.measure(_BACKENDS), live.measure(_CAPACITY)
    backends = {backend["pid"]: backend for backend in measured.value}
    for backend in backends.values():
        backend["query"] = normalize(backend["query"] or "")[:1000]
        backend["blocked_by"] = sorted(set(backend["blocked_by"]))
    busy = [b for b in backends.values() if b["state"] not in (None, "idle") or b["blocked_by"]]
    busy.sort(key=lambda backend: -(backend["transaction_seconds"] or 0))
    events = Counter(
        (b["wait_event_type"], b["wait_event"]) for b in busy if b["state"] == "active" and b["wait_event"]
    )
    waits = [{"type": kind, "event": event, "backends": count} for (kind, event), count in events.most_common()]
    chains = _chains(backends)

    findings = [_chain_finding(measured.query, chain) for chain in chains]
    if not chains:
        value = {"backends": len(backends), "waiting_for_a_lock": 0}
        findings.append(Finding("lock-waits", "ok", [Measured(measured.query, value)], "Nobody was blocked just now."))
    if old := [b for b in busy if (b["transaction_seconds"] or 0) > LONG_SECONDS][:LISTED]:
        inferred = f"These transactions are over {LONG_SECONDS} s old. They keep their locks, and may hold vacuum back."
        findings.append(Finding("long-transactions", "warning", [Measured(measured.query, old)], inferred))
    if capacity.value[0]["connections"] >= 0.9 * capacity.value[0]["max_connections"]:
        findings.append(Finding("connections", "warning", [capacity], "New connections may soon be refused."))

    limitations = ["This is one instant: short waits fall between samples."]
    if len(busy) > LISTED:
        limitations.append(f"{len(busy)} backends are busy. Each list shows at most {LISTED}.")
    fields = {**capacity.value[0], "waits": waits, "blocking_chains": chains, "backends": busy[:LISTED]}
    return Outcome(fields, findings, limitations)
