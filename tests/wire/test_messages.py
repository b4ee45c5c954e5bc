import random
import typing
from contextlib import suppress

import pytest

from pginterlock.wire import backend as b
from pginterlock.wire import frontend as f
from pginterlock.wire import startup, trace
from pginterlock.wire.framing import Framer, MessageTooLarge, ProtocolError

FRONTEND = [
    f.Query(b"SELECT 'secret \xff'"),
    f.Parse(b"s", b"SELECT 'secret', $1", (23, 2**32 - 1)),
    f.Bind(b"p", b"s", (0, 1), (b"secret", None, b""), (1,)),
    f.Describe(f.STATEMENT, b"s"),
    f.Execute(b"", -1),
    f.Close(f.PORTAL, b""),
    f.Flush(),
    f.Sync(),
    f.Terminate(),
    f.CopyData(b"secret\0\n"),
    f.CopyDone(),
    f.CopyFail(b"secret"),
    f.FunctionCall(2**31 + 5, (1,), (b"secret",), 1),
]
BACKEND = [
    b.Authentication(11, b"secret"),
    b.BackendKeyData(77, b"secret"),
    b.NegotiateProtocolVersion(startup.PROTOCOL_3_0, (b"_pq_.a",)),
    b.ErrorResponse({"S": b"ERROR", "C": b"23505", "M": b"secret"}),
    b.NoticeResponse({"C": b"00000", "M": b"secret"}),
    b.ParameterStatus(b"application_name", b"secret"),
    b.ReadyForQuery(b"T"),
    b.RowDescription((b.Field(b"secret", 2**31 + 1, -1, 25, -1, -1, 1),)),
    b.DataRow((b"secret", None, b"")),
    b.CommandComplete(b"UPDATE 3"),
    b.ParameterDescription((23,)),
    b.NotificationResponse(77, b"channel", b"secret"),
    b.FunctionCallResponse(b"secret"),
    b.CopyInResponse(0, (0, 0)),
    b.CopyOutResponse(1, (1,)),
    b.CopyBothResponse(0, ()),
    b.CopyData(b"secret"),
    b.CopyDone(),
    b.ParseComplete(),
    b.BindComplete(),
    b.CloseComplete(),
    b.NoData(),
    b.PortalSuspended(),
    b.EmptyQueryResponse(),
]
PACKETS = [
    startup.Startup(((b"user", b"u"), (b"options", b""), (b"user", b"v")), startup.PROTOCOL_3_0 + 2),
    startup.CancelRequest(2**32 - 1, b"k" * 32),
    startup.SSLRequest(),
    startup.GSSENCRequest(),
]
SIDES = pytest.mark.parametrize(("side", "messages"), [(f, FRONTEND), (b, BACKEND)], ids=["frontend", "backend"])


def decoded(side, pieces):
    framer, messages = Framer(), []
    for piece in pieces:
        framer.feed(piece)
        messages += [side.decode(*found) for found in iter(framer.next, None)]
    assert framer.rest() == b""
    return messages


@SIDES
def test_every_message_survives_every_split(side, messages):
    assert {type(message) for message in messages} == set(typing.get_args(side.Message))
    stream = b"".join(message.encode() for message in messages)
    for cut in range(len(stream)):
        assert decoded(side, [stream[:cut], stream[cut:]]) == messages
    assert decoded(side, [bytes([byte]) for byte in stream]) == messages


@pytest.mark.parametrize("packet", PACKETS)
def test_a_first_packet_is_whole_only_at_its_last_byte(packet):
    framer = Framer(startup.LARGEST)
    for byte in packet.encode():
        assert framer.next_startup() is None
        framer.feed(bytes([byte]))
    assert startup.decode(framer.next_startup()) == packet


def test_the_bytes_are_those_of_the_protocol():
    assert f.Bind(b"", b"s", (1,), (b"x", None)).encode() == bytes.fromhex(
        "42 00000018 00 7300 00010001 0002 0000000178 ffffffff 0000"
    )
    assert startup.SSLRequest().encode() == bytes.fromhex("00000008 04d2162f")


def test_a_bind_takes_as_many_values_as_postgres_does():
    bind = f.Bind(b"", b"", (), (b"1",) * 65_535)
    assert decoded(f, [bind.encode()]) == [bind]


@pytest.mark.parametrize(
    ("length", "error"), [(3, ProtocolError), (105, MessageTooLarge), (2**32 - 1, MessageTooLarge)]
)
def test_a_bad_length_is_refused_before_the_body_arrives(length, error):
    framer = Framer(limit=100)
    framer.feed(b"Q" + length.to_bytes(4))
    with pytest.raises(error):
        framer.next()


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (b"Q", b"SELECT 1"),
        (b"Q", b"SELECT 1\0DELETE FROM t\0"),
        (b"S", b"\0"),
        (b"D", b"Xname\0"),
        (b"B", b"\0\0\0\0\0\1\xff\xff\xff\xfe\0\0"),
        (b"B", b"\0\0\0\0\0\1\x7f\xff\xff\xff\0\0"),
        (b"P", b"\0\0\xff\xff"),
        (b"?", b""),
    ],
)
def test_a_malformed_body_is_refused(kind, body):
    with pytest.raises(ProtocolError):
        f.decode(kind[0], body)


def test_a_zero_byte_cannot_end_a_string_early():
    with pytest.raises(ValueError, match="zero byte"):
        f.Query(b"SELECT 1\0").encode()


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(data))
        data[at : at + rng.choice([0, 1, 1, 4])] = rng.choice([b"", b"\0", b"\xff" * 4, rng.randbytes(1)])
    return bytes(data)


@SIDES
def test_a_damaged_message_is_refused_or_read_without_loss(side, messages):
    rng, accepted = random.Random(1), 0
    for _ in range(15_000):
        kind, body = rng.choice(messages).encode()[0], mutate(rng, rng.choice(messages).encode()[5:])
        assert trace.describe("frontend" if side is f else "backend", kind, body).isprintable()
        with suppress(ProtocolError):
            message = side.decode(kind, body)
            accepted += 1
            assert kind in b"EN" or message.encode()[5:] == body  # an error may repeat a field
    assert accepted > 500


def test_a_damaged_first_packet_is_refused_or_read_without_loss():
    rng, accepted = random.Random(2), 0
    for _ in range(10_000):
        framer = Framer(startup.LARGEST)
        framer.feed(data := mutate(rng, rng.choice(PACKETS).encode()))
        with suppress(ProtocolError):
            if (body := framer.next_startup()) is not None:
                assert startup.decode(body).encode() + framer.rest() == data
                accepted += 1
    assert accepted > 500


@SIDES
def test_a_trace_names_the_message_and_shows_no_sql_or_value(side, messages):
    for message in messages:
        data = message.encode()
        line = trace.describe("frontend" if side is f else "backend", data[0], data[5:])
        assert line.startswith(type(message).__name__)
        assert "secret" not in line
