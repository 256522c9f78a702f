"""No call begins after the caller has gone, whatever the tools do about cancellation."""

import asyncio
import signal
import sys
import threading
import time

import pytest

from agent_core import Agent, Hook
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, calls, code_mode, tool
from tests.tools.runtime.nested import Shop, outline, playing, reloaded
from tests.tools.sources.support import ask, use

pytestmark = pytest.mark.timeout(60)


class SoftTimeLimit(Exception):
    pass


@pytest.fixture
def time_is_up():
    """Raises in the main thread, as a task queue does."""
    if not hasattr(signal, "SIGUSR1"):
        pytest.skip("It needs POSIX signals.")
    handled = threading.Event()

    def handler(*_):
        handled.set()
        raise SoftTimeLimit

    def send():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        handled.wait(30)
        time.sleep(0.2)  # For the handler's exception to travel up the main thread's stack.

    earlier = signal.signal(signal.SIGUSR1, handler)
    yield send
    signal.signal(signal.SIGUSR1, earlier)


@pytest.mark.parametrize("manner", ["blocks", "swallows", "wraps"])
@pytest.mark.parametrize("at_once", [1, 3])
def test_a_tool_that_defeats_cancellation_does_not_keep_the_run_alive(time_is_up, manner, at_once):
    charges = []

    @tool
    async def charge(number: int) -> str:
        charges.append(number)
        if len(charges) == 1:
            time_is_up()
        try:
            if manner != "blocks":
                await asyncio.sleep(1)
        except asyncio.CancelledError:
            if manner == "wraps":
                raise RuntimeError("the charge failed") from None
        return "charged"

    steps = ([ask("charge", number=10 * step + n) for n in range(at_once)] for step in range(3))
    model = ScriptedModel(*steps, "Done")
    with pytest.raises(SoftTimeLimit) as caught:
        Agent(model, tools=[charge]).run("Go")
    assert charges == [0] and len(model.requests) == 1
    if manner != "wraps":
        assert calls(caught.value.context)[0].result == "charged"


def test_an_exit_in_a_task_inside_a_tool_is_that_calls_error():
    async def exits():
        sys.exit(2)

    @tool
    async def work() -> str:
        await asyncio.create_task(exits())
        return "worked"

    assert use(work, "work").status == "error"


@pytest.mark.parametrize("at_once", [1, 2])
def test_an_exit_in_a_hook_reaches_a_conversations_caller_and_loses_nothing(tmp_path, at_once):
    done = []

    @tool
    def work(number: int) -> str:
        done.append(number)
        return "worked"

    class Exits(Hook):
        armed = True

        def on_checkpoint(self, run):
            if done and self.armed:
                self.armed = False
                sys.exit(3)

    model = ScriptedModel([ask("work", number=n) for n in range(at_once)], "Done")
    with Conversations(Agent(model, tools=[work], hooks=[Exits()]), f"sqlite:///{tmp_path}/chats.db") as store:
        chat = store.create()
        with pytest.raises(SystemExit, match="3"):
            chat.send("Go")
        assert chat.resume().text == "Done"
        assert "worked" in [call.result for call in calls(chat.context)] and len(set(done)) == len(done)


def stopped_in_stall(reply, tools_around, **options):
    """The agent and its context, after a cancel during the first call of ``stall``."""
    attempts = []

    async def stall() -> int:
        attempts.append(1)
        if len(attempts) == 1:
            stream.cancel()
            await asyncio.Event().wait()
        return len(attempts)

    agent = playing(reply, tools=tools_around(tool(stall, **options)))
    stream = agent.stream("Go")
    return agent, reloaded(list(stream)[-1].result.context)


def test_a_call_that_a_stopped_run_never_reached_is_known_not_to_have_run():
    reply = [ask("stall"), ask("look", order=1)]
    agent, context = stopped_in_stall(reply, lambda stall: [stall, Shop().look], alone=True)
    assert outline(agent.run("Never mind", context=context).context) == [("stall", "interrupted"), ("look", "denied")]
    assert outline(agent.run(context=context).context) == [("stall", "interrupted"), ("look", "ok")]


@pytest.mark.parametrize("idempotent", [True, False])
def test_a_stopped_program_makes_its_running_call_again_only_if_that_is_idempotent(idempotent):
    reply = ask("run_code", code="await stall()")
    agent, context = stopped_in_stall(reply, lambda stall: [code_mode([stall])], idempotent=idempotent)
    ended = [status for _, status in outline(agent.run(context=context).context)]
    assert ended == (["ok", "ok"] if idempotent else ["error", "interrupted"])
    assert outline(agent.run("Never mind", context=context).context)[1] == ("stall", "interrupted")
