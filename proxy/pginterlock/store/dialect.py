"""What SQLite and Postgres spell differently, or store differently."""

import hashlib
import json
from typing import TYPE_CHECKING, Any

from sqlalchemy import BigInteger, Connection, Dialect, Integer, Table, Text, TextClause, TypeDecorator, bindparam, text

if TYPE_CHECKING:
    from sqlalchemy.dialects.postgresql import Insert as PostgresInsert
    from sqlalchemy.dialects.sqlite import Insert as SqliteInsert

# SQLite numbers rows by itself only where the column's type is spelled INTEGER.
Serial = BigInteger().with_variant(Integer(), "sqlite")

_LOCK = text("SELECT pg_catalog.pg_advisory_xact_lock(CAST(:key AS bigint))")


class Words(TypeDecorator[str]):
    """Text from outside. Postgres refuses NUL, and both drivers refuse a lone surrogate."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else value.replace("\0", "\ufffd").encode(errors="backslashreplace").decode()


class Document(TypeDecorator[Any]):
    """JSON, kept as ASCII text so that any string survives in either store."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value, separators=(",", ":"))

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


def upsert(connection: Connection, table: Table) -> "PostgresInsert | SqliteInsert":
    """An INSERT that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
    if connection.dialect.name == "postgresql":
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)
    from sqlalchemy.dialects import sqlite

    return sqlite.insert(table)


def fixed_upsert(table: Table, assignments: str) -> TextClause:
    """Of whole rows, for what runs with every commit: building and compiling an `upsert` takes a millisecond."""
    columns = ", ".join(f'"{column.name}"' for column in table.columns)
    values = ", ".join(f":{column.name}" for column in table.columns)
    key = ", ".join(f'"{column.name}"' for column in table.primary_key)
    sql = f"INSERT INTO {table.name} ({columns}) VALUES ({values}) ON CONFLICT ({key}) DO UPDATE SET {assignments}"
    return text(sql).bindparams(*(bindparam(column.name, type_=column.type) for column in table.columns))


def serialize(connection: Connection, name: str) -> None:
    """Waits for every other transaction that named the same thing. SQLite's writers take turns already."""
    if connection.dialect.name == "postgresql":
        digest = hashlib.blake2b(name.encode(errors="replace"), digest_size=8, person=b"interlock").digest()
        connection.execute(_LOCK, {"key": int.from_bytes(digest, signed=True)})
