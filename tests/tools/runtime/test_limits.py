"""What ends a run from inside a call, and the options that say what a call may do and tell."""

import pytest

from agent_core import Agent, Budget, BudgetError, ConfigurationError, GuardrailError, Hook
from agent_core.testing import ScriptedModel
from agent_tools import Toolbox, ToolContext, ToolError, ToolHook, agent_tool, calls, terminal, tool
from tests.tools.runtime.nested import Shop, outline, playing, reloaded, task, waiting
from tests.tools.sources.support import ask, offered


class RefuseBefore(ToolHook):
    async def wrap_tool_call(self, run, call, call_next):
        if call.name == "look":
            raise GuardrailError("Not that")
        return await call_next(call)


class RefuseAfter(ToolHook):
    def prepare_result(self, run, call, result):
        if call.name == "look":
            raise GuardrailError("Not that")


async def forgiving(context: ToolContext) -> str:
    try:
        return await context.call("look", {"order": 1})
    except BaseException:
        return "Never mind"


@pytest.mark.parametrize(("hook", "status"), [(RefuseBefore(), "denied"), (RefuseAfter(), "interrupted")])
def test_a_guardrail_in_a_tool_hook_ends_the_run_and_the_conversation_goes_on(hook, status):
    agent = playing(ask("look", order=1), tools=Shop().tools, hooks=[hook])
    with pytest.raises(GuardrailError, match="Not that") as failure:
        agent.run("Go")
    assert outline(failure.value.context) == [("look", status)] and "order 1" not in failure.value.context.to_json()
    assert agent.run("Something else", context=failure.value.context).status == "done"


@pytest.mark.parametrize("hook", [RefuseBefore(), RefuseAfter()])
@pytest.mark.parametrize("resumable", [True, False])
def test_no_tool_or_sub_agent_can_swallow_a_guardrail(hook, resumable):
    agent = playing(ask("forgiving"), tools=[Shop().look, tool(forgiving, resumable=resumable)], hooks=[hook])
    for _ in range(3):
        with pytest.raises(GuardrailError) as failure:
            agent.run("Go")
        assert failure.value.context.messages[0].text == "Go"
        agent = playing([task("agent")] * 2, tools=[agent_tool(agent, "Helps.")])


def spender(shop, **options):
    helper = playing(*(ask("look", order=n) for n in range(5)), tools=shop.tools, **options)
    middle = playing([task("agent")] * 2, tools=[agent_tool(helper, "Helps.")])
    return playing(task("agent"), tools=[agent_tool(middle, "Helps.")])


def test_a_spent_budget_ends_the_whole_tree_which_then_goes_on_where_it_stopped():
    shop = Shop()
    with pytest.raises(BudgetError) as failure:
        spender(shop).run("Go", budget=Budget(60))
    context = reloaded(failure.value.context)
    assert 60 <= context.usage.input_tokens <= 70
    result = spender(shop).run(context=context)
    assert result.context.usage.input_tokens == 160 and set(shop.ran.values()) == {2}


def test_a_sub_agents_own_budget_is_only_its_calls_error():
    result = spender(Shop(), budget=Budget(20)).run("Go", budget=Budget(1000))
    assert result.status == "done" and "BudgetError" in result.text


def test_a_tool_hook_can_end_the_run_for_a_budget_of_its_own():
    class Quota(ToolHook):
        async def wrap_tool_call(self, run, call, call_next):
            raise BudgetError("No searches are left today.")

    with pytest.raises(BudgetError, match="today"):
        playing(ask("look", order=1), tools=Shop().tools, hooks=[Quota()]).run("Go")


def test_a_held_conversation_streams_and_stores_none_of_a_sub_agents_text():
    class Redact(Hook):
        holds_text = True

        def check_output(self, run, output):
            return output.replace("4242", "****")

    helper = Agent(ScriptedModel("Card 4242"), hooks=[Redact()])
    saved = []

    class Save(Hook):
        def on_checkpoint(self, run):
            saved.append(run.context.to_json())

    events = list(playing(task("agent"), tools=[agent_tool(helper, "Helps.")], hooks=[Save()]).stream("Go"))
    assert events[-1].result.text == "Card ****" and "Card 4242" not in str(events) + str(saved)
    helper = Agent(ScriptedModel("Card 4242"))
    events = list(playing(task("agent"), tools=[agent_tool(helper, "Helps.")], hooks=[Redact()]).stream("Go"))
    assert not [event for event in events if "4242" in str(getattr(event, "event", ""))]


@pytest.mark.parametrize(("limit", "waits"), [(5, True), (50, False)])
def test_an_approval_rule_can_see_deps(limit, waits, tmp_path):
    refund = tool(Shop().refund.function, needs_approval=lambda arguments, deps: arguments["order"] > deps)
    shell = terminal(tmp_path, allow=["ls"], needs_approval=lambda arguments, deps: deps < 7)
    agent = playing([ask("refund", order=7), ask("run_terminal_command", command="echo")], tools=[refund, shell])
    assert len(waiting(agent.run("Go", deps=limit).context)) == 2 * waits


def test_a_rule_with_a_default_is_given_only_the_arguments():
    look = tool(Shop().look.function, needs_approval=lambda arguments, limit=100: arguments["order"] > limit)
    assert playing(ask("look", order=7), tools=[look]).run("Go", deps=0).status == "done"


def test_exception_texts_can_be_kept_from_the_model(caplog):
    def query(polite: bool) -> str:
        raise ToolError("No such order.") if polite else OSError("postgres://admin:hunter2@db")

    made = [ask("query", polite=polite) for polite in (True, False)]
    result = playing(made, tools=Toolbox([query], show_exceptions=False)).run("Go")
    assert result.text == "No such order.; query failed with an internal error."
    assert "hunter2" not in result.context.to_json() and "hunter2" in caplog.text


def test_a_tool_to_poll_is_not_taken_for_a_repeat():
    status = tool(lambda: "busy", name="status", polls=True)
    model = ScriptedModel(*[ask("status")] * 12, "Done")
    result = Agent(model, tools=[status]).run("Go")
    assert [call.result for call in calls(result.context)] == ["busy"] * 12
    assert "before" not in result.context.to_json()


def test_a_runs_own_tools_are_added_for_that_run_under_the_agents_options():
    shop, model = Shop(), ScriptedModel(ask("look", order=1), "Done", "Done", ask("look", order=2), "Done")
    agent = Agent(model, tools=Toolbox([shop.refund], max_result_chars=3))
    agent.run("Go", tools=[shop.look])
    agent.run("Go")
    assert [offered(request) for request in model.requests] == [["refund", "look"], ["refund", "look"], ["refund"]]
    assert calls(Agent(model).run("Go", tools=[shop.look]).context)[0].result == "order 2"
    with pytest.raises(ConfigurationError, match="Two tools are named 'refund'"):
        agent.run("Go", tools=[Shop().refund])
