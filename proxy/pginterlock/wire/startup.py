"""A connection's first packet, which has a length but no kind."""

from dataclasses import dataclass

from pginterlock.wire.framing import ProtocolError, Reader, frame, string

PROTOCOL_3_0 = 3 << 16
LARGEST = 10_000  # Postgres's own limit for this packet
_CANCEL, _SSL, _GSS = ((1234 << 16) + code for code in (5678, 5679, 5680))


@dataclass(frozen=True, slots=True)
class Startup:
    parameters: tuple[tuple[bytes, bytes], ...]  # in the order sent: of two with one name, the later wins
    version: int = PROTOCOL_3_0

    def encode(self) -> bytes:
        pairs = b"".join(string(name) + string(value) for name, value in self.parameters)
        return frame(b"", self.version.to_bytes(4) + pairs + b"\0")


@dataclass(frozen=True, slots=True)
class CancelRequest:
    pid: int
    secret: bytes

    def encode(self) -> bytes:
        return frame(b"", _CANCEL.to_bytes(4) + self.pid.to_bytes(4) + self.secret)


@dataclass(frozen=True, slots=True)
class SSLRequest:
    def encode(self) -> bytes:
        return frame(b"", _SSL.to_bytes(4))


@dataclass(frozen=True, slots=True)
class GSSENCRequest:
    def encode(self) -> bytes:
        return frame(b"", _GSS.to_bytes(4))


Packet = Startup | CancelRequest | SSLRequest | GSSENCRequest


def decode(body: bytes) -> Packet:
    reader = Reader(body)
    code = reader.unsigned(4)
    packet: Packet
    if code == _SSL:
        packet = SSLRequest()
    elif code == _GSS:
        packet = GSSENCRequest()
    elif code == _CANCEL:
        packet = CancelRequest(reader.unsigned(4), reader.rest())
        if not 4 <= len(packet.secret) <= 256:
            raise ProtocolError("a cancel key must be 4 to 256 bytes long")
    elif code >> 16 == 3:
        packet = Startup(tuple((name, reader.string()) for name in iter(reader.string, b"")), code)
    else:
        raise ProtocolError(f"unsupported frontend protocol {code >> 16}.{code & 0xFFFF}: version 3 is needed")
    reader.finish()
    return packet
