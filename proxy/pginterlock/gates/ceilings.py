"""What an approved statement really changed, set against what its approver saw."""

from pginterlock.gates.transaction import Transaction
from pginterlock.holds.ticket import Ticket
from pginterlock.policy.verdict import Action, Match
from pginterlock.radius.measure import Key, Leaf, Measurement


def cover(transaction: Transaction, ticket: Ticket, before: dict[Leaf, int], after: Measurement) -> None:
    """Changes within the ticket's ceilings are covered. Past one, COMMIT must ask again.

    Changes that the ticket does not mention, such as a trigger's, are left to the rules like any others. What is
    covered is kept by partition: once it is rolled back, it must not pay for rows in another.
    """
    ceilings: dict[Key, int] = {}
    for count in ticket.counts:
        if count.rows is not None:
            ceilings[count.table, count.operation] = ceilings.get((count.table, count.operation), 0) + count.rows
    leaves: dict[Key, dict[Leaf, int]] = {}
    for leaf, rows in after.leaves().items():
        if rows > before.get(leaf, 0):
            leaves.setdefault((str(after.tables[leaf[0]].table), leaf[1]), {})[leaf] = rows - before.get(leaf, 0)
    changed = {key: sum(rows.values()) for key, rows in leaves.items()}

    for (table, operation), ceiling in list(ceilings.items()):
        if operation == "update" and (table, "delete") not in ceilings and (table, "insert") not in ceilings:
            # An updated row that moves to another partition is counted as one delete and one insert.
            moved = min(changed.get((table, "delete"), 0), changed.get((table, "insert"), 0))
            if moved and moved + changed.get((table, "update"), 0) <= ceiling:
                ceilings[table, "delete"] = ceilings[table, "insert"] = moved

    for key in changed.keys() & ceilings.keys():
        if changed[key] <= ceilings[key]:
            for leaf, rows in leaves[key].items():
                transaction.covered[leaf] = transaction.covered.get(leaf, 0) + rows
            continue
        allowed = f"Ticket {ticket.id} allowed {ceilings[key]:,} rows in {key[0]}"
        message = f"{allowed}, and the statement changed {changed[key]:,}."
        # Whoever had to approve the smaller change has to approve the larger one.
        strictest = max(ticket.matches, key=lambda match: (match.approvers, match.group is not None))
        transaction.overruns.append(Match("over-approval", Action.HOLD, message, strictest.group, strictest.approvers))


def beyond(match: Match, tickets: list[Ticket]) -> bool:
    """Whether approving these tickets cannot have answered a match: it denies, or it wants other or more approvers."""
    if match.action is not Action.HOLD:
        return match.action is Action.DENY
    asked = (met for ticket in tickets for met in ticket.matches)
    return (match.group, match.approvers) != (None, 1) and not any(
        match.group in (None, met.group) and met.approvers >= match.approvers for met in asked
    )
