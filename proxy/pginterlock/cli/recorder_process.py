"""The recorder's process. It is no command: record.supervisor starts it, and writes its orders to standard input."""

import asyncio
import os
import select
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import orjson
import uvloop

from pginterlock.record import keys
from pginterlock.record.recorder import Recorder
from pginterlock.record.stream import StreamError
from pginterlock.server import logs
from pginterlock.store.store import Store
from pginterlock.upstream import dial
from pginterlock.upstream.channel import Channel
from pginterlock.upstream.dsn import read_dsn


async def connect(text: str, parameters: dict[bytes, bytes], password: str | None) -> Channel:
    try:
        dsn = read_dsn(text, Path.cwd())
    except ValueError as error:
        raise StreamError(f"the record's DSN {error}") from None
    parameters = {**parameters, b"options": dsn.options, b"application_name": b"interlock-recorder"}
    dialled = await dial.dial(dsn, parameters)
    try:
        async with asyncio.timeout(min(dsn.connect_timeout, 60)):
            login = dialled.new_login(dsn, parameters, password.encode() if password else None)
            await dial.log_in(dialled.channel, login, dialled.first)
    except BaseException:
        dialled.channel.close()
        raise
    return dialled.channel


async def run(orders: dict[str, Any]) -> None:
    store = await Store.open(orders["state"], shared=True)
    key = keys.parse_private(orders["key"], "the record's key")
    await Recorder(store, orders["dsn"], key, orders["owner"], connect).run()


def _end_with_parent(parent: int) -> None:
    # The pipe alone would not do: another child of the proxy may have inherited it.
    while os.getppid() == parent and not select.select([0], [], [], 1)[0]:
        pass
    os._exit(0)


def main() -> None:
    # A terminal or a service manager signals the whole group, and the proxy still commits while it drains.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    orders = orjson.loads(sys.stdin.buffer.readline() or b"null")
    if orders:
        logs.configure(orders["log_level"])
        threading.Thread(target=_end_with_parent, args=(orders["parent"],), daemon=True).start()
        uvloop.run(run(orders))


if __name__ == "__main__":
    main()
