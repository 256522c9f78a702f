"""Our MCP server, as the official Python client and our own use it."""

import asyncio

import httpx
import pytest
from mcp import Client, types
from mcp.client.oauth import BearerAuth

from agent_core import Agent, ConfigurationError, Media, ProviderError
from agent_core.testing import ScriptedModel, override
from agent_tools import MCPServer, Tool, Toolbox, ToolContext, ToolGroup, calls, handoff, mcp_server, supply, tool
from tests.tools.sources.mcp.support import hosted
from tests.tools.sources.support import ask, run

both_protocols = pytest.mark.parametrize("mode", ["auto", "legacy"])
refunds = []


@pytest.fixture(autouse=True)
def _no_refunds_yet():
    refunds.clear()


@tool(read_only=True, untrusted=True)
def look_up(order: int, context: ToolContext) -> dict:
    """Finds an order."""
    context.progress("searching")
    return {"order": order, "for": context.deps}


@tool(needs_approval=True)
def refund(order: int, note: str = "") -> str:
    refunds.append(order)
    return "Refunded"


def answering(*answers):
    """An elicitation callback, which keeps what it was asked."""
    remaining = list(answers)

    async def callback(context, params):
        callback.asked.append(params.message)
        answer = remaining.pop(0)
        if isinstance(answer, dict):
            return types.ElicitResult(action="accept", content=answer)
        return types.ElicitResult(action=answer)

    callback.asked = []
    return callback


def call_all(server, *requests, **options):
    """Each result as (is_error, text), and the progress messages."""
    progress = []

    async def note(done, total, message):
        progress.append(message)

    async def main():
        async with Client(server, **options) as client:
            return [await client.call_tool(name, arguments, progress_callback=note) for name, arguments in requests]

    return [(result.is_error, result.content[0].text) for result in asyncio.run(main())], progress


@both_protocols
def test_tools_are_listed_validated_and_run(mode):
    chart = tool(lambda: ["Sales", Media.from_bytes(b"\x89PNG", "image/png")], name="draw/chart")
    off = ToolGroup("off", [refund], enabled=False)
    server = mcp_server(Toolbox([look_up, chart, off], on_error="halt", max_retries=0), deps="ada")

    async def main():
        async with Client(server, mode=mode) as client:
            first, second = (await client.list_tools()).tools
            assert (first.description, first.input_schema) == ("Finds an order.", look_up.parameters)
            assert first.annotations.read_only_hint and not second.annotations.read_only_hint
            found = await client.call_tool("look_up", {"order": 7})
            assert found.structured_content == {"order": 7, "for": "ada"}
            assert (await client.call_tool(second.name)).content[1].mime_type == "image/png"
            for name, why in [("look_up", "not valid"), ("refund", "switched off"), ("nothing", "Unknown tool")]:
                refused = await client.call_tool(name, {"order": "x"})
                assert refused.is_error and why in refused.content[0].text

    with override(ScriptedModel()):  # Any call of a model would fail.
        asyncio.run(main())


@both_protocols
def test_only_an_accepted_form_approves_a_call(mode):
    callback = answering("decline", "cancel", {"approve": False}, "accept")
    requests = [("refund", {"order": order, "note": "\u202eok"}) for order in range(4)]
    results, _ = call_all(mcp_server([refund]), *requests, mode=mode, elicitation_callback=callback)
    assert [failed for failed, _ in results] == [True, True, True, False] and refunds == [3]
    assert callback.asked[0] == 'Allow this call of refund?\n{\n  "order": 0,\n  "note": "\\u202eok"\n}'


@both_protocols
def test_a_client_that_cannot_ask_gets_nothing_approved(mode):
    ((failed, text),), _ = call_all(mcp_server(refund), ("refund", {"order": 1}), mode=mode)
    assert failed and "needs approval" in text and not refunds


@both_protocols
def test_an_agent_reports_progress_and_asks_from_within(mode):
    asks_user = Tool.from_schema("ask_user", "", {"type": "object"}, read_only=True)
    replies = [ask("look_up", order=1), [ask("refund", order=1), ask("ask_user")], "All done", ProviderError("Down")]
    model, callback = ScriptedModel(*replies), answering("accept", {"result": "Thanks"})
    server = mcp_server(Agent(model, name="shop", tools=[look_up, refund, asks_user]))
    results, progress = call_all(server, *[("shop", {"task": "Go"})] * 2, mode=mode, elicitation_callback=callback)
    assert results == [(False, "All done"), (True, "ProviderError: Down")] and refunds == [1]
    assert progress == ["Calling look_up", "searching", "Calling refund"]
    assert [result.value for result in model.requests[2].messages[-1].parts] == ["Refunded", "Thanks"]


def test_an_approval_cannot_be_replayed():
    async def main():
        async with Client(mcp_server([refund]), elicitation_callback=answering()) as client:
            first = await client.session.call_tool("refund", {"order": 1}, allow_input_required=True)
            answers = {key: types.ElicitResult(action="accept") for key in first.input_requests}
            again = {"input_responses": answers, "request_state": first.request_state}
            return [(await client.call_tool("refund", {"order": 1}, **again)).is_error for _ in range(2)]

    assert asyncio.run(main()) == [False, True] and refunds == [1]


def test_the_guard_holds_from_one_call_to_the_next():
    send, callback = tool(lambda: "Sent", name="send"), answering("decline")
    requests = [("send", {}), ("look_up", {"order": 1}), ("send", {})]
    results, _ = call_all(mcp_server(Toolbox([look_up, send], guard=True)), *requests, elicitation_callback=callback)
    assert [failed for failed, _ in results] == [False, False, True]
    assert "others could have written" in callback.asked[0]


@both_protocols
def test_a_cancelled_request_stops_the_tool(mode):
    async def main():
        started, stopped = asyncio.Event(), asyncio.Event()

        async def wait():
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                stopped.set()

        async with Client(mcp_server([wait]), mode=mode) as client:
            request = asyncio.create_task(client.call_tool("wait"))
            await started.wait()
            request.cancel()
            await asyncio.wait_for(stopped.wait(), 60)
            assert (await client.list_tools()).tools

    asyncio.run(main())


def test_http_needs_the_token_and_our_own_client_can_approve():
    server = mcp_server([refund])
    headers = {"authorization": f"Bearer {server.token}"}
    with hosted(server.streamable_http_app()) as url, httpx.Client(trust_env=False) as http:
        for sent, status in [
            ({}, 401),
            ({"authorization": "Bearer wrong"}, 401),
            (headers | {"origin": "https://elsewhere.test"}, 403),
            (headers | {"host": "elsewhere.test"}, 421),
        ]:
            assert http.post(url, json={}, headers=sent).status_code == status
        options = {"mode": "legacy", "auth": BearerAuth(server.token), "elicitation_callback": answering("accept")}
        assert call_all(url, ("refund", {"order": 1}), **options)[0] == [(False, "Refunded")]
        with MCPServer.http("s", url, headers=headers, needs_approval=False) as group:
            paused = run([group], ask("s__refund", order=2)).context
            assert refunds == [1]
            Agent(ScriptedModel("Done"), tools=[group]).run(context=supply(paused, calls(paused)[-1].id, "yes"))
    assert refunds == [1, 2]


def test_the_sdks_decorator_adds_tools_beside_ours():
    server = mcp_server([look_up])
    server.tool(name="ping")(lambda: "pong")
    assert [tool.name for tool in asyncio.run(server.list_tools())] == ["look_up", "ping"]
    assert call_all(server, ("ping", {}))[0] == [(False, "pong")]


def test_what_cannot_be_served_is_refused():
    with pytest.raises(ConfigurationError, match="token=False"):
        mcp_server([refund], token="")
    with pytest.raises(ConfigurationError, match="Give it a token"):
        mcp_server([refund], token=False).streamable_http_app(host="example.test")
    with pytest.raises(ConfigurationError, match="handoff"):
        mcp_server([handoff(Agent(ScriptedModel(), name="other"), "Anything")])


def test_a_result_that_is_no_object_is_wrapped_as_the_sdk_wraps_it():
    async def main():
        async with Client(mcp_server([tool(lambda: [7, 8], name="unpaid")])) as client:
            return await client.call_tool("unpaid")

    assert asyncio.run(main()).structured_content == {"result": [7, 8]}


def test_an_agent_that_cannot_ask_says_what_it_had_done():
    model = ScriptedModel(ask("look_up", order=1), ask("refund", order=1))
    ((failed, text),), _ = call_all(
        mcp_server(Agent(model, name="shop", tools=[look_up, refund])), ("shop", {"task": "Go"})
    )
    assert failed and "needs approval" in text and 'look_up({"order":1}): ok' in text
