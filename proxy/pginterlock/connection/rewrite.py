"""Answers that differ from the backend's: masked columns, the client's own read-only choice, and its tickets."""

from collections.abc import Callable
from functools import partial

import orjson

from pginterlock.connection.replies import Values
from pginterlock.gates.plan import Plan
from pginterlock.gates.refusal import Refusal
from pginterlock.gates.session import GuardedSession
from pginterlock.gates.text import HOLDS_SETTING
from pginterlock.holds.tickets import Tickets
from pginterlock.radius.backend import Queries
from pginterlock.radius.evidence import MASK
from pginterlock.sql.facts import Statement
from pginterlock.store.store import StoreError

# Sent in place of SHOW interlock.holds, so that Postgres itself serves it in either protocol and any format.
_HOLDS = b"""
SELECT * FROM pg_catalog.json_to_recordset(pg_catalog.current_setting('interlock.holds')::pg_catalog.json)
    AS holds(id pg_catalog.text, state pg_catalog.text, rules pg_catalog.text, reason pg_catalog.text, sql pg_catalog.text)
"""  # noqa: E501


def substitute(statement: Statement) -> bytes | None:
    """The text to send in its place, if any."""
    return _HOLDS if statement.facts.shows == HOLDS_SETTING else None


async def load_holds(queries: Queries, tickets: Tickets, agent: str) -> None:
    try:
        found = await tickets.of_agent(agent)
    except StoreError as error:
        raise Refusal("58000", f"tickets cannot be read: the proxy's store is failing ({error})") from error
    rows = [
        {
            "id": ticket.id,
            "state": ticket.state,
            "rules": ", ".join(match.rule for match in ticket.matches),
            "reason": ticket.reason,
            "sql": ticket.sql[:200],
        }
        for ticket in found
    ]
    await queries.ask("SELECT pg_catalog.set_config($1, $2, false)", HOLDS_SETTING, orjson.dumps(rows).decode())


def rewriter(plan: Plan, session: GuardedSession) -> Callable[[Values], Values] | None:
    """What to do to each result row, if anything."""
    settings, transaction = session.queries.settings, session.transaction
    if plan.subject.masks:
        return partial(_masked, plan.subject.masks) if session.mode.masks else None
    if plan.facts.shows == "default_transaction_read_only":
        read_only = settings.read_only
    elif plan.facts.shows == "transaction_read_only" and not (transaction and transaction.explicit):
        read_only = not settings.may_write
    else:
        return None
    return (lambda _: (b"on" if read_only else b"off",)) if session.mode.backstop else None


def _masked(masks: tuple[str | None, ...], values: Values) -> Values:
    if len(values) != len(masks):
        return (None,) * len(values)  # the table has changed since it was looked up, so positions mean nothing
    return tuple(
        value if mask is None else MASK.encode() if mask == "text" and value is not None else None
        for mask, value in zip(masks, values, strict=True)
    )
