import asyncio
import ssl
from contextlib import suppress

import httpx
import pytest
import uvloop
from starlette.responses import PlainTextResponse

from pginterlock.server import admin
from pginterlock.server.listener import address_of, bind
from pginterlock.server.loaded_config import load_config
from tests.server.support import certificate


async def app(scope, receive, send):
    if scope["type"] == "http":
        await PlainTextResponse(f"{scope['scheme']} {scope['client'][0]}")(scope, receive, send)


def test_another_machine_needs_https_and_cannot_claim_an_address(tmp_path, monkeypatch):
    tls = certificate(tmp_path)
    access = load_config(None, {"upstream": "host=127.0.0.1 port=1", "rules": (), "tls": tls}).access
    monkeypatch.setattr(admin, "peer_address", lambda _: "another machine")

    async def visit():
        listeners, port = bind("admin", "127.0.0.1:0"), admin.Admin(app, lambda: access, None)
        number, trust = address_of(listeners).port, ssl.create_default_context(cafile=tls["cert"])
        trust.check_hostname = False
        await port.start(listeners)
        async with httpx.AsyncClient(verify=trust, headers={"X-Forwarded-For": "elsewhere"}, timeout=30) as client:
            answers = [await client.get(f"{scheme}://127.0.0.1:{number}/") for scheme in ("http", "https")]
        await port.close()
        return [(answer.status_code, answer.text) for answer in answers]

    assert uvloop.run(visit()) == [(400, "This port needs https://\n"), (200, "https 127.0.0.1")]


@pytest.mark.parametrize("sent", [b"", b"GET / HT"])
def test_clients_that_never_finish_a_request_are_pushed_out(monkeypatch, sent):
    access = load_config(None, {"upstream": "host=127.0.0.1 port=1", "rules": ()}).access
    monkeypatch.setattr(admin, "MOST_CONNECTIONS", 3)
    monkeypatch.setattr(admin, "OPENING_SECONDS", 600)

    async def visit():
        listeners, port = bind("admin", "127.0.0.1:0"), admin.Admin(app, lambda: access, None)
        number, stalled = address_of(listeners).port, []
        await port.start(listeners)
        for _ in range(8):
            stalled.append(await asyncio.open_connection("127.0.0.1", number))
            stalled[-1][1].write(sent)
            await asyncio.sleep(0.01)
        with suppress(ConnectionResetError):
            assert await asyncio.wait_for(stalled[0][0].read(), 30) == b""
        async with httpx.AsyncClient(timeout=30) as client:
            answer = await client.get(f"http://127.0.0.1:{number}/")
        for _, writer in stalled:
            writer.close()
        await port.close()
        return answer.status_code

    assert uvloop.run(visit()) == 200


def test_an_idle_tls_connection_does_not_make_the_shutdown_an_error(tmp_path, caplog):
    tls = certificate(tmp_path)
    access = load_config(None, {"upstream": "host=127.0.0.1 port=1", "rules": (), "tls": tls}).access

    async def visit():
        listeners, port = bind("admin", "127.0.0.1:0"), admin.Admin(app, lambda: access, None)
        number, trust = address_of(listeners).port, ssl.create_default_context(cafile=tls["cert"])
        trust.check_hostname = False
        await port.start(listeners)
        with httpx.Client(verify=trust, timeout=30) as idle:
            await asyncio.to_thread(idle.get, f"https://127.0.0.1:{number}/")
            await port.close()

    uvloop.run(visit())
    assert [each.getMessage() for each in caplog.records if each.levelname == "ERROR"] == []
