"""A committed transaction, as the record keeps it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pginterlock.gates.port import Scope
from pginterlock.gates.transcript import Entry
from pginterlock.holds.grants import Grant
from pginterlock.policy.verdict import Verdict
from pginterlock.radius.measure import OPERATIONS, Key
from pginterlock.sql.facts import Effect


class Commit(NamedTuple):
    database: str
    scope: Scope | None
    entries: Sequence[Entry]
    changes: dict[Key, int | None]
    verdict: Verdict
    tickets: list[str]
    grant: Grant | None
    omitted: int = 0
    in_doubt: bool = False

    def describe(self) -> tuple[dict[str, Any], list[str]]:
        """The entry's body, and the tables to find it by."""
        statements = []
        reported: dict[Key, int] = {}
        tables = {table for table, _ in self.changes}
        for entry in self.entries:
            judgement, facts = entry.judged.judgement, entry.judged.judgement.facts
            sql, values = entry.masked()
            statements.append({"sql": sql, "values": values, "rows": entry.rows, "kind": facts.kind})
            if facts.effect in (Effect.SCHEMA, Effect.MAINTENANCE):
                tables.update(judgement.subject.tables)
            elif entry.rows is not None and judgement.targets and (table := judgement.targets[0]):
                operation = facts.writes[0].operation
                if operation in OPERATIONS and facts.kind in (operation, "copy"):
                    reported[table, operation] = reported.get((table, operation), 0) + entry.rows
        body = {
            "database": self.database,
            "role": self.scope and self.scope.role,
            "search_path": self.scope and self.scope.search_path.strip("{}"),
            "statements": statements,
            "omitted": self.omitted,
            "changes": [{"table": t, "operation": op, "rows": rows} for (t, op), rows in self.changes.items()],
            "reported": [{"table": t, "operation": op, "rows": rows} for (t, op), rows in reported.items()],
            "tickets": self.tickets,
            "grant": self.grant and self.grant.id,
            "verdict": self.verdict.action.value,
            "rules": [match.rule for match in self.verdict.matches],
        }
        return body | {"in_doubt": True} if self.in_doubt else body, sorted(tables)
