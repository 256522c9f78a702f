"""A state machine: a generated workflow, killed at any point and signalled at any time, ends as an undisturbed one.

A kill is simulated here, so that hundreds are quick: from some point on, a store writes nothing and its steps have no
effect. test_workers.py kills real processes.
"""

import asyncio
import itertools
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from agent_core import Agent, Context, Hook
from agent_tools import Conversations, ToolContext, ToolError, calls, signal, tool, workflow

plans = st.recursive(
    st.sampled_from(["tool", "agent", "sleep", "signal", "race", "waiting child", "running child", "failed branch"]),
    lambda inner: st.tuples(st.sampled_from(["sequence", "gather"]), st.lists(inner, min_size=2, max_size=3)).map(list),
    max_leaves=7,
)


class KilledError(Exception):
    pass


class Machine:
    """Where the workflow runs. It dies after ``life`` moments: each is just before or after a commit or an effect."""

    def __init__(self, url, agent=None):
        self.life, self.keys, self.repeated, self.chat = None, defaultdict(set), [], None
        self.store = Conversations(agent or self._workflow(), url)
        database = self.store._store.database
        database.writing, database.claiming = map(self._mortal, (database.writing, database.claiming))

    def _mortal(self, transaction):
        @contextmanager
        def mortal():
            self._moment()
            with transaction() as connection:
                yield connection
            self._moment()

        return mortal

    def _moment(self):
        if self.life is not None:
            self.life -= 1
            if self.life < 0:
                raise KilledError

    def _effect(self, label, key):
        self._moment()
        self.keys[label].add(key)
        if self.chat and f"did {label}." in self.chat.export():
            self.repeated.append(label)
        self._moment()
        return f"did {label}."

    def _workflow(self):
        agent = Agent(lambda request: self._effect(request.messages[-1].text, None))

        @tool(idempotent=True)
        async def act(label: str, context: ToolContext) -> str:
            return self._effect(label, context.idempotency_key)

        @tool(idempotent=True)
        async def fail() -> None:
            raise ToolError("Down.")

        @tool(idempotent=True)
        async def until_done(label: str, does: str = "") -> None:
            if does:
                self._effect(does, None)
            while label not in self.keys:
                if self.life is not None and self.life < 0:
                    raise KilledError
                await asyncio.sleep(0.002)

        async def wait_and_clean_up(label, context, work=None):
            try:
                if work:
                    await work
                await context.wait_for("never")
            finally:
                await context.call(act, {"label": f"{label} first"})
                if label.endswith(("0", "1 outer")):
                    await context.sleep(60)
                await context.call(act, {"label": f"{label} second"})

        @workflow
        async def child(label: str, is_busy: bool, context: ToolContext) -> None:
            began = f"{label} began"
            work = context.call(until_done, {"label": "never" if is_busy else began, "does": began})
            await wait_and_clean_up(label, context, work)

        @workflow
        async def middle(label: str, is_busy: bool, context: ToolContext) -> None:
            await wait_and_clean_up(
                f"{label} outer", context, context.call(child, {"label": label, "is_busy": is_busy})
            )

        @tool(resumable=True)
        async def branches(label: str, context: ToolContext) -> None:
            await asyncio.gather(wait_and_clean_up(label, context), context.call(fail))

        @workflow
        async def job(plan: dict, context: ToolContext) -> list:
            async def do(plan, label):
                match plan:
                    case "tool":
                        return await context.call(act, {"label": label})
                    case "agent":
                        return await context.call(agent, label)
                    case "sleep":
                        return await context.sleep(3600)
                    case "signal":
                        return await context.wait_for(label)
                    case "race":
                        steps = context.wait_for("never"), context.call(act, {"label": label})
                        loser, winner = map(asyncio.create_task, steps)
                        await asyncio.wait([loser, winner], return_when=asyncio.FIRST_COMPLETED)
                        loser.cancel()
                        return await winner
                    case "waiting child" | "running child":
                        is_busy = plan == "running child"
                        loser = asyncio.create_task(context.call(middle, {"label": label, "is_busy": is_busy}))
                        await context.call(until_done, {"label": f"{label} began"})
                        if not is_busy:
                            await context.sleep(3600)
                        loser.cancel()
                        return await context.call(act, {"label": label})
                    case "failed branch":
                        with suppress(ToolError):
                            await context.call(branches, {"label": label})
                        return None
                    case ["gather", parts]:
                        return await asyncio.gather(*(do(part, f"{label}{n}") for n, part in enumerate(parts)))
                return [await do(part, f"{label}{n}") for n, part in enumerate(plan[1])]

            return [await do(plan["of"], "s")]

        return job


def signals_of(plan, label="s"):
    if isinstance(plan, str):
        return [label] if plan == "signal" else []
    return [name for n, part in enumerate(plan[1]) for name in signals_of(part, f"{label}{n}")]


class Job(RuleBasedStateMachine):
    def __init__(self, machine, outside, wait_an_hour):
        super().__init__()
        self.machine, self.wait_an_hour, self.chat = machine, wait_an_hour, outside.create()
        self.names = None

    @initialize(plan=plans)
    def begin(self, plan):
        machine, context = self.machine, Context()
        machine.chat, self.names = None, signals_of(plan)
        machine.keys.clear()
        for name in self.names:
            context = signal(context, name, f"got {name}")
        result = machine.store.agent.run({"of": plan}, context=context)
        while result.status == "paused":
            self.wait_an_hour()
            result = machine.store.agent.run(context=result.context)
        self.output, self.effects = result.output, set(machine.keys)
        machine.keys.clear()
        machine.chat = self.chat
        self.chat.enqueue({"of": plan})

    @rule(life=st.integers(0, 24))
    def work_until_killed(self, life):
        self.machine.life = life
        with suppress(KilledError):
            self.machine.store.run_due(max_attempts=100)
        self.machine.life = None

    @rule(which=st.integers(0, 6))
    def send_signal(self, which):
        for name in itertools.islice(itertools.cycle(self.names), which, which + 1):
            self.chat.signal(name, f"got {name}", key="once")

    @rule()
    def let_time_pass(self):
        self.wait_an_hour()

    def teardown(self):
        if self.names is None:
            return
        for which in range(len(self.names)):
            self.send_signal(which)
        for _ in range(24):
            self.machine.store.run_due(max_attempts=100)
            self.wait_an_hour()
        context = self.chat.context
        assert self.chat.status == "idle", self.chat.error
        assert [call.result for call in calls(context) if not call.parent] == [self.output]
        assert {label: len(keys) for label, keys in self.machine.keys.items()} == dict.fromkeys(self.effects, 1)
        assert (self.machine.repeated, [name for name in context.state if ".inbox.signal." in name]) == ([], [])


def test_a_workflow_that_is_killed_and_signalled_at_any_time_ends_as_an_undisturbed_one(url, monkeypatch):
    now, hours, machine = time.time, [], Machine(url)
    monkeypatch.setattr(time, "time", lambda: now() + 3600 * len(hours))
    examples = 20 if settings.default.derandomize else settings.default.max_examples
    with machine.store, Conversations(machine.store.agent, url) as outside:
        run_state_machine_as_test(
            lambda: Job(machine, outside, lambda: hours.append(1)),
            settings=settings(max_examples=examples, stateful_step_count=10, phases=[Phase.generate]),
        )


def test_a_turn_that_kills_each_worker_has_failed_after_a_few_attempts(url):
    machine = Machine(url)
    with machine.store as store:
        chat = store.open("job")
        chat.enqueue({"of": "tool"})
        for life in (9, 4, 4):  # The first dies inside the step, and the others when they have claimed the turn.
            machine.life = life
            with suppress(KilledError):
                store.run_due(max_attempts=2)
        machine.life = None
        assert (store.run_due(max_attempts=2), chat.status) == (0, "failed")
        assert "lost its process 3 times" in chat.error
        assert chat.resume().output == ["did s."]


def test_a_message_that_kills_each_worker_before_it_is_stored_has_failed_after_a_few_attempts(url):
    class Deadly(Hook):
        def check_input(self, run, message):
            checked.append(message.text)
            machine.life = 0

    checked, machine = [], Machine(url, Agent(str, hooks=[Deadly()]))
    with machine.store as store:
        chat = store.open("chat")
        chat.enqueue("Hello")
        for _ in range(5):
            with suppress(KilledError):
                store.run_due(max_attempts=2)
            machine.life = None
        assert (len(checked), chat.status, len(chat.queued)) == (3, "failed", 1)


@pytest.mark.parametrize("life", range(24))
def test_each_answer_reaches_after_run_in_order_wherever_the_worker_is_killed(url, life):
    class Post(Hook):
        def after_run(self, run, result):
            machine._moment()
            posted.append(result.text)
            machine._moment()

    posted, machine = [], Machine(url, Agent(lambda request: f"Re: {request.messages[-1].text}", hooks=[Post()]))
    with machine.store as store:
        chat = store.open("chat")
        chat.enqueue("1")
        chat.enqueue("2")
        machine.life = life
        with suppress(KilledError):
            store.run_due()
        machine.life = None
        store.run_due()
        assert list(dict.fromkeys(posted)) == ["Re: 1", "Re: 2"] and len(posted) <= 3
        assert (chat.status, len(chat.context.messages), store.run_due()) == ("idle", 4, 0)
        assert chat.send("3").context == chat.context


def test_a_worker_that_comes_second_does_not_retry_what_failed_for_the_first(url):
    class Broken(Hook):
        def check_input(self, run, message):
            checked.append(message.text)
            raise OSError

    def let_the_other_be_first(chat):
        if not checked:
            first.run_due()
        return {}

    checked, agent = [], Agent(str, hooks=[Broken()])
    with Conversations(agent, url) as first, Conversations(agent, url) as second:
        first.open("chat").enqueue("Hello")
        second.run_due(turn_options=let_the_other_be_first)
        assert checked == ["Hello"]


def test_a_long_job_does_not_take_its_own_saves_for_news(url, monkeypatch):
    async def step(number: int) -> None:
        await asyncio.sleep(0.01)

    @workflow
    async def job(count: int, context: ToolContext) -> None:
        for number in range(count):
            standing = await asyncio.to_thread(inner.standing, ref)
            await context.call(step, {"number": number})
            for listener in listeners:
                listener(standing)  # As from a look that a later save has overtaken.

    with Conversations(job, url) as store:
        chat, listeners, loads = store.open("job"), [], []
        inner, ref = store._store, chat._ref
        monkeypatch.setattr(inner.watcher, "subscribe", lambda _, heed: listeners.append(heed) or listeners.clear)
        monkeypatch.setattr(inner, "load", lambda ref, load=inner.load: loads.append(ref) or load(ref))
        assert (chat.send(5).status, loads) == ("done", [])
