"""A cleanup that waits or fails is not lost."""

import asyncio
import re
import time
from contextlib import suppress

import pytest

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import (
    Conversations,
    ToolCall,
    ToolCallError,
    ToolContext,
    ToolError,
    agent_tool,
    approve,
    calls,
    deny,
    signal,
    tool,
    workflow,
)
from agent_tools.records.exceptions import advised_text
from tests.tools.runtime.shop import failure_of, first_of

KINDS = ["workflow", "tool", "agent", "grandchild"]


def child_of(kind, cleanup, work=lambda context: context.wait_for("paid")):
    async def order(text: str, context: ToolContext) -> None:
        try:
            await work(context)
        finally:
            await cleanup(context)

    async def middle(text: str, context: ToolContext) -> None:
        await context.call(workflow(order), text)

    async def branches(text: str, context: ToolContext) -> None:
        await asyncio.gather(context.wait_for("never"), order(text, context))

    if kind == "inline":
        return lambda context: order("x", context)
    if kind == "tool":
        return lambda context: context.call(tool(resumable=True)(order), {"text": "x"})
    if kind == "agent":
        tools = [agent_tool(workflow(order), "Orders.")]
        agent = Agent(ScriptedModel(ToolCall("a", "order", {"task": "x"})), name="buyer", tools=tools)
        return lambda context: context.call(agent, "x")
    function = {"workflow": order, "grandchild": middle, "branches": branches}[kind]
    return lambda context: context.call(workflow(function), "x")


def job_of(shop, child, *, awaits_child=True, trigger=lambda context: context.wait_for("off")):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        task = asyncio.create_task(child(context))
        await trigger(context)
        if awaits_child:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            await context.call(shop.do, {"what": "close"})

    return job


def called_off(job):
    return signal(job.run("x").context, "off")


def question_in(context):
    [question] = [call for call in calls(context) if call.waiting_for == "approval"]
    return question


@pytest.mark.parametrize("awaits_child", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_job_waits_for_a_cleanup_that_waits(shop, kind, awaits_child):
    async def cleanup(context):
        await context.call(shop.do, {"what": "notify"})
        await context.call(tool(needs_approval=True)(shop.do), {"what": "refund"})
        await context.call(shop.do, {"what": await context.wait_for("returned")})

    job = job_of(shop, child_of(kind, cleanup), awaits_child=awaits_child)
    paused = job.run(context=job.run(context=called_off(job)).context)
    assert (paused.status, shop.made) == ("paused", ["notify"])
    paused = job.run(context=approve(paused.context, question_in(paused.context).id))
    assert (paused.status, shop.made) == ("paused", ["notify", "refund"])
    assert job.run(context=signal(paused.context, "returned", "restock")).status == "done"
    assert shop.made == ["notify", "refund", "restock", *["close"] * awaits_child]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ending", ["waits", "fails"])
def test_a_child_that_is_cancelled_while_its_step_runs(shop, kind, ending):
    is_running = asyncio.Event()

    @tool(idempotent=True)
    async def poll():
        is_running.set()
        await asyncio.sleep(60)

    async def lose_patience():
        await is_running.wait()

    async def cleanup(context):
        if ending == "waits":
            await context.wait_for("returned")
        await context.call(shop.do, {"what": "refund"})

    shop.down = {"refund"} if ending == "fails" else set()
    child = child_of(kind, cleanup, lambda context: context.call(poll))
    job = job_of(shop, child, trigger=lambda context: context.call(lose_patience))
    context = signal(job.run("x").context, "returned") if ending == "waits" else failure_of(job, "x").context
    assert shop.made == []
    assert (job.run(context=context).status, shop.made) == ("done", ["refund", "close"])


@pytest.mark.parametrize(
    ("kind", "awaits_child"),
    [*((kind, True) for kind in [*KINDS, "branches", "inline"]), ("workflow", False), ("inline", False)],
)
def test_a_failed_cleanup_fails_the_job_and_a_resume_tries_its_step_again(shop, kind, awaits_child):
    async def cleanup(context):
        for what in ("notify", "refund", "restock"):
            await context.call(shop.do, {"what": what})

    job, shop.down = job_of(shop, child_of(kind, cleanup), awaits_child=awaits_child), {"refund"}
    failure = failure_of(job, context=called_off(job))
    assert isinstance(failure, ToolCallError) and "has failed: refund is down.\nResume to try" in str(failure)
    shop.down = {"refund"}
    failure = failure_of(job, context=failure.context)
    assert shop.made == ["notify"]
    assert job.run(context=failure.context).status == "done"
    assert shop.made == ["notify", "refund", "restock", *["close"] * awaits_child]


def test_no_caller_takes_a_failed_cleanup_for_the_failure_of_a_step(shop):
    inner = job_of(shop, child_of("workflow", lambda context: context.call(shop.do, {"what": "refund"})))
    model = ScriptedModel(ToolCall("a", "job", {"task": "x"}), "Called off")
    agent, shop.down = Agent(model, name="clerk", tools=[agent_tool(inner, "Orders.")]), {"refund"}

    @workflow
    async def outer(text: str, context: ToolContext) -> str:
        with suppress(ToolError):
            return await context.call(agent, text)
        return "Lost"

    failure = failure_of(outer, context=called_off(outer))
    assert (outer.run(context=failure.context).output, shop.made) == ("Called off", ["refund", "close"])


@pytest.mark.parametrize("is_mended", [False, True])
def test_a_mistake_in_a_cleanup_fails_the_job_once(shop, is_mended):
    async def cleanup(context):
        await context.call(shop.do, {"what": names["undo"]})

    job, names = job_of(shop, child_of("workflow", cleanup)), {}
    failure = failure_of(job, context=called_off(job))
    assert """A cleanup in order({"input":"x"}) has failed: KeyError: 'undo'\nIt has no step that can""" in str(failure)
    names = {"undo": "refund"} if is_mended else {}
    assert (job.run(context=failure.context).status, shop.made) == ("done", [*names.values(), "close"])


def test_a_person_may_deny_a_cleanup(shop):
    refund = tool(needs_approval=True)(shop.do)
    job = job_of(shop, child_of("workflow", lambda context: context.call(refund, {"what": "refund"})))
    paused = job.run(context=called_off(job)).context
    assert (job.run(context=deny(paused, question_in(paused).id)).status, shop.made) == ("done", ["close"])


def test_a_cleanup_step_that_a_stop_has_cut_waits_for_a_person(shop):
    async def refund():
        await shop.stop_here()
        shop.made.append("refund")

    job = job_of(shop, child_of("workflow", lambda context: context.call(refund)))
    context = failure_of(job, context=shop.stopped(job, context=called_off(job))).context
    assert job.run(context=context).status == "paused"
    assert job.run(context=approve(context, question_in(context).id)).status == "done"
    assert shop.made == ["refund", "close"]


@pytest.mark.parametrize("who", ["cleanup", "on purpose"])
def test_an_error_that_the_code_deals_with_fails_nothing(shop, who):
    async def cleanup(context):
        if who == "on purpose":
            raise LookupError from None
        with suppress(*[ToolError] * (who == "cleanup")):
            await context.call(shop.do, {"what": "refund"})

    job, shop.down = job_of(shop, child_of("workflow", cleanup)), {"refund"}
    assert (job.run(context=called_off(job)).status, shop.made) == ("done", ["close"])


@pytest.mark.parametrize("is_in_group", [False, True])
def test_a_branchs_failed_cleanup_that_nothing_read_is_reported_at_the_end(shop, is_in_group):
    child = child_of("inline", lambda context: context.call(shop.do, {"what": "refund"}))

    async def in_group(context):
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(child(context))

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await first_of((in_group if is_in_group else child)(context), context.wait_for("off"))
        await context.call(shop.do, {"what": "close"})

    shop.down, shop.slow = {"refund"}, {"close"}
    assert re.match("A cleanup in job.* has failed: refund is down.\n", str(failure_of(job, context=called_off(job))))


@pytest.mark.parametrize("first", ["cleanup", "deadline"])
def test_the_end_of_a_cleanup_races_like_any_event_and_is_replayed_so(shop, first, monkeypatch):
    child, now = child_of("workflow", lambda context: context.wait_for("returned")), time.time

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        task = asyncio.create_task(child(context))
        await context.wait_for("off")
        task.cancel()
        await asyncio.wait([task, asyncio.create_task(context.sleep(60))], return_when=asyncio.FIRST_COMPLETED)
        await context.call(shop.do, {"what": "cleanup" if task.done() else "deadline"})
        await context.wait_for("end")

    context = job.run(context=called_off(job)).context
    if first == "cleanup":
        context = signal(context, "returned")
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    for name in ("returned", "end"):
        result = job.run(context=signal(context, name))
        context = result.context
    assert (result.status, shop.made) == ("done", [first])


def test_a_second_cancellation_does_not_cut_a_childs_cleanup(shop):
    async def cleanup(context):
        await context.call(shop.do, {"what": await context.wait_for("returned")})

    child = child_of("workflow", cleanup)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        task = asyncio.create_task(child(context))
        for name in ("off", "hurry"):
            await context.wait_for(name)
            task.cancel()

    paused = job.run(context=signal(job.run(context=called_off(job)).context, "hurry"))
    assert paused.status == "paused"
    assert (job.run(context=signal(paused.context, "returned", "refund")).status, shop.made) == ("done", ["refund"])


def test_a_child_that_is_cancelled_while_its_branches_clean_up_lets_them_finish(shop):
    async def cleanup(context):
        await context.call(shop.do, {"what": await context.wait_for("returned")})

    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await first_of(child_of("inline", cleanup)(context), context.call(shop.do, {"what": "look"}))

    job = job_of(shop, lambda context: context.call(child, "x"))
    paused = job.run(context=called_off(job))
    assert job.run(context=signal(paused.context, "returned", "refund")).status == "done"
    assert shop.made == ["look", "refund", "close"]


def test_a_worker_wakes_a_cleanup(shop, monkeypatch):
    async def cleanup(context):
        await context.sleep(60)
        await context.call(shop.do, {"what": "refund"})

    with Conversations(job_of(shop, child_of("workflow", cleanup)), "sqlite://") as store:
        chat, now = store.open("order-7"), time.time
        chat.send("x")
        chat.signal("off")
        store.run_due()
        assert (chat.status, store.run_due()) == ("waiting", 0)
        monkeypatch.setattr(time, "time", lambda: now() + 3600)
        store.run_due()
        assert (chat.status, shop.made) == ("idle", ["refund", "close"])


def test_each_failed_cleanup_is_reported_before_it_is_given_up(shop):
    @workflow
    async def leg(name: str, context: ToolContext) -> None:
        try:
            await context.wait_for("paid")
        finally:
            await context.call(shop.do, {"what": undo[name]()})

    async def legs(context):
        await asyncio.gather(context.call(leg, "flight"), context.call(leg, "car"), return_exceptions=True)

    job, undo = job_of(shop, legs), {}
    failure = failure_of(job, context=called_off(job))
    assert all(f"KeyError: {name!r}" in advised_text(failure) for name in ("flight", "car"))
    undo = {"flight": lambda: "refund", "car": None}
    failure = failure_of(job, context=failure.context)
    assert "TypeError" in str(failure)
    assert (job.run(context=failure.context).status, shop.made) == ("done", ["refund", "close"])


@pytest.mark.parametrize("style", ["gather", "group", "cancels the others"])
def test_a_branchs_failed_cleanup_is_tried_again_though_another_went_on_beside_it(shop, style):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def leg(name):
            try:
                await context.wait_for("paid")
            finally:
                for what in ("release", "refund"):
                    await context.call(tool(idempotent=True)(shop.do), {"what": f"{what} {name}"})

        async def legs():
            if style == "group":
                with suppress(ExceptionGroup):
                    async with asyncio.TaskGroup() as group:
                        for name in ("flight", "car"):
                            group.create_task(leg(name))
                return
            tasks = [asyncio.create_task(leg(name)) for name in ("flight", "car")]
            try:
                await asyncio.gather(*tasks)
            except ToolError:
                if style == "cancels the others":
                    tasks[1].cancel()

        await first_of(legs(), context.wait_for("off"))

    shop.down, shop.slow = {"release flight"}, {"release car"}
    assert job.run(context=failure_of(job, context=called_off(job)).context).status == "done"
    assert sorted(shop.made) == ["refund car", "refund flight", "release car", "release flight"]


def test_a_shielded_step_that_makes_up_for_an_error_outlasts_a_cancellation(shop):
    async def sell_out(context):
        raise ToolError("Sold out.")

    refund = tool(needs_approval=True)(shop.do)
    child = child_of("workflow", lambda context: asyncio.shield(context.call(refund, {"what": "refund"})), sell_out)
    job = job_of(shop, child)
    paused = job.run(context=called_off(job)).context
    assert job.run(context=approve(paused, question_in(paused).id)).status == "done"
    assert shop.made == ["refund", "close"]


def test_a_stop_reaches_a_cleanup_that_a_task_group_waits_for(shop):
    async def hang():
        shop.stop()
        await asyncio.sleep(5)
        shop.made.append("hung")

    async def in_group(context):
        async with asyncio.TaskGroup() as group:
            group.create_task(child_of("inline", lambda context: context.call(hang))(context))

    job = job_of(shop, in_group)
    shop.stopped(job, context=called_off(job))
    assert shop.made == []


@pytest.mark.parametrize("host", ["workflow", "tool"])
def test_code_that_swallows_a_stop_while_a_child_cleans_up_does_not_end(shop, host):
    @tool(idempotent=True)
    async def refund():
        await shop.stop_here()
        shop.made.append("refund")

    child = child_of("workflow", lambda context: context.call(refund))

    async def buy(text: str, context: ToolContext) -> None:
        task = asyncio.create_task(child(context))
        await context.wait_for("off")
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    model = ScriptedModel(ToolCall("a", "buy", {"text": "x"}), "Called off")
    job = workflow(buy) if host == "workflow" else Agent(model, tools=[tool(resumable=True)(buy)])
    context = shop.stopped(job, context=called_off(job))
    assert (job.run(context=context).status, shop.made) == ("done", ["refund"])


@pytest.mark.parametrize("state", ["waits", "runs", "is cancelled"])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_branch_with_task_groups_that_outlives_the_function_cleans_up_at_each_level(shop, depth, state):
    is_running = asyncio.Event()

    async def run_on():
        is_running.set()
        await asyncio.sleep(0.05)

    async def until_running():
        await is_running.wait()

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        def work():
            return context.call(run_on) if state == "runs" else context.wait_for("paid")

        async def seat(depth):
            if not depth:
                await shop.holding(context, "seat", work)
                return
            async with asyncio.TaskGroup() as group:
                group.create_task(seat(depth - 1))

        branch = asyncio.create_task(shop.holding(context, "row", lambda: seat(depth)))
        await (context.call(until_running) if state == "runs" else context.wait_for("off"))
        if state == "is cancelled":
            branch.cancel()

    shop.slow = {"release seat"}
    assert job.run(context=called_off(job)).status == "done"
    assert shop.made == ["hold row", "hold seat", "release seat", "release row"]


def test_a_failed_cleanup_that_gather_drops_fails_the_job_before_it_pauses(shop):
    child = child_of("inline", lambda context: context.call(shop.do, {"what": "refund"}))

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def both():
            await asyncio.gather(context.wait_for("never"), child(context))

        await first_of(both(), context.wait_for("off"))
        await context.wait_for("end")

    shop.down, shop.slow = {"refund"}, {"refund"}
    paused = job.run(context=failure_of(job, context=called_off(job)).context)
    assert (paused.status, shop.made) == ("paused", ["refund"])


def test_an_inner_cleanups_failure_is_named_beside_an_outer_ones(shop):
    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await shop.holding(context, "row", lambda: shop.holding(context, "seat", lambda: context.wait_for("paid")))

    job, shop.down = job_of(shop, lambda context: context.call(child, "x")), {"release row", "release seat"}
    assert "release row is down.; release seat is down." in str(failure_of(job, context=called_off(job)))


def test_a_failed_cleanup_that_is_awaited_while_another_error_is_handled_is_tried_again(shop):
    child = child_of("inline", lambda context: context.call(shop.do, {"what": "refund"}))

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        task = asyncio.create_task(child(context))
        try:
            raise LookupError(await context.wait_for("off"))
        except LookupError:
            task.cancel()
            with suppress(asyncio.CancelledError, ToolError):
                await task

    shop.down = {"refund"}
    assert (job.run(context=failure_of(job, context=called_off(job)).context).status, shop.made) == ("done", ["refund"])


def test_a_failed_cleanup_that_a_childs_cancellation_has_followed_from_is_not_tried_again(shop):
    branch = child_of("inline", lambda context: context.call(shop.do, {"what": "refund"}))
    child = child_of("workflow", lambda context: context.wait_for("returned"))

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        tasks = [asyncio.create_task(each(context)) for each in (branch, child)]
        await context.wait_for("off")
        for task in tasks:
            task.cancel()
            await asyncio.wait([task])

    shop.down = {"refund"}
    failure = failure_of(job, context=called_off(job))
    assert "no step that can be tried again" in str(failure)
    assert job.run(context=signal(job.run(context=failure.context).context, "returned")).status == "done"


def test_the_same_mistake_in_a_later_cleanup_is_reported_again():
    async def cleanup(context):
        raise KeyError("undo")

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        for _ in range(2):
            await first_of(child_of("inline", cleanup)(context), context.wait_for("off"))
            await context.wait_for("next")

    context = job.run("x").context
    for _ in range(2):
        context = failure_of(job, context=signal(context, "off")).context
        result = job.run(context=signal(context, "next"))
        context = result.context
    assert result.status == "done"


@pytest.mark.parametrize("apart", [asyncio.create_task, asyncio.gather, asyncio.shield])
def test_a_cleanup_may_catch_the_error_of_a_step_in_a_task_of_its_own(shop, apart):
    async def cleanup(context):
        with suppress(ToolError):
            await apart(context.call(shop.do, {"what": "mail"}))
        await context.call(shop.do, {"what": "refund"})

    job, shop.down = job_of(shop, child_of("inline", cleanup)), {"mail"}
    assert (job.run(context=called_off(job)).status, shop.made) == ("done", ["refund", "close"])
