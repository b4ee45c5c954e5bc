"""What a statement's table names stand for: from the catalog, or as a guess where it has no answer."""

from collections.abc import Iterable
from dataclasses import dataclass

from pginterlock.policy.fields import Spellings
from pginterlock.sql.catalog import Catalog, Relation
from pginterlock.sql.facts import Name

_SYSTEM_PREFIX = "pg_"
_NOT_GUESSED = ("$user", "pg_temp", "pg_catalog")


@dataclass(frozen=True, slots=True)
class Guess:
    """What a script has shown about names that no database has resolved."""

    search_path: tuple[str, ...] | None = None  # None: not known
    temporary: frozenset[str] = frozenset()


NO_GUESS = Guess()


@dataclass(frozen=True, slots=True)
class Table:
    name: Name  # with its schema; a partition's is its root's
    aliases: tuple[Name, ...] = ()  # what else it may be called; a schema of None is any schema
    temporary: bool = False
    relation: Relation | None = None

    @classmethod
    def of(cls, relation: Relation) -> "Table":
        aliases = (relation.name,) if relation.root else ()
        return cls(relation.root or relation.name, aliases, relation.temporary, relation)

    @property
    def spellings(self) -> Spellings:
        return (str(self.name), *(f"{alias.schema or '*'}.{alias.name}" for alias in self.aliases))

    @property
    def family(self) -> tuple[Name, ...]:
        """Every name under which some of its rows can be read."""
        return (self.name, *self.aliases, *(self.relation.relatives if self.relation else ()))


def resolve(name: Name, catalog: Catalog, guess: Guess) -> Table:
    if name.schema in (None, "pg_temp") and name.name in guess.temporary:
        return Table(Name("pg_temp", name.name), temporary=True)
    if relation := catalog.named.get(name):
        return Table.of(relation)
    if name.schema:
        return Table(name, temporary=name.schema == "pg_temp")
    if name.name.startswith(_SYSTEM_PREFIX):
        return Table(Name("pg_catalog", name.name), (name,))
    places = [Name(schema, name.name) for schema in guess.search_path or () if schema not in _NOT_GUESSED]
    return Table(places[0], tuple(places[1:])) if places else Table(Name("public", name.name), (name,))


def through_views(tables: Iterable[Table], catalog: Catalog) -> list[Table]:
    """The tables, then all that their views read, each once."""
    found = {(table.name, table.aliases): table for table in tables}
    queue = list(found.values())
    for table in queue:
        for oid in table.relation.reads.values() if table.relation else ():
            if relation := catalog.relations.get(oid):
                under = Table.of(relation)
                if found.setdefault((under.name, under.aliases), under) is under:
                    queue.append(under)
    return queue


def spell(tables: Iterable[Table]) -> tuple[Spellings, ...]:
    """As rules see them. Partitions go under their root; tables related by inheritance each stand alone."""
    found: dict[str, dict[str, None]] = {}
    for table in tables:
        found.setdefault(str(table.name), {}).update(dict.fromkeys(table.spellings))
        if (relation := table.relation) and not relation.root and relation.kind != "p":
            for relative in relation.relatives:
                found.setdefault(str(relative), {str(relative): None})
    return tuple(tuple(spellings) for spellings in found.values())
