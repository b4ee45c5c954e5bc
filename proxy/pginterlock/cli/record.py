"""interlock record"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pginterlock.cli.client import connected
from pginterlock.cli.command import fail, new_app
from pginterlock.record.quoting import one_line

if TYPE_CHECKING:
    from pginterlock.record.coverage import Coverage
    from pginterlock.record.setup import Plan

app = new_app("Prepare a database for the recorder, or reverse that, and look after the record's keys.")

Dsn = Annotated[str, typer.Option(help="The database itself, as a role that owns its tables and may replicate.")]
Apply = Annotated[bool, typer.Option("--apply", help="Run the SQL instead of only printing it.")]


@app.command()
def setup(
    dsn: Dsn,
    apply: Apply = False,
    exclude: Annotated[
        list[str] | None, typer.Option(help="Leave out tables like this, such as logs.*. Repeatable, and remembered.")
    ] = None,
) -> None:
    """Print the SQL that puts a database's tables in the record. Run it again after adding tables."""
    from pginterlock.record import setup as planner

    _carry_out(dsn, apply, lambda found: planner.setup(found, exclude), exclude)


@app.command()
def teardown(dsn: Dsn, apply: Apply = False) -> None:
    """Print the SQL that drops the slot and the publication, and gives tables their earlier replica identity."""
    from pginterlock.record import setup as planner

    _carry_out(dsn, apply, planner.teardown, None)


def _carry_out(dsn: str, apply: bool, planned: Callable[["Coverage"], "Plan"], exclude: list[str] | None) -> None:
    import psycopg

    from pginterlock.record import coverage, source
    from pginterlock.record import setup as planner

    try:
        with source.connect(dsn) as connection:
            plan = planned(coverage.survey(connection, exclude))
            sys.stdout.buffer.write(plan.script().encode() + b"\n")
            sys.stdout.buffer.flush()
            failures = planner.apply(connection, plan) if apply else []
    except planner.SetupError as error:
        fail(one_line(str(error)), 1)
    except (ValueError, psycopg.Error) as error:
        fail(one_line(str(error).strip().partition("\n")[0]))
    for failure in failures:
        print(one_line(f"interlock: not done: {failure}"), file=sys.stderr)
    if failures:
        fail("run this again to finish. What was done is safe to leave", 1)
    if plan.steps:
        print("interlock: applied" if apply else "interlock: nothing was changed; --apply runs this", file=sys.stderr)


@app.command()
def status() -> None:
    """Say how the recorder is doing. Exits with 1 if it is configured and down."""
    with connected() as client:
        found = client.get("record/status")
    state = f"reading {found['database']}" if found["recorder_up"] else f"down: {found['recorder_problem']}"
    lines = [f"Recorder: {state}", f"Slot lag: {found['slot_lag_bytes']:,} bytes"]
    lines += [f"Mismatches: {found['mismatches']:,}", f"Gaps: {found['gaps']:,}"]
    lines += [f"Writes are stopped: {found['blocked']}"] if found["blocked"] else []
    lines += [f"Not covered: {reason}" for reason in found["uncovered"].values()]
    print("\n".join(map(one_line, lines)))
    raise typer.Exit(1 if found["recorder_configured"] and not found["recorder_up"] else 0)


@app.command()
def key() -> None:
    """Print the server's public key, for `interlock verify --key`."""
    with connected() as client:
        print(one_line(client.get("record/status")["public_key"]))


@app.command()
def keygen(path: Annotated[Path, typer.Argument(help="Where the private key goes.")]) -> None:
    """Make a key for record.key_file, and print its public key."""
    from pginterlock.record import keys

    try:
        keys.create(path)
    except OSError as error:
        fail(one_line(f"cannot make {path}: {error.strerror}"))
    print(keys.public_text(keys.parse_private(path.read_text(), str(path))))


@app.command()
def checkpoint() -> None:
    """Print each chain's newest checkpoint. Keep it out of the store's reach, for `interlock verify --checkpoint`."""
    with connected() as client:
        sys.stdout.buffer.writelines(list(client.lines("record/checkpoints")))
