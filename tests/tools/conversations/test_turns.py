"""Running turns. The integration tests run these on PostgreSQL, and on Temporal."""

import asyncio
import time
from contextlib import closing

import pytest
from attrs import frozen

from agent_core import Agent, Media, Prompt, PromptError, ProviderError, RunFinished, TextDelta
from agent_core.testing import ScriptedModel
from agent_tools import CallFinished, CallStarted, DecisionError, Tool, ToolCall, ToolContext, ToolGroup, calls, tool
from agent_tools.conversations import ConversationBusyError, Snapshot
from agent_tools.runtime.agents import agent_tool
from tests.support.waiting import until
from tests.tools.conversations.support import Gate, texts

WAIT = ToolCall("w", "wait")


@frozen
class Point:
    x: int


def statuses(chat):
    return [call.status for call in calls(chat.context)]


def test_a_stream_has_the_agents_own_events(opened):
    def look(context: ToolContext):
        context.progress("looking")
        return Media.from_bytes(b"\x89PNG", "image/png")

    def make():
        helper = agent_tool(Agent(ScriptedModel("Inner words"), name="helper"), "Helps.")
        script = ScriptedModel(ToolCall("1", "look"), ToolCall("2", "helper", {"task": "Go"}), "It is a cat")
        return Agent(script, tools=[look, helper])

    def essence(event):
        return (type(event), event.call.id, event.call.media) if isinstance(event, CallFinished) else event

    *expected, _ = make().stream("Hello")
    chat = opened(agent=make()).open("a")
    *events, last = chat.stream("Hello")
    assert list(map(essence, events)) == list(map(essence, expected))
    assert (last.result.text, last.result.context) == ("It is a cat", chat.context)


def test_a_turn_takes_variables_deps_settings_and_files_and_gives_typed_output(opened, tmp_path):
    def who(context: ToolContext):
        return context.deps["user"]

    model = ScriptedModel(ToolCall("", "who"), {"x": 3})
    chat = opened(agent=Agent(model, tools=[who], output=Point, instructions=Prompt("For {{ firm }}."))).open("a")
    (tmp_path / "notes.txt").write_text("Remember")
    options = {"deps": {"user": "ann"}, "variables": {"firm": "Acme"}, "settings": {"seed": 4}}
    result = chat.send(["Hello", tmp_path / "notes.txt"], **options)
    assert (result.output, calls(result.context)[0].result) == (Point(3), "ann")
    assert result.usage == chat.context.usage
    assert chat.context.messages[0].parts[1].name == "notes.txt"
    request = model.requests[0]
    assert (request.instructions[:9], request.settings, request.stream) == ("For Acme.", {"seed": 4}, False)


def test_decisions_are_stored_and_resume_acts_on_them(opened):
    ordered = []
    order = tool(lambda qty: ordered.append(qty), name="order", needs_approval=True)
    ask = Tool.from_schema("ask", "Asks.", {"type": "object"})
    batch = [ToolCall("1", "order", {"qty": 50}), ToolCall("2", "order", {"qty": 9}), ToolCall("3", "ask")]
    chat = opened(batch, "Done", tools=[order, ask]).open("a")
    assert chat.send("Hello").status == "paused"
    assert not chat.is_running()
    chat.approve("1", {"qty": 5})
    chat.deny("2", "too many")
    chat.supply("3", {"answer": 42})
    assert chat.resume().output == chat.resume().output == "Done"
    assert (ordered, statuses(chat)) == ([5], ["ok", "denied", "ok"])
    with pytest.raises(DecisionError):
        chat.approve("1")


def test_a_message_can_take_the_place_of_a_decision(opened):
    chat = opened(WAIT, "Fine", tools=[tool(Gate().wait, needs_approval=True)]).open("a")
    chat.send("Hello")
    assert chat.send("Make it fewer").output == "Fine"
    assert statuses(chat) == ["denied"]


def test_an_error_keeps_the_message_and_resume_tries_again(opened):
    chat = opened(ProviderError("Overloaded", status=400), "Hi").open("a")
    with pytest.raises(PromptError, match="nothing to send"):
        chat.resume()
    with pytest.raises(ProviderError, match="Overloaded") as caught:
        chat.send("Hello")
    assert (caught.value.status, texts(caught.value.context)) == (400, ["Hello"])
    assert texts(chat.resume().context) == ["Hello", "Hi"]


def test_a_second_runner_is_refused_and_changes_nothing(opened):
    gate = Gate()
    chat = opened(WAIT, "Done", tools=[gate.wait]).open("a")
    events = chat.start("Hello")
    until(gate.entered.is_set)
    other = opened().open("a")
    assert other.is_running()
    for action in (lambda: chat.send("Me too"), other.resume, lambda: other.deny("w")):
        with pytest.raises(ConversationBusyError):
            action()
    gate.open.set()
    assert list(events)[-1].result.status == "done"
    assert (texts(other.context), other.is_running()) == (["Hello", "Done"], False)


def test_a_group_switched_during_a_run_takes_effect_and_stays(opened):
    gate, ran = Gate(), []
    group = ToolGroup("g", [tool(lambda: ran.append(1), name="risky")])
    chat = opened(WAIT, ToolCall("", "risky"), "Done", tools=[gate.wait, group]).open("a")
    events = chat.start("Hello")
    until(gate.entered.is_set)
    chat.set_group("g", False)
    chat.rename("Renamed")
    gate.open.set()
    assert list(events)[-1].result.context == chat.context
    assert (ran, statuses(chat), chat.info.title) == ([], ["ok", "error"], "Renamed")
    assert not group.is_on(chat.context)


@pytest.mark.parametrize("from_elsewhere", [False, True])
def test_cancel_ends_the_run_and_the_conversation_goes_on(opened, from_elsewhere):
    gate = Gate()
    chat = opened(WAIT, "Fine", tools=[gate.wait]).open("a")
    assert not chat.cancel()
    events = chat.start("Hello")
    until(gate.entered.is_set)
    assert (opened().open("a") if from_elsewhere else chat).cancel()
    assert list(events)[-1].result.status == "cancelled"
    assert statuses(chat) == ["interrupted"]
    assert chat.send("Never mind").output == "Fine"


def test_closing_a_stream_stops_the_run(opened):
    chat = opened(WAIT, tools=[Gate().wait]).open("a")
    with closing(chat.stream("Hello")) as events:
        next(event for event in events if isinstance(event, CallStarted))
    assert (chat.is_running(), statuses(chat)) == (False, ["interrupted"])


def test_closing_an_old_stream_leaves_the_next_turn_alone(opened):
    gate = Gate()
    chat = opened("One", WAIT, "Two", tools=[gate.wait]).open("a")
    old = chat.stream("Hello")
    next(event for event in old if isinstance(event, RunFinished))
    new = chat.start("Again")
    until(gate.entered.is_set)
    old.close()
    time.sleep(1)  # Long enough for the runner to hear of a cancellation.
    gate.open.set()
    assert list(new)[-1].result.status == "done"


def test_cancelling_the_task_stops_the_run(opened):
    gate = Gate()
    chat = opened(WAIT, tools=[gate.wait]).open("a")

    async def main():
        task = asyncio.create_task(chat.asend("Hello"))
        await asyncio.to_thread(until, gate.entered.is_set)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert (chat.is_running(), statuses(chat)) == (False, ["interrupted"])


def test_a_late_watcher_misses_nothing_and_sees_nothing_twice(opened):
    gate = Gate()
    chat = opened(["Let me see ", WAIT], "It is so", tools=[gate.wait]).open("a")
    with closing(chat.start("Hello")) as first:
        next(event for event in first if isinstance(event, CallStarted))
    late = chat.watch()
    snapshot = next(late)
    gate.open.set()
    *events, last = late
    assert texts(snapshot.context) == ["Hello"]
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Let me see It is so"
    assert isinstance(last, RunFinished)
    assert list(chat.watch()) == [Snapshot(last.result.context)]


def test_deleting_stops_the_run(opened):
    gate, stopped = Gate(), []

    async def wait():
        try:
            await gate.wait()
        finally:
            stopped.append(True)

    store = opened(WAIT, tools=[wait])
    store.open("a").start("Hello")
    until(gate.entered.is_set)
    store.open("a").delete()
    assert until(lambda: stopped)
    assert store.list().items == ()
