"""interlock verify"""

import io
import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from pginterlock.cli.client import connected
from pginterlock.cli.command import fail, new_app
from pginterlock.files.text import FileError, read_text
from pginterlock.record import keys
from pginterlock.record.checkpoint import Checkpoint
from pginterlock.record.quoting import one_line
from pginterlock.record.verify import NotAnExport, Report, Verifier, read_checkpoint

app = new_app()

_TRUST = {
    "export": "The list of genuine keys came with the record. Give --key to check against your own copy.",
    "none": "The proxy has no lasting key, so whoever can write to its store could have forged all of this. "
    "Set record.key_file.",
}


@app.command()
def verify(
    file: Annotated[str | None, typer.Argument(help="From `interlock log --export`. Default: ask the server.")] = None,
    key: Annotated[list[str] | None, typer.Option(help="A genuine public key, or its file. Repeatable.")] = None,
    checkpoint: Annotated[
        list[str] | None, typer.Option(help="From `interlock record checkpoint`, or an older export. Repeatable.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Check that the record is unaltered. Exits with 1 if it is not."""
    try:
        trusted = frozenset(map(_public_key, key)) if key else None
        verifier = Verifier(trusted, [each for path in checkpoint or () for each in _witnesses(path)])
        if file is None:
            with connected(timeout=600) as client:
                for line in client.lines("record/export", images="true"):
                    verifier.feed(line)
        else:
            for text in _lines(file):
                verifier.feed(text)
        report = verifier.finish()
    except NotAnExport as error:
        fail(one_line(f"{file or 'the answer of the server'} cannot be verified: {error}"))
    except (FileError, ValueError) as error:
        fail(one_line(str(error)))
    if as_json:
        print(json.dumps({"ok": not report.faults, **asdict(report), "keys": sorted(report.keys)}))
    else:
        print("\n".join(map(one_line, _in_words(report))))
    raise typer.Exit(1 if report.faults else 0)


def _public_key(given: str) -> str:
    if os.path.exists(given):
        return keys.parse_public(read_text(given), given)
    return keys.parse_public(given, "--key names no file, and")


def _lines(path: str) -> Iterator[str]:
    """An export can be far larger than memory, and a Windows shell saves it as UTF-16."""
    try:
        with open(path, "rb") as raw:
            encoding = json.detect_encoding(raw.peek(4)[:4])
            for line in io.TextIOWrapper(raw, encoding, errors="replace"):
                yield line.lstrip("\ufeff").rstrip("\x1a")
    except OSError as error:
        raise FileError(path, None, f"cannot be read: {error.strerror}") from None


def _witnesses(path: str) -> list[Checkpoint]:
    """All of them: one that was saved after the record was rewritten vouches for the rewritten record."""
    found: list[Checkpoint] = []
    for number, text in enumerate(_lines(path), 1):
        try:
            if text.strip() and (line := json.loads(text))["type"] == "checkpoint":
                found.append(read_checkpoint(line))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise FileError(path, number, "is not a line from `interlock record checkpoint`") from None
    if not found:
        raise FileError(path, None, "holds no checkpoint")
    return found


def _in_words(report: Report) -> list[str]:
    if report.faults:
        return [f"FAILED: {fault}" for fault in report.faults]
    pruned = f", after {report.pruned:,} that were pruned" if report.pruned else ""
    lines = [f"OK: {report.entries:,} entries in {report.chains:,} chain(s) are unaltered{pruned}."]
    lines += [f"Signed by {key}" for key in sorted(report.keys)[:10]]
    return [*lines, _TRUST[report.trust]] if report.trust in _TRUST else lines
