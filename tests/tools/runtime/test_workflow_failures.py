"""A resume tries a failed step again, whatever the other branches were doing, or says that it will not."""

import asyncio
from contextlib import suppress
from dataclasses import make_dataclass

import pytest

from agent_tools import ToolContext, WorkflowChangedError, calls, signal, supply, tool, workflow
from agent_tools.runtime import step_order
from tests.tools.runtime.shop import failure_of


@pytest.mark.parametrize("limit", [1, 3])
@pytest.mark.parametrize("way", ["in turn", "at once", "with a time limit", "in a race"])
def test_rows_of_several_steps_under_a_semaphore_go_on_after_a_failure(shop, way, limit):
    @workflow
    async def batch(count: int, context: ToolContext) -> None:
        async def row(number):
            async def do(what):
                await context.call(shop.do, {"what": f"{what} {number}"})

            async with places:
                if way == "at once":
                    await asyncio.gather(do("read"), do("check"))
                elif way == "in a race":
                    tasks = [asyncio.create_task(do("read")), asyncio.create_task(context.wait_for("off"))]
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    tasks[1].cancel()
                    await tasks[0]
                else:
                    await asyncio.wait_for(do("read"), None if way == "in turn" else 60)
                await do("post")

        places = asyncio.Semaphore(limit)
        await asyncio.gather(*map(row, range(8)))

    shop.down = {"read 1"}
    failure = failure_of(batch, 8)
    assert "read 6" not in shop.made
    assert batch.run(context=failure.context).status == "done"
    kinds = ["read", "post", *["check"] * (way == "at once")]
    assert sorted(shop.made) == sorted(f"{what} {number}" for what in kinds for number in range(8))


@pytest.mark.parametrize("turns", range(0, 30, 5))
def test_a_shielded_cleanup_after_a_failure_runs_though_the_function_ends_just_then(shop, turns):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def book():
            try:
                await asyncio.gather(context.call(shop.do, {"what": "charge"}))
            finally:
                has_failed.set()
                await asyncio.shield(context.call(shop.do, {"what": "release"}))

        has_failed, booking = asyncio.Event(), asyncio.create_task(book())
        await has_failed.wait()
        for _ in range(turns + 2):
            await asyncio.sleep(0)
        booking.cancel()

    shop.down = {"charge"}
    assert (job.run("x").status, shop.made) == ("done", ["release"])


def test_a_step_that_had_yet_to_begin_when_another_failed_leaves_that_to_be_tried_again(shop):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def work():
            await context.wait_for("go")
            await asyncio.gather(*(context.call(shop.do, {"what": what}) for what in "abc"))

        await asyncio.gather(work(), context.wait_for("also"), context.wait_for("last"))

    shop.down = {"a"}
    failure = failure_of(job, context=signal(signal(job.run("x").context, "go"), "also"))
    assert (job.run(context=signal(failure.context, "last")).status, sorted(shop.made)) == ("done", ["a", "b", "c"])


@pytest.mark.parametrize("then", ["a step", "a race"])
def test_a_result_that_comes_while_a_child_is_being_cancelled_fits_each_replay(shop, monkeypatch, then):
    async def hold(turns: int) -> None:
        while shop.down:
            await asyncio.sleep(0)
        for _ in range(turns):
            await asyncio.sleep(0)

    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await context.wait_for("paid")

    @workflow
    async def job(turns: int, context: ToolContext) -> None:
        async def book():
            await context.call(hold, {"turns": turns})
            try:
                await (context.wait_for("seat") if then == "a step" else asyncio.gather(context.wait_for("seat")))
            finally:
                await context.call(shop.do, {"what": "release"})

        booking = asyncio.create_task(book())
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(context.call(child, "x"))
                group.create_task(context.call(shop.do, {"what": "charge"}))
        finally:
            booking.cancel()

    monkeypatch.setattr(step_order, "PATIENCE_SECONDS", 0.5)
    for turns in range(0, 150, 10):
        shop.down = {"charge"}
        context = failure_of(job, turns).context
        with suppress(ExceptionGroup):  # It is the same failure, if the release has followed it.
            assert job.run(context=context).status == "paused", turns


def test_the_loops_own_task_factory_goes_on_working_and_stays(shop):
    made = []

    def factory(loop, work, **options):
        made.append(work.__name__)
        return asyncio.Task(work, loop=loop, **options)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def undo():
            await context.call(shop.do, {"what": text})

        async def wait():
            try:
                await asyncio.gather(context.wait_for("never"))
            finally:
                await asyncio.gather(undo())

        left_over = asyncio.create_task(wait())
        await context.call(shop.do, {"what": "look"})
        assert not left_over.done()

    async def main():
        asyncio.get_running_loop().set_task_factory(factory)
        await asyncio.gather(*map(job.arun, "abc"))
        return asyncio.get_running_loop().get_task_factory()

    assert (asyncio.run(main()), made.count("undo"), sorted(shop.made)) == (factory, 3, [*"abc", *["look"] * 3])


def test_a_wait_outlasts_a_mistake_that_is_made_just_before_a_child_goes_on():
    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await context.wait_for("paid")

    def version(divisor):
        @workflow
        async def job(text: str, context: ToolContext) -> float:
            async def price():
                return await context.wait_for("quote") / divisor

            return (await asyncio.gather(price(), context.wait_for("sent"), context.call(child, "x")))[0]

        return job

    job = version(0)
    failure = failure_of(job, context=signal(job.run("x").context, "quote", 6))
    assert version(2).run(context=signal(signal(failure.context, "paid"), "sent")).output == 3


@pytest.mark.parametrize("kind", ["workflow", "nested", "tool"])
def test_a_failure_that_a_child_has_made_up_for_says_that_it_is_not_tried_again(shop, kind):
    async def book(text: str, context: ToolContext) -> None:
        await shop.holding(context, "seat", lambda: context.call(shop.do, {"what": "charge"}))

    @workflow
    async def nested(text: str, context: ToolContext) -> None:
        await context.call(workflow(book), text)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        if kind == "tool":
            await context.call(tool(book, resumable=True), {"text": text})
        await context.call(workflow(book) if kind == "workflow" else nested, text)

    shop.down = {"charge"}
    assert "does not try the step again" in str(failure_of(job, "x"))
    shop.down = {"hold seat"}
    assert "does not try the step again" not in str(failure_of(job, "x"))


def test_no_approval_is_advised_for_a_step_whose_failure_was_made_up_for(shop):
    @tool(timeout=0.05)
    async def order() -> None:
        await asyncio.sleep(60)

    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await context.call(order)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await shop.holding(context, "seat", lambda: context.call(child, text))

    failure = str(failure_of(job, "x"))
    assert "does not try the step again" in failure and "Approve" not in failure


def test_a_removed_step_stops_a_job_before_its_child_goes_on(shop, monkeypatch):
    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await context.wait_for("go")
        await context.call(shop.do, {"what": "pay"})

    def version(steps):
        @workflow
        async def job(text: str, context: ToolContext) -> None:
            for what in steps:
                await context.call(shop.do, {"what": what})
            await context.call(child, text)

        return job

    monkeypatch.setattr(step_order, "PATIENCE_SECONDS", 0.05)
    old = version(["account", "badge"])
    failure = failure_of(version(["badge"]), context=signal(old.run("x").context, "go"))
    assert isinstance(failure, WorkflowChangedError) and "account" in str(failure) and "pay" not in shop.made
    assert (old.run(context=failure.context).status, shop.made) == ("done", ["account", "badge", "pay"])


def test_a_class_inside_a_childs_input_may_gain_a_default():
    def version(*more):
        item = make_dataclass("Item", [("sku", str), *more])

        @workflow
        async def child(who: str, items: list[item], context: ToolContext) -> None:
            await context.wait_for("go")

        @workflow
        async def job(text: str, context: ToolContext) -> None:
            await context.call(child, {"who": text, "items": [item("desk")]})

        return job

    assert version(("count", int, 1)).run(context=signal(version().run("x").context, "go")).status == "done"


def test_a_step_that_a_failure_cuts_off_inside_a_child_waits_for_a_person_at_once(shop):
    is_paying = asyncio.Event()

    async def pay() -> None:
        is_paying.set()
        await asyncio.sleep(60)

    async def look() -> None:
        await is_paying.wait()
        await shop.do("look")

    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await context.call(pay)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(context.call(child, text))
            group.create_task(context.call(look))

    shop.down = {"look"}
    context = failure_of(job, "x").context
    [payment] = [call for call in calls(context) if call.waiting_for]
    assert (payment.name, job.run(context=supply(context, payment.id, None)).status) == ("pay", "done")
