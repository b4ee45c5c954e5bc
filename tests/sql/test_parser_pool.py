"""A statement that is too large is refused within the memory that there is, and nobody else's is."""

import asyncio
import multiprocessing
from functools import partial

import psutil
import pytest

from pginterlock.sql import parser
from pginterlock.sql.facts import SqlError
from pginterlock.sql.parser_memory import MIB, Allowance, allowance, available_memory
from pginterlock.sql.parser_pool import Parsers
from pginterlock.sql.statements import analyze

GIB = 1024 * MIB
SMALL = Allowance(2, allowance(0, 1).memory)


def insert(rows):
    return "INSERT INTO t VALUES " + ",".join(["(1,2)"] * rows)


async def outcome(pool, text):
    try:
        (statement,) = await pool.run(partial(analyze, text))
    except SqlError as error:
        assert "too many values" in error.message and "COPY" in error.message
        return error.sqlstate
    return statement.facts.writes[0].values_rows


@pytest.fixture
async def pool():
    pool = Parsers(SMALL)
    yield pool
    pool.close()


async def test_only_the_statements_that_exhaust_a_parser_fail(pool, capfd):
    # One runs out in Postgres's parser, and the other while its tree is read.
    texts = [insert(1_000_000), insert(80_000), insert(12_000), insert(12_001)]
    assert await asyncio.gather(*(outcome(pool, text) for text in texts)) == ["54001", "54001", 12_000, 12_001]
    assert capfd.readouterr().err == ""


async def test_a_statement_does_not_fail_for_one_whose_client_has_left(pool):
    abandoned = asyncio.create_task(pool.run(partial(analyze, insert(80_000))))
    await asyncio.sleep(0)
    abandoned.cancel()
    await asyncio.wait([abandoned])
    assert await outcome(pool, insert(5)) == 5


async def test_a_parser_that_was_killed_while_idle_is_replaced(pool):
    others = set(multiprocessing.active_children())
    assert await outcome(pool, insert(1)) == 1
    (process,) = set(multiprocessing.active_children()) - others
    assert psutil.Process(process.pid).rlimit(psutil.RLIMIT_AS) == (SMALL.memory, SMALL.memory)
    process.kill()
    assert await outcome(pool, insert(2)) == 2


async def test_one_long_value_needs_no_more_memory_than_its_tree(pool):
    assert await outcome(pool, f"INSERT INTO t VALUES ('{'x' * 6_000_000}')") == 1


async def test_deep_nesting_is_still_called_that(pool):
    with pytest.raises(SqlError, match="nested too deeply"):
        await pool.run(partial(analyze, "SELECT 1" + "+1" * 600))


def test_a_tree_that_outgrows_the_parsers_own_buffer_has_too_many_values(monkeypatch):
    def overflow(text):
        raise parser.parser.ParseError("string buffer exceeds maximum allowed length (1073741823 bytes)", None)

    monkeypatch.setattr(parser.parser, "parse_sql_json", overflow)
    with pytest.raises(SqlError, match=r"too many values.*COPY"):
        parser.parse(insert(1))


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"memory.max": 5000}, 5000),
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": 5000, "other/memory.max": 1}, 5000),
        ("0::/pod/a:b", {"pod/a:b/memory.max": 4000, "pod/memory.max": 5000}, 4000),
        ("5:cpu:/x\n4:memory:/box\n0::/", {"memory/box/memory.limit_in_bytes": 5000}, 5000),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 5000}, 5000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
        ("0::/", {"memory.max": "max"}, None),
        (None, {}, None),
    ],
)
def test_the_memory_is_the_lowest_cgroup_limit_or_else_the_machines(tmp_path, groups, files, limit):
    for name, content in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        if content:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
    assert available_memory(tmp_path) == (limit or psutil.virtual_memory().total)


@pytest.mark.parametrize(
    ("memory", "workers", "processes", "each"),
    [(2 * GIB, 1, 2, 688), (2 * GIB, 2, 2, 304), (2 * GIB, 4, 1, 224), (GIB // 2, 1, 1, 224), (64 * GIB, 1, 2, 4096)],
)
def test_all_parsers_of_all_workers_fit_in_the_memory(memory, workers, processes, each):
    assert allowance(memory, workers) == (processes, each * MIB)
    assert workers * processes * each * MIB < memory * 3 // 4
