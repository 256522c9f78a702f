"""A branch or a child that is cancelled, or outlives its function, gets to clean up."""

import asyncio
import gc
import time
from contextlib import suppress

import pytest

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import ToolCall, ToolContext, ToolError, ToolHook, approve, calls, signal, tool, workflow
from tests.tools.runtime.shop import Shop, after_turns, failure_of, first_of


@pytest.mark.parametrize("ending", ["return", "step", "wait", "raise"])
@pytest.mark.parametrize("kind", ["workflow", "branches", "tool", "agent"])
def test_a_child_that_is_cancelled_while_it_waits_cleans_up_once(shop, kind, ending):
    child = shop.waiter(kind)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await first_of(child(context), context.wait_for("late"))
        if ending == "raise":
            raise TimeoutError
        if ending == "step":
            await context.call(noop)
        if ending == "wait":
            await context.wait_for("done")

    def noop():
        pass

    context = signal(job.run("x").context, "late")
    if ending == "raise":
        context = failure_of(job, context=context).context
        assert isinstance(failure_of(job, context=signal(context, "paid")), TimeoutError)
    else:
        result = job.run(context=context)
        assert job.run(context=signal(result.context, "done")).status == "done"
    assert shop.made == ["hold seat", "release seat"]


def test_children_clean_up_from_the_inside_out_before_their_caller_hears_of_it(shop):
    inner = shop.waiter("workflow")

    @workflow
    async def outer(text: str, context: ToolContext) -> None:
        await shop.holding(context, "row", lambda: inner(context))

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        child = asyncio.create_task(context.call(outer, "x"))
        await context.wait_for("late")
        child.cancel()
        with suppress(asyncio.CancelledError):
            await child
        await context.call(shop.do, {"what": "apologise"})

    assert job.run(context=signal(job.run("x").context, "late")).status == "done"
    assert shop.made == ["hold row", "hold seat", "release seat", "release row", "apologise"]


def test_a_waiting_child_with_nothing_to_clean_up_outlasts_a_failure_that_is_tried_again(shop):
    @workflow
    async def child(text: str, context: ToolContext) -> str:
        return await context.wait_for("paid")

    @workflow
    async def job(text: str, context: ToolContext) -> str:
        async with asyncio.TaskGroup() as group:
            paid = group.create_task(context.call(child, "x"))
            group.create_task(context.call(shop.do, {"what": "mail"}))
        return paid.result()

    shop.down = shop.slow = {"mail"}
    context = job.run(context=failure_of(job, "x").context).context
    assert (job.run(context=signal(context, "paid", "R1")).output, shop.made) == ("R1", ["mail"])


@pytest.mark.parametrize("other", ["runs", "waits", "fails too"])
def test_a_gathered_branch_cleans_up_after_another_has_failed(shop, other):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def book(what):
            await context.call(shop.do, {"what": "look"})
            await (context.wait_for("b") if (what, other) == ("b", "waits") else context.call(shop.do, {"what": what}))
            await context.call(shop.do, {"what": "confirm"})

        await asyncio.gather(book("a"), shop.holding(context, "b", lambda: book("b")))

    async def do(what: str) -> None:
        if what == "a":
            while "hold b" not in shop.made or shop.made.count("look") < 2:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.02)
        if what == "b":
            while "a" in shop.down:
                await asyncio.sleep(0.01)
        await Shop.do(shop, what)

    shop.do, shop.slow, shop.down = do, {"b"}, {"a", "b"} if other == "fails too" else {"a"}
    again = failure_of(job, context=failure_of(job, "x").context)
    assert "a is down" in str(again) and "does not try the step again" in str(again)
    assert [what for what in shop.made if what != "look"] == ["hold b", *["b"] * (other == "runs"), "release b"]


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_branch_that_outlives_the_function_cleans_up(shop, is_cancelled):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        branch = asyncio.create_task(shop.holding(context, "seat", lambda: context.wait_for("paid")))
        await context.wait_for("late")
        if is_cancelled:
            branch.cancel()

    assert job.run(context=signal(job.run("x").context, "late")).status == "done"
    assert shop.made == ["hold seat", "release seat"]


def test_a_semaphore_lets_no_new_branch_begin_while_others_clean_up(shop):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def one(what):
            async with places:
                await shop.holding(context, what, lambda: context.wait_for("paid"))

        places = asyncio.Semaphore(1)
        batch = asyncio.gather(*map(one, "abc"), return_exceptions=True)
        await context.wait_for("late")
        assert not batch.done()

    assert job.run(context=signal(job.run("x").context, "late")).status == "done"
    assert shop.made == ["hold a", "release a"]


@pytest.mark.parametrize("ends_first", ["warning", "quote"])
def test_a_time_limit_that_cancels_nothing_passes_again_in_a_replay(ends_first):
    made, has_warned = [], asyncio.Event()

    async def quote():
        await has_warned.wait()
        await asyncio.sleep(0.05 if ends_first == "warning" else 0)

    async def warn():
        made.append("warn")
        has_warned.set()
        await asyncio.sleep(0.05 if ends_first == "quote" else 0)

    @workflow
    async def job(text: str, context: ToolContext) -> bool:
        quoting = asyncio.create_task(context.call(quote))
        in_time, _ = await asyncio.wait([quoting], timeout=0.05)
        if not in_time:
            await context.call(warn)
        await quoting
        await context.wait_for("go")
        return bool(in_time)

    assert (job.run(context=signal(job.run("x").context, "go")).output, made) == (False, ["warn"])


def test_a_failure_that_a_child_has_cleaned_up_after_is_never_tried_again(shop):
    child = shop.waiter("workflow")

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await asyncio.gather(child(context), context.call(shop.do, {"what": "charge"}))

    shop.down, shop.slow = {"charge"}, {"charge"}
    failure = failure_of(job, "x")
    for _ in range(3):
        failure = failure_of(job, context=failure.context)
        assert "charge is down" in str(failure)
    assert shop.made == ["hold seat", "release seat"]


@pytest.mark.parametrize("kind", ["workflow", "agent"])
def test_an_approval_inside_a_child_loses_to_a_deadline_that_had_passed(shop, kind, monkeypatch):
    pay = tool(needs_approval=True)(shop.do)

    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await context.call(pay, {"what": "pay"})

    clerk = Agent(ScriptedModel(ToolCall("a", "do", {"what": "pay"})), name="clerk", tools=[pay])

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await first_of(context.call(child if kind == "workflow" else clerk, "x"), context.sleep(60))

    paused, now = job.run("x").context, time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    [question] = [call for call in calls(paused) if call.waiting_for == "approval"]
    assert (job.run(context=approve(paused, question.id)).status, shop.made) == ("done", [])


def test_a_branch_that_is_idle_on_a_queue_cleans_up(shop):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def serve():
            while True:
                await context.call(shop.do, {"what": await queue.get()})
                queue.task_done()

        queue = asyncio.Queue()
        worker = asyncio.create_task(shop.holding(context, "line", serve))
        queue.put_nowait("item")
        await queue.join()
        await context.wait_for("late")
        assert not worker.done()

    assert job.run(context=signal(job.run("x").context, "late")).status == "done"
    assert shop.made == ["hold line", "item", "release line"]


def test_asyncio_does_not_report_a_failure_that_is_read_after_a_pause(shop, caplog):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        failing = asyncio.create_task(context.call(shop.do, {"what": "mail"}))
        await context.wait_for("late")
        await failing

    shop.down = {"mail"}
    assert job.run("x").status == "paused"
    gc.collect()
    assert "never retrieved" not in caplog.text


def test_awaiting_a_cancelled_task_fails_the_job_like_any_other_mistake():
    def version(is_mended):
        @workflow
        async def job(text: str, context: ToolContext) -> None:
            loser = asyncio.create_task(context.wait_for("paid"))
            await context.wait_for("late")
            loser.cancel()
            await asyncio.gather(loser, return_exceptions=is_mended)

        return job

    job = version(False)
    failure = failure_of(job, context=signal(job.run("x").context, "late"))
    assert "awaited a task that was cancelled" in str(failure)
    assert version(True).run(context=failure.context).status == "done"


def test_a_shielded_step_of_a_cancelled_child_finishes(shop):
    is_releasing = asyncio.Event()

    async def release():
        is_releasing.set()
        await asyncio.sleep(0.1)
        shop.made.append("release")

    async def deadline():
        await is_releasing.wait()

    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await asyncio.shield(context.call(release))

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await first_of(context.call(child, "x"), context.call(deadline))

    assert (job.run("x").status, shop.made) == ("done", ["release"])


@pytest.mark.parametrize("turns", range(5))
def test_a_stop_just_as_a_childs_step_ends_leaves_the_job_to_go_on(shop, turns):
    @tool(idempotent=True)
    async def charge():
        after_turns(turns, shop.stop)

    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await context.call(shop.do, {"what": "hold"})
        try:
            await context.call(charge)
        finally:
            await context.call(tool(idempotent=True)(shop.do), {"what": "release"})

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await context.call(child, text)

    assert (job.run(context=shop.stopped(job, "x")).status, shop.made) == ("done", ["hold", "release"])


@pytest.mark.parametrize(
    ("style", "made"),
    [
        ("in turn", ["charge", "mail"]),
        ("at once", ["charge", "mail"]),
        ("makes up", ["charge", "refund", "charge", "mail"]),
    ],
)
def test_a_hook_that_tries_a_resumable_tool_again_repeats_only_what_was_made_up_for(shop, style, made):
    class RetryOnce(ToolHook):
        async def wrap_tool_call(self, run, call, call_next):
            try:
                return await call_next(call)
            except ToolError:
                if call.name != "buy":
                    raise
                return await call_next(call)

    @tool(resumable=True)
    async def buy(context: ToolContext) -> str:
        def do(what):
            return context.call(shop.do, {"what": what})

        try:
            if style == "at once":
                await asyncio.gather(do("charge"), do("mail"))
            else:
                await do("charge")
                await do("mail")
        except ToolError:
            if style == "makes up":
                await do("refund")
            raise
        return await context.wait_for("thanks")

    shop.down, shop.slow = {"mail"}, {"charge"}
    agent = Agent(ScriptedModel(ToolCall("a", "buy"), "Bought"), tools=[buy], hooks=[RetryOnce()])
    result = agent.run(context=signal(agent.run("Buy").context, "thanks", "Thanks"))
    assert (calls(result.context)[0].result, shop.made) == ("Thanks", made)


def test_a_child_cleans_up_in_whichever_turn_of_the_loop_it_is_cancelled(shop):
    @tool(idempotent=True)
    async def deadline(turns: int) -> None:
        while "hold seat" not in shop.made:
            await asyncio.sleep(0)
        for _ in range(turns):
            await asyncio.sleep(0)

    @workflow
    async def job(turns: int, context: ToolContext) -> None:
        await first_of(child(context), context.call(deadline, {"turns": turns}))

    child = shop.waiter("branches")
    for turns in range(40, 140):  # From when it has its seat until after it has paused.
        shop.made.clear()
        assert (job.run(turns).status, shop.made) == ("done", ["hold seat", "release seat"]), turns


def test_a_child_whose_signal_came_with_its_cancellation_cleans_up(shop):
    child = shop.waiter("workflow")

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await first_of(child(context), context.wait_for("abort"))

    assert job.run(context=signal(signal(job.run("x").context, "abort"), "paid")).status == "done"
    assert shop.made == ["hold seat", "release seat"]


@pytest.mark.parametrize("apart", [asyncio.create_task, asyncio.gather, asyncio.shield])
def test_a_child_cleans_up_that_had_taken_a_step_in_a_task_of_its_own(shop, apart):
    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await apart(context.call(shop.do, {"what": "look"}))
        await shop.holding(context, "seat", lambda: context.wait_for("paid"))

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await first_of(context.call(child, "x"), context.wait_for("abort"))

    assert job.run(context=signal(job.run("x").context, "abort")).status == "done"
    assert shop.made == ["look", "hold seat", "release seat"]


def test_a_shielded_step_that_a_stop_has_cut_goes_on_when_its_child_is_cancelled(shop):
    @tool(idempotent=True)
    async def release():
        await shop.stop_here()
        shop.made.append("release")

    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await asyncio.shield(context.call(release))

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await first_of(context.call(child, "x"), context.wait_for("abort"))

    assert (job.run(context=signal(shop.stopped(job, "x"), "abort")).status, shop.made) == ("done", ["release"])


@pytest.mark.parametrize("turns", range(6))
@pytest.mark.parametrize("apart", [asyncio.gather, asyncio.shield])
def test_a_cleanup_in_a_task_of_its_own_runs_whenever_the_function_ends(shop, apart, turns):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def wait():
            try:
                await context.wait_for("paid")
            finally:
                await apart(context.call(shop.do, {"what": "release"}))

        await first_of(wait(), context.wait_for("late"))
        for _ in range(turns):
            await asyncio.sleep(0)

    assert (job.run(context=signal(job.run("x").context, "late")).status, shop.made) == ("done", ["release"])


def test_an_exception_around_the_event_loop_is_not_taken_for_a_branchs_own(shop):
    @workflow
    async def job(text: str, context: ToolContext) -> bool:
        left_over = asyncio.create_task(context.wait_for("never"))
        await context.call(shop.do, {"what": "mail"})
        return left_over.done()

    shop.down = {"mail"}
    try:
        job.run("x")
    except ToolError as failure:
        result = asyncio.run(job.arun(context=failure.context))
    assert (result.status, shop.made) == ("done", ["mail"])


@pytest.mark.parametrize("style", ["gather", "group"])
def test_asyncio_does_not_report_a_pause_in_a_task_that_only_awaits_others(caplog, style):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def both():
            if style == "gather":
                await asyncio.gather(context.wait_for("a"), context.wait_for("b"))
            async with asyncio.TaskGroup() as group:
                group.create_task(context.wait_for("c"))

        async def broken():
            raise KeyError("mine")

        await asyncio.wait(map(asyncio.create_task, [both(), broken(), context.sleep(60)]))

    assert job.run("x").status == "paused"
    gc.collect()
    assert [type(record.exc_info[1]) for record in caplog.records] == [KeyError]


@pytest.mark.parametrize("where", ["function", "branch"])
def test_a_task_group_that_has_failed_is_not_taken_for_a_cancellation(shop, where):
    async def work(context):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(context.call(shop.do, {"what": "mail"}))
        except* ToolError:
            pass
        await (asyncio.shield(context.wait_for("late")) if where == "function" else context.wait_for("never"))

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        branch = asyncio.create_task(work(context)) if where == "branch" else None
        await (context.wait_for("late") if branch else work(context))

    shop.down = {"mail"}
    assert job.run(context=signal(job.run("x").context, "late")).status == "done"


def test_no_step_begins_after_the_run_has_been_stopped(shop):
    @tool(idempotent=True)
    async def release():
        shop.made.append("release")
        if len(shop.made) == 1:
            raise ToolError("Down.")

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        step = asyncio.shield(context.call(release))
        after_turns(1, shop.stop)
        await step

    shop.stopped(job, context=failure_of(job, "x").context)
    assert shop.made == ["release"]


def test_a_loop_that_is_handling_an_error_as_the_function_ends_is_cancelled_after_that(shop):
    is_reminding = asyncio.Event()

    async def remind():
        is_reminding.set()
        await shop.do("remind")

    async def deliver():
        await is_reminding.wait()

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def remind_until_paid():
            for seconds in (0, 3600):
                try:
                    await context.wait_for("paid", timeout=seconds)
                except TimeoutError:
                    await context.call(remind)
                    await context.call(shop.do, {"what": "note"})

        reminders = asyncio.create_task(remind_until_paid())
        await context.call(deliver)
        assert not reminders.done()

    shop.slow = {"remind"}
    assert (job.run("x").status, shop.made) == ("done", ["remind", "note"])
