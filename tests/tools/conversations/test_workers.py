"""Real worker processes, one of which is killed. This runs on PostgreSQL and Temporal too."""

import asyncio
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from agent_tools import Conversations, ToolContext, calls, tool, workflow
from tests.support.waiting import until

WORKER = """
import sys
from agent_tools.app.cli import main
if "--temporal" in sys.argv:
    from agent_tools.conversations.temporal import workflow
    workflow._HEARTBEAT_TIMEOUT = workflow.timedelta(seconds=6)
main()
"""


async def note(what: str) -> None:
    with open("effects", "a", encoding="utf-8") as effects:
        effects.write(f"{what}\n")


@tool(idempotent=True)
async def book(name: str) -> None:
    if name == "job0" and "HANGS" in os.environ:
        await note("hanging")
        await asyncio.sleep(1000)


@workflow
async def job(name: str, context: ToolContext) -> str:
    await context.call(note, {"what": f"{name} began"})
    await context.call(book, {"name": name})
    await context.sleep(0.5)
    reference = await context.wait_for("paid")
    await context.call(note, {"what": f"{name} ended"})
    return reference


@pytest.fixture
def where():
    return {}


def test_jobs_outlive_a_killed_worker_and_two_others_run_nothing_twice(url, where, tmp_path):
    effects, workers = tmp_path / "effects", []
    effects.touch()

    def start(**variables):
        options = [f"--{name.replace('_', '-')}={value}" for name, value in where.items() if name != "temporal"]
        options += ["--temporal", where["temporal"]] if where else []
        command = [sys.executable, "-c", WORKER, "worker", "--agent", f"{__name__}:job", "--db", url, *options]
        env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])} | variables
        workers.append(subprocess.Popen(command, cwd=tmp_path, env=env))

    try:
        with Conversations(job, url, **where) as store:
            chats = [store.open(f"job{number}") for number in range(6)]
            start(HANGS="1")
            chats[0].enqueue("job0")
            until(lambda: "hanging" in effects.read_text())
            workers[0].kill()
            start(), start()
            for chat in chats:
                if chat.id != "job0":
                    chat.enqueue(chat.id)
                chat.signal("paid", f"for {chat.id}")
            until(lambda: all([call.status for call in calls(chat.context)[:1]] == ["ok"] for chat in chats))
            assert [calls(chat.context)[0].result for chat in chats] == [f"for {chat.id}" for chat in chats]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    done = Counter(effects.read_text().splitlines())
    assert (len(done), set(done.values())) == (13, {1})
