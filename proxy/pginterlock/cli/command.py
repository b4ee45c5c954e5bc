"""What every subcommand shares: its Typer settings, and how it reports bad input."""

import sys
from typing import NoReturn

import typer


def new_app(help: str | None = None) -> typer.Typer:
    # Typer's own tracebacks print local variables, which would include passwords.
    return typer.Typer(
        help=help,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def fail(message: str, code: int = 2) -> NoReturn:
    print(f"interlock: {message}", file=sys.stderr)
    raise typer.Exit(code)
