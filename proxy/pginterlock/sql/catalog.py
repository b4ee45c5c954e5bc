"""What a statement's names mean on one backend. Plain data: `radius.catalog` fills it in."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pginterlock.sql.facts import Name


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    type: str  # as format_type() prints it
    textual: bool = False  # its text and binary forms are both the plain string


@dataclass(frozen=True, slots=True)
class ForeignKey:
    """A key that points at the relation, and changes its own rows when the relation's change."""

    child: int  # OID
    columns: tuple[str, ...]
    referenced: tuple[str, ...]
    on_delete: str  # pg_constraint.confdeltype
    on_update: str


@dataclass(frozen=True, slots=True)
class Relation:
    oid: int
    name: Name  # always with its schema
    kind: str  # pg_class.relkind
    temporary: bool = False
    columns: tuple[Column, ...] = ()
    rows: int | None = None  # from statistics; None when there are none
    filenode: int = 0
    root: Name | None = None  # the top of its partition tree, if it is a partition
    # Ancestors and descendants, by partitioning or inheritance. There may be thousands, so the hash leaves them out.
    relatives: tuple[Name, ...] = field(default=(), hash=False)
    partition_columns: frozenset[str] = frozenset()  # in its partition key, or in that of a partition below it
    unique_keys: tuple[frozenset[str], ...] = ()  # valid, immediate and total, and true of the children too
    referenced_by: tuple[ForeignKey, ...] = ()
    runs_code: bool = False  # it has user triggers or rules
    definition: str | None = None  # the query of a view or materialized view
    reads: Mapping[Name, int] = field(default_factory=dict, hash=False)  # the definition's names, to their OIDs


@dataclass(frozen=True, slots=True)
class Function:
    """All the overloads that a name may mean, taken at their worst."""

    name: Name  # always with its schema
    volatile: bool
    user_defined: bool  # outside pg_catalog, and not written in C


@dataclass(frozen=True, slots=True)
class Catalog:
    named: Mapping[Name, Relation] = field(default_factory=dict)  # names as written; one that is missing names nothing
    relations: Mapping[int, Relation] = field(default_factory=dict)  # those, and all that views and keys lead to
    functions: Mapping[Name, Function] = field(default_factory=dict)  # called by the statement or by its views
