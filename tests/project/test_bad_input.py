"""Bad input raises an AgentError that names it, and that is still the built-in error which callers may catch."""

import pytest

from agent_core import Agent, AgentError, Budget, Context, Media, Model, Prompt, ReplyCache
from agent_core.extend import register_runtime
from agent_core.extend.plumbing import explains_arguments
from agent_core.testing import ScriptedModel
from agent_core.transport import LeasingTransport
from agent_tools import Conversations, Sandbox, Tool, Toolbox, ToolError, approve, calls, files, terminal, tool


def stock(item: str) -> int:
    return 1


def result():
    return Agent(ScriptedModel("Hi")).run("Hi")


MISTAKES = [
    (ValueError, "temperature", lambda: Agent("openai:m", settings={"temperature": float("nan")})),
    (TypeError, "extra_body", lambda: Agent("openai:m", settings={"extra_body": {"a": object()}}).preview("Hi")),
    (AttributeError, r"list\[Item\]", lambda: Agent("openai:m", output=[int])),
    (AttributeError, "base_url must be str", lambda: Model("openai:m", base_url=8080)),
    (TypeError, "verify", lambda: LeasingTransport(verify=False)),
    (TypeError, "instance", lambda: register_runtime(object)),
    (TypeError, "timout", lambda: Model("openai:m", timout=5)),
    (TypeError, "scop", lambda: Budget(5, scop="run")),
    (TypeError, "content must be bytes", lambda: Media.from_bytes("text", "image/png")),
    (AttributeError, "text must be str", lambda: Context.from_json(5)),
    (TypeError, "messages", lambda: Context(5)),
    (TypeError, "changes", lambda: Context().with_state(None)),
    (ValueError, "variables", lambda: Prompt("Hi").render("name")),
    (TypeError, "path", lambda: ReplyCache(None)),
    (ValueError, "timeout", lambda: tool(stock, timeout=0)),
    (TypeError, "no option timout", lambda: tool(timout=5)),
    (TypeError, "takes a function", lambda: tool("stock")),
    (TypeError, "no function", lambda: Tool.from_schema("ask", "", {"type": "object"})()),
    (TypeError, "max_parallel", lambda: Toolbox(max_parallel="4")),
    (TypeError, "root", lambda: files(None)),
    (TypeError, "allow", lambda: terminal(".", allow=[5])),
    (TypeError, "readable", lambda: Sandbox(readable=5)),
    (AttributeError, "context must be ContextProtocol, not this Result", lambda: calls(result())),
    (AttributeError, "context must be ContextProtocol, not this Result", lambda: approve(result(), "a")),
]


@pytest.mark.parametrize(("built_in", "named", "mistake"), MISTAKES, ids=[named for _, named, _ in MISTAKES])
def test_the_error_is_both_kinds_and_names_the_mistake(built_in, named, mistake):
    with pytest.raises(AgentError, match=named) as raised:
        mistake()
    assert isinstance(raised.value, built_in)


def test_an_unknown_option_of_a_turn_is_named(tmp_path):
    with Conversations(Agent(ScriptedModel()), tmp_path / "a.db") as store, pytest.raises(TypeError) as raised:
        store.open("a").send("Hi", modle="openai:m")
    assert isinstance(raised.value, AgentError) and "modle" in str(raised.value)


def test_a_tools_own_error_is_an_agent_error():
    assert issubclass(ToolError, AgentError)


def test_a_failure_that_no_argument_explains_is_left_as_it_is():
    @explains_arguments
    def parse(text: str):
        return int(text)

    with pytest.raises(ValueError) as raised:
        parse("one")
    assert not isinstance(raised.value, AgentError)
