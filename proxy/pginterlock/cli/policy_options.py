"""The `--rules` option, for the commands that judge without a proxy."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from pginterlock.cli.command import fail
from pginterlock.files.text import FileError
from pginterlock.policy.load import load_policy
from pginterlock.policy.policy import Policy

Rules = Annotated[
    list[str] | None,
    typer.Option(
        "--rules",
        metavar="PATH",
        help="A rule file, a folder, or a pack: default, strict, read-only. Repeat it; later ones override earlier.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

EXCERPT = 100  # characters of a statement in a report


def policy_from(paths: Sequence[str] | None) -> Policy:
    # The report that follows quotes rules and SQL, which an ASCII locale must not turn into a crash.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return load_policy(paths or ())
    except FileError as error:
        fail(str(error))
