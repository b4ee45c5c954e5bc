"""Has a release make the states that every later build must open: python -m tests.upgrade.make REVISION

Run it once for each release, on the oldest supported Postgres, and commit the new folder under releases/. Each state
carries what its test needs, so this script can grow without touching the earlier ones.
"""

import argparse
import json
import shutil
import signal
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.compare.builds import NamedDatabase, checkout, cluster_with_identifier, use_build
from tests.support.database import eventually
from tests.support.proxy import interlock
from tests.upgrade.state import RELEASES, STORES, proxy_on, send, signed_in

SYSTEM_IDENTIFIER = 7_000_000_000_000_000_002
CENTURY = 100 * 365 * 86_400  # the longest that a config allows, so nothing lapses before it is tested
CONFIG = {
    "holds": dict.fromkeys(["pending_ttl", "approval_ttl", "rejection_ttl", "longest_grant", "retention"], CENTURY),
    "record": {"keep_images": None},
    "rules": "rules: [{id: many-rows, when: ['stmt.kind == \"update\" && rows > 5', txn.updated > 5]}]",
}


def transaction(*statements):
    return [["BEGIN"], *([each] if isinstance(each, str) else each for each in statements), ["COMMIT"]]


WITH_VALUES = transaction(["UPDATE TABLE_NAME SET done = true WHERE id <= {}", 8])
IN_PARTS = transaction(*(["UPDATE TABLE_NAME SET done = true WHERE id = {}", number] for number in range(1, 9)))
IN_ONE_QUERY = [["BEGIN; SELECT finish('TABLE_NAME');\n  UPDATE TABLE_NAME SET done = true WHERE id = 1; COMMIT;"]]
NO_WHERE = transaction("/* All are done. */ UPDATE TABLE_NAME SET done = true;")
WITH_SAVEPOINT = transaction(
    "SAVEPOINT a", "DELETE FROM TABLE_NAME WHERE id = 10", "ROLLBACK TO a", "SELECT finish('TABLE_NAME')"
)
WITH_TIMESTAMP = transaction("UPDATE TABLE_NAME SET done = true, seen = '2020-01-01 00:00:00+00' WHERE id <= 8")

# Each ticket is about a table of its own, of 10 rows. `left` is how many are not done once its statements have run.
TICKETS = [
    {"table": table, "state": state, "gate": gate, "style": style, "left": left, "statements": statements}
    for table, state, gate, style, left, statements in [
        ("no_where", "approved", "text", "simple", 0, NO_WHERE),
        ("truncated", "approved", "text", "unnamed", 0, transaction("TRUNCATE TABLE_NAME")),
        ("with_values", "approved", "estimate", "unnamed", 2, WITH_VALUES),
        ("on_a_path", "approved", "estimate", "simple", 2, [["SET search_path = archive, public"], *WITH_VALUES]),
        ("fresh_values", "approved", "estimate", "simple", 2, WITH_TIMESTAMP),
        ("in_parts", "approved", "measure", "prepared", 2, IN_PARTS),
        ("in_one_query", "approved", "measure", "simple", 2, IN_ONE_QUERY),
        ("with_savepoint", "approved", "measure", "unnamed", 2, WITH_SAVEPOINT),
        ("pending_statement", "pending", "text", "simple", 0, NO_WHERE),
        ("pending_commit", "pending", "measure", "simple", 2, IN_PARTS),
        ("rejected_statement", "rejected", "estimate", "prepared", 2, WITH_VALUES),
        ("rejected_commit", "rejected", "measure", "simple", 2, IN_ONE_QUERY),
        ("spent", "spent", "estimate", "simple", 2, WITH_VALUES),
    ]
]
COLUMNS = "(id int PRIMARY KEY, done bool DEFAULT false, seen timestamptz)"
SCHEMA = [
    *(
        f"CREATE TABLE {table} {COLUMNS}; INSERT INTO {table} SELECT generate_series(1, 10); ANALYZE {table}"
        for table in [*(ticket["table"] for ticket in TICKETS), "granted"]
    ),
    "CREATE SCHEMA archive",
    "CREATE FUNCTION finish(t regclass) RETURNS void LANGUAGE plpgsql AS "
    "$$BEGIN EXECUTE format('UPDATE %s SET done = true WHERE id <= 8', t); END$$",
    "CREATE TABLE authors (id int PRIMARY KEY, name text, fee numeric, photo bytea)",
    "CREATE TABLE books (id int PRIMARY KEY, author int REFERENCES authors ON DELETE CASCADE, tags text[])",
    r"INSERT INTO authors VALUES (1, 'première', 1.50, '\x00ff'), (2, 'second', NULL, NULL)",
    "INSERT INTO books VALUES (1, 1, ARRAY['a', 'b c']), (2, 1, NULL), (3, 2, ARRAY['d'])",
]
TO_UNDO = [
    "DELETE FROM authors WHERE id = 1",
    "UPDATE authors SET name = 'renamed', fee = 2 WHERE id = 2",
    "INSERT INTO books VALUES (4, 2, NULL)",
]
UNDER_GRANT = transaction("UPDATE granted SET done = NOT done WHERE id <= 8")


def replaced(statements, old, new):
    return [[sql.replace(old, new), *values] for sql, *values in statements]


def raise_ticket(proxy, db, token, ticket):
    """Brings the ticket to its state, and returns it with its id and the statements to send again."""
    statements, fresh = replaced(ticket["statements"], "TABLE_NAME", ticket["table"]), ticket["table"] == "fresh_values"
    assert send(proxy, db, ticket["style"], statements)[0] == "55000", ticket
    path = f"tickets/{proxy.pending(db)[0]['id']}"
    if ticket["state"] == "rejected":
        proxy.post(f"{path}/reject", reason=f"Leave {ticket['table']} as it is.")
    elif ticket["state"] != "pending":
        proxy.api.post(f"/api/v1/{path}/approve", json={"fresh_values": fresh}, headers=signed_in(token))
    if ticket["state"] == "spent":
        assert send(proxy, db, ticket["style"], statements) is None
    found = proxy.get(path)
    assert (found["state"], found["gate"]) == (ticket["state"], ticket["gate"]), found
    return {**ticket, "id": found["id"], "statements": replaced(statements, "2020-01-01", "2021-02-03")}


def act(proxy, db):
    eventually(lambda: proxy.get("record/status")["recorder_up"], 90)
    tokens = {name: proxy.post("approvers", name=name, groups=["dba"])["token"] for name in ("oncall", "revoked")}
    proxy.post("approvers/revoked/revoke")
    tickets = [raise_ticket(proxy, db, tokens["oncall"], ticket) for ticket in TICKETS]

    # Of its 20 rows, 8 are used here. That leaves room for the same statement once more.
    grant = proxy.post("grants", agent=db.name, seconds=CENTURY, tables=["granted"], rows=20, reason="A backfill.")
    assert send(proxy, db, "simple", UNDER_GRANT) is None
    assert send(proxy, db, "simple", transaction(*TO_UNDO)) is None
    commit = proxy.get("record/entries", limit=1)[0]["id"]
    eventually(lambda: all(entry["undo"] == "available" for entry in proxy.get("record/entries")), 60)
    return {
        "tokens": tokens,
        "tickets": tickets,
        "grant": {"id": grant["id"], "statements": UNDER_GRANT},
        "commit": {"id": commit, "statements": TO_UNDO},
    }


def listings(proxy, made):
    commit = f"record/transactions/{made['commit']['id']}"
    paths = ["tickets", "grants?ended=true", "approvers", "observed", "record/entries?kind=all&limit=500"]
    paths += [commit, f"{commit}/rows", *(f"tickets/{ticket['id']}" for ticket in made["tickets"])]
    return {path: proxy.api.get(f"/api/v1/{path}").raise_for_status().json() for path in paths}


def make(cluster, kind, directory, folder):
    db, store = NamedDatabase(cluster, "shop"), STORES[kind](cluster, directory)
    db.run(";".join(SCHEMA))
    interlock("record", "setup", "--dsn", db.admin_dsn, "--apply", check=True)
    made = {"system_identifier": str(SYSTEM_IDENTIFIER), "database": db.name, "config": CONFIG, "schema": SCHEMA}

    observing, proxy = (proxy_on(store, db, directory, {**CONFIG, "mode": mode}) for mode in ("observe", "enforce"))
    try:
        assert send(observing.start(), db, "simple", [["BEGIN; DELETE FROM granted; ROLLBACK"]]) is None
        eventually(lambda: observing.get("observed"))
        observing.stop(signal.SIGTERM)
        made |= act(proxy.start(), db)
        made["listed"] = listings(proxy, made)
        made["public_key"] = proxy.get("record/status")["public_key"]
        made["checkpoints"] = proxy.cli("record", "checkpoint", check=True).stdout
        proxy.stop(signal.SIGTERM)
    finally:
        observing.stop()
        proxy.stop()

    folder.mkdir(parents=True)
    (folder / "store.sql").write_text(store.dump(), encoding="utf-8")
    shutil.copyfile(store.key_file, folder / "record.key")
    fields = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in made.items())
    (folder / "made.json").write_text("{\n" + ",\n".join(fields) + "\n}\n")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.upgrade.make", description=__doc__)
    parser.add_argument("revision", help="the release's tag or commit, which also names its folder")
    revision = parser.parse_args().revision
    if (RELEASES / revision).exists():
        parser.error(f"releases/{revision} exists, and a release's state is never made again")
    with checkout(revision) as tree:
        use_build(tree)
        for kind in STORES:
            with cluster_with_identifier(SYSTEM_IDENTIFIER) as cluster, TemporaryDirectory() as directory:
                make(cluster, kind, Path(directory), RELEASES / revision / kind)


if __name__ == "__main__":
    main()
