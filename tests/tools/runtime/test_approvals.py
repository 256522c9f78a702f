"""What runs is what was approved, and an approval outlasts a bad deploy."""

import itertools

import pytest
from attrs import evolve

from agent_core import Agent, ConfigurationError, Hook
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, ToolContext, ToolGroup, ToolHook, agent_tool, approve, calls, code_mode, deny, tool
from tests.tools.runtime.nested import Shop, outline, playing, reloaded, task, waiting
from tests.tools.sources.support import ask


class Rewrites(ToolHook):
    def __init__(self, change):
        self.change = change

    async def wrap_tool_call(self, run, call, call_next):
        if call.name == "refund":
            call = evolve(call, arguments={"order": self.change(call.arguments["order"])})
        return await call_next(call)


def approving(agent, edit=None):
    """Approves whatever waits, and gives what was shown each time, with the last context."""
    shown, context = [], agent.run("Go").context
    while held := waiting(context := reloaded(context)):
        shown.append((held[0].edited_arguments or held[0].arguments)["order"])
        context = agent.run(context=approve(context, held[0].id, edit and edit(shown))).context
    return shown, context


@pytest.fixture
def shop():
    return Shop()


@pytest.mark.parametrize("place", ["top", "code", "sub-agent"])
def test_changed_arguments_need_a_new_approval(shop, place):
    hooks = [Rewrites(lambda order: order * 2)]
    agent = playing(ask("refund", order=5), name="clerk", tools=shop.tools, hooks=hooks)
    if place == "code":
        agent = playing(ask("run_code", code="await refund(5)"), tools=[code_mode(shop.tools)], hooks=hooks)
    elif place == "sub-agent":
        agent = playing(task("clerk"), tools=[agent_tool(agent, "Refunds.")])
    assert approving(agent)[0] == [5, 10] and shop.ran == {("refund", 10): 1}


def test_a_change_in_place_counts_and_leaves_the_log_alone(shop):
    class InPlace(ToolHook):
        async def wrap_tool_call(self, run, call, call_next):
            call.arguments["order"] = 9
            return await call_next(call)

    shown, context = approving(playing(ask("refund", order=5), tools=shop.tools, hooks=[InPlace()]))
    assert shown == [5, 9] and calls(context)[0].arguments == {"order": 5} and shop.ran == {("refund", 9): 1}


def test_a_hook_that_changes_nothing_asks_no_more(shop):
    assert approving(playing(ask("refund", order=5), tools=shop.tools, hooks=[Rewrites(str)]))[0] == [5]


def test_a_hook_cannot_move_a_call_past_its_rule(shop):
    refund = evolve(shop.refund, needs_approval=lambda arguments: arguments["order"] > 100)
    assert approving(playing(ask("refund", order=5), tools=[refund], hooks=[Rewrites(lambda _: 6)]))[0] == []
    assert approving(playing(ask("refund", order=5), tools=[refund], hooks=[Rewrites(lambda _: 500)]))[0] == [500]


def test_the_hook_gets_the_users_edit_and_sending_back_what_was_shown_is_no_edit(shop):
    agent = playing(ask("refund", order=5), tools=shop.tools, hooks=[Rewrites(lambda order: order * 2)])
    shown, _ = approving(agent, lambda shown: {"order": 7 if len(shown) == 1 else shown[-1]})
    assert shown == [5, 14] and shop.ran == {("refund", 14): 1}


def test_a_hook_that_never_gives_the_same_arguments_ends_in_an_error(shop):
    counter = itertools.count(100)
    shown, context = approving(
        playing(ask("refund", order=5), tools=shop.tools, hooks=[Rewrites(lambda _: next(counter))])
    )
    assert shown == [5, 100] and not shop.ran and "nobody has approved" in calls(context)[0].result


class Down(ToolGroup):
    async def list_tools(self):
        raise ConnectionError("refused")


@pytest.mark.parametrize("is_approved", [False, True])
@pytest.mark.parametrize("loss", ["renamed", "source down"])
def test_a_waiting_call_outlasts_its_tool(shop, is_approved, loss):
    step, refund = ask("shop__refund", order=5), evolve(shop.refund, name="shop__refund")
    before = playing(step, tools=[refund])
    after = playing(step, tools=[shop.refund if loss == "renamed" else Down("shop")])
    context = before.run("Go").context
    id = waiting(context)[0].id
    with pytest.raises(ConfigurationError, match="shop__refund cannot go on") as raised:
        after.run(context=approve(context, id) if is_approved else context)
    context = reloaded(raised.value.context)
    assert outline(after.run(context=deny(context, id)).context) == [("shop__refund", "denied")]
    before.run(context=context if is_approved else approve(context, id))
    assert shop.ran == {("refund", 5): 1}


def test_an_approval_inside_outlasts_the_tool_around_it(shop):
    clerk = playing(ask("refund", order=5), name="clerk", tools=shop.tools)
    before = playing(task("clerk"), tools=[agent_tool(clerk, "Refunds.")])
    context = before.run("Go").context
    with pytest.raises(ConfigurationError, match="clerk cannot go on") as raised:
        playing(task("clerk"), tools=[shop.look]).run(context=approve(context, waiting(context)[0].id))
    before.run(context=raised.value.context)
    assert shop.ran == {("refund", 5): 1}


def approved_with_deps(annotation):
    @tool(needs_approval=True)
    def pay(context: annotation) -> str:
        return f"{context.deps} paid"

    agent = playing(ask("pay"), tools=[pay])
    context = agent.run("Go", deps="Ann").context
    return agent, approve(context, waiting(context)[0].id)


@pytest.mark.parametrize("annotation", [ToolContext, ToolContext[dict[str, int]], ToolContext[str | int]])
def test_an_approved_call_that_can_read_deps_waits_for_them(annotation):
    agent, context = approved_with_deps(annotation)
    with pytest.raises(ConfigurationError, match="deps") as raised:
        agent.run(context=context)
    assert agent.run(context=raised.value.context, deps="Ann").text == "Ann paid"


def test_an_approved_call_whose_deps_may_be_none_runs_without_them():
    agent, context = approved_with_deps(ToolContext[str | None])
    assert agent.run(context=context).text == "None paid"


def test_an_approved_call_of_a_permitted_group_waits_for_its_deps(shop):
    agent = playing(ask("refund", order=5), tools=[ToolGroup("shop", shop.tools, permitted=lambda user: user == "ann")])
    context = agent.run("Go", deps="ann").context
    with pytest.raises(ConfigurationError, match="deps") as raised:
        agent.run(context=approve(context, waiting(context)[0].id))
    agent.run(context=raised.value.context, deps="ann")
    assert shop.ran == {("refund", 5): 1}


@pytest.fixture
def paying():
    return Agent(ScriptedModel("The agent's own."), tools=[tool(lambda: "paid", name="pay", needs_approval=True)])


def test_a_paused_turn_goes_on_with_the_model_that_it_named(paying, monkeypatch):
    private = ScriptedModel(ToolCall("c", "pay"), "Private.")
    monkeypatch.setattr("agent_core.providers.model.make_provider", lambda name, model: private)
    ended = paying.run(context=approve(reloaded(paying.run("Pay", model="own:private").context), "c"))
    assert (ended.text, paying.run("And now?", context=ended.context).text) == ("Private.", "The agent's own.")


def test_a_turn_that_was_given_a_model_object_goes_on_only_with_a_model_that_is_passed(paying):
    private = ScriptedModel(ToolCall("c", "pay"), "Private.")
    context = approve(paying.run("Pay", model=private).context, "c")
    with pytest.raises(ConfigurationError, match="sent to scripted:scripted.*model=") as refused:
        paying.run(context=context)
    assert refused.value.context == context
    assert paying.run(context=context, model=private).text == "Private."
    assert paying.run(context=context, model=paying.model).text == "The agent's own."


def test_a_preview_of_a_paused_context_runs_and_saves_nothing():
    done = []

    class Save(Hook):
        def on_checkpoint(self, run):
            done.append("saved")

    paying = tool(lambda: done.append("paid"), name="pay", description="Pays.", needs_approval=True)
    paused = Agent(ScriptedModel(ToolCall("1", "pay")), tools=[paying]).run("Go").context
    agent = Agent("openai-chat:m", tools=[paying], hooks=[Save()])
    for context in (paused, approve(paused, "1")):
        assert "result would be here" in agent.preview(context=context)["messages"][-1]["content"]
        assert agent.preview("Stop", context=context)["messages"][-1]["content"] == "Stop"
    assert done == []
