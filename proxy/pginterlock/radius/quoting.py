"""Writing SQL for a backend whose search_path belongs to the agent."""

import re
from collections.abc import Iterable

from pginterlock.sql.facts import Name
from pginterlock.sql.tree import quote

_OPERATOR = re.compile(r"(?<=\s)(=|<>|<=|>=|<|>|\+|-|\|\|)(?=\s)")


def qualify(template: str) -> str:
    """Pin the proxy's own SQL to pg_catalog: `@name`, and each operator that has a space on both sides.

    Pinned operators all bind alike, from left to right. IN, NULLIF, LIKE, USING and IS DISTINCT FROM look up an
    operator that cannot be pinned, so a template must do without them. Fill in names and the agent's text afterwards.
    """
    return " ".join(_OPERATOR.sub(r"OPERATOR(@\1)", template).replace("@", "pg_catalog.").split())


def quoted(name: Name) -> str:
    return ".".join(quote(part) for part in name if part is not None)


def array(items: Iterable[str | int]) -> str:
    """An array's text form, to pass as one argument. It has no nulls, which `array_nulls` could turn to text."""
    return "{" + ",".join('"' + str(item).replace("\\", "\\\\").replace('"', '\\"') + '"' for item in items) + "}"


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
