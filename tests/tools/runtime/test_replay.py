from pathlib import Path

import pytest

from agent_core import Agent, AgentError, ConfigurationError, Media, Model, ReplyCache
from agent_core.extend import Provider, register_provider
from agent_core.testing import ScriptedModel, forbid_real_models
from agent_tools import Toolbox, ToolCall, ToolContext, agent_tool, calls, tool
from tests.support.replies import call

FIXTURES = Path(__file__).parents[2] / "fixtures"
# The address at which the fixtures of version 2 were recorded. Nothing is sent to it.
MAIN, SPARE = (Model(f"openai-chat:{name}", base_url="http://127.0.0.1:18765/v1") for name in ("main", "spare"))


def test_a_sub_agents_miss_is_raised_as_it_is(server, tmp_path):
    def agent(instructions, replay_only):
        clerk = Agent(server.model(), name="clerk", instructions=instructions)
        cache = ReplyCache(tmp_path / "replies.jsonl", replay_only=replay_only)
        return Agent(server.model(), tools=[agent_tool(clerk, "Helps.")], hooks=[cache])

    server.script(call("clerk", task="Help"), "Helped.", "Done.")
    assert agent("Old", False).run("Go").text == agent("Old", True).run("Go").text == "Done."
    with pytest.raises(AgentError, match=r'\n- "instructions": "Old",\n\+ "instructions": "New"'):
        agent("New", True).run("Go")


def test_a_sub_agent_on_a_forbidden_model_fails_the_whole_run(server):
    clerk = agent_tool(Agent(server.model(), name="clerk"), "Helps.")
    agent = Agent(ScriptedModel(ToolCall("", "clerk", {"task": "Help"}), "Done."), tools=[clerk])
    with forbid_real_models(), pytest.raises(ConfigurationError, match="forbidden"):
        agent.run("Go")


def tide(port: str) -> str:
    """The time of high water."""
    return "noon"


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_file_still_answers(version):
    cache = ReplyCache(FIXTURES / f"replies_v{version}.jsonl", replay_only=True)
    agent = Agent(MAIN, instructions="Be brief.", tools=[tide], fallbacks=[SPARE], hooks=[cache])
    first = agent.run(["Tide at Brest?", Media.from_bytes(b"A note", "text/plain")], settings={"temperature": 0})
    second = agent.run("Merci", context=first.context)
    assert [(result.text, result.message.model) for result in (first, second)] == [
        ("At noon.", "main"),
        ("De rien.", "spare"),
    ]
    with pytest.raises(AgentError, match="no reply to this request"):
        agent.copy(fallbacks=[]).run("Merci", context=first.context)


def test_a_miss_in_a_file_of_version_1_shows_only_the_real_change():
    cache = ReplyCache(FIXTURES / "replies_v1.jsonl", replay_only=True)
    agent = Agent("openai-chat:main", instructions="Be long.", tools=[tide], hooks=[cache], settings={"temperature": 0})
    with pytest.raises(AgentError) as caught:
        agent.run(["Tide at Brest?", Media.from_bytes(b"A note", "text/plain")])
    changes = [line for line in str(caught.value).splitlines() if line.startswith(("+ ", "- "))]
    assert changes == ['- "instructions": "Be brief.",', '+ "instructions": "Be long.",']


@pytest.mark.parametrize("fixture", ["replies_v1_0.2.0.jsonl", "replies_v2_0.3.0.jsonl"])
def test_a_released_file_answers_after_a_sub_agent_and_a_resumable_tool(fixture):
    cache = ReplyCache(FIXTURES / fixture, replay_only=True)

    @tool(resumable=True)
    async def tides(context: ToolContext) -> str:
        return await context.call("tide", {"port": "Brest"})

    pilot = agent_tool(Agent(SPARE, name="pilot"), "Knows the coast.")
    result = Agent(MAIN, tools=[tide, tides, pilot], hooks=[cache]).run("Tide at Brest?")
    assert (result.text, [call.result for call in calls(result.context)]) == ("At noon.", ["noon", "noon", "Noon."])


def test_a_reply_cache_tells_the_ways_of_calling_apart(server, tmp_path):
    def answer(calling):
        tools = Toolbox([tool(lambda: "Noon", name="tide")], calling=calling)
        return Agent(server.model(), tools=tools, hooks=[ReplyCache(tmp_path / "replies.jsonl")]).run("Tide?").text

    server.script("I have no tools.", "At noon.")
    assert [answer("auto"), answer("text"), answer("auto")] == ["I have no tools.", "At noon.", "I have no tools."]


def test_a_registered_provider_is_a_real_model():
    class Gateway(Provider):
        name, model = "gateway", "big"

    register_provider("gateway", lambda model, options: Gateway())
    with forbid_real_models(), pytest.raises(ConfigurationError, match="gateway:big was about to be called"):
        Agent("gateway:big").run("Hi")
    with pytest.raises(ConfigurationError, match="an instance of Provider"):
        Agent(Gateway)
