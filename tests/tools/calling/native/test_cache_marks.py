"""Where the formats that need it are asked to cache."""

import re

import pytest
from anthropic.types import CacheControlEphemeralParam
from pydantic import TypeAdapter

from agent_core import Agent, Context, Message, SlidingWindow
from agent_tools import tool
from tests.support.replies import Reply, WireCall, call
from tests.support.tides import tide

RULES = "A rule of the shop. " * 200
LONG = tool(tide, description="Gives the tide. " * 200)
MODELS = {"anthropic": "claude-sonnet-5-5", "bedrock": "us.anthropic.claude-sonnet-5-5"}


def is_marked(value):
    return bool(re.search("cache_control|cachePoint", str(value)))


def marks(body):
    """Whether the tools and the instructions have one, and the position of each message that has."""
    messages = [at for at, message in enumerate(body["messages"]) if is_marked(message)]
    messages += [len(body["messages"]) - 1] * ("cache_control" in body)
    return is_marked(body.get("tools") or body.get("toolConfig")), is_marked(body.get("system")), messages


@pytest.fixture(params=MODELS)
def model(server, request):
    server.default = "Done"
    return server.model(request.param, MODELS[request.param])


@pytest.mark.parametrize("cache", [True, False, "1h"])
def test_tools_instructions_and_the_end_each_have_a_mark(server, model, cache):
    Agent(model, instructions=RULES, tools=[LONG], settings={"cache": cache}).run("Go")
    assert marks(server.bodies[0]) == ((True, True, [0]) if cache else (False, False, []))
    assert server.requests[0].raw.count(b'"ttl":"1h"') == 3 * (cache == "1h")
    if mark := server.bodies[0].get("cache_control"):
        assert TypeAdapter(CacheControlEphemeralParam).validate_python(mark) == mark


def test_a_router_is_asked_to_cache_claudes_instructions(server):
    body = Agent(server.model("openrouter", "anthropic/claude-sonnet-5.5"), instructions=RULES).preview("Go")
    assert is_marked(body["messages"][0]) and "cache_control" in body


def test_a_wide_round_is_marked_where_the_last_request_ended(server, model):
    server.script(call("tide"), Reply(calls=[WireCall("tide", {"port": str(n)}) for n in range(12)]))
    Agent(model, tools=[tide]).run("Go")
    assert [marks(body)[2] for body in server.bodies] == [[0], [2], [2, 4]]


def test_a_clearing_reads_the_cache_up_to_the_last_one_with_four_marks_at_most(server, model):
    dump = tool(lambda n: str(n).ljust(15_000), name="dump")
    server.script(*(Reply(calls=[WireCall("dump", {"n": 12 * step + n}) for n in range(12)]) for step in range(4)))
    Agent(model, instructions=RULES, tools=[LONG, dump]).run("Go")
    assert [marks(body) for body in server.bodies[-2:]] == [(True, False, [2, 4, 6]), (True, False, [4, 6, 8])]


def test_a_sliding_window_pays_to_cache_only_what_stays(server, model):
    context = Context([Message.user("Hi"), Message.assistant("Hello")] * 3)
    Agent(model, instructions=RULES, compaction=SlidingWindow(2)).run("Go", context=context)
    assert marks(server.bodies[0]) == (False, True, [])


def test_another_lifetime_is_refused():
    with pytest.raises(TypeError, match="1h"):
        Agent("anthropic:m", settings={"cache": "2h"})
