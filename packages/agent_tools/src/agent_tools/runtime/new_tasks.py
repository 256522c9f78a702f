"""Notice of the tasks that are made on this event loop, since asyncio does not record which task made which.

It takes a task factory. That is in place only while somebody listens, and leaves the making to the one before it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Listener = Callable[[asyncio.Task[Any]], None]


@contextmanager
def noticing_new_tasks(listener: Listener) -> Iterator[None]:
    """The listener is called in the code that makes each."""
    loop = asyncio.get_running_loop()
    found = loop.get_task_factory()
    factory = found if isinstance(found, _Factory) else _Factory(found)
    loop.set_task_factory(factory)
    factory.listeners.append(listener)
    try:
        yield
    finally:
        factory.listeners.remove(listener)
        if not factory.listeners and loop.get_task_factory() is factory:
            loop.set_task_factory(factory.before)


class _Factory:
    def __init__(self, before: Any) -> None:
        self.before = before
        self.listeners: list[Listener] = []

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> asyncio.Task[Any]:
        task = self.before(loop, work, **options) if self.before else asyncio.Task(work, loop=loop, **options)
        for listener in self.listeners:
            listener(task)
        return task
