"""The JDBC driver that INTERLOCK_JDBC_JAR names. The steps are in programs/JdbcClient.java."""

import os
from functools import partial

import pytest

from tests.drivers.support import MARKED, PROGRAMS, SALES, approve_big, program, times_committed

JAR = os.environ.get("INTERLOCK_JDBC_JAR", "/usr/share/java/postgresql.jar")
NEW = "SELECT id FROM customers WHERE id > 50 ORDER BY id"


@pytest.fixture(scope="module")
def java():
    """One JVM, which compiles the source as it starts."""
    assert os.path.exists(JAR), "install libpostgresql-jdbc-java, or set INTERLOCK_JDBC_JAR"
    with program("java", "-XX:TieredStopAtLevel=1", "-cp", JAR, PROGRAMS / "JdbcClient.java") as step:
        yield step


@pytest.fixture
def compared(same_as_direct, java):
    return lambda proxy, step, properties="": same_as_direct(proxy, lambda dsn: java(step, dsn, properties))


@pytest.mark.parametrize("properties", ["targetServerType=primary", "readOnlyMode=always"])
def test_set_read_only_both_ways(either, compared, shop, properties):
    assert compared(either, "readOnly", properties) == ["[on]", "25006", "[off]", "1"]
    assert shop.run(NEW) == [(100,)]


def test_set_read_only_both_ways_in_autocommit(wrapping, compared):
    assert compared(wrapping, "readOnlyInAutocommit", "readOnlyMode=always") == ["[on]", "25006", "[off]", "1"]


@pytest.mark.parametrize("properties", ["", "reWriteBatchedInserts=true"], ids=["plain", "rewritten"])
def test_batches(either, compared, properties):
    assert compared(either, "batches", properties) == ["23505", "600", "[3, 1]"]


def test_autocommit_needs_wrap(proxy, wrapping, compared, shop, java):
    assert java("autocommit", proxy.dsn(shop)) == ["25P01"] * 3
    assert compared(wrapping, "autocommit") == ["1", "23505", "2"]
    assert shop.run(NEW) == [(100,), (103,), (104,)]


def test_writes_between_the_fetches_of_a_result(either, compared):
    assert compared(either, "fetchSize") == ["1"] * 20


@pytest.mark.parametrize("properties", ["prepareThreshold=5", "prepareThreshold=-1"])
def test_server_prepared_statements_outlive_deallocate_all(either, compared, properties):
    first, *_, prepared = compared(either, "serverPrepared", properties)
    assert first == "int4"
    assert prepared != "[0]"


@pytest.mark.parametrize("more", ["", "&cleanupSavepoints=true", "&preferQueryMode=simple"])
def test_autosave_keeps_the_transaction_after_an_error(either, compared, shop, more):
    assert compared(either, "autosave", f"autosave=always{more}") == ["1", "23505", "1", "42703"]
    assert shop.run(NEW) == [(100,), (101,)]


def test_savepoints(proxy, compared):
    assert compared(proxy, "savepoints") == ["1", "23505"]


def test_metadata(proxy, compared):
    seen = compared(proxy, "metadata")
    assert "orders_customer_fkey" in seen[3]
    assert seen[-1] == "8 true public"


def test_generated_keys_and_copy(either, compared):
    assert compared(either, "generatedKeys") == ["[1]", "[2, 3]", "1"]


@pytest.mark.parametrize("more", ["", "&autosave=always&prepareThreshold=1"], ids=["plain", "autosave"])
def test_a_hold_in_the_current_schema_commits_once_when_sent_again(request, either, shop, java, more):
    request.addfinalizer(partial(java, "close"))
    shop.run(SALES)
    assert java("mark", either.dsn(shop), f"currentSchema=sales{more}") == ["55000"]
    approve_big(either, shop, "sales.orders")
    assert java("mark") == [str(MARKED)]
    assert java("mark") == ["55000"]
    assert (times_committed(shop, "sales.orders"), times_committed(shop)) == (1, 0)
