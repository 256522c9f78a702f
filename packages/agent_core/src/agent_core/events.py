"""Events, which are what a run reports while it works, and its ``Result``.

Every layer speaks in the same events: a provider, a step, a loop and the stream that a user reads.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from decimal import Decimal
from typing import Any, ClassVar, Generic, Literal, TypeAlias

from attrs import field, frozen
from typing_extensions import TypeVar

from .context.context import Context
from .context.costs import estimated_cost, total_cost, usage_by_model
from .context.messages import Charge, Message, Usage
from .errors import ProviderError

OutputT = TypeVar("OutputT", default=str)
AnyOutputT = TypeVar("AnyOutputT", default=Any)
Status: TypeAlias = Literal["done", "paused", "incomplete", "cancelled"]


@frozen
class Result(Generic[OutputT]):
    """The end of a run. ``output`` is None unless the status is "done"."""

    output: OutputT
    """The answer, as the agent's ``output`` type. Without one it is the text, whole even if it came in pieces."""
    text: str
    """The text of the last reply."""
    status: Status
    """"done" if the model answered, "paused" if a call waits, "incomplete" if the reply was cut, or "cancelled"."""
    usage: Usage
    """The tokens of this run alone."""
    context: Context = field(repr=False)
    """The conversation to carry on from: a ``Context``, or one of your own class if the run was given that."""
    message: Message | None = field(default=None, repr=False)
    """The last reply, with its reasoning, finish reason and timing."""
    charges: tuple[Charge, ...] = field(default=(), kw_only=True, repr=False, eq=False)
    """Each model call of the run: its replies, its summaries, and those of its hooks and sub-agents."""

    @property
    def agent(self) -> str | None:
        """The name of the agent that answered, or None if the run has no reply."""
        return self.message.agent if self.message else None

    @property
    def cost(self) -> Decimal | None:
        """What the run cost in dollars, or None if a model's price or a call's usage is unknown."""
        return total_cost(self.charges)

    @property
    def estimated_cost(self) -> Decimal | None:
        """An estimate where ``cost`` is None although the models have prices, as after a stopped reply."""
        return estimated_cost(self.charges)

    @property
    def usage_by_model(self) -> dict[str, Usage]:
        """The run's usage under each model's "provider:name"."""
        return usage_by_model(self.charges)


class Event:
    """The base of all events. Runtimes add their own, so ignore those that you do not know."""

    __slots__ = ()

    is_delta: ClassVar[bool] = False
    """Whether it is only a piece of a reply, so that a run need not wait until it has been read."""


class Written(Event):
    """A piece of what the model writes, and so of what is billed."""

    __slots__ = ()

    is_delta = True
    text: str


@frozen
class TextDelta(Written):
    """A piece of the reply's text."""

    text: str


@frozen
class ReasoningDelta(Written):
    """A piece of the model's thinking."""

    text: str


@frozen
class OutputDelta(Event):
    """The typed output's JSON data so far, not yet validated. Later events share parts of it, so do not change it.

    A number appears once it is whole, and a long output gives one event for each 1/256 by which it grows.
    """

    is_delta = True
    partial: Any


@frozen
class ModelRestarted(Event):
    """The text streamed for this reply is void: the call failed, or its reply was replaced or not accepted."""

    error: ProviderError


@frozen
class Compacted(Event):
    """From the next request on, the model is sent less of the conversation. What is stored stays whole."""

    kind: Literal["cleared", "summary", "dropped"]
    """Whether results and attachments gave way to a line each, or messages to a summary, or messages to nothing."""
    count: int
    """How many of them."""
    tokens: int
    """About how many fewer each request has."""
    position: int
    """The length of the log when it happened."""
    summary: str = ""
    """The whole summary, which takes the place of any before it. It is empty here if a check did not pass it."""

    def __str__(self) -> str:
        verb = {"cleared": "Cleared", "summary": "Summarised", "dropped": "Dropped"}[self.kind]
        what = "result" if self.kind == "cleared" else "message"
        return f"{verb} {self.count:,} older {what}{'s' * (self.count != 1)}, saving about {self.tokens:,} tokens"


@frozen
class ModelFinished(Event):
    """A reply is whole, and has been stored."""

    message: Message


@frozen
class RunFinished(Event, Generic[AnyOutputT]):
    """The last event of a run."""

    result: Result[AnyOutputT]


Events: TypeAlias = AsyncGenerator[Event, None]
"""An async generator of events."""
Emit: TypeAlias = Callable[[Event], None]
"""A function that adds an event to a stream."""


async def relay(work: Callable[[Emit], Coroutine[Any, Any, None]]) -> Events:
    """Runs ``work`` as a task and yields what it emits. Closing the generator cancels the task and waits for it."""
    events: deque[Event] = deque()
    news = asyncio.Event()

    def emit(event: Event) -> None:
        events.append(event)
        news.set()

    task = asyncio.create_task(work(emit))
    task.add_done_callback(lambda _: news.set())
    try:
        while events or not task.done():
            if events:
                yield events.popleft()
            else:
                news.clear()
                await news.wait()
        task.result()
    finally:
        if task.cancel():
            await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # Already raised above, or overtaken by the cancellation.
