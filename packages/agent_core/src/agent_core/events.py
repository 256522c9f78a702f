"""What a run reports while it works, and its result."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, Generic, Literal, TypeAlias

from attrs import field, frozen
from typing_extensions import TypeVar

from .context.context import ContextProtocol
from .context.messages import Message, Usage
from .errors import ProviderError

OutputT = TypeVar("OutputT", default=str)
Status: TypeAlias = Literal["done", "paused", "incomplete", "cancelled"]


@frozen
class Result(Generic[OutputT]):
    """The end of a run. A typed ``output`` is None unless the status is "done"."""

    output: OutputT
    text: str
    status: Status
    usage: Usage
    context: ContextProtocol = field(repr=False)
    message: Message | None = field(default=None, repr=False)


class Event:
    """The base of all events. Runtimes add their own, so ignore those that you do not know."""

    __slots__ = ()


@frozen
class TextDelta(Event):
    text: str


@frozen
class ReasoningDelta(Event):
    text: str


@frozen
class ModelRestarted(Event):
    """The model call failed and starts again. Discard the text that it had streamed."""

    error: ProviderError


@frozen
class ModelFinished(Event):
    message: Message


@frozen
class RunFinished(Event):
    result: Result[Any]


Events: TypeAlias = AsyncGenerator[Event, None]
Emit: TypeAlias = Callable[[Event], None]


async def relay(work: Callable[[Emit], Coroutine[Any, Any, None]]) -> Events:
    """Runs ``work`` as a task and yields what it emits. Closing the generator cancels the task and waits for it."""
    queue: asyncio.Queue[Event | None] = asyncio.Queue()
    task = asyncio.create_task(work(queue.put_nowait))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (event := await queue.get()) is not None:
            yield event
        task.result()
    finally:
        if task.cancel():
            await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # Already raised above, or overtaken by the cancellation.
