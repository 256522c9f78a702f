"""The streams of a turn, which notice when a loop over them is left.

A plain generator hears of that only when nothing refers to it, and a traceback is enough to keep it. Leaving cannot
stop the turn, since a ``break`` looks the same as an exception, and a generator may be read on after a ``break``.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Generator
from typing import Any

from agent_core import Event
from agent_core.extend import Events

_POLL_SECONDS = 0.05


class EventReader:
    """Who reads a turn's events. It has only flags, because the garbage collector sets them, on any thread."""

    def __init__(self) -> None:
        self.has_left_a_loop = False
        self.wants_event = True

    async def wait_while_away(self) -> None:
        while self.has_left_a_loop and not self.wants_event:
            await asyncio.sleep(_POLL_SECONDS)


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
