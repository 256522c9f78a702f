"""Steps, parallel calls, approvals, cancelling and hooks."""

import asyncio
import copy
import pickle
import subprocess
import sys

import pytest
from attrs import evolve

from agent_core import Agent, ConfigurationError, Context, Hook, IterationLimitError, Message, ModelFinished
from agent_core.testing import ScriptedModel
from agent_tools import (
    CallFinished,
    CallWaiting,
    DecisionError,
    Tool,
    Toolbox,
    ToolCall,
    ToolCallError,
    ToolContext,
    ToolHook,
    approve,
    calls,
    deny,
    supply,
    tool,
)
from agent_tools.testing import check_request
from tests.support.replies import Reply, WireCall, call
from tests.support.server import FORMATS, error


def add(a: int, b: int = 1):
    return a + b


def statuses(context):
    return [record.status for record in calls(context)]


@pytest.fixture
def orders():
    return []


@pytest.fixture
def order(orders):
    return tool(lambda qty=100: orders.append(qty) or "Ordered", name="order", needs_approval=lambda a: a["qty"] > 10)


@pytest.mark.parametrize("format", FORMATS)
def test_several_steps_with_typed_output_and_a_stable_prefix(server, format):
    server.script(call("add", a=1), call("add", a=2), "three", "3")
    result = Agent(server.model(format), tools=[add], output=int, instructions="Add.").run("Go")
    assert (result.output, [c.result for c in calls(result.context)], result.usage.input_tokens) == (3, [2, 3], 40)
    for earlier, later in zip(server.requests, server.requests[1:], strict=False):
        assert later.raw.startswith(earlier.raw[:-2])
    assert ("cache_control" in server.bodies[0]) == (format == "anthropic")


def test_the_iteration_limit_leaves_a_context_to_carry_on_from():
    agent = Agent(
        ScriptedModel(*(ToolCall("", "add", {"a": n}) for n in range(3)), "Done"), tools=[add], max_iterations=2
    )
    with pytest.raises(IterationLimitError) as caught:
        agent.run("Go")
    assert statuses(caught.value.context) == ["ok", "ok"]
    assert agent.run(context=caught.value.context).text == "Done"


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("choice", ["required", "add"])
def test_a_forced_choice_holds_for_the_first_call_only(server, format, choice):
    Agent(server.script(call("add", a=1), "Done").model(format), tools=Toolbox([add], choice=choice)).run("Go")
    assert [bool(body.get("tool_choice") or body.get("toolConfig")) for body in server.bodies] == [True, False]


def test_parallel_calls_under_a_cap_with_one_alone():
    running, peaks = set(), {}

    async def work(n: int):
        running.add(n)
        for _ in range(20 - n):
            await asyncio.sleep(0)
            peaks[n] = max(peaks.get(n, 0), len(running))
        running.remove(n)
        return n

    made = [ToolCall("", "solo" if n == 5 else "work", {"n": n}) for n in range(8)]
    toolbox = Toolbox([work, tool(work, name="solo", alone=True)], max_parallel=3)
    result = Agent(ScriptedModel(made, "Done"), tools=toolbox).run("Go")
    assert [part.value for part in result.context.messages[2].parts] == list(range(8))
    assert (max(peaks.values()), peaks[5], peaks[6]) == (3, 1, 2)


def test_halting_on_an_error():
    agent = Agent(
        ScriptedModel(ToolCall("", "f"), "Sorry"), tools=Toolbox([tool(lambda: 1 / 0, name="f")], on_error="halt")
    )
    with pytest.raises(ToolCallError, match="ZeroDivisionError") as caught:
        agent.run("Go")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert agent.run(context=caught.value.context).text == "Sorry"


def test_a_fallback_gets_the_calls_in_its_own_format(server):
    server.script(Reply(calls=[WireCall("add", {"a": 1}, "x")], reasoning="Secret"), error(400), "Done")
    Agent(server.model("anthropic"), tools=[add], fallbacks=[server.model("gemini")]).run("Go")
    check_request("gemini", server.requests[2].raw)
    assert b"functionResponse" in server.requests[2].raw and b"Secret" not in server.requests[2].raw


def test_another_process_decides_and_finished_calls_do_not_run_again(order, orders):
    made = [
        ToolCall(str(n), "order", arguments) for n, arguments in enumerate([{"qty": 1}, {"qty": 50}, {"qty": 60}, {}])
    ]
    model = ScriptedModel(made, "Done")
    agent = Agent(model, tools=[order])
    events = list(agent.stream("Go"))
    paused = events[-1].result
    assert (paused.status, orders) == ("paused", [1])
    assert [e.call.id for e in events if isinstance(e, CallWaiting)] == ["1", "2", "3"]
    code = (
        "import sys, agent_core; context = agent_core.Context.from_json(sys.stdin.read());"
        "from agent_tools import approve, deny; print(deny(approve(context, '1'), '2', 'Too many').to_json())"
    )
    decided = subprocess.run(
        [sys.executable, "-c", code], input=paused.context.to_json(), capture_output=True, text=True, check=True
    )
    still = agent.run(context=Context.from_json(decided.stdout))
    assert (still.status, orders, len(model.requests)) == ("paused", [1, 50], 1)
    done = agent.run(context=supply(still.context, "3", {"by": "hand"}))
    assert (statuses(done.context), orders) == (["ok", "ok", "denied", "ok"], [1, 50])
    assert "Too many" in calls(done.context)[2].result and not done.context.state


def test_the_callers_own_tool():
    agent = Agent(
        ScriptedModel([ToolCall("1", "ask"), ToolCall("2", "ask")], "Done"), tools=[Tool.from_schema("ask", "", {})]
    )
    context = agent.run("Go").context
    with pytest.raises(DecisionError, match="Supply its result"):
        approve(context, "1")
    context = supply(supply(context, "2", OSError("No signal")), "1", 7)
    for call_id, words in (("1", "has ended as ok"), ("9", "is not in this context")):
        with pytest.raises(DecisionError, match=words):
            deny(context, call_id)
    assert [(c.status, c.result) for c in calls(agent.run(context=context).context)] == [
        ("ok", 7),
        ("error", "OSError: No signal"),
    ]


def test_an_approval_can_be_more_than_a_plain_yes_or_no(order, orders):
    model = ScriptedModel(ToolCall("1", "order", {"qty": 50}), "Fewer", "Five", "Invalid")
    agent = Agent(model, tools=[order])
    paused = agent.run("Go").context
    assert statuses(agent.run("make it fewer", context=approve(paused, "1")).context) == ["denied"]
    assert "not run" in model.requests[1].messages[2].parts[0].shown
    [edited] = calls(agent.run(context=approve(paused, "1", {"qty": 5})).context)
    assert (edited.arguments, edited.edited_arguments) == ({"qty": 50}, {"qty": 5})
    assert '{"qty":5}' in model.requests[2].messages[2].parts[0].shown
    assert statuses(agent.run(context=approve(paused, "1", {"amount": 5})).context) == ["error"]
    assert orders == [5]


def test_arguments_changed_in_place_are_an_edit_and_leave_the_log_alone(order, orders):
    agent = Agent(ScriptedModel(ToolCall("1", "order", {"qty": 50}), "Five"), tools=[order])
    paused = agent.run("Go").context
    [waiting] = calls(paused)
    waiting.arguments["qty"] = 5
    [edited] = calls(agent.run(context=approve(paused, "1", waiting.arguments)).context)
    assert (edited.arguments, edited.edited_arguments, orders) == ({"qty": 50}, {"qty": 5}, [5])


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_call_that_a_crash_interrupted(idempotent):
    keys, saved = [], []

    def pay(context: ToolContext):
        keys.append(context.idempotency_key)
        saved.append(checkpoints[-1])

    class Save(Hook):
        def on_checkpoint(self, run):
            checkpoints.append(run.context.to_json())

    checkpoints = []
    agent = Agent(
        ScriptedModel(*[ToolCall("1", "pay"), "Done"] * 2, "Done"),
        tools=[tool(pay, idempotent=idempotent)],
        hooks=[Save()],
    )
    agent.run("Go")
    agent.run("Go")
    resumed = agent.run(context=Context.from_json(saved[0]))
    assert statuses(resumed.context) == ["ok" if idempotent else "interrupted"]
    assert keys[0] != keys[1] and keys[2:] == keys[:idempotent]


def test_a_call_does_not_start_unless_its_checkpoint_is_saved(order, orders):
    class FullDisk(Hook):
        def on_checkpoint(self, run):
            if run.context.state:
                raise OSError("No space left")

    with pytest.raises(OSError, match="No space"):
        Agent(ScriptedModel([ToolCall("", "order", {"qty": 1})] * 2), tools=[order], hooks=[FullDisk()]).run("Go")
    assert orders == []


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("how", ["cancel", "break", "sync break", "task"])
def test_a_call_is_answered_after_a_cancel_or_crash(server, format, how):
    stopped = []

    async def slow():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    server.script(Reply("Working", [WireCall("add", {"a": 1}), WireCall("slow")]), "Yes")
    agent = Agent(server.model(format), tools=[add, slow])

    async def consume(events):
        async with events:
            async for event in events:
                if isinstance(event, CallFinished):
                    if how == "break":
                        break
                    events.cancel() if how == "cancel" else asyncio.current_task().cancel()

    async def main():
        events = agent.astream("Go")
        await asyncio.wait([asyncio.create_task(consume(events))])
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return events

    if how == "sync break":
        with agent.stream("Go") as events:
            next(event for event in events if isinstance(event, CallFinished))
    else:
        events = asyncio.run(main())
    result = agent.run("still there?", context=Context.from_json(events.context.to_json()))
    assert (statuses(result.context), calls(result.context)[0].result, stopped) == (["ok", "interrupted"], 2, [True])
    check_request(format, server.requests[1].raw)
    assert b"outcome is unknown" in server.requests[1].raw


def test_no_call_starts_after_the_reader_has_left(order, orders):
    for event in Agent(ScriptedModel(["Ordering", ToolCall("", "order", {"qty": 1})]), tools=[order]).stream("Go"):
        if isinstance(event, ModelFinished):
            break
    assert orders == []


def test_a_message_queued_into_a_running_turn():
    model = ScriptedModel(ToolCall("", "add", {"a": 1}), "Done")
    events = Agent(model, tools=[add]).stream("Go")
    for event in events:
        if isinstance(event, CallFinished):
            events.steer("In French")
    assert [message.role for message in model.requests[1].messages] == ["user", "assistant", "runtime", "user"]


def test_loop_hooks(server, caplog):
    seen = []

    class Everything(ToolHook):
        def on_iteration_start(self, run):
            seen.append("start")

        def prepare_messages(self, run, messages):
            return [m for m in messages if m.role != "runtime"] + [Message.user("Reminder")]

        async def wrap_tool_call(self, run, call, call_next):
            return 10 * await call_next(evolve(call, arguments={"a": 4}))

        async def prepare_result(self, run, call, result):
            return evolve(result, value=[result.value])

        def on_iteration_end(self, run):
            seen.append("end")

    caplog.set_level("INFO", "agent_tools")
    result = Agent(server.script(call("add", a=1), "Done").model(), tools=[add], hooks=[Everything()]).run("Go")
    assert (calls(result.context)[0].result, seen) == ([50], ["start", "end"] * 2)
    check_request("openai-chat", server.requests[1].raw)
    assert [m["content"] for m in server.bodies[1]["messages"][2:]] == ["[50]", "Reminder"]
    assert "add (call00001): ok" in caplog.text


@pytest.mark.parametrize("has_schema", [False, True])
def test_an_approval_is_not_spent_on_a_run_that_lacks_the_deps(has_schema):
    paid = []

    @tool(needs_approval=True)
    def pay(context: ToolContext[str]) -> str:
        paid.append(context.deps)
        return "Paid"

    described = Tool.from_schema("pay", "", {}, lambda _, context: pay.function(context), needs_approval=True)
    agent = Agent(ScriptedModel(ToolCall("1", "pay", {}), "Done"), tools=[described if has_schema else pay])
    approved = approve(agent.run("Pay", deps="ann").context, "1")
    with pytest.raises(ConfigurationError, match="Pass deps= again") as caught:
        agent.run(context=approved)
    assert (agent.run(context=caught.value.context, deps="ann").text, paid) == ("Done", ["ann"])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_context_with_a_result_can_be_copied_and_pickled(clone):
    context = Agent(ScriptedModel(ToolCall("1", "one"), "Done"), tools=[tool(lambda: 1, name="one")]).run("Go").context
    assert clone(context).to_json() == context.to_json()
