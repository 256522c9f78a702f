"""Elicitation, resources and prompts, against a server on the official SDK."""

import asyncio
import time

import pytest
from mcp import types
from mcp.server import mcpserver

from agent_core import Agent, AgentError, Context, Hook, Media
from agent_core.testing import ScriptedModel
from agent_tools import MCPServer, ToolContext, calls, deny, supply, tool
from tests.tools.sources.mcp.support import hosted, legacy, named
from tests.tools.sources.support import ask, run, use

FORM = {
    "type": "object",
    "properties": {"seats": {"type": "integer"}, "window": {"type": "boolean", "default": True}},
    "required": ["seats"],
}
sdk, rounds = mcpserver.MCPServer("sdk", log_level=None), []


@sdk.tool()
async def book(context: mcpserver.Context, times: int = 1, url: str = "") -> str | types.InputRequiredResult:
    rounds.append(context.request_state)
    if context.protocol_version < "2026":
        answer = await context.session.elicit_form("How many?", FORM, context.request_context.request_id)
        return f"{answer.action} {answer.content}"
    asked = int(context.request_state or 0)
    if asked == times:
        return f"{context.input_responses['q'].action} {context.input_responses['q'].content}"
    question = types.ElicitRequestFormParams(message="How many?", requested_schema=FORM)
    if url:
        question = types.ElicitRequestURLParams(message="Pay here", url=url)
    requests = {"q": types.ElicitRequest(params=question)}
    return types.InputRequiredResult(input_requests=requests, request_state=str(asked + 1))


@sdk.resource("notes://today")
def today() -> str:
    return "Buy milk"


@sdk.resource("scans://{name}", mime_type="application/pdf")
def scan(name: str) -> bytes:
    return b"%PDF-" + name.encode()


@sdk.prompt()
def review(topic: str) -> str:
    return f"Review {topic}"


@pytest.fixture(scope="module")
def url():
    app = sdk.streamable_http_app()

    async def with_older_path(scope, receive, send):
        """With the query ?older, it refuses the newest protocol's greeting."""
        if scope.get("query_string") == b"older" and (b"mcp-method", b"server/discover") in scope["headers"]:
            scope = scope | {"path": "/none"}
        await app(scope, receive, send)

    with hosted(with_older_path) as address:
        yield address


@pytest.fixture(scope="module")
def group(url):
    with MCPServer.http("s", url, resources=True, wait=60, needs_approval=False) as server:
        yield server


def carry_on(group, context):
    return Agent(ScriptedModel("Done"), tools=[group]).run(context=Context.from_json(context.to_json()))


def question_in(result):
    assert result.status == "paused"
    return calls(result.context)[-1]


def test_a_question_is_a_waiting_call_that_another_connection_can_finish(group, url):
    rounds.clear()
    paused = run([group], ask("s__book"))
    outer, question = calls(paused.context)
    assert (question.name, question.parent, question.waiting_for) == ("mcp_question", outer.id, "result")
    assert question.arguments == {"server": "s", "message": "How many?", "schema": FORM, "round": 1}
    with MCPServer.http("s", url, needs_approval=False) as other:
        done = carry_on(other, supply(paused.context, question.id, {"seats": 2}))
    assert calls(done.context)[0].result == "accept {'window': True, 'seats': 2}"
    assert rounds == [None, "1"]


def test_an_answer_that_does_not_fit_is_asked_for_again_and_so_is_a_repeated_question(group):
    result = run([group], ask("s__book", times=2))
    result = carry_on(group, supply(result.context, question_in(result).id, {"seats": "many"}))
    assert "seats" in question_in(result).arguments["problem"]
    result = carry_on(group, supply(result.context, question_in(result).id, '{"seats": "3"}'))
    assert question_in(result).arguments["round"] == 2
    result = carry_on(group, deny(result.context, question_in(result).id))
    assert calls(result.context)[0].result == "decline None"


@pytest.mark.parametrize(("typed", "action"), [("Yes", "accept"), ("no", "decline"), ("", "decline")])
def test_an_address_to_open_takes_yes_or_no(group, typed, action):
    paused = run([group], ask("s__book", url="https://pay.test/1"))
    assert question_in(paused).arguments["url"] == "https://pay.test/1"
    done = carry_on(group, supply(paused.context, question_in(paused).id, typed))
    assert calls(done.context)[0].result == f"{action} None"


def test_a_request_that_a_crash_caught_is_not_sent_again(group):
    saved = []

    class Saving(Hook):
        def on_checkpoint(self, run):
            saved.append((len(rounds), run.context))

    rounds.clear()
    Agent(ScriptedModel(ask("s__book")), tools=[group], hooks=[Saving()]).run("Go")
    last_before_the_request = [context for sent, context in saved if sent == 0][-1]
    assert calls(carry_on(group, last_before_the_request).context)[0].status == "interrupted"
    assert len(rounds) == 1


def test_on_the_older_protocol_a_callback_answers(url):
    answers, asked = [{"seats": 4}, None, {"seats": "many"}], []

    def answer(question):
        asked.append(question)
        return answers.pop(0)

    with MCPServer.http("s", f"{url}?older", on_question=answer, wait=60, needs_approval=False) as older:
        results = [use(older, "s__book").result for _ in range(3)]
    assert results == ["accept {'window': True, 'seats': 4}", "decline None", "cancel None"]
    assert asked[0] == {"server": "s", "message": "How many?", "schema": FORM}


def test_without_a_callback_an_older_server_is_not_invited_to_ask(server):
    server.default = legacy(named("a"), capabilities=["tools", "resources"], resources_list={"resources": []})
    with MCPServer.http("s", server.url) as older:
        assert asyncio.run(older.list_resources()) == asyncio.run(older.list_prompts()) == []
        assert [tool.name for tool in asyncio.run(older.list_tools())] == ["s__a"]
    (greeting,) = [body for body in server.bodies if body["method"] == "initialize"]
    assert "elicitation" not in greeting["params"]["capabilities"]


def test_resources_are_listed_and_read_by_programs_and_by_the_model(group):
    listed = asyncio.run(group.list_resources())
    assert [item.get("uri") or item["uri_template"] for item in listed] == ["notes://today", "scans://{name}"]
    assert asyncio.run(group.read_resource("scans://a")) == [Media.from_bytes(b"%PDF-a", "application/pdf")]
    asked = [ask("s__list_resources"), *(ask("s__read_resource", uri=uri) for uri in ("notes://today", "no://such"))]
    listing, note, missing = calls(run([group], asked).context)
    assert (listing.result, note.result, missing.status) == (listed, "Buy milk", "error")
    assert all(tool.untrusted for tool in group.tools)


def test_a_prompt_begins_a_conversation(group):
    (prompt,) = asyncio.run(group.list_prompts())
    assert (prompt["name"], prompt["arguments"]) == ("review", [{"name": "topic", "required": True}])
    model = ScriptedModel("Fine")
    Agent(model).run(context=Context(asyncio.run(group.get_prompt("review", {"topic": "tests"}))))
    assert [message.text for message in model.requests[0].messages] == ["Review tests"]
    with pytest.raises(AgentError, match="The MCP server 's' failed"):
        asyncio.run(group.get_prompt("nothing"))


def test_the_time_that_a_person_takes_counts_for_no_call_around_the_question(url):
    def slowly(question):
        time.sleep(2)
        return {"seats": 4}

    @tool(timeout=1.5)
    async def outer(context: ToolContext) -> str:
        return await context.call("s__book", {})

    with MCPServer.http("s", f"{url}?older", on_question=slowly, wait=60, timeout=1.5, needs_approval=False) as older:
        assert "'seats': 4" in calls(run([older, outer], ask("outer")).context)[0].result


@pytest.mark.parametrize(("times", "outcome"), [(1, "accept {'window': True, 'seats': 2}"), (2, "expired")])
def test_a_server_that_has_restarted_gets_the_answer_unless_that_would_repeat_a_round(group, times, outcome):
    result = run([group], ask("s__book", times=times))
    if times == 2:
        result = carry_on(group, supply(result.context, question_in(result).id, {"seats": 1}))
    restarted = mcpserver.MCPServer("sdk", log_level=None)  # It seals its state with another key.
    restarted.tool()(book)
    with hosted(restarted.streamable_http_app()) as url, MCPServer.http("s", url, needs_approval=False) as other:
        done = carry_on(other, supply(result.context, question_in(result).id, {"seats": 2}))
    assert outcome in calls(done.context)[0].result
