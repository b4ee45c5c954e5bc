"""What the rules are asked about: a statement with its names resolved, or a change that was measured."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pginterlock.policy.fields import BOUNDED_TARGETS, SENSITIVE_TABLES, Spellings, Values


class Change(NamedTuple):
    table: str  # schema-qualified
    operation: str
    rows: int | None  # None: unknown


@dataclass(frozen=True)
class Subject:
    kind: str
    effect: str
    tables: tuple[str, ...] = ()  # those that the statement names, schema-qualified; a partition as its root
    reached: tuple[Spellings, ...] = ()  # those, with the tables under their views and their kin by inheritance
    targets: tuple[Spellings, ...] = ()
    operations: tuple[str, ...] = ()
    functions: tuple[Spellings, ...] = ()
    settings: tuple[str, ...] = ()
    unfiltered: bool = False
    touch_only: bool = False
    temporary: bool = False
    locks_rows: bool = False
    explain_analyze: bool = False
    actions: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    harms: tuple[str, ...] = ()
    hazards: tuple[str, ...] = ()
    sensitive_tables: tuple[Spellings, ...] = ()  # touched in a way that no mask covers
    cascades: bool = False  # TRUNCATE or DROP with CASCADE
    irreversible: bool = False  # a rollback does not take its effect back
    masks: tuple[str | None, ...] | None = None  # per result column: None passes, "text" is MASK, "null" is NULL

    @property
    def touches_sensitive(self) -> bool:
        return bool(self.sensitive_tables)

    @cached_property
    def values(self) -> Values:
        return {
            "stmt.kind": self.kind,
            "stmt.effect": self.effect,
            "stmt.tables": self.reached,
            "stmt.targets": self.targets,
            "stmt.operations": self.operations,
            "stmt.functions": self.functions,
            "stmt.settings": self.settings,
            "stmt.unfiltered": self.unfiltered,
            "stmt.touch_only": self.touch_only,
            "stmt.sensitive": self.touches_sensitive,
            "stmt.temporary": self.temporary,
            "stmt.locks_rows": self.locks_rows,
            "stmt.explain_analyze": self.explain_analyze,
            "stmt.actions": self.actions,
            "stmt.objects": self.objects,
            "stmt.harms": self.harms,
            "stmt.hazards": self.hazards,
            SENSITIVE_TABLES: self.sensitive_tables,
            BOUNDED_TARGETS: () if self.cascades else self.targets,
        }
