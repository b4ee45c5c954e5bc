"""A DSN as libpq's keywords and values. No error from here quotes the DSN, which may hold a password."""

import re
from collections.abc import Mapping

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict


def parse_dsn(text: str, complaint: str) -> dict[str, str]:
    """Raises ValueError(complaint), in place of libpq's own message."""
    try:
        return {name: str(value) for name, value in conninfo_to_dict(text).items()}
    except (ProgrammingError, UnicodeError):
        raise ValueError(complaint) from None


def has_bad_address(options: Mapping[str, str]) -> bool:
    """A stray @ or / in a URL moves part of the password into the host or the port, which errors repeat."""
    return "@" in options.get("host", "")[1:] or not re.fullmatch(r"[\d,]*", options.get("port", ""))
