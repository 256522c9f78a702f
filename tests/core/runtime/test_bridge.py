"""The sync API when its caller is interrupted, when a task exits, and when it is called from inside itself."""

import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_core import Agent, ConfigurationError, Hook, Message
from agent_core.extend import run_sync
from agent_core.extend.plumbing import in_thread
from agent_core.testing import ScriptedModel

pytestmark = pytest.mark.timeout(60)

CALLS = pytest.mark.parametrize(
    "call", [lambda agent: agent.run("Hi"), lambda agent: list(agent.stream("Hi"))], ids=["run", "stream"]
)


class SoftTimeLimit(Exception):
    pass


class Endless:
    """A model that signals the main thread, and answers only after the test has failed."""

    def __init__(self):
        self.stopped = threading.Event()

    async def reply(self, request):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        try:
            await asyncio.sleep(20)
        except asyncio.CancelledError:
            await asyncio.sleep(0.01)
            self.stopped.set()
            raise
        return "Too late"


@pytest.fixture
def on_signal():
    def install(kind):
        def handler(*_):
            raise kind

        signal.signal(signal.SIGUSR1, handler)

    if not hasattr(signal, "SIGUSR1"):
        pytest.skip("It needs POSIX signals.")
    earlier = signal.getsignal(signal.SIGUSR1)
    yield install
    signal.signal(signal.SIGUSR1, earlier)


@CALLS
@pytest.mark.parametrize("kind", [SoftTimeLimit, SystemExit, TimeoutError, KeyboardInterrupt])
def test_the_run_has_stopped_when_a_signal_handlers_exception_arrives(on_signal, call, kind):
    on_signal(kind)
    model = Endless()
    with pytest.raises(kind):
        call(Agent(model.reply))
    assert model.stopped.is_set()


def test_a_timeout_error_is_not_lost_while_the_loop_is_being_woken(on_signal):
    on_signal(TimeoutError)

    async def signals_at_once():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        await asyncio.sleep(5)

    for _ in range(200):
        with pytest.raises(TimeoutError):
            run_sync(signals_at_once())


def test_a_signal_handlers_exception_carries_the_context(on_signal):
    on_signal(SoftTimeLimit)
    with pytest.raises(SoftTimeLimit) as caught:
        Agent(Endless().reply).run("Hi")
    assert caught.value.context.messages == (Message.user("Hi"),)


@CALLS
@pytest.mark.parametrize("blocks_the_loop", [False, True])
def test_an_interruption_stops_the_runs_inside_the_run(on_signal, call, blocks_the_loop):
    on_signal(SoftTimeLimit)
    inner = Endless()

    def in_a_thread(request):
        return Agent(inner.reply).run("Hi").text

    async def on_the_loop(request):
        return in_a_thread(request)

    with pytest.raises(SoftTimeLimit):
        call(Agent(on_the_loop if blocks_the_loop else in_a_thread))
    assert inner.stopped.wait(10)


def test_an_abandoned_thread_begins_no_other_run():
    abandoned, ended, model = threading.Event(), threading.Event(), ScriptedModel("Hello")

    def late():
        abandoned.wait()
        try:
            Agent(model).run("Hi")
        finally:
            ended.set()

    with pytest.raises(TimeoutError):
        run_sync(asyncio.wait_for(in_thread(late), 0.01))
    abandoned.set()
    assert ended.wait(30) and model.requests == []


@CALLS
@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt])
def test_an_exit_in_a_hook_reaches_the_caller_and_later_runs_work(call, kind):
    class Exits(Hook):
        def before_run(self, run):
            raise kind(3)

    with pytest.raises(kind, match="3"):
        call(Agent(ScriptedModel("Hello"), hooks=[Exits()]))
    assert Agent(ScriptedModel("Hello")).run("Hi").text == "Hello"


@pytest.mark.parametrize("end", [sys.exit, lambda: asyncio.get_running_loop().stop()], ids=["exit", "stop"])
def test_a_stray_task_cannot_end_the_loop(end):
    async def stray():
        end()

    async def model(request):
        await asyncio.gather(stray(), return_exceptions=True)
        return "Hello"

    assert Agent(model).run("Hi").text == "Hello"


def calling(agent, how):
    def in_a_thread(request):
        return agent.run("Hi").text

    async def on_the_loop(request):
        return in_a_thread(request)

    async def streaming(request):
        return list(agent.stream("Hi"))[-1].result.text

    async def through_a_pool(request):
        with ThreadPoolExecutor() as pool:
            return pool.submit(in_a_thread, request).result()

    return Agent({"thread": in_a_thread, "loop": on_the_loop, "stream": streaming, "pool": through_a_pool}[how])


@pytest.mark.parametrize("chain", ["loop thread", "stream thread", "loop loop thread loop thread", "pool thread"])
def test_sync_runs_nest_in_any_order(chain, monkeypatch):
    monkeypatch.setattr("agent_core._internal.bridge._BLOCKED_SECONDS", 0.1 if "pool" in chain else 600)
    agent = Agent(ScriptedModel("Leaf"))
    for how in reversed(chain.split()):
        agent = calling(agent, how)
    assert agent.run("Hi").text == "Leaf"


def test_a_run_that_blocks_the_loop_does_not_hold_up_a_new_one(monkeypatch):
    monkeypatch.setattr("agent_core._internal.bridge._BLOCKED_SECONDS", 600)
    blocked, other_done = threading.Event(), threading.Event()

    def slow(request):
        blocked.set()
        return str(other_done.wait(20))

    with ThreadPoolExecutor() as pool:
        outer = pool.submit(calling(Agent(slow), "loop").run, "Hi")
        assert blocked.wait(20)
        Agent(ScriptedModel("Hello")).run("Hi")
        other_done.set()
        assert outer.result().text == "True"


def test_threads_share_one_loop_so_that_they_can_share_a_client():
    everyone = asyncio.Barrier(4)

    async def meet():
        await everyone.wait()
        return asyncio.get_running_loop()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: run_sync(meet()), range(4)))) == 1


@pytest.mark.parametrize("begin", [lambda agent: agent.arun("Hi"), lambda agent: anext(agent.astream("Hi"))])
def test_without_asyncio_the_error_says_that_it_is_needed(begin):
    with pytest.raises(ConfigurationError, match="need an asyncio event loop"):
        begin(Agent(ScriptedModel("Hello"))).send(None)


def test_a_run_works_while_the_program_exits():
    code = (
        "import atexit; atexit.register(lambda: print(ask()))\n"
        "from agent_core import Agent; from agent_core.testing import ScriptedModel\n"
        "ask = lambda: Agent(ScriptedModel('Hello')).run('Hi').text; ask()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=50)
    assert done.stdout == "Hello\n" or "can't create new thread" in done.stderr  # Python 3.12 allows none by then.


def test_what_a_thread_sends_to_the_loop_arrives_before_its_result(monkeypatch):
    class Quick(threading.Thread):
        def start(self):
            super().start()
            self.join()

    async def call():
        heard = []
        await in_thread(asyncio.get_running_loop().call_soon_threadsafe, heard.append, "progress")
        return heard.copy()

    monkeypatch.setattr(threading, "Thread", Quick)
    assert asyncio.run(call()) == ["progress"]
