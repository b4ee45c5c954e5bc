"""The decoder, on what Postgres really sends."""

import pytest

from pginterlock.wire import pgoutput
from pginterlock.wire.framing import ProtocolError


def test_every_message_decodes_and_no_part_of_one_does(wal_db):
    wal_db.run(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, m mood); CREATE PUBLICATION p FOR TABLE t"
    )
    wal_db.admin("SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')")
    wal_db.run(
        """INSERT INTO t VALUES (1, NULL); UPDATE t SET m = 'ok'; ALTER TABLE t REPLICA IDENTITY FULL; DELETE FROM t;
        TRUNCATE t; SELECT pg_logical_emit_message(true, 'a', 'b')"""
    )
    options = "'proto_version', '1', 'publication_names', 'p', 'messages', 'true'"
    sent = [
        data
        for (data,) in wal_db.admin(
            f"SELECT data FROM pg_logical_slot_get_binary_changes(current_database(), NULL, NULL, {options})"
        )
    ]
    wal_db.admin("SELECT pg_drop_replication_slot(current_database())")

    decoded = [each for each in map(pgoutput.decode, sent) if each and not isinstance(each, pgoutput.Relation)]
    oid = wal_db.value("SELECT 't'::regclass::oid")
    assert decoded[1:-1] == [
        pgoutput.Change(pgoutput.INSERT, oid, None, [b"1", None], True),
        pgoutput.Change(pgoutput.UPDATE, oid, None, [b"1", b"ok"], False),
        pgoutput.Change(pgoutput.DELETE, oid, [b"1", b"ok"], None, True),
        pgoutput.Truncate((oid,)),
        pgoutput.Message(True, b"a", b"b"),
    ]
    for message in filter(pgoutput.decode, sent):
        for size in range(len(message)):
            with pytest.raises(ProtocolError):
                pgoutput.decode(message[:size])
