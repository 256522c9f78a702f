import asyncio
import signal
import threading
from contextlib import aclosing
from itertools import count, islice

import pytest

from agent_core import Agent, ConfigurationError, PromptError, ProviderError


async def echo(request):
    text = request.messages[-1].text
    await asyncio.sleep(len(text) % 3 * 0.002)
    if text == "fail":
        raise ProviderError("No")
    return text


def shown(outcome):
    return getattr(outcome, "text", type(outcome))


def test_each_input_gives_its_result_or_error_in_order():
    inputs, expected = ["aa", "fail", "a", "", "aaa"], ["aa", ProviderError, "a", PromptError, "aaa"]

    async def arriving():
        for text in inputs:
            yield text

    async def main(source):
        return [shown(outcome) async for outcome in Agent(echo).amap(source, concurrency=2)]

    assert list(map(shown, Agent(echo).map(inputs))) == expected
    assert asyncio.run(main(inputs)) == asyncio.run(main(arriving())) == expected


def test_inputs_are_read_lazily_in_the_callers_thread():
    readers = []

    def endless():
        for number in count():
            readers.append(threading.current_thread())
            yield str(number)

    assert [outcome.text for outcome in islice(Agent(echo).map(endless(), concurrency=4), 20)][-1] == "19"
    assert len(readers) <= 20 + 12 and set(readers) == {threading.current_thread()}


def test_an_async_source_may_wait_for_the_results_so_far():
    async def crawl():
        links, readers, seen = asyncio.Queue(), set(), []

        async def pages():
            yield "a"
            while link := await links.get():
                readers.add(asyncio.current_task())
                yield link

        async with asyncio.timeout(30):
            async for outcome in Agent(echo).amap(pages()):
                seen.append(outcome.text)
                links.put_nowait(outcome.text + "a" if len(seen) < 3 else None)
        return seen, len(readers)

    assert asyncio.run(crawl()) == (["a", "aa", "aaa"], 1)


def test_leaving_the_loop_ends_the_wait_for_an_idle_source():
    async def leave():
        async def idle():
            yield "a"
            await asyncio.Event().wait()

        async with aclosing(Agent(echo).amap(idle())) as outcomes:
            assert (await anext(outcomes)).text == "a"
        return len(asyncio.all_tasks())

    assert asyncio.run(leave()) == 1


def test_no_more_run_at_once_than_was_asked():
    running, most = 0, 0

    async def reply(request):
        nonlocal running, most
        running += 1
        most = max(most, running)
        await asyncio.sleep(0.05)
        running -= 1
        return "Hi"

    assert len(list(Agent(reply).map(["Go"] * 9, concurrency=3))) == 9 and most == 3


def test_ctrl_c_has_stopped_every_run_when_it_arrives():
    running = set()

    async def reply(request):
        running.add(request.messages[-1].text)
        if len(running) == 3:
            signal.raise_signal(signal.SIGINT)
        try:
            await asyncio.Event().wait()
        finally:
            running.remove(request.messages[-1].text)

    with pytest.raises(KeyboardInterrupt):
        list(Agent(reply).map(map(str, count()), concurrency=3))
    assert running == set()


def test_an_error_in_the_inputs_comes_after_the_results_before_it():
    def damaged():
        yield from "ab"
        raise OSError("disk")

    outcomes = Agent(echo).map(damaged())
    assert [next(outcomes).text, next(outcomes).text] == ["a", "b"]
    with pytest.raises(OSError, match="disk"):
        next(outcomes)


def time_is_up(number, frame):
    raise TimeoutError("up")


@pytest.mark.parametrize("handler", [time_is_up, lambda *_: time_is_up(0, None)])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_signal_while_an_input_is_read_does_not_wait_for_the_runs(handler, is_async):
    async def never(request):
        await asyncio.Event().wait()

    def interrupted():
        yield from "abc"
        signal.raise_signal(signal.SIGTERM)

    async def main():
        return [outcome async for outcome in Agent(never).amap(interrupted())]

    before = signal.signal(signal.SIGTERM, handler)
    try:
        with pytest.raises(TimeoutError, match="up"):
            asyncio.run(main()) if is_async else list(Agent(never).map(interrupted()))
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize(
    ("inputs", "options", "words"),
    [("one text", {}, "many inputs"), (["a"], {"concurrency": 0}, "concurrency"), (["a"], {"dep": 1}, "dep")],
)
def test_a_wrong_call_is_refused_at_once(inputs, options, words):
    with pytest.raises(ConfigurationError, match=words):
        Agent(echo).map(inputs, **options)
