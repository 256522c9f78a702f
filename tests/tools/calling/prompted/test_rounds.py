"""A step that takes several requests makes each of them as any other model call is made."""

import pytest

from agent_core import Agent, Budget, BudgetError, Hook, ReplyCache
from agent_tools import Toolbox, calls
from tests.support.replies import call
from tests.support.server import error
from tests.tools.calling.test_templates import DROPS_CALLS

EMPTY = "<tool_call>[]</tool_call>"
GUESS = '<tool_call>{"name": "stock", "arguments": {"item_id": "X-1"}}</tool_call>'
WAYS = {"plain": [EMPTY], "small": [EMPTY, EMPTY], "guided": [GUESS, GUESS]}


def stock(item_id: str) -> int:
    return 3


@pytest.fixture(params=WAYS)
def agent_with(request, server):
    """Makes an agent whose server has replies to set aside, and then one answer."""
    way = request.param
    server.pages["/props"] = DROPS_CALLS
    server.script(*WAYS[way], "Hello!")
    model = server.model("llamacpp", name="tiny-1.5b" if way == "small" else "big")
    return lambda **options: Agent(
        model, tools=Toolbox([stock], calling="auto" if way == "guided" else "text"), **options
    )


def test_each_round_passes_the_hooks_and_enters_the_ledger(server, agent_with):
    seen = []

    class Count(Hook):
        async def wrap_model_call(self, run, request, call_next):
            seen.append(request)
            return await call_next(request)

    result = agent_with(hooks=[Count()]).run("Hi")
    assert len(seen) == len(result.charges) == len(server.requests) > 1
    assert (result.text, calls(result.context), len(result.context.messages)) == ("Hello!", [], 2)
    assert result.usage == result.context.usage


def test_a_spent_budget_stops_the_next_round(server, agent_with):
    with pytest.raises(BudgetError):
        agent_with(budget=Budget(1)).run("Hi")
    assert len(server.requests) == 1


def test_a_cache_replays_each_round(agent_with, tmp_path):
    agent_with(hooks=[ReplyCache(tmp_path / "replies")]).run("Hi")
    assert agent_with(hooks=[ReplyCache(tmp_path / "replies", replay_only=True)]).run("Hi").text == "Hello!"


def test_a_failed_round_is_retried_without_those_before_it(server):
    server.script(EMPTY, error(500, "Busy"), "Hello!")
    assert Agent(server.model(), tools=Toolbox([stock], calling="text")).run("Hi").text == "Hello!"
    assert server.bodies[1] == server.bodies[2] != server.bodies[0]


@pytest.mark.parametrize(("calling", "reply"), [("text", GUESS), ("auto", GUESS), ("auto", call("stock", item_id="1"))])
def test_no_call_runs_when_none_is_allowed(server, calling, reply):
    server.script(reply, "Hello!")
    result = Agent(server.model(), tools=Toolbox([stock], calling=calling, choice="none")).run("Hi")
    assert [call.status for call in calls(result.context)] == ["error"]


@pytest.mark.parametrize(("provider", "calling"), [("openai-chat", "text"), ("ollama", "auto"), ("llamacpp", "auto")])
@pytest.mark.parametrize("choice", ["required", "stock"])
def test_a_call_that_the_server_does_not_force_is_asked_for_until_it_comes(server, provider, calling, choice):
    server.script("I guess 5.", GUESS, "There are 3.")
    result = Agent(server.model(provider), tools=Toolbox([stock], calling=calling, choice=choice)).run("How many?")
    assert (result.text, len(calls(result.context))) == ("There are 3.", 1)
    assert [b"Do not answer yet" in request.raw for request in server.requests] == [False, True, False]


def test_the_reader_of_long_results_is_described_only_once_one_is_cut(server):
    def dump() -> str:
        return "word " * 50_000

    server.script('<tool_call>{"name": "dump"}</tool_call>', "Done.")
    Agent(server.model(), tools=Toolbox([dump], calling="text")).run("Go")
    assert ["read_result" in body["messages"][0]["content"] for body in server.bodies] == [False, True]


@pytest.mark.parametrize("name", ["big", "tiny-1.5b"])
def test_a_users_own_tool_with_the_readers_name_is_described(server, name):
    def read_result(sample: str) -> str:
        """What the laboratory found."""

    Agent(server.script("Hi.").model(name=name), tools=Toolbox([read_result], calling="text")).run("Go")
    assert b"What the laboratory found." in server.requests[0].raw
