"""Code that is paused, saved and crashed at any point ends as an uninterrupted run does."""

import asyncio
from collections import Counter
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from agent_core import Context
from agent_tools import ToolError, approve, calls, code_mode, deny, tool
from tests.tools.runtime.nested import Saves, Shop, playing, reloaded, waiting
from tests.tools.sources.support import ask

# Each call's argument depends on all that any branch has seen so far, and on the order in which it was seen.
PRELUDE = """
import asyncio
seen = []
async def branch(*steps):
    for function, n in steps:
        try:
            seen.append(await function(n, sum(i * x for i, x in enumerate(seen)) % 97))
        except Exception:
            seen.append(-n)
        print(n, end=" ")
"""
BRANCHES = st.lists(st.lists(st.sampled_from(["look", "pay", "pay"]), min_size=1, max_size=2), min_size=1, max_size=3)


def program(stages):
    numbers, lines = count(1), [PRELUDE]
    for stage in stages:
        branches = (", ".join(f"({name}, {next(numbers)})" for name in branch) for branch in stage)
        lines.append(f"await asyncio.gather({', '.join(f'branch({steps})' for steps in branches)})")
    return "\n".join([*lines, "seen"])


def is_refused(n):
    return n % 4 == 0


class Desk:
    def __init__(self, code, *, asks):
        self.ran = Counter()

        async def act(n: int, total: int) -> int:
            self.ran[n] += 1
            for _ in range(self.ran.total() * 3 % 5 if asks else 0):  # Calls end in another order each time.
                await asyncio.sleep(0)
            if is_refused(n):
                raise ToolError("No.")
            return n + total

        # One that a crash catches running is run again. Otherwise the code would be told that it was interrupted.
        tools = [tool(act, name="look", idempotent=True), tool(act, name="pay", idempotent=True, needs_approval=asks)]
        self.saves = Saves(self)
        self.agent = playing(ask("run_code", code=code), tools=[code_mode(tools)], hooks=[self.saves])


def made(context):
    return [(call.id, call.name, call.arguments, call.status == "ok") for call in calls(context)]


class Interrupted(RuleBasedStateMachine):
    desk = None

    @initialize(stages=st.lists(BRANCHES, min_size=1, max_size=2))
    def begin(self, stages):
        self.expected = Desk(program(stages), asks=False).agent.run("Go")
        assert calls(self.expected.context)[0].status == "ok"
        self.desk = Desk(program(stages), asks=True)
        self.go_on(Context(), "Go")

    def go_on(self, context, text=None):
        finished = {call.arguments["n"] for call in calls(context)[1:] if call.status != "pending"}
        before = self.desk.ran.copy()
        self.desk.saves.points.clear()
        self.result = self.desk.agent.run(text, context=reloaded(context))
        again = self.desk.ran - before
        assert not finished & again.keys() and set(again.values()) <= {1}

    def decided(self, chosen):
        context = self.result.context
        for call in chosen:
            context = (deny if is_refused(call.arguments["n"]) else approve)(context, call.id)
        return context

    @precondition(lambda self: waiting(self.result.context))
    @rule(data=st.data())
    def decide_some(self, data):
        self.go_on(self.decided(call for call in waiting(self.result.context) if data.draw(st.booleans())))

    @rule(at=st.integers(0, 50))
    def crash(self, at):
        points = self.desk.saves.points
        self.go_on(points[at % len(points)][0] if points else self.result.context)

    def teardown(self):
        if self.desk:
            while self.result.status == "paused":
                self.go_on(self.decided(waiting(self.result.context)))
            assert self.result.text == self.expected.text
            assert made(self.result.context) == made(self.expected.context)


def test_interrupted_code_ends_as_uninterrupted_code_does():
    run_state_machine_as_test(
        Interrupted, settings=settings(max_examples=settings.default.max_examples // 10, stateful_step_count=5)
    )


def test_after_a_crash_at_each_checkpoint_nothing_runs_twice():
    code = """
import asyncio
async def settle(order):
    try:
        return [await look(order), await refund(order)]
    except RuntimeError as error:
        return str(error)
await asyncio.gather(settle(1), settle(2))
"""

    def finish(shop, context, text=None):
        saves = Saves(shop)
        agent = playing(ask("run_code", code=code), tools=[code_mode(shop.tools)], hooks=[saves])
        result = agent.run(text, context=context)
        while held := waiting(result.context):
            result = agent.run(context=approve(reloaded(result.context), held[0].id))
        return result, saves.points

    whole, points = finish(Shop(), Context(), "Go")
    endings = Counter()
    for (context, _), (_, ran) in zip(points, [*points[1:], points[-1]], strict=True):
        shop = Shop()
        shop.ran += ran  # The effects up to the next checkpoint have happened.
        result, _ = finish(shop, reloaded(context))
        was_running = any(call.status == "interrupted" for call in calls(result.context))
        assert set(shop.ran.values()) == {1}
        assert "outcome is unknown" in result.text if was_running else result.text == whole.text
        endings[was_running] += 1
    assert endings[True] >= 4 and endings[False] >= 4
