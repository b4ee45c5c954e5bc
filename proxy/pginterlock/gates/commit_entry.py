"""A committed transaction, as the record keeps it."""

from collections.abc import Sequence

from pginterlock.gates.caches import Scope
from pginterlock.gates.call import Call
from pginterlock.gates.transaction import Phase, Transaction
from pginterlock.gates.transcript import KEPT_STATEMENTS, masked
from pginterlock.radius.measure import Key
from pginterlock.record.commit_body import ChangeBody, CommitBody, StatementBody
from pginterlock.sql.facts import Effect

MOST_EFFECTS = 1000
_DDL = frozenset({Effect.SCHEMA, Effect.MAINTENANCE})

# The executions that will go in one packet with COMMIT, each with the rows that it is expected to report.
Unsent = Sequence[tuple[Call, int | None]]


def describe(
    database: str, scope: Scope | None, transaction: Transaction, unsent: Unsent = ()
) -> tuple[CommitBody, list[str], list[int | None]]:
    """The entry's body, the tables to find it by, and the rows that it gives for each statement."""
    calls, omitted, verdict = transaction.transcript.calls.copy(), transaction.transcript.omitted, transaction.verdict
    rows = [call.rows for call in calls]
    for call, expected in unsent:
        if omitted or len(calls) >= KEPT_STATEMENTS:
            omitted += 1
        else:
            calls.append(call)
            rows.append(expected)
    statements: list[StatementBody] = []
    changes: list[ChangeBody] = []
    reported: dict[Key, ChangeBody] = {}
    tables: set[str] = set()
    for (table, operation), count in transaction.changes.items():
        changes.append({"table": table, "operation": operation, "rows": count})
        tables.add(table)
    ahead = transaction.transcript.masked_ahead
    shown = ahead if len(ahead) == len(calls) else masked(calls)
    for place, (sql, values) in enumerate(shown):
        plan, count = calls[place].plan, rows[place]
        statements.append({"sql": sql, "values": values, "rows": count, "kind": plan.facts.kind})
        if plan.facts.effect in _DDL:
            tables.update(plan.subject.tables)
        elif count is not None and (key := plan.reports):
            if key in reported:
                count += reported[key]["rows"] or 0
            reported[key] = {"table": key[0], "operation": key[1], "rows": count}
    body: CommitBody = {
        "database": database,
        "role": scope.role if scope else None,
        "search_path": scope.search_path.strip("{}") if scope else None,
        "statements": statements,
        "omitted": omitted,
        "changes": changes,
        "reported": [*reported.values()],
        "tickets": [spent.ticket.id for spent in transaction.spent] if transaction.spent else [],
        "grant": transaction.grant.id if transaction.grant else None,
        "verdict": verdict.action.value if verdict.matches else "allow",
        "rules": [match.rule for match in verdict.matches] if verdict.matches else [],
    }
    entries = transaction.schema.entries
    if entries and (effects := [entry.effect for entry in entries if entry.effect.harm != "none"]):
        body["effects"] = [{"action": e.action, "object": e.object, "name": e.name} for e in effects[:MOST_EFFECTS]]
        tables.update(effect.table for effect in effects if effect.table)
    if transaction.snapshot:
        body["snapshot"] = transaction.snapshot
    if transaction.phase is Phase.IN_DOUBT:
        body["in_doubt"] = True
    return body, sorted(tables), rows
