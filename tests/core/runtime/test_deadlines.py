"""A deadline ends a block as asyncio's own timeout does."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from agent_core.extend import Deadline


@asynccontextmanager
async def deadline(seconds):
    with Deadline(seconds):
        yield


async def forever():
    await asyncio.Event().wait()


async def in_time(limit):
    async with limit(0.01):
        pass
    await asyncio.sleep(0.03)


async def late(limit):
    async with limit(0.01):
        await forever()


async def short_after_long(limit):
    async with limit(1000), limit(None), limit(0.01):
        await forever()


async def long_after_short(limit):
    async with limit(0.001):
        pass
    async with limit(0.03):
        await forever()


async def outer_first(limit):
    async with limit(0.01):
        with suppress(TimeoutError):
            async with limit(1000):
                await forever()


async def swallowed(limit):
    async with limit(0.01):
        with suppress(asyncio.CancelledError):
            await forever()


async def also_cancelled(limit):
    async with limit(0.01):
        try:
            await forever()
        finally:
            asyncio.current_task().cancel()


@pytest.mark.parametrize(
    "case", [in_time, late, short_after_long, long_after_short, outer_first, swallowed, also_cancelled]
)
def test_it_ends_as_asyncios_timeout_does(case):
    async def ending(limit):
        task = asyncio.create_task(case(limit))
        (outcome,) = await asyncio.gather(task, return_exceptions=True)
        return type(outcome), task.cancelling()

    assert asyncio.run(ending(deadline)) == asyncio.run(ending(asyncio.timeout))
