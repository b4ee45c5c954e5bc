"""interlock observed"""

from typing import Annotated, Any

import typer

from pginterlock.cli.client import connected
from pginterlock.cli.command import new_app
from pginterlock.cli.terminal import ago, console, counted, one_line, plain, print_json, table

_WOULD_HAVE = {"deny": "denied", "hold": "held", "warn": "warned about"}

app = new_app()


@app.command()
def observed(
    agent: Annotated[str | None, typer.Option(help="Only this agent's statements.")] = None,
    rule: Annotated[str | None, typer.Option(help="Only this rule's matches.")] = None,
    shapes: Annotated[int, typer.Option(min=1, metavar="N", help="Statement shapes to show per rule.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print every shape, as a JSON array.")] = False,
) -> None:
    """Report what observe mode would have stopped, by rule and statement shape."""
    with connected() as client:
        seen, mode = client.get("observed", agent=agent, rule=rule), client.get("status")["mode"]
    if as_json:
        print_json(seen)
        return
    screen = console()
    if not seen:
        hint = "" if mode == "observe" else " The proxy is enforcing; it counts only under `serve --mode observe`."
        screen.print(f"Nothing has been observed that would have been stopped.{hint}")
    by_rule: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for each in seen:
        by_rule.setdefault((each["rule"], each["action"]), []).append(each)
    totals = {key: sum(each["count"] for each in found) for key, found in by_rule.items()}
    for key in sorted(totals, key=lambda key: -totals[key]):
        (name, action), found = key, by_rule[key]
        verb = _WOULD_HAVE.get(action, action)
        screen.print(plain(f"{name} would have {verb} {counted(totals[key], 'statement')}"), style="bold")
        listing = table("COUNT", "LAST", "AGENTS", "SHAPE")
        for each in found[:shapes]:
            agents = one_line(", ".join(each["agents"]), 60)
            listing.add_row(f"{each['count']:,}", f"{ago(each['last_at'])} ago", agents, one_line(each["shape"], 300))
        screen.print(listing)
        screen.print(f"and {counted(len(found) - shapes, 'more shape')}\n" if len(found) > shapes else "")
