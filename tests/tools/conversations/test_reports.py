"""Each stored answer reaches ``after_run``, whatever ends its process."""

import asyncio

import pytest

from agent_core import Agent, Hook
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, calls
from tests.tools.conversations.support import Gate, texts


class Post(Hook):
    def __init__(self, gate=None):
        self.posted, self.gate, self.error = [], gate, None

    def before_run(self, run):
        if self.error:
            raise self.error

    async def after_run(self, run, result):
        if self.gate:
            await self.gate.wait()
        self.posted.append(result.text)
        run.set_state({"app.posted": len(run.context.messages)})


def echo(hook):
    return Agent(lambda request: f"Re: {request.messages[-1].text}", hooks=[hook])


def close_while_it_posts(opened):
    with opened(agent=echo(Post(gate := Gate()))) as store:
        store.open("chat").start("1")
        assert gate.entered.wait(30)


def test_what_after_run_sets_is_stored(opened):
    chat = opened(agent=echo(Post())).open("chat")
    assert chat.send("1").context == chat.context and chat.context.state["app.posted"] == 2


def test_an_answer_that_was_being_posted_when_the_store_closed_is_left_to_a_worker(opened):
    close_while_it_posts(opened)
    store = opened(agent=echo(post := Post()))
    store.open("chat").enqueue("2")
    store.run_due()
    assert post.posted == ["Re: 1", "Re: 2"]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_message_that_comes_before_any_worker_has_the_last_answer_posted_first(opened, streamed):
    close_while_it_posts(opened)
    chat = opened(agent=echo(post := Post())).open("chat")
    result = list(chat.stream("2"))[-1].result if streamed else chat.send("2")
    assert (result.text, post.posted, chat.status, result.context) == (
        "Re: 2",
        ["Re: 1", "Re: 2"],
        "idle",
        chat.context,
    )


def test_an_answer_that_cannot_be_posted_again_yet_holds_the_queue(opened):
    close_while_it_posts(opened)
    store = opened(agent=echo(post := Post()))
    chat, post.error = store.open("chat"), ConnectionError("The allowances are away.")
    chat.enqueue("2")
    assert (store.run_due(), store.run_due(), chat.status, post.posted) == (1, 0, "failed", [])
    post.error = None
    chat.resume()
    store.run_due()
    assert post.posted == ["Re: 1", "Re: 2"]


def test_cancelling_a_turn_that_lost_its_process_says_so(opened):
    close_while_it_posts(opened)
    store = opened(agent=echo(post := Post()))
    chat = store.open("chat")
    assert (chat.cancel(), chat.cancel(), store.run_due(), post.posted) == (True, False, 0, [])


@pytest.mark.parametrize("queued", [[], ["2"]])
def test_an_after_run_that_raises_has_had_the_answer(opened, queued):
    class Failing(Post):
        async def after_run(self, run, result):
            await super().after_run(run, result)
            if len(self.posted) == 1:
                raise ConnectionError

    store = opened(agent=echo(post := Failing()))
    for text in ("1", *queued):
        store.open("chat").enqueue(text)
    store.run_due()
    assert post.posted == [f"Re: {text}" for text in ("1", *queued)]
    assert store.open("chat").status == ("idle" if queued else "failed")


def test_an_app_that_shuts_down_treats_a_started_turn_as_its_workers(opened):
    first, second, post = Gate(), Gate(), Post()
    second.open.set()

    async def book():
        return await second.wait()

    model = ScriptedModel(ToolCall("", "wait"), ToolCall("", "book"), "Done")
    agent = Agent(model, tools=[first.wait, book], hooks=[post])

    async def deploy():
        async with (store := opened(agent=agent)).lifespan():
            await store.open("chat").astart("Go")
            await asyncio.to_thread(first.entered.wait, 30)
            asyncio.get_running_loop().call_later(0.2, first.open.set)

    asyncio.run(deploy())
    assert not second.entered.is_set()
    store = opened(agent=agent)
    store.run_due()
    context = store.open("chat").context
    assert ([call.status for call in calls(context)], texts(context)[-1], post.posted) == (
        ["ok", "ok"],
        "Done",
        ["Done"],
    )


@pytest.mark.parametrize("mistake", ["state", "cancellation", "error"])
@pytest.mark.parametrize("is_repeat", [False, True])
def test_no_mistake_in_after_run_repeats_it_or_holds_the_queue(opened, mistake, is_repeat):
    class Mistaken(Post):
        async def after_run(self, run, result):
            assert len(self.posted) < 5
            self.posted.append(result.text)
            if mistake == "state":
                return run.set_state({"app.at": object()})
            raise asyncio.CancelledError if mistake == "cancellation" else ConnectionError

    if is_repeat:
        close_while_it_posts(opened)
    store = opened(agent=echo(post := Mistaken()))
    for text in "12"[is_repeat:]:
        store.open("chat").enqueue(text)
    store.run_due()
    assert (post.posted, store.open("chat").queued) == (["Re: 1", "Re: 2"], [])


def test_a_cancelled_answer_is_not_posted_with_the_next(opened):
    close_while_it_posts(opened)
    store = opened(agent=echo(post := Post()))
    store.open("chat").cancel()
    store.open("chat").enqueue("2")
    store.run_due()
    assert post.posted == ["Re: 2"]


def test_a_turn_with_its_own_settings_is_not_left_to_a_worker_that_lacks_them(opened):
    gate, model = Gate(), ScriptedModel(ToolCall("", "wait"), ToolCall("", "wait"), "Done")

    async def deploy():
        async with (store := opened(agent=Agent(model, tools=[gate.wait]))).lifespan():
            await store.open("chat").astart("Go", settings={"temperature": 0.1})
            await asyncio.to_thread(gate.entered.wait, 30)
            asyncio.get_running_loop().call_later(0.2, gate.open.set)

    asyncio.run(deploy())
    assert [request.settings["temperature"] for request in model.requests] == [0.1] * 3
