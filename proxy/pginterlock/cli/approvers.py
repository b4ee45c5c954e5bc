"""interlock approvers"""

from typing import Annotated

import typer

from pginterlock.cli.client import connected, segment
from pginterlock.cli.command import new_app
from pginterlock.cli.terminal import ago, console, plain, print_json, table

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

app = new_app("Add, list and revoke approvers. Only an admin can add or revoke.")


@app.callback(invoke_without_command=True)
def approvers(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_approvers(as_json)


@app.command("list")
def list_approvers(as_json: AsJson = False) -> None:
    """List approvers and their groups."""
    with connected() as client:
        accounts = client.get("approvers")
    if as_json:
        print_json(accounts)
        return
    listing = table("NAME", "ROLE", "GROUPS", "ADDED")
    for each in accounts:
        role = "revoked" if each["revoked_at"] else "admin" if each["admin"] else "approver"
        added = f"{ago(each['created_at'])} ago" + (f" by {each['created_by']}" if each["created_by"] else "")
        listing.add_row(plain(each["name"]), role, plain(", ".join(each["groups"])), plain(added))
    console().print(listing)


@app.command()
def add(
    name: str,
    group: Annotated[list[str] | None, typer.Option(metavar="G,...", help="Groups that rules can ask for.")] = None,
    admin: Annotated[bool, typer.Option("--admin", help="May add and revoke approvers.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add an approver and print their token, once."""
    groups = [each for given in group or () for each in given.split(",") if each.strip()]
    with connected() as client:
        account = client.post("approvers", name=name, groups=groups, admin=admin)
    if as_json:
        print_json(account)
    else:
        typer.echo(f"Added {account['name']}. Their INTERLOCK_TOKEN, which is not shown again:", err=True)
        print(account["token"])


@app.command()
def revoke(name: str) -> None:
    """End an approver's token, their unused approvals and the grants that they signed."""
    with connected() as client:
        account = client.post(f"approvers/{segment(name)}/revoke")
    print(f"Revoked {account['name']}, with their unused approvals and their grants.")
