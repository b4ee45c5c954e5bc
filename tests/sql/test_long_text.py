"""Text of up to 65,536 characters is read on the event loop, so the work must stay in proportion to its length."""

import asyncio
import random
import re
import sys
import threading

import pytest

from pginterlock.sql import folding, parser, probes, statements
from pginterlock.sql.facts import SqlError
from pginterlock.sql.lineage import redact, trace
from pginterlock.sql.off_loop import INLINE_CHARACTERS, off_loop
from pginterlock.sql.statements import TooManyStatements, analyze, inline_execute
from pginterlock.sql.words import Words
from tests.sql.test_lineage import CATALOG


def listed(item, count, separator=", "):
    return separator.join(item.replace("#", str(number)) for number in range(count))


def row_assignment(columns):
    return f"UPDATE users SET ({listed('c#', columns)}) = ({listed('#', columns)})"


def lines_run(function, text):
    """A measure of work that does not depend on the machine."""
    lines, before = 0, sys.gettrace()

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    sys.settrace(count)
    try:
        function(text)
    finally:
        sys.settrace(before)
    return lines


def masked(text):
    return redact(text, frozenset({"pin"}))


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (analyze, lambda n: f"DELETE FROM t WHERE f({listed('#', 5 * n)}) IN ({listed('f(#)', n)})"),
        (analyze, lambda n: f"DELETE FROM t WHERE {'(a <> 1 OR (b AND ' * n}f({listed('#', 20 * n)}){'))' * n}"),
        (analyze, lambda n: f"SELECT {'age(' * n}{listed('#', 20 * n)}{')' * n}"),
        (masked, lambda n: f"SELECT {'f(' * n}pin, {listed('#', 20 * n)}{')' * n}"),
        (masked, lambda n: f"SELECT {'(SELECT ' * n}pin, {listed('#', 20 * n)}{') IN (SELECT 1)' * n}"),
    ],
    ids=["left side of IN", "nested OR", "nested age", "nested calls", "nested subqueries"],
)
def test_four_times_the_text_takes_about_four_times_the_work(function, text):
    assert lines_run(function, text(24)) < 5 * lines_run(function, text(6))


def test_sqlglot_gets_a_bounded_number_of_operations_from_one_text(monkeypatch):
    fold, folded = folding._fold, []
    monkeypatch.setattr(folding, "_fold", lambda *given: folded.append(given) or fold(*given))
    repeated = analyze(listed("DELETE FROM t WHERE 1 = 0 OR 3 - 5 < 2 * 2", 400, ";"))
    assert all(one.facts.writes[0].always_true for one in repeated) and len(folded) == 4
    monkeypatch.setattr(folding, "MAX_FOLDS", 300)
    assert all(one.facts.writes[0].always_true for one in analyze(listed("DELETE FROM t WHERE # > -1", 300, ";")))
    with pytest.raises(SqlError, match="operations on constants"):
        analyze(listed("DELETE FROM t WHERE # > -1", 301, ";"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"DROP TABLE {listed('t#', 5001)}", "5,001 tables"),
        (f"SELECT {listed('f#()', 5001)}", "5,001 functions"),
        (f"TRUNCATE {listed('t', 5001)}", "5,001 writes"),
        (f"ALTER TABLE t {listed('DROP c#', 5001)}", "5,001 changes"),
        (row_assignment(400), "one by one"),
        (f"SELECT '{'x' * 70_000}'; {row_assignment(400)}", "one by one"),
        (f"SELECT 1 {'+' * 4000} 1", "Put spaces"),
        (f"SELECT 1 {'/**/' * 4000}", "Put spaces"),
    ],
    ids=lambda value: value[:20],
)
def test_text_that_would_take_too_long_is_refused_with_the_reason(text, said):
    with pytest.raises(SqlError, match=said) as caught:
        analyze(text)
    assert caught.value.sqlstate == "54001"


def test_slow_text_is_never_read_in_a_hurry_even_inside_a_block():
    script = f"{row_assignment(300)};" * 2
    with pytest.raises(parser.TooSlow):
        analyze(script, hurried=True)
    assert len(analyze(script)) == 2
    assert analyze(f"DO $$BEGIN EXECUTE '{script}'; END$$", hurried=True)[0].facts.hazards == {"dynamic_sql"}


def test_nested_row_assignments_reach_the_limit_sooner():
    nested = f"UPDATE t SET ({listed('c#', 12)}) = (WITH u AS (" * 3 + "SELECT 1" + ") SELECT 1)" * 3
    with pytest.raises(SqlError, match="one by one"):
        analyze(nested)


def test_text_near_those_limits_is_read():
    assert len(analyze(row_assignment(220))[0].facts.writes[0].set_columns) == 220
    assert len(analyze(f"SELECT '{'+' * 9000}'")) == 1


def test_a_block_whose_statements_add_up_to_too_large_a_tree_is_computed_sql():
    def hazards(count):
        return analyze(f"DO $$BEGIN {f'EXECUTE $x${row_assignment(100)}$x$;' * count} END$$")[0].facts.hazards

    assert (hazards(1), hazards(10)) == (set(), {"dynamic_sql"})


def test_an_argument_is_not_repeated_without_bound():
    prepare = f"PREPARE p AS SELECT {listed('$1', 1000)}"
    assert inline_execute("EXECUTE p('x')", prepare).count("'x'") == 1000
    with pytest.raises(SqlError, match="too long to repeat"):
        inline_execute(f"EXECUTE p('{'x' * 2000}')", prepare)


def test_columns_that_double_at_each_level_are_not_followed_for_ever():
    def doubled(levels):
        return trace(f"{'SELECT *, * FROM (' * levels}TABLE users{') x' * levels}", CATALOG)

    assert doubled(5).complete and not doubled(40).complete


def test_each_of_many_writes_has_a_target_and_only_the_first_can_be_asked_about():
    found = probes.targets(f"WITH {listed('c# AS (DELETE FROM t# WHERE a)', 1000)} UPDATE t SET a = 1")
    assert [target.table.name for target in found] == [*listed("t#", 1000).split(", "), "t"]
    assert found[100].rows([]) and found[-1].rows([]) is None and found[-1].preview([], 1) is None


async def test_long_text_is_read_in_another_thread_with_the_same_results():
    assert await off_loop(INLINE_CHARACTERS, threading.get_ident) == threading.get_ident()
    assert await off_loop(INLINE_CHARACTERS + 1, threading.get_ident) != threading.get_ident()
    deep = f"SELECT {listed('#', 400, ' + ')}"
    assert await off_loop(INLINE_CHARACTERS + 1, analyze, deep) == analyze(deep)
    with pytest.raises(SqlError, match="nested too deeply"):
        await off_loop(INLINE_CHARACTERS + 1, analyze, f"SELECT {listed('1', 30_000, '+')}")


@pytest.mark.parametrize(("characters", "most"), [(0, 65), (1000, 4)])
async def test_others_get_their_turn_between_many_short_texts(characters, most):
    read = []

    async def many():
        for number in range(500):
            await off_loop(characters, read.append, number)

    task = asyncio.create_task(many())
    while not task.done():
        before = len(read)
        await asyncio.sleep(0)
        assert len(read) - before <= most
    assert read == list(range(500))


async def test_a_statement_does_not_queue_behind_a_large_transaction():
    done = threading.Event()
    large = asyncio.create_task(off_loop(parser.LARGE_TEXT + 1, done.wait, 30))
    await asyncio.sleep(0)
    await off_loop(parser.LARGE_TEXT, done.set)
    assert await large


def test_too_many_statements_are_counted_and_not_classified(monkeypatch):
    assert len(analyze("SELECT 1;" * 3, most=3)) == 3
    monkeypatch.delattr(statements, "classify")
    with pytest.raises(TooManyStatements) as caught:
        analyze("SELECT 1;" * 4, most=3)
    assert caught.value.count == 4


def test_words_are_found_just_where_one_expression_finds_them():
    words, expression = Words("drop lock 55P03"), re.compile(r"\b(drop|lock|55P03)\b", re.IGNORECASE)
    generator, pieces = random.Random(0), ["drop", "DROP", "Lock", "55p03", "b", "é", "_", "1", " ", "\n", "'", ";"]
    texts = ["".join(generator.choices(pieces, k=generator.randint(0, 5))) for _ in range(3000)]
    found = [text for text in texts if words.any_in(text)]
    assert len(found) > 300 and found == list(filter(expression.search, texts))


def test_the_scanner_is_given_only_ascii_and_finds_the_same_tokens(monkeypatch):
    scan, given = parser.parser.scan, []
    monkeypatch.setattr(parser.parser, "scan", lambda text: given.append(text) or scan(text))
    pieces = [
        "$中$",
        "$文$",
        "$Q$",
        "$Q0$",
        "$é中文x$",
        "$$",
        "$",
        "'$5或$10'",
        "'",
        "中",
        "a",
        " ",
        " ",
        ",",
        "$1",
        "/*é*/",
    ]
    generator, scanned = random.Random(0), 0
    for _ in range(5000):
        text = "".join(generator.choices(pieces, k=generator.randint(1, 9)))
        try:
            expected = [(start, end + 1) for start, end, *_ in scan(text)]
        except parser.parser.ParseError:
            expected = None
        try:
            found = [(token.start, token.end) for token in parser.scan(text, comments=True)]
        except SqlError:
            found = None
        assert found == expected, text
        scanned += found is not None
    assert scanned > 1000 and all(text.isascii() for text in given)
