"""Certificates, a bare socket that speaks the protocol, and readers of the proxy's log and metrics."""

import datetime
import json
import signal
import socket
import threading
from contextlib import contextmanager

import psycopg
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client.parser import text_string_to_metric_families

from pginterlock.wire import auth, backend, frontend
from pginterlock.wire.framing import Framer
from pginterlock.wire.startup import PROTOCOL_3_0, CancelRequest, Startup
from tests.support.database import eventually


def certificate(folder, stem="server", name="localhost"):
    """Self-signed, so it is its own root. Returns the `tls:` key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False).sign(key, hashes.SHA384())
    paths = {"cert": folder / f"{stem}.crt", "key": folder / f"{stem}.key"}
    paths["cert"].write_bytes(signed.public_bytes(serialization.Encoding.PEM))
    paths["key"].write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return {part: str(path) for part, path in paths.items()}


class Raw:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.framer = Framer()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def start(self, version=PROTOCOL_3_0, **parameters):
        self.socket.sendall(Startup(tuple((k.encode(), v.encode()) for k, v in parameters.items()), version).encode())

    def next(self):
        """A message's kind and body, or None at the end."""
        while (found := self.framer.next()) is None:
            if not (data := self.socket.recv(65_536)):
                return None
            self.framer.feed(data)
        return found

    def message(self):
        return backend.decode(*self.next())

    def log_in(self, db, after=b""):
        """`after` goes out in one piece with the password."""
        login = auth.ClientLogin({b"user": db.name.encode()}, db.password.encode())
        while not login.ready:
            reply = login.receive(*self.next())
            self.socket.sendall(reply + (after if b",p=" in reply else b""))
        return login

    def sleep(self, db):
        self.socket.sendall(frontend.Query(b"SELECT pg_sleep(40)").encode())
        eventually(lambda: is_sleeping(db))

    def error(self):
        """The next error's code."""
        while not isinstance(message := self.message(), backend.ErrorResponse):
            pass
        return message.fields["C"].decode()

    def refusal(self):
        """The error's code and text, once the connection has closed after it."""
        fields = self.message().fields
        assert self.next() is None
        return fields["C"].decode(), fields["M"].decode()


def cancel(port, key):
    with Raw(port) as raw:
        raw.socket.sendall(CancelRequest(key.pid, key.secret).encode())
        assert raw.next() is None


def logged(proxy, message):
    lines = [json.loads(line) for line in proxy.log.read_text().split("\n")[:-1]]
    return [line for line in lines if line["message"].startswith(message)]


def reconfigure(proxy, **config):
    """Returns what each worker logged about the reload."""
    before = len(logged(proxy, "reload"))
    proxy.config |= config
    proxy.config_file.write_text(json.dumps(proxy.config, indent=1))
    proxy.process.send_signal(signal.SIGHUP)
    eventually(lambda: len(logged(proxy, "reload")) == before + proxy.config.get("workers", 1), 60)
    return logged(proxy, "reload")[before:]


def metric(proxy, name, **labels):
    families = text_string_to_metric_families(proxy.api.get("/metrics").raise_for_status().text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"interlock_{name}"]
    assert samples, name
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@contextmanager
def cancelled_sleep(db, connection):
    """The block runs while the connection sleeps in Postgres, and must cancel that."""
    errors = []

    def sleep():
        try:
            connection.execute("SELECT pg_sleep(40)")
        except psycopg.Error as error:
            errors.append(error.sqlstate)

    thread = threading.Thread(target=sleep)
    thread.start()
    try:
        eventually(lambda: is_sleeping(db))
        yield
    finally:
        thread.join()
    assert errors == ["57014"]
    assert connection.execute("SELECT 1").fetchone() == (1,)


def is_sleeping(db):
    return db.value("SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND wait_event = 'PgSleep'", [db.name])


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
