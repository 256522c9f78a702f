"""The steps of one call that wait, and the pause of its code.

The code pauses only once no branch can get further, so a timer holds up no other branch. Until then, a step whose time
or signal has come goes on in this run.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable

from ..records.parts import ENTRY, ToolCall
from ..records.pending import CLEANUP_WAITS, call_state, has_waited
from .replay import number_of
from .step_branches import Branches
from .step_cancellations import Cancellations
from .step_order import LOOK_SECONDS, Order
from .suspension import Inner, Suspended, is_only_cleaning_up

# How often the steps that wait are looked at, for as long as others run.
_WAKE_SECONDS = 0.1


class Pauses:
    def __init__(
        self,
        inner: Inner,
        order: Order,
        branches: Branches,
        cancellations: Cancellations,
        before_pause: Callable[[], None],
    ) -> None:
        """``before_pause`` may stop the run instead."""
        self._before_pause = before_pause
        self.has_paused = False
        self._inner, self._order, self._branches, self._cancellations = inner, order, branches, cancellations
        self._waiting: dict[str, tuple[ToolCall, asyncio.Future[None]]] = {}
        """The steps that wait, by id, each with what wakes it in this run."""
        self._withheld: set[str] = set()
        """The ids of those that wait only until the code has been cancelled."""
        self._closing: asyncio.Task[None] | None = None

    async def close(self) -> None:
        if self._closing:
            await self._closing

    async def wait(self, call: ToolCall) -> None:
        """Returns if the step is woken while another runs. Raises Suspended if the code pauses first."""
        if not self._closing or self._closing.done():
            self._closing = asyncio.create_task(self._close_when_idle())
        woken = asyncio.get_running_loop().create_future()
        self._waiting[call.id] = call, woken
        state, is_catching_up = call_state(self._inner.run.context, call), self._cancellations.is_catching_up
        was_under_way = is_catching_up and not (has_waited(state) or "result" in state)
        if was_under_way or (is_catching_up and state.keys() & {"started", "result"}):
            self._withheld.add(call.id)
        try:
            with self._branches.blocked(will_go_on=was_under_way):
                await asyncio.wait([self._closing, woken], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._waiting.pop(call.id, None)
            self._withheld.discard(call.id)
        if not (woken.done() and self._inner.is_open):
            raise Suspended

    async def _close_when_idle(self) -> None:
        inner, looked = self._inner, -math.inf
        while self._waiting and inner.is_open:
            if (inner.tasks or self._order.has_line) and time.monotonic() - looked >= _WAKE_SECONDS:
                self._wake()
                looked = time.monotonic()
            if inner.tasks:
                await asyncio.wait(inner.tasks, timeout=_WAKE_SECONDS)
            else:
                await asyncio.sleep(LOOK_SECONDS if inner.replay else 0)
            await self._order.lull()
            if self._withheld and self._cancellations.has_cancelled_code:  # What is not cancelled by now is shielded.
                self._go_on_with([call for call, _ in self._waiting.values() if call.id in self._withheld])
                continue
            if not self._waiting or inner.tasks or inner.is_closed or not self._branches.can_pause:
                continue
            if self._cancellations.cancel_code() or self._wake_at_once():
                continue
            self._before_pause()
            if inner.is_open:
                if self._cancellations.is_by_caller:
                    inner.save(CLEANUP_WAITS, True)
                self._cancellations.record()
                inner.is_closed = inner.waits = self.has_paused = True

    def _wake_at_once(self) -> bool:
        """It saves a replay. Any code but the outermost workflow's pauses, since an event outside it may come first."""
        run, count = self._inner.run, len(self._waiting)
        if self._inner.caller.name == ENTRY and not (run.parent or run.inbox):
            self._wake(is_idle=True)
        return len(self._waiting) < count

    def _wake(self, *, is_idle: bool = False) -> None:
        is_only_cleaning_up.set(self._cancellations.is_catching_up)  # A cleanup's own waits may end.
        try:
            self._go_on_with(self._inner.scheduler.wake([call for call, _ in self._waiting.values()], is_idle=is_idle))
        except Exception as error:
            self._inner.stop(error)

    def _go_on_with(self, woken: list[ToolCall]) -> None:
        for call in sorted(woken, key=lambda call: int(number_of(call.id))):
            self._inner.undecided.discard(call.id)
            self._waiting.pop(call.id)[1].set_result(None)
