"""What a statement's names mean, asked of the backend that will run it.

Tables, their cascading keys and functions take one round trip. Partitions, columns of users' own types, and each layer
of views or of stored functions take more. Nothing here fails for a name, since a failure would abort the agent's
transaction.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pginterlock.radius import catalog_sql
from pginterlock.radius.backend import Queries
from pginterlock.radius.bodies import read_bodies
from pginterlock.radius.document import ask_document
from pginterlock.radius.quoting import array
from pginterlock.sql.catalog import Catalog, Column, ForeignKey, Function, Overload, Relation
from pginterlock.sql.facts import Name
from pginterlock.sql.lasting import acts_outside, is_lasting

FIRST_USER_OID = 16384
_TEXTUAL = frozenset({19, 25, 1042, 1043})  # name, text, char(n), varchar
_COMPILED = frozenset({"12", "13"})  # the languages `internal` and `c`
_COLUMN_NUMBER = re.compile(r" :varattno (\d+)")  # in a stored expression

_Record = dict[str, Any]


@dataclass(frozen=True, slots=True)
class ComparedKey(ForeignKey):
    """A key with the OIDs of its equality operators: citext, for one, is not compared by pg_catalog's."""

    operators: tuple[int, ...] = ()


async def look_up(
    backend: Queries, tables: Sequence[Name], functions: Sequence[Name], *, oids: Collection[int] = ()
) -> Catalog:
    catalog = await _resolve(backend, tables, functions, oids)
    by_views = [overload for view in catalog.views() for overload in view.calls]
    called = [*(overload for each in catalog.overloads.values() for overload in each), *by_views]
    if not (bodies := await read_bodies(backend, called, partial(_resolve, backend))):
        return catalog
    catalog = replace(catalog, bodies=bodies)

    def checked(name: Name, function: Function) -> Function:
        """Whatever it is declared as, a probe must not run a function that leads to a lasting effect."""
        if not function.user_defined:
            return function
        reach = catalog.reached([*catalog.overloads.get(name, ()), *(each for each in by_views if each.name == name)])
        if not any(is_lasting(each.name, each.extension) or acts_outside(each.name) for each in reach.overloads):
            return function
        planned = any(not each.volatile and each in bodies for each in reach.overloads)
        return replace(function, volatile=True, acts_when_planned=planned)

    return replace(catalog, functions={name: checked(name, each) for name, each in catalog.functions.items()})


async def _resolve(
    backend: Queries, tables: Sequence[Name], functions: Sequence[Name], oids: Collection[int] = ()
) -> Catalog:
    if not (tables or functions or oids):
        return Catalog()
    found = _Found(backend)
    answer = await found.load(tables, functions, oids)
    while missing := found.missing():
        await found.load((), (), missing)
    await found.load_types()

    relations = {oid: found.relation(oid) for oid in found.records}
    named = {
        name: relations[int(oid)]
        for name, oid in zip(tables, answer["named"], strict=True)
        if oid and int(oid) in relations
    }
    called: dict[Name, list[_Record]] = defaultdict(list)
    for position, record in answer["functions"]:
        called[functions[position - 1]].append(record)
    catalog = Catalog(named, relations, overloads={name: tuple(map(_overload, each)) for name, each in called.items()})
    for view in catalog.views():
        for record in found.views[view.oid]["functions"] if view.oid in found.views else ():
            called[_name(record)].append(record)
    return replace(catalog, functions={name: _worst([*map(_function, each)]) for name, each in called.items()})


def _function(record: _Record) -> Function:
    user_defined = record["schema"] != "pg_catalog" and record["language"] not in _COMPILED
    return Function(_name(record), record["volatility"] == "v", user_defined)


def _overload(record: _Record) -> Overload:
    return Overload(
        oid=int(record["oid"]),
        name=_name(record),
        types=record["types"],
        fewest=record["arguments"] - record["optional"],
        most=None if record["variadic"] else record["arguments"],
        volatile=record["volatility"] == "v",
        extension=record["extension"],
        size=record["size"],
    )


def _worst(overloads: list[Function]) -> Function:
    # A built-in keeps its name, so that an overload cannot hide it from a rule.
    chosen = max(overloads, key=lambda each: (each.name.schema == "pg_catalog", each.volatile, each.user_defined))
    return Function(chosen.name, any(f.volatile for f in overloads), any(f.user_defined for f in overloads))


def _name(record: _Record) -> Name:
    return Name(record["schema"], record["name"])


class _Found:
    """The backend's answers so far, by OID."""

    def __init__(self, backend: Queries) -> None:
        self.backend = backend
        self.asked: set[int] = set()
        self.records: dict[int, _Record] = {}
        self.views: dict[int, _Record] = {}
        self.with_rules: set[int] = set()
        self.family: dict[int, list[_Record]] = defaultdict(list)
        self.parents: dict[int, str | None] = {}  # each table's first
        self.partition_columns: dict[int, set[str]] = defaultdict(set)
        self.textual = set(_TEXTUAL)

    async def load(self, tables: Sequence[Name], functions: Sequence[Name], oids: Iterable[int]) -> Any:
        self.asked.update(oids := list(oids))
        answer = await ask_document(
            self.backend,
            catalog_sql.RELATIONS,
            array(table.schema or "" for table in tables),
            array(table.name for table in tables),
            array(oids),
            array(function.schema or "" for function in functions),
            array(function.name for function in functions),
        )
        new = {int(record["oid"]): record for record in answer["relations"] if int(record["oid"]) not in self.records}
        self.records.update(new)
        if ruled := [oid for oid, record in new.items() if record["rules"]]:
            for rule in await ask_document(self.backend, catalog_sql.RULES, array(ruled)):
                if rule["selects"]:
                    self.views[int(rule["oid"])] = rule
                else:
                    self.with_rules.add(int(rule["oid"]))
        if related := [oid for oid, record in new.items() if record["related"]]:
            for member in await ask_document(self.backend, catalog_sql.FAMILY, array(related)):
                if member["oid"] != member["origin"]:
                    self.family[int(member["origin"])].append(member)
                else:
                    self.parents[int(member["oid"])] = member["parent"]
                if member["partition_key"] and not member["above"]:
                    self.partition_columns[int(member["origin"])].update(member["partition_key"])
        return answer

    def missing(self) -> set[int]:
        wanted = {int(oid) for view in self.views.values() for oid, _ in view["reads"]}
        wanted.update(int(member["oid"]) for oid in self.family for member in self._below(oid) if member["own_keys"])
        return wanted - self.records.keys() - self.asked

    async def load_types(self) -> None:
        types = {int(column[3]) for record in self.records.values() for column in record["columns"]}
        if custom := [oid for oid in types if oid >= FIRST_USER_OID]:
            self.textual.update(map(int, await ask_document(self.backend, catalog_sql.TEXTUAL_TYPES, array(custom))))

    def relation(self, oid: int) -> Relation:
        record, below, columns = self.records[oid], self._below(oid), self._column_names(oid)
        above = [member for member in self.family.get(oid, ()) if member["above"]]
        known = [each["rows"] for each in (record, *below) if each["kind"] != "p" and each["rows"] >= 0]
        if not known and record["rows"] >= 0:
            known = [record["rows"]]
        unique = [frozenset(columns[number] for number in key[:width]) for key, width in record["unique"]]
        keyed = [oid, *(int(member["oid"]) for member in below if member["own_keys"])]
        generated = {
            columns[number]: tuple(columns[n] for n in map(int, _COLUMN_NUMBER.findall(tree or "")) if n in columns)
            for number, tree in record["generated"]
        }
        relation = Relation(
            oid=oid,
            name=_name(record),
            kind=record["kind"],
            temporary=record["persistence"] == "t",
            columns=tuple(
                Column(name, type_name, int(type_oid) in self.textual)
                for _, name, type_name, type_oid in sorted(record["columns"])
            ),
            rows=sum(known) if known else None,
            root=next((_name(each) for each in above if each["kind"] == "p" and not each["partition"]), None),
            ancestor=self._ancestor(oid, above),
            relatives=tuple(_name(member) for member in (*above, *below)),
            indexed=Name(record["schema"], record["indexed"]) if record["indexed"] else None,
            partition_columns=frozenset(self.partition_columns.get(oid, ())),
            unique_keys=() if below and record["kind"] != "p" else tuple(unique),
            referenced_by=tuple(dict.fromkeys(key for each in keyed for key in self._keys(each))),
            runs_code=oid in self.with_rules or any(each["triggers"] for each in (record, *below)),
            has_rules=oid in self.with_rules,
            generated=generated,
        )
        if view := self.views.get(oid):
            calls = tuple(map(_overload, view["functions"]))
            return replace(relation, definition=view["definition"], reads=self._reads(view), calls=calls)
        return relation

    def _ancestor(self, oid: int, above: list[_Record]) -> Name | None:
        members, top, parent = {member["oid"]: member for member in above}, None, self.parents.get(oid)
        while parent in members:
            top = members.pop(parent)
            parent = top["parent"]
        return _name(top) if top else None

    def _below(self, oid: int) -> list[_Record]:
        return [member for member in self.family.get(oid, ()) if not member["above"]]

    def _column_names(self, oid: int) -> dict[int, str]:
        return {number: name for number, name, _, _ in self.records[oid]["columns"]}

    def _keys(self, oid: int) -> Iterable[ForeignKey]:
        for child, own, referenced, on_delete, on_update, operators in self.records[oid]["keys"]:
            child_columns, columns = self._column_names(int(child)), self._column_names(oid)
            yield ComparedKey(
                int(child),
                tuple(child_columns[number] for number in own),
                tuple(columns[number] for number in referenced),
                on_delete,
                on_update,
                tuple(map(int, operators)),
            )

    def _reads(self, view: _Record) -> dict[Name, int]:
        """A definition leaves out the schema of what search_path shows."""
        reads = {}
        for oid, visible in view["reads"]:
            if record := self.records.get(int(oid)):
                reads[_name(record)] = int(oid)
                if visible:
                    reads[Name(None, record["name"])] = int(oid)
                if record["persistence"] == "t":
                    reads[Name("pg_temp", record["name"])] = int(oid)
        return reads
