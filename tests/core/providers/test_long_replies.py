"""Replies that outlast a timeout, a default limit or one response."""

import time

import pytest

from agent_core import Agent, Budget, ProviderError, TextDelta
from agent_core.providers import http
from tests.support.replies import Reply, framed
from tests.support.server import Raw, error, stream

CLAUDE = {"anthropic": "claude-sonnet-5-5", "bedrock": "us.anthropic.claude-sonnet-5"}


@pytest.mark.parametrize("format", CLAUDE)
def test_a_whole_reply_may_take_longer_than_the_timeout(server, format):
    def slowly():
        for event in Reply("word" * 8).events(format):
            time.sleep(0.15)
            yield framed(format, [event])[0]

    server.script(Raw(slowly(), headers=framed(format, [])[1]))
    assert Agent(server.model(format, CLAUDE[format], timeout=1)).run("Write.").text == "word" * 8
    assert [request.streamed for request in server.requests] == [True]


@pytest.mark.parametrize("format", CLAUDE)
def test_a_plain_answer_is_still_taken_and_a_short_one_is_not_streamed(server, format):
    agent = Agent(server.script(Raw(Reply("Long").body(format)), "Short").model(format, CLAUDE[format]))
    assert [agent.run("Hi").text, agent.run("Hi", settings={"max_tokens": 1000}).text] == ["Long", "Short"]
    assert [request.streamed for request in server.requests] == [True, False]


def test_a_role_that_may_not_stream_gets_whole_replies(server):
    denied = error(403, "User: ann is not authorized to perform: bedrock:InvokeModelWithResponseStream")
    agent = Agent(server.script(denied, "One", "Two").model("bedrock", CLAUDE["bedrock"]))
    assert [agent.run("Hi").text, agent.run("Hi").text] == ["One", "Two"]
    assert [request.streamed for request in server.requests] == [True, False, False]


def test_streaming_is_given_up_only_if_that_helped_and_only_for_a_while(server, monkeypatch):
    stray = error(400, "The stream of worker 7 is closed")
    agent = Agent(server.script(stray, stray, stray, "One", "Two").model("anthropic", CLAUDE["anthropic"]))
    monkeypatch.setattr(http, "LESSON_SECONDS", 0, raising=False)
    with pytest.raises(ProviderError):
        agent.run("Hi")
    assert [agent.run("Hi").text, agent.run("Hi").text] == ["One", "Two"]
    assert [request.streamed for request in server.requests] == [True, False, True, False, True]


def test_claude_on_bedrock_may_write_up_to_its_own_limit(server):
    assert Agent(server.model("bedrock", CLAUDE["bedrock"])).preview("Hi")["inferenceConfig"]["maxTokens"] == 128_000


def unfinished(text, token):
    body = Reply(text).body("gemini")
    body["candidates"][0] |= {"finishReason": "CONTINUATION", "continuationToken": token}
    return lambda request: stream(body) if request.streamed else Raw(body)


def test_geminis_continuation_is_carried_on(server):
    agent = Agent(
        server.script(*[unfinished("One, ", "YQ=="), unfinished("two, ", "Yg=="), "three."] * 2).model("gemini")
    )
    events = list(agent.stream("Count."))
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "One, two, three."
    for result in (events[-1].result, agent.run("Count.")):
        assert (result.status, result.text, result.context.usage.input_tokens) == ("done", "One, two, three.", 30)
    assert [body.get("continuationToken") for body in server.bodies] == [None, "YQ==", "Yg=="] * 2
    assert server.bodies[0]["contents"] == server.bodies[2]["contents"]


@pytest.mark.parametrize(("budget", "text"), [(Budget(15), "On "), (None, "On On ")])
def test_a_continuation_ends_with_the_budget_or_when_it_gets_no_further(server, budget, text):
    server.default = unfinished("On ", "YQ==")
    result = Agent(server.model("gemini"), budget=budget).run("Go.")
    assert (result.status, result.text) == ("incomplete", text)
