"""Turns on a real Temporal server, with PostgreSQL as the store."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client

from agent_core import Agent, AgentError, ConfigurationError, Hook, Model, ModelRestarted, OutputDelta, TextDelta
from agent_core.testing import ScriptedModel
from agent_tools import (
    CallDelta,
    CallStarted,
    Conversations,
    SubagentEvent,
    ToolCall,
    ToolContext,
    calls,
    tool,
    workflow,
)
from agent_tools.conversations import ConversationBusyError, Snapshot, StoreError
from agent_tools.conversations.temporal import codec
from agent_tools.conversations.temporal.mailbox import Mailbox, latest_events
from tests.integration.store_servers import free_port, postgres_server, temporal_server
from tests.support.waiting import until
from tests.tools.conversations.crashing import effects_in, make_agent
from tests.tools.conversations.support import Gate, texts
from tests.tools.conversations.test_operating import *  # noqa: F403
from tests.tools.conversations.test_several_agents import *  # noqa: F403
from tests.tools.conversations.test_store import sql
from tests.tools.conversations.test_turns import *  # noqa: F403
from tests.tools.conversations.test_versions import *  # noqa: F403
from tests.tools.conversations.test_waking import *  # noqa: F403
from tests.tools.conversations.test_workers import *  # noqa: F403

IMPATIENT = """
from agent_tools.conversations.temporal import workflow
workflow._HEARTBEAT_TIMEOUT = workflow.timedelta(seconds={})
"""


@pytest.fixture(scope="module")
def address():
    with temporal_server() as running:
        yield running


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture
def url(postgres):
    return postgres.new_schema()


@pytest.fixture
def queue():
    return uuid.uuid4().hex


@pytest.fixture
def where(address, queue):
    return {"temporal": address, "task_queue": queue}


@contextmanager
def working(store, **options):
    leave = threading.Event()

    async def main():
        work = asyncio.create_task(store.awork(until=(stop := asyncio.Event()), **options))
        await asyncio.to_thread(leave.wait)
        stop.set()
        await work

    thread = threading.Thread(target=asyncio.run, args=[main()])
    thread.start()
    try:
        yield
    finally:
        leave.set()
        thread.join()


@pytest.fixture
def opened(url, address):
    """A client, and for an agent with something to say a worker in a thread. They share only the servers."""
    with ExitStack() as stack:

        def open_store(*replies, agent=None, worker=None, record=False, **options):
            served = agent or Agent(ScriptedModel(*replies), **options)
            where = {"temporal": address, "task_queue": uuid.uuid4().hex, "record": record}
            if agent or replies:
                stack.enter_context(working(stack.enter_context(Conversations(served, url, **where)), **worker or {}))
            return stack.enter_context(Conversations(served, url, **where))

        yield open_store


@pytest.fixture
def start_worker(url, address, queue, tmp_path):
    """Starts the real command."""
    workers = []

    def start(pause, patience=None):
        module = f"served{len(workers)}"
        (tmp_path / f"{module}.py").write_text(
            f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})\n"
            f"from tests.tools.conversations.crashing import make_agent\nagent = make_agent('effects', {pause})\n"
            + (IMPATIENT.format(patience) if patience else "")
        )
        command = [sys.executable, "-c", "from agent_tools.app.cli import main; main()", "worker"]
        command += ["--agent", f"{module}:agent", "--db", url, "--temporal", address, "--task-queue", queue]
        workers.append(subprocess.Popen(command, cwd=tmp_path))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()


@pytest.fixture
def client(url, address, queue):
    with Conversations(make_agent(None), url, temporal=address, task_queue=queue) as store:
        yield store


def test_100_conversations_outlive_a_killed_worker_and_their_approvals_a_restart(client, start_worker, tmp_path):
    effects = tmp_path / "effects"
    chats = [client.open(f"c{number}") for number in range(100)]
    doomed, survivor = start_worker(pause=1000), start_worker(pause=0.1)

    def kill_midway():
        until(lambda: sum(int(pid) == doomed.pid for _, _, pid in effects_in(effects)) >= 30)
        doomed.kill()

    async def send_all():
        results = await asyncio.gather(asyncio.to_thread(kill_midway), *(chat.asend(chat.id) for chat in chats))
        return results[1:]

    async def resume_all():
        return await asyncio.gather(*(chat.aresume() for chat in chats))

    for worker in (doomed, survivor):  # Or the first to start could take every turn.
        until(lambda worker=worker: f"{worker.pid}@" in pollers(client))
    assert {result.status for result in asyncio.run(send_all())} == {"paused"}
    survivor.kill()
    start_worker(pause=0), start_worker(pause=0)
    for chat in chats:
        chat.approve("refund")
    assert {result.output for result in asyncio.run(resume_all())} == {"Done"}

    times = Counter(what for what, _, _ in effects_in(effects))
    outcomes = Counter()
    for chat in chats:
        assert texts(chat.context) == [chat.id, "Done"]
        for call in calls(chat.context):
            ran = times[f"{chat.id}.{call.id}"]
            outcomes[call.status] += 1
            if call.id == "lookup":
                assert call.status == "ok"
            else:
                assert (call.status, ran) in [("ok", 1), ("interrupted", 1), ("interrupted", 0)]
        assert calls(chat.context)[3].status == "ok"
    print(dict(outcomes), "idempotent reruns:", sum(count - 1 for count in times.values()))
    assert outcomes["interrupted"] >= 20


def pollers(store):
    async def ask():
        queue = TaskQueue(name=store._temporal.task_queue)
        request = DescribeTaskQueueRequest(namespace="default", task_queue=queue)
        return str(await (await store._temporal.client()).workflow_service.describe_task_queue(request))

    return asyncio.run(ask())


def test_a_frozen_worker_is_replaced_and_cannot_write_when_it_wakes(client, start_worker, tmp_path):
    frozen, chat = start_worker(pause=8, patience=6), client.open("a")
    events = chat.start("a")
    for _ in range(3):
        next(event for event in events if isinstance(event, CallStarted))
    frozen.send_signal(signal.SIGSTOP)
    start_worker(pause=0)
    restart, snapshot, *_, last = events
    assert (type(restart), type(snapshot), last.result.status) == (ModelRestarted, Snapshot, "paused")
    frozen.send_signal(signal.SIGCONT)
    frozen.terminate()
    frozen.wait(90)
    assert chat.context == last.result.context
    assert [call.status for call in calls(chat.context)] == ["interrupted", "interrupted", "ok", "pending"]


def test_a_worker_that_is_told_to_stop_ends_its_turns_first(client, start_worker, tmp_path):
    worker, chat = start_worker(pause=2), client.open("a")
    chat.start("a")
    until(lambda: effects_in(tmp_path / "effects"))
    worker.terminate()
    assert worker.wait(90) == 0
    assert [call.status for call in calls(chat.context)] == ["ok", "ok", "ok", "pending"]


def test_a_turn_that_outlasts_its_workers_grace_goes_on_elsewhere(url, address, queue, monkeypatch):
    monkeypatch.setattr("agent_tools.conversations.temporal.worker.GRACE_SECONDS", 0)
    gate = Gate()
    agent = Agent(ScriptedModel(ToolCall("", "wait"), "Done"), tools=[tool(gate.wait, idempotent=True)])
    with Conversations(agent, url, temporal=address, task_queue=queue) as store:
        with working(store):
            events = store.open("a").start("Hello")
            until(gate.entered.is_set)
        gate.open.set()
        with working(store):
            context = list(events)[-1].result.context
    assert (texts(context), calls(context)[0].status) == (["Hello", "Done"], "ok")


@pytest.mark.parametrize("stored_first", [False, True])
def test_a_new_answer_that_goes_on_elsewhere_makes_one_version(url, address, queue, monkeypatch, stored_first):
    class Slow(Hook):
        async def after_render(self, run, request):
            if model.requests and not stored_first:
                await gate.wait()

    monkeypatch.setattr("agent_tools.conversations.temporal.worker.GRACE_SECONDS", 0)
    gate = Gate()
    model = ScriptedModel("Old", *[ToolCall("", "wait")] * stored_first, "New")
    agent = Agent(model, hooks=[Slow()], tools=[tool(gate.wait, idempotent=True)])
    with Conversations(agent, url, temporal=address, task_queue=queue) as store, ThreadPoolExecutor() as pool:
        with working(store):
            (chat := store.open("a")).send("Hello")
            again = pool.submit(chat.regenerate)
            until(gate.entered.is_set)
        gate.open.set()
        with working(store):
            assert texts(again.result(90).context) == texts(chat.context) == ["Hello", "New"]
        assert ([place.count for place in chat.versions], len(calls(chat.context))) == ([2], stored_first)


def test_a_new_client_joins_a_turn_that_another_began(opened):
    gate = Gate()
    store = opened(ToolCall("", "wait"), "It is so", tools=[gate.wait])
    store.open("a").start("Hello")
    store.close()
    until(gate.entered.is_set)
    events = opened().open("a").watch()
    next(event for event in events if isinstance(event, CallStarted))
    gate.open.set()
    assert list(events)[-1].result.output == "It is so"


def test_a_queued_turn_counts_as_running_and_is_cancelled_without_a_worker(opened, url):
    chat = opened().open("a")
    events = chat.start("Hello")
    assert (next(events), chat.is_running()) == (Snapshot(chat.context), True)
    with pytest.raises(ConversationBusyError):
        chat.send("Again")
    assert chat.cancel()
    assert (list(events)[-1].result.status, chat.is_running()) == ("cancelled", False)
    assert sql(url, "SELECT request FROM agent_turns") == [(None,), (None,)]


@pytest.mark.parametrize("act", [lambda chat: chat.cancel(), lambda chat: chat.send("Hello")])
def test_a_turn_whose_client_died_before_it_told_temporal_is_not_running_for_ever(opened, act):
    store = opened("Hi")
    chat = store.open("a")
    Mailbox(store._store, "lost").post(chat._ref, {})
    act(chat)
    assert (chat.status, store.purge(before=time.time())) == ("idle", 1)


def test_a_job_wakes_although_its_worker_died_as_soon_as_the_turn_had_an_outcome(opened, monkeypatch):
    @workflow
    async def nap(text: str, context: ToolContext) -> str:
        await context.sleep(1)
        return text

    async def die(runner):
        await runner.store.database.release(runner.token)
        raise StoreError("The worker is gone.")

    store = opened(agent=nap)
    chat = store.open("a")
    with monkeypatch.context() as patch:
        patch.setattr("agent_tools.conversations.runner.TurnRunner.release", die)
        assert chat.send("Rested").status == "paused"
    time.sleep(1)
    store.run_due()
    assert calls(chat.context)[0].result == "Rested"


def test_only_ids_go_through_temporal(opened, address):
    class Failing(Hook):
        def after_run(self, run, result):
            raise KeyError("private-error")

    chat = opened("private-reply", hooks=[Failing()]).open("private-id", owner="private-owner")
    with pytest.raises(AgentError, match="KeyError.*private-error"):
        chat.send("private-input", deps="private-deps")

    async def history():
        handle = (await Client.connect(address)).get_workflow_handle(f"conversation-{chat._ref.key}")
        return b"".join(event.SerializeToString() for event in (await handle.fetch_history()).events)

    recorded = asyncio.run(history())
    assert b"agent_core.run_turn" in recorded and b"private" not in recorded


def test_models_go_by_name_and_deps_as_data(opened, server, url):
    def who(context: ToolContext):
        return context.deps.pop()

    other = server.script("From the other").model("anthropic")
    worker = {"models": [other], "deps": lambda name: {name}}
    chat = opened(ToolCall("", "who"), "Hi", tools=[who], worker=worker).open("a")
    assert calls(chat.send("Hello", deps="ann").context)[0].result == "ann"
    assert chat.send("And you?", model=other).output == "From the other"
    with pytest.raises(ConfigurationError, match="worker has no model"):
        chat.send("And you?", model=Model(str))
    with pytest.raises(ConfigurationError, match="deps must be JSON"):
        chat.send("Hello", deps=object())
    assert "test-key" not in str(sql(url, "SELECT * FROM agent_turns"))


def test_a_paused_turn_resumes_on_the_workers_model_that_it_was_sent_to(opened):
    provider = ScriptedModel(ToolCall("c", "pay"), "Private.")
    provider.model = "private"
    private, pay = Model(provider), tool(lambda: "paid", name="pay", needs_approval=True)
    chat = opened("Public.", tools=[pay], worker={"models": [private]}).open("a")
    chat.send("Pay", model=private)
    chat.approve("c")
    assert chat.resume().text == "Private."


def test_an_absent_temporal_is_a_clear_error(url):
    with Conversations(Agent(str), url, temporal=f"127.0.0.1:{free_port()}") as store:
        with pytest.raises(StoreError, match="does not answer at 127.0.0.1"):
            store.open("a").send("Hello")
        with pytest.raises(StoreError, match="does not answer"):
            store.work()


def test_a_tool_that_the_worker_lacks_is_named(opened):
    chat = opened("Hi").open("a")
    with pytest.raises(ConfigurationError, match="no tool extra.*add it to the worker's tools"):
        chat.send("Go", tools=[tool(lambda: "", name="extra")])
    assert chat.context.messages == ()


def test_deltas_cross_and_partial_output_is_thinned_out():
    pieces = [CallDelta("1", "look", '{"a'), OutputDelta([1]), TextDelta(", 2"), OutputDelta([1, 2])]
    events = [*pieces, *(SubagentEvent("c", piece) for piece in pieces)]
    crossed = [codec.load_event(json.loads(json.dumps(data)), None) for data in codec.dump_events(events)]
    assert crossed == [events[index] for index in (0, 2, 3, 4, 6, 7)]


def test_the_followers_of_a_quiet_turn_read_nothing_until_it_has_news(opened, monkeypatch):
    def counted(read):
        return lambda *arguments: reads.append(1) or read(*arguments)

    def is_quiet():
        reads.clear()
        time.sleep(1.5)
        return not reads

    reads, gate, last = [], Gate(), Gate()
    monkeypatch.setattr(Mailbox, "events_after", counted(Mailbox.events_after))
    monkeypatch.setattr("agent_tools.conversations.temporal.client.latest_events", counted(latest_events))
    tools = [gate.wait, tool(last.wait, name="last")]
    chat, seen = opened(ToolCall("", "wait"), ToolCall("", "last"), "Done", tools=tools).open("a"), []
    follower = threading.Thread(target=lambda: seen.extend(chat.stream("Hello")))
    follower.start()
    try:
        until(lambda: any(isinstance(event, CallStarted) for event in seen))
        until(is_quiet, 15)
        gate.open.set()
        until(lambda: sum(isinstance(event, CallStarted) for event in seen) == 2, 30)
    finally:
        gate.open.set()
        last.open.set()
        follower.join()
    assert seen[-1].result.text == "Done"
