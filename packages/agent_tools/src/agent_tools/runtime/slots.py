"""The order in which calls run."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Slots:
    """Lets calls run in the order that they came, at most ``width`` at a time, and some of them alone."""

    def __init__(self, width: int) -> None:
        self._width = self._free = width
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def take(self, *, alone: bool) -> AsyncIterator[None]:
        places = self._width if alone else 1
        async with self._queue:
            while self._free < places:
                self._freed.clear()
                await self._freed.wait()
            self._free -= places
        try:
            yield
        finally:
            self._free += places
            self._freed.set()


class Order:
    """No call crosses one that runs alone, even while one of them waits for a decision."""

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._first_waiting = self._first_waiting_alone = math.inf

    def enter(self, call_id: str) -> None:
        self._positions.setdefault(call_id, len(self._positions))

    def note_waiting(self, call_id: str, *, alone: bool) -> None:
        position = self._positions[call_id]
        self._first_waiting = min(self._first_waiting, position)
        if alone:
            self._first_waiting_alone = min(self._first_waiting_alone, position)

    def holds_back(self, call_id: str, *, alone: bool) -> bool:
        return self._positions[call_id] > (self._first_waiting if alone else self._first_waiting_alone)
