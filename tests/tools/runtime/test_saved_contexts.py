"""A context that an earlier release saved in mid-turn goes on here. The fixtures never change."""

from decimal import Decimal
from pathlib import Path

from agent_core import Agent, Budget, Context, Model, Prices
from agent_core.testing import ScriptedModel
from agent_tools import (
    Toolbox,
    ToolCall,
    ToolContext,
    agent_tool,
    approve,
    calls,
    citations,
    code_mode,
    deny,
    handoff,
    planning,
    signal,
    tool,
    workflow,
)
from tests.tools.runtime.nested import Shop, playing, task, waiting
from tests.tools.sources.support import ask

FIXTURES = Path(__file__).parents[2] / "fixtures"


def priced(*replies):
    return Model(ScriptedModel(*replies), prices=Prices(input=0, output=0))


def test_a_context_of_0_2_goes_on_inside_a_subagents_code_after_a_handoff():
    ran = []

    @tool(read_only=True)
    def total(order: int) -> int:
        ran.append(f"total {order}")
        return 0

    def refund(order: int) -> str:
        ran.append(f"refund {order}")
        return f"refunded {order}"

    clerk = Agent(priced("Order 7 is done."), name="clerk", tools=[code_mode([total, refund])])
    tools = [refund, agent_tool(clerk, "Refunds."), code_mode([total, refund])]
    billing = Agent(priced(ToolCall("e", "refund", {"order": 9})), name="billing", tools=tools)
    triage = Agent(priced(), name="triage", tools=Toolbox([handoff(billing, "Invoices.")], guard=True))

    context = Context.from_json((FIXTURES / "context_v1_0.2.0.json").read_bytes())
    assert [call.id for call in calls(context) if call.waiting_for] == ["s~p~2", "d"]
    result = triage.run(context=deny(approve(context, "s~p~2"), "d"))

    made = {call.id: call for call in calls(result.context)}
    assert ran == ["refund 7", "total 8"]  # The code's first call had finished, and gave 70.
    assert (made["s~p"].result, made["s"].result, made["k~1"].result) == ("refunded 7 for 70", "Order 7 is done.", 10)
    assert (result.agent, made["d"].status, made["e"].waiting_for) == ("billing", "denied", "approval")
    assert "inbox" in made["e"].reason
    charges = [charge for message in result.context.messages for charge in message.charges or ()]
    assert Decimal("0.000168") in [charge.cost for charge in charges]  # It was waiting for a message.


def test_a_context_of_0_3_goes_on_inside_a_workflow_with_its_summary_plan_and_decisions():
    def book(order: int) -> str:
        return "booked again"

    def post(entry: str, reference: str) -> str:
        return f"{entry} as {reference}"

    @workflow
    async def settle(task: str, context: ToolContext) -> str:
        entry = await context.call(book, {"order": 7})
        reference = await context.wait_for("paid")
        return await context.call(post, {"entry": entry, "reference": reference})

    model = ScriptedModel("Settled.")
    agent = Agent(model, tools=[planning(), agent_tool(settle, "Settles an order.")])
    context = Context.from_json((FIXTURES / "context_v1_0.3.0.json").read_bytes())
    result = agent.run(context=signal(context, "paid", "R1"))

    made = {call.id: call for call in calls(result.context)}
    assert (result.text, made["w"].result) == ("Settled.", "booked 7 as R1")
    assert (made["r"].decided_by, made["r"].edited_arguments) == ("bob", {"order": 7})
    assert (made["d"].decided_by, made["d"].status) == ("cy", "denied")
    assert [(cited.path, cited.place) for cited in citations(result)] == [("refunds.md", "Refunds")]
    sent = [part for message in model.requests[0].messages for part in message.parts]
    summary = model.requests[0].messages[0].text
    assert "Ann sells shelves in Brest." in summary and "Settle order 7" in summary and "Oak" not in str(sent)
    assert next(part.shown for part in sent if getattr(part, "call_id", "") == "jan").startswith("[Cleared")
    assert made["jan"].result.startswith("Sales in January")


def test_a_context_of_your_own_needs_only_the_protocols_members():
    class Minimal:
        def __init__(self, messages=(), state=None):
            self.messages, self.state = messages, state or {}

        def append(self, *messages):
            return Minimal((*self.messages, *messages), self.state)

        def with_state(self, changes):
            return Minimal(self.messages, {k: v for k, v in {**self.state, **changes}.items() if v is not None})

    clerk = playing(ask("refund", order=1), tools=Shop().tools, name="clerk")
    agent = playing(task("clerk"), tools=[agent_tool(clerk, "Helps.")], budget=Budget(1000))
    paused = agent.run("Go", context=Minimal()).context
    result = agent.run(context=approve(paused, waiting(paused)[0].id))
    assert (result.output, type(result.context)) == ("refunded 1", Minimal)
