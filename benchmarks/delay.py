"""python delay.py PORT UPSTREAM SECONDS: a proxy on loopback that holds each HTTP request back for so long."""

import asyncio
import contextlib
import sys


async def relay(source: asyncio.StreamReader, target: asyncio.StreamWriter, delay: float) -> None:
    with contextlib.suppress(ConnectionError), contextlib.closing(target):
        while data := await source.read(1 << 20):
            if delay and data.startswith((b"GET ", b"HEAD ")):
                await asyncio.sleep(delay)
            target.write(data)
            await target.drain()


async def serve(port: int, upstream: int, delay: float) -> None:
    async def connect(requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        answers, server = await asyncio.open_connection("127.0.0.1", upstream, limit=1 << 20)
        await asyncio.gather(relay(requests, server, delay), relay(answers, client, 0))

    await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
