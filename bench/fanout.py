#!/usr/bin/env python3
"""Times `gputrace diagnose --hosts` against simulated agents on loopback, eight ranks each."""

from __future__ import annotations

import asyncio
import functools
import multiprocessing
import resource
import socket
import tempfile
from pathlib import Path

from hung_job import (
    DOCUMENT_BEGIN,
    DOCUMENT_END,
    RANKS_PER_HOST,
    HungJob,
    argument_parser,
    median_run,
)

TOKEN = "bench"


async def answer(
    body: bytes, delay: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    if f"Bearer {TOKEN}".encode() in await reader.readuntil(b"\r\n\r\n"):
        await asyncio.sleep(delay)
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        await writer.drain()
    writer.close()


def serve(listeners: list[socket.socket], job: HungJob, delay: float, ready: socket.socket) -> None:
    async def run() -> None:
        for index, listener in enumerate(listeners):
            body = (DOCUMENT_BEGIN + job.host(index) + DOCUMENT_END).encode()
            await asyncio.start_server(functools.partial(answer, body, delay), sock=listener)
        ready.send(b"!")
        await asyncio.Event().wait()

    asyncio.run(run())


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--agents", type=int, default=2048)
    parser.add_argument(
        "--delay", type=float, default=1.0, help="seconds that an agent takes to answer"
    )
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    job = HungJob(options.agents * RANKS_PER_HOST, options.template)
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(options.agents)]
    ports = ",".join(str(listener.getsockname()[1]) for listener in listeners)
    ready, is_ready = socket.socketpair()
    # In a process of their own, or a child's peak memory would include their answers.
    agents = multiprocessing.get_context("fork").Process(
        target=serve, args=(listeners, job, options.delay, ready), daemon=True
    )
    agents.start()
    ready.close()
    is_ready.recv(1)
    with tempfile.TemporaryDirectory() as folder:
        token = Path(folder, "token")
        token.write_text(TOKEN)
        arguments = ["--hosts", f"127.0.0.1:[{ports}]", "--token-file", str(token)]
        cost = median_run(options.gputrace, arguments, job, options.runs)
    size = len(job.host(0)) / 1000
    print(
        f"{options.agents:,} agents, each answering {size:.0f} KB after {options.delay:g} s: {cost}"
    )


if __name__ == "__main__":
    main()
