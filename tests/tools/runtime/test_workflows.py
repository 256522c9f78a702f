import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial

import pytest

from agent_core import (
    Agent,
    Budget,
    BudgetError,
    ConfigurationError,
    Context,
    Hook,
    Media,
    Prompt,
    PromptError,
    ProviderError,
)
from agent_core.testing import ScriptedModel
from agent_tools import (
    Conversations,
    ToolCall,
    ToolContext,
    ToolError,
    WorkflowChangedError,
    agent_tool,
    approve,
    calls,
    signal,
    supply,
    tool,
    workflow,
)
from tests.tools.conversations.support import reply


@dataclass
class Invoice:
    total: Decimal
    due: date
    account: str = field(default="", repr=False)


INVOICE = Invoice(Decimal("12.30"), date(2027, 1, 5), "DE89")


@pytest.fixture
def note():
    async def note(text: str) -> str:
        note.made.append(text)
        return text

    note.made = []
    return note


@pytest.fixture
def later(monkeypatch):
    now = time.time
    return lambda **span: monkeypatch.setattr(time, "time", lambda: now() + timedelta(**span).total_seconds())


def reloaded(result):
    return Context.from_json(result.context.to_json())


def test_steps_keep_their_types_across_a_wait_and_run_once():
    model, posted = ScriptedModel({"total": "12.30", "due": "2027-01-05", "account": "DE89"}), []
    extractor = Agent(model, output=Invoice)

    def post(invoice: Invoice, reference: str) -> Invoice:
        posted.append((invoice, reference))
        return invoice

    @workflow
    async def intake(text: str, context: ToolContext) -> Invoice:
        invoice = await context.call(extractor, text)
        assert invoice == INVOICE
        return await context.call(post, {"invoice": invoice, "reference": await context.wait_for("paid")})

    paused = intake.run("12.30 by 5 January")
    assert (paused.status, calls(paused.context)[-1].signal) == ("paused", "paid")
    assert not any(call.waiting_for for call in calls(paused.context))
    done = intake.run(context=signal(reloaded(paused), "paid", "R1"))
    assert (done.output, posted, len(model.requests)) == (INVOICE, [(INVOICE, "R1")], 1)
    assert "DE89" not in done.text


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (str, '{"a": 1}'),
        (int, 7),
        (date, date(2027, 1, 5)),
        (Invoice, INVOICE),
        (list[str], ["a", "b"]),
        (list[str], ["a"]),
        (Media, Media.from_bytes(b"%PDF-1.4", "application/pdf")),
    ],
)
def test_the_input_arrives_as_the_parameters_type(kind, value):
    @workflow
    async def same(given: kind) -> kind:
        assert given == value
        return given

    assert same.run(value).output == value


def test_several_parameters_come_as_one_object_and_a_misfit_is_named():
    @workflow
    async def add(a: int, b: int) -> int:
        return a + b

    assert add.run({"a": 1, "b": 2}).output == 3
    with pytest.raises(PromptError, match="does not fit the workflow add.*b"):
        add.run({"a": 1})


def test_a_waiting_branch_holds_up_no_other_and_nothing_runs_on_the_way_out(note, later):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def chain():
            for step in "abc":
                await context.call(note, {"text": step})

        try:
            await asyncio.gather(context.sleep(timedelta(days=1)), chain(), return_exceptions=True)
        finally:
            await context.call(note, {"text": "last"})

    paused = job.run("go")
    assert (job.run(context=paused.context).status, note.made) == ("paused", ["a", "b", "c"])
    later(days=1)
    assert (job.run(context=reloaded(paused)).status, note.made) == ("done", ["a", "b", "c", "last"])


def test_a_wait_keeps_the_time_that_it_was_first_given(later):
    @workflow
    async def job(text: str, context: ToolContext) -> str:
        await context.sleep(datetime.now(UTC) + timedelta(hours=1))
        try:
            return await context.wait_for("paid", timeout=timedelta(days=1))
        except TimeoutError as error:
            return str(error)

    result = job.run("go")
    later(hours=2)
    assert (result := job.run(context=result.context)).status == "paused"
    later(hours=27)
    assert job.run(context=result.context).output == "The signal 'paid' did not come in time."


@pytest.mark.parametrize("until", [lambda: timedelta(days=1), lambda: datetime.now(UTC) + timedelta(days=1)])
@pytest.mark.parametrize("begin", [lambda step: step, asyncio.gather])
def test_branches_that_take_equal_steps_each_keep_their_own(note, later, until, begin):
    numbers = iter(range(1, 9))

    async def ticket() -> int:
        return next(numbers)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def parcel(name):
            await begin(context.wait_for(name))
            number = await context.call(ticket)
            await context.sleep(until())
            await context.call(note, {"text": f"{name} {number}"})

        await asyncio.gather(parcel("a"), parcel("b"))

    result = job.run(context=signal(job.run("go").context, "b"))
    later(days=2)
    result = job.run(context=reloaded(result))
    result = job.run(context=signal(reloaded(result), "a"))
    later(days=4)
    assert (job.run(context=reloaded(result)).status, note.made) == ("done", ["b 1", "a 2"])


@pytest.mark.parametrize("never", [float("inf"), timedelta.max, datetime.max])
def test_a_wait_for_ever_ends_at_a_time_that_can_be_shown(never):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await context.wait_for("paid", timeout=never)

    assert datetime.fromtimestamp(calls(job.run("go").context)[-1].wakes_at).year > datetime.now().year + 90


def test_a_failure_in_a_task_group_is_told_by_its_cause():
    def ship():
        raise ToolError("Out of stock.")

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(context.call(ship))

    model = ScriptedModel(ToolCall("", "job", {"task": "go"}), "Sorry.")
    assert "Out of stock." in calls(Agent(model, tools=[agent_tool(job, "Ships.")]).run("go").context)[0].result


def test_a_key_counts_apart_for_each_name():
    @workflow
    async def job(text: str, context: ToolContext) -> list[int]:
        return [await context.wait_for(name) for name in ("order", "order paid")]

    context = signal(signal(Context(), "order", 1, key="paid 7"), "order paid", 2, key="7")
    assert job.run("go", context=context).output == [1, 2]


def test_early_signals_are_taken_in_order_and_a_key_counts_once():
    @workflow
    async def job(text: str, context: ToolContext) -> list[int]:
        return [await context.wait_for("n") for _ in range(3)]

    context = Context()
    for value, key in [(1, "a"), (9, "a"), (2, None), (2, None)]:
        context = signal(signal(context, "other", 0), "n", value, key=key)
    assert job.run("go", context=context).output == [1, 2, 2]


def test_a_models_tool_can_wait_and_so_can_a_workflow_that_is_its_tool(later):
    @tool(resumable=True)
    async def check_tomorrow(context: ToolContext) -> str:
        await context.sleep(timedelta(days=1))
        return "A day has passed."

    @tool
    async def impatient(context: ToolContext) -> None:
        await context.sleep(1)

    @workflow
    async def payment(text: str, context: ToolContext) -> str:
        return await context.wait_for("paid")

    made = [ToolCall("1", "check_tomorrow"), ToolCall("2", "payment", {"task": "A-7"}), ToolCall("3", "impatient")]
    agent = Agent(ScriptedModel(*made, "Done."), tools=[check_tomorrow, impatient, agent_tool(payment, "Waits.")])
    result = agent.run("go")
    later(days=1)
    result = agent.run(context=signal(agent.run(context=reloaded(result)).context, "paid", "R1"))
    outcomes = [call.result for call in calls(result.context) if not call.parent]
    assert outcomes[:2] == ["A day has passed.", "R1"]
    assert "resumable=True" in outcomes[2]


def test_a_step_is_approved_and_budgeted_like_any_call(note):
    writer = Agent(ScriptedModel(reply("one", 90, 20), reply("two", 90, 20)))

    @workflow(budget=Budget(100))
    async def job(text: str, context: ToolContext) -> str:
        await context.call(tool(note, needs_approval=True), {"text": await context.call(writer, "first")})
        return await context.call(writer, "second")

    paused = job.run("go").context
    with pytest.raises(BudgetError) as spent:
        job.run(context=approve(paused, calls(paused)[-1].id))
    assert (job.run(context=spent.value.context, budget=Budget(500)).output, note.made) == ("two", ["one"])


def test_resuming_a_failed_workflow_tries_only_what_failed_again(note):
    model = ScriptedModel(ToolCall("1", "note", {"text": "inside"}), ProviderError("Down"), "Fine.")
    helper = Agent(model, tools=[note])

    async def broken() -> None:
        note.made.append("broken")
        raise ValueError("No")

    @workflow
    async def job(text: str, context: ToolContext) -> str:
        try:
            await context.call(broken)
        except ToolError:
            return await context.call(helper, text)

    with pytest.raises(ToolError, match="Down") as failed:
        job.run("go")
    assert job.run(context=failed.value.context).output == "Fine."
    assert (note.made, len(model.requests)) == (["broken", "inside"], 3)


def test_a_wait_that_had_deps_is_not_woken_without_them():
    @workflow
    async def job(text: str, context: ToolContext) -> str:
        return await context.wait_for("go") + context.deps

    context = signal(job.run("go", deps="!").context, "go", "now")
    with pytest.raises(ConfigurationError, match="deps") as refused:
        job.run(context=context)
    assert job.run(context=refused.value.context, deps="!").output == "now!"


def taking(note, steps):
    @workflow
    async def job(text: str, context: ToolContext) -> None:
        for step in steps:
            await (context.wait_for("go") if step == "." else context.call(note, {"text": step}))

    return job


@pytest.mark.parametrize(("changed", "missed"), [("xab.c", "a"), ("ax.c", "b"), ("a.c", "b"), ("a.", "b")])
def test_changed_code_stops_at_the_step_that_it_misses_and_the_old_code_goes_on(note, monkeypatch, changed, missed):
    monkeypatch.setattr("agent_tools.runtime.step_order.PATIENCE_SECONDS", 0.02)
    context = signal(taking(note, "ab.c").run("go").context, "go")
    with pytest.raises(WorkflowChangedError, match=f'the step note.*"{missed}"') as stopped:
        taking(note, changed).run(context=context)
    assert note.made == ["a", "b"]
    assert (taking(note, "ba.xy").run(context=stopped.value.context).status, note.made) == ("done", list("abxy"))


async def slowly(text: str, seconds: float) -> str:
    await asyncio.sleep(seconds)
    return text


def replayed(race):
    """What each run of a workflow that races and then waits twice made of the race, and the last run's result."""
    outcomes = []

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        outcomes.append(await race(context))
        for _ in range(2):
            await context.wait_for("go")

    result = job.run("go")
    for _ in range(2):
        result = job.run(context=signal(reloaded(result), "go"))
    assert result.status == "done"
    return outcomes


async def first_of(*steps, cancels=True):
    done, pending = await asyncio.wait(map(asyncio.ensure_future, steps), return_when=asyncio.FIRST_COMPLETED)
    for task in pending if cancels else ():
        task.cancel()
    return [task.result() for task in done]


@pytest.mark.parametrize("cancels", [False, True])
@pytest.mark.parametrize("idempotent", [False, True])
def test_a_race_has_the_same_winner_in_each_replay_and_the_loser_is_not_run_again(cancels, idempotent):
    began = []

    @tool(idempotent=idempotent)
    async def quote(text: str, seconds: float) -> str:
        began.append(text)
        return await slowly(text, seconds)

    def race(context):
        steps = (context.call(quote, {"text": text, "seconds": wait}) for text, wait in (("slow", 0.2), ("quick", 0)))
        return first_of(*steps, cancels=cancels)

    assert (replayed(race), began) == ([["quick"]] * 3, ["slow", "quick"])


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("limit", ["timeout", "wait_for"])
def test_a_step_that_ran_out_of_time_does_so_in_each_replay(limit, idempotent):
    began = []

    @tool(idempotent=idempotent)
    async def quote() -> str:
        began.append(1)
        return await slowly("late", 60 if len(began) == 1 else 0)

    async def race(context):
        try:
            if limit == "wait_for":
                return await asyncio.wait_for(context.call(quote), 0.1)
            async with asyncio.timeout(0.1):
                return await context.call(quote)
        except TimeoutError:
            return "timed out"

    assert (replayed(race), began) == (["timed out"] * 3, [1])


def test_a_task_group_fails_in_each_replay_as_it_did():
    async def broken() -> None:
        raise ToolError("No")

    async def race(context):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(context.call(slowly, {"text": "slow", "seconds": 60}))
                group.create_task(context.call(broken))
        except ExceptionGroup as errors:
            return [str(error) for error in errors.exceptions]

    assert replayed(race) == [["No"]] * 3


@pytest.mark.parametrize("sent", [["paid"], ["off"], ["paid", "off"]])
def test_waits_can_race_and_the_loser_takes_no_signal_and_holds_nothing_up(note, sent):
    @workflow
    async def job(text: str, context: ToolContext) -> list[str]:
        won = await first_of(context.wait_for("paid"), context.wait_for("off"), context.sleep(3600))
        await context.call(tool(note, alone=True), {"text": won[0]})
        return [*won, await context.wait_for("off" if won == ["paid"] else "paid")]

    context = reloaded(job.run("go"))
    for name in sent:
        context = signal(context, name, name)
    result = job.run(context=context)
    for name in {"paid", "off"} - set(sent):
        assert len([call for call in calls(result.context) if call.parent and call.status == "pending"]) == 1
        result = job.run(context=signal(reloaded(result), name, name))
    assert (result.output[0], sorted(result.output), note.made) == (sent[0], ["off", "paid"], sent[:1])


@workflow
async def nap(seconds: float, context: ToolContext) -> None:
    await context.sleep(seconds)


@pytest.mark.parametrize("timer", [lambda context: context.sleep(0.05), lambda context: context.call(nap, 0.05)])
def test_a_timer_beats_a_step_that_is_still_running(timer):
    def race(context):
        return first_of(context.call(slowly, {"text": "slow", "seconds": 5}), timer(context))

    assert replayed(race) == [[None]] * 3


def test_timers_go_on_beside_a_long_step_and_what_they_held_back_runs(note):
    async def long() -> None:
        async with asyncio.timeout(10):
            while len(note.made) < 2:
                await asyncio.sleep(0.01)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        async def remind():
            for text in "ab":
                await context.sleep(0.01)
                await context.call(note, {"text": text})

        await asyncio.gather(context.call(long), remind())
        slow = context.call(slowly, {"text": "slow", "seconds": 0.3})
        await asyncio.gather(slow, context.sleep(0.01), context.call(tool(note, alone=True), {"text": "c"}))

    assert (job.run("go").status, note.made) == ("done", ["a", "b", "c"])


def test_code_that_no_longer_cancels_a_step_is_stopped(monkeypatch):
    limits = [0.05, None]

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(context.call(slowly, {"text": "slow", "seconds": 60}), limits.pop(0))
        await context.wait_for("go")

    context = signal(job.run("go").context, "go")
    monkeypatch.setattr("agent_tools.runtime.step_order.PATIENCE_SECONDS", 0.02)
    with pytest.raises(WorkflowChangedError, match="slowly.*had cancelled"):
        job.run(context=context)


def test_a_step_that_is_stopped_with_its_run_goes_on_in_the_next(note, shop):
    @tool(idempotent=True)
    async def fetch() -> str:
        await shop.stop_here()
        return "fetched"

    @workflow
    async def job(text: str, context: ToolContext) -> str:
        try:
            return await context.call(fetch)
        finally:
            await context.call(note, {"text": "tidied"})

    assert (job.run(context=shop.stopped(job, "go")).output, note.made) == ("fetched", ["tidied"])


@pytest.mark.parametrize("order", [["paid", "off"], ["off", "paid"]])
@pytest.mark.parametrize(("hours_late", "timer_wins"), [(0, False), (2, True)])
def test_the_earliest_event_wins_a_race_however_late_the_wake(later, order, hours_late, timer_wins):
    @workflow
    async def job(text: str, context: ToolContext) -> list[str]:
        waits = {"timer": context.sleep(3600), "paid": context.wait_for("paid"), "off": context.wait_for("off")}
        tasks = {asyncio.create_task(wait): name for name, wait in waits.items()}
        done, rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in rest:
            task.cancel()
        return [tasks[task] for task in done]

    context = job.run("go").context
    for minutes, name in enumerate(order):
        later(hours=hours_late, minutes=minutes)
        context = signal(context, name)
    later(days=1)
    assert job.run(context=context).output == ["timer" if timer_wins else order[0]]


@pytest.mark.parametrize(("minutes", "expected"), [(59, "in time"), (61, "late, and kept")])
def test_a_signal_counts_for_a_wait_only_if_it_came_before_the_timeout(later, minutes, expected):
    @workflow
    async def job(text: str, context: ToolContext) -> str:
        with suppress(TimeoutError):
            return await context.wait_for("paid", timeout=3600) and "in time"
        return await context.wait_for("paid") and "late, and kept"

    context = job.run("go").context
    later(minutes=minutes)
    context = signal(context, "paid", 1)
    later(days=1)
    assert job.run(context=context).output == expected


def paying(cause, made):
    async def pay() -> str:
        made.append(1)
        await asyncio.sleep(60 if len(made) == 1 else 0)
        return "again"

    async def check() -> None:
        await asyncio.sleep(0.01)
        if not checks:
            checks.append(1)
            raise ToolError("Down")

    @workflow
    async def job(text: str, context: ToolContext) -> str:
        if cause != "sibling":
            return await context.call(tool(pay, timeout=0.01 if cause == "timeout" else None))
        async with asyncio.TaskGroup() as group:
            payment = group.create_task(context.call(pay))
            group.create_task(context.call(check))
        return payment.result()

    checks = []
    return job


async def crashed(job, made):
    class Saving(Hook):
        async def on_checkpoint(self, run):
            saved.append(run.context)

    saved = []
    running = asyncio.create_task(job.copy(hooks=[Saving()]).arun("go"))
    while not made:
        await asyncio.sleep(0)
    context = saved[-1]
    running.cancel()
    return context


@pytest.mark.parametrize("cause", ["crash", "timeout", "sibling"])
@pytest.mark.parametrize(
    ("decide", "output", "runs"), [(approve, "again", 2), (partial(supply, value="did"), "did", 1)]
)
def test_a_step_whose_outcome_is_unknown_waits_for_a_person(cause, decide, output, runs):
    job = paying(cause, made := [])
    with pytest.raises((ToolError, ExceptionGroup)) as failed:
        job.run(context=asyncio.run(crashed(job, made))) if cause == "crash" else job.run("go")
    paused = job.run(context=failed.value.context)
    [waiting] = [call for call in calls(paused.context) if call.waiting_for]
    assert (paused.status, waiting.name, waiting.strict, made) == ("paused", "pay", True, [1])
    assert (job.run(context=decide(reloaded(paused), waiting.id)).output, len(made)) == (output, runs)


def test_a_model_is_told_that_the_failed_step_of_a_workflow_ran():
    job = paying("timeout", [])
    agent = Agent(ScriptedModel(ToolCall("1", "job", {"task": "x"}), "Sorry."), tools=[agent_tool(job, "Pays.")])
    told = calls(agent.run("go").context)[0].result
    assert "pay({}): error" in told
    assert "not run" not in told


def beside_a_deadline(branch):
    @workflow
    async def job(text: str, context: ToolContext) -> str:
        work, deadline = asyncio.create_task(branch(context)), asyncio.create_task(context.sleep(3600))
        await asyncio.wait([work, deadline], return_when=asyncio.FIRST_COMPLETED)
        (deadline if work.done() else work).cancel()
        return "in time" if work.done() else "missed"

    return job


@pytest.mark.parametrize(("minutes", "expected"), [(30, "in time"), (90, "missed")])
def test_a_late_worker_gives_a_branch_the_signals_and_the_time_that_it_had(later, minutes, expected):
    async def fulfil(context):
        await context.wait_for("paid")
        await context.call(slowly, {"text": "ship", "seconds": 0.3})
        await context.wait_for("packed")

    job = beside_a_deadline(fulfil)
    context = job.run("go").context
    later(minutes=minutes)
    context = signal(signal(context, "paid"), "packed")
    later(days=1)
    result = job.run(context=context)
    assert (result.output, "interrupted" in [call.status for call in calls(result.context)]) == (expected, False)


@pytest.mark.parametrize(("minutes", "expected", "runs"), [(30, "in time", 1), (90, "missed", 0)])
def test_an_approval_counts_as_of_when_it_was_given(later, minutes, expected, runs):
    @tool(needs_approval=True)
    async def refund() -> None:
        made.append(1)
        await asyncio.sleep(0.3)

    job, made = beside_a_deadline(lambda context: context.call(refund)), []
    context = job.run("go").context
    later(minutes=minutes)
    context = approve(context, next(call.id for call in calls(context) if call.waiting_for))
    later(days=1)
    assert (job.run(context=context).output, len(made)) == (expected, runs)


async def in_a_task_group(*branches):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(branch) for branch in branches]
    return [task.result() for task in tasks]


@pytest.mark.parametrize("limit", [1, 4])
@pytest.mark.parametrize("join", [asyncio.gather, in_a_task_group])
def test_a_batch_under_a_semaphore_tries_its_failed_row_again(limit, join):
    tries = []

    @tool(idempotent=True)
    async def row(number: int) -> int:
        tries.append(number)
        if tries.count(5) == 1 and number == 5:
            raise ToolError("The service is down.")
        return number

    @workflow
    async def batch(count: int, context: ToolContext) -> int:
        async def one(number):
            async with places:
                return await context.call(row, {"number": number})

        places = asyncio.Semaphore(limit)
        return sum(await join(*map(one, range(count))))

    with pytest.raises((ToolError, ExceptionGroup)) as failed:
        batch.run(12)
    assert batch.run(context=failed.value.context).output == 66
    assert [tries.count(number) for number in range(6)] == [1, 1, 1, 1, 1, 2]


@pytest.mark.parametrize("way", ["itself", "in new tasks", "from results"])
def test_a_failure_that_the_code_has_made_up_for_is_not_tried_again(way):
    made = []

    def charge():
        made.append("charge")
        raise ToolError("Declined.")

    def release():
        made.append("release")

    async def order(context):
        [error] = await asyncio.gather(context.call(charge), return_exceptions=True)
        await context.call(release)
        raise error

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        if way == "from results":
            await asyncio.gather(order(context))
        try:
            await context.call(charge)
        except ToolError:
            await (context.call(release) if way == "itself" else asyncio.gather(context.call(release)))
            raise

    with pytest.raises(ToolError) as failed:
        job.run("x")
    with pytest.raises(ToolError, match="does not try the step again"):
        job.run(context=failed.value.context)
    assert made == ["charge", "release"]


def test_a_step_that_fails_while_the_code_makes_up_for_another_is_not_tried_again():
    made, releasing = [], asyncio.Event()

    async def fail(what: str):
        made.append(what)
        if what == "charge":
            await releasing.wait()
        raise ToolError("Down.")

    async def release():
        releasing.set()
        await asyncio.sleep(0.05)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        try:
            await asyncio.gather(*(context.call(fail, {"what": what}) for what in ("reserve", "charge")))
        except ToolError:
            await context.call(release)
            raise

    with pytest.raises(ToolError) as failed:
        job.run("x")
    with pytest.raises(ToolError, match="does not try the step again"):
        job.run(context=failed.value.context)
    assert made == ["reserve", "charge"]


def test_a_step_that_failed_inside_a_resumable_step_is_tried_again():
    made = []

    def do(what: str):
        made.append(what)
        if made == ["reserve", "charge"]:
            raise ToolError("Down.")

    @tool(resumable=True)
    async def pay(context: ToolContext) -> None:
        for what in ("reserve", "charge"):
            await context.call(do, {"what": what})

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        await context.call(pay)

    with pytest.raises(ToolError) as failed:
        job.run("x")
    assert (job.run(context=failed.value.context).status, made) == ("done", ["reserve", "charge", "charge"])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("is_nested", [False, True])
def test_no_step_cleans_up_after_one_that_was_stopped_with_its_run(streamed, is_nested):
    made = []

    @tool(idempotent=True)
    async def do(what: str):
        made.append(what)
        if made == ["create", "load"]:
            running.cancel()
            await asyncio.sleep(60)

    @workflow
    async def load(text: str, context: ToolContext) -> None:
        await context.call(do, {"what": "create"})
        try:
            await context.call(do, {"what": "load"})
        finally:
            await context.call(do, {"what": "drop"})

    @workflow
    async def outer(text: str, context: ToolContext) -> None:
        await context.call(load, text)

    async def main():
        nonlocal running
        running = asyncio.current_task()
        try:
            if not streamed:
                await job.arun("x")
            async for _ in job.astream("x"):
                pass
        except asyncio.CancelledError as stopped:
            return stopped.context

    job, running = outer if is_nested else load, None
    assert job.run(context=asyncio.run(main())).status == "done"
    assert made == ["create", "load", "load", "drop"]


def test_a_step_that_ran_out_of_time_stays_cancelled_when_its_cleanup_is_interrupted():
    made, limits = [], []

    @tool(idempotent=True)
    async def do(what: str):
        made.append(what)
        if made == ["book"]:
            limits[0].reschedule(0)  # So that the time runs out here, however slow the machine.
            await asyncio.sleep(60)

    @workflow
    async def job(text: str, context: ToolContext) -> str:
        try:
            async with asyncio.timeout(0.5 if made else None) as limit:
                limits.append(limit)
                try:
                    await context.call(do, {"what": "book"})
                    return "booked"
                finally:
                    await context.call(do, {"what": "release"})
                    await context.wait_for("released")
        except TimeoutError:
            return "timed out"

    assert job.run(context=signal(job.run("x").context, "released")).output == "timed out"
    assert made == ["book", "release"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_stored_error_names_the_call_that_waits_for_a_person(tmp_path, is_nested):
    @tool(timeout=0.01)
    async def book():
        await asyncio.sleep(60)

    @workflow
    async def child(text: str, context: ToolContext) -> None:
        await context.call(book)

    @workflow
    async def job(text: str, context: ToolContext) -> None:
        try:
            await (context.call(child, text) if is_nested else context.call(book))
        except ToolError as error:
            raise RuntimeError("No booking.") from error

    with Conversations(job, tmp_path / "jobs.db") as store:
        (chat := store.open("a")).enqueue("x")
        store.run_due()
        [waiting] = [call for call in calls(chat.context) if call.waiting_for]
        assert chat.error.startswith(f"RuntimeError: No booking.\nApprove the call {waiting.id} ")
        chat.deny(waiting.id)
        assert "may have taken effect" in calls(chat.context)[-1].result


@pytest.mark.parametrize("kind", ["workflow", "branch", "tool"])
def test_a_pause_is_not_taken_for_the_end_of_a_race(kind):
    decided = []

    async def race(context: ToolContext) -> str:
        paid, deadline = map(asyncio.create_task, (context.wait_for("paid"), context.sleep(3600)))
        done, _ = await asyncio.wait([paid, deadline], return_when=asyncio.FIRST_COMPLETED)
        decided.append(deadline in done)
        if deadline in done:
            raise TimeoutError
        return paid.result()

    async def twice(context: ToolContext) -> list:
        return [await race(context), await race(context)]

    @workflow
    async def job(text: str, context: ToolContext) -> list:
        if kind == "tool":
            return await context.call(tool(resumable=True)(twice))
        return await twice(context) if kind == "workflow" else (await asyncio.gather(twice(context)))[0]

    result = job.run("x")
    for reference in ("R1", "R2"):
        assert result.status == "paused"
        result = job.run(context=signal(result.context, "paid", reference))
    assert result.output == ["R1", "R2"] and not any(decided)


def test_a_pause_ends_a_loop_that_collects_exceptions():
    rounds = []

    @workflow
    async def job(text: str, context: ToolContext) -> str:
        while len(rounds) < 100:
            rounds.append(text)
            [answer] = await asyncio.gather(context.wait_for("answer"), return_exceptions=True)
            if not isinstance(answer, BaseException):
                return answer
        return "gave up"

    assert job.run(context=signal(job.run("x").context, "answer", "Yes")).output == "Yes"
    assert len(rounds) == 2


def test_an_error_on_the_way_out_of_a_pause_does_not_fail_the_job():
    @workflow
    async def job(text: str, context: ToolContext) -> str:
        try:
            answer = await context.wait_for("answer")
        finally:
            shouted = answer.upper()
        return shouted

    assert job.run(context=signal(job.run("x").context, "answer", "Yes")).output == "YES"


@pytest.mark.parametrize("ends", ["in time", "late at its next step"])
def test_a_time_limit_that_runs_out_early_in_a_replay_changes_no_result(ends):
    has_timed_out, limits, runs = asyncio.Event(), {}, []

    @tool(idempotent=True)
    async def fetch(what: str) -> str:
        if what == "quick":
            limits["slow"].reschedule(0)
            await has_timed_out.wait()
            return what
        if what == "more":
            limits["quick"].reschedule(0)
        return await asyncio.sleep(60, what)

    @workflow
    async def job(text: str, context: ToolContext) -> list:
        async def one(what, seconds):
            try:
                async with asyncio.timeout(seconds if runs else None) as limits[what]:
                    got.append(await context.call(fetch, {"what": what}))
                    if ends != "in time":
                        await context.call(fetch, {"what": "more"})
            except TimeoutError:
                got.append(f"no {what}")
                has_timed_out.set()

        got = []
        await asyncio.gather(one("slow", 0.2), one("quick", 0.1))
        runs.append(got)
        await context.wait_for("go")
        return got

    expected = ["no slow", "quick"] + ["no quick"] * (ends != "in time")
    assert job.run(context=signal(job.run("x").context, "go")).output == runs[0] == expected


def test_a_job_does_not_pause_while_a_result_is_on_its_way_to_the_code():
    async def work(turns: int) -> None:
        for _ in range(turns):
            await asyncio.sleep(0)

    @workflow
    async def job(turns: int, context: ToolContext) -> None:
        other = asyncio.create_task(context.wait_for("never"))
        for _ in range(3):
            await context.call(work, {"turns": turns})
        other.cancel()

    assert [turns for turns in range(60) if job.run(turns).status != "done"] == []


@pytest.mark.parametrize("is_queued", [False, True])
def test_media_inside_a_record_stays_there_for_code_and_is_attached_for_a_model(tmp_path, is_queued):
    @dataclass
    class Claim:
        number: int
        photo: Media

    def stamp(claim: Claim) -> Claim:
        return claim

    claim, model = Claim(7, Media.from_bytes(b"picture", "image/png")), ScriptedModel("Dented", "Dented")

    @workflow
    async def assess(given: Claim, context: ToolContext) -> str:
        assert given == claim == await context.call(stamp, {"claim": given})
        return await context.call(Agent(model), given)

    for number, agent in enumerate((assess, Agent(model))):
        with Conversations(agent, tmp_path / f"{number}.db") as store:
            chat = store.open("a")
            chat.enqueue(claim) if is_queued else chat.send(claim)
            store.run_due()
            assert chat.status == "idle", chat.error
        [message] = model.requests[number].messages
        assert (message.text, message.parts[1:]) == ('{"number":7,"photo":"[attachment 1: image/png]"}', (claim.photo,))


def test_a_step_after_a_wait_gets_the_jobs_variables_as_they_were_given(tmp_path):
    @dataclass
    class Customer:
        name: str

    @dataclass
    class Login:
        token: str = field(repr=False)

    drafter = Agent(lambda request: request.instructions, instructions=Prompt("{{ who.name }} {{ fee * 2 }}"))

    @workflow
    async def remind(text: str, context: ToolContext) -> str:
        await context.wait_for("go")
        return await context.call(drafter, text)

    with Conversations(remind, tmp_path / "jobs.db") as store:
        chat = store.open("a")
        unkept = {"client": store, "login": Login("hunter2")}
        chat.send("Draft", variables={"who": Customer("Ada"), "fee": Decimal("7.50")} | unkept)
        chat.signal("go")
        assert chat.resume().output == "Ada 15.00"
        assert chat.context.state["core.variables"].keys() == {"who", "fee"}


def test_a_queued_input_keeps_its_amounts_and_dates(tmp_path):
    agent = Agent(lambda request: request.messages[-1].text, prompt=Prompt("{{ input.fee * 2 }} {{ input.day.year }}"))
    with Conversations(agent, tmp_path / "chats.db") as store:
        (chat := store.open("a")).enqueue({"fee": Decimal("1.50"), "day": date(2027, 3, 1)})
        store.run_due()
        assert chat.context.messages[-1].text == "3.00 2027"
