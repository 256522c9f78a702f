"""An event counts as of when it happened, at any depth, however late a worker sees it."""

import asyncio
import time

import pytest

from agent_core import Agent, Context
from agent_tools import Conversations, Toolbox, ToolCall, ToolContext, approve, calls, signal, tool, workflow
from agent_tools.runtime import step_order
from tests.tools.runtime.shop import after_turns, failure_of, first_of


def inside(kind, code):
    """The code, as the work of a branch or of a step."""

    async def child(text: str, context: ToolContext) -> None:
        await code(context)

    if kind == "branch":
        return code
    if kind == "tool":
        return lambda context: context.call(tool(child, resumable=True), {"text": "x"})
    if kind == "grandchild":
        return inside("child", inside("child", code))
    return lambda context: context.call(workflow(child), "x")


KINDS = ["branch", "tool", "child", "grandchild"]


def cancelling(shop, name):
    async def order(context):
        try:
            await context.wait_for(name)
        except asyncio.CancelledError:
            await context.call(shop.do, {"what": f"cancel {name}"})
            raise

    return order


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize(("sent", "made"), [("desk off", []), ("off desk", ["cancel desk"])])
def test_the_earlier_signal_wins_where_one_wake_sees_both(shop, tmp_path, kind, is_running, sent, made):
    order = inside(kind, cancelling(shop, "desk"))

    def send():
        for name in sent.split():
            chat.signal(name)

    async def long_step():
        await asyncio.sleep(0.1)
        await asyncio.to_thread(send)
        await asyncio.sleep(60)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await first_of(order(context), context.wait_for("off"), *[context.call(long_step) for _ in range(is_running)])
        await context.wait_for("replay")

    with Conversations(job, f"sqlite:///{tmp_path}/jobs.db") as store:
        chat = store.open("job")
        chat.send("x")
        if not is_running:
            send()
            chat.resume()
        chat.signal("replay")
        assert (chat.resume().status, shop.made) == ("done", made)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sent", ["a b", "b a"])
def test_children_race_each_other_by_their_signals(shop, kind, sent):
    orders = [inside(kind, cancelling(shop, name)) for name in "ab"]

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await first_of(*(order(context) for order in orders))

    context = job.run("x").context
    for name in sent.split():
        context = signal(context, name)
    assert (job.run(context=context).status, shop.made) == ("done", [f"cancel {sent[-1]}"])


@pytest.mark.parametrize("kind", KINDS)
def test_an_earlier_signal_gives_no_time_for_more_work(shop, kind):
    async def pay(context):
        await context.wait_for("desk")
        for what in ("pay", "ship"):
            await context.call(shop.do, {"what": what})

    order, shop.slow = inside(kind, pay), {"pay"}

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await first_of(order(context), context.wait_for("off"))

    assert (job.run(context=signal(signal(job.run("x").context, "desk"), "off")).status, shop.made) == ("done", [])


def test_an_earlier_signal_gives_a_model_no_time_to_go_on(shop):
    @tool(resumable=True)
    async def wait(context: ToolContext) -> None:
        await context.wait_for("desk")

    async def reply(request):
        if len(request.messages) == 1:
            return ToolCall("a", "wait")
        await shop.do("think")
        return "Done."

    clerk, shop.slow = Agent(reply, name="clerk", tools=[wait]), {"think"}

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await first_of(context.call(clerk, "x"), context.wait_for("off"))

    assert (job.run(context=signal(signal(job.run("x").context, "desk"), "off")).status, shop.made) == ("done", [])


def test_a_signal_from_before_the_job_beats_quick_steps(shop):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def buy():
            for what in "abc":
                await context.call(shop.do, {"what": what})

        await first_of(context.wait_for("off"), buy())

    assert job.run("x", context=signal(Context(), "off")).status == "done"
    assert "b" not in shop.made


@pytest.mark.parametrize(("hours", "expected"), [(1.5, ["remind", "in time"]), (6, ["late", "remind"])])
def test_a_late_worker_gives_a_loop_of_reminders_a_signal_that_was_in_time(shop, monkeypatch, hours, expected):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def remind():
            while True:
                try:
                    return await context.wait_for("desk", timeout=3600)
                except TimeoutError:
                    await context.call(shop.do, {"what": "remind"})

        reminding = asyncio.create_task(remind())
        await first_of(asyncio.wait([reminding]), context.sleep(5 * 3600))
        shop.made.append("in time" if reminding.done() else "late")

    context, now = job.run("x").context, time.time
    monkeypatch.setattr(time, "time", lambda: now() + hours * 3600)
    context = signal(context, "desk")
    monkeypatch.setattr(time, "time", lambda: now() + 24 * 3600)
    assert job.run(context=context).status == "done"
    assert shop.made[-len(expected) :] == expected


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("news", ["signal", "approval"])
def test_no_step_begins_that_a_stored_signal_is_about_to_cancel(kind, news):
    began = []

    @tool(needs_approval=news == "approval")
    async def pay() -> None:
        began.append("pay")
        await asyncio.sleep(60)

    async def claim(context):
        if news == "signal":
            await context.wait_for("papers")
        await context.call(pay)

    settle = inside(kind, claim)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await first_of(settle(context), context.wait_for("off"))

    context = job.run("x").context
    asked = [call.id for call in calls(context) if call.waiting_for == "approval"]
    context = approve(context, *asked) if asked else signal(context, "papers")
    result = job.run(context=signal(context, "off"))
    assert (result.status, began) == ("done", [])
    assert [call.status for call in calls(result.context) if call.name == "pay"] == ["denied"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_step_is_not_tried_again_once_it_has_lost_its_race(shop, kind):
    pay = inside(kind, lambda context: context.call(shop.do, {"what": "pay"}))

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        paying, off = asyncio.create_task(pay(context)), asyncio.create_task(context.wait_for("off"))
        await asyncio.wait([paying, off], return_when=asyncio.FIRST_COMPLETED)
        if paying.done():
            paying.result()
        paying.cancel()

    shop.down = {"pay"}
    assert (job.run(context=signal(failure_of(job, "x").context, "off")).status, shop.made) == ("done", [])


@pytest.mark.parametrize("kind", KINDS)
def test_the_end_of_the_function_does_not_make_a_running_step_lose_its_race(shop, kind):
    async def ask(context):
        await context.call(shop.do, {"what": "mail"})
        await context.wait_for("papers")

    asking, shop.slow = inside(kind, ask), {"mail"}

    async def look() -> None:
        await asyncio.sleep(0.05)

    @workflow
    async def job(text: str, context: ToolContext) -> bool:
        race = asyncio.create_task(first_of(asking(context), context.wait_for("off")))
        await context.call(look)
        return race.done()

    assert (job.run("x").status, shop.made) == ("done", ["mail"])


def test_more_children_may_wake_at_once_than_may_run(shop, monkeypatch):
    @workflow
    async def child(name: str, context: ToolContext) -> None:
        await context.wait_for(name)
        await context.call(shop.do, {"what": name})

    @workflow(tools=Toolbox([], max_parallel=2))
    async def job(names: str, context: ToolContext) -> None:
        await asyncio.gather(*(context.call(child, name) for name in names))

    monkeypatch.setattr(step_order, "PATIENCE_SECONDS", 3600)  # So that a wait for room would never end.
    context = job.run("abcde").context
    for name in "abcde":
        context = signal(context, name)
    result = asyncio.run(asyncio.wait_for(job.arun(context=context), 60))
    assert (result.status, sorted(shop.made)) == ("done", list("abcde"))


def test_signals_that_have_come_are_taken_without_a_replay_for_each():
    starts = []

    @workflow
    async def job(count: int, context: ToolContext) -> list[int]:
        starts.append(count)
        return [await context.wait_for("item") for _ in range(count)]

    context = job.run(5).context
    for number in range(5):
        context = signal(context, "item", number)
    assert (job.run(context=context).output, len(starts)) == ([0, 1, 2, 3, 4], 2)


@pytest.mark.parametrize("turns", range(4))
def test_a_time_limit_that_runs_out_as_a_replayed_step_begins_does_not_cancel_it(shop, turns):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def order():
            async with asyncio.timeout(60) as limit:
                if shop.made:
                    after_turns(turns, lambda: limit.reschedule(0))
                await context.call(shop.do, {"what": "charge"})

        await asyncio.gather(order(), context.call(shop.do, {"what": "mail"}))
        await context.wait_for("go")

    assert (job.run(context=signal(job.run("x").context, "go")).status, shop.made) == ("done", ["charge", "mail"])
