import sys
from concurrent.futures import ThreadPoolExecutor

import celpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pginterlock.policy.cel import ConditionError, EvaluationError
from pginterlock.policy.condition import Condition

VALUES = {
    "agent": "coder",
    "rows": 7,
    "cost": 1500.5,
    "stmt.kind": "delete",
    "stmt.tables": (("public.orders", "public.orders_2024"), ("sales.Items",)),
    "stmt.functions": (("now", "pg_catalog.now"),),
    "stmt.unfiltered": False,
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cost > 1000 && 1000 < cost && rows < 7.5 && rows == 7.0", True),
        ("cost / rows > 200 && rows / 2 == 3 && rows % 2 == 1 && -rows < 0", True),
        ('stmt.kind == "DELETE" && "delete" == stmt.kind && stmt.kind in ["update", "Delete"]', True),
        ('stmt.kind != "delete" || "DELETE" != stmt.kind', False),
        ('"orders" in stmt.tables && "public.orders" in stmt.tables && "orders_2024" in stmt.tables', True),
        ('"sales.orders" in stmt.tables || "order" in stmt.tables || "public" in stmt.tables', False),
        ("""'sales."Items"' in stmt.tables && "items" in stmt.tables""", True),
        ('stmt.tables.all(t, t in ["orders", "items"]) && stmt.tables == ["orders", "items"]', True),
        ('stmt.tables.exists_one(t, t.startsWith("sales.")) && size(stmt.tables) == 2', True),
        ('stmt.tables.filter(t, t.endsWith("s")).map(t, t + "!")[0] == "public.orders!"', True),
        ('stmt.tables.exists(get, stmt.functions.exists(f, f == "pg_catalog.now" && get == "orders"))', True),
        ('stmt.tables.contains("orders") && stmt.tables[0].contains("lic.")', True),
        ('agent == "Coder"', False),
        ('agent.matches("^c.*r$") && !agent.startsWith("x") && !stmt.unfiltered', True),
        ('rows > {"coder": 5}[agent] ? true : false', True),
        ("rows / 0 > 1 || true", True),
        ("false && rows / 0 > 1", False),
        ("rows > 1 // a comment\n && rows < 9", True),
    ],
)
def test_conditions_mean_what_they_say(text, expected):
    assert Condition(text).matches(VALUES) is expected


@pytest.mark.parametrize(
    "text",
    [
        "rows / 0 > 1",
        "!(rows / 0 > 1 || false)",
        'stmt.tables[5] == "orders"',
        '{"a": true}[agent]',
        '{"coder": 1}[agent]',
        "size(stmt.tables.filter(t, rows / 0 > 1 || false)) == 0",
        "stmt.tables.exists(t, rows / 0 > 1)",
        "stmt.tables.all(t, rows / 0 > 1)",
        'agent.matches(agent + "(")',
        "int(agent) > 1",
    ],
)
def test_an_error_is_never_taken_for_an_answer(text):
    with pytest.raises(EvaluationError):
        Condition(text).matches(VALUES)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("row > 1", "unknown field `row`; did you mean `rows`?"),
        ('kind == "delete"', "did you mean `stmt.kind`?"),
        ('"a" in stmt.table', "did you mean `stmt.tables`?"),
        ("false && stmt.tables.exists(t, u == t)", "unknown field `u`"),
        ('stmt["kind"] == "x"', "unknown field `stmt`"),
        ('stmt.kind == "delte"', "is never `delte`; did you mean `delete`?"),
        ('stmt.harms.exists(h, h in ["code", "lose_data"])', "did you mean `loses_data`?"),
        ("rows + 1", "gives a number"),
        ("stmt.tables", "gives a list"),
        ('rows > "10"', "compares a number with a string"),
        ('stmt.tables == "orders"', "compares a list with a string"),
        ("rows && true", "`&&` needs a bool"),
        ('"a" in agent', "`in` needs a list"),
        ('agent.startswith("a")', "did you mean `startsWith`?"),
        ('agent.matches("(")', "not a valid regular expression"),
        ("stmt.kind.name == 1", "has no field `name`"),
        ("rows > 1 and true", "not valid CEL, at `and true`"),
        ('agent = "a"', "not valid CEL"),
        ("rows >", "not valid CEL"),
        ("stmt.unfiltered && txn.rows > 1", "could never run"),
        ("stmt.tables.exists(class, class == 'a')", "reserved word"),
        ("(" * 3000 + "true" + ")" * 3000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_condition_does_not_load(text, cause):
    with pytest.raises(ConditionError) as raised:
        Condition(text)
    assert cause in str(raised.value)


ATOMS = st.sampled_from(["rows > 3", "rows % 2 == 0", 'agent == "a"', "[1, 2].exists(n, n == rows)", "true", "false"])
TESTS = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.builds("({} && {})".format, inner, inner),
        st.builds("({} || {})".format, inner, inner),
        st.builds("!({})".format, inner),
        st.builds("({} ? {} : {})".format, inner, inner, inner),
    ),
    max_leaves=6,
)


@settings(max_examples=60)
@given(TESTS, st.integers(0, 5), st.sampled_from("ab"))
def test_compiled_conditions_agree_with_the_interpreter(text, rows, agent):
    ours = Condition(text).matches({"rows": rows, "agent": agent})
    limit = sys.getrecursionlimit()
    environment = celpy.Environment()
    context = {"rows": celpy.celtypes.IntType(rows), "agent": celpy.celtypes.StringType(agent)}
    assert ours == bool(environment.program(environment.compile(text)).evaluate(context))
    sys.setrecursionlimit(limit)


def test_threads_do_not_see_each_other_s_values():
    conditions = [Condition(f"rows == {number} || false") for number in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = pool.map(lambda n: all(conditions[n].matches({"rows": n}) for _ in range(500)), range(4))
            assert all(results)
    finally:
        sys.setswitchinterval(interval)


def test_compiling_leaves_the_recursion_limit_alone():
    before = sys.getrecursionlimit()
    Condition("rows > 987654")
    assert sys.getrecursionlimit() == before
