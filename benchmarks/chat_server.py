"""What one chat server carries: turns a second, idle tabs, and a tab that has stopped reading. It needs Linux.

    python -m benchmarks.chat_server [--db URL]

The server has a process of its own, and the turn of benchmarks/store.py. Its CPU time and memory come from /proc.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

from agent_core import Agent, Context, Message
from agent_tools import Conversations

from .store import KILOBYTE, Instant, look_up

TOKEN = "benchmark"
CLIENTS, TURNS_EACH = 20, 25
TABS, IDLE_SECONDS = 200, 10
STALLED_TURNS = 100


class Server:
    """Speaks HTTP by hand, since the client shares the machine with the server."""

    def __init__(self, pid: int, port: int) -> None:
        self._proc, self._port = Path("/proc", str(pid)), port

    def cpu(self) -> float:
        user, system = (self._proc / "stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def megabytes(self) -> float:
        return int((self._proc / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20

    @asynccontextmanager
    async def request(self, line: str, body: str = ""):
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        head = f"{line} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {TOKEN}\r\nconnection: close\r\n"
        writer.write(f"{head}content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        try:
            assert b" 200 " in await reader.readline()
            yield reader
        finally:
            writer.close()

    async def turn(self, id: str) -> None:
        run = {"threadId": id, "runId": "1", "messages": [{"role": "user", "content": KILOBYTE}]}
        async with self.request("POST /api/ag-ui", json.dumps(run)) as reply:
            assert b'"success"' in await reply.read()

    async def tab(self, id: str) -> None:
        async with self.request(f"GET /api/conversations/{id}/events"):
            await asyncio.Event().wait()


async def throughput(server: Server) -> None:
    async def talk() -> None:
        id = uuid.uuid4().hex
        for _ in range(TURNS_EACH):
            await server.turn(id)

    await talk()
    cpu, began, turns = server.cpu(), time.perf_counter(), CLIENTS * TURNS_EACH
    await asyncio.gather(*(talk() for _ in range(CLIENTS)))
    rate, each = turns / (time.perf_counter() - began), 1000 * (server.cpu() - cpu) / turns
    print(f"{CLIENTS} clients: {rate:.0f} turns a second, {each:.1f} ms of the server's CPU each")


async def idle_tabs(server: Server, store: Conversations) -> None:
    tabs = [asyncio.create_task(server.tab(store.create().id)) for _ in range(TABS)]
    await asyncio.sleep(IDLE_SECONDS / 2)
    cpu = server.cpu()
    await asyncio.sleep(IDLE_SECONDS)
    print(f"{TABS} idle tabs: {(server.cpu() - cpu) / IDLE_SECONDS:.1%} of a core")
    for tab in tabs:
        assert tab.cancel(), "A stream ended."


async def stalled_tab(server: Server, store: Conversations) -> None:
    id = store.create(context=Context([Message.user(KILOBYTE * 10), Message.assistant(KILOBYTE * 10)] * 50)).id
    await server.turn(id)
    before, tab = server.megabytes(), asyncio.create_task(server.tab(id))
    for _ in range(STALLED_TURNS):
        await server.turn(id)
        await asyncio.sleep(0.1)
    print(f"A tab that reads nothing for {STALLED_TURNS} turns of 1 MB: {before:.0f} to {server.megabytes():.0f} MB")
    assert tab.cancel(), "The stream ended."


async def measure(server: Server, store: Conversations) -> None:
    await throughput(server)
    await idle_tabs(server, store)
    await stalled_tab(server, store)


def main(url: str, serving: bool) -> None:
    with Conversations(Agent(Instant(), tools=[look_up]), url) as store:
        if serving:
            from agent_tools.app.server import serve

            return serve(store, port=0, token=TOKEN)
        command = [sys.executable, "-m", "benchmarks.chat_server", "--serve", "--db", url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                asyncio.run(measure(Server(process.pid, urlsplit(process.stdout.readline()).port), store))
            finally:
                process.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--db", help="a database to fill; by default a temporary SQLite file")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.db or f"{folder}/benchmark.db", arguments.serve)
