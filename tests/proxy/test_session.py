"""A GuardedSession on a real backend, in this process, with no client."""

import asyncio
import threading
from pathlib import Path

import pytest

from pginterlock.gates.call import Call, CallFailed
from pginterlock.gates.services import Meter, Services
from pginterlock.gates.session import GuardedSession
from pginterlock.gates.settings import Agent, Principal, Settings
from pginterlock.gates.transaction import Phase, Transaction
from pginterlock.policy.load import load_policy
from pginterlock.sql import redaction
from pginterlock.sql.statements import analyze
from pginterlock.upstream.backend import StateUnknown
from pginterlock.upstream.credentials import Credentials
from pginterlock.upstream.dsn import read_dsn
from pginterlock.upstream.payload import Payload, Result
from pginterlock.wire.frontend import query_message
from tests.support.desks import ONCALL, Site, soon

PAID = "SELECT count(*) FROM orders WHERE paid"


@pytest.fixture
async def services(tmp_path):
    site = Site(tmp_path / "state")
    tickets = await site.desk()
    parts = (tickets, await site.budget(), await site.retry_guard(), site.record)
    made = Services(Settings(hold_wait=30), load_policy(["default"]), Meter(), *parts)
    yield made
    made.close()
    await site.close()


@pytest.fixture
async def session(services, shop):
    async with Credentials(
        read_dsn(shop.dsn, Path.cwd()), shop.name, shop.name, shop.password.encode()
    ).connect() as backend:
        yield GuardedSession(services, Principal(shop.name, "cluster", shop.name), Agent(shop.name), backend)


async def run(session, sql):
    (statement,) = analyze(sql)
    await session.ready()
    call = Call(await session.plan(statement), sql, payload=Payload(query_message(sql.encode()), Result()))
    await session.execute(call)
    await session.finish(call)
    return call.rows


async def test_it_commits_and_records(session, services, shop):
    await run(session, "BEGIN")
    assert await run(session, "UPDATE orders SET paid = true WHERE id <= 3") == 3
    transaction = session.transaction
    assert (transaction.phase, shop.value(PAID)) == (Phase.EXPLICIT, 0)
    await session.commit()
    assert (transaction.phase, session.transaction, shop.value(PAID)) == (Phase.COMMITTED, None, 3)
    assert (transaction.changes, services.record.queued) == ({("public.orders", "update"): 3}, 1)


@pytest.fixture
def masked_on_the_loop(services, tmp_path, monkeypatch):
    """Marks `customers.org` as sensitive. Gives the length of each text that the event loop then parses to mask it."""
    (tmp_path / "rules.yaml").write_text("sensitive: [public.customers.org]")
    services.reload(load_policy([str(tmp_path / "rules.yaml")]))
    lengths, read, loop = [], redaction.Text, threading.get_ident()

    def noting(text):
        lengths.extend([len(text)] * (threading.get_ident() == loop))
        return read(text)

    monkeypatch.setattr(redaction, "Text", noting)
    return lengths


def insert_with_password(number):
    return f"INSERT INTO customers (id, name) VALUES ({number}, 'password={'x' * 1000}')"


async def test_a_long_transaction_is_masked_for_the_record_off_the_loop(
    masked_on_the_loop, session, services, shop, monkeypatch
):
    entries, intend = [], services.record.intend
    monkeypatch.setattr(services.record, "intend", lambda *given: entries.append(given[2]) or intend(*given))
    for first in (3000, 4000):  # the second could commit on a forecast
        await run(session, "BEGIN")
        for number in range(first, first + 10):
            await run(session, insert_with_password(number))
        await session.commit()
        shown = [statement["sql"] for statement in entries[-1]["statements"]]
        assert shown == [f"INSERT INTO customers (id, name) VALUES ({n}, '***')" for n in range(first, first + 10)]
    assert (masked_on_the_loop, shop.value("SELECT count(*) FROM customers WHERE id >= 3000")) == ([], 20)


async def test_little_text_near_a_secret_waits_to_be_sent_and_masked_at_once(masked_on_the_loop, session, shop):
    await run(session, "BEGIN")
    for number in range(3000, 3030):
        (statement,) = analyze(sql := insert_with_password(number))
        payload = Payload(query_message(sql.encode()), Result())
        payload.shares_packet = True
        await session.execute(Call(await session.plan(statement), sql, payload=payload))
    assert 20 <= len(session.transaction.transcript) < 30
    await session.commit()
    assert shop.value("SELECT count(*) FROM customers WHERE id >= 3000") == 30


async def test_its_commit_waits_for_an_approver(session, services, shop):
    await run(session, "BEGIN")
    for first in (1, 61):
        await run(session, f"UPDATE orders SET paid = true WHERE id BETWEEN {first} AND {first + 59}")
    committing = asyncio.create_task(session.commit())
    (ticket,) = await soon(lambda: services.tickets.of_agent(shop.name))
    assert (session.transaction.phase, shop.value(PAID)) == (Phase.MEASURING, 0)
    await services.tickets.approve(ticket.id, ONCALL)
    await committing
    assert shop.value(PAID) == 120


async def test_its_errors_say_which_call_failed(session, shop):
    with pytest.raises(CallFailed) as caught:
        await run(session, "UPDATE orders SET paid = true WHERE id = 1")
    assert (caught.value.error.sqlstate, caught.value.call.plan.facts.kind, shop.value(PAID)) == ("25P01", "update", 0)


async def test_a_copy_fails_for_want_of_data(session, shop):
    await run(session, "BEGIN")
    with pytest.raises(CallFailed, match="no client"):
        await run(session, "COPY orders FROM STDIN")
    await session.roll_back()
    assert await run(session, "SELECT FROM orders") == 2000


@pytest.mark.parametrize("phase", [Phase.COMMITTING, Phase.COMMITTED, Phase.IN_DOUBT])
@pytest.mark.parametrize("explicit", [False, True])
def test_no_transaction_commits_without_being_measured(phase, explicit):
    with pytest.raises(StateUnknown):
        Transaction(explicit, writable=True).move_to(phase)
