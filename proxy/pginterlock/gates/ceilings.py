"""What an approved statement really changed, set against what its approver saw."""

from pginterlock.gates.transaction import Transaction
from pginterlock.holds.ticket import Ticket
from pginterlock.policy.verdict import Action, Match
from pginterlock.radius.measure import Key


def cover(transaction: Transaction, ticket: Ticket, before: dict[Key, int], after: dict[Key, int]) -> None:
    """Changes within the ticket's ceilings are covered. Past one, COMMIT must ask again.

    Changes that the ticket does not mention, such as a trigger's, are left to the rules like any others.
    """
    ceilings: dict[Key, int] = {}
    for count in ticket.counts:
        if count.rows is not None:
            ceilings[count.table, count.operation] = ceilings.get((count.table, count.operation), 0) + count.rows
    changed = {key: rows - before.get(key, 0) for key, rows in after.items() if rows > before.get(key, 0)}

    for (table, operation), ceiling in list(ceilings.items()):
        if operation == "update" and (table, "delete") not in ceilings and (table, "insert") not in ceilings:
            # An updated row that moves to another partition is counted as one delete and one insert.
            moved = min(changed.get((table, "delete"), 0), changed.get((table, "insert"), 0))
            if moved and moved + changed.get((table, "update"), 0) <= ceiling:
                ceilings[table, "delete"] = ceilings[table, "insert"] = moved

    for key, rows in changed.items():
        if key not in ceilings:
            continue
        if rows <= ceilings[key]:
            transaction.covered[key] = transaction.covered.get(key, 0) + rows
            continue
        message = f"Ticket {ticket.id} allowed {ceilings[key]:,} rows in {key[0]}, and the statement changed {rows:,}."
        # Whoever had to approve the smaller change has to approve the larger one.
        strictest = max(ticket.matches, key=lambda match: (match.approvers, match.group is not None))
        transaction.overruns.append(Match("over-approval", Action.HOLD, message, strictest.group, strictest.approvers))
