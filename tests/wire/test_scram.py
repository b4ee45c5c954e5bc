import random
import socket
from contextlib import suppress

import psycopg
import pytest
import scramp

from pginterlock.wire import auth, scram
from pginterlock.wire.backend import Authentication
from pginterlock.wire.framing import Framer, ProtocolError

SALT = b"0123456789abcdef"
VERIFIER = scram.Verifier.of(b"right", SALT)
KEYS = scram.Keys.derive(b"right", SALT, 4096)


def log_in(db, password):
    """Returns the login, and whether it had to derive keys."""
    login, framer, slow = auth.ClientLogin({b"user": db.name.encode()}, password), Framer(), False
    with socket.create_connection(("127.0.0.1", db.cluster.port)) as connection:
        connection.sendall(login.start())
        while not login.ready:
            framer.feed(data := connection.recv(1))
            assert data
            if message := framer.next():
                slow |= login.is_slow(*message)
                connection.sendall(login.receive(*message))
    return login, slow


def test_keys_are_derived_once_and_only_right_ones_are_kept(db):
    login, slow = log_in(db, db.password.encode())
    assert slow
    assert login.parameters["session_authorization"] == db.name.encode()
    assert login.key.pid > 0
    assert not log_in(db, db.password.encode())[1]
    with pytest.raises(auth.LoginError) as refused:
        log_in(db, b"wrong")
    assert refused.value.response.fields["C"] == b"28P01"


@pytest.mark.parametrize("password", ["I\u00adX\u2168 \u00a0é", "tab\tand é", "\u00ad", "é\U0001f600"])
def test_a_password_is_prepared_as_postgres_prepares_it(db, password):
    db.admin(f"ALTER ROLE {db.name} PASSWORD '{password}'")
    assert log_in(db, password.encode())[0].ready


def test_odd_passwords_give_the_keys_that_libpq_derives(db):
    # Spaces, invisible marks, compatibility forms, both directions, and what Unicode added or corrected after 3.2.
    alphabet = "a1\x07\xa0\xad\u0301\u0340\u05d0\u1d2c\u200b\u2100\u2135\u2168\u3250\ufb1d\ufe70\U0001f130\U0002f868"
    seeded = random.Random(4)
    with psycopg.connect(db.dsn) as connection:
        for text in [*alphabet, *("".join(seeded.choices(alphabet, k=seeded.randint(2, 3))) for _ in range(60))]:
            theirs = scram.Verifier.parse(connection.pgconn.encrypt_password(text.encode(), b"a", b"scram-sha-256"))
            assert scram.Verifier.of(text.encode(), theirs.salt, theirs.iterations) == theirs, ascii(text)


def test_postgres_stores_the_verifier_that_we_would(db):
    stored = scram.Verifier.parse(
        db.admin("SELECT rolpassword FROM pg_authid WHERE rolname = %s", [db.name])[0][0].encode()
    )
    assert stored == scram.Verifier.of(db.password.encode(), stored.salt, stored.iterations)


@pytest.mark.parametrize(("password", "accepted"), [("right", True), ("wrong", False)])
def test_another_implementation_logs_in_to_ours(password, accepted):
    client, server = scramp.ScramClient(["SCRAM-SHA-256"], "agent", password), scram.Server(VERIFIER, None)
    client.set_server_first(server.first(scram.PLAIN, client.get_client_first().encode()).decode())
    signature = server.final(client.get_client_final().encode())
    assert (signature is not None) == accepted
    if signature:
        client.set_server_final(signature.decode())


def test_a_proof_for_another_channel_is_refused():
    client, server = scram.Client(b"theirs", bind=True), scram.Server(VERIFIER, b"ours")
    final = client.final(server.first(client.mechanism, client.first), KEYS)
    with pytest.raises(ProtocolError, match="channel binding"):
        server.final(final)


def test_a_removed_offer_of_channel_binding_is_noticed():
    client = scram.Client(b"ours", bind=False)
    with pytest.raises(ProtocolError, match="offered"):
        scram.Server(VERIFIER, b"ours").first(client.mechanism, client.first)


def test_a_server_must_prove_that_it_knows_the_password():
    login = auth.ClientLogin({b"user": b"u"}, b"right")
    login.receive(ord("R"), Authentication(auth.SASL, scram.PLAIN + b"\0\0").encode()[5:])
    with pytest.raises(auth.LoginError, match="without proving"):
        login.receive(ord("R"), Authentication(auth.OK).encode()[5:])


@pytest.mark.parametrize("code", [auth.OK, auth.CLEARTEXT, auth.MD5])
def test_required_channel_binding_gives_no_password_away(code):
    with pytest.raises(auth.LoginError, match="channel binding is required"):
        auth.ClientLogin({b"user": b"u"}, b"right", None, "require").receive(ord("R"), code.to_bytes(4))


def test_no_damaged_exchange_succeeds():
    rng = random.Random(3)

    def passed(step, message):
        at = rng.randrange(len(message) - 2)  # base64 ignores the last digit's low bits
        return message[:at] + bytes([message[at] ^ rng.randint(1, 255)]) + message[at + 1 :] if step else message

    for attempt in range(2000):
        client, server, damaged = scram.Client(None, bind=False), scram.Server(VERIFIER, None), attempt % 5
        succeeded = False
        with suppress(ProtocolError):
            challenge = passed(damaged == 2, server.first(scram.PLAIN, passed(damaged == 1, client.first)))
            client.challenge(challenge)
            signature = server.final(passed(damaged == 3, client.final(challenge, KEYS)))
            succeeded = signature is not None and client.verify(passed(damaged == 4, signature))
        assert succeeded == (damaged == 0)
