"""However a resumable call is stopped, the calls that it had finished are kept, and it goes on or the model is told."""

import asyncio

import pytest

from agent_core import Agent, Budget, BudgetError, ConfigurationError, GuardrailError, Hook, ProviderError
from agent_core.testing import ScriptedModel
from agent_tools import (
    Conversations,
    Finish,
    ToolContext,
    ToolError,
    ToolHook,
    agent_tool,
    approve,
    calls,
    code_mode,
    deny,
    tool,
)
from tests.tools.runtime.nested import Shop, outline, playing, reloaded, task, waiting
from tests.tools.sources.support import ask

KINDS = pytest.mark.parametrize("kind", ["sub-agent", "code", "resumable"])


def around(kind, tools, *steps, **options):
    """An agent whose one call makes these in turn, each with the order 1."""
    if kind == "sub-agent":
        helper = playing(*(ask(name, order=1) for name in steps), tools=tools, name="outer")
        return playing(task("outer"), tools=[agent_tool(helper, "Helps.", **options)])
    if kind == "code":
        code = "\n".join(f"last = await {name}(1)" for name in steps)
        return playing(ask("run_code", code=f"{code}\nlast"), tools=[code_mode(tools, **options)])

    async def outer(context: ToolContext) -> str:
        return [await context.call(name, {"order": 1}) for name in steps][-1]

    return playing(ask("outer"), tools=[*tools, tool(outer, resumable=True, **options)])


class Stall:
    """A step that hangs the first time. It is resumable, so that it runs again."""

    def __init__(self, then=lambda: None):
        self.then, self.has_hung = then, False

        async def stall(order: int) -> str:
            if not self.has_hung:
                self.has_hung = True
                self.then()
                await asyncio.Event().wait()
            return "through"

        self.tool = tool(stall, resumable=True)


def cancelled(kind, shop):
    stall = Stall(lambda: stream.cancel())
    agent = around(kind, [shop.look, stall.tool], "look", "stall")
    stream = agent.stream("Go")
    return agent, reloaded(list(stream)[-1].result.context)


@KINDS
def test_after_a_cancel_it_goes_on_inside(kind):
    shop = Shop()
    agent, context = cancelled(kind, shop)
    assert outline(context)[1:] == [("look", "ok"), ("stall", "pending")]
    result = agent.run(context=context)
    assert (result.text, shop.ran) == ("through", {("look", 1): 1})
    assert outline(result.context)[1:] == [("look", "ok"), ("stall", "ok")]


@KINDS
def test_after_a_cancel_a_new_message_tells_the_model_what_was_done(kind):
    agent, context = cancelled(kind, Shop())
    outer, look, _ = calls(agent.run("Never mind", context=context).context)
    assert (outer.status, look.status) == ("interrupted", "ok")
    assert 'look({"order":1}): ok' in outer.result and outer.result in str(
        agent.model.provider.requests[-1].messages[2].parts[0]
    )
    assert ("order 1" in outer.result) == (kind == "sub-agent")


@KINDS
def test_a_timeout_tells_the_model_what_was_done(kind):
    shop = Shop()
    result = around(kind, [shop.look, Stall().tool], "look", "stall", timeout=2 if kind == "code" else 0.5).run("Go")
    assert "timed out" in result.text and 'look({"order":1}): ok' in result.text
    assert outline(result.context)[1:] == [("look", "ok"), ("stall", "interrupted")]


def test_a_timeout_stops_the_running_calls_while_another_waits():
    async def both(context: ToolContext) -> list:
        made = (context.call(name, {"order": 1}) for name in ("refund", "stall"))
        return await asyncio.gather(*made, return_exceptions=True)

    agent = playing(ask("both"), tools=[Shop().refund, Stall().tool, tool(both, resumable=True, timeout=0.5)])
    context = agent.run("Go").context
    context = agent.run(context=approve(context, waiting(context)[0].id)).context
    assert calls(context)[0].result == ["refunded 1", "through"]


@pytest.mark.parametrize("error", [ProviderError("It is down.", status=400), ""])
def test_a_sub_agent_that_fails_or_says_nothing_is_an_error_with_what_it_did(error):
    model = ScriptedModel(["I will look.", ask("look", order=1)], error)
    helper = Agent(model, tools=[Shop().look], name="helper")
    result = playing(task("helper"), tools=[agent_tool(helper, "Helps.")]).run("Go")
    assert outline(result.context) == [("helper", "error"), ("look", "ok")]
    assert 'look({"order":1}): ok, and gave "order 1"' in result.text and (error or "I will look." in result.text)


def test_a_sub_agent_may_finish_with_an_empty_value():
    helper = playing(ask("end"), tools=[tool(lambda: Finish(""), name="end")], name="helper")
    assert outline(playing(task("helper"), tools=[agent_tool(helper, "Helps.")]).run("Go").context)[0][1] == "ok"


def test_a_hook_that_tries_a_failed_sub_agent_again_repeats_no_call():
    class Again(ToolHook):
        async def wrap_tool_call(self, run, call, call_next):
            try:
                return await call_next(call)
            except ProviderError:
                return await call_next(call)

    shop = Shop()
    model = ScriptedModel(ask("look", order=1), ProviderError("It is down.", status=400), "Found.")
    helper = agent_tool(Agent(model, tools=[shop.look], name="helper"), "Helps.")
    result = playing(task("helper"), tools=[helper], hooks=[Again()]).run("Go")
    assert (result.text, outline(result.context)) == ("Found.", [("helper", "ok"), ("look", "ok")])
    assert len(model.requests[-1].messages) == 3


def test_an_error_in_a_sibling_leaves_a_sub_agent_where_it_was():
    shop, stalled = Shop(), asyncio.Event()

    async def trip() -> None:
        await stalled.wait()
        raise GuardrailError("Tripped")

    helper = playing(ask("look", order=1), ask("stall", order=1), tools=[shop.look, Stall(stalled.set).tool])
    agent = playing([task("agent"), ask("trip")], tools=[agent_tool(helper, "Helps."), trip])
    with pytest.raises(GuardrailError) as failure:
        agent.run("Go")
    assert agent.run(context=reloaded(failure.value.context)).text.startswith("through")
    assert shop.ran == {("look", 1): 1}


def test_a_check_that_stops_a_sub_agent_withholds_its_results_but_not_its_calls():
    class Refuses(Hook):
        def check_output(self, run, output):
            raise GuardrailError("No.")

    helper = playing(ask("look", order=1), tools=[Shop().look], hooks=[Refuses()])
    with pytest.raises(GuardrailError) as failure:
        playing(task("agent"), tools=[agent_tool(helper, "Helps.")]).run("Go")
    outer, look = calls(failure.value.context)
    assert look.status == "ok" and "look(" in outer.result and "order 1" not in outer.result


def test_a_spent_budget_and_then_a_new_message_tell_the_model_what_was_done():
    agent = around("sub-agent", [Shop().look], "look")
    with pytest.raises(BudgetError) as failure:
        agent.run("Go", budget=Budget(20))
    assert "look(" in calls(agent.run("Stop", context=failure.value.context).context)[0].result


def test_a_plain_tool_that_is_stopped_tells_what_its_sub_agent_had_done():
    async def relay(context: ToolContext) -> str:
        return await context.call("agent", {"task": "Go"})

    helper = playing(ask("look", order=1), ask("stall", order=1), tools=[Shop().look, Stall().tool])
    result = playing(ask("relay"), tools=[tool(relay, timeout=0.5), agent_tool(helper, "Helps.")]).run("Go")
    assert 'look({"order":1}): ok' in result.text


@KINDS
def test_a_fork_made_inside_it_leaves_the_remaining_calls_to_the_original(kind, tmp_path):
    shop = Shop()

    def fork(order: int) -> None:
        chat.fork(id="fork")

    with Conversations(around(kind, [shop.look, fork], "fork", "look"), tmp_path / "chats.db") as store:
        chat = store.open("a")
        chat.send("Go")
        assert "fork(" in store.get("fork").resume().text
    assert shop.ran == {("look", 1): 1}


@KINDS
def test_resuming_without_deps_or_without_the_tool_keeps_the_approval(kind):
    @tool(needs_approval=True)
    def pay(order: int, context: ToolContext[str]) -> str:
        return f"{context.deps} paid"

    agent = around(kind, [pay], "pay")
    context = agent.run("Go", deps="Ann").context
    context = approve(context, waiting(context)[0].id)
    with pytest.raises(ConfigurationError, match="deps") as failure:
        agent.run(context=context)
    context = failure.value.context
    with pytest.raises(ConfigurationError, match="does not have that tool") as failure:
        around(kind, [Shop().look], "pay").run(context=context, deps="Ann")
    assert agent.run(context=reloaded(failure.value.context), deps="Ann").text == "Ann paid"


@pytest.mark.parametrize("decide", [approve, deny])
def test_a_sub_agent_whose_instructions_need_the_missing_deps_keeps_the_decision(decide):
    helper = playing(ask("refund", order=1), tools=Shop().tools, instructions=lambda run: run.deps.upper())
    agent = playing(task("agent"), tools=[agent_tool(helper, "Helps.")])
    context = agent.run("Go", deps="Ann").context
    with pytest.raises(AttributeError) as failure:
        agent.run(context=decide(context, waiting(context)[0].id))
    assert outline(agent.run(context=failure.value.context, deps="Ann").context)[0] == ("agent", "ok")


def test_a_resumable_tool_that_needs_the_missing_deps_keeps_the_approval():
    async def settle(context: ToolContext) -> str:
        return await context.call("refund", {"order": len(context.deps)})

    agent = playing(ask("settle"), tools=[Shop().refund, tool(settle, resumable=True)])
    context = agent.run("Go", deps="Ann").context
    with pytest.raises(TypeError) as failure:
        agent.run(context=approve(context, waiting(context)[0].id))
    assert agent.run(context=failure.value.context, deps="Ann").text == "refunded 3"


def test_a_resumable_tools_own_error_is_followed_by_what_it_had_done():
    async def settle(context: ToolContext) -> None:
        await context.call("look", {"order": 1})
        raise ToolError("It is closed.")

    text = playing(ask("settle"), tools=[Shop().look, tool(settle, resumable=True)]).run("Go").text
    assert text.startswith("It is closed.\n") and text.endswith('look({"order":1}): ok')


@pytest.mark.parametrize(
    "code", ["for n in range(200):\n    await page(n)", "await asyncio.gather(*[page(n) for n in range(200)])"]
)
def test_the_results_of_a_program_have_a_limit(code):
    read = []

    async def page(number: int) -> str:
        read.append(number)
        return "x" * 1000

    outer, *inner = calls(
        playing(ask("run_code", code=code), tools=[code_mode([page], max_results=5500)]).run("Go").context
    )
    assert outer.status == "error" and "5,500 characters together" in outer.result
    assert len(read) == sum(call.status == "ok" for call in inner) == 6
    assert {call.status for call in inner} <= {"ok", "denied"}
