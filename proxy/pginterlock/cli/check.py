"""interlock check: judge SQL without running it."""

import os
import sys
from collections import Counter
from typing import Annotated

import typer

from pginterlock.cli.command import fail, new_app
from pginterlock.cli.policy_options import EXCERPT, AsJson, Rules, policy_from
from pginterlock.cli.terminal import one_line, plain, print_json
from pginterlock.files.text import MAX_BYTES, FileError, decode, read_text
from pginterlock.policy.script import Finding, check_script, overall, report
from pginterlock.policy.verdict import Action
from pginterlock.sql.facts import SqlError

app = new_app()


@app.command()
def check(
    file: Annotated[str | None, typer.Argument(help="A SQL or psql script. With - or none, standard input.")] = None,
    command: Annotated[str | None, typer.Option("-c", "--command", metavar="SQL", help="The SQL itself.")] = None,
    dsn: Annotated[str | None, typer.Option(help="Resolve names and count rows in this database, read-only.")] = None,
    rules: Rules = None,
    agent: Annotated[str | None, typer.Option(help="The agent's name for rules. Default: the DSN's user.")] = None,
    database: Annotated[str | None, typer.Option(help="The database's name for rules. Default: the DSN's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Judge SQL as if inside a transaction, without running it.

    Exits 0 for allow or warn, 1 for hold or deny, and 2 for bad input.
    """
    policy = policy_from(rules)
    source, text = _read(file, command)
    try:
        if dsn is None:
            findings = check_script(policy, text, agent or "agent", database or "database")
        else:
            from pginterlock.cli.check_database import check_in_database

            findings = check_in_database(policy, text, dsn, agent, database)
    except SqlError as error:
        line = text.count("\n", 0, error.position - 1) + 1 if error.position else None
        fail(str(FileError(source, line, error.message)))

    if as_json:
        print_json(report(findings))
    else:
        _print(findings)
    for finding in findings:
        if error_text := finding.details.get("error"):
            fail(str(FileError(source, finding.line, f"cannot run: {error_text}")))
    raise typer.Exit(1 if overall(findings).stops else 0)


def _read(file: str | None, command: str | None) -> tuple[str, str]:
    if file is not None and command is not None:
        fail("give a file or -c, not both")
    try:
        if command is not None:
            return "-c", decode(os.fsencode(command), "-c")
        if file not in (None, "-"):
            return str(file), read_text(str(file))
        if file is None and sys.stdin.isatty():
            fail("give a file, -c SQL, or SQL on standard input")
        return "stdin", decode(sys.stdin.buffer.read(MAX_BYTES + 1), "stdin")
    except FileError as error:
        fail(str(error))


def _print(findings: list[Finding]) -> None:
    for finding in findings:
        print(f"{finding.verdict.action.value:<5}  line {finding.line}: {one_line(finding.code, EXCERPT)}")
        notes = [f"{match.action.value} ({match.rule}): {match.message}" for match in finding.verdict.matches]
        for count in finding.details.get("counts", ()):
            rows = "an unknown number of rows" if count["rows"] is None else f"{count['rows']:,} {count['basis']}"
            via = f", through {count['via']}" if count["via"] else ""
            why = f" ({count['note']})" if count["note"] else ""
            notes.append(f"{count['operation']} {count['table']}: {rows}{via}{why}")
        if finding.masked:
            notes.append("sensitive columns come back masked")
        if finding.uncounted:
            notes.append("any rows that its code changes are known only at COMMIT, and may be held there")
        if note := finding.details.get("note"):
            notes.append(note)
        for note in notes:
            print(f"       {plain(note)}")
    tally = Counter(finding.verdict.action for finding in findings)
    summary = ", ".join(f"{tally[action]} {action.value}" for action in Action if tally[action]) or "no statements"
    print(f"verdict: {overall(findings).action.value} ({summary})")
