"""Conditions against cel-python's public runner, and against CEL's definition where that runner falls short."""

import os
import sys

import celpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pginterlock.policy.cel import ConditionError, EvaluationError
from pginterlock.policy.condition import Condition

VALUES = {"agent": "coder", "rows": 7, "cost": 1.5, "stmt.kind": "delete", "stmt.tables": (("public.a",), ("s.b",))}


def ours(text, values):
    try:
        return Condition(text).matches(values)
    except EvaluationError:
        return "error"


def theirs(text, values):
    context = {name: celpy.json_to_cel(values[name]) for name in ("agent", "rows", "cost")}
    context["stmt"] = celpy.json_to_cel({"kind": "delete", "tables": [name for (name,) in values["stmt.tables"]]})
    limit = sys.getrecursionlimit()
    try:
        environment = celpy.Environment()
        return bool(environment.program(environment.compile(text)).evaluate(context))
    except celpy.CELEvalError:
        return "error"
    finally:
        sys.setrecursionlimit(limit)


LEAVES = {
    "int": ["rows", "0", "2", "(-3)", "0x10"],
    "double": ["cost", "0.5", "2e3"],
    "string": ["agent", "stmt.kind + ''", "''", '"cod"', r"'é\n'", "r'a.'"],
    "ints": ["[]", "[rows]", "[1, 2, 2]"],
    "bool": ["true", "false", "stmt.kind == 'delete'", "'s.b' in stmt.tables"],
}
FORMS = {
    "int": ["<int> + <int>", "<int> - <int>", "<int> * <int>", "<int> / 2", "<int> % 3", "-<int>", "size(<ints>)"],
    "double": ["<double> + <double>", "<double> * <double>", "<double> / 4.0", "double(<int>)"],
    "string": ["<string> + <string>", "string(<int>)", "<bool> ? <string> : <string>"],
    "ints": ["[<int>, <int>]", "<ints>.map(n, n + <int>)", "<ints>.filter(_n, _n > <int>)"],
    "bool": [
        *(f"<{kind}> {sign} <{kind}>" for kind in ("int", "double", "string") for sign in ("<", "<=", "==", "!=", ">")),
        *(f"<ints>.{macro}(my_n, my_n >= <int> || <bool>)" for macro in ("exists", "all", "exists_one")),
        *(f"<string>.{test}(<string>)" for test in ("startsWith", "endsWith", "contains", "matches")),
        *("<bool> && <bool>", "<bool> || <bool>", "!<bool>", "<bool> ? <bool> : <bool>", "<int> in <ints>"),
        *("<ints> == <ints>", "{'k': <int>}.k > <int>", "size(<string>) > int(<double>)"),
        "stmt.tables.exists(t, t.contains(<string>))",
    ],
}


@st.composite
def expressions(draw, kind="bool", depth=3):
    if depth == 0 or (depth < 3 and draw(st.integers(0, 3)) == 0):
        return draw(st.sampled_from(LEAVES[kind]))
    text = draw(st.sampled_from(FORMS[kind]))
    for inner in FORMS:
        while f"<{inner}>" in text:
            text = text.replace(f"<{inner}>", f"({draw(expressions(inner, depth - 1))})", 1)
    return text


@settings(max_examples=int(os.environ.get("INTERLOCK_SEEDS", 400)), deadline=None)
@given(expressions(), st.integers(0, 9), st.sampled_from(["coder", "", "a."]))
def test_generated_conditions_agree_with_the_public_runner(text, rows, agent):
    values = VALUES | {"rows": rows, "agent": agent}
    assert ours(text, values) == theirs(text, values) != "error"


@pytest.mark.parametrize("failing", ["rows / 0 > 1", "[1][rows] == 1", "{'a': true}[agent]", "int(agent) > 1"])
@pytest.mark.parametrize(
    "form",
    ["{}", "!({})", "{} || true", "false || {}", "{} && false", "true && {}", "true ? true : {}", "{} ? true : true"],
)
def test_errors_spread_as_in_the_public_runner(form, failing):
    text = form.format(failing)
    assert ours(text, VALUES) == theirs(text, VALUES)


@pytest.mark.parametrize(
    "name",
    ["my_t", "_", "_t1", "__dict__", "__class__", "nested_activation", "stmt", "rows", "int", "map", "in_t", "nulls"],
)
def test_a_macro_s_variable_may_have_any_name(name):
    assert Condition(f"stmt.tables.exists({name}, [1].all(n, {name} == 'b')) && rows == 7").matches(VALUES)
    assert not Condition(f"stmt.tables.exists({name}, {name} == 'c')").matches(VALUES)


@pytest.mark.parametrize(
    "text",
    [
        "[1, 2, 3].map(n, n > 1, n * 10) == [20, 30]",
        "[0, 2].map(n, n != 0, 4 / n) == [2]",
        "stmt.tables.map(t, t == 'b', t + '!') == ['s.b!']",
        "[[1, 2], [3]].map(n, size(n) > 1, n.map(n, n > 1, n + rows)) == [[9]]",
        "type(rows) == int && type(rows + 1) == int && type(size(agent)) == int && type(rows) != double",
        "type(cost) == double && type(1u) == uint && type(b'a') == bytes && type(null) == null_type",
        "type(agent) == string && type(stmt.kind) == string && type(stmt.tables[0] + 'x') == string",
        "type(stmt.tables) == list && type([1] + [2]) == list && type({}) == map",
        "type(rows > 1) == bool && type(agent.contains('c')) == bool && type(!true) == bool",
        "type(int) == type && type(type(1)) == type && type(1) == type(rows)",
        "type(rows) in [int, double] && !(type(agent) in [int, double])",
        "[1, 'a'].map(x, type(x) == int, x + 1) == [2]",
        "dyn(rows) == 7",
    ],
)
def test_map_and_type_work_as_cel_defines_them(text):
    assert Condition(text).matches(VALUES)


@pytest.mark.parametrize("text", ["[0].map(n, 1 / n > 0, n) == []", "type(rows / 0) == int"])
def test_an_error_passes_through_map_and_type(text):
    assert ours(text, VALUES) == "error"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[1].map(n, n, n) == []", "`map` needs a bool"),
        ("[1].exists(n, true, true)", "takes a new name and an expression"),
        ("[1].exists([n], true)", "takes a new name and an expression"),
        ("rows == int", "compares a number with a type"),
        ("dyn()", "takes one argument"),
        (".rows > 1", "start with a dot"),
        ("rows >\u00a01", "U+00A0 (no-break space)"),
        ("agent == “a”", "U+201C (left double quotation mark)"),
    ],
)
def test_a_misuse_does_not_load(text, cause):
    with pytest.raises(ConditionError) as raised:
        Condition(text)
    assert cause in str(raised.value)
