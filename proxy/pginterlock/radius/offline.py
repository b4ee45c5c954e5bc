"""A Queries over a psycopg connection, for commands that judge statements without a proxy."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import psycopg
from psycopg import pq
from psycopg.pq.abc import PGresult

from pginterlock.radius.backend import NO_VALUES, Answer, BackendError, Bound, ProbeError, Queries, Row


class DirectBackend(Queries):
    """Goes through libpq, which takes parameters as a client sent them. Opens no transaction that outlasts a call."""

    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self._connection = connection
        self._libpq = connection.pgconn

    @property
    def codec(self) -> str:
        return self._connection.info.encoding

    async def ask(self, sql: str, *arguments: str | None) -> list[Row]:
        values = [None if argument is None else self._encode(argument) for argument in arguments]
        self._libpq.send_query_params(self._encode(sql), values)
        return self._answer(await self._result(BackendError)).rows

    async def probe(self, sql: str, bound: Bound = NO_VALUES, *, timeout: float) -> Answer:
        types = (bound.types + (0,) * len(bound.values))[: len(bound.values)]
        async with self._read_only(timeout):
            self._libpq.send_query_params(self._encode(sql), bound.values, types, bound.formats or None)
            return self._answer(await self._result(ProbeError))

    async def parameter_types(self, sql: str, bound: Bound, *, timeout: float) -> tuple[int, ...]:
        async with self._read_only(timeout):
            self._libpq.send_prepare(b"", self._encode(sql), bound.types)
            await self._result(ProbeError)
            self._libpq.send_describe_prepared(b"")
            described = await self._result(ProbeError)
            return tuple(described.param_type(index) for index in range(described.nparams))

    @asynccontextmanager
    async def _read_only(self, timeout: float) -> AsyncIterator[None]:
        if self._libpq.transaction_status == pq.TransactionStatus.IDLE:
            begin, end = "BEGIN", "ROLLBACK"
        else:
            begin, end = "SAVEPOINT interlock_probe", "ROLLBACK TO interlock_probe; RELEASE interlock_probe"
        milliseconds = max(1, round(timeout * 1000))
        await self._run(
            f"{begin}; SET LOCAL transaction_read_only = on; SET LOCAL jit = off; "
            f"SET LOCAL statement_timeout = {milliseconds}"
        )
        try:
            yield
        finally:
            # A cancelled caller leaves its query running, and can only close the connection.
            if self._libpq.transaction_status in (pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR):
                await self._roll_back(end)

    async def _roll_back(self, sql: str) -> None:
        try:
            await self._run(sql)
        except BackendError as error:
            # The probe's timeout is still in force, and a very short one can strike the rollback itself.
            if error.sqlstate != "57014":
                raise
            await self._run(sql)

    async def _run(self, sql: str) -> None:
        self._libpq.send_query(self._encode(sql))
        await self._result(BackendError)

    async def _result(self, failure: type[BackendError]) -> PGresult:
        loop = asyncio.get_running_loop()
        while self._libpq.flush():
            await self._ready(loop.add_writer, loop.remove_writer)
        results = []
        while True:
            while self._libpq.is_busy():
                await self._ready(loop.add_reader, loop.remove_reader)
                self._libpq.consume_input()
            if (result := self._libpq.get_result()) is None:
                break
            results.append(result)
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                fields = {chr(code): self._decode(result.error_field(code)) for code in pq.DiagnosticField}
                raise failure({letter: text for letter, text in fields.items() if text is not None})
        return results[-1]

    async def _ready(self, watch: Callable[[int, Callable[[], None]], None], unwatch: Callable[[int], bool]) -> None:
        ready, socket = asyncio.Event(), self._libpq.socket
        watch(socket, ready.set)
        try:
            await ready.wait()
        finally:
            unwatch(socket)

    def _answer(self, result: PGresult) -> Answer:
        fields = range(result.nfields)
        return Answer(
            tuple(self._decode(result.fname(field)) or "" for field in fields),
            [tuple(self._decode(result.get_value(row, field)) for field in fields) for row in range(result.ntuples)],
        )

    def _encode(self, text: str) -> bytes:
        return text.encode(self.codec, "replace")

    def _decode(self, data: bytes | None) -> str | None:
        return None if data is None else bytes(data).decode(self.codec, "replace")
