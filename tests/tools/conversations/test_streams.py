"""A stored turn whose reader goes away, while something still refers to its stream."""

import asyncio
import time

import pytest

from agent_core import Agent, ModelFinished, TextDelta
from agent_core.testing import ScriptedModel
from agent_tools import CallFinished, ToolCall, calls
from agent_tools.conversations import turns
from tests.support.waiting import until
from tests.tools.conversations.support import Gate


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def chat(opened, gate):
    """Its turn waits at the gate, and then charges."""

    def charge():
        return "charged"

    replies = ["Wait.", ToolCall("w", "wait")], ToolCall("c", "charge"), "Done"
    return opened(agent=Agent(ScriptedModel(*replies), tools=[gate.wait, charge])).open("a")


def statuses(chat):
    return [call.status for call in calls(chat.context)]


def assert_charge_is_held(chat, gate):
    gate.open.set()
    until(lambda: len(statuses(chat)) == 2)
    time.sleep(0.3)  # Long enough for it to run.
    assert statuses(chat) == ["ok", "pending"]


def leave_by_exception(events, gate):
    with pytest.raises(TimeoutError):
        for event in events:
            if isinstance(event, ModelFinished):
                until(gate.entered.is_set)
                raise TimeoutError


def test_no_further_call_begins_once_the_loop_is_left(chat, gate):
    events = chat.stream("Go")
    leave_by_exception(events, gate)
    assert_charge_is_held(chat, gate)
    events.close()
    assert (chat.is_running(), statuses(chat)) == (False, ["ok", "pending"])
    assert chat.resume().text == "Done"


def test_no_further_call_begins_once_an_async_loop_is_left(chat, gate):
    async def main():
        events = chat.astream("Go")
        with pytest.raises(ConnectionError):
            async for event in events:
                if isinstance(event, ModelFinished):
                    await asyncio.to_thread(until, gate.entered.is_set)
                    raise ConnectionError
        await asyncio.to_thread(assert_charge_is_held, chat, gate)
        assert [event async for event in events][-1].result.text == "Done"

    asyncio.run(main())


def test_leaving_an_async_with_block_stops_the_turn(chat, gate):
    async def main():
        async with chat.astream("Go") as events:
            async for event in events:
                if isinstance(event, ModelFinished):
                    break
        assert (chat.is_running(), len(statuses(chat))) == (False, 1)

    gate.open.set()
    asyncio.run(main())


def test_reading_on_lets_the_held_calls_run(chat, gate):
    events = chat.stream("Go")
    leave_by_exception(events, gate)
    assert_charge_is_held(chat, gate)
    assert [event.call.name for event in events if isinstance(event, CallFinished)] == ["wait", "charge"]


def test_a_held_turn_can_be_cancelled(chat, gate):
    events = chat.stream("Go")
    leave_by_exception(events, gate)
    assert_charge_is_held(chat, gate)
    assert chat.cancel()
    until(lambda: not chat.is_running())
    assert statuses(chat) == ["ok", "pending"]


def test_dropping_the_stream_stops_the_run(chat, gate):
    leave_by_exception(chat.stream("Go"), gate)
    until(lambda: not chat.is_running())
    assert statuses(chat) == ["interrupted"]


def test_a_turn_does_not_wait_for_a_reader_that_is_only_slow(chat, gate):
    gate.open.set()
    for event in chat.stream("Go"):
        if isinstance(event, TextDelta):
            until(lambda: statuses(chat) == ["ok", "ok"])
    assert chat.context.messages[-1].text == "Done"


def test_a_signal_just_as_an_event_arrives_stops_the_run(chat, gate, monkeypatch):
    events = chat.stream("Go")
    next(events)
    until(gate.entered.is_set)
    run_sync = turns.run_sync

    def interrupted(coroutine, waiter):
        monkeypatch.undo()
        run_sync(coroutine, waiter)
        raise TimeoutError

    monkeypatch.setattr(turns, "run_sync", interrupted)
    with pytest.raises(TimeoutError) as kept:
        next(events)
    assert kept.traceback, "It refers to the stream, so that the garbage collector is no help."
    assert (chat.is_running(), statuses(chat)) == (False, ["interrupted"])
