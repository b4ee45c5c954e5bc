"""A worker's view of the others. One process has none, and keeps the limits itself."""

import asyncio
import itertools
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import orjson

from pginterlock.server.limits import LoginLimits

Answer = Callable[..., Awaitable[Any]]


class Peers:
    """`call` and `tell` name a method of the LoginLimits. `everyone` runs one of `answers` in every worker."""

    def __init__(self) -> None:
        self.answers: dict[str, Answer] = {}

    async def call(self, method: str, *arguments: object) -> Any:
        raise NotImplementedError

    def tell(self, method: str, *arguments: object) -> None:
        raise NotImplementedError

    async def everyone(self, question: str, *arguments: object) -> list[Any]:
        raise NotImplementedError

    async def seat(self, agent: str, limit: int | None) -> str | None:
        full: str | None = await self.call("seat", agent, limit)
        return full

    async def turn(self, address: str, name: str) -> float | None:
        wait: float | None = await self.call("turn", address, name)
        return wait

    def charge(self, address: str, name: str, failures: int) -> None:
        self.tell("charge", address, name, failures)


class Alone(Peers):
    def __init__(self, limits: LoginLimits) -> None:
        super().__init__()
        self._limits = limits

    async def call(self, method: str, *arguments: object) -> Any:
        return getattr(self._limits, method)(*arguments)

    def tell(self, method: str, *arguments: object) -> None:
        getattr(self._limits, method)(*arguments)

    async def everyone(self, question: str, *arguments: object) -> list[Any]:
        return [await self.answers[question](*arguments)]


class Supervised(Peers):
    """Each line to or from the supervisor is a JSON array: a method, a request's number or null, and arguments."""

    def __init__(self, control: socket.socket) -> None:
        super().__init__()
        self._control = control
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def connect(self) -> None:
        self._reader, self._writer = await asyncio.open_unix_connection(sock=self._control, limit=2**28)

    async def listen(self) -> None:
        """Returns when the supervisor is gone."""
        while (line := await self._reader.readline()).endswith(b"\n"):
            method, number, arguments = orjson.loads(line)
            if method != "reply":
                task = asyncio.create_task(self._answer(method, number, arguments))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            elif not (future := self._calls.pop(number)).done():
                future.set_result(arguments[0])

    async def call(self, method: str, *arguments: object) -> Any:
        number = next(self._numbers)
        future = self._calls[number] = asyncio.get_running_loop().create_future()
        self._send(method, number, arguments)
        return await future

    def tell(self, method: str, *arguments: object) -> None:
        self._send(method, None, arguments)

    async def everyone(self, question: str, *arguments: object) -> list[Any]:
        return list(await self.call("everyone", question, *arguments))

    async def _answer(self, question: str, number: int, arguments: list[object]) -> None:
        answer = None
        try:
            answer = await self.answers[question](*arguments)
        finally:
            self._send("reply", number, (answer,))

    def _send(self, method: str, number: int | None, arguments: tuple[object, ...]) -> None:
        if not self._writer.is_closing():
            self._writer.write(orjson.dumps((method, number, arguments), option=orjson.OPT_APPEND_NEWLINE))
