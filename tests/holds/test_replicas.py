import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psycopg

from pginterlock.holds import waiting
from pginterlock.holds.errors import Conflict
from pginterlock.holds.ticket import Binding
from tests.support.desks import ONCALL, SECOND, draft, postgres_only, soon

REPLICA = """
import asyncio, sys
from pginterlock.holds import waiting
from tests.support.desks import Site, draft

async def main():
    waiting.HEARTBEAT, waiting.STALE_AFTER = 0.05, 0.5
    desk = await Site(sys.argv[1]).desk(shared=True)
    tickets = [await desk.open(draft(str(number))) for number in range(20)]
    async with desk.waiting(await desk.open(draft("awaited"))):
        print("ready", flush=True)
        await asyncio.to_thread(input)
        print(*[ticket.id for ticket in tickets if await desk.spend(ticket)], flush=True)
        await asyncio.sleep(600)

asyncio.run(main())
"""


@asynccontextmanager
async def replica(location):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", REPLICA, location, **pipes)
    try:
        assert await process.stdout.readline() == b"ready\n"
        yield process
    finally:
        process.kill()
        await process.wait()


async def test_two_processes_spend_each_approval_once_and_a_killed_one_loses_no_ticket(site):
    desk = await site.desk(shared=True)

    async def is_awaited():
        return (await desk.get(awaited.id)).waiting

    async def is_not_awaited():
        return not await is_awaited()

    async with replica(site.location) as other:
        awaited = await desk.find(Binding("awaited"))
        await soon(is_awaited)
        tickets = [await desk.approve((await desk.find(Binding(str(n)))).id, ONCALL) for n in range(20)]
        other.stdin.write(b"\n")
        mine = [ticket.id for ticket in tickets if await desk.spend(ticket)]
        theirs = (await other.stdout.readline()).decode().split()
    assert sorted(mine + theirs) == sorted(ticket.id for ticket in tickets)
    await soon(is_not_awaited)
    assert (await desk.get(awaited.id)).state == "pending"
    assert {(await desk.get(ticket.id)).state for ticket in tickets} == {"spent"}


async def test_races_leave_one_ticket_one_decision_and_one_spender(site):
    desks = [await site.desk(shared=True) for _ in range(3)]
    for key in "abcde":
        opened = await asyncio.gather(*(desk.open(draft(key)) for desk in desks))
        (ticket_id,) = {ticket.id for ticket in opened}
        deciding = (desk.approve(ticket_id, by) for desk, by in zip(desks, (ONCALL, SECOND), strict=False))
        decided = await asyncio.gather(*deciding, return_exceptions=True)
        assert sorted(isinstance(each, Conflict) for each in decided) == [False, True]
        assert sorted(await asyncio.gather(*(desk.spend(opened[0]) for desk in desks))) == [False, False, True]


async def test_a_waiter_is_woken_by_a_decision_elsewhere_and_not_by_the_slow_poll(site, monkeypatch):
    monkeypatch.setattr(waiting, "POLL", 600)
    here, there = await site.desk(shared=True), await site.desk(shared=True)
    ticket = await here.open(draft())
    async with here.waiting(ticket) as waiter:
        assert await waiter.decision(0.1) is None
        assert (await here.get(ticket.id)).waiting
        await there.reject(ticket.id, ONCALL, "Not today.")
        assert (await waiter.decision(15)).reason == "Not today."
    async with here.waiting(ticket) as late:
        assert (await late.decision(15)).state == "rejected"


@postgres_only
async def test_a_waiter_hears_a_decision_made_while_its_connections_were_cut(site, monkeypatch):
    monkeypatch.setattr(waiting, "POLL", 600)
    site.location += "&application_name=cut-me"
    here, there = await site.desk(), await site.desk()
    ticket = await here.open(draft())
    async with here.waiting(ticket) as waiter:
        with psycopg.connect(site.location, autocommit=True, application_name="knife") as admin:
            mine = "FROM pg_stat_activity WHERE application_name = 'cut-me' AND query LIKE 'LISTEN%'"
            await soon(lambda: admin.execute(f"SELECT count(*) = 2 {mine}").fetchone()[0])
            assert await waiter.decision(0.1) is None
            admin.execute(f"SELECT pg_terminate_backend(pid, 5000) {mine}")
        await there.approve(ticket.id, ONCALL)
        assert (await waiter.decision(15)).state == "approved"
