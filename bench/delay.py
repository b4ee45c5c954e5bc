"""A network that delivers everything late: python -m bench.delay LISTEN_PORT TARGET_PORT SECONDS"""

import asyncio
import sys
from contextlib import suppress

import uvloop


async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter, seconds: float) -> None:
    loop = asyncio.get_running_loop()
    on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while True:
            due, data = await on_the_way.get()
            await asyncio.sleep(due - loop.time())
            if not data:
                sink.close()
                return
            sink.write(data)

    delivering = asyncio.create_task(deliver())
    with suppress(OSError):
        while data := await source.read(1 << 20):
            on_the_way.put_nowait((loop.time() + seconds, data))
    on_the_way.put_nowait((0, b""))
    await delivering


async def serve(listen: int, target: int, seconds: float) -> None:
    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", target)
        await asyncio.gather(carry(reader, requests, seconds), carry(answers, writer, seconds))

    await (await asyncio.start_server(relay, "127.0.0.1", listen, limit=1 << 20)).serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
