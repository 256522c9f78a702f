"""``Agent.map``: many runs of one agent, a few at a time.

Outcomes come in the order of the inputs. Inputs are read only a little ahead, so memory stays flat, and an error in
the inputs is raised only after the outcomes that were paid for.
"""

from __future__ import annotations

import asyncio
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
from contextlib import aclosing, closing
from typing import Any, Generic, TypeVar

from .._internal.bridge import Job, current_job, is_from_signal_handler, iterate_sync
from .._internal.loops import require_loop
from ..errors import AgentError, ConfigurationError, OptionTypeError

T = TypeVar("T")

# One slow input holds back the results after it. Meanwhile, up to this many times the concurrency are taken on.
_AHEAD = 3
_END: Any = object()


class Bulk(Generic[T]):
    """What ``Agent.map`` does, for any async function of an input.

    Inputs are read by the caller's own thread, because a cursor or a file may belong to it, or block.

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
        with closing(iterate_sync(self._asking_the_caller(), runs_ahead=lambda _: True)) as items:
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

    async def _asking_the_caller(self) -> AsyncGenerator[T | AgentError, None]:
        job = current_job()
        assert job is not None
        async with aclosing(self._in_order(_from_caller(job))) as outcomes:
            async for outcome in outcomes:
                yield outcome

    async def _in_order(self, inputs: AsyncIterator[Any]) -> AsyncGenerator[T | AgentError, None]:
        require_loop()
        places, room = asyncio.Semaphore(self._concurrency), asyncio.Semaphore(_AHEAD * self._concurrency)
        begun: deque[asyncio.Task[T | AgentError]] = deque()
        something_ended = asyncio.Event()

        async def begin_runs() -> BaseException:
            """In a task of its own, so that a source which waits holds back no result. Gives what ended the inputs."""
            try:
                while True:
                    await room.acquire()
                    begun.append(asyncio.create_task(self._outcome(await anext(inputs), places)))
                    begun[-1].add_done_callback(lambda _: something_ended.set())
            except BaseException as ending:
                return ending
            finally:
                something_ended.set()

        reader = asyncio.create_task(begin_runs())
        try:
            while not reader.done() or (begun and not _means_stop_now(reader.result())):
                if begun and begun[0].done():
                    yield begun.popleft().result()
                    room.release()
                else:
                    something_ended.clear()
                    await something_ended.wait()
        finally:
            for task in (reader, *begun):
                task.cancel()
            await asyncio.gather(reader, *begun, return_exceptions=True)
        if not isinstance(reader.result(), StopAsyncIteration):
            raise reader.result()  # Only now, so that the runs which were paid for are not lost with it.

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


async def _from_caller(job: Job[Any]) -> AsyncGenerator[Any, None]:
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


def _means_stop_now(error: BaseException) -> bool:
    """As Ctrl-C does, or an error from a signal handler."""
    return not isinstance(error, Exception) or is_from_signal_handler(error)
