"""A client's first packets: encryption is settled, and it says what it wants."""

import asyncio
import socket
import ssl
from dataclasses import dataclass

from pginterlock.upstream.channel import LARGEST, Channel, opens_with_tls
from pginterlock.wire import startup
from pginterlock.wire.framing import ProtocolError


@dataclass(frozen=True, slots=True)
class Certificate:
    context: ssl.SSLContext
    end_point: bytes | None  # for SCRAM's channel binding


async def attach(connection: socket.socket, certificate: Certificate | None) -> Channel:
    """Takes over the socket. A client may begin with TLS itself (`sslnegotiation=direct`)."""
    try:
        context = certificate.context if certificate and await opens_with_tls(connection) else None
    except BaseException:
        connection.close()
        raise
    client = Channel()  # with TLS, uvloop returns its own protocol in place of this one
    await asyncio.get_running_loop().connect_accepted_socket(lambda: client, connection, ssl=context)
    return client


async def read_request(client: Channel, certificate: Certificate | None) -> startup.Startup | startup.CancelRequest:
    if client.tls and client.tls.selected_alpn_protocol() != "postgresql":
        raise ProtocolError('a direct TLS connection must name the ALPN protocol "postgresql"')
    answered: set[startup.Packet] = set()
    client.framer.limit = startup.LARGEST
    while True:
        while (body := client.framer.next_startup()) is None:
            await client.more()
        packet = startup.decode(body)
        if isinstance(packet, startup.Startup | startup.CancelRequest):
            client.framer.limit = LARGEST
            return packet
        if client.tls or packet in answered:
            raise ProtocolError("encryption was requested twice")
        answered.add(packet)
        if certificate and isinstance(packet, startup.SSLRequest):
            if not client.framer:  # otherwise start_tls refuses, and the client can still read why
                client.write(b"S")
            await client.start_tls(certificate.context)
        else:
            client.write(b"N")
