"""``Stream`` and ``AsyncStream``: a run's events, as something to iterate, steer and cancel.

A stream is read once. The run goes no further than its reader, apart from deltas, and stops when the reader leaves.
"""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncGenerator, Generator
from typing import Any, Generic, Self

from .._internal.bridge import Waiter, iterate_sync
from .._internal.loops import require_loop
from ..context.context import Context
from ..events import AnyOutputT, Event, Events, RunFinished
from ..prompt.template import user_message
from .run import Run


class _Control:
    """The methods may be called from any thread."""

    def __init__(self, run: Run, events: Events) -> None:
        self._run, self._events = run, events
        self._waiter: asyncio.Task[Any] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._cancelled = self._interrupted = False
        self._stopped = asyncio.Event()

    @property
    def context(self) -> Context:
        """The context as it stands. It can be carried on from, also after leaving the stream early."""
        return self._run.context

    def steer(self, input: Any) -> bool:
        """Queues a user message for the next model call. False if the run has already ended without it."""
        return self._run.inbox.receive(user_message(input, self._run.variables))

    def cancel(self) -> None:
        """Stops the run. The stream then ends with a result whose status is "cancelled"."""
        self._cancelled = True
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._interrupt)

    def _interrupt(self) -> None:
        if self._waiter and not self._interrupted and not self._run.inbox.closed:
            self._interrupted = self._waiter.cancel()

    async def _controlled(self) -> Events:
        if self._loop:  # A stream is read once.
            return
        self._loop, events = require_loop(), self._events
        try:
            while not self._cancelled or self._run.inbox.closed:
                self._waiter = asyncio.current_task(self._loop)
                event = await events.__anext__()
                self._waiter = None
                yield event
        except StopAsyncIteration:
            return
        except asyncio.CancelledError:
            # As in asyncio.timeout: our own cancellation ends here, and anyone else's goes on.
            if not self._interrupted or not self._waiter or self._waiter.uncancel():
                raise
        finally:
            self._waiter = None
            try:
                await events.aclose()
            finally:
                self._run.inbox.close()
                self._stopped.set()
        yield self._run.finish("cancelled")


class AsyncStream(_Control, Generic[AnyOutputT]):
    """A run's events, for ``async for``. It can be steered and cancelled.

    Leaving the loop early stops the run. Use ``async with`` to wait until it has stopped.
    """

    _held: Events | None = None
    _lent: weakref.ref[Events] | None = None

    def __aiter__(self) -> AsyncGenerator[RunFinished[AnyOutputT] | Event, None]:
        # Only the loop holds the generator, so that `break` closes it even while the stream is still referenced.
        events, self._held = self._generator(), None
        return events

    async def __anext__(self) -> RunFinished[AnyOutputT] | Event:
        self._held = self._generator()
        return await self._held.__anext__()

    def _generator(self) -> Events:
        events = self._lent() if self._lent else None
        if events is None:
            events = self._controlled()
            self._lent = weakref.ref(events)
        return events

    async def aclose(self) -> None:
        """Stops the run, and waits until it has stopped."""
        events = self._lent() if self._lent else None
        if self._waiter:  # Another task is reading.
            self.cancel()
        elif events:
            await events.aclose()
        if self._loop:
            await self._stopped.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class Stream(_Control, Generic[AnyOutputT]):
    """A run's events, to iterate over. It can be steered and cancelled, and leaving the loop early stops the run."""

    _iterator: Generator[Event, None, None] | None = None

    def __iter__(self) -> Generator[RunFinished[AnyOutputT] | Event, None, None]:
        self._iterator = self._iterator or self._pull()
        yield from self._iterator

    def __next__(self) -> RunFinished[AnyOutputT] | Event:
        self._iterator = self._iterator or self._pull()
        return next(self._iterator)

    def close(self) -> None:
        """Stops the run, if it has not ended."""
        if self._iterator:
            self._iterator.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _pull(self) -> Generator[Event, None, None]:
        return iterate_sync(self._controlled(), _runs_ahead, Waiter(comes_back=True))


def _runs_ahead(event: Event) -> bool:
    """Deltas run ahead of the reader, to save a thread switch each. Nothing with an effect does."""
    return event.is_delta or isinstance(event, RunFinished)
