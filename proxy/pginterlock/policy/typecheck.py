"""Reads a CEL tree at load for the fields that it names and for its type. cel-python checks neither."""

import re
from typing import Any, NamedTuple

import re2  # type: ignore[import-untyped]
from celpy.evaluation import base_functions, celstr

from pginterlock.files.document import suggest
from pginterlock.policy.fields import FIELDS


class ConditionError(ValueError):
    """A condition that cannot be loaded."""


class Type(NamedTuple):
    name: str  # "bool", "number", "string", "list", or "any" where only evaluation can tell
    item: str = "any"
    field: str | None = None  # the field that it is, or is an item of
    literals: tuple[str, ...] = ()  # the strings that it is written as


_ANY, _BOOL, _NUMBER, _STRING = Type("any"), Type("bool"), Type("number"), Type("string")
_FIELD_TYPES = {"bool": "bool", "int": "number", "double": "number", "string": "string", "word": "string"}
_LITERALS = {"INT_LIT": _NUMBER, "UINT_LIT": _NUMBER, "FLOAT_LIT": _NUMBER, "BOOL_LIT": _BOOL}
_MACROS = ("exists", "all", "exists_one", "filter", "map")
_STRING_TESTS = ("startsWith", "endsWith", "matches", "contains")
_RESULTS = {"size": _NUMBER, "int": _NUMBER, "uint": _NUMBER, "double": _NUMBER, "string": _STRING, "bool": _BOOL}
_FUNCTIONS = [name for name in base_functions if "_" not in name]
_GROUPS = {name.partition(".")[0] for name in FIELDS if "." in name}
_QUIET = re2.Options()
_QUIET.log_errors = False


class TypeCheck:
    """One method for each node of cel-python's grammar."""

    def __init__(self, tree: Any) -> None:
        self.fields: set[str] = set()
        self.compared: set[tuple[str, str]] = set()  # each field, with each string that it is compared to
        self._variables: dict[str, Type] = {}
        result = self._type(tree)
        if result.name not in ("bool", "any"):
            raise ConditionError(f"it gives a {result.name}, but must be true or false")

    def _type(self, tree: Any) -> Type:
        while len(tree.children) == 1 and tree.data not in ("literal", "ident", "ident_arg", "list_lit", "map_lit"):
            if tree.data.startswith("dot_"):
                raise ConditionError("a name cannot start with a dot")
            tree = tree.children[0]
        method = getattr(self, f"_{tree.data}", None)
        if method is None:
            raise ConditionError("messages and names that start with a dot are not supported")
        found: Type = method(*tree.children)
        return found

    def _expect(self, tree: Any, names: str, user: str) -> Type:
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

    def _expr(self, test: Any, then: Any, otherwise: Any) -> Type:
        self._expect(test, "bool", "?")
        one, other = self._type(then), self._type(otherwise)
        if "any" not in (one.name, other.name) and one.name != other.name:
            raise ConditionError(f"the two sides of `:` differ: a {one.name} and a {other.name}")
        return Type(one.name)

    def _conditionalor(self, left: Any, right: Any) -> Type:
        self._expect(left, "bool", "||")
        self._expect(right, "bool", "||")
        return _BOOL

    def _conditionaland(self, left: Any, right: Any) -> Type:
        self._expect(left, "bool", "&&")
        self._expect(right, "bool", "&&")
        return _BOOL

    def _relation(self, operator: Any, right: Any) -> Type:
        left = self._type(operator.children[0])
        if operator.data == "relation_in":
            return self._compare(left, _item(self._expect(right, "list", "in")))
        return self._compare(left, self._type(right))

    def _addition(self, operator: Any, right: Any) -> Type:
        names = "number, string or list" if operator.data == "addition_add" else "number"
        left = self._expect(operator.children[0], names, "arithmetic")
        self._expect(right, names if left.name == "any" else left.name, "arithmetic")
        return Type(left.name, left.item)

    _multiplication = _addition

    def _unary(self, operator: Any, operand: Any) -> Type:
        name, sign = ("bool", "!") if operator.data == "unary_not" else ("number", "-")
        self._expect(operand, name, sign)
        return Type(name)

    def _literal(self, token: Any) -> Type:
        if token.type in ("STRING_LIT", "MLSTRING_LIT"):
            return Type("string", literals=(str(celstr(token)),))
        return _LITERALS.get(token.type, _ANY)

    def _list_lit(self, items: Any = None) -> Type:
        types = [self._type(item) for item in (items.children if items else ())]
        names = {one.name for one in types}
        literals = tuple(literal for one in types for literal in one.literals)
        return Type("list", names.pop() if len(names) == 1 else "any", literals=literals)

    def _map_lit(self, entries: Any = None) -> Type:
        for part in entries.children if entries else ():
            self._type(part)
        return _ANY

    def _ident(self, name: str) -> Type:
        return self._variables.get(name) or self._field(str(name))

    def _member_dot(self, owner: Any, name: str) -> Type:
        group = _bare_name(owner)
        if group and group not in self._variables:
            return self._field(f"{group}.{name}")
        if (found := self._type(owner)).name != "any":
            raise ConditionError(f"{_describe(found)}, which has no field `{name}`")
        return _ANY

    def _member_index(self, owner: Any, index: Any) -> Type:
        self._type(index)
        return _item(self._expect(owner, "list", "[]"))

    def _field(self, name: str) -> Type:
        if name not in FIELDS:
            within = [known for known in FIELDS if known.startswith(f"{name}.") or known.endswith(f".{name}")]
            hint = f"; did you mean `{within[0]}`?" if within else suggest(name, FIELDS)
            raise ConditionError(f"unknown field `{name}`{hint}")
        self.fields.add(name)
        scalar = _FIELD_TYPES.get(FIELDS[name].type)
        return Type(scalar, field=name) if scalar else Type("list", "string", name)

    def _ident_arg(self, name: str, arguments: Any = None) -> Type:
        return self._call(str(name), arguments.children if arguments else [])

    def _member_dot_arg(self, owner: Any, name: str, arguments: Any = None) -> Type:
        rest = arguments.children if arguments else []
        return self._macro(str(name), owner, rest) if name in _MACROS else self._call(str(name), [owner, *rest])

    def _call(self, name: str, arguments: list[Any]) -> Type:
        if name not in _FUNCTIONS:
            raise ConditionError(f"unknown function `{name}`{suggest(name, [*_FUNCTIONS, *_MACROS])}")
        if name not in _STRING_TESTS:
            for argument in arguments:
                self._expect(argument, "string or list", name) if name == "size" else self._type(argument)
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

    def _macro(self, name: str, owner: Any, arguments: list[Any]) -> Type:
        variable = _bare_name(arguments[0]) if len(arguments) == 2 else None
        if variable is None or not re.fullmatch("[A-Za-z][A-Za-z0-9]*", variable) or variable in _GROUPS:
            raise ConditionError(f'`{name}` takes a new name and an expression, as in `{name}(t, t == "orders")`')
        items, outer = self._expect(owner, "list", name), self._variables
        self._variables = {**outer, variable: _item(items)}
        body = self._type(arguments[1]) if name == "map" else self._expect(arguments[1], "bool", name)
        self._variables = outer
        return {"map": Type("list", body.name), "filter": items}.get(name, _BOOL)


def _item(items: Type) -> Type:
    return Type(items.item, field=items.field, literals=items.literals)


def _describe(found: Type) -> str:
    return f"`{found.field}` is a {found.name}" if found.field else f"it has a {found.name}"


def _bare_name(tree: Any) -> str | None:
    while tree.data != "ident":
        if len(tree.children) != 1 or isinstance(tree.children[0], str):
            return None
        tree = tree.children[0]
    return str(tree.children[0])
