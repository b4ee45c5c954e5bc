"""Whether a statement needs a transaction, and what else it may do that the read-only backstop would not stop."""

from enum import Enum

from pginterlock.policy.policy import Policy
from pginterlock.sql.catalog import Catalog
from pginterlock.sql.facts import Effect, Facts, Name

# A read-only transaction refuses these, though they change no row. It refuses `lo_open` only for writing.
_REFUSED_READ_ONLY = frozenset({"nextval", "setval", "lo_open"})
# Postgres 15 lets these write in a read-only transaction.
_LARGE_OBJECT_WRITERS = frozenset(
    {"lo_creat", "lo_create", "lo_from_bytea", "lo_import", "lo_put", "lo_truncate", "lo_truncate64", "lo_unlink"}
    | {"lowrite"}
)


class Needs(Enum):
    NOTHING = 0  # the read-only backstop is guard enough
    WRAPPING = 1  # changes no user's rows, as far as Text can tell: the proxy gives it a transaction in either mode
    TRANSACTION = 2  # a write


def called(facts: Facts, catalog: Catalog) -> set[str]:
    """Built-in functions that the statement calls, itself or through views."""
    return {name.name for name in (*facts.functions, *catalog.functions) if name.schema in (None, "pg_catalog")}


def is_opaque(facts: Facts, catalog: Catalog) -> bool:
    return facts.effect is Effect.CODE or any(f.volatile and f.user_defined for f in catalog.functions.values())


def escapes_read_only(facts: Facts, catalog: Catalog) -> bool:
    """Whether a read-only transaction may fail to stop it, on Postgres 15."""
    functions = called(facts, catalog)
    lifts = any(s.via == "set_config" and s.name in (None, "transaction_read_only") for s in facts.settings)
    in_a_view = "set_config" in functions and not facts.settings
    return lifts or in_a_view or "dynamic_sql" in facts.hazards or bool(functions & _LARGE_OBJECT_WRITERS)


def needs_of(facts: Facts, catalog: Catalog, policy: Policy) -> Needs:
    def spared(name: Name | None) -> bool:
        relation = catalog.named.get(name) if name else None
        if relation:
            return relation.temporary or policy.is_bookkeeping(relation.name)
        return name is not None and (name.schema == "pg_temp" or policy.is_bookkeeping(name))

    functions = called(facts, catalog)
    if facts.prepared and facts.prepared.action == "prepare":
        return Needs.NOTHING
    if facts.effect is Effect.CODE or functions & _LARGE_OBJECT_WRITERS:
        return Needs.TRANSACTION
    if facts.effect in (Effect.WRITE, Effect.SCHEMA):
        changes = [spared(write.table) for write in facts.writes]
        changes += [change.temporary or spared(change.relation) for change in facts.alterations]
        return Needs.WRAPPING if changes and all(changes) else Needs.TRANSACTION
    if (
        escapes_read_only(facts, catalog)
        or facts.locks_rows
        or functions & _REFUSED_READ_ONLY
        or is_opaque(facts, catalog)
    ):
        return Needs.WRAPPING
    return Needs.NOTHING
