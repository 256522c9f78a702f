"""A server's state, and how long a turn waits for it."""

import asyncio
import sys
import threading

import pytest

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import MCPServer, calls
from agent_tools.sources.mcp import client, connection
from tests.support.server import Raw, Server
from tests.support.waiting import until
from tests.tools.sources import mcp_mock
from tests.tools.sources.mcp.support import legacy, named
from tests.tools.sources.support import ask, offered, run, use


def held(handler, method, gate):
    def answer(request):
        if request.body["method"] == method:
            gate.wait(60)
        return handler(request)

    return answer


def tools_offered(*groups):
    model = ScriptedModel("Hello")
    Agent(model, tools=groups).run("hi")
    return offered(model.requests[0])


def test_a_silent_server_does_not_hold_up_a_turn_and_joins_once_it_answers(server, caplog):
    for method in ("initialize", "tools/list"):
        gate = threading.Event()
        server.default = held(legacy(named("a")), method, gate)
        with MCPServer.http("s", f"{server.url}/mcp", wait=0.1, needs_approval=False) as group:
            assert group.status.state == "idle"
            assert tools_offered(group) == [] and group.status.state == "connecting"
            assert "has not answered in 0.1 s" in caplog.text
            gate.set()
            until(lambda: group.status.state == "connected")
            assert [tool.name for tool in group.tools] == ["s__a"]
            assert tools_offered(group) == ["s__a"]
        assert group.status.state == "idle"


def test_a_server_is_connecting_for_as_long_as_it_is_being_checked(server):
    async def check(group):
        checking = asyncio.create_task(group.check())
        await asyncio.sleep(0)
        until(lambda: len(server.requests) > asked and not group._connections[-1]._listing.locked())
        meanwhile = group.status.state  # The refusal has come, and this loop has not yet heard of it.
        return meanwhile, (await checking).state

    server.default = legacy(named("a"))
    with MCPServer.http("s", f"{server.url}/mcp") as group:
        assert tools_offered(group) == ["s__a"]
        server.default, asked = (lambda request: Raw("", 502)), len(server.requests)
        assert asyncio.run(check(group)) == ("connecting", "failed")


@pytest.fixture
def after(monkeypatch):
    """Makes a server that runs some Python first. The default wait is a second."""
    monkeypatch.setattr("agent_tools.sources.mcp.server._WAIT_SECONDS", 1.0)
    monkeypatch.setattr(connection, "_WORK_POLL_SECONDS", 0.3)

    def make(code, **options):
        script = '"$0" -S -c "import sys, time\n$1"; exec "$0" -S "$2"'
        return MCPServer.stdio(
            "m", "sh", ["-c", script, sys.executable, code, mcp_mock.__file__], needs_approval=False, **options
        )

    return make


def test_a_turn_waits_for_a_program_that_is_busy_starting_but_not_for_an_idle_one(after, monkeypatch):
    monkeypatch.setattr("agent_tools.sources.mcp.transports._BUSY_CPU_SECONDS", 0.005)
    work = "end = time.time() + 2\nwhile time.time() < end: sum(range(10**6)); time.sleep(0.03)"
    with after(work) as busy, after(work, wait=0.5) as limited, after("sys.stdin.read()") as idle:
        assert "m__echo" in tools_offered(busy)
        assert tools_offered(limited) == [] and tools_offered(idle) == []


def test_a_turn_waits_for_a_connect_timeout_that_was_given(after):
    with after("time.sleep(2)", connect_timeout=60) as group:
        assert "m__echo" in tools_offered(group)


def test_a_program_that_ignores_the_newer_handshake_is_soon_offered_the_older(after, monkeypatch):
    monkeypatch.setattr(client, "_PROBE_SECONDS", 0.3)
    monkeypatch.setattr("mcp.client.session.DISCOVER_TIMEOUT_SECONDS", 600)
    with after("sys.stdin.readline()", wait=30) as group:
        assert "m__echo" in tools_offered(group)


def test_a_call_waits_for_its_own_server(server):
    gate = threading.Event()
    server.default = held(legacy(named("a")), "initialize", gate)

    def call_it(request):
        threading.Timer(0.3, gate.set).start()
        return ask("s__a")

    with MCPServer.http("s", f"{server.url}/mcp", wait=0.05, needs_approval=False) as group:
        assert calls(run([group], call_it).context)[0].status == "ok"


def test_a_server_that_is_slow_to_list_again_keeps_its_tools(server):
    about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "s", "version": "1"}}
    start, gate = {"protocolVersion": "2025-11-25", **about}, threading.Event()
    server.default = legacy(named("a"), initialize=start)
    with MCPServer.http("s", f"{server.url}/mcp", wait=0.1, needs_approval=False) as group:
        asyncio.run(group.list_tools())
        assert tools_offered(group) == ["s__a"]
        server.default = held(legacy(named("a", "b")), "tools/list", gate)
        assert use(group, "s__a").status == "ok"
        assert tools_offered(group) == ["s__a"]
        gate.set()
        until(lambda: tools_offered(group) == ["s__a", "s__b"])


def test_servers_connect_side_by_side(server):
    both = threading.Barrier(2)
    with Server() as other:
        server.default = other.default = held(legacy(named("a")), "initialize", both)
        with MCPServer.http("p", server.url, wait=30) as p, MCPServer.http("q", other.url, wait=30) as q:
            assert tools_offered(p, q) == ["p__a", "q__a"]


def test_the_reason_for_a_failure_can_be_read(server):
    server.default = Raw("", 404)
    with MCPServer.http("s", f"{server.url}/mcp", wait=60) as group:
        assert tools_offered(group) == []
        assert group.status.state == "failed" and "HTTP 404; check its URL" in group.status.reason
