"""What a statement's names mean on one backend. Plain data: `radius.catalog` fills it in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pginterlock.sql.facts import Facts, Name
from pginterlock.sql.scopes import Lineage

# Their `query` column shows what other sessions have sent, with any secret in it.
ACTIVITY_VIEWS = ("pg_stat_activity", "pg_stat_statements")


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    type: str  # as format_type() prints it
    textual: bool = False  # its text and binary forms are both the plain string


class Caller(NamedTuple):
    """What decides the meaning of the names in a function's body. None is the session's own."""

    role: int | None = None  # OID; SECURITY DEFINER changes it
    search_path: tuple[str, ...] | None = None


SESSION = Caller()


@dataclass(frozen=True, slots=True)
class Overload:
    """One function or procedure."""

    oid: int
    name: Name  # always with its schema
    types: str  # of its arguments, as OIDs
    fewest: int  # arguments that a call can give it
    most: int | None
    volatile: bool
    extension: str | None = None  # that it belongs to
    size: int | None = None  # of its body; None if it is built in, or in neither SQL nor PL/pgSQL
    caller: Caller = SESSION

    def takes(self, arguments: int) -> bool:
        return self.fewest <= arguments and (self.most is None or arguments <= self.most)


class Parameter(NamedTuple):
    name: str  # empty if it has none
    mode: str  # as in pg_proc.proargmodes
    type: int  # OID


@dataclass(frozen=True, slots=True)
class Definition:
    """A stored function's source."""

    name: str
    # atomic: BEGIN ATOMIC or RETURN, which Postgres stores parsed. create: all of the statement that makes such a one.
    language: Literal["plpgsql", "sql", "atomic", "create"]
    text: str
    parameters: tuple[Parameter, ...] = ()
    result: Literal["value", "set", "nothing"] = "value"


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
    root: Name | None = None  # the top of its partition tree, if it is a partition
    ancestor: Name | None = None  # the same for any child, by way of first parents. Its rows are counted under this.
    # Ancestors and descendants, by partitioning or inheritance. There may be thousands, so the hash leaves them out.
    relatives: tuple[Name, ...] = field(default=(), hash=False)
    indexed: Name | None = None  # for an index, its table
    partition_columns: frozenset[str] = frozenset()  # in its partition key, or in that of a partition below it
    unique_keys: tuple[frozenset[str], ...] = ()  # valid, immediate and total, and true of the children too
    referenced_by: tuple[ForeignKey, ...] = ()
    runs_code: bool = False  # it has user triggers or rules
    has_rules: bool = False  # so Postgres may run other statements in place of a write to it
    definition: str | None = None  # the query of a view or materialized view
    reads: Mapping[Name, int] = field(default_factory=dict, hash=False)  # the definition's names, to their OIDs
    calls: tuple[Overload, ...] = field(default=(), hash=False)  # by the definition
    generated: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)  # columns, to those they read


@dataclass(frozen=True, slots=True)
class Function:
    """All the overloads that a name may mean, taken at their worst."""

    name: Name  # always with its schema
    volatile: bool
    user_defined: bool  # outside pg_catalog, and not written in C
    # It leads to a lasting effect by way of a STABLE or IMMUTABLE function, which the planner may run.
    acts_when_planned: bool = False


@dataclass(frozen=True, slots=True)
class Body:
    """What could be read of a stored function."""

    facts: Facts  # as for a DO block; its settings include the function's own SET clauses
    catalog: "Catalog"  # what its own names mean
    calls: tuple[Overload, ...]  # by it or by its views
    lineage: Lineage


class Reach(NamedTuple):
    """All that a statement may call, at any depth."""

    overloads: list[Overload]
    bodies: list[Body]


@dataclass(frozen=True, slots=True)
class Catalog:
    named: Mapping[Name, Relation] = field(default_factory=dict)  # names as written; one that is missing names nothing
    relations: Mapping[int, Relation] = field(default_factory=dict)  # those, and all that views and keys lead to
    functions: Mapping[Name, Function] = field(default_factory=dict)  # called by the statement or by its views
    overloads: Mapping[Name, tuple[Overload, ...]] = field(default_factory=dict)  # by names as written
    # Of those, of the views' functions, and of all that they call. One that sets search_path has a Body for each value.
    bodies: Mapping[Overload, tuple[Body, ...]] = field(default_factory=dict)

    @property
    def calls_user_code(self) -> bool:
        return any(function.user_defined for function in self.functions.values())

    def under(self, relations: Iterable[Relation], kinds: str = "vm") -> list[Relation]:
        """The relations, then all that they read through views of these kinds, each once."""
        found = {relation.oid: relation for relation in relations}
        queue = list(found.values())
        for relation in queue:
            for oid in relation.reads.values() if relation.kind in kinds else ():
                if oid not in found and oid in self.relations:
                    queue.append(found.setdefault(oid, self.relations[oid]))
        return queue

    def views(self) -> list[Relation]:
        """Those whose queries run. Reading a materialized view runs nothing."""
        return [relation for relation in self.under(self.named.values(), "v") if relation.kind == "v"]

    def written_by(self, facts: Facts) -> list[Relation]:
        """By the text or its block, with the tables under any views."""
        targets = (*(write.table for write in facts.writes), *facts.block.targets)
        return self.under((self.named[name] for name in targets if name in self.named), "v")

    def fitting(self, facts: Facts) -> list[Overload]:
        """The overloads that the text's own calls may mean, by their number of arguments."""
        counted = {name for name, _ in facts.calls}
        found = [each for name, count in sorted(facts.calls, key=str) for each in self._of(name) if each.takes(count)]
        return found + [each for name in facts.functions if name not in counted for each in self._of(name)]

    def called_by(self, facts: Facts) -> list[Overload]:
        """By the text or by its views."""
        return list(dict.fromkeys([*self.fitting(facts), *(each for view in self.views() for each in view.calls)]))

    def reached(self, overloads: Iterable[Overload]) -> Reach:
        queue, bodies = list(overloads), list[Body]()
        seen = set(queue)
        for overload in queue:
            for body in self.bodies.get(overload, ()):
                bodies.append(body)
                queue += [called for called in body.calls if called not in seen]
                seen.update(body.calls)
        return Reach(queue, bodies)

    def _of(self, name: Name) -> tuple[Overload, ...]:
        return self.overloads.get(name, ())
