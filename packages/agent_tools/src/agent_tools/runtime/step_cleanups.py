"""The cleanup of the code inside a step that its caller has cancelled.

- A cancelled call may have been suspended, about to be, or behind its record, so it is replayed once more. Its code is
  cancelled at the last steps that it had come to, and may then take steps. Nothing else begins in it, and no model is
  asked to go on.
- The step stays open until its cleanup has ended, even through a pause or a second cancellation. That end has a place
  in the order, like any step's.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable

from ..records.parts import ToolCall
from ..records.pending import cleanup_waits, has_steps_inside
from ..tools.tool import Tool
from .replay import number_of
from .step_branches import Branches
from .step_cancellations import Cancellations
from .step_order import CLEANED_UP, Order
from .step_pauses import Pauses
from .suspension import Inner, is_only_cleaning_up


class Cleanups:
    def __init__(
        self, inner: Inner, order: Order, branches: Branches, cancellations: Cancellations, pauses: Pauses
    ) -> None:
        self._inner, self._order, self._branches = inner, order, branches
        self._cancellations, self._pauses = cancellations, pauses

    async def begin(self, call: ToolCall, tool: Tool | None) -> None:
        """For a step that is cancelled for the first time. Returns once any code inside it has cleaned up."""
        inner = self._inner
        if inner.saved(_place_name(call)):  # That cancellation was taken off the record.
            inner.save(_place_name(call), None)
        if inner.replay or not self._is_possible(call):  # With steps left over, the code may have changed.
            return
        self._cancellations.keep_open(call)
        first_attempt = inner.track(call, self._try(call, tool, inner.task_of(call)))
        await self._branches.hand_over(self._see_through(call, tool, first_attempt))

    async def go_on(self, call: ToolCall, tool: Tool | None) -> None:
        """``begin``, for a step that is on record as cancelled."""
        if place := self._inner.saved(_place_name(call)):
            self._cancellations.close(call)
            await self._branches.hand_over(self._end_in_turn(call, place))
        elif self._is_possible(call):
            self._cancellations.keep_open(call)
            await self._branches.hand_over(self._see_through(call, tool, None))

    def _is_possible(self, call: ToolCall) -> bool:
        return self._cancellations.goes_on and has_steps_inside(self._inner.run.context, call)

    def _waits(self, call: ToolCall) -> bool:
        return self._cancellations.goes_on and cleanup_waits(self._inner.run.context, call)

    async def _try(self, call: ToolCall, tool: Tool | None, running: asyncio.Task[object] | None) -> None:
        if running:
            await asyncio.wait([running])
        if self._is_possible(call):
            await self._cancel_code(call, tool)

    async def _see_through(self, call: ToolCall, tool: Tool | None, attempt: Awaitable[object] | None) -> None:
        cancellations = self._cancellations
        try:
            if attempt is None and cancellations.is_catching_up:  # Its end would be news.
                await self._pauses.wait(call)
            await (asyncio.shield(attempt) if attempt else self._replay_in_turn(call, tool))
            while self._waits(call):
                self._order.end_head_start(call)
                await self._pauses.wait(call)
                await self._replay_in_turn(call, tool)
            if cancellations.goes_on:
                await self._end_in_turn(call, None)
            if cancellations.goes_on:
                cancellations.close(call)
        finally:
            self._order.end_head_start(call)

    async def _end_in_turn(self, call: ToolCall, place: int | None) -> None:
        await self._order.turn_to_end(call, place, None)
        if place is None:
            self._inner.save(_place_name(call), self._order.next_place())

    async def _replay_in_turn(self, call: ToolCall, tool: Tool | None) -> None:
        await self._order.wait_to_begin(call)
        if self._is_possible(call):
            await asyncio.shield(self._inner.track(call, self._cancel_code(call, tool)))

    async def _cancel_code(self, call: ToolCall, tool: Tool | None) -> None:
        is_only_cleaning_up.set(True)
        self._inner.cancelled.discard(call.id)
        await self._inner.advance(call, tool, self._order.on_start)


def _place_name(call: ToolCall) -> str:
    return f"{CLEANED_UP}.{number_of(call.id)}"
