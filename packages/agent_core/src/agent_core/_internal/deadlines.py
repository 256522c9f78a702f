"""Time limits that cost next to nothing unless they are reached.

``asyncio.timeout`` sets and cancels a timer each time, which costs more than the streamed piece that it waits for.
Here all the deadlines of an event loop share one timer.
"""

from __future__ import annotations

import asyncio
import contextvars
import math
import threading
from typing import Any, Self

_thread = threading.local()


class Deadline:
    """``with Deadline(seconds):`` is ``async with asyncio.timeout(seconds):``. None sets no limit."""

    def __init__(self, seconds: float | None) -> None:
        self.expired = False
        self._seconds = math.inf if seconds is None else seconds

    def __enter__(self) -> Self:
        loop = asyncio.get_running_loop()
        watch: _Watch | None = getattr(_thread, "watch", None)
        if watch is None or watch.loop is not loop:
            watch = _thread.watch = _Watch(loop)
        task: Any = asyncio.current_task(loop)
        self._task, self._cancellations, self._watch = task, task.cancelling(), watch
        watch.add(self, loop.time() + self._seconds)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._watch.pending.pop(self, None)
        # Our own cancellation ends here, and anyone else's goes on.
        if self.expired and self._task.uncancel() <= self._cancellations and kind is asyncio.CancelledError:
            raise TimeoutError from error

    def _expire(self) -> None:
        self.expired = True
        self._task.cancel()


class _Watch:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.pending: dict[Deadline, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = math.inf

    def add(self, deadline: Deadline, due: float) -> None:
        self.pending[deadline] = due
        if due < self._rings_at:
            self._set_timer(due)

    def _set_timer(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        # In an empty context, or the timer would keep the variables of a run that has long ended.
        self._timer, self._rings_at = self.loop.call_at(due, self._ring, context=contextvars.Context()), due

    def _ring(self) -> None:
        now, self._rings_at = max(self.loop.time(), self._rings_at), math.inf
        for deadline in [deadline for deadline, due in self.pending.items() if due <= now]:
            del self.pending[deadline]
            deadline._expire()
        due = min(self.pending.values(), default=math.inf)
        if due < math.inf:
            self._set_timer(due)
