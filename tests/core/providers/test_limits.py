import asyncio
import heapq
import math
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from agent_core import Agent, ConfigurationError, ContextOverflowError, Model, ProviderError
from agent_core.providers.pace import Pace
from agent_core.providers.throttle import Patience, Throttle
from tests.support.limits import bucket, limited, windows
from tests.support.server import error


@pytest.mark.parametrize("hint", [lambda wait: wait, math.ceil], ids=["exact", "whole seconds"])
@pytest.mark.parametrize(
    ("make", "arguments", "rate"),
    [(bucket, (50, 50), 50), (bucket, (2, 10), 2), (windows, (50, 1), 50), (windows, (300, 60), 5)],
)
def test_the_learnt_pace_stays_near_what_the_provider_allows(make, arguments, rate, hint):
    provider, pace, now, left, refusals, on_the_way = make(*arguments), Pace(None), 0.0, 2000, 0, []
    while left or on_the_way:
        start = now + max(pace.wait(now), 0.001) if left else math.inf
        if on_the_way and on_the_way[0][0] <= start:
            now, round, wait = heapq.heappop(on_the_way)
            pace.refuse(round, now, hint(wait))
            left, refusals = left + 1, refusals + 1
        else:
            now, left = start, left - 1
            pace.start(now)
            if wait := provider(now):
                heapq.heappush(on_the_way, (now + 0.02, pace.round, wait))
    assert 2000 / now > 0.75 * rate and refusals < 200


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


def test_a_slow_request_keeps_the_queue_waiting_only_until_it_is_refused_too():
    throttle = Throttle(None, None, Patience(pauses=1, first_pause=0.001, seconds=120))

    async def refusals():
        slow, requeued = await throttle.enter(), []
        for _ in range(3):
            round = await throttle.enter()
            requeued.append(throttle.requeues(round, None))
            throttle.leave(round, answered=False)
        return requeued, throttle.requeues(slow, None)

    assert asyncio.run(refusals()) == ([True] * 3, False)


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
