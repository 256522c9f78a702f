"""The CPU of a stored workflow beside LangGraph's, and of a worker that has only sleeping jobs.

    python benchmarks/workflows.py ours
    python benchmarks/workflows.py langgraph     # with langgraph and langgraph-checkpoint-sqlite installed
    python benchmarks/workflows.py idle

Each step adds one to a number, and is on the disk before the next begins. Times are the process's CPU, of all threads.
"""

import asyncio
import sqlite3
import statistics
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import TypedDict

SLEEPING_JOBS = 100_000


def ours(path):
    from agent_tools import Conversations, ToolContext, tool, workflow

    @tool(idempotent=True)  # As every node of LangGraph must be: one that a crash interrupts runs again.
    async def add_one(number: int) -> int:
        return number + 1

    @workflow
    async def count(steps: int, context: ToolContext) -> int:
        number = 0
        while number < steps:
            number = await context.call(add_one, {"number": number})
        return number

    store = Conversations(count, path)
    return lambda steps: store.create().send(steps).output


def langgraph(path):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict):
        number: int
        steps: int

    builder = StateGraph(State)
    builder.add_node("add_one", lambda state: {"number": state["number"] + 1})
    builder.add_edge(START, "add_one")
    builder.add_conditional_edges("add_one", lambda state: "add_one" if state["number"] < state["steps"] else END)
    graph = builder.compile(checkpointer=SqliteSaver(sqlite3.connect(path, check_same_thread=False)))

    def run(steps):
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": steps + 1}
        return graph.invoke({"number": 0, "steps": steps}, config, durability="sync")["number"]

    return run


def measure(run):
    run(10)
    for steps, repeats in ((10, 31), (1000, 3), (4000, 1)):
        seconds = []
        for _ in range(repeats):
            began = time.process_time()
            assert run(steps) == steps
            seconds.append(time.process_time() - began)
        median = statistics.median(seconds) * 1000
        print(f"{steps:>5} steps: {median:8.1f} ms, {median / steps:.2f} ms a step")


async def idle(path):
    """One job is put to sleep, and its row is copied: an idle worker reads no other table."""
    from agent_tools import Conversations, ToolContext, workflow

    @workflow
    async def nap(text: str, context: ToolContext) -> None:
        await context.sleep(86_400)

    async with Conversations(nap, path) as store:
        await store.create().asend("Sleep")
        with sqlite3.connect(path) as database:
            _, owner, _, *rest = database.execute("SELECT * FROM agent_conversations").fetchone()
            rows = [(uuid.uuid4().hex, owner, str(number), *rest) for number in range(SLEEPING_JOBS - 1)]
            database.executemany(f"INSERT INTO agent_conversations VALUES ({','.join('?' * len(rows[0]))})", rows)
        work = asyncio.create_task(store.awork(until=(stop := asyncio.Event())))
        await asyncio.sleep(1)
        began = time.process_time()
        await asyncio.sleep(10)
        print(f"{SLEEPING_JOBS:,} sleeping jobs: {(time.process_time() - began) * 10:.2f}% of a core")
        stop.set()
        await work


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "jobs.db")
        if sys.argv[1:] == ["idle"]:
            asyncio.run(idle(path))
        else:
            measure({"ours": ours, "langgraph": langgraph}[sys.argv[1]](path))
