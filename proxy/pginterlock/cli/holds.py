"""interlock holds"""

import json
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pginterlock.cli.client import ApiError, Client, connected
from pginterlock.cli.command import new_app
from pginterlock.cli.terminal import console, counted, plain, print_json

if TYPE_CHECKING:
    from rich.console import RenderableType

LISTED = 50
REFRESH_SECONDS = 1.0

Query = dict[str, Any]
app = new_app()


@app.command()
def holds(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON array.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the list up to date until interrupted.")] = False,
    history: Annotated[bool, typer.Option("--all", help="Include decided and expired tickets.")] = False,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    rule: Annotated[str | None, typer.Option(help="Only those that this rule matched.")] = None,
    table: Annotated[str | None, typer.Option(help="Only those that touch this table.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help=f"The newest N. Default: {LISTED}; all for --json.")] = None,
) -> None:
    """List the tickets that wait for a decision, newest first."""
    query = {"state": None if history else "pending", "agent": agent, "rule": rule, "table": table}
    with connected() as client:
        if watch:
            with suppress(KeyboardInterrupt):
                _watch(client, query, limit or LISTED, as_json)
        elif as_json:
            print_json([_with_all_sql(client, ticket) for ticket in client.tickets(limit, **query)])
        else:
            screen = console()
            screen.print(_listing(client, query, limit or LISTED, screen.width))


def _with_all_sql(client: Client, ticket: dict[str, Any]) -> dict[str, Any]:
    if ticket["sql_truncated"]:
        return ticket | {"sql": client.get(f"tickets/{ticket['id']}")["sql"], "sql_truncated": False}
    return ticket


def _listing(client: Client, query: Query, limit: int, width: int) -> "RenderableType":
    from rich.console import Group

    from pginterlock.cli.ticket_view import inbox

    tickets, status = client.tickets(limit + 1, **query), client.get("status")
    parts: list[RenderableType] = []
    if status["mode"] == "observe":
        parts.append("Observe mode: nothing is held or stopped. `interlock observed` shows what would have been.")
    if tickets:
        parts.append(inbox(tickets[:limit], width))
    else:
        parts.append("No tickets are waiting." if query["state"] else "No tickets.")
    if len(tickets) > limit:
        parts.append(f"The newest {limit:,} are shown; {counted(status['pending'], 'ticket')} pending. Use --limit.")
    return Group(*parts)


def _watch(client: Client, query: Query, limit: int, as_json: bool) -> None:
    screen = console()
    client.get("status")  # a wrong address is an error at the start, and an outage later
    if as_json or not screen.is_terminal:
        _follow(client, query, limit, as_json)
        return

    from rich.live import Live
    from rich.text import Text

    with Live(console=screen, auto_refresh=False) as live:
        while True:
            try:
                live.update(_listing(client, query, limit, screen.width), refresh=True)
            except ApiError as error:
                live.update(Text(f"{_outage(error)}\nTrying again.", "red"), refresh=True)
            time.sleep(REFRESH_SECONDS)


def _follow(client: Client, query: Query, limit: int, as_json: bool) -> None:
    """For a pipe: the list again, whenever it has changed. As JSON, one array to a line."""
    last: object = None
    while True:
        try:
            tickets = client.tickets(limit, **query)
            if tickets != last and as_json:
                print(json.dumps([_with_all_sql(client, ticket) for ticket in tickets]), flush=True)
            elif tickets != last:
                screen = console()
                screen.print(_listing(client, query, limit, screen.width), "")
            last = tickets
        except ApiError as error:
            if (outage := _outage(error)) != last:
                typer.echo(f"interlock: {outage}", err=True)
            last = outage
        time.sleep(REFRESH_SECONDS)


def _outage(error: ApiError) -> str:
    if error.status is not None and error.status < 500:
        raise error  # waiting will not mend a revoked token
    return plain(error)
