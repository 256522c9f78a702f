"""An agent's policy holds in its sub-agents, and its budget through its pauses."""

from dataclasses import dataclass

import pytest

from agent_core import Agent, Budget, BudgetError, ConfigurationError, Hook, Message, Text
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, ToolError, ToolHook, agent_tool, approve, calls
from tests.tools.runtime.nested import Saves, Shop, playing, reloaded, task, waiting
from tests.tools.sources.support import ask


@dataclass
class Note:
    text: str


class HideCards(Hook):
    def check_output(self, run, output):
        return output.replace("4111", "[card]")


class NoLooking(ToolHook):
    runs = 0

    def before_run(self, run):
        self.runs += 1

    async def wrap_tool_call(self, run, call, call_next):
        if call.name == "look":
            raise ToolError("Not allowed.")
        return await call_next(call)


def above(agent, depth=2, **options):
    for _ in range(depth - 1):
        agent = playing(task("agent"), tools=[agent_tool(agent, "Helps.")])
    return playing(task("agent"), tools=[agent_tool(agent, "Helps.")], **options)


@pytest.mark.parametrize(("inherited", "looks", "runs"), [(None, 0, 1), (True, 0, 3), (False, 1, 1)])
def test_tool_hooks_hold_at_any_depth(inherited, looks, runs):
    shop, hook = Shop(), NoLooking()
    hook.inherited = inherited
    above(playing(ask("look", order=1), tools=shop.tools), hooks=[hook]).run("Go")
    assert (shop.ran["look", 1], hook.runs) == (looks, runs)


def test_a_stage_of_the_loop_needs_a_tool_hook_and_no_tools():
    def prepare_messages(self, run, messages):
        return [Message.user("Changed")]

    right, wrong = (type("Gate", (base,), {"prepare_messages": prepare_messages})() for base in (ToolHook, Hook))
    assert Agent(lambda request: request.messages[-1].text, hooks=[right]).run("Hi").text == "Changed"
    with pytest.raises(ConfigurationError, match="Gate.prepare_messages is called only on a ToolHook"):
        Agent(ScriptedModel(), hooks=[wrong])


@pytest.mark.parametrize(("output", "answer"), [(str, "It is 4111."), (Note, {"text": "It is 4111."})])
def test_a_sub_agents_text_passes_its_callers_check(output, answer):
    shop = Shop()
    saves = Saves(shop)
    model = ScriptedModel([Text("Trying 4111."), ask("look", order=1)], answer)
    events = list(above(Agent(model, output=output, tools=shop.tools), hooks=[HideCards(), saves]).stream("Go"))
    assert "It is [card]." in str(calls(events[-1].result.context)[0].result)
    assert " 4111" not in f"{events}{[context.to_json() for context, _ in saves.points]}"


def test_a_check_of_typed_output_is_not_given_a_sub_agents_prose():
    class Short(Hook):
        def check_output(self, run, output):
            return Note(output.text[:2])

    helper = agent_tool(Agent(ScriptedModel("Prose")), "Helps.")
    agent = Agent(ScriptedModel(task("agent"), {"text": "Long"}), output=Note, tools=[helper], hooks=[Short()])
    assert agent.run("Go").output == Note("Lo")


def test_a_checks_own_judge_is_not_checked_by_it():
    judged = []

    class Judged(Hook):
        async def check_output(self, run, output):
            judged.append((await Agent(lambda _: "Fine").arun(output, parent=run)).output)

    above(playing(), depth=1, hooks=[Judged()]).run("Go")
    assert judged == ["Fine", "Fine"]


def refunding(**options):
    """Each of its nine replies has ten tokens, and all but the last pause."""
    return playing(*(ask("refund", order=n) for n in range(8)), tools=Shop().tools, **options)


def approving_all(agent, context=None, **options):
    result = agent.run("Go", context=context, **options)
    while result.status == "paused":
        result = agent.run(context=reloaded(approve(result.context, waiting(result.context)[0].id)))
    return result


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        (refunding(budget=Budget(35)), {}),
        (refunding(), {"budget": Budget(35)}),
        (above(refunding(), budget=Budget(35)), {}),
    ],
)
def test_a_budget_binds_the_turn_through_its_pauses(agent, options):
    with pytest.raises(BudgetError) as caught:
        approving_all(agent, **options)
    assert caught.value.context.usage.total_tokens == 40


def test_a_sub_agents_own_budget_binds_it_through_its_pauses():
    result = approving_all(above(refunding(budget=Budget(35)), depth=1))
    assert "used 40 tokens" in result.text


def test_a_turn_that_paused_with_no_budget_counts_from_its_users_message():
    agent = refunding()
    paused = agent.run("Go", context=playing().run("Hi").context).context
    with pytest.raises(BudgetError, match="used 10 tokens"):
        agent.run(context=approve(paused, waiting(paused)[0].id), budget=Budget(5))


def test_each_turn_has_the_whole_budget():
    agent = refunding(budget=Budget(85))
    first = approving_all(agent)
    assert first.status == agent.run("Again", context=first.context).status == "done"
    assert "core.turn" not in first.context.state


def test_a_message_that_steers_a_turn_does_not_renew_its_budget():
    agent = refunding(budget=Budget(15))
    events = agent.stream("Go")
    next(events)
    events.steer("Quickly")
    context = list(events)[-1].result.context
    with pytest.raises(BudgetError, match="used 20 tokens"):
        agent.run(context=approve(context, waiting(context)[0].id))


def test_a_stored_turn_keeps_the_budget_that_it_was_sent_with():
    with Conversations(refunding(), "sqlite://") as store, pytest.raises(BudgetError, match="used 40 tokens"):
        chat = store.create()
        result = chat.send("Go", budget=Budget(35))
        while result.status == "paused":
            chat.approve(waiting(chat.context)[0].id)
            result = chat.resume()
