"""Reaches Postgres, logs in, and cancels."""

import asyncio
import logging
import os
import ssl
from dataclasses import dataclass, replace

from pginterlock.sql.setting_values import milliseconds
from pginterlock.upstream.channel import Channel, Closed, is_local, keep_alive
from pginterlock.upstream.dsn import Dsn, Host
from pginterlock.wire import backend
from pginterlock.wire.auth import ClientLogin
from pginterlock.wire.framing import ProtocolError
from pginterlock.wire.frontend import Query
from pginterlock.wire.kinds import ERROR
from pginterlock.wire.startup import CancelRequest, SSLRequest, Startup

log = logging.getLogger(__name__)

CANCEL_SECONDS = 10
# Whether to ask for TLS on each attempt.
_ATTEMPTS = {"disable": (False,), "allow": (False, True), "prefer": (True, False)}
_FAILURES = (OSError, Closed, ProtocolError, UnicodeError)


class UpstreamError(Exception):
    """No backend could be made ready. `message` is for the agent. The cause, which may name hosts, is for the log."""

    def __init__(self, sqlstate: str, message: str, cause: str) -> None:
        super().__init__(cause)
        self.sqlstate = sqlstate
        self.message = message


@dataclass(frozen=True, slots=True)
class Dialled:
    """A backend that has been sent its start-up packet."""

    channel: Channel
    host: Host
    first: tuple[int, bytes]  # its answer

    @property
    def on_this_machine(self) -> bool:
        return bool(self.host.socket_path) or is_local((self.channel.transport.get_extra_info("peername") or [""])[0])

    def new_login(self, dsn: Dsn, parameters: dict[bytes, bytes], password: bytes | None) -> ClientLogin:
        certificate = self.channel.tls.getpeercert(binary_form=True) if self.channel.tls else None
        return ClientLogin(parameters, password, certificate, dsn.channel_binding)


async def dial(dsn: Dsn, parameters: dict[bytes, bytes]) -> Dialled:
    packet, causes, cause = Startup(tuple(parameters.items())).encode(), [], ""
    for host in dsn.hosts:
        try:
            async with asyncio.timeout(min(dsn.connect_timeout, 3600)):
                return await _dial(dsn, host, packet)
        except _FAILURES as error:
            cause = _cause(error)
            causes.append(f"{host}: {error or cause}" if isinstance(error, ssl.SSLError) else f"{host}: {cause}")
    advice = "Try again shortly, or tell the operator"
    raise UpstreamError("08006", f"cannot reach Postgres ({cause}). {advice}", "; ".join(causes))


async def _dial(dsn: Dsn, host: Host, packet: bytes) -> Dialled:
    attempts = (False,) if host.socket_path else _ATTEMPTS.get(dsn.sslmode, (True,))
    optional = False in attempts
    for number, secure in enumerate(attempts, 1):
        channel = await _connect(host)
        try:
            if secure and not await _secure(channel, dsn, host) and not optional:
                raise ProtocolError(f"it does not offer TLS, and sslmode is {dsn.sslmode}")
            channel.write(packet)
            kind, body = await channel.message()
            # pg_hba.conf may take only the other kind of connection.
            turned_away = kind == ERROR and b"\0C28000\0" in body and secure == bool(channel.tls)
            if not turned_away or number == len(attempts):
                return Dialled(channel, host, (kind, body))
        except BaseException as error:
            if not isinstance(error, ssl.SSLError) or number == len(attempts):
                channel.close()
                raise
        channel.close()
    raise AssertionError("the last attempt returns or raises")


async def _connect(host: Host) -> Channel:
    loop = asyncio.get_running_loop()
    if path := host.socket_path:
        return (await loop.create_unix_connection(Channel, path))[1]
    transport, channel = await loop.create_connection(Channel, host.address, host.port)
    keep_alive(transport.get_extra_info("socket"))
    return channel


async def _secure(channel: Channel, dsn: Dsn, host: Host) -> bool:
    channel.write(SSLRequest().encode())
    while not channel.framer:
        await channel.more()
    answer = channel.framer.rest()
    if answer not in (b"S", b"N"):
        raise ProtocolError("its answer to the request for TLS is not Postgres's")
    if answer == b"S":
        await channel.start_tls(dsn.context, host.name)
    return answer == b"S"


async def log_in(channel: Channel, login: ClientLogin, message: tuple[int, bytes]) -> None:
    """Answers `message`, and all that follows it up to ReadyForQuery."""
    while True:
        slow = login.is_slow(*message)
        channel.write(await asyncio.to_thread(login.receive, *message) if slow else login.receive(*message))
        if login.ready:
            return
        message = await channel.message()


async def lower_timeouts(channel: Channel, ceilings: dict[bytes, int]) -> None:
    """Leaves alone a timeout that the role, the database or the server has set below its ceiling."""
    values = await _query(channel, [b"SHOW " + name for name in ceilings])
    above = [
        b"SET %b = %d" % (name, ceiling)
        for (name, ceiling), value in zip(ceilings.items(), values, strict=True)
        if not 0 < (milliseconds(value.decode()) or 0) <= ceiling
    ]
    await _query(channel, above)


async def _query(channel: Channel, statements: list[bytes]) -> list[bytes]:
    """The first value of each row."""
    values: list[bytes] = []
    if statements:
        channel.write(Query(b";".join(statements)).encode())
        while not isinstance(message := backend.decode(*await channel.message()), backend.ReadyForQuery):
            if isinstance(message, backend.DataRow):
                values.append(message.values[0] or b"")
            elif isinstance(message, backend.ErrorResponse):
                cause = f"setting the timeouts failed with SQLSTATE {message.fields.get('C', b'').decode('latin-1')}"
                raise UpstreamError("08004", "the proxy could not set this agent's timeouts. Try again", cause)
    return values


class Canceller:
    """Asks the server that runs a backend to cancel its statement, and waits until the server has acted."""

    __slots__ = ("_dsn", "_host", "_key", "_secure")

    def __init__(self, dsn: Dsn, dialled: Dialled, key: backend.BackendKeyData | None) -> None:
        self._dsn, self._host, self._key = dsn, dialled.host, key
        self._secure = dialled.channel.tls is not None
        if not self._host.socket_path and (peer := dialled.channel.transport.get_extra_info("peername")):
            self._host = replace(self._host, address=peer[0])  # the name may lead to several servers

    async def __call__(self) -> None:
        if self._key is None:
            return
        try:
            async with asyncio.timeout(CANCEL_SECONDS):
                await self._send(CancelRequest(self._key.pid, self._key.secret))
        except _FAILURES as error:
            log.warning("a cancel request did not reach Postgres", extra={"cause": _cause(error)})

    async def _send(self, request: CancelRequest) -> None:
        channel = await _connect(self._host)
        try:
            if self._secure and not await _secure(channel, self._dsn, self._host):
                raise ProtocolError("it no longer offers TLS")
            channel.write(request.encode())
            while not channel.closed:
                channel.framer.rest()
                await channel.more()
        finally:
            channel.close()


def _cause(error: Exception) -> str:
    """Names no host: an agent reads this."""
    if isinstance(error, ssl.SSLError):
        return "its certificate was not accepted" if isinstance(error, ssl.SSLCertVerificationError) else "TLS failed"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, OSError):
        code = error.errno or 0
        return (os.strerror(code) if code > 0 else error.strerror or "no connection").lower()
    return str(error)
