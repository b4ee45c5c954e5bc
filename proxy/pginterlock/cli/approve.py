"""interlock approve"""

from typing import Annotated

import typer

from pginterlock.cli.client import connected, segment
from pginterlock.cli.command import new_app
from pginterlock.cli.terminal import ahead, plain
from pginterlock.holds.words import needs

app = new_app()


@app.command()
def approve(
    ticket_id: Annotated[str, typer.Argument(metavar="ID", help="The ticket, in either letter case.")],
    fresh_values: Annotated[
        bool, typer.Option("--fresh-values", help="Let the retry bring new timestamps and UUIDs, outside its WHERE.")
    ] = False,
) -> None:
    """Let a held statement run, once."""
    with connected() as client:
        ticket = client.post(f"tickets/{segment(ticket_id)}/approve", fresh_values=fresh_values)
    if ticket["state"] == "pending":
        print(f"Your approval of ticket {ticket['id']} is recorded. It still needs {plain(needs(ticket))}.")
        return
    resend = f"The agent is not waiting: it has {ahead(ticket['expires_at'])} to send the same again."
    print(
        f"Approved ticket {ticket['id']}. {'The agent was waiting, and goes on now.' if ticket['waiting'] else resend}"
    )
    if ticket["fresh_values_allowed"]:
        print(f"Left free: {plain(', '.join(ticket['fresh_values']))}")
    elif fresh_values:
        print("No value is left free, because an earlier approver did not allow it.")
