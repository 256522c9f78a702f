"""A turn as its caller sees it: the request, the handle on it while it runs, and the streams of its events.

A turn runs in this process (``worker.py``) or on Temporal, behind the same two protocols. Its events begin with a
``Snapshot`` and end with ``RunFinished`` or an error, by which time the conversation is free again.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from typing import Any, Protocol, TypedDict

from attrs import field, frozen

from agent_core import Budget, Event, Model, Request, Settings
from agent_core.extend import Events, Provider, run_sync
from agent_core.extend.plumbing import OptionTypeError, Waiter

from .info import Ref, Snapshot
from .threads import is_store_thread
from .versions import Replacement

EXTRA_INSTRUCTIONS = "tools.briefing"
"""The state key of text that is added to the agent's instructions, such as what the user's front end shows.

The state reaches whichever worker has the turn, and a hook of the caller's would not.
"""

_POLL_SECONDS = 0.05


class TurnOptions(TypedDict, total=False):
    model: Model | str | Provider | Callable[[Request], Any] | None
    deps: Any
    variables: Any
    settings: Settings | None
    budget: Budget | None
    tools: Any


def _check_options(options: TurnOptions) -> TurnOptions:
    if unknown := options.keys() - TurnOptions.__annotations__.keys():
        raise OptionTypeError(
            f"A turn has no option {', '.join(unknown)}. Use {', '.join(TurnOptions.__annotations__)}."
        )
    return options


class EventReader:
    """Who reads a turn's events. It has only flags, because the garbage collector sets them, on any thread.

    A plain generator hears that a loop over it was left only when nothing refers to it, and a traceback is enough to
    keep it. So the streams below set a flag. That holds the turn's next calls and does not stop it, since a ``break``
    looks the same as an exception, and a generator may be read on after a ``break``.
    """

    def __init__(self) -> None:
        self.has_left_a_loop = False
        self.wants_event = True

    async def wait_while_away(self) -> None:
        while self.has_left_a_loop and not self.wants_event:
            await asyncio.sleep(_POLL_SECONDS)


@frozen
class TurnRequest:
    input: Any
    options: TurnOptions = field(converter=_check_options)
    streaming: bool
    replacing: Replacement | None = None
    key: str | None = field(default=None, kw_only=True)
    """If the conversation has had this key, the turn does nothing."""
    in_background: bool = field(default=False, kw_only=True)
    is_due: bool = field(default=False, kw_only=True)
    """Nobody asked for it. It does what is due once it has the conversation, which may be nothing."""
    has_deps: bool = field(kw_only=True)
    """Whether it was given any. A worker's ``deps`` function also makes some of None."""
    by_app: bool = field(default=False, kw_only=True)
    """Its deps are those that the store's chat app makes for the owner, so a worker may make them again."""
    is_alone: Callable[[], bool] = field(default=lambda: False, kw_only=True, eq=False)
    """Whether its event loop has nothing else to do, so that it may wait for the disk there."""
    reader: EventReader = field(factory=EventReader, eq=False)

    @has_deps.default
    def _has_deps(self) -> bool:
        return self.options.get("deps") is not None


class Turn(Protocol):
    def events(self, *, joining: bool) -> Events:
        """From the first snapshot, or when ``joining`` from the latest, to ``RunFinished`` or the run's error."""

    async def cancel(self) -> None: ...

    async def wait(self) -> None:
        """Until the conversation is free again."""


class Turns(Protocol):
    async def start(self, ref: Ref, request: TurnRequest) -> Turn:
        """Raises ConversationBusyError if the conversation has a turn already."""

    async def find(self, ref: Ref) -> Turn | None: ...

    async def set_alarm(self, ref: Ref, when: float) -> None:
        """Tells whatever wakes conversations, if that does not look for itself."""

    async def close(self) -> None: ...


def latest_snapshot(events: Sequence[Event]) -> int:
    return max((i for i, event in enumerate(events) if isinstance(event, Snapshot)), default=0)


class TurnStream(Generator[Event, None, None]):
    def __init__(self, events: Generator[Event, None, None], reader: EventReader) -> None:
        self._events, self._reader = events, reader

    def __iter__(self) -> Generator[Event, None, None]:
        try:
            for event in self._events:  # noqa: UP028 - `yield from` would close it.
                yield event
        finally:
            self._reader.has_left_a_loop = True

    def send(self, value: None) -> Event:
        return self._events.send(value)

    def throw(self, *error: Any) -> Event:
        return self._events.throw(*error)


class AsyncTurnStream(AsyncGenerator[Event, None]):
    def __init__(self, events: Events, reader: EventReader) -> None:
        self._events, self._reader = events, reader

    async def __aiter__(self) -> Events:
        try:
            async for event in self._events:
                yield event
        finally:
            self._reader.has_left_a_loop = True

    async def asend(self, value: None) -> Event:
        return await self._events.asend(value)

    async def athrow(self, *error: Any) -> Event:
        return await self._events.athrow(*error)

    async def aclose(self) -> None:
        await self._events.aclose()

    async def __aenter__(self) -> AsyncTurnStream:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()


def pulled(events: Events, waiter: Waiter | None = None) -> Generator[Event, None, None]:
    """The events for sync code. Closing the generator closes them."""

    async def pull() -> tuple[Event | None, asyncio.AbstractEventLoop]:
        return await anext(events, None), asyncio.get_running_loop()

    async def close() -> None:
        await events.aclose()

    loop = None
    try:
        while True:
            event, loop = run_sync(pull(), waiter)
            if event is None:
                return
            yield event
    except BaseException:  # A signal's exception too, which may come just before or after a pull.
        # The garbage collector may get here after the loop has stopped, or on a thread that the turn needs.
        if loop is None or (loop.is_running() and not _is_needed_by_turns(loop)):
            run_sync(close(), waiter)
        raise


def _is_needed_by_turns(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether this thread is that loop's, or one of the store's."""
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return is_store_thread()
