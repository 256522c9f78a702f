"""The order in which a tool's calls run, when they come one by one."""

from __future__ import annotations

import asyncio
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
