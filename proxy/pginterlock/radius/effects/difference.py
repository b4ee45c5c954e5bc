"""From catalog rows before and after, to what happened to each object.

A prediction of a DROP comes here too, as rows from before with none after. So both name an object in the same way.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pginterlock.radius.effects.catalogs import (
    ATTRIBUTE,
    CLASS,
    CONSTRAINT,
    DEFAULT,
    DEPEND,
    ENUM,
    INDEX,
    INHERITS,
    KINDS,
    NAMESPACE,
    PROC,
    PUBLISHED_SCHEMA,
    PUBLISHED_TABLE,
    REWRITE,
    SUBSTANCE,
    TRIGGER,
    TYPE,
    Address,
    CatalogRow,
)
from pginterlock.radius.effects.names import Names, address
from pginterlock.schema_effect import SchemaEffect
from pginterlock.sql.ddl import UNSPOKEN_NAMES
from pginterlock.sql.setting_values import boolean

CAN_BE_REMADE = ("constraint", "index", "view", "default")
STORED = ("r", "p", "m")
_DROPPED = {**dict.fromkeys("rpmS", "loses_data"), **dict.fromkeys("viI", "weakens"), "f": "code"}
# What a field's change means, wherever it is found: the word of `stmt.actions`, and the harm.
_FIELDS = {
    "owner": ("change_owner", "privileges"),
    "acl": ("grant", "privileges"),
    "relreplident": ("replica_identity", "weakens"),
    "reloftype": ("add_of", "other"),
    "condeferrable": ("alter_constraint", "weakens"),
    "condeferred": ("alter_constraint", "weakens"),
    "conenforced": ("alter_constraint", "weakens"),
    "definition": ("alter", "code"),
}
# Safeguards that a field switches on and off: the meaning of each way.
_SWITCHES = {
    "relrowsecurity": (("enable_row_security", "privileges"), ("disable_row_security", "weakens")),
    "relforcerowsecurity": (("force_row_security", "privileges"), ("no_force_row_security", "weakens")),
    "attidentity": (("add_identity", "none"), ("drop_identity", "weakens")),
    "attgenerated": (("set_expression", "none"), ("drop_expression", "weakens")),
}
_VIEW_GUARDS = ("security_barrier", "security_invoker", "check_option")
# Two constraints or indexes of one name are the same safeguard if these are equal.
_DEFINING = """contype conkey confrelid confkey confupdtype confdeltype confmatchtype condeferrable condeferred
    convalidated conenforced conexclop confdelsetcols connoinherit indkey indisunique indisvalid indoption indnkeyatts
    indnullsnotdistinct indisreplident""".split()  # noqa: SIM905
_SUBSTANCE = re.compile(SUBSTANCE)
_POSITION = re.compile(r":(location|list_start|list_end) -?\d+")


class Found(NamedTuple):
    effect: SchemaEffect
    row: CatalogRow  # the object's: from before, unless it is new
    home: CatalogRow | None  # see `Names.home`
    identity: str | None = None  # equal for an object that is dropped, and one that is made again as it was
    sequences: tuple[int, ...] = ()  # of a dropped column, which go with it

    @property
    def replaces_granted_view(self) -> bool:
        """Others may now reach, through it, what the GRANT did not give them."""
        return (self.effect.detail, self.effect.harm) == ("create", "weakens") and bool(
            self.home and self.home["granted"]
        )

    def but(self, **fields: Any) -> "Found":
        return self._replace(effect=replace(self.effect, **fields))

    def reaching(self, names: Iterable[str]) -> "Found":
        """With one of these in `elsewhere` for each schema but its own."""
        by_schema = {name.partition(".")[0]: name for name in (*names, *self.effect.elsewhere)}
        by_schema.pop(self.effect.name.partition(".")[0], None)
        return self.but(elsewhere=sorted(by_schema.values())) if by_schema else self


class Difference:
    def __init__(
        self,
        before: Sequence[CatalogRow],
        after: Sequence[CatalogRow],
        around: Sequence[CatalogRow],
        made: Collection[Address] = (),
        rebuilt: Collection[int] = (),
        retyped: Collection[str] | None = None,
        *,
        plain: bool = False,
    ) -> None:
        """`before`: the rows that were replaced or deleted. `around`: current rows, enough to name the others.

        `made`: objects that this transaction made earlier. `rebuilt`: files that a rewrite has filled.
        `retyped`: the names of all the columns whose type the statements change, if their text says. `plain`: no
        code ran.
        """
        self._old = {address(row): row for row in before if row["catalog"] != DEPEND}
        self._new = {address(row): row for row in after if row["catalog"] != DEPEND}
        self._fresh = self._new.keys() - self._old.keys()
        self._was = Names([*(row for row in around if address(row) not in self._fresh), *before])
        self._now = Names([*around, *after])
        self._made, self._rebuilt, self._said_retyped = made, rebuilt, retyped
        self._plain = plain
        self._fleeting = dict.fromkeys(row["fleeting"] for row in after if row.get("fleeting"))
        self._linked = {(int(row["classid"]), row["oid"]) for row in after if row.get("deptype") == "i"}
        self._changed = [(row, self._new[key]) for key, row in self._old.items() if key in self._new]
        self._retyped = {old["oid"] for old, new in self._changed if old["catalog"] == ATTRIBUTE and _retyped(old, new)}
        self._refiled = {
            ancestor["oid"]
            for old, new in self._changed
            if old["catalog"] == CLASS and old["relfilenode"] != new["relfilenode"]
            for ancestor in (new, *self._now.ancestors(new))
        }

    def made(self, dropped: Collection[str | None]) -> set[Address]:
        """The new objects that are the transaction's own. An index is not: it may stand in for an older one. Nor is a
        view or a default that does, of which `dropped` has the identities from earlier stretches.
        """
        gone = (row for key, row in self._old.items() if key not in self._new and _may_stand_in(row))
        older = {*dropped, *(self._identity(row, self._was) for row in gone if not self._is_own(row, self._was))} - {
            None
        }
        kinds = (CLASS, TYPE, NAMESPACE, PROC, DEFAULT)
        rows = (row for key in self._fresh if (row := self._new[key])["catalog"] in kinds)
        own = (row for row in rows if self._now.object(row) != "index" and self._identity(row, self._now) not in older)
        return set(map(address, own))

    @property
    def doubtful(self) -> bool:
        """Whether a relation or a column that has no earlier row is not new after all."""

        def is_new(row: CatalogRow) -> bool:
            key = (CLASS, row["oid"], 0)
            if row["catalog"] == CLASS:
                typed = (TYPE, int(row["reltype"])) in self._linked or key[:2] in self._linked
                return typed if int(row["reltype"]) else (CLASS, row["oid"], 1) in self._fresh
            return key in self._fresh or (key in self._old and row["sub"] > self._old[key]["relnatts"])

        rows = (self._new[key] for key in self._fresh if key[0] == CLASS)
        return not all(is_new(row) or self._is_own(row, self._now) for row in rows)

    def found(self) -> list[Found]:
        gone = [
            row for key, row in self._old.items() if self._new.get(key, {}).get("attisdropped", key not in self._new)
        ]
        fresh = [row for key, row in self._new.items() if key in self._fresh and not row.get("attisdropped")]
        dropped = [row for row in gone if _is_object(row, self._was) and not self._is_own(row, self._was)]
        created = [row for row in fresh if _is_object(row, self._now)]
        same = self._made_again(dropped, created)
        found = [
            *self._drops(dropped, same),
            *self._creations(created, same),
            *(each for old, new in self._changed for each in self._changes(old, new)),
            *(each for row in (*gone, *fresh) if row["catalog"] == INHERITS for each in self._link(row)),
            *(Found(_lost_with_session(name), {"catalog": DEPEND}, None) for name in self._fleeting),
        ]
        return _without_inherited(found)

    def _is_own(self, row: CatalogRow, names: Names) -> bool:
        """It is temporary or was made by this transaction, or is part of such a relation."""
        home = names.home(row)
        if row["catalog"] == CLASS and row["relkind"] == "S":
            home = row  # an older sequence can be given to a new table
        return names.temporary(row) or address(home or row) in self._made or address(row) in self._made

    def _made_again(self, dropped: list[CatalogRow], created: list[CatalogRow]) -> set[Address]:
        """What was dropped and made again as it was, as a change of type does to a column's constraints and indexes."""
        earlier = {self._identity(row, self._was): row for row in dropped}
        pairs = ((earlier[key], row) for row in created if (key := self._identity(row, self._now)) and key in earlier)
        return {address(row) for pair in pairs for row in pair}

    def _identity(self, row: CatalogRow, names: Names) -> str | None:
        kind, home = names.object(row), names.home(row)
        if kind not in CAN_BE_REMADE or not home:
            return None
        if kind == "view":
            # Its triggers, other rules and columns' privileges would not come back with it.
            parts = names.parts(row)
            queries = [part["query"] for part in parts if part["catalog"] == REWRITE]
            plain = len(queries) == 1 and not row["relhastriggers"] and not any(part.get("acl") for part in parts)
            return repr([names.name(row), queries, row["owner"], row["acl"], row["reloptions"]]) if plain else None
        fields = names.rows.get((INDEX, row["oid"], 0), row) if kind == "index" else row
        expression = _POSITION.sub("", fields.get("expression") or "")
        typed: object = [expression, fields.get("indclass"), fields.get("indcollation")]
        if home["oid"] in self._retyped:
            # Postgres has read the expression again for the new type. Code may also have replaced it.
            typed = None if self._plain else _SUBSTANCE.findall(expression)
        about = [*map(fields.get, _DEFINING), typed]
        if row.get("contype") in ("p", "u", "x"):
            if not (index := names.relation(row["conindid"])):
                return None
            about.append(self._identity(index, names))
        return repr([kind, home["oid"], row["name"], row.get("relam"), *about])

    def _drops(self, dropped: list[CatalogRow], same: set[Address]) -> Iterator[Found]:
        """What is a mere part of another dropped object is left out."""
        names, gone = self._was, {address(row) for row in dropped}

        def is_gone(owner: Address) -> bool:
            return owner in gone or (owner[0], owner[1], 0) in gone

        def is_part(row: CatalogRow) -> bool:
            if row["catalog"] == ATTRIBUTE:
                return (CLASS, row["oid"], 0) in gone
            if row["catalog"] == ENUM or int(row.get("parent") or 0):
                return True  # the second is a partition's copy of a trigger or a constraint
            if names.object(row) in ("type", "sequence") and names.owners(row, "i"):
                return True  # a row or array type, or an identity column's sequence
            if row.get("relkind") in STORED and not row["relispartition"]:
                return False
            if any(extension in self._new for extension in names.owners(row, "e")):
                return True  # ALTER EXTENSION ... UPDATE has taken it out
            automatic = names.owners(row, "a")
            if row["catalog"] in (PUBLISHED_TABLE, PUBLISHED_SCHEMA):
                return any(map(is_gone, automatic))
            return any(map(is_gone, names.owners(row, "ieP"))) or (bool(automatic) and all(map(is_gone, automatic)))

        listed = [row for row in dropped if address(row) not in same and not is_part(row)]
        # Dropping a default may be no harm by itself, so it counts against whatever may have taken it along.
        defaults = {row["relation"]: names.name(row) for row in listed if row["catalog"] == DEFAULT}.values()
        sequences = [row for row in dropped if row.get("relkind") == "S"]
        for row in listed:
            harm = self._harm_of_dropping(row)
            detail = {ATTRIBUTE: "drop_column", CONSTRAINT: "drop_constraint", DEFAULT: "drop_default"}
            shown = row.get("type", row.get("arguments"))
            before = None if shown is None or "???" in shown else shown
            effect = names.effect("drop", row, harm, detail=detail.get(row["catalog"]), before=before)
            leaves = self._partitions(row, dropped) if row.get("relkind") == "p" else []
            if row.get("relkind") == "p":
                effect = replace(effect, rows=sum(estimated_rows(leaf) or 0 for leaf in leaves))
            elif row.get("relkind") in STORED:
                effect = replace(effect, rows=estimated_rows(row))
            owned = (each for each in sequences if row["catalog"] == ATTRIBUTE and names.home(each) == names.home(row))
            found = Found(effect, row, names.home(row), self._identity(row, names), tuple(s["oid"] for s in owned))
            yield found if harm == "none" else found.reaching([*map(names.name, leaves), *defaults])

    def _harm_of_dropping(self, row: CatalogRow) -> str:
        if row["catalog"] == DEFAULT:
            # An INSERT that leaves the column out will now fail. A generated column's expression is no default.
            key = (CLASS, int(row["relation"]), row["adnum"])
            was, now = self._old.get(key, {}), self._new.get(key, {})
            needed = now.get("attnotnull") and not (
                now["attidentity"] or now["attisdropped"] or was.get("attgenerated")
            )
            return "weakens" if needed else "none"
        if row.get("redundant") is not None:
            column = self._new.get((CLASS, int(row["relation"]), row["conkey"][0]), {})
            return "none" if column.get("attnotnull", row["redundant"]) else "weakens"
        return _DROPPED.get(row["relkind"], "other") if row["catalog"] == CLASS else KINDS[row["catalog"]].dropped

    def _partitions(self, table: CatalogRow, dropped: list[CatalogRow]) -> list[CatalogRow]:
        leaves = (row for row in dropped if row.get("relkind") == "r" and row["relispartition"])
        return [row for row in leaves if table in self._was.ancestors(row)]

    def _creations(self, created: list[CatalogRow], same: set[Address]) -> Iterator[Found]:
        names = self._now
        for row in created:
            harm = "code" if row.get("relkind") == "f" else KINDS[row["catalog"]].created
            home = names.home(row)
            is_part = bool(names.owners(row, "ieP")) or (
                row["catalog"] == ENUM and self._is_new(TYPE, row["enumtypid"])
            )
            if home and home is not row and harm == "none":
                is_part = is_part or self._is_new(CLASS, home["oid"])
            own = names.temporary(row) or bool(home and home is not row and self._is_mine(home))
            if not is_part and address(row) not in same and not (own and row["catalog"] != REWRITE and harm != "other"):
                detail = {ATTRIBUTE: "add_column", CONSTRAINT: "add_constraint", DEFAULT: "set_default"}
                after = row.get("type") or row.get("arguments") or None
                effect = names.effect("create", row, harm, detail=detail.get(row["catalog"]), after=after)
                yield Found(effect, row, home, self._identity(row, names))
            shared = row.get("granted") or (row["catalog"] == ATTRIBUTE and row["acl"])
            if shared and not (names.owners(row, "e") or names.temporary(row)):
                yield Found(names.effect("alter", row, "privileges", detail="grant"), row, home)

    def _is_mine(self, relation: CatalogRow) -> bool:
        """It was made by this transaction, and its rows are no older table's."""
        line = (relation, *self._now.ancestors(relation))
        return all(address(each) in self._made or address(each) in self._fresh for each in line)

    def _is_new(self, catalog: int, oid: int | str) -> bool:
        return (catalog, int(oid), 0) in self._fresh

    def _changes(self, old: CatalogRow, new: CatalogRow) -> Iterator[Found]:
        if old["catalog"] in (INDEX, INHERITS) or new.get("attisdropped"):
            return
        # A function that this transaction made may have been approved as it then was.
        own = self._was.temporary(old) if old["catalog"] == PROC else self._is_own(old, self._was)
        for effect in self._meanings(old, new):
            still_counts = effect.detail == "grant" or (effect.harm, old["catalog"]) == ("code", REWRITE)
            found = Found(effect, old, self._was.home(old))
            if not own or ((still_counts or found.replaces_granted_view) and not self._was.temporary(old)):
                yield found

    def _meanings(self, old: CatalogRow, new: CatalogRow) -> Iterator[SchemaEffect]:
        was, catalog = self._was, old["catalog"]
        changed = {field for field in old if old[field] != new[field]} - {"version", "xmax"}
        if catalog in (TRIGGER, REWRITE) and (meaning := _fires_differently(old, new, changed)):
            view = old["name"] == "_RETURN" and was.home(old)
            yield was.effect("alter", view or old, meaning[1], detail=meaning[0])
            return
        if not _is_object(old, was) or (catalog == TYPE and (int(old["typrelid"]) or not int(old["typarray"]))):
            return  # a row type or an array type follows what it is made from
        if self._is_renamed(old, changed):
            harm = "none" if was.object(old) in UNSPOKEN_NAMES else "renames"
            yield was.effect("rename", old, harm, before=was.name(old), after=self._now.name(new))
        meanings = {_FIELDS[field] for field in changed & _FIELDS.keys()}
        meanings |= {_SWITCHES[field][bool(old[field])] for field in changed & _SWITCHES.keys()}
        if "reloptions" in changed and _guards(old) != _guards(new):
            meanings.add(("set_rel_options", "privileges"))
        if "reloptions" in changed and _is_vacuumed(old) and not _is_vacuumed(new):
            meanings.add(("set_rel_options", "weakens"))
        if was.object(old) == "index":
            meanings.clear()  # it follows its table's owner
        for detail, harm in sorted(meanings):
            yield was.effect("alter", old, harm, detail=detail)
        if catalog == CLASS and changed & {"relfilenode", "relispopulated"}:
            yield from self._new_file(old, new)
        elif catalog == ATTRIBUTE and (_retyped(old, new) or old["oid"] in self._refiled):
            yield from self._new_type(old, new)
        elif KINDS[catalog].altered != "none" and not (meanings or changed & {"name", "namespace", "enumlabel"}):
            yield was.effect("alter", old, KINDS[catalog].altered)

    def _is_renamed(self, old: CatalogRow, changed: set[str]) -> bool:
        if old["catalog"] == ENUM:
            return "enumlabel" in changed
        if old["catalog"] == DEFAULT:
            return False  # it has its column's name
        moves_along = self._was.object(old) in UNSPOKEN_NAMES
        return "name" in changed or ("namespace" in changed and not moves_along)

    def _new_file(self, old: CatalogRow, new: CatalogRow) -> Iterator[SchemaEffect]:
        was, home = self._was, self._was.home(old)
        if old["relkind"] == "S":
            yield was.effect("alter", old, "weakens")
        elif old["relkind"] in "iI":
            if home and home["oid"] not in self._refiled:
                yield was.effect("rewrite", old, "rewrites")
        elif new["relispopulated"] and (
            int(new["relfilenode"]) in self._rebuilt or old["reltablespace"] != new["reltablespace"]
        ):
            yield was.effect("rewrite", old, "rewrites", rows=estimated_rows(old))
        else:
            yield was.effect("truncate", old, "loses_data", rows=estimated_rows(old))

    def _new_type(self, old: CatalogRow, new: CatalogRow) -> Iterator[SchemaEffect]:
        """A rewrite may have put any values in a column whose row was written, even if its type is the same."""
        home, converts = self._was.home(old), old["oid"] in self._refiled
        suspect = not self._plain if self._said_retyped is None else old["name"] in self._said_retyped
        if home and home["relkind"] in (*STORED, "f") and (_retyped(old, new) or suspect):
            yield self._was.effect(
                "alter",
                old,
                "loses_data" if converts else "none",
                detail="alter_type",
                before=old["type"],
                after=new["type"],
                changed=None if converts else 0,
                note="a rewrite may have converted its values, which were gone before they could be compared"
                if converts
                else None,
            )

    def _link(self, row: CatalogRow) -> Iterator[Found]:
        """A table has joined or left a partitioned table or a parent, with its rows."""
        joins = address(row) in self._fresh
        names = self._now if joins else self._was
        child, parent, key = names.relation(row["oid"]), names.relation(row["sub"]), (CLASS, row["oid"], 0)
        if not (child and parent) or child["relkind"] in "iI" or names.temporary(child):
            return
        if not joins and (key in self._made or (key in self._old and key not in self._new)):
            return
        actions = (
            ("detach_partition", "attach_partition") if parent["relkind"] == "p" else ("drop_inherit", "add_inherit")
        )
        way = {"after" if joins else "before": names.name(parent)}
        own = key in self._made or key in self._fresh
        harm = "weakens" if not joins else "none" if own or parent["relkind"] == "p" else "other"
        effect = names.effect("alter", child, harm, detail=actions[joins], **way)
        if not own:
            yield Found(effect, child, child)
        elif child["inserted"] and not self._is_mine(parent):
            yield Found(replace(effect, rows=child["inserted"], basis="counted"), child, child)


def _lost_with_session(name: str) -> SchemaEffect:
    note = "it now depends on a temporary object, and will be dropped with that when the session ends"
    return SchemaEffect("drop", "object", name, "loses_data", note=note)


def estimated_rows(table: CatalogRow) -> int | None:
    rows: int = table["live"] or table["reltuples"]
    return None if rows < 0 else rows


def _is_object(row: CatalogRow, names: Names) -> bool:
    """False for what no user would think of as an object."""
    catalog = row["catalog"]
    if catalog == ATTRIBUTE:
        home = names.home(row)
        return row["sub"] > 0 and bool(home and home["relkind"] not in "iItS")
    internal = row.get("relkind") == "t" or row.get("contype") == "n" or row.get("tgisinternal")
    if catalog == CLASS and (home := names.home(row)):
        internal = internal or home["relkind"] == "t"
    if catalog == NAMESPACE:
        internal = names.temporary(row)
    return catalog not in (INDEX, INHERITS) and not internal


def _retyped(old: CatalogRow, new: CatalogRow) -> bool:
    return (old["atttypid"], old["atttypmod"]) != (new["atttypid"], new["atttypmod"])


def _guards(row: CatalogRow) -> list[str]:
    return [option for option in row["reloptions"] or () if option.startswith(_VIEW_GUARDS)]


def _is_vacuumed(row: CatalogRow) -> bool:
    options = dict(option.split("=", 1) for option in row["reloptions"] or ())
    return boolean(options.get("autovacuum_enabled", "on")) is not False


def _may_stand_in(row: CatalogRow) -> bool:
    return row.get("relkind") == "v" or row["catalog"] == DEFAULT


def _fires_differently(old: CatalogRow, new: CatalogRow, changed: set[str]) -> tuple[str, str] | None:
    """For a trigger or a rule. One that was written and is as it was has been switched off and on, or replaced."""
    word, field = ("trigger", "tgenabled") if old["catalog"] == TRIGGER else ("rule", "ev_enabled")
    if old["name"] == "_RETURN":
        return "create", "weakens" if "query" in changed else "none"  # CREATE OR REPLACE VIEW
    if field in changed:
        return (f"disable_{word}", "weakens") if new[field] in "DR" else (f"enable_{word}", "code")
    return None if changed or word == "rule" else ("disable_trigger", "weakens")


def _without_inherited(found: list[Found]) -> list[Found]:
    """What is done to a parent's column or constraint is done to each child's, and is one effect."""

    def key(each: Found, table: str) -> tuple[str | None, ...]:
        return each.effect.action, each.effect.detail, table, each.row["name"]

    parts = [each for each in found if each.row["catalog"] in (ATTRIBUTE, CONSTRAINT) and each.effect.table]
    done = {key(each, each.effect.tables[0]) for each in parts}
    inherited = {id(each) for each in parts if any(key(each, table) in done for table in each.effect.tables[1:])}
    return [each for each in found if id(each) not in inherited]
