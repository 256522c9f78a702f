import pytest

from agent_core import Agent, Context
from agent_core.testing import ScriptedModel
from agent_tools import Tool, ToolCall, ToolError, agent_tool, approve, calls, supply, tool
from agent_tools.testing import RecordedCalls


def test_equal_calls_get_their_results_in_order_and_nothing_runs_or_waits():
    ran = []

    @tool(needs_approval=True, alone=True, process=[lambda text: f"{text}!"])
    def mail(to: str) -> str:
        """Sends a mail."""
        ran.append(to)
        if to == "nobody":
            raise ToolError("No such person.")
        return f"Mail {len(ran)}"

    def mails(*people):
        return [ToolCall(f"{to}{n}", "mail", {"to": to}) for n, to in enumerate(people)]

    ask = Tool.from_schema("ask", "Asks the user.", {"type": "object"})
    first = ScriptedModel([*mails("ann", "ann", "nobody"), ToolCall("q", "ask")], "Done.")
    agent = Agent(first, tools=[mail, ask])
    context = agent.run("Go").context
    while waiting := [call for call in calls(context) if call.waiting_for]:
        decided = supply(context, "q", "Yes") if waiting[0].id == "q" else approve(context, waiting[0].id)
        context = agent.run(context=decided).context
    ran.clear()

    second = ScriptedModel([ToolCall("r", "ask"), *mails("nobody", "ann", "bob", "ann", "ann")], "Done.")
    result = agent.copy(model=second, hooks=[RecordedCalls(Context.from_json(context.to_json()))]).run("Go")
    assert (result.status, ran) == ("done", [])
    assert [(call.status, call.result) for call in calls(result.context)] == [
        ("ok", "Yes"),
        ("error", "No such person."),
        ("ok", "Mail 1!"),
        ("error", "Not run: no such call was recorded."),
        ("ok", "Mail 2!"),
        ("ok", "Mail 2!"),
    ]


def test_a_sub_agent_does_not_run_and_a_long_result_can_be_read_on():
    helper = agent_tool(Agent(ScriptedModel("x" * 100_000 + "The end."), name="helper"), "Helps.")
    asked = ToolCall("1", "helper", dict.fromkeys(helper.parameters["required"], "Write"))
    saved = Agent(ScriptedModel(asked, "Done."), tools=[helper]).run("Go").context
    model = ScriptedModel(asked, ToolCall("2", "read_result", {"call_id": "1", "start": 100_000}), "Done.")
    result = Agent(model, tools=[helper], hooks=[RecordedCalls(saved)]).run("Go")
    assert calls(result.context)[-1].result.startswith("The end.")


def test_anything_but_a_context_is_refused():
    with pytest.raises(TypeError, match="takes a Context"):
        RecordedCalls("saved.json")
