"""What a check concludes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import psycopg

MOST_LISTED = 10


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    status: Literal["pass", "fail", "not checked"]
    evidence: str


class Failed(Exception):
    """The check found the fault that it looks for."""


class Unchecked(Exception):
    """The check lacks something, or its answer proves nothing either way."""


def run(check: str, examine: Callable[[], str]) -> Finding:
    """`examine` returns the evidence of a pass, and raises for anything else."""
    try:
        return Finding(check, "pass", examine())
    except Failed as fault:
        return Finding(check, "fail", str(fault))
    except Unchecked as reason:
        return Finding(check, "not checked", str(reason))
    except psycopg.Error as error:
        return Finding(check, "not checked", f"a query of the doctor's failed: {said(error)}")


def said(error: psycopg.Error) -> str:
    message = error.diag.message_primary or str(error).strip().partition("\n")[0]
    return f"{error.sqlstate} {message}" if error.sqlstate else message


def listed(items: Iterable[str], separator: str = ", ") -> str:
    every = list(items)
    more = len(every) - MOST_LISTED
    return separator.join(every[:MOST_LISTED]) + (f"{separator}and {more:,} more" if more > 0 else "")
