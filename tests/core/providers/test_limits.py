import asyncio
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

import pytest

from agent_core import Agent, ConfigurationError, ContextOverflowError, Model, ProviderError, TextDelta
from tests.support.limits import bucket, limited, windows
from tests.support.server import error


def test_a_burst_against_a_limit_loses_nothing(server):
    server.default = limited(bucket(100, 10), lambda _: "Hi")
    agent = Agent(server.model(retry_delay=0.05, max_retries=1))

    async def burst():
        return await asyncio.gather(*(agent.arun("Go") for _ in range(120)))

    assert [result.text for result in asyncio.run(burst())] == ["Hi"] * 120
    assert len(server.requests) < 300


def test_a_provider_that_takes_nothing_fails_the_whole_queue(server):
    server.default = error(429)
    agent = Agent(server.model(retry_delay=0.01))
    assert [type(outcome) for outcome in agent.map(["Go"] * 30)] == [ProviderError] * 30


def test_a_burst_of_slow_requests_is_not_lost_before_the_first_is_answered(server):
    server.default = limited(windows(5, 0.6), lambda _: time.sleep(0.5) or "Hi")
    outcomes = Agent(server.model(retry_delay=0.01, max_retries=1)).map(["Go"] * 9)
    assert [outcome.text for outcome in outcomes] == ["Hi"] * 9


def test_a_pause_that_is_longer_than_the_timeout_loses_nothing(server):
    server.default = limited(windows(6, 2), lambda _: "Hi", retry_after=True)
    outcomes = Agent(server.model(timeout=0.5, max_retries=1)).map(["Go"] * 10, concurrency=4)
    assert [outcome.text for outcome in outcomes] == ["Hi"] * 10


def test_a_queue_that_moves_may_be_longer_than_the_timeout():
    async def reply(request):
        for _ in range(30 if request.messages[-1].text == "Long" else 1):
            await asyncio.sleep(0.05)
            yield "Hi"

    outcomes = Agent(Model(reply, max_concurrent=1, timeout=0.2)).map(["Long", *["Go"] * 5])
    assert [outcome.status for outcome in outcomes] == ["done"] * 6


def test_a_loop_that_was_blocked_does_not_fail_its_queue():
    async def reply(request):
        if request.messages[-1].text == "Block":
            await asyncio.sleep(0.01)
            time.sleep(1.2)
            await asyncio.sleep(0.01)
        return "Hi"

    outcomes = Agent(Model(reply, max_concurrent=1, timeout=0.1)).map(["Block", "Go"])
    assert [outcome.text for outcome in outcomes] == ["Hi"] * 2


@pytest.mark.parametrize("limit", [{"max_concurrent": 1}, {"per_minute": 1}])
def test_a_queue_that_stands_still_times_out(limit):
    async def main():
        agent = Agent(Model(lambda request: asyncio.sleep(60), timeout=0.01, **limit))
        first, *others = (asyncio.create_task(agent.arun("Go")) for _ in range(4))
        for other in others:
            with pytest.raises(ProviderError, match=f"waiting for its turn under {next(iter(limit))}"):
                await other
        first.cancel()

    asyncio.run(main())


def test_a_run_in_the_body_of_a_stream_gets_a_place(server):
    server.default = "Hi"
    agent = Agent(server.model(max_concurrent=1, timeout=5))

    async def main():
        return [(await agent.arun("Again")).text async for event in agent.astream("Go") if isinstance(event, TextDelta)]

    assert set(asyncio.run(main())) == {"Hi"}


@pytest.fixture
def occupied():
    """An agent whose only place is taken by another thread, until the event is set."""
    began, may_end = threading.Event(), threading.Event()

    def reply(request):
        if request.messages[-1].text == "Hold":
            began.set()
            may_end.wait(20)
        return "Hi"

    agent = Agent(Model(reply, max_concurrent=1, timeout=5))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(agent.run, "Hold")
        began.wait(20)
        yield agent, may_end
        may_end.set()


def test_a_waiter_on_an_idle_loop_holds_up_nobody(occupied):
    agent, may_end = occupied
    with asyncio.Runner() as idle:
        queued = idle.get_loop().create_task(agent.arun("Go"))
        idle.run(asyncio.sleep(0.05))
        may_end.set()
        assert agent.run("Go").text == "Hi"
        assert idle.get_loop().run_until_complete(queued).text == "Hi"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_requests(occupied):
    child = multiprocessing.get_context("fork").Process(target=occupied[0].run, args=("Go",))
    child.start()
    child.join(20)
    assert child.exitcode == 0


def test_a_busy_loop_leaves_turns_to_the_others():
    agent, is_over = Agent(Model(lambda request: time.sleep(0.01) or "Hi", max_concurrent=1)), threading.Event()

    async def busy():
        async for _ in agent.amap(iter(lambda: None if is_over.is_set() else "Go", None), concurrency=4):
            pass

    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, busy())
        texts = [agent.run("Go").text for _ in range(5)]
        is_over.set()
    assert texts == ["Hi"] * 5


def test_a_request_that_no_minute_has_room_for_fails_alone_and_at_once(server):
    too_large = error(429, "Request too large for m on tokens per min (TPM): Limit 3000, Requested 9000.")
    server.default = lambda request: too_large if b"Novel" in request.raw else "Hi"
    outcomes = list(Agent(server.model()).map(["Go", "Novel", *["Go"] * 20]))
    assert isinstance(outcomes.pop(1), ContextOverflowError)
    assert [outcome.text for outcome in outcomes] == ["Hi"] * 21 and len(server.requests) == 22


def test_a_rate_limit_that_advises_a_shorter_prompt_is_waited_out(server):
    server.script(error(429, "This would exceed your rate limit. Reduce the length of the prompt, or wait."), "Hi")
    assert Agent(server.model(retry_delay=0.01)).run("Go").text == "Hi"


def test_max_concurrent_holds_across_threads_and_loops():
    running, most = 0, 0

    async def reply(request):
        nonlocal running, most
        running += 1
        most = max(most, running)
        await asyncio.sleep(0.01)
        running -= 1
        return "Hi"

    agent = Agent(Model(reply, max_concurrent=3))

    async def some():
        return [result.text async for result in agent.amap(["Go"] * 10)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: asyncio.run(some()), range(3))) == [["Hi"] * 10] * 3
    assert most == 3


def test_per_minute_spaces_the_requests():
    agent = Agent(Model(lambda request: "Hi", per_minute=1200))
    starts = [result.message.timing.started_at for result in agent.map(["Go"] * 8)]
    assert starts[-1] - starts[0] > 7 * 0.05 - 0.04 and all(a < b for a, b in pairwise(starts))


def test_a_run_that_is_cancelled_gives_up_its_place():
    async def main():
        release = asyncio.Event()

        async def reply(request):
            await release.wait()
            return "Hi"

        agent = Agent(Model(reply, max_concurrent=1))
        first, second, third = (asyncio.create_task(agent.arun("Go")) for _ in range(3))
        await asyncio.sleep(0.01)
        second.cancel()
        first.cancel()
        release.set()
        return (await third).text

    assert asyncio.run(main()) == "Hi"


@pytest.mark.parametrize("options", [{"max_concurrent": 0}, {"per_minute": -1}, {"per_minute": "fast"}])
def test_a_limit_must_be_positive(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        Model("openai:m", **options)


def test_a_call_that_never_left_the_queue_is_dated_when_it_was_made(server):
    class Keeper(list):
        conversation_id = owner = ""

        def __bool__(self):
            return True

        def note_call(self, run, call):
            self.append(call.timing)

    agent, keeper, began = Agent(server.script("Hi").model(per_minute=1, timeout=0.2)), Keeper(), time.time()
    with suppress(ProviderError):  # On a busy machine it times out, and has used the minute's place all the same.
        agent.run("First")
    with pytest.raises(ProviderError, match="waiting for its turn"):
        agent.run("Second", keeper=keeper)
    assert keeper[0].started_at >= began
