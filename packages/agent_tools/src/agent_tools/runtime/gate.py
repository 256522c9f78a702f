"""The gate that each call passes before it starts. A worker that must stop closes it, and so loses no work.

Once it is closed, running calls end and new ones are held. The turn is idle when nothing runs but resumable calls that
have a held call inside them: another process can replay those. What any other call does inside it is never held, since
that call could not go on elsewhere.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import ContextVar


class Gate:
    """For one turn. Call ``guard`` in the task that runs it."""

    def __init__(self, on_idle: Callable[[], object], is_stopping: Callable[[], bool]) -> None:
        self.is_closed = False
        self._on_idle, self._is_stopping = on_idle, is_stopping
        self._calls: set[Passage] = set()

    def guard(self) -> None:
        _inside.set((self, None))

    def _look(self) -> None:
        callers = {call.caller for call in self._calls}
        if self._calls and all(call.is_held or call in callers for call in self._calls):
            self._on_idle()


_inside: ContextVar[tuple[Gate | None, Passage | None]] = ContextVar("agent_tools.gate", default=(None, None))


class Passage:
    """One call, from just before it starts until it has its result. ``keep`` copies that to the outermost run."""

    def __init__(self, resumable: bool, keep: Callable[[], object]) -> None:
        self._gate, self.caller = _inside.get()
        self._resumable, self._keep = resumable, keep
        self.is_held = False

    async def __aenter__(self) -> None:
        if gate := self._gate:
            gate._calls.add(self)
            if gate.is_closed:
                await self._wait_to_be_cancelled(gate)
            self._token = _inside.set((gate, self) if self._resumable else (None, None))

    async def _wait_to_be_cancelled(self, gate: Gate) -> None:
        self.is_held = True
        try:
            if gate._is_stopping():  # It comes from a ``finally``, and the cancellation has passed.
                raise asyncio.CancelledError
            gate._look()
            await asyncio.Future()
        finally:
            gate._calls.remove(self)

    async def __aexit__(self, *_: object) -> None:
        if gate := self._gate:
            _inside.reset(self._token)
            gate._calls.remove(self)
            if gate.is_closed:
                self._keep()
                gate._look()
