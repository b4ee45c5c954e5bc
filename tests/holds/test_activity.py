import asyncio
import time
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from pginterlock.holds import budget, retry_guard
from pginterlock.holds.retry_store import Filter
from pginterlock.radius.evidence import Step
from pginterlock.store import tables
from tests.support.desks import sqlite_only

BY_ORG = Filter("public.accounts", frozenset({"org"}), 3, "UPDATE accounts SET status = 'x' WHERE org = 'a'")
every_mode = pytest.mark.parametrize(
    ("location", "shared"), [("sqlite", False), ("sqlite", True), ("postgres", True)], indirect=["location"]
)


@pytest.fixture
def later(monkeypatch):
    """Moves the wall clock on."""

    def move(seconds):
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    return move


def armed(activity, table="public.accounts", agent="coder"):
    return activity.armed(agent, "shop", table)


@every_mode
async def test_the_budget_slides_and_survives_a_restart(site, shared, later):
    activity = await site.budget(shared)
    assert await activity.charge("coder", 100) == 100
    later(400)
    assert [await activity.charge("coder", 30), await activity.charge("other", 5)] == [130, 5]
    later(2)
    await activity.refund("coder", 10)
    await site.close()
    activity = await site.budget(shared)
    assert await activity.charge("coder", 0) == 120
    later(250)
    assert await activity.charge("coder", 1) == 21
    later(349.5)
    await activity.refund("coder", 1_000)
    assert await activity.charge("coder", 7) == 7


async def test_far_from_every_limit_a_process_draws_on_a_lease_that_others_count_whole(site, monkeypatch):
    monkeypatch.setattr(budget, "LEASE_SECONDS", 600)
    leasing, other = await site.budget(True, margin=lambda _, total: 10**9 - total), await site.budget(True)
    assert [await leasing.charge("coder", rows) for rows in (10, 5, 20)] == [10, 15, 35]
    await leasing.refund("coder", 5)
    assert await other.charge("coder", 0) == 10 + budget.LEASE_ROWS
    assert await leasing.charge("coder", 2000) == 2030
    assert await other.charge("coder", 0) == 2030 + budget.LEASE_ROWS
    await site.close()
    assert await (await site.budget(True)).charge("coder", 0) == 2030


async def test_charges_that_come_while_a_lease_is_asked_for_draw_on_it(site, monkeypatch):
    monkeypatch.setattr(budget, "LEASE_SECONDS", 600)
    leasing, other = await site.budget(True, margin=lambda *_: 10**9), await site.budget(True)
    first = asyncio.ensure_future(leasing.charge("coder", 10))
    for _ in range(2):  # until the store has been asked
        await asyncio.sleep(0)
    assert await asyncio.gather(first, leasing.charge("coder", 5), leasing.charge("coder", 1)) == [10, 15, 16]
    assert await other.charge("coder", 0) == 10 + budget.LEASE_ROWS


async def test_a_lease_is_given_back_when_it_lapses(site, monkeypatch):
    monkeypatch.setattr(budget, "LEASE_SECONDS", 0)
    leasing, other = await site.budget(True, margin=lambda *_: 10**9), await site.budget(True)
    await leasing.charge("coder", 10)
    await leasing.close()
    assert await other.charge("coder", 0) == 10


async def test_a_lease_ends_when_new_rules_bring_a_limit_near(site):
    limits = [10**9]
    leasing, other = await site.budget(True, margin=lambda _, total: limits[-1] - total), await site.budget(True)
    await leasing.charge("coder", 10)
    limits.append(1000)
    await other.charge("coder", 7)
    assert [await leasing.charge("coder", 1), await other.charge("coder", 0)] == [18, 18]


async def test_charges_from_two_processes_each_see_all_that_came_before(site):
    both = [await site.budget(shared=True) for _ in range(2)]
    totals = await asyncio.gather(*(activity.charge("coder", 10) for activity in both * 25))
    assert sorted(totals) == list(range(10, 501, 10))


@every_mode
async def test_a_failure_arms_every_table_written_lately_across_a_restart(site, shared, later):
    activity = await site.retry_guard(shared)
    activity.wrote("coder", "shop", Filter("public.stale", frozenset({"id"}), 1, ""))
    later(301)
    activity.wrote("coder", "shop", BY_ORG)
    activity.wrote("coder", "shop", Filter("public.accounts", None, 1, "INSERT"))
    activity.wrote("other", "shop", BY_ORG)
    assert await armed(activity) is None
    await activity.failed("coder", "shop", "INSERT INTO ledger", "22007: bad timestamp")
    activity.wrote("coder", "shop", Filter("public.after", frozenset({"id"}), 1, ""))

    for _ in ("running", "restarted"):
        assert await armed(activity) == BY_ORG
        assert [await armed(activity, "public.stale"), await armed(activity, "public.after")] == [None, None]
        assert await armed(activity, agent="other") is None
        assert await activity.failures("coder") == [Step("INSERT INTO ledger", error="22007: bad timestamp")]
        await site.close()
        activity = await site.retry_guard(shared)

    later(301)
    assert (await armed(activity), await activity.failures("coder")) == (None, [])
    later(600)
    await activity.prune()
    assert [await site.rows(select(table)) for table in (tables.filters, tables.armed, tables.failures)] == [[]] * 3


@every_mode
async def test_a_write_to_other_columns_does_not_hide_the_one_that_is_widened(site, shared):
    activity, first = await site.retry_guard(shared), BY_ORG._replace(sets=frozenset({"status"}))
    for write in (first, BY_ORG._replace(sets=frozenset({"note"}))):
        activity.wrote("coder", "shop", write)
    await activity.failed("coder", "shop", "INSERT", "failed")
    await site.close()
    activity = await site.retry_guard(shared)
    assert await activity.widens("coder", "shop", first._replace(columns=frozenset())) == first


async def test_a_failure_on_one_process_arms_another_by_the_time_it_is_reported(site):
    writer, failer, retrier = [await site.retry_guard(shared=True) for _ in range(3)]
    writer.wrote("coder", "shop", BY_ORG)
    await (await site.budget(True, writer)).charge("coder", 3)
    assert await armed(retrier) is None
    await failer.failed("coder", "shop", "INSERT", "failed")
    assert await armed(retrier) == BY_ORG


async def test_a_write_that_is_saved_only_after_the_failure_is_armed_too(site):
    failer = await site.retry_guard(shared=True)
    slow = retry_guard.RetryGuard(await site.store(shared=True))  # not started, so it saves only when told to
    slow.wrote("coder", "shop", BY_ORG)
    await failer.failed("coder", "shop", "INSERT", "failed")
    await slow.flush()
    assert await armed(failer) == BY_ORG


@sqlite_only
async def test_asking_whether_the_guard_is_armed_costs_one_query_a_lease(site, monkeypatch):
    monkeypatch.setattr(retry_guard, "LEASE", 60)
    activity = retry_guard.RetryGuard(await site.store(shared=True))
    reads, read = [], site.last.read
    monkeypatch.setattr(site.last, "read", lambda work: reads.append(work) or read(work))
    assert await asyncio.gather(*(armed(activity, f"public.t{n}") for n in range(500))) == [None] * 500
    assert len(reads) == 1


@every_mode
async def test_the_last_of_many_like_writes_is_the_one_that_is_kept(site, shared):
    activity = await site.retry_guard(shared)
    first, second, last = (BY_ORG._replace(rows=rows, sql=f"UPDATE {rows}") for rows in (1, 2, 3))
    for write in (first, second):
        activity.wrote("coder", "shop", write)
    await activity.failed("coder", "shop", "INSERT", "failed")
    assert await armed(activity) == second
    for write in (first, last, BY_ORG._replace(columns=None)):  # an INSERT leaves the filter in place
        activity.wrote("coder", "shop", write)
    await site.close()
    assert await armed(await site.retry_guard(shared)) == last


@sqlite_only
async def test_writes_that_keep_coming_never_wait_for_the_list_of_armed_tables(site, monkeypatch):
    monkeypatch.setattr(retry_guard, "LEASE", 60)
    activity, clock = await site.retry_guard(shared=True), time.monotonic
    assert await armed(activity) is None
    for passed in (50, 100):
        monkeypatch.setattr(
            retry_guard, "time", SimpleNamespace(time=time.time, monotonic=lambda n=passed: clock() + n)
        )
        assert not activity.may_widen("coder", "shop", BY_ORG)
        await activity._renewal
