"""One CEL expression: checked at load, compiled to Python, and safe to evaluate from any thread."""

import operator
import sys
from functools import lru_cache
from threading import Lock
from types import SimpleNamespace
from typing import Any

import celpy

from pginterlock.files.document import suggest
from pginterlock.policy.fields import FIELDS, Values, gates_supplying
from pginterlock.policy.operators import OPERATORS, to_cel
from pginterlock.policy.typecheck import ConditionError, TypeCheck

MAX_LENGTH = 20_000

_GLOBALS = {
    "celpy": celpy,
    "operator": operator,
    "operators": SimpleNamespace(at=tuple(OPERATORS.values())),
    "CELEvalError": celpy.CELEvalError,
}
_compiling = Lock()


class EvaluationError(Exception):
    """The condition is neither true nor false for these values."""


class _Group(dict[str, object]):
    """`stmt`, `txn` and their kin. Compiled code reads a member with get(), which must fail for a missing one."""

    get = dict.__getitem__  # type: ignore[assignment]


class _Scope:
    """All that compiled code asks of cel-python's Activation, which takes longer to build than a rule takes to run."""

    def __init__(self, variables: dict[str, object]) -> None:
        self.__dict__ = variables

    def __getattr__(self, name: str) -> object:
        raise KeyError(name)

    def nested_activation(self, vars: dict[str, object]) -> "_Scope":
        return _Scope(self.__dict__ | vars)


class Condition:
    def __init__(self, text: str) -> None:
        """Raises ConditionError."""
        self.text = text.strip()
        if len(text) > MAX_LENGTH:
            raise ConditionError(f"it is longer than {MAX_LENGTH:,} characters")
        checked, self._code = _compile(self.text)
        self.fields = frozenset(checked.fields)
        self.compared = frozenset(checked.compared)
        self.gates = gates_supplying(self.fields)
        self._places = [(name, *name.rpartition(".")[::2]) for name in self.fields]
        for name, word in sorted(self.compared):
            if (words := FIELDS[name].words) and word.lower() not in words:
                hint = suggest(word, words) or f"; it can be {', '.join(words)}"
                raise ConditionError(f"`{name}` is never `{word}`{hint}")
        if not self.gates:
            late = min(name for name in self.fields if "estimate" not in FIELDS[name].gates)
            early = min(name for name in self.fields if "measure" not in FIELDS[name].gates)
            raise ConditionError(f"it could never run: `{late}` exists only at COMMIT, and `{early}` only before")

    def matches(self, values: Values) -> bool:
        """A field that is missing or None is an error, unless the rest of the condition decides without it."""
        variables: dict[str, Any] = {}
        for name, group, member in self._places:
            if (value := values.get(name)) is not None:
                (variables.setdefault(group, _Group()) if group else variables)[member] = to_cel(name, value)
        # CompiledRunner.evaluate() would run this in one namespace that every rule and thread shares.
        namespace = {**_GLOBALS, "base_activation": _Scope(variables)}
        try:
            exec(self._code, namespace)
        except Exception as error:
            raise EvaluationError(_cause(error)) from None
        result = namespace["CEL"]
        if isinstance(result, celpy.CELEvalError):
            raise EvaluationError(_cause(result))
        if not isinstance(result, celpy.celtypes.BoolType | bool):
            raise EvaluationError("it gave neither true nor false")
        return bool(result)


@lru_cache(maxsize=1024)
def _compile(text: str) -> tuple[TypeCheck, Any]:
    with _compiling:
        # An Environment sets the interpreter's recursion limit, which others depend on.
        limit = sys.getrecursionlimit()
        try:
            environment = celpy.Environment(runner_class=celpy.CompiledRunner)
            tree = environment.compile(text)
            return TypeCheck(tree), environment.program(tree, OPERATORS).tp.executable_code
        except celpy.CELParseError as error:
            lines = text.splitlines() or [""]
            rest = lines[min(error.line or 1, len(lines)) - 1][(error.column or 1) - 1 :][:30]
            raise ConditionError(f"not valid CEL, at `{rest}`" if rest else "not valid CEL") from None
        except (RecursionError, MemoryError):
            raise ConditionError("it is nested too deeply; use `in [...]` for a long chain of `||`") from None
        except SyntaxError:
            raise ConditionError("it has a reserved word as a name, a number with a leading 0, or too many (") from None
        finally:
            sys.setrecursionlimit(limit)


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error.args[0]) if error.args else type(error).__name__
