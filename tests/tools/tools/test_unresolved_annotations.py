"""Annotations may name types that are imported only for type checking, wherever the model is not shown them."""

import sys
import types

import pytest

from agent_core import Agent, ConfigurationError
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, calls, tool

PROGRAM = """
import dataclasses, functools
from agent_core import Hook
from agent_tools import ToolContext, ToolHook, tool

def instructions(run: Run[Shop]) -> Text:
    return "Be brief."

def rule(arguments: Arguments, deps: Shop) -> Verdict:
    return False

@dataclasses.dataclass
class Count:
    n: int
    source: Shop = dataclasses.field(default=None, repr=False)

def stock(context: ToolContext[shops.Shop], item: str) -> Level | None:
    return Count(context.deps[item])

class Shelves:
    @tool
    def size(self, context: ToolContext[Shop] | None = None) -> list[Level]:
        return 3

class Watch(ToolHook):
    def prepare_result(self, run: Run, call: Call, result: Result) -> Result:
        return result

    def check_input(self, run: Run, text: Text) -> Verdict:
        return None

def sell(item: Item): ...
"""


@pytest.fixture(params=["from __future__ import annotations", ""], ids=["as strings", "deferred"])
def program(request, monkeypatch):
    if not request.param and sys.version_info < (3, 14):
        pytest.skip("Annotations are deferred from Python 3.14.")
    module = types.ModuleType("program")
    monkeypatch.setitem(sys.modules, "program", module)
    exec(request.param + PROGRAM, vars(module))
    return module


def test_tools_instructions_rules_and_hooks_work(program):
    model = ScriptedModel([ToolCall("1", "stock", {"item": "rope"}), ToolCall("2", "size")], "Done")
    tools = [tool(program.stock, needs_approval=program.rule), program.Shelves()]
    agent = Agent(model, instructions=program.instructions, tools=tools, hooks=[program.Watch()])
    assert [call.result for call in calls(agent.run("Go", deps={"rope": 12}).context)] == [{"n": 12}, 3]
    assert "Be brief." in model.requests[0].instructions


def test_a_parameter_that_the_model_must_be_shown_is_named(program):
    with pytest.raises(ConfigurationError, match="item in sell.*not only for type checking"):
        tool(program.sell)


def test_a_field_that_the_model_must_be_shown_is_named(program):
    with pytest.raises(ConfigurationError, match="Count.*Shop"):
        Agent(ScriptedModel(), output=program.Count)
