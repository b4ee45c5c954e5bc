"""The admin port: uvicorn on the proxy's own loop, with the same certificate and the same rule about plaintext."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from pginterlock.connection.handshake.access import Access
from pginterlock.server.listener import Acceptor, peer_address
from pginterlock.upstream.channel import is_local, opens_with_tls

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
        self._opening: dict[asyncio.Task[None], None] = {}  # oldest first
        self._opened: WeakKeyDictionary[Any, None] = WeakKeyDictionary()  # uvicorn's protocols, oldest first
        self._server = _Server(
            uvicorn.Config(
                wrapped,
                log_config=None,
                access_log=False,
                server_header=False,
                ws="none",
                # By default uvicorn believes X-Forwarded-For from loopback, which is where an agent often runs.
                proxy_headers="FORWARDED_ALLOW_IPS" in os.environ,
                limit_concurrency=2 * MOST_CONNECTIONS,  # requests can outlive their connections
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
        while not (await asyncio.wait([self._serving], timeout=0.25))[0]:
            # Closing TLS waits for the peer's goodbye, which an idle client never sends.
            for protocol in list(self._server.server_state.connections):
                if protocol.transport.is_closing():
                    protocol.transport.abort()
        await self._serving

    def _take(self, connection: socket.socket) -> None:
        # Turning the newest away would let clients that never finish a request shut out approvers and health checks.
        if len(self._opening) >= MOST_CONNECTIONS:
            oldest = next(iter(self._opening))
            del self._opening[oldest]
            oldest.cancel()
        task = asyncio.create_task(self._open(connection))
        self._opening[task] = None
        task.add_done_callback(lambda _: self._opening.pop(task, None))

    def _make_room(self) -> None:
        """uvicorn waits for ever for the rest of a request, and keeps any number of connections meanwhile."""
        connections = self._server.server_state.connections
        if len(connections) > MOST_CONNECTIONS:
            still_open = [protocol for protocol in self._opened if protocol in connections]
            for protocol in still_open[:-MOST_CONNECTIONS]:
                protocol.transport.abort()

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
                self._make_room()

    def _protocol(self) -> asyncio.Protocol:
        server = self._server
        arguments = {"config": server.config, "server_state": server.server_state, "app_state": server.lifespan.state}
        protocol = server.config.http_protocol_class(**arguments)
        self._opened[protocol] = None
        return protocol
