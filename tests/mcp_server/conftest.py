import json
from contextlib import asynccontextmanager

import pytest
from mcp import Client

from pginterlock.cli.mcp import assemble
from pginterlock.mcp.output import Limits
from tests.support.agent import SHOP


class Tools:
    def __init__(self, client):
        self.client = client

    async def call(self, name, **arguments):
        result = await self.client.call_tool(name, arguments)
        assert not result.is_error, result.content[0].text
        self.size = len(result.content[0].text.encode())
        return json.loads(result.content[0].text)

    async def error(self, name, **arguments):
        result = await self.client.call_tool(name, arguments)
        assert result.is_error, result.content[0].text
        return result.content[0].text


@pytest.fixture
def shop(db):
    db.run(SHOP)
    return db


@pytest.fixture
def serve(proxy, shop, tmp_path):
    """The SDK's client on a server in this process, which goes through the proxy unless given a DSN."""

    @asynccontextmanager
    async def start(dsn=None, logs=(), **limits):
        async with Client(assemble(dsn or proxy.dsn(shop), tmp_path / "triage", Limits(**limits), logs=logs)) as client:
            yield Tools(client)

    return start
