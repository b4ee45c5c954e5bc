"""A client, its backend and what lies between them: the `Port` that the gates talk through."""

from collections.abc import Callable
from dataclasses import dataclass

from pginterlock.connection.asker import Asker, Batch
from pginterlock.connection.client import Client
from pginterlock.connection.copy import copy_in
from pginterlock.connection.environment import Environment
from pginterlock.connection.link import FLUSH_MESSAGE, SYNC_MESSAGE, Link, Reply, Request
from pginterlock.connection.login import Login
from pginterlock.connection.outcomes import ClientGone, Stopped
from pginterlock.connection.watch import Watch
from pginterlock.gates.guard import Guard
from pginterlock.radius.backend import Row
from pginterlock.wire import backend

_TERMINATE = ord("X")
_SYNC = ord("S")


@dataclass(slots=True)
class Outgoing:
    """The client's messages for one statement, each with what to note if the backend accepts it."""

    messages: list[tuple[bytes, Callable[[], None] | None]]
    simple: bool  # it ends in a Query or a FunctionCall, which bring their own ReadyForQuery
    only: bool = True  # no other statement shares its Query, or its batch up to Sync
    last: bool = True
    offset: int = 0  # characters before it in the client's Query

    def requests(self, reply: Reply, before: Batch | None, after: Batch | None, *, sync: bool = True) -> list[Request]:
        """For what `Line.deliver` sends."""
        requests = before.requests(sync=False) if before else []
        requests += [Request(message[0], reply, accepted) for message, accepted in self.messages]
        if after:
            requests += after.requests(sync=True)
        elif sync and not self.simple:
            requests.append(Request(_SYNC, reply))
        return requests


class Line(Asker):
    def __init__(self, login: Login, guard: Guard, on_gone: Callable[[], None]) -> None:
        self.client = Client(login.client, guard.settings.limits.statement_bytes, on_gone)
        self.link = Link(login.backend, self.client, self.client.wake)
        self.environment = Environment(login, self.client, backstop=not guard.settings.observe)
        self.client.on_writable = self.link.set_reading
        self.link.on_parameter = self.environment.on_parameter
        self.polling = False
        super().__init__(self.link, self.environment)

    @property
    def may_write(self) -> bool:
        return self.environment.may_write

    async def poll(self, sql: str) -> list[Row]:
        self.polling = True
        try:
            return await self.ask(sql)
        finally:
            self.polling = False

    def check_interrupt(self) -> None:
        self.check_cancelled()
        self.client.look_for_hangup()
        inbox = self.client.inbox
        if self.client.gone or (inbox and inbox[-1][0] == _TERMINATE):
            raise ClientGone

    def fields(self, severity: str, sqlstate: str, message: str, **more: str) -> dict[str, bytes]:
        named = {"S": severity, "V": severity, "C": sqlstate, "M": message, **more}
        return {code: self.environment.encode(text.replace("\0", " ")) for code, text in named.items()}

    def notice(self, message: str, *, warning: bool = False) -> None:
        fields = self.fields("WARNING", "01000", message) if warning else self.fields("NOTICE", "00000", message)
        self.client.send(backend.NoticeResponse(fields).encode())

    async def deliver(
        self,
        outgoing: Outgoing,
        watch: Watch,
        *,
        before: Batch | None = None,
        after: Batch | None = None,
        sync: bool = True,
    ) -> None:
        """Send the client's messages between the proxy's own, in one write, and wait for every answer.

        No Sync follows `before`, so if one of those fails the backend skips the client's messages.
        """
        data = [before.data if before else b"", *(message for message, _ in outgoing.messages)]
        if after:
            data.append(after.data + SYNC_MESSAGE)
        elif not outgoing.simple:
            data.append(SYNC_MESSAGE if sync else FLUSH_MESSAGE)
        self.link.send(
            b"".join(data), outgoing.requests(watch, before, after, sync=sync), synced=sync or outgoing.simple
        )
        await self.conclude(outgoing, watch, before, after)

    async def conclude(self, outgoing: Outgoing, watch: Watch, before: Batch | None, after: Batch | None) -> None:
        """The part of `deliver` that follows the sending."""
        link = self.link
        await link.drain()
        while link.copying:
            await copy_in(self.client, link, flush=not outgoing.simple)
            await link.drain()
        if watch.error:
            if after:
                self.forget()
            raise Stopped(watch.error)
        for batch in (before, after):
            if batch:
                batch.check()
