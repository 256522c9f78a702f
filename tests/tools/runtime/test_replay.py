"""A user's tests keep real models out of a whole tree of agents."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_core import Agent, AgentError, ConfigurationError, Context, Message, ReplyCache, Summary
from agent_core.testing import ScriptedModel, forbid_real_models, override
from agent_tools import ToolCall, agent_tool, calls
from tests.support.replies import call


def tide(port: str) -> str:
    """The next high tide."""
    return "14:05"


def team(model, **options):
    return Agent(model, tools=[agent_tool(Agent(model, name="pilot", tools=[tide]), "Knows the sea.")], **options)


def test_a_cache_replays_sub_agents_and_runs_the_tools(server, tmp_path):
    server.script(call("pilot", "a", task="Tide?"), call("tide", "b", port="Brest"), "14:05", "At five past two")
    recorded = team(server.model(), hooks=[ReplyCache(tmp_path / "c")]).run("When?")
    with forbid_real_models():
        replayed = team(server.model(), hooks=[ReplyCache(tmp_path / "c", replay_only=True)]).run("When?")
    assert (replayed.text, calls(replayed.context)[0].result) == (recorded.text, "14:05") and len(server.requests) == 4


def test_a_changed_tool_is_a_miss(tmp_path):
    Agent(ScriptedModel("Hi"), tools=[tide], hooks=[ReplyCache(tmp_path / "c")]).run("Go")
    with pytest.raises(AgentError, match="The next high tide"):
        Agent(ScriptedModel(), tools=[lambda: 1], hooks=[ReplyCache(tmp_path / "c", replay_only=True)]).run("Go")


def test_override_reaches_sub_agents_summaries_fallbacks_and_threads(server):
    agent = team(server.model(), compaction=Summary(100, model=server.model()), fallbacks=[server.model()])
    long = Context([Message.user("word " * 200), Message.assistant("Yes")])
    script = ScriptedModel("A summary", ToolCall("a", "pilot", {"task": "Tide?"}), "14:05", "Done")
    with override(script), ThreadPoolExecutor(1) as pool:
        assert pool.submit(agent.run, "When?", context=long).result().text == "Done"
    assert (len(script.requests), server.requests) == (4, [])
    assert Agent(server.script("Real").model()).run("Go").text == "Real"


def test_real_models_can_be_forbidden(server):
    agent = Agent(server.script("Real").model(), fallbacks=[server.model()])
    with forbid_real_models():
        with pytest.raises(ConfigurationError, match="forbidden.*openai-chat:m"):
            agent.run("Go")
        assert agent.preview("Go")["model"] == "m" and Agent(ScriptedModel("Hi")).run("Go").text == "Hi"
    assert agent.run("Go").text == "Real"
