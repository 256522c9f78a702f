"""Idle connections, from which each request leases a whole one.

httpx's pool looks at every connection for every request, so its cost is quadratic under load. This is a free list.
"""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Hashable, Iterator
from typing import Any

IDLE_SECONDS = 30.0


class Pool:
    """Those of one event loop, since they cannot be used from another. A connection is anything with ``aclose``."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._idle: defaultdict[Hashable, deque[tuple[float, Any]]] = defaultdict(deque)
        self._loop = loop
        self._timer: asyncio.TimerHandle | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._lifetime = self._close_with(loop)

    @staticmethod
    async def of_running_loop() -> Pool:
        loop = asyncio.get_running_loop()
        if loop not in _pools:
            for closed in [other for other in list(_pools) if other.is_closed()]:
                _pools.pop(closed, None)
            _pools[loop] = Pool(loop)
            await anext(_pools[loop]._lifetime)
        return _pools[loop]

    def take(self, route: Hashable) -> Any:
        """An idle connection on this route, or None."""
        if idle := self._idle.get(route):
            return idle.pop()[1]
        return None

    def give_back(self, route: Hashable, connection: Any) -> None:
        self._idle[route].append((time.monotonic(), connection))
        self._timer = self._timer or self._loop.call_later(IDLE_SECONDS, self._sweep)

    def _sweep(self) -> None:
        for connection in self._remove_idle_since(time.monotonic() - IDLE_SECONDS):
            task = self._loop.create_task(connection.aclose())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
        self._timer = self._loop.call_later(IDLE_SECONDS / 4, self._sweep) if self._idle else None

    def _remove_idle_since(self, moment: float) -> Iterator[Any]:
        for route, idle in list(self._idle.items()):
            while idle and idle[0][0] <= moment:
                yield idle.popleft()[1]
            if not idle:
                del self._idle[route]

    async def _close_with(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
        # A loop that shuts down closes its suspended generators. It has no other shutdown hook.
        try:
            yield
        finally:
            _pools.pop(loop, None)
            for connection in list(self._remove_idle_since(float("inf"))):
                await connection.aclose()


_pools: dict[asyncio.AbstractEventLoop, Pool] = {}
