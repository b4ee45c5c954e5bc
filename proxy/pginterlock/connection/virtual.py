"""Answers that differ from the backend's: masked columns, the client's own read-only choice, and its tickets."""

from collections.abc import Callable
from functools import partial

import orjson

from pginterlock.connection.environment import Environment
from pginterlock.connection.line import Line
from pginterlock.connection.names import Parsed
from pginterlock.connection.watch import Values
from pginterlock.gates import refusal
from pginterlock.gates.judged import HOLDS_SETTING, Judgement
from pginterlock.holds.tickets import Tickets
from pginterlock.radius.evidence import MASK
from pginterlock.sql.facts import Statement
from pginterlock.sql.statements import prepared_body
from pginterlock.store.store import StoreError

# Sent in place of SHOW interlock.holds, so that Postgres itself serves it in either protocol and any format.
_HOLDS = b"""
SELECT * FROM pg_catalog.json_to_recordset(pg_catalog.current_setting('interlock.holds')::pg_catalog.json)
    AS holds(id pg_catalog.text, state pg_catalog.text, rules pg_catalog.text, reason pg_catalog.text, sql pg_catalog.text)
"""  # noqa: E501


def substitute(statement: Statement) -> bytes | None:
    return _HOLDS if statement.facts.shows == HOLDS_SETTING else None


async def load_holds(line: Line, desk: Tickets, agent: str) -> None:
    try:
        tickets = await desk.of_agent(agent)
    except StoreError as error:
        raise refusal.Refusal("58000", f"tickets cannot be read: the proxy's store is failing ({error})") from error
    rows = [
        {
            "id": ticket.id,
            "state": ticket.state,
            "rules": ", ".join(match.rule for match in ticket.matches),
            "reason": ticket.reason,
            "sql": ticket.sql[:200],
        }
        for ticket in tickets
    ]
    await line.ask("SELECT pg_catalog.set_config($1, $2, false)", HOLDS_SETTING, orjson.dumps(rows).decode())


def rewriter(judgement: Judgement, environment: Environment, *, explicit: bool) -> Callable[[Values], Values] | None:
    """What to do to each result row, if anything. `explicit`: the client has a transaction of its own open."""
    if masks := judgement.subject.masks:
        return partial(_masked, masks)
    if judgement.facts.shows == "default_transaction_read_only":
        read_only = environment.read_only
    elif judgement.facts.shows == "transaction_read_only" and not explicit:
        read_only = not environment.may_write
    else:
        return None
    return lambda _: (b"on" if read_only else b"off",)


def _masked(masks: tuple[str | None, ...], values: Values) -> Values:
    if len(values) != len(masks):
        return (None,) * len(values)  # the table has changed since it was looked up, so positions mean nothing
    return tuple(
        value if mask is None else MASK.encode() if mask == "text" and value is not None else None
        for mask, value in zip(masks, values, strict=True)
    )


def prepared_by_sql(statement: Statement) -> Parsed:
    """A statement that PREPARE made can be bound through the protocol too."""
    body, _ = prepared_body(statement.text)
    return Parsed(body.encode(), "utf-8", prepare_text=statement.text)
