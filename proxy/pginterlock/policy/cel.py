"""The only module that imports cel-python, whose version is pinned because this uses its internals.

They are the shape of its parse tree, its table of functions, and the Python code that it generates. Its own runner
executes that code in one namespace that every rule and thread shares, and takes longer to set up than a rule takes to
run. `tests/policy/test_cel.py` compares the results with its public runner's.
"""

import keyword
import operator
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from threading import Lock
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import celpy
from celpy import celtypes as celtypes
from celpy.evaluation import TranspilerTree, base_functions, celstr

from pginterlock.printable import character_name

Checked = TypeVar("Checked")
Functions = Mapping[str, Callable[..., Any]]

MACROS = ("exists", "all", "exists_one", "filter", "map")
FUNCTIONS = (*(name for name in base_functions if "_" not in name), "dyn")

_compiling = Lock()


class ConditionError(ValueError):
    """A condition that cannot be loaded."""


class EvaluationError(Exception):
    """The condition is neither true nor false for these values."""


def checked(value: Any) -> Any:
    """Raises an error that cel-python gave as a value."""
    if isinstance(value, celpy.CELEvalError):
        raise ValueError(value.args[0])
    return value


def standard(symbol: str, *arguments: Any) -> Any:
    """Calls cel-python's own operator or function, such as `_+_` or `matches`."""
    return checked(base_functions[symbol](*arguments))


@dataclass(frozen=True, slots=True)
class CelType:
    """What `type(x)` gives, and what a name such as `int` stands for."""

    name: str


# A result may be one of Python's own values, or of a subclass. Each class comes before those that it extends.
_CLASSES: dict[str, Any] = {
    "bool": celtypes.BoolType | bool,
    "uint": celtypes.UintType,
    "int": int,
    "double": float,
    "string": str,
    "bytes": bytes,
    "list": list,
    "map": dict,
    "null_type": type(None),
    "type": CelType,
}
TYPES = {name: CelType(name) for name in _CLASSES}


def type_of(value: Any) -> CelType:
    checked(value)
    return CelType(next((name for name, kind in _CLASSES.items() if isinstance(value, kind)), type(value).__name__))


class Node(NamedTuple):
    """A part of an expression.

    kind        text                     parts
    name        the name
    string      its value
    constant    number, bool or any
    list, map                            the items; the keys and values
    member      the member's name        the owner
    index                                the owner, the index
    call        the function's name      the arguments
    method      the function's name      the owner, the arguments
    operator    its sign, or ? for ?:    the operands
    """

    kind: str
    text: str = ""
    parts: tuple["Node", ...] = ()
    integer: int | None = None  # the value of a constant that is written in digits alone


_CONSTANTS = {"INT_LIT": "number", "UINT_LIT": "number", "FLOAT_LIT": "number", "BOOL_LIT": "bool"}
_SIGNS = {"expr": "?", "conditionalor": "||", "conditionaland": "&&", "unary_not": "!", "unary_neg": "-"}
_SIGNS |= {"relation_lt": "<", "relation_le": "<=", "relation_gt": ">", "relation_ge": ">=", "relation_in": "in"}
_SIGNS |= {"relation_eq": "==", "relation_ne": "!=", "addition_add": "+", "addition_sub": "-"}
_SIGNS |= {"multiplication_mul": "*", "multiplication_div": "/", "multiplication_mod": "%"}


def _inner(tree: Any) -> Any:
    """Skips brackets, and the levels of precedence that the grammar passes through."""
    while len(tree.children) == 1 and not isinstance(tree.children[0], str) and not tree.data.endswith("_lit"):
        tree = tree.children[0]
    return tree


def _node(tree: Any) -> Node:
    tree = _inner(tree)
    match tree.data, tree.children:
        case "ident", [name]:
            return Node("name", str(name))
        case "literal", [token] if token.type in ("STRING_LIT", "MLSTRING_LIT"):
            return Node("string", str(celstr(token)))
        case "literal", [token]:
            return Node("constant", _CONSTANTS.get(token.type, "any"), (), int(token) if token.isdecimal() else None)
        case "list_lit" | "map_lit", items:
            return Node(tree.data.removesuffix("_lit"), "", _nodes(items))
        case "member_dot", [owner, name]:
            return Node("member", str(name), (_node(owner),))
        case "member_index", [owner, index]:
            return Node("index", "", (_node(owner), _node(index)))
        case "ident_arg", [name, *arguments]:
            return Node("call", str(name), _nodes(arguments))
        case "member_dot_arg", [owner, name, *arguments]:
            return Node("method", str(name), (_node(owner), *_nodes(arguments)))
        case "expr" | "conditionalor" | "conditionaland", operands:
            return Node("operator", _SIGNS[tree.data], tuple(map(_node, operands)))
        case "relation" | "addition" | "multiplication" | "unary", [sign, right]:
            return Node("operator", _SIGNS[sign.data], tuple(map(_node, [*sign.children, right])))
    raise ConditionError("messages and names that start with a dot are not supported")


def _nodes(lists: list[Any]) -> tuple[Node, ...]:
    return tuple(_node(item) for items in lists for item in items.children)


def _rewritten(tree: Any, variables: frozenset[str] = frozenset()) -> Any:
    """A copy that cel-python can turn into Python, which it cannot do for all of CEL.

    A macro's variable becomes an attribute, so it gets a prefix to keep it apart from the scope's own.
    `xs.map(x, test, value)` becomes `xs.filter(x, test).map(x, value)`.
    """
    match tree.data, tree.children:
        case "ident", [name] if name in variables:
            if keyword.iskeyword(name):
                raise ConditionError(f"`{name}` is a reserved word; choose another name")
            return _variable(name)
        case "member_dot_arg", [owner, name, arguments] if name in MACROS:
            (variable,) = _inner(arguments.children[0]).children
            owner, bound = _rewritten(owner, variables), _variable(variable)
            *tests, body = (_rewritten(each, variables | {variable}) for each in arguments.children[1:])
            for test in tests:
                owner = _macro(owner, name.update(value="filter"), bound, test)
            return _macro(owner, name, bound, body)
    children = [each if isinstance(each, str) else _rewritten(each, variables) for each in tree.children]
    return TranspilerTree(tree.data, children)


def _variable(name: Any) -> Any:
    return TranspilerTree("ident", [name.update(value=f"var_{name}")])


def _macro(owner: Any, name: Any, variable: Any, body: Any) -> Any:
    return TranspilerTree("member_dot_arg", [owner, name, TranspilerTree("exprlist", [variable, body])])


class Group(dict[str, object]):
    """`stmt`, `txn` and their kin. Generated code reads a member with get(), which must fail for a missing one."""

    get = dict.__getitem__  # type: ignore[assignment]


class _Scope:
    """All that generated code asks of cel-python's Activation."""

    def __init__(self, variables: dict[str, object]) -> None:
        self.__dict__ = variables

    def __getattr__(self, name: str) -> object:
        return TYPES[name]

    def nested_activation(self, vars: dict[str, object]) -> "_Scope":
        return _Scope(self.__dict__ | vars)


class Program(NamedTuple):
    code: CodeType
    names: dict[str, object]

    def run(self, variables: dict[str, object]) -> object:
        """Raises EvaluationError. Safe to call from any thread."""
        namespace = {**self.names, "base_activation": _Scope(variables)}
        try:
            exec(self.code, namespace)
        except Exception as error:
            raise EvaluationError(_cause(error)) from None
        result = namespace["CEL"]
        if isinstance(result, celpy.CELEvalError):
            raise EvaluationError(_cause(result))
        return result


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error.args[0]) if error.args else type(error).__name__


def compile_text(text: str, functions: Functions, check: Callable[[Node], Checked]) -> tuple[Checked, Program]:
    """Raises ConditionError. `functions` replace cel-python's own, and `check` must refuse a malformed macro."""
    # Generated code calls a function by its module and qualified name, so stand-ins carry the names to call.
    places = {
        symbol: SimpleNamespace(__module__="functions", __qualname__=f"at[{index}]")
        for index, symbol in enumerate(functions)
    }
    names = {"celpy": celpy, "operator": operator, "CELEvalError": celpy.CELEvalError}
    names["functions"] = SimpleNamespace(at=tuple(functions.values()))
    with _compiling:
        # An Environment sets the interpreter's recursion limit, which others depend on.
        limit = sys.getrecursionlimit()
        try:
            environment = celpy.Environment(runner_class=celpy.CompiledRunner)
            tree = environment.compile(text)
            found = check(_node(tree))
            return found, Program(environment.program(_rewritten(tree), places).tp.executable_code, names)
        except celpy.CELParseError as error:
            lines = text.splitlines() or [""]
            rest = lines[min(error.line or 1, len(lines)) - 1][(error.column or 1) - 1 :][:30]
            stray = "" if rest[:1].isascii() else f", which starts with {character_name(rest[0])}"
            raise ConditionError(f"not valid CEL, at `{rest}`{stray}" if rest else "not valid CEL") from None
        except (RecursionError, MemoryError):
            raise ConditionError("it is nested too deeply; use `in [...]` for a long chain of `||`") from None
        except SyntaxError:
            raise ConditionError("it has a number with a leading 0, or too many (") from None
        finally:
            sys.setrecursionlimit(limit)
