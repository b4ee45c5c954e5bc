"""node-postgres. The steps are in programs/node_client.js."""

from functools import partial

import pytest

from tests.drivers.support import MARKED, PROGRAMS, approve_big, program, times_committed


@pytest.fixture(scope="module")
def node():
    assert (PROGRAMS.parent / "node_modules" / "pg").is_dir(), "run `npm install` in tests/drivers"
    with program("node", PROGRAMS / "node_client.js") as step:
        yield step


def test_reads_of_every_form(either, same_as_direct, node):
    *_, unknown, division = same_as_direct(either, partial(node, "reads"))
    assert (unknown["code"], division["code"]) == ("42703", "22012")


def test_transactions_from_a_pool(either, same_as_direct, shop, node):
    assert same_as_direct(either, partial(node, "transactions"))[2]["code"] == "23505"
    assert shop.value("SELECT count(*) FROM customers") == 55


def test_autocommit_needs_wrap(proxy, wrapping, same_as_direct, shop, node):
    assert [answer["code"] for answer in node("autocommit", proxy.dsn(shop))] == ["25P01"] * 4
    same_as_direct(wrapping, partial(node, "autocommit"))
    assert shop.run("SELECT id FROM customers WHERE id > 50 ORDER BY 1") == [(100,), (102,)]


def test_a_hold_commits_once_when_sent_again(request, either, shop, node):
    request.addfinalizer(partial(node, "close"))
    outcome, backend = node("mark", either.dsn(shop))
    assert outcome == "55000"
    approve_big(either, shop)
    assert node("mark") == [MARKED, backend]
    assert node("mark") == ["55000", backend]
    assert times_committed(shop) == 1
