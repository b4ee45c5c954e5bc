"""How a client tells what it has reached: the proxy or Postgres, in which mode, and as whom."""

from collections.abc import Iterable

SHOW_HOLDS = "SHOW interlock.holds"
# Only a proxy that enforces starts its backend with both. The first alone is common in a read-only client's DSN.
ENFORCING = """
    SELECT count(*) = 2 FROM pg_catalog.pg_settings WHERE setting = 'on' AND source IN ('client', 'session')
        AND name IN ('default_transaction_read_only', 'standard_conforming_strings')
"""
HOSTED_SUPERUSERS = frozenset({"rds_superuser", "cloudsqlsuperuser", "azure_pg_admin", "neon_superuser"})

_COLUMNS = frozenset({"id", "state", "rules", "reason", "sql"})


def is_proxy(columns: Iterable[str]) -> bool:
    """From the answer to SHOW_HOLDS. Success alone proves nothing: any role can define a setting of that name."""
    return set(columns) >= _COLUMNS
