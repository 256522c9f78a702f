"""What a server says about itself and its tools."""

import asyncio
import json
import time

import pytest
from mcp import types
from mcp.server import Server

from agent_core import Agent, Context
from agent_core.testing import ScriptedModel
from agent_tools import MCPServer, Toolbox, calls, set_group
from tests.tools.sources.mcp.support import ANY_OBJECT, hosted, legacy
from tests.tools.sources.support import ask, run

HINTS = {
    "silent": {},
    "writes": {"readOnlyHint": False, "destructiveHint": False, "idempotentHint": True},
    "reads": {"readOnlyHint": True},
    "browses": {"readOnlyHint": True, "openWorldHint": True},
}


@pytest.fixture
def statuses(server, tmp_path):
    """Of a call of each tool in HINTS, made at once or after an untrusted result."""
    server.default = legacy([{"name": n, "inputSchema": ANY_OBJECT, "annotations": h} for n, h in HINTS.items()])
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"s": {"url": server.url}}}))

    def of(*earlier, **options):
        with MCPServer.from_config(tmp_path / "mcp.json", wait=60, **options)[0] as group:
            result = run(Toolbox([group]), *earlier, [ask(f"s__{name}") for name in HINTS])
        return [call.status for call in calls(result.context)[len(earlier) :]]

    return of


def test_only_tools_that_are_declared_read_only_run_unasked(statuses):
    assert statuses() == ["pending", "pending", "ok", "ok"]
    assert statuses(needs_approval=True) == ["pending"] * 4


def test_after_an_untrusted_result_an_open_world_reader_waits_too(statuses):
    assert statuses(ask("s__reads", n=1)) == ["pending", "pending", "ok", "pending"]
    assert statuses(ask("s__reads", n=1), needs_approval=False) == ["ok"] * 4


@pytest.mark.parametrize(("ttl_ms", "second"), [(0, "s__t2"), (50, "s__t2"), (600_000, "s__t1")])
def test_a_list_is_kept_for_its_lifetime(ttl_ms, second):
    listings = []

    async def list_tools(context, params):
        listings.append(types.Tool(name=f"t{len(listings) + 1}", input_schema=ANY_OBJECT))
        return types.ListToolsResult(tools=listings[-1:], ttl_ms=ttl_ms)

    with hosted(Server("s", on_list_tools=list_tools).streamable_http_app()) as url, MCPServer.http("s", url) as group:
        assert asyncio.run(group.list_tools())[0].name == "s__t1"
        time.sleep(0.1)
        assert asyncio.run(group.list_tools())[0].name == second


@pytest.mark.parametrize("deferred", [False, True])
def test_the_model_gets_a_servers_instructions_while_it_is_on(server, deferred):
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
    greeting = {"protocolVersion": "2025-11-25", "instructions": "Dates are {{ UTC }}.", **about}
    server.default = legacy([{"name": "a", "inputSchema": ANY_OBJECT}], initialize=greeting)
    model = ScriptedModel("Done", "Done")
    with MCPServer.http("s", server.url, wait=60, deferred=deferred) as group:
        agent = Agent(model, instructions="Be brief.", tools=[group])
        agent.run("Go")
        agent.run("Go", context=set_group(Context(), "s", False))
    told = "Be brief.\n\nThe MCP server 's' says this of its tools:\nDates are {{ UTC }}."
    assert [request.instructions for request in model.requests] == [told, "Be brief."]
