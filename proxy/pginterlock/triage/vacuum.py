"""What holds vacuum back, what keeps it busy, and whether the small caches behind it miss."""

from time import monotonic, sleep

from pginterlock.triage import ages, churn
from pginterlock.triage.findings import Finding, Json, Measured, Outcome
from pginterlock.triage.live import Live
from pginterlock.triage.normalize import normalize

OLD_SECONDS = 300
OLD_XIDS = 1_000_000
RETAINED_BYTES = 1024**3
MISS_RATE = 0.05
FEWEST_READS = 50

_HIDDEN = "<insufficient privilege>"
_TRANSACTIONS = """
    SELECT pid, datname AS database, usename AS user, application_name AS application, state, query,
        round(extract(epoch FROM clock_timestamp() - xact_start), 1) AS seconds,
        greatest(age(backend_xid), age(backend_xmin)) AS xid_age
    FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL)
        AND backend_type IS DISTINCT FROM 'autovacuum worker'
    ORDER BY xid_age DESC, seconds DESC NULLS LAST LIMIT 10
"""
_SLOTS = """
    SELECT slot_name, slot_type, database, active, wal_status, greatest(age(xmin), age(catalog_xmin)) AS xid_age,
        (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END
            - restart_lsn)::bigint AS retained_bytes
    FROM pg_replication_slots ORDER BY xid_age DESC NULLS LAST, retained_bytes DESC NULLS LAST LIMIT 20
"""
_PREPARED = """
    SELECT gid, database, owner, age(transaction) AS xid_age,
        round(extract(epoch FROM clock_timestamp() - prepared), 1) AS seconds
    FROM pg_prepared_xacts ORDER BY prepared LIMIT 20
"""
_TABLES = """
    SELECT relid::regclass::text AS table, autovacuum_count, last_autovacuum, n_live_tup AS live_rows,
        n_dead_tup AS dead_rows, n_tup_upd AS updates, n_tup_hot_upd AS hot_updates, n_tup_del AS deletes
    FROM pg_stat_user_tables {}
"""
_BUSIEST = _TABLES.format("ORDER BY autovacuum_count DESC, n_tup_upd + n_tup_del DESC LIMIT 10")
_DEAD = _TABLES.format("WHERE n_dead_tup > 10000 + n_live_tup / 2 ORDER BY n_dead_tup DESC LIMIT 10")
_AUTOVACUUM = "SELECT current_setting('autovacuum')::bool AS autovacuum"
_SLRU = "SELECT name, blks_hit, blks_read, stats_reset FROM pg_stat_slru ORDER BY name"


def _is_old(row: Json) -> bool:
    stalled = row.get("active") is False or (row.get("retained_bytes") or 0) > RETAINED_BYTES
    return stalled or (row.get("seconds") or 0) > OLD_SECONDS or (row["xid_age"] or 0) > OLD_XIDS


def _holders(live: Live, outcome: Outcome) -> None:
    for name, query, consequence in (
        (
            "old_transactions",
            _TRANSACTIONS,
            "Vacuum cannot remove rows that these may see. Their clients must end them.",
        ),
        ("replication_slots", _SLOTS, "A stalled slot keeps WAL, and may keep dead rows. Find its consumer first."),
        ("prepared_transactions", _PREPARED, "These keep locks and dead rows until their coordinator finishes them."),
    ):
        measured = live.attempt(name.replace("_", " "), outcome.limitations, query)
        outcome.fields[name] = measured.value if measured else None
        if not (measured and measured.value):
            continue
        for row in measured.value:
            if "query" in row:
                row["query"] = normalize(row["query"] or "")[:1000]
        old = [row for row in measured.value if _is_old(row)]
        inferred = consequence if old else "These hold vacuum back while they last, but none is old yet."
        if not old and any(row.get("query") == _HIDDEN for row in measured.value):
            inferred = "These hold vacuum back, and may be old: only pg_read_all_stats shows when other roles' began."
        shown = Measured(measured.query, old or measured.value)
        outcome.findings.append(Finding(name.replace("_", "-"), "warning" if old else "info", [shown], inferred))


def _rate(hits: int, reads: int) -> float | None:
    return round(reads / (hits + reads), 4) if hits + reads else None


def slru_rates(first: list[Json], second: list[Json]) -> list[Json]:
    """A cache that was idle, or was reset between the samples, has no rate rather than a rate of zero."""
    rates = []
    for before, after in zip(first, second, strict=True):
        hits, reads = after["blks_hit"] - before["blks_hit"], after["blks_read"] - before["blks_read"]
        window: Json = {"hits": hits, "reads": reads, "miss_rate": _rate(hits, reads)}
        if before["stats_reset"] != after["stats_reset"]:
            window = dict.fromkeys(window)
        since_reset = _rate(after["blks_hit"], after["blks_read"])
        rates.append({"name": after["name"], **window, "miss_rate_since_reset": since_reset})
    return rates


def _caches(live: Live, first: Measured, second: Measured, outcome: Outcome) -> None:
    rates = outcome.fields["slru"] = slru_rates(first.value, second.value)
    sizable = live.connection.info.server_version >= 170000
    for cache in rates:
        if (cache["reads"] or 0) >= FEWEST_READS and cache["miss_rate"] >= MISS_RATE:
            inferred = f"The {cache['name']} cache missed {cache['miss_rate']:.0%} of lookups, so it is too small for "
            inferred += "this load. That slows queries, and says nothing about id ages. Reduce the load, or "
            inferred += "raise its *_buffers setting." if sizable else "move to Postgres 17, where it can be enlarged."
            outcome.findings.append(Finding("slru-misses", "warning", [Measured(second.query, cache)], inferred))


def _tables(live: Live, outcome: Outcome) -> None:
    busiest, dead, setting = live.measure(_BUSIEST), live.measure(_DEAD), live.measure(_AUTOVACUUM)
    outcome.fields["tables"] = busiest.value
    if busiest.value and busiest.value[0]["autovacuum_count"]:
        inferred = f"Autovacuum visits {busiest.value[0]['table']} most. Compare its updates with its rows."
        outcome.findings.append(Finding("autovacuum-count", "info", [busiest], inferred))
    if dead.value:
        inferred = "Dead rows are piling up: vacuum is behind on these tables, or is held back."
        outcome.findings.append(Finding("dead-rows", "warning", [dead], inferred))
    if not setting.value[0]["autovacuum"]:
        inferred = "Autovacuum is off, so dead rows stay. Forced freezing still runs."
        outcome.findings.append(Finding("autovacuum-off", "warning", [setting], inferred))


def observe(live: Live, interval: float) -> Outcome:
    outcome = Outcome()
    outcome.limitations.append(
        "Table figures are for this database alone. Backends report statistics up to some seconds late, so a longer "
        "--interval gives steadier rates. The space that multixact members take is not measured."
    )
    # Each sample has its own transaction: within one, Postgres shows the same statistics again.
    parents = churn.parent_tables(live, outcome.limitations)
    caches, counter, started = live.measure(_SLRU), live.measure(churn.COUNTER), monotonic()
    sleep(interval)
    later_caches, later_counter = live.measure(_SLRU), live.measure(churn.COUNTER)
    seconds = monotonic() - started
    outcome.fields["sampled_seconds"] = round(seconds, 3)
    ages.observe(live, outcome)
    _holders(live, outcome)
    _caches(live, caches, later_caches, outcome)
    churn.observe(live, counter, later_counter, parents, seconds, outcome)
    _tables(live, outcome)
    return outcome
