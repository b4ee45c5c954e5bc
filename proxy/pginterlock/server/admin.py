"""The admin port: uvicorn on the proxy's own loop, with the same certificate and the same rule about plaintext."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from pginterlock.connection.handshake.access import Access
from pginterlock.connection.handshake.channel import opens_with_tls
from pginterlock.server.listener import Acceptor, peer_address
from pginterlock.server.plan import is_local

MOST_CONNECTIONS = 1000
OPENING_SECONDS = 10
_USE_TLS = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 25\r\n\r\nThis port needs https://\n"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the worker's: this port must outlast the drain


class Admin:
    """`before_metrics` runs ahead of each scrape, since asking other workers for their numbers takes a wait."""

    def __init__(self, app: ASGIApp, access: Callable[[], Access], before_metrics: Callable[[], Awaitable[None]]):
        async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
            if scope.get("path") == "/metrics":
                await before_metrics()
            await app(scope, receive, send)

        self._access = access
        self._opening: set[asyncio.Task[None]] = set()
        self._server = _Server(
            uvicorn.Config(
                wrapped,
                log_config=None,
                access_log=False,
                server_header=False,
                ws="none",
                # By default uvicorn believes X-Forwarded-For from loopback, which is where an agent often runs.
                proxy_headers="FORWARDED_ALLOW_IPS" in os.environ,
                limit_concurrency=MOST_CONNECTIONS,
                timeout_graceful_shutdown=1,
            )
        )

    async def start(self, listeners: list[socket.socket]) -> None:
        self._serving = asyncio.create_task(self._server.serve(sockets=[]))
        while not self._server.started:
            if (await asyncio.wait([self._serving], timeout=0.002))[0]:
                raise RuntimeError("the admin port did not start") from self._serving.exception()
        self._acceptor = Acceptor(listeners, self._take)

    async def close(self) -> None:
        self._acceptor.close()
        self._server.should_exit = True
        await self._serving

    def _take(self, connection: socket.socket) -> None:
        if len(self._opening) >= MOST_CONNECTIONS:
            connection.close()
            return
        task = asyncio.create_task(self._open(connection))
        self._opening.add(task)
        task.add_done_callback(self._opening.discard)

    async def _open(self, connection: socket.socket) -> None:
        access, loop = self._access(), asyncio.get_running_loop()
        with suppress(OSError):
            async with asyncio.timeout(OPENING_SECONDS):
                try:
                    secure = await opens_with_tls(connection)
                    if not (secure or access.allow_plaintext or is_local(peer_address(connection))):
                        connection.recv(65_536)  # closing with unread bytes would reset the connection
                        connection.send(_USE_TLS)
                        raise ConnectionRefusedError
                except BaseException:
                    connection.close()
                    raise
                context = access.certificate.context if secure and access.certificate else None
                await loop.connect_accepted_socket(self._protocol, connection, ssl=context)

    def _protocol(self) -> asyncio.Protocol:
        server = self._server
        arguments = {"config": server.config, "server_state": server.server_state, "app_state": server.lifespan.state}
        return server.config.http_protocol_class(**arguments)
