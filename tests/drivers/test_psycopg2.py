"""psycopg2, which sends every value inline and large objects as FunctionCall messages."""

import io
from contextlib import closing

import psycopg2
import pytest
from psycopg2.extras import execute_batch, execute_values

from tests.drivers.support import MARK, MARKED, approve_big, times_committed


def test_batches_copy_and_named_cursors(either, same_as_direct):
    def work(dsn):
        with closing(psycopg2.connect(dsn)) as connection, connection, connection.cursor() as cursor:
            rows = [(n, "O'Neil \\ é", None) for n in range(100, 350)]
            added = execute_values(cursor, "INSERT INTO customers VALUES %s RETURNING id", rows, fetch=True)
            execute_batch(cursor, "UPDATE orders SET note = %s WHERE id = %s", [("a; b", n) for n in range(1, 31)])
            cursor.copy_from(io.StringIO("900\tcopied\t\\N\n"), "customers")
            cursor.copy_expert("COPY (SELECT * FROM customers ORDER BY id) TO STDOUT CSV", out := io.StringIO())
            cursor.callproc("upper", ["called"])
            with connection.cursor("walk") as named:
                named.itersize = 700
                named.execute("SELECT * FROM orders ORDER BY id")
                return len(added), out.getvalue(), cursor.fetchall(), list(named)

    assert same_as_direct(either, work)[0] == 250


def test_large_objects(either, shop):
    data = bytes(range(256)) * 400
    with closing(psycopg2.connect(either.dsn(shop))) as connection:
        with connection:
            kept, dropped = connection.lobject(mode="wb"), connection.lobject(mode="wb")
            kept.write(data + b"tail")
            kept.truncate(len(data))
            dropped.unlink()
        with connection:
            reader = connection.lobject(kept.oid, "rb")
            reader.seek(256)
            assert reader.read() == data[256:]
        connection.lobject(kept.oid, "wb").write(b"rolled back")
        connection.rollback()
    assert shop.run("SELECT lo_get(oid) FROM pg_largeobject_metadata") == [(data,)]


@pytest.mark.parametrize("autocommit", [False, True], ids=["transaction", "autocommit"])
def test_a_read_only_session_both_ways(wrapping, same_as_direct, shop, autocommit):
    def work(dsn):
        with closing(psycopg2.connect(dsn)) as connection, connection.cursor() as cursor:
            connection.set_session(readonly=True, autocommit=autocommit)
            with pytest.raises(psycopg2.errors.ReadOnlySqlTransaction) as caught:
                cursor.execute("INSERT INTO customers VALUES (100)")
            connection.rollback()
            connection.set_session(readonly=False)
            cursor.execute("INSERT INTO customers VALUES (101)")
            connection.commit()
            connection.set_session(readonly="default")
            cursor.execute("INSERT INTO customers VALUES (102)")
            connection.commit()
            connection.reset()
            cursor.execute("INSERT INTO customers VALUES (103)")
            connection.commit()
            return str(caught.value)

    same_as_direct(wrapping, work)
    assert shop.run("SELECT id FROM customers WHERE id > 50 ORDER BY 1") == [(101,), (102,), (103,)]


def test_a_hold_commits_once_when_sent_again(either, shop):
    with closing(psycopg2.connect(either.dsn(shop))) as connection, connection.cursor() as cursor:
        with pytest.raises(psycopg2.errors.ObjectNotInPrerequisiteState), connection:
            cursor.execute(MARK.format("%s"), [MARKED])
        approve_big(either, shop)
        with connection:
            cursor.execute(MARK.format("%s"), [MARKED])
        with pytest.raises(psycopg2.errors.ObjectNotInPrerequisiteState), connection:
            cursor.execute(MARK.format("%s"), [MARKED])
        cursor.execute("SELECT 1")
        assert cursor.fetchall() == [(1,)]
    assert times_committed(shop) == 1
