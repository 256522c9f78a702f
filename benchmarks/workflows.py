"""The CPU of a stored workflow beside LangGraph's, and of a worker that has only sleeping jobs.

    python benchmarks/workflows.py          # with langgraph and langgraph-checkpoint-sqlite installed
    python benchmarks/workflows.py idle

Each step adds one to a number, and is on the disk before the next begins: both use SQLite's WAL with synchronous=FULL.
Each is timed through its sync and its async interface. A job's time includes making its conversation or thread, and
leaves out imports, compiling and opening the database. Times are the process's CPU, of all threads. The contenders
take turns, since the machine's speed may vary, and the median counts.

The step is the cheapest kind that each interface takes: a plain function for LangGraph's ``invoke``, and otherwise a
coroutine function. Ours is also timed as one that may have effects, whose start is committed too.
"""

import asyncio
import sqlite3
import statistics
import sys
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path
from typing import TypedDict

SLEEPING_JOBS = 100_000


def ours(path, runner, **options):
    from agent_tools import Conversations, ToolContext, tool, workflow

    @tool(**options)
    async def add_one(number: int) -> int:
        return number + 1

    @workflow
    async def count(steps: int, context: ToolContext) -> int:
        number = 0
        while number < steps:
            number = await context.call(add_one, {"number": number})
        return number

    store = Conversations(count, path)
    yield "sync", lambda steps: store.create().send(steps).output
    yield "async", lambda steps: runner.run(store.create().asend(steps)).output
    store.close()


def langgraph(path, runner):
    import aiosqlite
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict):
        number: int
        steps: int

    def add_one(state):
        return {"number": state["number"] + 1}

    def route(state):
        return "add_one" if state["number"] < state["steps"] else END

    def as_async(function):
        async def twin(state):
            return function(state)

        return twin

    def compiled(node, edge, saver):
        builder = StateGraph(State).add_node("add_one", node).add_edge(START, "add_one")
        return builder.add_conditional_edges("add_one", edge).compile(checkpointer=saver)

    def run(invoke, steps):
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": steps + 1}
        return invoke({"number": 0, "steps": steps}, config, durability="sync")

    async def async_saver():
        return AsyncSqliteSaver(await aiosqlite.connect(path))

    graph = compiled(add_one, route, SqliteSaver(sqlite3.connect(path, check_same_thread=False)))
    yield "sync", lambda steps: run(graph.invoke, steps)["number"]
    graph = compiled(as_async(add_one), as_async(route), saver := runner.run(async_saver()))
    yield "async", lambda steps: runner.run(run(graph.ainvoke, steps))["number"]
    runner.run(saver.conn.close())


CONTENDERS = {
    "ours, read-only": partial(ours, read_only=True, idempotent=True),
    "ours, with effects": ours,
    "LangGraph": langgraph,
}


def cpu(run, steps):
    began = time.process_time()
    assert run(steps) == steps
    return time.process_time() - began


def compare(folder, runner):
    contenders = [make(Path(folder, f"{number}.db"), runner) for number, make in enumerate(CONTENDERS.values())]
    for ready in zip(*contenders, strict=True):
        interface, runs = ready[0][0], [run for _, run in ready]
        for run in runs:
            run(10)
        for steps, rounds in ((10, 101), (1000, 7), (4000, 3)):
            seconds = zip(*([cpu(run, steps) for run in runs] for _ in range(rounds)), strict=True)
            medians = (f"{statistics.median(each) * 1000:,.1f} ms" for each in seconds)
            print(f"{interface}, {steps} steps:", "; ".join(map(" ".join, zip(CONTENDERS, medians, strict=True))))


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
        if sys.argv[1:] == ["idle"]:
            asyncio.run(idle(Path(folder, "jobs.db")))
        else:
            with asyncio.Runner() as runner:
                compare(folder, runner)
