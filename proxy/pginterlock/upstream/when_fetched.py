"""Wraps a query of one text value so that it costs nothing to bind. Most of the proxy's portals are never fetched.

Postgres opens every table of a query at Bind. `ts_stat` is given the query as text, and runs it in the portal's
snapshot. It can return only words, so the value comes back in a setting. `query_to_xml` is not in every build.
"""

from functools import lru_cache

from pginterlock.radius.quoting import literal, qualify

# For PUBLIC, since a session may change its role.
PERMITTED = "SELECT pg_catalog.has_function_privilege('public', 'pg_catalog.ts_stat(pg_catalog.text)', 'EXECUTE')"

_INNER = qualify("SELECT NULL::@tsvector WHERE @set_config('interlock.fetched', ({}), true) IS NULL")
_OUTER = qualify("""
    SELECT CASE WHEN NOT EXISTS (SELECT FROM @ts_stat({}))
        THEN @concat(@current_setting('interlock.fetched'), @set_config('interlock.fetched', '', true)) END
""")


@lru_cache(maxsize=8)
def when_fetched(sql: str) -> str:
    return _OUTER.format(literal(_INNER.format(sql)))
