"""psycopg 3."""

import datetime
import decimal
import uuid

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.drivers.support import BIG, MARK, MARKED, SALES, approve_big, times_committed
from tests.support.agent import held, meanwhile, refused
from tests.support.database import eventually

ADD = "INSERT INTO customers (id, name) VALUES (%s, %s)"
NEW = "SELECT id FROM customers WHERE id > 50 ORDER BY id"
VALUES = [
    7,
    2**40,
    0.1234567890123456,
    decimal.Decimal("12345678901234567890.12"),
    "naïve 🐘",
    b"\0\xff",
    True,
    None,
    uuid.UUID(int=7),
    datetime.datetime(2030, 1, 2, 3, 4, 5, 6, datetime.UTC),
    datetime.timedelta(days=1),
    [1, None, 3],
]


def outcome(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except psycopg.Error as error:
        return error.sqlstate, str(error)
    return None


@pytest.mark.parametrize(("mode", "autocommit"), [("proxy", False), ("wrapping", False), ("wrapping", True)])
def test_a_pipeline_stops_at_a_duplicate_and_recovers(request, same_as_direct, shop, mode, autocommit):
    def work(dsn):
        with psycopg.connect(dsn, autocommit=autocommit) as connection:
            with pytest.raises(psycopg.errors.UniqueViolation), connection.pipeline():
                for key in (100, 1, 101):
                    connection.execute("INSERT INTO customers VALUES (%s, nextval('tries'))", [key])
            status = connection.info.transaction_status
            connection.rollback()
            with connection.transaction():
                connection.execute(ADD, [102, "after"])
            return status, connection.execute("SELECT last_value FROM tries").fetchone()

    _, tries = same_as_direct(request.getfixturevalue(mode), work, "CREATE SEQUENCE tries")
    assert tries == (2,)  # the third never ran
    assert shop.run(NEW) == [(102,)]


def test_a_pipeline_of_several_transactions_and_reads(either, same_as_direct):
    def work(dsn):
        with psycopg.connect(dsn) as connection, connection.pipeline():
            cursors = []
            for key in range(100, 112):
                connection.execute(ADD, [key, "new"])
                cursors.append(connection.execute("UPDATE orders SET customer = %s WHERE id = %s", [key, key]))
                cursors.append(connection.execute("SELECT count(*) FROM customers"))
                if key % 3 == 0:
                    connection.commit()
                elif key % 4 == 0:
                    connection.rollback()
            return [cursor.fetchall() if cursor.pgresult and cursor.description else None for cursor in cursors]

    same_as_direct(either, work)


def test_executemany_with_returning(either, same_as_direct, shop):
    def work(dsn):
        with psycopg.connect(dsn) as connection, connection.cursor() as cursor:
            cursor.executemany(f"{ADD} RETURNING id", [(n, "x" * 2000) for n in range(100, 400)], returning=True)
            returned = [result.fetchone() for result in cursor.results()]
            cursor.executemany("UPDATE orders SET paid = true WHERE id = %s", [(n,) for n in range(1, 31)])
            return returned, cursor.rowcount

    assert same_as_direct(either, work) == (shop.run(NEW), 30)


def test_copy_in_text_and_binary_and_abandoned(either, same_as_direct, shop):
    def work(dsn):
        with psycopg.connect(dsn) as connection, connection.cursor() as cursor:
            for start, form in [(1000, "text"), (3000, "binary")]:
                with cursor.copy(f"COPY customers FROM STDIN (FORMAT {form})") as copy:
                    copy.set_types(["int4", "text", "text"])
                    for key in range(start, start + 2000):
                        copy.write_row((key, "tab\tand é", None))
            connection.commit()
            with pytest.raises(KeyError), cursor.copy("COPY customers (id) FROM STDIN") as copy:
                copy.write_row([9000])
                raise KeyError
            connection.rollback()
            with cursor.copy("COPY (SELECT * FROM customers ORDER BY id) TO STDOUT (FORMAT binary)") as copy:
                return b"".join(copy)

    same_as_direct(either, work)
    assert len(shop.run(NEW)) == 4000


def test_server_side_cursors_and_streams(either, same_as_direct):
    def work(dsn):
        with psycopg.connect(dsn) as connection:
            with connection.cursor("walk", scrollable=True) as cursor:
                cursor.execute("SELECT id FROM orders WHERE id > %s ORDER BY id", [1000])
                seen = [cursor.fetchmany(3), cursor.scroll(-2), list(cursor)]
            with connection.cursor("edit") as cursor:
                cursor.execute("SELECT id FROM orders WHERE id = 7 FOR UPDATE").fetchone()
                connection.execute("UPDATE orders SET paid = true WHERE CURRENT OF edit")
            connection.commit()
            connection.autocommit = True
            with connection.cursor("kept", withhold=True) as cursor:
                seen.append(cursor.execute("SELECT id FROM orders WHERE paid").fetchall())
            return [*seen, list(connection.cursor().stream("SELECT * FROM customers ORDER BY id"))]

    assert same_as_direct(either, work)[3] == [(7,)]


def test_listen_and_notify(either, shop):
    with either.connect(shop) as listener, either.connect(shop) as speaker:
        listener.execute("LISTEN news")
        shop.run("NOTIFY news, 'direct'")
        speaker.execute("NOTIFY news, 'autocommit'")
        with speaker.transaction(force_rollback=True):
            speaker.execute("NOTIFY news, 'rolled back'")
        with speaker.transaction():
            speaker.execute(ADD, [100, "new"])
            speaker.execute("SELECT pg_notify('news', %s)", ["with a write"])
        heard = list(listener.notifies(timeout=30, stop_after=3))
        assert [note.payload for note in heard] == ["direct", "autocommit", "with a write"]
        assert heard[1].pid == speaker.execute("SELECT pg_backend_pid()").fetchone()[0]


def test_a_listener_can_tell_its_own_notifications(proxy, shop):
    with proxy.connect(shop) as connection:
        heard = []
        connection.add_notify_handler(heard.append)
        connection.execute("LISTEN news")
        connection.execute("NOTIFY news")
        assert [note.pid for note in heard] == [connection.info.backend_pid]


@pytest.mark.parametrize("placeholder", ["%t", "%b"], ids=["text", "binary"])
def test_values_of_many_types_go_both_ways(either, shop, placeholder):
    with either.connect(shop, autocommit=False) as connection:
        marks, binary = ", ".join([placeholder] * len(VALUES)), placeholder == "%b"
        assert connection.execute(f"SELECT {marks}", VALUES, binary=binary).fetchone() == tuple(VALUES)
        sql = f"UPDATE orders SET note = {placeholder} ->> 'a' WHERE id = ANY({placeholder}) RETURNING id"
        assert len(connection.execute(sql, [Jsonb({"a": "é"}), [1, 2]], binary=binary).fetchall()) == 2
    assert shop.value("SELECT count(*) FROM orders WHERE note = 'é'") == 2


# The second byte of 表 in Shift JIS is a backslash.
@pytest.mark.parametrize(("encoding", "word"), [("LATIN1", "café"), ("WIN1251", "чай"), ("SJIS", "表")])
def test_other_client_encodings(proxy, same_as_direct, shop, encoding, word):
    def work(dsn):
        with psycopg.connect(dsn, client_encoding=encoding) as connection:
            connection.execute(f"UPDATE customers SET name = E'{word}', org = %s WHERE id = 1", [word])
            connection.execute(f"""CREATE TABLE "{word}" (n int); INSERT INTO "{word}" VALUES (1)""")
            connection.commit()
            found = connection.execute(f"SELECT name, org FROM customers WHERE name = '{word}'").fetchall()
            return found, outcome(connection.execute, f"""UPDATE "{word}" SET "{word}" = 1 WHERE n = 1""")

    found, (_, message) = same_as_direct(proxy, work)
    assert found == [(word, word)]
    assert word in message
    with proxy.connect(shop, client_encoding=encoding, autocommit=False) as connection:
        held(connection, f"{BIG} AND note <> '{word}'")
    assert word in proxy.ticket(shop)["sql"]


def test_errors_keep_their_fields(either, same_as_direct):
    def work(dsn):
        with psycopg.connect(dsn) as connection:
            seen = []
            for sql, values in [
                ("UPDATE orders SET customer = %s WHERE id = 1", [999]),
                ("UPDATE orders SET paid = true WHERE id = %s", ["seven"]),
                ("UPDATE orders SET payd = true WHERE id = %s", [1]),
                ("DELETE FROM nowhere WHERE id = %s", [1]),
                ("SELECT 1; UPDATE orders SET payd = true WHERE id = 1", None),
                ("SELECT * FORM orders", None),
            ]:
                seen.append(outcome(connection.execute, sql, values))
                connection.rollback()
            return seen

    assert [code for code, _ in same_as_direct(either, work)] == ["23503", "22P02", "42703", "42P01", "42703", "42601"]


def test_read_only_and_isolation_are_the_clients_own(either, shop):
    with either.connect(shop, autocommit=False, target_session_attrs="read-write") as connection:
        connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.SERIALIZABLE
        assert connection.execute("SHOW transaction_isolation").fetchone() == ("serializable",)
        assert "interlock" not in refused(connection, ADD, [100, "no"], sqlstate="25006")
        connection.rollback()
        connection.read_only = None
        assert connection.execute("SHOW transaction_read_only").fetchone() == ("off",)
        connection.execute(ADD, [101, "yes"])
    assert shop.run(NEW) == [(101,)]


def test_a_search_path_from_the_startup_options_decides_the_table(either, shop):
    shop.run(SALES)
    with either.connect(shop, autocommit=False, options="-c search_path=sales") as connection:
        held(connection, BIG)
        connection.rollback()
        approve_big(either, shop, "sales.orders")
        connection.execute(BIG)
    assert (times_committed(shop, "sales.orders"), times_committed(shop)) == (1, 0)


def test_a_literal_of_twenty_megabytes(wrapping, shop):
    with wrapping.connect(shop) as connection:
        connection.execute(f"UPDATE orders SET note = '{'x' * 20_000_000}' WHERE id = 1")
    assert shop.value("SELECT length(note) FROM orders WHERE id = 1") == 20_000_000


def test_cancel_ends_a_sleep_and_the_connection_lives(either, shop):
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    with either.connect(shop) as connection, meanwhile(outcome, connection.execute, "SELECT pg_sleep(60)") as sleep:
        eventually(lambda: shop.value(sleeping))
        connection.cancel_safe()
        assert sleep.result(30)[0] == "57014"
        assert connection.execute("SELECT 1").fetchone() == (1,)


def test_cancel_ends_a_hold_and_the_connection_lives(shared_proxy, shop):
    patient = shared_proxy(hold_wait=30)
    with patient.connect(shop, autocommit=False) as connection:
        with meanwhile(outcome, connection.execute, MARK.format("%s"), [MARKED]) as hold:
            patient.ticket(shop)
            connection.cancel_safe()
            assert hold.result()[0] == "57014"  # had the wait run out, it would be 55000
        connection.rollback()
        assert connection.execute("SELECT 1").fetchone() == (1,)
    assert times_committed(shop) == 0


def test_a_hold_in_a_pipeline_commits_once_when_sent_again(either, shop):
    def send():
        with connection.pipeline(), connection.transaction():
            connection.execute(ADD, [100, "before"])
            connection.execute(MARK.format("%b"), [MARKED], prepare=True)
            connection.execute(ADD, [101, "after"])

    with either.connect(shop) as connection:
        assert outcome(send)[0] == "55000"
        assert shop.run(NEW) == []
        approve_big(either, shop)
        send()
        assert shop.run(NEW) == [(100,), (101,)]
        with connection.transaction(force_rollback=True):
            held(connection, MARK.format("%b"), [MARKED])
    assert times_committed(shop) == 1


def test_many_small_writes_are_held_at_commit_and_commit_once(either, shop):
    def send():
        with connection.transaction(), connection.cursor() as cursor:
            cursor.executemany("UPDATE orders SET note = note || '!' WHERE id = %s", [(n,) for n in range(1, 121)])

    with either.connect(shop) as connection:
        assert outcome(send)[0] == "55000"
        assert connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
        either.approve(shop)
        send()
    assert shop.value("SELECT count(*) FROM orders WHERE note ~ '[0-9]!$'") == 120
