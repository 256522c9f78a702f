"""Crashes, and runners that get in each other's way. tests/integration/test_postgres.py runs these too."""

import asyncio
import itertools
import time
from collections import Counter
from contextlib import contextmanager
from operator import methodcaller

import pytest

from agent_core import Context, Hook
from agent_core.extend import charges_in
from agent_tools import ToolCall, calls, tool
from agent_tools.conversations import ConversationBusyError, Snapshot, StoreError
from agent_tools.conversations.sql.database import Database
from tests.support.waiting import until
from tests.tools.conversations.crashing import (
    die_at_write,
    effects_in,
    finish,
    hang_in_a_call,
    make_agent,
    make_caller,
    make_echo,
)
from tests.tools.conversations.support import Gate, processes, texts
from tests.tools.conversations.test_store import sql


def test_side_effects_are_not_repeated_on_resume(opened, url, tmp_path):
    outcomes, reruns = Counter(), 0
    for boundary in itertools.count():
        id, effects, last_words = f"c{boundary}", tmp_path / f"effects{boundary}", tmp_path / f"words{boundary}"
        child = processes.Process(target=die_at_write, args=(url, id, effects, boundary, last_words))
        child.start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode != 1, "The child failed before it was killed."
        with opened(agent=make_agent(effects)) as store:
            chat = store.open(id)
            found, done_before = chat.context, Counter(what for what, _, _ in effects_in(effects))
            if boundary % 2:
                assert found == Context.from_json(last_words.read_text())
            assert finish(chat).output == "Done"
            final = chat.context
        assert final.messages[: len(found.messages)] == found.messages
        assert texts(final) == [id, "Done"]
        ended_before = {call.id: call for call in calls(found) if call.status != "pending"}
        for call in calls(final):
            keys = [key for what, key, _ in effects_in(effects) if what == f"{id}.{call.id}"]
            outcomes[call.status] += 1
            if call.id in ended_before:
                assert (call, len(keys)) == (ended_before[call.id], 1)
            elif call.id == "lookup":
                assert (call.status, len(set(keys))) == ("ok", 1)
                reruns += len(keys) - 1
            elif done_before[f"{id}.{call.id}"]:
                assert (call.status, len(keys)) == ("interrupted", 1)
            else:  # It may have been recorded as started an instant before it would have run.
                assert (call.status, len(keys)) in [("ok", 1), ("interrupted", 0)]
    print(f"{boundary} boundaries, {dict(outcomes)}, {reruns} idempotent reruns")
    assert boundary >= 24 and outcomes["interrupted"] and reruns


def test_a_death_inside_a_subagent_repeats_no_call_and_counts_each_model_call_once(opened, url, tmp_path):
    for boundary in itertools.count(5, 3):
        id, effects = f"c{boundary}", tmp_path / f"effects{boundary}"
        child = processes.Process(target=die_at_write, args=(url, id, effects, boundary, tmp_path / "w", make_caller))
        began = time.time()
        child.start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode != 1, "The child failed before it was killed."
        with opened(agent=make_caller(effects)) as store:
            result = finish(store.open(id))
            (model,) = store.usage(since=began).models
        assert (result.output, model.replies, len(charges_in(result.context))) == ("Done", 5, 5)
        done = Counter(what for what, _, _ in effects_in(effects) if not what.endswith("lookup"))
        assert set(done.values()) == {1}
    assert boundary >= 24


@pytest.mark.parametrize(
    ("act", "stages"),
    [
        (methodcaller("edit", 0, "c"), [["c"], ["c", "re c"]]),
        (methodcaller("regenerate"), [["a", "A", "b", "re b"]]),
    ],
)
def test_a_death_leaves_the_old_version_current_or_a_new_one_with_its_first_message(opened, url, tmp_path, act, stages):
    found = []
    for boundary in itertools.count():
        chat = opened("A", "B").open(f"c{boundary}")
        chat.send("a")
        chat.send("b")
        child = processes.Process(
            target=die_at_write, args=(url, chat.id, None, boundary, tmp_path / "w", make_echo, act)
        )
        child.start()
        child.join()
        assert child.exitcode != 1, "The child failed before it was killed."
        found.append((texts(chat.context), len(chat.versions)))
        if child.exitcode == 0:
            break
    assert [stage for stage, _ in itertools.groupby(found)] == [
        (["a", "A", "b", "B"], 0),
        *((log, 1) for log in stages),
    ]


def test_a_version_is_begun_once_although_its_commit_seemed_to_fail(opened, monkeypatch):
    @contextmanager
    def losing_the_answer(database):
        monkeypatch.undo()
        with database.writing() as connection:
            yield connection
        lost = StoreError("The connection was lost.")
        lost.retryable = True
        raise lost

    store = opened("One", "Two")
    chat = store.open("a")
    chat.send("a")
    monkeypatch.setattr(Database, "writing", losing_the_answer)
    assert texts(chat.regenerate().context) == texts(opened().open("a").context) == ["a", "Two"]
    assert (chat.versions[0].count, store.usage().models[0].replies) == (2, 2)


def test_a_run_in_another_process_blocks_until_it_dies(opened, url, tmp_path):
    effects = tmp_path / "effects"
    store = opened(agent=make_agent(effects))
    chat = store.open("a")
    child = processes.Process(target=hang_in_a_call, args=(url, "a", effects))
    child.start()
    try:
        until(lambda: len(effects_in(effects)) == 3)
        with pytest.raises(ConversationBusyError):
            chat.resume()
    finally:
        child.kill()
        child.join()
    assert finish(chat).output == "Done"
    assert [call.status for call in calls(chat.context)] == ["interrupted", "interrupted", "ok", "ok", "ok"]
    assert "outcome is unknown" in str(store.agent.model.provider.requests[0].messages)
    assert not list(tmp_path.glob("*-run-*"))


def test_resuming_twice_at_once_runs_the_call_once(opened):
    ran = []
    tools = [tool(lambda: ran.append(1), name="pay", needs_approval=True)]
    opened(ToolCall("c", "pay"), tools=tools).open("a").send("Hello")
    chats = [opened("Done", tools=tools).open("a") for _ in range(4)]
    chats[0].approve("c")

    async def main():
        return await asyncio.gather(*(chat.aresume() for chat in chats), return_exceptions=True)

    assert all(isinstance(end, ConversationBusyError) or end.output == "Done" for end in asyncio.run(main()))
    assert (ran, texts(chats[0].context)) == ([1], ["Hello", "Done"])


def test_a_runner_that_lost_its_place_cannot_write_or_start_a_call(opened, url):
    class Usurping(Hook):
        def after_model_call(self, run, reply):
            sql(url, "UPDATE agent_conversations SET runner = 1")

    ran = []
    chat = opened(ToolCall("", "pay"), tools=[tool(lambda: ran.append(1), name="pay")], hooks=[Usurping()]).open("a")
    with pytest.raises(ConversationBusyError, match="taken over"):
        chat.send("Hello")
    assert (ran, len(chat.context.messages)) == ([], 1)


def test_a_run_elsewhere_is_watched_through_what_it_saves(opened):
    gate = Gate()
    opened(ToolCall("", "wait"), "Done", tools=[gate.wait]).open("a").start("Hello")
    until(gate.entered.is_set)
    events = opened().open("a").watch()
    assert calls(next(events).context)[0].status == "pending"
    gate.open.set()
    assert list(events)[-1] == Snapshot(opened().open("a").context)


def test_closing_the_store_stops_and_saves_its_runs(opened):
    gate = Gate()
    with opened(ToolCall("", "wait"), tools=[gate.wait]) as store:
        store.open("a").start("Hello")
        until(gate.entered.is_set)
    assert calls(opened().open("a").context)[0].status == "interrupted"


def test_more_runs_at_once_than_the_pool_has_connections(opened):
    barrier = asyncio.Barrier(40)

    async def meet():
        await barrier.wait()

    store = opened(*[ToolCall("", "meet")] * 40, *["Done"] * 40, tools=[meet])

    async def main():
        return await asyncio.gather(*(store.open(f"c{n}").asend("Hello") for n in range(40)))

    assert [calls(result.context)[0].status for result in asyncio.run(main())] == ["ok"] * 40
