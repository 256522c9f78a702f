"""Timers, signals and queued messages in a store. These run on PostgreSQL and Temporal too."""

import asyncio
import time
from dataclasses import dataclass

import pytest
from pydantic import SecretStr, create_model

from agent_core import Agent, ConfigurationError, Context, GuardrailError, Hook, Prompt, PromptError, ProviderError
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, ToolContext, calls, tool, workflow
from tests.tools.conversations.support import Gate, texts
from tests.tools.conversations.test_store import sql


@workflow
async def collect(seconds: float, context: ToolContext) -> str:
    await context.sleep(seconds)
    return await context.wait_for("word") + await context.wait_for("word")


@tool(needs_approval=True)
def refund() -> str:
    return "Refunded"


@dataclass
class Approved:
    why: str


@dataclass
class Rejected:
    why: str


class NoSecrets(Hook):
    def check_input(self, run, message):
        if "secret" in message.text:
            raise GuardrailError("No secrets.")


def test_a_job_sleeps_and_takes_its_signals_whenever_they_come(opened):
    store = opened(agent=collect)
    chat, sleeper = store.open("job"), store.open("sleeper")
    chat.signal("word", "early ", key="1")
    chat.signal("word", "early ", key="1")
    assert (chat.send(0.3).status, sleeper.send(3600).status) == ("paused", "paused")
    time.sleep(0.3)
    store.run_due()
    assert (chat.status, calls(chat.context)[-1].signal) == ("waiting", "word")
    chat.signal("word", "late")
    store.run_due()
    assert (chat.status, calls(chat.context)[0].result) == ("idle", "early late")
    assert (store.run_due(), [info.id for info in store.list(status="waiting").items]) == (0, ["sleeper"])


def test_a_value_whose_content_would_be_lost_is_refused_and_leaves_its_key_unused(opened):
    chat, forgotten = opened(agent=collect).open("job"), asyncio.sleep(0)
    for unread in (forgotten, {"body": forgotten}, [iter("ab")]):
        with pytest.raises(PromptError, match="still to be read"):
            chat.signal("word", unread, key="1")
        with pytest.raises(PromptError, match="still to be read"):
            chat.enqueue(unread, key="1")
    forgotten.close()
    with pytest.raises(ConfigurationError, match="secret's mask"):
        chat.signal("word", create_model("Login", code=(SecretStr, ...))(code="1234"), key="1")
    chat.signal("word", "a", key="1")
    chat.signal("word", "b")
    assert chat.send(0).output == "ab"


def test_a_job_that_is_cancelled_while_it_waits_is_not_woken_but_can_be_resumed(opened):
    store = opened(agent=collect)
    chat = store.open("job")
    chat.send(0)
    assert (chat.cancel(), chat.cancel()) == (True, False)
    chat.signal("word", "a")
    chat.signal("word", "b")
    assert (store.run_due(), chat.status) == (0, "unfinished")
    assert chat.resume().output == "ab"


def test_what_comes_during_a_run_is_kept_and_answered_in_order(opened):
    gate = Gate()

    @tool(resumable=True)
    async def slow(context: ToolContext) -> str:
        await context.call(gate.wait)
        return await context.wait_for("paid")

    store = opened(ToolCall("1", "slow"), "Paid.", "Yes.", "Still yes.", tools=[slow])
    chat = store.open("chat")
    events = chat.start("Wait for it")
    gate.entered.wait()
    chat.signal("paid", "R1")
    for text, key in [("Any news?", "a"), ("Any news?", "a"), ("And now?", None)]:
        chat.enqueue(text, key=key)
    assert chat.queued == ["Any news?", "And now?"]
    gate.open.set()
    list(events)
    store.run_due()
    assert texts(chat.context) == ["Wait for it", "Paid.", "Any news?", "Yes.", "And now?", "Still yes."]
    assert (calls(chat.context)[0].result, chat.queued) == ("R1", [])


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_signal_stops_a_step_that_is_still_running_and_is_taken_once(opened, is_nested):
    gate = Gate()

    async def slow() -> str:
        gate.entered.set()
        return await asyncio.sleep(10, "finished")

    @workflow
    async def racing(text: str, context: ToolContext) -> str:
        steps = map(asyncio.create_task, (context.call(slow), context.wait_for("stop")))
        (winner,), losers = await asyncio.wait(steps, return_when=asyncio.FIRST_COMPLETED)
        for loser in losers:
            loser.cancel()
        return winner.result() + await context.wait_for("stop")

    @workflow
    async def outer(text: str, context: ToolContext) -> str:
        return await context.call(racing, text)

    store = opened(agent=outer if is_nested else racing)
    chat = store.open("job")
    events = chat.start("go")
    gate.entered.wait()
    chat.signal("stop", "first ")
    list(events)
    assert chat.status == "waiting"
    chat.signal("stop", "second")
    store.run_due()
    assert calls(chat.context)[0].result == "first second"


def test_a_queued_message_denies_nothing_and_stays_out_of_a_fork(opened):
    store = opened(ToolCall("1", "refund"), "Refunded.", "It is done.", tools=[refund])
    chat = store.open("chat")
    chat.send("Refund it")
    chat.enqueue("Any news?")
    for empty in (" ", [], [""]):
        with pytest.raises(PromptError, match="empty"):
            chat.enqueue(empty)
    assert (store.run_due(), chat.status, chat.fork().queued) == (0, "waiting", [])
    chat.approve("1")
    chat.resume()
    store.run_due()
    assert texts(chat.context) == ["Refund it", "Refunded.", "Any news?", "It is done."]


def test_a_failed_turn_is_not_retried_and_a_refused_message_holds_up_no_other(opened):
    model = ScriptedModel(ProviderError("Down"))
    store = opened(agent=Agent(model, hooks=[NoSecrets()]))
    chat = store.open("chat")
    chat.enqueue("A secret")
    chat.enqueue("Hello")
    store.run_due()
    assert (store.run_due(), len(model.requests), chat.status) == (0, 1, "failed")
    assert (texts(chat.context), chat.queued) == (["Hello"], [])


def test_a_message_whose_turn_cannot_begin_stays_queued(opened):
    store = opened("Hi.")
    chat = store.open("chat")
    chat.enqueue("Hello", model="private:model")
    store.run_due()
    assert (store.run_due(), chat.status, chat.queued) == (0, "failed", ["Hello"])
    assert "private:model" in chat.error
    assert chat.resume(model=store.agent.model).text == "Hi."


def test_a_prompt_that_cannot_be_rendered_loses_no_message_and_resume_answers_the_first(opened):
    store = opened(agent=Agent(ScriptedModel("One", "Two"), instructions=Prompt("You answer for {{ firm }}.")))
    chat = store.open("chat")
    chat.enqueue("1")
    chat.enqueue("2")
    store.run_due()
    assert (store.run_due(), chat.status, chat.queued, "firm" in chat.error) == (0, "failed", ["1", "2"], True)
    if not store._temporal:  # Its worker would try it again at once.
        chat.signal("unrelated")
    assert chat.resume(variables={"firm": "Acme"}).text == "One"
    store.run_due()
    assert texts(chat.context) == ["1", "One", "2", "Two"]


def test_taking_out_a_message_that_holds_up_the_queue_lets_the_rest_go_on(opened):
    store = opened("Hi.")
    chat = store.open("chat")
    chat.enqueue("Bad", model="private:model")
    chat.enqueue("Hello")
    store.run_due()
    assert "dequeue" in chat.error and chat.dequeue() == "Bad" and chat.error is None
    store.run_due()
    assert (texts(chat.context), chat.status, chat.dequeue()) == (["Hello", "Hi."], "idle", None)


def test_a_fork_of_a_sleeping_job_never_wakes_and_another_version_keeps_the_signals(opened):
    store = opened(agent=collect)
    chat = store.open("job")
    chat.send(3600)
    chat.signal("word", "a")
    chat.signal("word", "b")
    store.run_due()
    assert [call.status for call in calls(chat.fork().context)] == ["pending", "denied"]
    assert chat.edit(0, 0).output == "ab"
    chat.switch_version(0, 0)
    assert chat.edit(0, 0).status == "paused"


def test_a_signal_saves_a_job_from_a_purge_and_an_erased_job_leaves_nothing_due(opened):
    store = opened(agent=collect)
    for id in ("signalled", "forgotten"):
        store.open(id, owner="ann").send(3600)
    before = time.time()
    store.open("signalled", owner="ann").signal("word", "private")
    assert (store.purge(before=before), store.erase(owner="ann"), store.run_due()) == (1, 1, 0)


@pytest.mark.parametrize("work", ["message", "wait"])
def test_a_turn_that_nobody_asked_for_runs_nothing_without_the_deps_of_the_last(opened, work):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        seen.append(context.deps)
        if text == "wait":
            await context.wait_for("go")

    seen, store = [], opened(agent=job)
    chat = store.open("a")
    chat.send(work, deps="ada")
    chat.signal("go") if work == "wait" else chat.enqueue("again")
    store.run_due()
    assert (chat.status, "turn_options" in chat.error, seen, store.run_due()) == ("failed", True, ["ada"], 0)
    with pytest.raises(ConfigurationError, match="turn_options"):
        chat.resume()
    chat.resume(deps="ada")
    assert (chat.status, chat.queued, seen) == ("idle", [], ["ada", "ada"])


def test_a_conversation_whose_last_message_had_no_deps_needs_none(opened):
    store = opened("One", "Two", "Three")
    chat = store.open("a")
    chat.send("1", deps="ada")
    chat.send("2")
    chat.enqueue("3")
    store.run_due()
    assert texts(chat.context)[-1] == "Three"


@pytest.mark.parametrize("attempt", [lambda chat: chat.send("secret"), lambda chat: chat.edit(0, "secret")])
def test_a_job_still_wakes_after_a_message_that_was_refused(opened, attempt):
    store = opened(agent=collect.copy(hooks=[NoSecrets()]))
    chat = store.open("job")
    chat.send(0)
    with pytest.raises(GuardrailError):
        attempt(chat)
    assert chat.status == "waiting"
    chat.signal("word", "a")
    chat.signal("word", "b")
    store.run_due()
    assert calls(chat.context)[0].result == "ab"


def test_an_imported_job_wakes(opened):
    @workflow
    async def nap(text: str, context: ToolContext) -> str:
        await context.sleep(0.3)
        return text

    store = opened(agent=nap)
    chat = store.create(context=Context.from_json(nap.run("Rested").context.to_json()))
    time.sleep(0.3)
    store.run_due()
    assert calls(chat.context)[0].result == "Rested"


def test_the_import_of_a_cancelled_job_stays_stopped_until_it_is_resumed(opened):
    store = opened(agent=collect)
    chat = store.open("job")
    chat.send(0)
    chat.cancel()
    copy = store.create(context=Context.from_json(chat.export()))
    copy.signal("word", "a")
    copy.signal("word", "b")
    assert (store.run_due(), copy.status, copy.resume().output) == (0, "unfinished", "ab")


def test_a_queued_message_whose_turn_is_cancelled_before_it_is_stored_waits_for_someone_to_act(opened):
    class Slow(Hook):
        async def check_input(self, run, message):
            checked.append(message.text)
            if len(checked) == 1:
                await asyncio.to_thread(chat.cancel)
                await asyncio.sleep(60)

    checked, store = [], opened("One", "Two", hooks=[Slow()])
    chat = store.open("chat")
    chat.enqueue("1")
    store.run_due()
    assert (checked, chat.status, chat.queued) == (["1"], "unfinished", ["1"])
    chat.enqueue("2")
    store.run_due()
    assert texts(chat.context) == ["1", "One", "2", "Two"]


def test_the_queue_goes_on_when_a_recovered_turn_fails(opened, url):
    store = opened(ProviderError("Down"), ProviderError("Still down"), "Two")
    chat = store.open("chat")
    with pytest.raises(ProviderError):
        chat.send("1")
    sql(url, "UPDATE agent_conversations SET status = 'running', error = NULL")  # As if its process had died.
    chat.enqueue("2")
    store.run_due()
    assert texts(chat.context) == ["1", "2", "Two"]


def test_an_app_whose_worker_cannot_start_does_not_start(opened):
    async def serve():
        async with store.lifespan(max_turns=0):
            served.append("It is up, and nothing would wake its jobs.")

    store, served = opened(), []
    with pytest.raises(ConfigurationError, match="max_turns"):
        asyncio.run(serve())
    assert served == []


def test_a_job_that_is_approved_while_it_also_waits_needs_a_resume_and_still_wakes(opened):
    @workflow
    async def job(text: str, context: ToolContext) -> list[str]:
        return await asyncio.gather(context.call(refund), context.wait_for("paid"))

    store = opened(agent=job)
    chat = store.open("job")
    chat.send("Go")
    chat.approve(next(call.id for call in calls(chat.context) if call.name == "refund"))
    assert (store.run_due(), [info.id for info in store.list(status="unfinished").items]) == (0, ["job"])
    chat.signal("paid", "R1")
    store.run_due()
    assert calls(chat.context)[0].result == ["Refunded", "R1"]


def test_a_workers_deps_function_does_not_stand_in_for_the_deps_that_a_turn_was_given(opened):
    options = {"deps": lambda data: f"made from {data}"}
    store = opened(agent=collect, worker=options)
    given, plain = store.open("given"), store.open("plain")
    given.send(0, deps="ada")
    plain.send(0)
    for chat in (given, given, plain, plain):
        chat.signal("word", "a")
    store.run_due(**options)
    assert (given.status, "turn_options" in given.error, plain.status) == ("failed", True, "idle")


def test_the_output_of_a_job_is_the_member_of_its_union_that_it_returned(opened):
    @workflow
    async def review(text: str, context: ToolContext) -> Approved | Rejected:
        return Rejected(text)

    assert opened(agent=review).open("job").send("Late").output == Rejected("Late")
