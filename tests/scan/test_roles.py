import json
import socket

import pytest

from pginterlock.demo.postgres import free_port


@pytest.fixture
def reader(db):
    """A role that can only read, beside a group that it is not yet in."""
    name = f"{db.name}_reader"
    db.run("CREATE TABLE orders (id int, note text)")
    db.admin(f"CREATE ROLE {name} LOGIN NOINHERIT PASSWORD 'reader-secret'; CREATE ROLE {name}_group")
    db.run(f"GRANT SELECT ON orders TO {name}")
    yield name
    db.admin(f"DROP OWNED BY {name}, {name}_group; DROP ROLE {name}, {name}_group")


@pytest.fixture
def scan(machine, monkeypatch):
    def run(dsn, *arguments):
        monkeypatch.setenv("AGENT_DSN", dsn)
        return machine.entry({"args": ["${env:AGENT_DSN}"]}, "--timeout", 30, *arguments)

    return run


def costly(report):
    return {deduction["id"] for deduction in report["deductions"] if deduction["points"]}


def test_an_unguarded_superuser_is_a_d_even_in_read_only_mode(machine, db, cluster):
    report = machine.entry({"args": ["--read-only", db.admin_dsn]})
    assert (report["grade"], costly(report)) == ("D", {"superuser", "no-proxy", "password-in-file"})
    assert all(each["fix"] and each["file"].endswith(".mcp.json") for each in report["deductions"])
    assert cluster.password not in json.dumps(report) + machine.run().output


def test_each_power_is_found_directly_or_through_a_group(scan, db, cluster, reader):
    dsn, group = cluster.dsn(db.name, reader, "reader-secret"), f"{reader}_group"
    report = scan(dsn)
    assert (report["grade"], costly(report)) == ("A", {"no-read-only-mode"})
    db.admin(f"GRANT {group} TO {reader}; ALTER ROLE {reader} SET default_transaction_read_only = on")
    assert scan(dsn)["score"] == 100
    writes = {"write-grants", "no-proxy"}
    cases = [
        (f"ALTER ROLE {who} {power}", f"ALTER ROLE {who} NO{power}", expected)
        for who in (reader, group)
        for power, expected in (
            ("SUPERUSER", {"superuser", "no-proxy"}),
            ("BYPASSRLS", {"bypassrls"}),
            ("CREATEROLE", {"createrole", "no-proxy"}),
            ("REPLICATION", {"replication"}),
        )
    ]
    cases += [
        (f"GRANT {what} TO {group}", f"REVOKE {what} FROM {group}", expected)
        for what, expected in (
            ("UPDATE (note) ON orders", writes),
            ("TRUNCATE ON orders", writes),
            ("CREATE ON SCHEMA public", writes),
            ("pg_write_all_data", writes),
            ("pg_read_all_data", {"reads-everything"}),
            ("pg_signal_backend", {"operator-roles"}),
            ("pg_execute_server_program", {"server-access", "no-proxy"}),
            (db.name, {"ownership", *writes}),
        )
    ]
    definer = "CREATE FUNCTION wipe() RETURNS void SECURITY DEFINER LANGUAGE sql AS 'DELETE FROM orders'"
    cases.append((definer, "DROP FUNCTION wipe", {"definer-functions", "no-proxy"}))
    cases.append(("GRANT DELETE ON orders TO PUBLIC", "REVOKE DELETE ON orders FROM PUBLIC", writes))
    for give, take, expected in cases:
        db.admin(give)
        assert costly(scan(dsn)) == expected, give
        db.admin(take)


def test_the_proxy_lifts_an_owners_grade(scan, db, proxy):
    direct, guarded = scan(db.dsn), scan(proxy.dsn(db))
    assert (direct["grade"], direct["connections"][0]["proxied"]) == ("C", False)
    assert (guarded["grade"], guarded["connections"][0]["proxied"]) == ("A", True)
    assert proxy.pending(db) == []


@pytest.mark.parametrize("options", ["", "?options=-c%20default_transaction_read_only%3Don"])
def test_a_proxy_that_only_observes_is_no_guard(scan, db, shared_proxy, options):
    report = scan(shared_proxy(mode="observe").dsn(db) + options)
    assert report["grade"] == "C"
    assert "observe-mode" in costly(report)


def test_a_setting_of_the_same_name_is_not_the_proxy(scan, db):
    db.admin(f"ALTER ROLE {db.name} SET interlock.holds = '[]'")
    assert scan(db.dsn)["connections"][0]["proxied"] is False


def test_failed_logins_are_unchecked_and_quote_nothing(scan, db, cluster):
    closed = f"postgresql://app:wrong%20SECRET@127.0.0.1:{free_port()}/shop"
    for dsn, cause in ((cluster.dsn(db.name, db.name, "wrong SECRET"), "refused the login"), (closed, "was refused")):
        report = scan(dsn)
        assert (report["grade"], report["connections"][0]["checked"]) == ("C", False)
        assert cause in json.dumps(report)
        assert "SECRET" not in json.dumps(report)


def test_a_silent_server_times_out_and_offline_never_calls(scan):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        dsn = f"postgresql://app@127.0.0.1:{listener.getsockname()[1]}/shop"
        scan(dsn, "--offline")
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert "did not answer in time" in json.dumps(scan(dsn, "--timeout", 0.2))


def test_the_scanning_users_own_settings_are_not_borrowed(scan, machine, monkeypatch, db, cluster):
    passwords = machine.write("~/.pgpass", f"*:*:*:*:{db.password}\n")
    passwords.chmod(0o600)
    bare = f"postgresql://{db.name}@127.0.0.1:{cluster.port}/{db.name}"
    with monkeypatch.context() as own:
        for name, value in {"PGPASSWORD": db.password, "PGSSLMODE": "require", "PGSERVICE": "none"}.items():
            own.setenv(name, value)
        assert "wants a password" in json.dumps(scan(bare))
        assert scan(db.dsn)["connections"][0]["checked"]
        assert machine.entry({"args": [bare], "env": {"PGPASSFILE": "~/.pgpass"}})["connections"][0]["checked"]


def test_a_config_cannot_run_a_command_or_write_a_file(machine, db):
    entry = {"command": "sh", "args": ["-c", f"touch ran $(touch ran) '{db.dsn}?sslkeylogfile=ran'"]}
    assert machine.entry(entry)["connections"][0]["checked"]
    assert not (machine.project / "ran").exists()
