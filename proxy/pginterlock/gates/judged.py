"""A statement after the text gate: its verdict, and what it needs from the proxy in order to run."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from pginterlock.policy.policy import Policy
from pginterlock.policy.subject import Subject
from pginterlock.policy.verdict import Verdict
from pginterlock.radius.evidence import RowCount
from pginterlock.sql.catalog import Catalog
from pginterlock.sql.facts import Effect, Facts, Name, Statement

# Above this many characters, text is parsed once, in another process, and nothing that would parse it again is done.
LARGE_TEXT = 64 * 1024

_SEQUENCE_WRITERS = frozenset({"nextval", "setval"})
# Postgres 15 lets these write in a read-only transaction.
_LARGE_OBJECT_WRITERS = frozenset(
    {"lo_creat", "lo_create", "lo_from_bytea", "lo_import", "lo_put", "lo_truncate", "lo_truncate64", "lo_unlink"}
    | {"lowrite"}
)
READ_ONLY_SETTINGS = frozenset({"transaction_read_only", "default_transaction_read_only"})
HOLDS_SETTING = "interlock.holds"


class Needs(Enum):
    NOTHING = 0  # the read-only backstop is guard enough
    WRAPPING = 1  # changes no user's rows, as far as Text can tell: the proxy gives it a transaction in either mode
    TRANSACTION = 2  # a write


@dataclass(frozen=True, eq=False)
class Judgement:
    """The part that statements with equal facts share."""

    facts: Facts  # with ALTER settled against the catalog
    catalog: Catalog
    subject: Subject
    verdict: Verdict
    needs: Needs
    plain: bool  # an allowed read that needs nothing but forwarding
    opaque: bool  # a DO block, a procedure or a volatile function may do anything, to settings too
    runs_code: bool  # opaque, or fires triggers
    wants_cost: bool
    bounds: list[RowCount] | None  # upper bounds that need no plan
    small: bool  # those bounds satisfy every rule
    hidden: frozenset[str] | None  # the sensitive columns within its reach; None: all of them
    near_secrets: bool  # `hidden` is not empty
    targets: tuple[str | None, ...]  # for each Write, its table as Measure names it; None if temporary or unknown

    @cached_property
    def filters(self) -> tuple[tuple[str, frozenset[str] | None], ...]:
        """For the retry guard: each table written, with the columns that its WHERE compares for equality, if any."""
        facts = self.facts
        return tuple(
            (
                table,
                write.equality_columns if write.operation in ("update", "delete") and facts.kind != "insert" else None,
            )
            for write, table in zip(facts.writes, self.targets, strict=True)
            if table
        )

    @property
    def writes(self) -> bool:
        return self.needs is Needs.TRANSACTION or self.facts.effect is Effect.MAINTENANCE


class Judged(NamedTuple):
    statement: Statement
    judgement: Judgement


def bare(text: str) -> str:
    return text.strip().removesuffix(";").rstrip()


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
        or functions & _SEQUENCE_WRITERS
        or is_opaque(facts, catalog)
    ):
        return Needs.WRAPPING
    return Needs.NOTHING
