"""Many runs of one agent: a few at a time, read lazily, and given back in order."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Mapping
from contextlib import aclosing, closing
from typing import Any, Generic, TypeVar

from .._internal.bridge import iterate_sync
from .._internal.loops import require_loop
from ..errors import AgentError, ConfigurationError, OptionTypeError

T = TypeVar("T")

# One slow input holds back the results after it. Meanwhile, up to this many times the concurrency are taken on.
_AHEAD = 3
_END: Any = object()


class Bulk(Generic[T]):
    """Inputs are read by the caller's own thread or task, because a cursor or a file may belong to it, or block."""

    def __init__(self, run: Callable[[Any], Awaitable[T]], inputs: object, concurrency: int) -> None:
        if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable | AsyncIterable):
            raise OptionTypeError(f"map takes many inputs, such as a list or a generator, not {type(inputs).__name__}.")
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ConfigurationError(f"concurrency must be a whole number of 1 or more, not {concurrency!r}.")
        self._run, self._inputs, self._concurrency = run, inputs, concurrency
        self._next_input: Any = _END
        self._input_error: Exception | None = None

    def outcomes(self) -> Generator[T | AgentError, None, None]:
        if not isinstance(self._inputs, Iterable):
            raise OptionTypeError("These inputs are async, so use amap.")
        inputs = iter(self._inputs)
        with closing(iterate_sync(self._steps(), lambda _: False)) as steps:
            for outcome in steps:
                if outcome is not None:
                    yield outcome
                    continue
                try:
                    self._next_input = next(inputs, _END)
                except Exception as error:
                    self._next_input, self._input_error = _END, error

    async def async_outcomes(self) -> AsyncGenerator[T | AgentError, None]:
        require_loop()
        inputs = aiter(self._inputs if isinstance(self._inputs, AsyncIterable) else _as_async(self._inputs))
        async with aclosing(self._steps()) as steps:
            async for outcome in steps:
                if outcome is not None:
                    yield outcome
                    continue
                try:
                    self._next_input = await anext(inputs, _END)
                except Exception as error:
                    self._next_input, self._input_error = _END, error

    async def _steps(self) -> AsyncGenerator[T | AgentError | None, None]:
        """Yields each outcome in order, and None to ask for the next input."""
        places = asyncio.Semaphore(self._concurrency)
        begun: deque[asyncio.Task[T | AgentError]] = deque()
        has_inputs = True
        try:
            while has_inputs or begun:
                has_room = has_inputs and len(begun) < _AHEAD * self._concurrency
                if has_room and not (begun and begun[0].done()):
                    yield None
                    has_inputs = self._next_input is not _END
                    if has_inputs:
                        begun.append(asyncio.create_task(self._outcome(self._next_input, places)))
                else:
                    await asyncio.wait([begun[0]])
                    yield begun.popleft().result()
        finally:
            for task in begun:
                task.cancel()
            await asyncio.gather(*begun, return_exceptions=True)
        if self._input_error:  # Only now, so that the runs which were paid for are not lost with it.
            raise self._input_error

    async def _outcome(self, input: Any, places: asyncio.Semaphore) -> T | AgentError:
        async with places:
            try:
                return await self._run(input)
            except AgentError as error:
                return error


async def _as_async(items: Iterable[T]) -> AsyncGenerator[T, None]:
    for item in items:
        yield item
