"""Real worker processes, one of which is killed. This runs on PostgreSQL and Temporal too."""

import asyncio
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, ToolCall, ToolContext, calls, tool, workflow
from tests.support.waiting import until
from tests.tools.conversations.support import Gate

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


def test_a_worker_that_stops_ends_its_running_calls_and_leaves_the_rest_to_the_next(url, where):
    done, slow, slower = [], Gate(), Gate()

    async def step(name: str) -> None:
        done.append(name)

    async def composed(context: ToolContext) -> None:
        """It could not go on elsewhere, so what it calls is not held back."""
        await slower.wait()
        await context.call(step, {"name": "inside"})

    script = ScriptedModel(ToolCall("", "composed"), ToolCall("", "step", {"name": "clerk's"}), "Done.")
    clerk = Agent(script, tools=[composed, step], name="clerk")

    @workflow
    async def branches(text: str, context: ToolContext) -> None:
        async def first():
            await context.call(slow.wait)
            await context.call(step, {"name": "next"})

        try:
            await asyncio.gather(first(), context.call(clerk, text))
        finally:
            await context.call(step, {"name": "tidy"})

    async def work_until_stopped():
        work = asyncio.create_task(store.awork(until=(stop := asyncio.Event()), max_attempts=0))
        await asyncio.to_thread(lambda: slow.entered.wait(30) and slower.entered.wait(30))
        stop.set()
        for gate in (slow, slower):
            await asyncio.sleep(0.5)
            gate.open.set()
        await asyncio.wait_for(work, 20)

    async def work_to_the_end():
        async with store.lifespan(max_attempts=0):
            await asyncio.to_thread(until, lambda: chat.status in ("idle", "failed"))

    with Conversations(branches, url, **where) as store:
        chat = store.open("job")
        chat.enqueue("Go")
        asyncio.run(work_until_stopped())
        assert done == ["inside"]
        asyncio.run(work_to_the_end())
        assert (chat.status, sorted(done), len(script.requests)) == ("idle", ["clerk's", "inside", "next", "tidy"], 3)
        assert {call.status for call in calls(chat.context)} == {"ok"}


def test_agents_of_different_names_never_run_each_others_jobs(url):
    first, second = (Agent(ScriptedModel(name), name=name) for name in ("first", "second"))
    with Conversations(first, url) as ours, Conversations(second, url) as theirs:
        ours.open("a").enqueue("Hello")
        assert (theirs.run_due(), ours.run_due(), ours.get("a").context.messages[-1].text) == (0, 1, "first")


def test_a_job_stays_in_the_queue_that_began_it_whoever_resumes_it(tmp_path):
    def deployed(version):
        @workflow
        async def job(text: str, context: ToolContext) -> str:
            return await context.wait_for("go") + version

        return Conversations(job, tmp_path / "jobs.db", task_queue=version)

    with deployed("1") as old, deployed("2") as new:
        for id in ("kept", "begun anew"):
            old.open(id).send("x")
        assert new.open("kept").resume().status == new.open("begun anew").send("y").status == "paused"
        for id in ("kept", "begun anew"):
            new.open(id).signal("go", "v")
        assert (new.run_due(), old.run_due()) == (1, 1)
        assert [new.open(id).resume().output for id in ("kept", "begun anew")] == ["v1", "v2"]
        new.open("kept").enqueue("z")
        assert (old.run_due(), new.run_due()) == (0, 1)
