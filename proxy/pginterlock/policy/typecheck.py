"""Reads a CEL tree at load for the fields that it names and for its type. cel-python checks neither."""

from typing import NamedTuple

import re2  # type: ignore[import-untyped]

from pginterlock.files.document import suggest
from pginterlock.policy.cel import FUNCTIONS, MACROS, TYPES, ConditionError, Node
from pginterlock.policy.fields import FIELDS


class Type(NamedTuple):
    name: str  # "bool", "number", "string", "list", "type", or "any" where only evaluation can tell
    item: str = "any"
    field: str | None = None  # the field that it is, or is an item of
    literals: tuple[str, ...] = ()  # the strings that it is written as


_ANY, _BOOL, _NUMBER, _STRING = Type("any"), Type("bool"), Type("number"), Type("string")
_FIELD_TYPES = {"bool": "bool", "int": "number", "double": "number", "string": "string", "word": "string"}
_STRING_TESTS = ("startsWith", "endsWith", "matches", "contains")
_RESULTS = {"size": _NUMBER, "int": _NUMBER, "uint": _NUMBER, "double": _NUMBER, "string": _STRING, "bool": _BOOL}
_QUIET = re2.Options()
_QUIET.log_errors = False


class TypeCheck:
    """Raises ConditionError for an unknown name, or for a value of the wrong type."""

    def __init__(self, tree: Node) -> None:
        self.fields: set[str] = set()
        self.compared: set[tuple[str, str]] = set()  # each field, with each string that it is compared to
        self._variables: dict[str, Type] = {}
        result = self._type(tree)
        if result.name not in ("bool", "any"):
            raise ConditionError(f"it gives a {result.name}, but must be true or false")

    def _type(self, node: Node) -> Type:
        match node:
            case Node("constant", name):
                return Type(name)
            case Node("string", value):
                return Type("string", literals=(value,))
            case Node("name", name):
                return self._variables.get(name) or (Type("type") if name in TYPES else self._field(name))
            case Node("list", _, items):
                return self._list(items)
            case Node("map", _, parts):
                for part in parts:
                    self._type(part)
                return _ANY
            case Node("member", name, (owner,)):
                return self._member(owner, name)
            case Node("index", _, (owner, index)):
                self._type(index)
                return _item(self._expect(owner, "list", "[]"))
            case Node("method", name, (owner, *arguments)) if name in MACROS:
                return self._macro(name, owner, arguments)
            case Node("method", "dyn"):
                raise ConditionError("write `dyn(x)`, not `x.dyn()`")
            case Node("call" | "method", name, parts):
                return self._call(name, parts)
            case Node("operator", "?", (test, then, otherwise)):
                return self._choice(test, then, otherwise)
            case Node("operator", sign, (operand,)):
                name = "bool" if sign == "!" else "number"
                self._expect(operand, name, sign)
                return Type(name)
        return self._binary(node.text, *node.parts)

    def _expect(self, tree: Node, names: str, user: str) -> Type:
        found = self._type(tree)
        if found.name != "any" and found.name not in names:
            raise ConditionError(f"`{user}` needs a {names}, but {_describe(found)}")
        return found

    def _compare(self, left: Type, right: Type) -> Type:
        if "any" not in (left.name, right.name) and left.name != right.name:
            raise ConditionError(f"it compares a {left.name} with a {right.name}: {_describe(left)}")
        for one, other in ((left, right), (right, left)):
            if one.field:
                self.compared.update((one.field, literal) for literal in other.literals)
        return _BOOL

    def _choice(self, test: Node, then: Node, otherwise: Node) -> Type:
        self._expect(test, "bool", "?")
        one, other = self._type(then), self._type(otherwise)
        if "any" not in (one.name, other.name) and one.name != other.name:
            raise ConditionError(f"the two sides of `:` differ: a {one.name} and a {other.name}")
        return Type(one.name)

    def _binary(self, sign: str, left: Node, right: Node) -> Type:
        if sign in ("&&", "||"):
            self._expect(left, "bool", sign)
            self._expect(right, "bool", sign)
            return _BOOL
        if sign in ("+", "-", "*", "/", "%"):
            names = "number, string or list" if sign == "+" else "number"
            found = self._expect(left, names, "arithmetic")
            self._expect(right, names if found.name == "any" else found.name, "arithmetic")
            return Type(found.name, found.item)
        found = self._type(left)
        return self._compare(found, _item(self._expect(right, "list", sign)) if sign == "in" else self._type(right))

    def _list(self, items: tuple[Node, ...]) -> Type:
        types = [self._type(item) for item in items]
        names = {one.name for one in types}
        literals = tuple(literal for one in types for literal in one.literals)
        return Type("list", names.pop() if len(names) == 1 else "any", literals=literals)

    def _member(self, owner: Node, name: str) -> Type:
        if owner.kind == "name" and owner.text not in self._variables:
            return self._field(f"{owner.text}.{name}")
        if (found := self._type(owner)).name != "any":
            raise ConditionError(f"{_describe(found)}, which has no field `{name}`")
        return _ANY

    def _field(self, name: str) -> Type:
        if name not in FIELDS:
            within = [known for known in FIELDS if known.startswith(f"{name}.") or known.endswith(f".{name}")]
            hint = f"; did you mean `{within[0]}`?" if within else suggest(name, FIELDS)
            raise ConditionError(f"unknown field `{name}`{hint}")
        self.fields.add(name)
        scalar = _FIELD_TYPES.get(FIELDS[name].type)
        return Type(scalar, field=name) if scalar else Type("list", "string", name)

    def _call(self, name: str, arguments: tuple[Node, ...]) -> Type:
        if name not in FUNCTIONS:
            raise ConditionError(f"unknown function `{name}`{suggest(name, [*FUNCTIONS, *MACROS])}")
        if name == "dyn" and len(arguments) != 1:
            raise ConditionError("`dyn` takes one argument")
        if name not in _STRING_TESTS:
            for each in arguments:
                self._expect(each, "string or list", name) if name == "size" else self._type(each)
            return _RESULTS.get(name, _ANY)
        if len(arguments) != 2:
            raise ConditionError(f"`{name}` takes one argument")
        self._expect(arguments[0], "string or list" if name == "contains" else "string", name)
        argument = self._expect(arguments[1], "string", name)
        for pattern in argument.literals if name == "matches" else ():
            try:
                re2.compile(pattern, _QUIET)
            except re2.error:
                raise ConditionError(f"`{pattern}` is not a valid regular expression") from None
        return _BOOL

    def _macro(self, name: str, owner: Node, arguments: list[Node]) -> Type:
        if len(arguments) not in ((2, 3) if name == "map" else (2,)) or arguments[0].kind != "name":
            raise ConditionError(f'`{name}` takes a new name and an expression, as in `{name}(t, t == "orders")`')
        variable, *tests, last = arguments
        items, outer = self._expect(owner, "list", name), self._variables
        self._variables = {**outer, variable.text: _item(items)}
        for test in tests:
            self._expect(test, "bool", name)
        body = self._type(last) if name == "map" else self._expect(last, "bool", name)
        self._variables = outer
        return {"map": Type("list", body.name), "filter": items}.get(name, _BOOL)


def _item(items: Type) -> Type:
    return Type(items.item, field=items.field, literals=items.literals)


def _describe(found: Type) -> str:
    return f"`{found.field}` is a {found.name}" if found.field else f"it has a {found.name}"
