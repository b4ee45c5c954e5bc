"""Start-up parameters, with Postgres as the judge of what each spelling means."""

import psycopg
import pytest

from pginterlock.connection.handshake.parameters import backend_settings, read_request
from pginterlock.connection.handshake.refusal import Refusal
from pginterlock.gates.settings import Agent
from pginterlock.sql.setting_values import boolean, milliseconds

CAPPED = Agent("a", timeouts=(("statement_timeout", 5000),))


def settings(options="", agent=CAPPED, observe=False, **plain):
    pairs = [(name.encode(), value.encode()) for name, value in {"user": "a", "options": options, **plain}.items()]
    return backend_settings(read_request(pairs), agent, b"", observe=observe)


def started_with(cluster, options):
    with psycopg.connect(cluster.dsn(), options=options) as connection:
        own = "SELECT name, setting FROM pg_settings WHERE source = 'client'"
        return connection.execute(f"{own} UNION SELECT '', current_setting('my.x', true) ORDER BY 1").fetchall()


def test_options_written_afresh_mean_the_same_to_postgres(cluster):
    for options in [
        r"-c search_path=a,\ b  -cwork_mem=5MB --LOCK-timeout=7 --",
        "-c\tmy.x=a=b\\\\\n-e -S 999 -fs",
        r"-ec my.x=\-c\ track_counts=off -c search_path=",
        "-c my.x=first -c my.x=last\\",
        "-c datestyle=german -c datestyle=iso",
        r"\-\c my.x=é",
    ]:
        assert started_with(cluster, settings(options).parameters[b"options"].decode()) == started_with(
            cluster, options
        )


@pytest.mark.parametrize("form", ["-c {}", "-c{}", "--{}", "-ec {}", "-c work_mem=5MB\t\\-c\n{}"])
@pytest.mark.parametrize(
    "setting",
    [
        "track_counts=off",
        "Transaction-Read-Only=0",
        r"track\_counts=on",
        "standard_conforming_strings=of",
        "interlock.x=1",
    ],
)
def test_what_the_gates_rely_on_cannot_be_set_in_any_spelling(form, setting):
    with pytest.raises(Refusal, match="cannot be set"):
        settings(form.format(setting))


def test_nor_as_a_plain_parameter():
    with pytest.raises(Refusal, match="cannot be set"):
        settings(TRACK_COUNTS="off")


@pytest.mark.parametrize("options", ["stray", "-c", "-c name", "--name", "-- -c a=b", "-O", "-c statement_timeout=x"])
def test_malformed_options_are_refused(options):
    with pytest.raises(Refusal):
        settings(options)


def test_the_clients_read_only_choice_stays_in_the_proxy():
    forced = {b"default_transaction_read_only": b"on", b"standard_conforming_strings": b"on"}
    for found, choice in [
        (settings("--Default-Transaction-Read-Only=no", Agent("a")), False),
        (settings("-c default_transaction_read_only=off", Agent("a"), DEFAULT_TRANSACTION_READ_ONLY="T"), True),
        (settings("-c standard_conforming_strings=on", Agent("a")), None),
    ]:
        assert (found.parameters, found.read_only) == (forced, choice)


def test_observe_mode_forces_nothing():
    options = "-c default_transaction_read_only=off -c track_counts=off"
    assert settings(options, Agent("a"), observe=True).parameters == {b"options": options.encode()}


@pytest.mark.parametrize(("asked", "given"), [("0", 5000), ("1h", 5000), ("100us", 5000), ("2s", 2000), ("4999", 4999)])
def test_a_timeout_is_clamped_to_its_ceiling(asked, given):
    parameters = settings(f"--Statement-Timeout={asked}").parameters
    assert (parameters[b"statement_timeout"], parameters.get(b"options")) == (b"%d" % given, None)


def test_values_are_read_as_postgres_reads_them(db):
    def read(name, text):
        try:
            db.run("SELECT set_config(%s, %s, false)", [name, text])
        except psycopg.errors.InvalidParameterValue:
            return None
        return db.value("SELECT setting FROM pg_settings WHERE name = %s", [name])

    for text in ["5", " 1.5 s ", "2min", "1e3", "0x10", "010", "1d", "25d", "-1", "1S", "", "1500us", "1e999"]:
        expected = read("lock_timeout", text)
        assert milliseconds(text) == (expected and int(expected)), text
    for text in ["on", "of", "o", "T", "ye", "n", "1", "0", "", "10", "truer"]:
        assert boolean(text) == {"on": True, "off": False, None: None}[read("enable_sort", text)], text


@pytest.mark.parametrize("value", ["database", "true", "1", "nonsense"])
def test_replication_is_refused(value):
    with pytest.raises(Refusal, match="replication"):
        settings(replication=value)


def test_a_long_name_is_cut_where_postgres_cuts_it():
    request = read_request([(b"user", b"u" * 70), (b"replication", b"false")])
    assert request.user == request.database == "u" * 63
