"""interlock reject"""

from typing import Annotated

import typer

from pginterlock.cli.client import connected, segment
from pginterlock.cli.command import new_app

app = new_app()


@app.command()
def reject(
    ticket_id: Annotated[str, typer.Argument(metavar="ID", help="The ticket, in either letter case.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What the agent is told. Say what to do in its place.")],
) -> None:
    """Refuse a held statement, or take back an approval that has not been used."""
    with connected() as client:
        ticket = client.post(f"tickets/{segment(ticket_id)}/reject", reason=reason)
    when = "now" if ticket["waiting"] else "if it sends the same again"
    print(f"Rejected ticket {ticket['id']}. The agent gets your reason {when}.")
