"""Run as a program, because gevent's patches last. It fails by an assertion."""

from gevent import monkey

monkey.patch_all()

import asyncio  # noqa: E402
import sys  # noqa: E402

import gevent  # noqa: E402
from shop import agent  # noqa: E402

from agent_core import Agent  # noqa: E402
from agent_core.extend import run_sync  # noqa: E402
from agent_core.testing import ScriptedModel  # noqa: E402
from agent_tools import MCPServer, ToolCall, calls, terminal  # noqa: E402


def uses_asyncio(request):
    return asyncio.run(asyncio.sleep(0, "Inner"))


async def nests(request):
    return agent.run("Buy").text


async def interrupted():
    try:
        await asyncio.sleep(20)
    finally:
        stopped.append(True)


assert agent.run("Buy").text == "Bought"
assert asyncio.run(agent.arun("Buy")).text == "Bought"
assert list(agent.stream("Buy"))[-1].result.text == "Bought"
assert Agent(uses_asyncio).run("Hi").text == "Inner"
assert Agent(nests).run("Hi").text == "Bought"
assert [run.get().text for run in [gevent.spawn(agent.run, "Buy") for _ in range(10)]] == ["Bought"] * 10

stopped = []
with gevent.Timeout(0.5, False):
    run_sync(interrupted())
assert stopped

with MCPServer.stdio(
    "m", sys.executable, ["-S", sys.argv[1]], env={"MOCK_LOG": "log", "MOCK_NAMES": "null"}, needs_approval=False
) as server:
    assert run_sync(server.list_tools())

model = ScriptedModel(ToolCall("", "run_terminal_command", {"command": "sleep 20; echo finished"}), "Done")
result = Agent(model, tools=[terminal(".", needs_approval=False, timeout=0.5)]).run("Go")
assert "finished" not in calls(result.context)[0].result
print("done")
