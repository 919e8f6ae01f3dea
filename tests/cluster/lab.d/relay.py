"""A TCP relay on loopback that delays what the server sends, and keeps it in order.

    relay.py PORT SERVER_ADDRESS SERVER_PORT LAG_FILE

Each chunk waits for as many seconds as LAG_FILE holds when the chunk arrives.
Not every kernel has netem, which would do the same.
"""

import asyncio
import sys
import time
from pathlib import Path

CHUNK_BYTES = 65536
MAX_CHUNKS = 4096

port, server_address, server_port, lag_file = sys.argv[1:]


async def copy(reader, writer, lag):
    chunks = asyncio.Queue(MAX_CHUNKS)

    async def receive():
        while chunk := await reader.read(CHUNK_BYTES):
            await chunks.put((time.monotonic() + lag(), chunk))
        await chunks.put(None)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(receive())
        while item := await chunks.get():
            due, chunk = item
            await asyncio.sleep(due - time.monotonic())
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()


async def relay(from_client, to_client):
    try:
        from_server, to_server = await asyncio.open_connection(server_address, server_port)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(copy(from_client, to_server, lambda: 0))
                tasks.create_task(copy(from_server, to_client, lambda: float(Path(lag_file).read_text())))
        finally:
            to_server.close()
    finally:
        to_client.close()


async def main():
    server = await asyncio.start_server(relay, "127.0.0.1", port)
    print("listening on {}:{}".format(*server.sockets[0].getsockname()), flush=True)
    await server.serve_forever()


asyncio.run(main())
