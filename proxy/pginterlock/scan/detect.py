"""How a client tells the proxy from Postgres."""

from collections.abc import Iterable

SHOW_HOLDS = "SHOW interlock.holds"

_COLUMNS = frozenset({"id", "state", "rules", "reason", "sql"})


def is_proxy(columns: Iterable[str]) -> bool:
    """From the answer to SHOW_HOLDS. Success alone proves nothing: any role can define a setting of that name."""
    return set(columns) >= _COLUMNS
