import itertools

import psycopg
import pytest

from pginterlock.radius.alter import resolve_harms
from tests.radius.agent import TIMEOUT

DOMAINS = """
    CREATE DOMAIN loose AS text; CREATE DOMAIN short AS varchar(10); CREATE DOMAIN checked AS text CHECK (VALUE <> '');
    CREATE DOMAIN nested AS checked; CREATE DOMAIN required AS text NOT NULL DEFAULT 'x';
    CREATE DOMAIN drawn AS float8 DEFAULT random()
"""

FAMILIES = [
    "text, varchar, varchar(5), varchar(20), char(5), char(20), bpchar, loose, short, checked, nested",
    "smallint, int, bigint, oid, numeric, numeric(8), numeric(8,2), numeric(12,2), numeric(12,4)",
    "timestamp, timestamp(0), timestamp(3), timestamp(6), timestamptz, timestamptz(3), timestamptz(6), date",
    "time, time(2), time(6), timetz(2), timetz(4)",
    "interval, interval(2), interval(4), interval year, interval day, interval day to second(3)",
    "varbit, varbit(4), varbit(8), bit(4), bit(8)",
    "varchar(5)[], varchar(9)[], varchar[], text[]",
    "cidr, inet, text, json, jsonb, xml",
]


async def settled(agent, sql):
    statement, catalog = await agent.read(sql)
    return (await resolve_harms(agent.backend, statement.facts, catalog, timeout=TIMEOUT)).alterations


async def judged_and_true(agent, sql):
    """Whether it is judged to rewrite the table `t`, and whether it really does."""
    harms = {alteration.harm for alteration in await settled(agent, sql)}
    assert harms <= {"none", "rewrites"}
    async with agent.connection.transaction(force_rollback=True):
        before = await agent.run("SELECT pg_relation_filenode('t')")
        await agent.run(sql)
        return "rewrites" in harms, before != await agent.run("SELECT pg_relation_filenode('t')")


@pytest.mark.parametrize("family", FAMILIES)
async def test_a_change_of_type_is_a_rewrite_exactly_when_postgres_rewrites(agent, family):
    types = family.split(", ")
    columns = ", ".join(f"c{index} {name}" for index, name in enumerate(types))
    await agent.run(f"{DOMAINS}; SET timezone = UTC; CREATE TABLE t ({columns})")
    results = {}
    for (index, old), new in itertools.product(enumerate(types), types):
        try:
            results[old, new] = await judged_and_true(agent, f"ALTER TABLE t ALTER c{index} TYPE {new}")
        except psycopg.errors.DatatypeMismatch:
            continue
    assert {pair: result for pair, result in results.items() if result[0] != result[1]} == {}
    assert {really for _, really in results.values()} == {True, False}


@pytest.mark.parametrize(
    ("change", "rewrites"),
    [
        ("ALTER v TYPE varchar(40) USING v::varchar(40)", False),
        ("ALTER v TYPE varchar(40) USING lower(v)", True),
        ('ALTER v TYPE varchar(40) COLLATE "C"', False),
        ("ALTER at TYPE timestamptz", True),
        ("ALTER v TYPE text, ADD n int DEFAULT 1", False),
        ("ADD n timestamptz DEFAULT now()", False),
        ("ADD n timestamptz DEFAULT clock_timestamp()", True),
        ("ADD n uuid DEFAULT gen_random_uuid()", True),
        ("ADD n bigserial", True),
        ("ADD n loose", False),
        ("ADD n checked", True),
        ("ADD n checked[]", False),
        ("ADD n nested", True),
        ("ADD n required", True),
        ("ADD n drawn", True),
    ],
)
async def test_subcommands_are_judged_by_what_postgres_does(agent, change, rewrites):
    await agent.run(f"{DOMAINS}; SET timezone = 'Europe/London'; CREATE TABLE t (v varchar(9), at timestamp)")
    assert await judged_and_true(agent, f"ALTER TABLE t {change}") == (rewrites, rewrites)


@pytest.mark.parametrize("sql", ["nope ALTER v TYPE int", "t ALTER nope TYPE int", "t ALTER v TYPE nope"])
async def test_what_postgres_will_refuse_is_not_a_rewrite(agent, sql):
    await agent.run("CREATE TABLE t (v text); BEGIN")
    assert [alteration.harm for alteration in await settled(agent, f"ALTER TABLE {sql}")] == ["none"]
    assert await agent.run("SELECT 1") == [(1,)]


async def test_a_change_that_could_not_be_checked_is_a_rewrite(agent):
    await agent.run("CREATE TABLE t (v varchar(9))")
    statement, catalog = await agent.read("ALTER TABLE t ALTER v TYPE text")
    assert (await resolve_harms(agent.backend, statement.facts, catalog, timeout=0)).alterations[0].harm == "rewrites"


async def test_only_ddl_on_a_temporary_table_is_temporary(agent):
    await agent.run("CREATE TABLE kept (v int); CREATE TEMP TABLE scratch (v int)")
    assert [each.temporary for each in await settled(agent, "DROP TABLE scratch, kept")] == [True, False]
    assert (await settled(agent, "ALTER TABLE scratch DROP v"))[0].temporary
    assert not (await settled(agent, "CREATE TABLE scratch (v int)"))[0].temporary
