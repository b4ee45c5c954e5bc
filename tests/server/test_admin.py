import ssl

import httpx
import uvloop
from starlette.responses import PlainTextResponse

from pginterlock.server import admin
from pginterlock.server.listener import address_of, bind
from pginterlock.server.plan import load_plan
from tests.server.support import certificate


def test_another_machine_needs_https_and_cannot_claim_an_address(tmp_path, monkeypatch):
    tls = certificate(tmp_path)
    access = load_plan(None, {"upstream": "host=127.0.0.1 port=1", "rules": (), "tls": tls}).access
    monkeypatch.setattr(admin, "peer_address", lambda _: "another machine")

    async def app(scope, receive, send):
        if scope["type"] == "http":
            await PlainTextResponse(f"{scope['scheme']} {scope['client'][0]}")(scope, receive, send)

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
