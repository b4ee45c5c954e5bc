"""Whether one row was written, and when. Of its values, only timestamps are read."""

import csv

import psycopg

from pginterlock.triage.findings import BadInput, Finding, Json, Measured, Outcome
from pginterlock.triage.live import Live, describe

_TABLE = """
    SELECT n.nspname AS schema, c.relname AS name, c.relkind IN ('r', 'p', 'm') AS stores_rows,
        row_security_active(c.oid) AS row_security, current_setting('track_commit_timestamp')::bool AS commit_times,
        ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
            AS columns,
        ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
            AND atttypid IN ('timestamp'::regtype, 'timestamptz'::regtype)
            AND has_column_privilege(c.oid, attnum, 'SELECT') ORDER BY attnum) AS timestamps,
        ARRAY(SELECT a.attname::text FROM pg_constraint k, unnest(k.conkey) WITH ORDINALITY AS u(number, place),
            pg_attribute a WHERE k.conrelid = c.oid AND k.contype = 'p' AND a.attrelid = c.oid AND a.attnum = u.number
            ORDER BY u.place) AS key
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = $1::oid
"""
_WRITERS = """
    SELECT pid, mode FROM pg_locks WHERE relation = $1::oid AND mode = 'RowExclusiveLock' AND granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) LIMIT 20
"""


def _resolve(live: Live, table: str) -> int:
    """As SQL would read the name, or failing that exactly as it is spelled."""
    for spelling in (table, live.quote(table), live.quote(*table.split(".", 1))):
        try:
            with live.transaction(users_path=True):
                if oid := live.run("SELECT pg_catalog.to_regclass($1)::pg_catalog.oid AS oid", [spelling])[0]["oid"]:
                    return int(oid)
        except (psycopg.errors.InvalidName, psycopg.errors.SyntaxError, psycopg.NotSupportedError):
            continue
    raise BadInput(f"there is no table {table!r} in this database, on this role's search_path.")


def _conditions(table: Json, key: str) -> dict[str, str]:
    try:
        parts = next(csv.reader([key], skipinitialspace=True))
    except csv.Error:
        parts = [key]
    pairs = [part.partition("=") for part in parts]
    if pairs and all(equals and name in table["columns"] for name, equals, _ in pairs):
        return {name: value for name, _, value in pairs}
    if len(table["key"]) == 1:
        return {table["key"][0]: key}
    if table["key"] and len(parts) == len(table["key"]):
        return dict(zip(table["key"], parts, strict=True))
    form = ",".join(f"{column}=VALUE" for column in table["key"]) or "COLUMN=VALUE, as it has no primary key"
    raise BadInput(f"give the key of {table['name']} as {form}.")


def _look_up(live: Live, table: Json, conditions: dict[str, str]) -> Measured:
    columns = ["xmin::text", "xmax::text", "pg_catalog.age(xmin) AS xmin_age"]
    columns.append(
        f"{'pg_catalog.pg_xact_commit_timestamp(xmin)' if table['commit_times'] else 'NULL'} AS committed_at"
    )
    columns += [f"{live.quote(name)}::text AS t{place}" for place, name in enumerate(table["timestamps"])]
    where = " AND ".join(f"{live.quote(name)} = ${place}" for place, name in enumerate(conditions, 1))
    query = f"SELECT {', '.join(columns)} FROM {live.quote(table['schema'], table['name'])} WHERE {where} LIMIT 2"
    try:
        # The key's type may come from an extension, whose = is on the user's path.
        with live.transaction(users_path=True):
            rows = live.run(query, list(conditions.values()))
    except (psycopg.DataError, psycopg.errors.UndefinedFunction) as error:
        raise BadInput(f"the key does not fit {', '.join(conditions)}: {describe(error)}.") from None
    for row in rows:
        row["timestamps"] = {name: row.pop(f"t{place}") for place, name in enumerate(table["timestamps"])}
    return Measured(query, rows)


def _when(row: Json) -> str:
    inferred = f"The row exists. Transaction {row['xmin']} wrote its present version"
    if row["committed_at"]:
        inferred += f", and committed at {row['committed_at'].isoformat()}."
    else:
        inferred += f", about {row['xmin_age']:,} transactions ago. Postgres has no commit time for it."
    inferred += " That may have been an insert or an update, even one that changed nothing."
    if row["timestamps"]:
        inferred += " Its timestamp columns are the application's claim, not proof."
    if row["xmax"] != "0":
        inferred += " xmax is set, which a lock, a rollback or an open change all do: it does not mean deleted."
    return inferred


def observe(live: Live, name: str, key: str) -> Outcome:
    if not name or "\0" in name + key:
        raise BadInput("the table's name is empty, or it or the key has a NUL character.")
    oid = _resolve(live, name)
    table = live.measure(_TABLE, oid).value[0]
    if not table["stores_rows"]:
        raise BadInput(f"{name!r} is not a table. For a view, name the table beneath it.")
    conditions = _conditions(table, key)
    measured = _look_up(live, table, conditions)
    if len(measured.value) > 1:
        raise BadInput(f"more than one row has this {', '.join(conditions)}. Give a unique key.")
    row = measured.value[0] if measured.value else None
    outcome = Outcome(
        {"table": f"{table['schema']}.{table['name']}", "key": conditions, "exists": bool(row), "row": row}
    )
    if row:
        outcome.findings.append(Finding("row-written", "info", [measured], _when(row)))
        if not table["commit_times"]:
            outcome.limitations.append("track_commit_timestamp is off, so the time of the commit is unknown.")
        return outcome
    writers = live.measure(_WRITERS, oid)
    inferred = "No such row is visible. It was never written, or was rolled back, or has been deleted."
    if writers.value:
        inferred += " Open transactions are writing to the table, so it may also be waiting for a commit."
    if table["row_security"]:
        outcome.limitations.append("Row-level security applies to this role, and may hide the row.")
    outcome.findings.append(Finding("row-absent", "info", [measured, writers], inferred))
    return outcome
