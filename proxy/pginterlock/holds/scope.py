"""The tables that a grant covers. Names are read as SQL reads them; the client commands import this too."""

import re
import string

_IDENTIFIER = r'"(?:[^"\0]|"")+"|\*|[^\W\d][\w$]*'
_TABLE = re.compile(rf"\s*(?:({_IDENTIFIER})\.)?({_IDENTIFIER})\s*")
_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)  # Postgres folds ASCII only


def split_tables(text: str) -> list[str]:
    """At the commas outside quotes."""
    return [part.strip() for part in re.findall(r'(?:"[^"]*"?|[^,"])+', text) if part.strip()]


def normal_table(typed: str) -> str:
    """`Orders` is `public.orders`. The agent chooses its own search_path, so a bare name cannot follow that."""
    found = _TABLE.fullmatch(typed)
    if not found:
        raise ValueError(f"{typed!r} is not a table: write orders, sales.orders, sales.* or *.orders")
    return ".".join(part if part.startswith('"') else part.translate(_FOLD) for part in found.groups("public"))


def includes(pattern: str, table: str) -> bool:
    """`pattern` comes from `normal_table`. `table` is as the gates report it: unquoted, and bare until it exists."""
    found = _TABLE.fullmatch(pattern)
    assert found
    # A second dot could belong to the schema or to the table, so a star matches none.
    wanted = r"\.".join("[^.]+" if part == "*" else re.escape(_unquoted(part)) for part in found.groups())
    return re.fullmatch(wanted, table if "." in table else f"public.{table}") is not None


def _unquoted(part: str) -> str:
    return part[1:-1].replace('""', '"') if part.startswith('"') else part
