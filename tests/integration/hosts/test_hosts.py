"""An agent with a tool, inside the real programs that users run it in."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from agent_core import Agent, ConfigurationError
from agent_core.testing import ScriptedModel
from agent_tools import Conversations
from tests.support.replies import Reply, WireCall
from tests.tools.sources import mcp_mock

HERE = Path(__file__).parent


def cashier(request):
    """Charges once and answers. Told "Forever", it charges on and on."""
    messages = request.body["messages"]
    if any(message["content"] == "Forever" for message in messages):
        return Reply(calls=[WireCall("charge", {"seconds": 0.05 + len(messages) / 1e6}, f"c{len(messages)}")])
    return "Bought" if messages[-1]["role"] == "tool" else Reply(calls=[WireCall("charge", {}, "c")])


@pytest.fixture
def charges(server, tmp_path, monkeypatch):
    """Sets the shop up, and counts its charges."""
    server.default = cashier
    # By name, because a name and a number are connected to in different ways.
    monkeypatch.setenv("SHOP_URL", f"http://localhost:{server.server_port}/v1")
    monkeypatch.setenv("SHOP_FOLDER", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(HERE), prepend=os.pathsep)
    for name in ("HOME", "XDG_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return lambda: len((tmp_path / "charges").read_text())


@pytest.fixture
def start(charges):
    with ExitStack() as stack:

        def module(command, **options):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-m", *command.split()], **options))
            stack.callback(process.terminate)
            return process

        yield module


@pytest.fixture
def serve(start):
    """Starts a web server on a socket that already listens, so that there is nothing to wait for."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def web_server(command):
            start(command.format(fd=listener.fileno()), pass_fds=[listener.fileno()])
            return lambda path: httpx.get(f"http://127.0.0.1:{listener.getsockname()[1]}{path}", timeout=60).json()

        yield web_server


def test_uvicorn_with_uvloop(serve, charges):
    get = serve("uvicorn shop:asgi --fd {fd} --loop uvloop --lifespan off")
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(get, ["/", "/stream", "/sync"] * 2)) == [{"text": "Bought", "loop": "uvloop"}] * 6
    assert charges() == 6


def test_gunicorn_forks_after_a_run(serve, charges, server):
    get = serve("gunicorn shop:warmed_up() --bind fd://{fd} --preload --workers 2 --max-requests 2")
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(get, ["/"] * 6))
    assert {answer["text"] for answer in answers} == {"Bought"} and len({answer["pid"] for answer in answers}) > 2
    assert charges() == 7
    assert server.requests[0].port not in {request.port for request in server.requests[2:]}


def test_celerys_soft_time_limit_stops_the_charges(start, charges, server, tmp_path, monkeypatch):
    from celery.exceptions import SoftTimeLimitExceeded

    monkeypatch.syspath_prepend(HERE)
    from shop_tasks import buy

    # The tables are made before the worker starts, or both processes would try at once.
    first = buy.delay("Buy")
    assert first.state == "PENDING"
    start("celery --app shop_tasks worker --pool prefork --concurrency 1 --without-mingle --without-gossip")
    assert first.get(timeout=90, interval=0.05) == "Bought"
    with pytest.raises(SoftTimeLimitExceeded):
        buy.apply_async(["Forever"], soft_time_limit=1.5).get(timeout=60, interval=0.05)
    # The same process takes this task. By its end, a run that had gone on would have charged many times.
    at_the_limit = charges()
    for _ in range(5):
        assert buy.delay("Buy").get(timeout=60, interval=0.1) == "Bought"
    assert at_the_limit > 1 and charges() == at_the_limit + 5


@pytest.fixture
def kernel(charges, tmp_path):
    from jupyter_client import KernelManager

    manager = KernelManager(ip="127.0.0.1")
    manager.start_kernel()
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(90)
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_jupyter_kernel_runs_awaits_and_interrupts(kernel, charges, server):
    manager, client = kernel

    def cell(code):
        printed = []
        reply = client.execute_interactive(code, timeout=60, stop_on_error=False, output_hook=printed.append)["content"]
        return reply.get("ename") or "".join(message["content"].get("text", "") for message in printed).strip()

    assert cell("from shop import agent; print(agent.run('Buy').text)") == "Bought"
    assert cell("print((await agent.arun('Buy')).text)") == "Bought"
    assert cell("print(list(agent.stream('Buy'))[-1].result.text)") == "Bought"
    server.script(cashier, lambda request: (manager.interrupt_kernel(), server.closing.wait(60), "Too late")[-1])
    assert cell("agent.run('Forever')") == "KeyboardInterrupt"
    assert cell("print(agent.run('Buy').text)") == "Bought"
    assert charges() == 5


def test_gevent(charges):
    command = [sys.executable, HERE / "under_gevent.py", mcp_mock.__file__]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("done\n", "")


def test_trio_is_told_what_to_do_and_that_works(tmp_path):
    import trio

    agent = Agent(ScriptedModel("Hello"))

    async def main():
        with Conversations(agent, f"sqlite:///{tmp_path}/chats.db") as store:
            for begin in (
                agent.arun,
                lambda text: anext(agent.astream(text)),
                lambda text: anext(agent.amap([text])),
                store.create().asend,
                lambda _: store.aclose(),
            ):
                with pytest.raises(ConfigurationError, match="trio.to_thread.run_sync"):
                    await begin("Hi")
        return await trio.to_thread.run_sync(agent.run, "Hi")

    assert trio.run(main).text == "Hello"
