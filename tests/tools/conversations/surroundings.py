"""Child processes that use a store while something goes on around it."""

import asyncio
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, ToolCall, files

OPEN_AND_CLOSE = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.execute("SELECT count(*) FROM agent_messages").fetchall()
connection.close()
"""


def read_every_file(folder: str) -> int:
    return sum(len(path.read_bytes()) for path in Path(folder).iterdir())


def talk_after_reading_the_files(folder, own_tool):
    path = Path(folder, "chats.db")
    call = ToolCall("", "read_every_file", {"folder": str(folder)})
    if not own_tool:
        call = ToolCall("", "search_files", {"query": "Hello"})
    agent = Agent(ScriptedModel(call, *["Hi"] * 11), tools=[files(folder), read_every_file])
    chat = Conversations(agent, path).open("a")
    chat.send("Hello")
    subprocess.run([sys.executable, "-S", "-c", OPEN_AND_CLOSE, path], check=True)
    for _ in range(10):
        chat.send("Hello")
    os.kill(os.getpid(), signal.SIGKILL)


def write_beside_a_closed_store(path):
    """The application keeps a table of its own in the store's database."""
    own = sqlite3.connect(path, isolation_level=None)
    with Conversations(Agent(str), path):
        own.execute("CREATE TABLE orders (number)")
    subprocess.run([sys.executable, "-S", "-c", OPEN_AND_CLOSE, path], check=True)
    own.execute("INSERT INTO orders VALUES (7)")
    os.kill(os.getpid(), signal.SIGKILL)


def hang_after(action, url, report):
    """Runs a call that does ``action(url)``, writes what that gave into ``report``, and never ends."""

    async def hang():
        Path(report).write_text(str(action(url)))
        await asyncio.sleep(300)

    Conversations(Agent(ScriptedModel(ToolCall("", "hang")), tools=[hang]), url).open("a").send("Hello")


def read_the_stores_files(url):
    return read_every_file(Path(url.removeprefix("sqlite:///")).parent)


def fork_a_sleeper(url):
    if pid := os.fork():
        return pid
    time.sleep(120)
    os._exit(0)


def fork_workers_amid_turns(url):
    """Exits with 0 if each worker could use the store that it inherited, and the parent's turns went on."""
    store = Conversations(Agent(lambda request: "Hi"), url)
    enough, sent = threading.Event(), []

    def keep_talking(id):
        while not enough.is_set():
            store.open(id).send("Hello")
        sent.append(id)

    store.open("warm").send("Hello")  # A fork in the middle of an import is a trouble of its own.
    talkers = [threading.Thread(target=keep_talking, args=[f"parent{n}"], daemon=True) for n in range(3)]
    for talker in talkers:
        talker.start()
    for number in range(8):
        worker = multiprocessing.get_context("fork").Process(
            target=lambda id=f"child{number}": store.open(id).send("Hi")
        )
        worker.start()
        worker.join(25)
        worker.kill()
        assert worker.exitcode == 0
    enough.set()
    for talker in talkers:
        talker.join(60)
    assert len(sent) == 3
