"""relay.py LISTEN CONNECT: passes connections on. Each is HOST:PORT, or a Unix socket to join two local clusters."""

import asyncio
import contextlib
import sys


async def copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def serve(listen, connect):
    async def relay(reader, writer):
        if connect.startswith("/"):
            far_reader, far_writer = await asyncio.open_unix_connection(connect)
        else:
            far_reader, far_writer = await asyncio.open_connection(*connect.split(":"))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    if listen.startswith("/"):
        await asyncio.start_unix_server(relay, listen)
    else:
        await asyncio.start_server(relay, *listen.split(":"))
    print("listening", flush=True)
    # It ends when its input closes.
    await asyncio.to_thread(sys.stdin.read)


asyncio.run(serve(*sys.argv[1:]))
