"""Where a user's sync code runs: never on a loop, and under a sync run on the caller's thread."""

import asyncio
import contextvars
import signal
import sys
import threading
import time

import pytest

from agent_core import Agent, Hook, Message
from agent_core._internal import bridge
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, ToolCall, ToolGroup, ToolHook, tool
from tests.support.replies import call
from tests.support.waiting import until

STAGES = """before_run check_input after_render before_send after_model_call check_output on_checkpoint after_run
on_iteration_start prepare_messages supply_result prepare_result on_iteration_end""".split()  # noqa: SIM905
CALLBACKS = {*STAGES, "instructions", "permitted", "needs_approval", "process", "instructions_for"}


def look() -> str:
    """Looks."""
    return "Seen."


def send(agent):
    with Conversations(agent, "sqlite://") as store:
        store.open("a").send("Go")


def stream_stored(agent):
    with Conversations(agent, "sqlite://") as store:
        list(store.open("a").stream("Go"))


async def run_inside_a_loop(agent):
    agent.run("Go")


@pytest.mark.parametrize(
    ("drive", "is_lent"),
    [
        (lambda agent: agent.run("Go"), True),
        (lambda agent: list(agent.stream("Go")), True),
        (send, True),
        (stream_stored, True),
        (lambda agent: list(agent.map(["Go"])), False),
        (lambda agent: asyncio.run(agent.arun("Go")), False),
        (lambda agent: asyncio.run(run_inside_a_loop(agent)), False),
    ],
)
def test_every_sync_callback_runs_off_the_loop(server, drive, is_lent):
    seen, caller = set(), threading.current_thread()

    def noting(name, value=None):
        place = lambda: (name, asyncio._get_running_loop(), threading.current_thread() is caller)  # noqa: E731
        return lambda *_: seen.add(place()) or value

    hook = type("Audit", (ToolHook,), {stage: noting(stage) for stage in STAGES})()
    looking = tool(look, needs_approval=noting("needs_approval", False), process=[noting("process")])
    group = ToolGroup("shop", [looking], permitted=noting("permitted", True))
    group.instructions_for = noting("instructions_for", "")
    server.script(call("look"), "Done.")
    drive(Agent(server.model(), instructions=noting("instructions", ""), tools=[group], hooks=[hook]))
    assert seen == {(name, None, is_lent) for name in CALLBACKS}


def test_the_callbacks_of_different_runs_do_not_wait_for_each_other():
    together = threading.Barrier(4, timeout=10)
    agent = Agent(lambda request: "OK", instructions=lambda run: str(together.wait()))
    assert [result.text for result in agent.map(["Go"] * 4)] == ["OK"] * 4


def test_a_hook_that_overrides_nothing_is_given_no_thread(monkeypatch):
    async def look_again() -> str:
        """Looks."""
        return "Seen."

    async def model(request):
        return "Done." if len(request.messages) > 1 else Message("assistant", (ToolCall("1", "look_again"),))

    monkeypatch.delattr(bridge, "_Call")
    assert Agent(model, tools=[look_again], hooks=[Hook(), ToolHook()]).run("Go").text == "Done."


def test_a_context_variable_that_a_sync_hook_sets_holds_for_the_run():
    tenant = contextvars.ContextVar("tenant")

    class Bind(Hook):
        def before_run(self, run):
            tenant.set("acme")

    assert Agent(lambda request: tenant.get(), hooks=[Bind()]).run("Go").text == "acme"
    assert tenant.get(None) is None


def test_the_checkpoints_of_parallel_calls_are_saved_one_at_a_time():
    saving, saved = threading.Lock(), []

    class Save(Hook):
        def on_checkpoint(self, run):
            assert saving.acquire(blocking=False)
            time.sleep(0.005)
            saved.append(run.context)
            saving.release()

    model = ScriptedModel([ToolCall(str(n), "look") for n in range(4)], "Done.")
    assert asyncio.run(Agent(model, tools=[look], hooks=[Save()]).arun("Go")).context == saved[-1]


@pytest.mark.skipif(sys.platform == "win32", reason="It needs SIGUSR1.")
def test_a_signal_that_lands_in_an_approval_rule_stops_the_run():
    def time_is_up(number, frame):
        raise TimeoutError

    looking = tool(look, needs_approval=lambda arguments: signal.raise_signal(signal.SIGUSR1))
    earlier = signal.signal(signal.SIGUSR1, time_is_up)
    try:
        with pytest.raises(TimeoutError):
            Agent(ScriptedModel(ToolCall("1", "look")), tools=[looking]).run("Go")
    finally:
        signal.signal(signal.SIGUSR1, earlier)


def test_a_turn_does_not_wait_for_ever_for_a_reader_that_is_away(monkeypatch):
    class Check(Hook):
        holds_text = False

        def check_output(self, run, output):
            pass

    def model(request):
        yield "One"
        has_left.wait(10)

    has_left = threading.Event()
    monkeypatch.setattr(bridge, "_AWAY_SECONDS", 0.05)
    with Conversations(Agent(model, hooks=[Check()]), "sqlite://") as store:
        next(_held := store.open("a").stream("Go"))
        has_left.set()
        until(lambda: store.open("a").status == "idle")
