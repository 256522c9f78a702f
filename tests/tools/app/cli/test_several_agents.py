"""Handoffs, inner calls, checks and budgets at the terminal."""

import json

import pytest

from agent_core import Agent, Budget, BudgetError, IterationLimitError, Message, Usage
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, ToolContext, agent_tool, tool, workflow
from agent_tools.app.cli.display import Display
from agent_tools.app.cli.screen import Screen
from agent_tools.app.cli.turn import Approver, UnsavedChat, take_turn
from tests.support.replies import call
from tests.tools.app.cli.test_chat import enter, start

SHOP = """
from agent_core import Agent, GuardrailError, Hook, Model, Prices
from agent_tools import ToolGroup, agent_tool, handoff, tool

@tool(needs_approval=True)
def refund(order: int):
    return f"Refunded {{order}}."

class NoPasswords(Hook):
    def check_input(self, run, message):
        if "password" in message.text:
            raise GuardrailError("Keep that to yourself.")

model = Model("openai-chat:m", base_url="{url}/v1", prices=Prices(100, 200))
clerk = Agent(model, name="clerk", tools=[refund])
billing = Agent(model, name="billing", tools=[ToolGroup("refunds", [agent_tool(clerk, "Refunds.")])])
agent = Agent(model, name="triage", tools=[handoff(billing, "Bills.")], hooks=[NoPasswords()])
"""


@pytest.fixture
def shop(cli, server):
    (cli.folder / "shop.py").write_text(SHOP.format(url=server.url))
    server.script(call("transfer_to_billing"), call("clerk", task="Refund"), call("refund", order=7), "Paid.", "Done.")
    cli.model = ["--agent", "shop:agent"]
    return cli


def test_the_chat_asks_about_an_inner_call_and_signs_the_reply(shop):
    child = start(shop)
    refusal = enter(child, "My password is x")
    assert "Keep that to yourself." in refusal and "/retry" not in refusal
    assert "refund waits for your approval" in enter(child, "Refund me")
    shown = enter(child, "y")
    assert "  │ ✓ refund" in shown and "— billing" in shown
    assert "50 tokens in, 25 out, $0.0100" in enter(child, "/usage")
    assert "refunds" in enter(child, "/tools")


def test_json_has_the_agent_the_inner_calls_and_the_whole_turns_cost(shop):
    report = json.loads(shop.run("Refund me", "--yes", "--json").stdout)
    assert (report["agent"], report["cost"]) == ("billing", 0.01)
    assert report["usage_by_model"] == {"openai-chat:m": report["usage"]}
    assert [made["parent"] for made in report["calls"]] == [None, None, report["calls"][1]["id"]]


def test_approving_does_not_renew_the_budget():
    def again(request):
        return Message("assistant", [ToolCall("", "step", {"n": len(request.messages)})], usage=Usage(90, 10))

    model = ScriptedModel(*[again] * 20)
    agent = Agent(model, tools=[tool(lambda n: n, name="step", needs_approval=True)], budget=Budget(250))
    with pytest.raises(BudgetError):
        take_turn(UnsavedChat(agent), "Go", agent, Display(Screen(), None), Approver(approve_all=True))
    assert len(model.requests) == 3


@tool(needs_approval=True)
def act(number: int) -> int:
    return number


def with_yes(agent):
    return take_turn(UnsavedChat(agent), "Go", agent, Display(Screen(), None), Approver(approve_all=True))


def delegating(steps, clerks_limit):
    acts = [Message("assistant", (ToolCall(f"c{n}", "act", {"number": n}),)) for n in range(steps)]
    clerk = Agent(ScriptedModel(*acts, "Acted."), name="clerk", tools=[act], max_iterations=clerks_limit)
    model = ScriptedModel(Message("assistant", (ToolCall("a", "clerk", {"task": "Act"}),)), "Done.")
    return Agent(model, tools=[agent_tool(clerk, "Acts.")], max_iterations=3)


def test_yes_does_not_let_a_subagent_go_on_for_ever():
    with pytest.raises(IterationLimitError, match="sub-agent has no answer after 4 model calls"):
        with_yes(delegating(steps=10, clerks_limit=4))


def test_yes_lets_a_subagent_use_all_of_its_own_limit():
    assert with_yes(delegating(steps=5, clerks_limit=6)).text == "Done."


def test_yes_does_not_take_a_workflows_steps_for_model_calls():
    @workflow
    async def job(text: str, context: ToolContext) -> int:
        return sum([await context.call(act, {"number": n}) for n in range(5)])

    assert with_yes(job.copy(max_iterations=2)).output == 10
