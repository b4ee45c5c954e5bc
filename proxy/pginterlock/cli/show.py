"""interlock show"""

from typing import Annotated

import typer

from pginterlock.cli.client import connected, segment
from pginterlock.cli.command import new_app
from pginterlock.cli.terminal import console, print_json

app = new_app()


@app.command()
def show(
    ticket_id: Annotated[str, typer.Argument(metavar="ID", help="The ticket, in either letter case.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Shorten no statement and no value.")] = False,
) -> None:
    """Print a ticket and its evidence."""
    with connected() as client:
        ticket = client.get(f"tickets/{segment(ticket_id)}")
    if as_json:
        print_json(ticket)
    else:
        from pginterlock.cli.ticket_view import page

        screen = console()
        screen.print(page(ticket, screen.width, full))
