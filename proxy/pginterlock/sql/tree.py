"""Small questions about nodes of the parse tree. The tree leaves out every field that is zero, false or empty."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import orjson

from pginterlock.sql.facts import Name
from pginterlock.sql.parser import Node

_POSITIONS = ("location", "_start", "_end")


def unwrap(node: Node) -> tuple[str, Node]:
    """A node's type and its fields."""
    return next(iter(node.items()), ("", {}))


def words(nodes: list[Node]) -> list[str]:
    return [node["String"].get("sval", "") if "String" in node else "*" for node in nodes]


def dotted(parts: list[str]) -> Name:
    return Name(parts[-2] if len(parts) > 1 else None, parts[-1])


def relation_name(relation: Node) -> Name:
    return Name(relation.get("schemaname"), relation["relname"])


def visible_name(relation: Node) -> str:
    """What the rest of the statement calls this relation."""
    name: str = relation["alias"]["aliasname"] if "alias" in relation else relation["relname"]
    return name


def last_word(nodes: list[Node]) -> str:
    return words(nodes[-1:])[0]


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def uncast(node: Node) -> Node:
    while "TypeCast" in node:
        node = node["TypeCast"]["arg"]
    return node


def constant(node: Node) -> str | None:
    """A literal's value as text; None for NULL and for anything that is computed."""
    while cast := node.get("TypeCast"):
        # Other casts can change the value: varchar(3) cuts it.
        if words(cast["typeName"]["names"]) not in (["text"], ["pg_catalog", "text"], ["pg_catalog", "varchar"]):
            return None
        if "typmods" in cast["typeName"]:
            return None
        node = cast["arg"]
    kind, fields = unwrap(node)
    if kind == "A_Const":
        kind, fields = unwrap(fields)
    if kind in ("sval", "String"):
        return str(fields.get("sval", ""))
    if kind in ("ival", "Integer"):
        return str(fields.get("ival", 0))
    if kind in ("fval", "Float"):
        return str(fields["fval"])
    if kind in ("boolval", "Boolean"):
        return "true" if fields.get("boolval") else "false"
    return None


def options(elements: list[Node]) -> dict[str, Node | None]:
    """A list of options by name. As in Postgres, the last of a name wins."""
    return {element["DefElem"]["defname"]: element["DefElem"].get("arg") for element in elements}


def enabled(given: dict[str, Node | None], name: str, default: bool = False) -> bool:
    """An option of a statement, such as EXPLAIN's ANALYZE. Postgres takes fewer spellings here than `boolean` does."""
    if name not in given:
        return default
    value = given[name]
    return value is None or (constant(value) or "").lower() not in ("false", "off", "0")


def descend(
    root: Any, skip: Collection[str] = (), stop: Callable[[str, Node], object] | None = None
) -> Iterator[tuple[str, Node]]:
    """Every (key, fields) pair at any depth. It does not look inside keys in `skip`, or pairs that `stop` picks."""
    stack = [root]
    while stack:
        node = stack.pop()
        if type(node) is list:
            stack.extend(reversed(node))
        elif type(node) is dict:
            for key, value in node.items():
                if type(value) is dict:
                    yield key, value
                    if stop and stop(key, value):
                        continue
                if key not in skip and type(value) in (dict, list):
                    stack.append(value)


def fingerprint(root: Any) -> bytes:
    """Equal for trees that differ only in where they stand in the text."""
    flat: list[Any] = []
    stack = [root]
    while stack:
        node = stack.pop()
        if type(node) is list:
            flat.append([len(node)])
            stack.extend(node)
        elif type(node) is dict:
            keys = [key for key in node if not key.endswith(_POSITIONS)]
            flat.append(keys)
            stack.extend(node[key] for key in keys)
        else:
            flat.append(node)
    return orjson.dumps(flat)


def type_sql(type_name: Node) -> str:
    parts = words(type_name["names"])
    text = ".".join(part if part == "pg_catalog" or _is_plain(part) else quote(part) for part in parts)
    if modifiers := type_name.get("typmods"):
        values = [constant(item) or last_word(item.get("ColumnRef", {}).get("fields", [{}])) for item in modifiers]
        if parts == ["pg_catalog", "interval"]:  # the first modifier is a mask of fields, which only this form takes
            text = 'pg_catalog."interval"'
        text += "(" + ",".join(v if v.lstrip("-").isdigit() else "'" + v.replace("'", "''") + "'" for v in values) + ")"
    return text + "[]" * len(type_name.get("arrayBounds", ()))


def _is_plain(part: str) -> bool:
    return part in BUILTIN_TYPES and part != "char"


BUILTIN_TYPES = frozenset(
    """bit bool box bpchar bytea char cidr circle date datemultirange daterange float4 float8 inet int2 int4
    int4multirange int4range int8 int8multirange int8range interval json jsonb jsonpath line lseg macaddr macaddr8
    money name numeric nummultirange numrange oid path pg_lsn point polygon regclass text time timestamp timestamptz
    timetz tsmultirange tsquery tsrange tstzmultirange tstzrange tsvector uuid varbit varchar xid xid8 xml
    """.split()  # noqa: SIM905
)
