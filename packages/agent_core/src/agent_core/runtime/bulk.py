"""Many runs of one agent: a few at a time, read lazily, and given back in order."""

from __future__ import annotations

import asyncio
import inspect
import traceback
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import closing
from itertools import pairwise
from typing import Any, Generic, TypeVar

from .._internal.bridge import Job, current_job, iterate_sync
from .._internal.loops import require_loop
from ..errors import AgentError, ConfigurationError, OptionTypeError

T = TypeVar("T")

# One slow input holds back the results after it. Meanwhile, up to this many times the concurrency are taken on.
_AHEAD = 3
_END: Any = object()


class Bulk(Generic[T]):
    """What ``Agent.map`` does, for any async function of an input.

    Inputs are read by the caller's own thread or task, because a cursor or a file may belong to it, or block.

    Args:
        run: Gives an input's result.
        inputs: Any iterable. It is read only a little ahead of the results.
        concurrency: How many calls of ``run`` go on at once.
    """

    def __init__(self, run: Callable[[Any], Awaitable[T]], inputs: object, concurrency: int) -> None:
        if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable | AsyncIterable):
            raise OptionTypeError(f"map takes many inputs, such as a list or a generator, not {type(inputs).__name__}.")
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ConfigurationError(f"concurrency must be a whole number of 1 or more, not {concurrency!r}.")
        self._run, self._inputs, self._concurrency = run, inputs, concurrency

    def outcomes(self) -> Generator[T | AgentError, None, None]:
        """Each input's result or ``AgentError``, in order."""
        if not isinstance(self._inputs, Iterable):
            raise OptionTypeError("These inputs are async, so use amap.")
        inputs = iter(self._inputs)
        # The request for an input queues behind the outcomes, so that alone keeps the runs in step with the reader.
        with closing(iterate_sync(self._in_order(_from_caller()), runs_ahead=lambda _: True)) as items:
            for item in items:
                if isinstance(item, _InputRequest):
                    item.answer_from(inputs)
                else:
                    yield item

    def async_outcomes(self) -> AsyncGenerator[T | AgentError, None]:
        """Like ``outcomes``, for async code."""
        if isinstance(self._inputs, AsyncIterable):
            return self._in_order(aiter(self._inputs))
        return self._in_order(_as_async(self._inputs))

    async def _in_order(self, inputs: AsyncIterator[Any]) -> AsyncGenerator[T | AgentError, None]:
        require_loop()
        places = asyncio.Semaphore(self._concurrency)
        begun: deque[asyncio.Task[T | AgentError]] = deque()
        ending: Exception | None = None
        try:
            while ending is None or begun:
                has_room = ending is None and len(begun) < _AHEAD * self._concurrency
                if not has_room or (begun and begun[0].done()):
                    await asyncio.wait([begun[0]])
                    yield begun.popleft().result()
                    continue
                try:
                    begun.append(asyncio.create_task(self._outcome(await anext(inputs), places)))
                except Exception as error:
                    if _is_from_signal_handler(error):
                        raise
                    ending = error
        finally:
            for task in begun:
                task.cancel()
            await asyncio.gather(*begun, return_exceptions=True)
        if not isinstance(ending, StopAsyncIteration):
            raise ending  # Only now, so that the runs which were paid for are not lost with it.

    async def _outcome(self, input: Any, places: asyncio.Semaphore) -> T | AgentError:
        async with places:
            try:
                return await self._run(input)
            except AgentError as error:
                return error


class _InputRequest:
    """Made on the background loop, and answered in the thread that called ``map``."""

    def __init__(self, job: Job[Any]) -> None:
        self._job = job
        self.answered = asyncio.Event()
        self.input: Any = _END
        self.error: Exception | None = None

    def answer_from(self, inputs: Iterator[Any]) -> None:
        try:
            self.input = next(inputs, _END)
        except Exception as error:
            self.error = error
        self._job.call_soon(self.answered.set)


async def _from_caller() -> AsyncGenerator[Any, None]:
    job = current_job()
    assert job is not None
    while True:
        request = _InputRequest(job)
        job.messages.put(request)
        await request.answered.wait()
        if request.error is not None:
            raise request.error
        if request.input is _END:
            return
        yield request.input


async def _as_async(items: Iterable[T]) -> AsyncGenerator[T, None]:
    for item in items:
        yield item


def _is_from_signal_handler(error: Exception) -> bool:
    """Such an error means "stop now". A handler is known by being given the frame that it interrupted."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for interrupted, frame in pairwise(frames):
        names, rest, _, values = inspect.getargvalues(frame)
        arguments = [*map(values.get, names), *values.get(rest or "", ())]
        if any(argument is interrupted for argument in arguments):
            return True
    return False
