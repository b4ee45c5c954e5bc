"""Logins that Postgres checks, and the packets before them."""

import socket

import psycopg
import pytest

from pginterlock.wire import backend, frontend, startup
from tests.server.support import Raw, cancel, cancelled_sleep, is_sleeping, logged, metric

NO_RULES = {"rules": "rules: []", "extend": False}


def test_postgres_checks_the_password(proxy, db):
    before = metric(proxy, "login_failures_total", reason="password")
    with pytest.raises(psycopg.OperationalError, match=f'password authentication failed for user "{db.name}"'):
        psycopg.connect(proxy.dsn(db, password="wrong-s3cret"))
    with proxy.connect(db, options="-c search_path=sales", application_name="mine") as agent:
        found = agent.execute("SELECT current_user, current_setting('search_path'), pg_backend_pid()").fetchone()
        assert found == (db.name, "sales", agent.info.backend_pid)
        assert db.value("SELECT application_name FROM pg_stat_activity WHERE pid = %s", [found[2]]) == "mine"
    assert metric(proxy, "login_failures_total", reason="password") == before + 1
    assert [line["reason"] for line in logged(proxy, "login refused") if line["user"] == db.name] == ["password"]
    assert "s3cret" not in proxy.log.read_text()


def test_postgres_own_refusal_reaches_the_client(proxy, db):
    with pytest.raises(psycopg.OperationalError, match='database "absent" does not exist'):
        proxy.connect(db, dbname="absent")


def test_requests_for_encryption_are_declined_and_the_login_goes_on(proxy, db):
    with Raw(proxy.port) as raw:
        for request in (startup.GSSENCRequest(), startup.SSLRequest()):
            raw.socket.sendall(request.encode())
            assert raw.socket.recv(1) == b"N"
        raw.start(user=db.name)
        assert len(raw.log_in(db).key.secret) == 4


def test_a_query_sent_with_the_password_is_not_lost(proxy, db):
    with Raw(proxy.port) as raw:
        raw.start(user=db.name)
        raw.log_in(db, after=frontend.Query(b"SELECT 7").encode())
        assert [raw.message() for _ in range(2)][1] == backend.DataRow((b"7",))


def test_a_newer_protocol_is_negotiated_down(proxy, db):
    with Raw(proxy.port) as raw:
        raw.start(startup.PROTOCOL_3_0 + 9, user=db.name, **{"_pq_.future": "1"})
        assert raw.message() == backend.NegotiateProtocolVersion(startup.PROTOCOL_3_0 + 2, (b"_pq_.future",))
        assert len(raw.log_in(db).key.secret) == 32


@pytest.mark.parametrize("version", ["3.0", "3.2"])
def test_cancel_reaches_the_backend(proxy, db, version):
    connection = proxy.connect(db, min_protocol_version=version, max_protocol_version=version)
    with connection, cancelled_sleep(db, connection):
        cancel(proxy.port, backend.BackendKeyData(connection.info.backend_pid, b"1234"))
        assert is_sleeping(db)
        connection.cancel_safe()


def test_the_clients_key_is_not_the_backends(proxy, db):
    with Raw(proxy.port) as raw:
        raw.start(user=db.name)
        key = raw.log_in(db).key
        raw.sleep(db)
        cancel(db.cluster.port, key)
        assert is_sleeping(db)
        cancel(proxy.port, key)
        assert raw.error() == "57014"


@pytest.mark.parametrize(
    ("packet", "sqlstate"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "08P01"),
        ((10_005).to_bytes(4), "08P01"),
        (b"\0\0\0\0", "08P01"),
        (startup.Startup((), 2 << 16).encode(), "08P01"),
        (startup.Startup(()).encode(), "28000"),
        (startup.Startup(((b"user", b"\xff"),)).encode(), "22021"),
        (startup.Startup(((b"user", b"u"), (b"replication", b"database"))).encode(), "0A000"),
        (startup.Startup(((b"user", b"u"), (b"options", b"--track-counts=off"))).encode(), "42501"),
        (startup.Startup(((b"user", b"u"),)).encode() + frontend.Query(b"SELECT 1").encode(), "08P01"),
    ],
)
def test_a_bad_opening_gets_an_error_and_is_closed(proxy, packet, sqlstate):
    with Raw(proxy.port) as raw:
        raw.socket.sendall(packet)
        *_, last = (backend.decode(*found) for found in iter(raw.next, None))
    assert (last.fields["C"].decode(), last.fields["M"][:11]) == (sqlstate, b"interlock: ")


def test_clients_that_never_log_in_are_dropped_and_an_absent_upstream_is_an_error(own_proxy, db):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        upstream = f"postgresql://127.0.0.1:{deaf.getsockname()[1]}/postgres"
        proxy = own_proxy(upstream=upstream, login_timeout="2s", limits={"logins": 2}, mode="observe", **NO_RULES)
        with Raw(proxy.port) as oldest, Raw(proxy.port) as silent:
            for raw in (oldest, silent):
                raw.socket.sendall(startup.SSLRequest().encode())
                assert raw.socket.recv(1) == b"N"
            with pytest.raises(
                psycopg.OperationalError, match=r"interlock: cannot reach Postgres \(connection refused"
            ):
                proxy.connect(db)
            assert oldest.refusal()[0] == "53300"
            assert silent.refusal() == ("57014", "interlock: the login took more than 2 s")
    assert logged(proxy, "observe mode")
    assert metric(proxy, "observe_mode") == 1
