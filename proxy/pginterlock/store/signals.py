"""Tells other processes on a Postgres store that something changed. A signal can be lost, so listeners also poll."""

import asyncio
import logging
from collections.abc import Callable

from sqlalchemy import Connection, func, select

from pginterlock.store.engines import postgres_options

log = logging.getLogger(__name__)


def signal(connection: Connection, channel: str) -> None:
    """Delivered when the transaction commits."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_notify(channel, "")))


async def listen(dsn: str, channel: str, heard: Callable[[], None]) -> None:
    """Runs until cancelled."""
    import psycopg
    from psycopg.sql import SQL, Identifier

    while True:
        try:
            async with await psycopg.AsyncConnection.connect(autocommit=True, **postgres_options(dsn)) as connection:
                await connection.execute(SQL("LISTEN {}").format(Identifier(channel)))
                heard()  # for whatever was signalled while nobody listened
                async for _ in connection.notifies():
                    heard()
        except psycopg.Error as error:
            log.debug("not listening to the store: %s", type(error).__name__)
        await asyncio.sleep(1)
