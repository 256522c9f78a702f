"""A running call waits for a decision inside it, and goes on after a pause or a crash."""

import asyncio
import json
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest

from agent_core import Hook, Message, Usage
from agent_tools import (
    CallFinished,
    CallWaiting,
    Conversations,
    DecisionError,
    Tool,
    Toolbox,
    ToolCall,
    ToolContext,
    ToolError,
    ToolHook,
    agent_tool,
    approve,
    calls,
    deny,
    supply,
    tool,
    workflow,
)
from tests.tools.runtime.nested import Saves, Shop, outline, playing, reloaded, task, waiting
from tests.tools.sources.support import ask


def chain(shop, depth, **options):
    agent = playing(ask("look", order=1), ask("refund", order=1), tools=shop.tools)
    for _ in range(depth):
        agent = playing(task("helper"), tools=[agent_tool(agent, "Helps.", name="helper")])
    return agent.copy(**options)


def in_code(shop, body, **options):
    return playing(ask("script"), tools=Toolbox([*shop.tools, tool(body, name="script", resumable=True)], **options))


def to_the_end(agent, context):
    while (result := agent.run(context=reloaded(context))).status == "paused":
        context = approve(result.context, waiting(result.context)[0].id)
    return result


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_an_approval_at_any_depth_pauses_the_run_and_another_process_goes_on(depth):
    shop = Shop()
    paused = chain(shop, depth).run("Go")
    *outer, looked, refund = calls(reloaded(paused.context))
    assert paused.status == "paused" and (looked.status, refund.waiting_for) == ("ok", "approval")
    assert [call.parent for call in (*outer, refund)] == [None, *(call.id for call in outer)]
    result = chain(shop, depth).run(context=reloaded(approve(paused.context, refund.id, {"order": 2})))
    assert result.text == "refunded 2" and shop.ran == {("look", 1): 1, ("refund", 2): 1}
    assert [(c.id, c.parent, c.status) for c in calls(reloaded(result.context))] == [
        (c.id, c.parent, "ok") for c in calls(paused.context)
    ]
    assert result.context.usage.input_tokens == 30 + 20 * depth
    assert not [key for key in result.context.state if key.startswith("tools.call")]


def test_parallel_branches_are_decided_one_by_one_and_only_the_decided_one_wakes():
    shop, woken = Shop(), Counter()

    class Count(ToolHook):
        async def wrap_tool_call(self, run, call, call_next):
            woken[call.id] += 1
            return await call_next(call)

    helper = playing(ToolCall("same", "refund", {"order": 1}), tools=shop.tools, name="helper")
    agent = playing([task("helper")] * 3, tools=[agent_tool(helper, "Helps.")], hooks=[Count()])
    context = agent.run("Go").context
    first, second, third = waiting(context)
    context = agent.run(context=deny(context, second.id, "Too late")).context
    assert waiting(context) == [first, third] and sorted(woken.values()) == [1, 1, 2]
    result = agent.run(context=supply(approve(context, first.id), third.id, "by hand"))
    assert result.text == "refunded 1; The user denied this call, so it was not run. Reason: Too late; by hand"
    assert shop.ran == {("refund", 1): 1}


def test_a_result_is_supplied_inside_a_sub_agent():
    helper = playing(ask("locate"), tools=[Tool.from_schema("locate", "", {"type": "object"})], name="helper")
    agent = playing(task("helper"), tools=[agent_tool(helper, "Helps.")])
    context = agent.run("Go").context
    outer, inner = calls(context)
    with pytest.raises(DecisionError, match="Supply"):
        approve(context, inner.id)
    with pytest.raises(DecisionError, match="already started"):
        deny(context, outer.id)
    assert agent.run(context=supply(context, inner.id, "Oslo")).text == "Oslo"


def test_approving_the_sub_agent_does_not_approve_its_calls():
    shop = Shop()
    agent = playing(task("agent"), tools=[agent_tool(chain(shop, 0), "Helps.", needs_approval=True)])
    context = agent.run("Go").context
    context = agent.run(context=approve(context, waiting(context)[0].id)).context
    assert [call.name for call in waiting(context)] == ["refund"]
    assert to_the_end(agent, context).text == "refunded 1"


def test_a_stream_names_the_waiting_call_by_the_id_that_decides_it():
    agent = chain(Shop(), 2)
    *events, last = agent.stream("Go")
    again = list(agent.stream(context=last.result.context))
    for stream in (events, again):
        assert [event.call for event in stream if isinstance(event, CallWaiting)] == waiting(last.result.context)


def test_a_new_message_closes_every_level_and_keeps_what_ran_and_was_spent():
    shop = Shop()
    agent = chain(shop, 2)
    context = agent.run("Go").context
    expected = [("helper", "interrupted"), ("helper", "interrupted"), ("look", "ok"), ("refund", "denied")]
    assert outline(context.append(Message.user("Never mind"))) == expected
    result = agent.run("Never mind", context=context)
    assert outline(result.context) == expected and shop.ran == {("look", 1): 1}
    assert result.context.usage.input_tokens == 50


def test_a_models_id_cannot_pass_for_that_of_an_inner_call():
    shop = Shop()
    helper = playing(ToolCall("b", "refund", {"order": 1}), tools=shop.tools, name="helper")
    made = [ToolCall("a", "helper", {"task": "Go"}), ToolCall("a~b", "refund", {"order": 2})]
    context = playing(made, tools=[agent_tool(helper, "Helps."), shop.refund]).run("Go").context
    assert len({call.id for call in waiting(context)}) == 2


async def fan_out(context: ToolContext) -> list:
    async def settle(order):
        return [await context.call(name, {"order": order}) for name in ("look", "refund")]

    return await asyncio.gather(*map(settle, range(3)))


async def grouped(context: ToolContext) -> list:
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(context.call(name, {"order": 1})) for name in ("refund", "look", "look")]
    return [task.result() for task in tasks]


async def swallowing(context: ToolContext) -> str:
    try:
        return await context.call("refund", {"order": 1})
    except BaseException:
        return "gave up"


@pytest.mark.parametrize(
    "make",
    [
        lambda shop: chain(shop, 2),
        lambda shop: playing([task("agent")] * 2, tools=[agent_tool(chain(shop, 1), "Helps.")]),
        lambda shop: playing(task("agent"), tools=[agent_tool(in_code(shop, fan_out), "Helps.")]),
        *(lambda shop, body=body: in_code(shop, body) for body in (fan_out, grouped, swallowing)),
    ],
)
def test_a_crash_at_any_point_repeats_no_call(make):
    shop = Shop()
    saves = Saves(shop)
    agent = make(shop)
    saving = agent.copy(hooks=[saves])
    whole = to_the_end(saving, saving.run("Go").context)
    expected = shop.ran.copy()
    assert "refunded" in whole.text and {status for _, status in outline(whole.context)} == {"ok"}
    for context, ran in saves.points:
        shop.ran = ran.copy()
        result = to_the_end(agent, context)
        assert shop.ran <= expected
        running = [c for c in calls(context) if context.state.get(f"tools.call.{c.id}", {}).get("started")]
        if not {call.name for call in running} & {"look", "refund"}:
            assert (result.text, shop.ran) == (whole.text, expected)


def test_tokens_that_tools_report_count_once_across_a_pause():
    def search(context: ToolContext) -> None:
        context.add_usage(Usage(0, 100))

    async def script(context: ToolContext) -> None:
        context.add_usage(Usage(0, 1))
        await context.call("search", {})
        await context.call("refund", {"order": 1})

    agent = playing(ask("script"), tools=[search, Shop().refund, tool(script, resumable=True)])
    paused = agent.run("Go")
    assert (paused.usage.output_tokens, to_the_end(agent, paused.context).context.usage.output_tokens) == (101, 102)


def test_a_denial_is_an_error_that_the_tool_can_catch():
    async def careful(context: ToolContext) -> str:
        try:
            return await context.call("refund", {"order": 1})
        except ToolError as error:
            return f"Caught: {error}"

    agent = in_code(Shop(), careful)
    context = agent.run("Go").context
    result = agent.run(context=deny(context, waiting(context)[0].id))
    assert result.text.startswith("Caught: The user denied")
    assert outline(result.context) == [("script", "ok"), ("refund", "denied")]


def test_an_approval_does_not_pass_to_a_call_with_other_arguments():
    shop, orders = Shop(), iter([1, 2])

    async def fickle(context: ToolContext) -> str:
        return await context.call("refund", {"order": next(orders)})

    agent = in_code(shop, fickle)
    context = agent.run("Go").context
    context = agent.run(context=approve(context, waiting(context)[0].id)).context
    assert [call.arguments for call in waiting(context)] == [{"order": 2}] and not shop.ran


def test_inner_calls_are_hooked_and_streamed_once_each():
    seen = []

    class Watch(ToolHook):
        def prepare_result(self, run, call, result):
            seen.append(call.name)

    agent = in_code(Shop(), grouped).copy(hooks=[Watch()])
    *before, last = agent.stream("Go")
    *after, last = agent.stream(context=approve(last.result.context, waiting(last.result.context)[0].id))
    finished = [event.call for event in before + after if isinstance(event, CallFinished)]
    assert [call.name for call in finished] == seen == ["look", "look", "refund", "script"]
    assert sorted(finished, key=lambda call: call.id) == calls(last.result.context)


@pytest.mark.parametrize(("alone", "widest"), [(False, 2), (True, 1)])
def test_inner_calls_keep_to_the_toolboxs_width(alone, widest):
    running = [0]

    async def work() -> None:
        running.append(running[-1] + 1)
        for _ in range(20):
            await asyncio.sleep(0)
        running.append(running[-1] - 1)

    async def many(context: ToolContext) -> None:
        await asyncio.gather(*(context.call("work", {}) for _ in range(6)))

    tools = Toolbox([tool(work, alone=alone), tool(many, resumable=True)], max_parallel=2)
    playing(ask("many"), tools=tools).run("Go")
    assert (max(running), len(running)) == (widest, 13)


def test_a_timeout_stops_the_inner_calls_too():
    async def hang() -> None:
        await asyncio.Event().wait()

    async def impatient(context: ToolContext) -> None:
        await context.call("hang", {})

    result = playing(ask("impatient"), tools=[hang, tool(impatient, resumable=True, timeout=0.01)]).run("Go")
    assert outline(result.context) == [("impatient", "error"), ("hang", "interrupted")]


@pytest.mark.parametrize("resumable", [True, False])
def test_only_a_resumable_tool_can_wait_for_the_sub_agent_that_it_calls(resumable):
    async def relay(context: ToolContext) -> str:
        return await context.call("agent", {"task": "Go"})

    agent = playing(ask("relay"), tools=[tool(relay, resumable=resumable), agent_tool(chain(Shop(), 0), "Helps.")])
    text = to_the_end(agent, agent.run("Go").context).text
    assert text == "refunded 1" if resumable else "needs the user's decision" in text


def test_a_failure_to_save_inside_a_sub_agent_ends_the_run_with_the_callers_context():
    shop = Shop()

    class FullDisk(Hook):
        def on_checkpoint(self, run):
            if shop.ran:
                raise OSError("No space left")

    with pytest.raises(OSError, match="No space") as failure:
        chain(shop, 2, hooks=[FullDisk()]).run("Go")
    assert failure.value.context.messages[0].text == "Go"
    assert to_the_end(chain(shop, 2), failure.value.context).text == "refunded 1" and shop.ran["look", 1] == 1


def test_what_is_written_grows_no_faster_than_the_sub_agents_work():
    def written(steps):
        shop = Shop()
        saves = Saves(shop)
        agent = playing(*(ask("look", order=n) for n in range(steps)), tools=shop.tools, max_iterations=99)
        for _ in range(2):
            agent = playing(task("agent"), tools=[agent_tool(agent, "Helps.")])
        agent.copy(hooks=[saves]).run("Go")
        states = [context.state for context, _ in saves.points]
        pairs = pairwise(states)
        return sum(len(json.dumps(value)) for old, new in pairs for key, value in new.items() if old.get(key) != value)

    assert written(40) < 4.2 * written(10)


def test_a_stored_conversation_is_decided_after_a_restart_and_its_fork_repeats_nothing(tmp_path):
    shop, address = Shop(), tmp_path / "chats.db"
    with Conversations(chain(shop, 2), address) as store:
        store.open("a").send("Go")
    with Conversations(chain(shop, 2), address) as store:
        chat = store.open("a")
        chat.approve(waiting(chat.context)[0].id)
        assert "denied" in chat.fork().resume().text
        assert chat.resume().text == "refunded 1" and set(shop.ran.values()) == {1}


DYING = """
import os, sys
from agent_tools import Conversations, agent_tool, tool
from tests.tools.runtime.nested import ask, playing, task

def pay(order: int) -> str:
    print("paid", order, flush=True)
    return os._exit(9) if order == 2 else "paid"

agent = playing(*(ask("pay", order=order) for order in (1, 2, 3)), tools=[pay])
for _ in range(2):
    agent = playing(task("agent"), tools=[agent_tool(agent, "Helps.")])
chat = Conversations(agent, "sqlite:///" + sys.argv[1]).open("a")
print((chat.resume() if chat.context.messages else chat.send("Go")).status)
"""


def test_a_process_that_dies_inside_a_sub_agent_is_followed_by_one_that_repeats_nothing(tmp_path):
    command = [sys.executable, "-c", DYING, str(tmp_path / "chats.db")]
    root = Path(__file__).parents[3]
    printed = [subprocess.run(command, cwd=root, capture_output=True, text=True).stdout for _ in range(2)]
    assert printed == ["paid 1\npaid 2\n", "paid 3\ndone\n"]


def test_changing_a_record_does_not_change_the_log():
    context = playing(ask("rows"), tools=[tool(lambda: [[1]], name="rows")]).run("Go").context
    calls(context)[0].result[0].clear()
    assert calls(context)[0].result == [[1]]


def test_a_decision_on_an_outer_call_names_the_one_that_waits():
    context = chain(Shop(), 2).run("Go").context
    outer, *_, refund = calls(context)
    with pytest.raises(DecisionError, match=f"Decide what waits in it: '{refund.id}'"):
        approve(context, outer.id)


def test_a_step_may_be_a_callable_object_that_has_no_hash():
    @dataclass
    class Scale:
        by: int

        def __call__(self, n: int) -> int:
            return n * self.by

    @workflow
    async def double(n: int, context: ToolContext) -> int:
        return await context.call(Scale(2), {"n": n})

    assert double.run(3).output == 6
