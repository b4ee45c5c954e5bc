import pytest

from pginterlock.radius.backend import Answer, BackendError, Bound, ProbeError
from tests.radius.agent import TIMEOUT

SETTINGS = "SELECT current_setting('transaction_read_only'), current_setting('statement_timeout')"


@pytest.mark.parametrize("inside", [False, True])
async def test_a_probe_is_read_only_and_timed_and_leaves_the_connection_as_it_was(agent, inside):
    await agent.run("CREATE TABLE t (id int)")
    if inside:
        await agent.run("BEGIN")
    await agent.run("INSERT INTO t VALUES (1)")
    status = agent.connection.info.transaction_status
    for sql, timeout, sqlstate in (("DELETE FROM t", TIMEOUT, "25006"), ("SELECT pg_sleep(60)", 0.05, "57014")):
        with pytest.raises(ProbeError) as failure:
            await agent.backend.probe(sql, timeout=timeout)
        assert failure.value.sqlstate == sqlstate
    answer = await agent.backend.probe("SELECT id, NULL AS gap, '' AS empty FROM t", timeout=TIMEOUT)
    assert answer == Answer(("id", "gap", "empty"), [("1", None, "")])
    assert agent.connection.info.transaction_status == status
    assert await agent.run(SETTINGS) == [("off", "0")]


async def test_parameter_types_are_inferred_where_the_client_left_them_open(agent):
    await agent.run("CREATE TABLE t (id int, name text)")
    sql = "UPDATE t SET name = $2 WHERE id = $1"
    assert await agent.backend.parameter_types(sql, Bound((20,)), timeout=TIMEOUT) == (20, 25)


async def test_a_large_argument_arrives_whole_and_an_error_keeps_its_fields(agent):
    assert await agent.backend.ask("SELECT length($1::text)", "é" * 3_000_000) == [("3000000",)]
    with pytest.raises(BackendError) as failure:
        await agent.backend.ask("SELECT nope")
    assert (type(failure.value), failure.value.sqlstate, failure.value.fields["P"]) == (BackendError, "42703", "8")
