"""Steps that the code cancels, and the cancellation of the code by its caller.

- A cancellation goes on record only once something has followed from it. Until then a resume goes on with the step.
- A step on record as cancelled gives no result in a replay: it waits to be cancelled again. One on record with
  a result gives that, even if a time limit runs out while it waits its turn.
"""

from __future__ import annotations

import asyncio
import time
from typing import NamedTuple, NoReturn

from agent_core.extend.storage import keys_under

from ..records.parts import ToolCall
from ..records.pending import INNER_VALUE, SEPARATOR, call_state, has_steps_inside, log_key, state_key
from . import step_order
from .replay import number_of
from .step_order import LOOK_SECONDS, Order
from .suspension import (
    Inner,
    Suspended,
    is_cancelled_by_caller,
    is_cancelled_from_outside,
    is_only_cleaning_up,
    is_run_stopping,
)

_BY_CALLER = "cancelled.by_caller"
_STOP_SECONDS = 0.1


class _Cancelled(NamedTuple):
    call: ToolCall
    place: int
    inside: int
    """How many cancellations were on record inside it."""


class Cancellations:
    def __init__(self, inner: Inner, order: Order, task: asyncio.Task[object]) -> None:
        """``task`` runs the code."""
        self.has_cancelled_code = False
        self.last_place = 0
        """That of the latest one that has been on record."""
        self._inner, self._order, self._task, self._began = inner, order, task, time.monotonic()
        self._is_watching = False
        self._spent = 0
        """How many of the task's cancellations concern only its code."""
        self._unrecorded: dict[str, _Cancelled] = {}
        self._open: set[str] = set()
        """The ids of those whose cleanup has not ended."""
        self._put_off: set[asyncio.Task[object]] = set()
        """The branches whose time limit ran out too early in this replay."""
        self._place_of_caller: int | None = None
        """A cancellation by the caller is an event in the order, like the end of a step."""
        self._after_caller: set[str] = set()
        """What is on record that followed from it: the ids of steps, or the call's own once that is for good."""
        self._is_behind = False
        """Whether it came before the code had caught up with its record."""
        if place := inner.saved(_BY_CALLER):
            self._after_caller.add(inner.caller.id)
            if is_only_cleaning_up.get():
                order.put(place, self.cancel_code)

    @property
    def unrecorded(self) -> list[ToolCall]:
        return [cancelled.call for cancelled in self._unrecorded.values()]

    @property
    def is_stopping(self) -> bool:
        """Whether the code will be replayed and go on from here, so that nothing may clean up now."""
        self.notice_caller()
        return self._is_behind or is_run_stopping.get()()

    @property
    def goes_on(self) -> bool:
        return self._inner.is_open and not self.is_stopping

    @property
    def is_catching_up(self) -> bool:
        """Whether the code is replayed only to be cancelled, and that has yet to happen."""
        return is_only_cleaning_up.get() and not self.has_cancelled_code

    @property
    def is_by_caller(self) -> bool:
        """Whether the code that made this call has cancelled it."""
        self.notice_caller()
        return self._place_of_caller is not None

    def is_on_record(self, call: ToolCall) -> bool:
        return bool(self._inner.saved(f"cancelled.{number_of(call.id)}"))

    def cancel_code(self) -> bool:
        """False unless it was catching up."""
        if not (self.is_catching_up and self._inner.is_open):
            return False
        self.has_cancelled_code = True
        self._place_caller()
        return self.cancel_task()

    def cancel_task(self) -> bool:
        """The code has got over any earlier cancellation, so that is taken back with this one."""
        self._spent = self._task.cancelling() + 1
        return self._task.cancel()

    def take_back(self) -> bool:
        """Undoes ``cancel_task``, once the code has ended. False if the task is cancelled from outside too."""
        for _ in range(self._spent):
            self._task.uncancel()
        return not is_cancelled_from_outside()

    def watch_for_stop(self) -> None:
        """For a cleanup's steps, since a TaskGroup that waits for them passes no further cancellation on."""

        def look() -> None:
            if is_run_stopping.get()():
                self._inner.cancel_calls()
            elif self._inner.tasks or not self._inner.is_closed:
                asyncio.get_running_loop().call_later(_STOP_SECONDS, look)

        if not self._is_watching:
            self._is_watching = True
            look()

    def notice_caller(self, *, in_a_replayed_step: bool = False) -> None:
        if self._place_of_caller is None and is_cancelled_by_caller.get()():
            self._is_behind = in_a_replayed_step or bool(self._inner.replay)
            self._place_caller()

    def add(self, call: ToolCall) -> None:
        """For a step that is cancelled for the first time."""
        self._unrecorded[call.id] = _Cancelled(call, self._order.next_place(), self._count_inside(call))

    async def replay(self, call: ToolCall, place: int) -> NoReturn:
        """Raises CancelledError, or Suspended if the code does not cancel the step again."""
        self.last_place = max(self.last_place, place)
        try:
            await self._order.hold_line(place, lambda turn: self._require_cancelled(call, turn))
        except asyncio.CancelledError:
            self.notice_caller(in_a_replayed_step=True)
            raise
        raise Suspended

    def keep_open(self, call: ToolCall) -> None:
        """For its cleanup. It goes on record at once, so that a crash does not end that half-way."""
        self._open.add(call.id)
        if cancelled := self._unrecorded.get(call.id):
            self._save(call, cancelled.place)

    def close(self, call: ToolCall) -> None:
        """Its cleanup has ended."""
        self._open.discard(call.id)
        if call.id not in self._unrecorded:
            self._withdraw(call)

    async def outlast(self, turn: asyncio.Future[None], branch: asyncio.Task[object]) -> None:
        """Waits for the turn of a result that is on record. A replay keeps the order of events, but not their pace."""
        while not turn.done():
            try:
                await asyncio.shield(turn)
            except asyncio.CancelledError:
                self.notice_caller(in_a_replayed_step=True)
                if self.is_stopping or not self._inner.is_open:
                    raise
                self._put_off.add(branch)

    def make_up(self, branch: asyncio.Task[object]) -> None:
        """Before a step that has no result on record: a cancellation that was put off comes now, if it still holds."""
        if branch in self._put_off:
            self._put_off.remove(branch)
            if branch.cancelling():
                branch.cancel()
                branch.uncancel()

    def settle(self) -> bool:
        """At the code's end. They stay on record, and this gives True, if code inside one has taken a step since."""
        if any(self._count_inside(each.call) != each.inside for each in self._unrecorded.values()):
            self.record()
            return True
        for call in filter(self.is_on_record, self.unrecorded):
            self._save(call, None)
        return False

    def forget(self) -> None:
        """The code begins again, and goes on with the steps that are not on record as cancelled."""
        self._inner.cancelled.clear()
        self._unrecorded.clear()

    def on_start(self, call: ToolCall) -> None:
        """In the task of a step that begins. One that only goes on has not followed from any new cancellation."""
        is_only_cleaning_up.set(False)
        if not call_state(self._inner.run.context, call):
            self.record()

    def record(self) -> None:
        if not (self._unrecorded or self._place_of_caller) or is_run_stopping.get()() or self._is_behind:
            return
        self._save_caller(self._inner.caller.id, is_followed=True)
        while self._unrecorded:
            _, (call, place, _) = self._unrecorded.popitem()
            self._save(call, place)
            self._withdraw(call)

    def _place_caller(self) -> None:
        self._place_of_caller = self._inner.saved(_BY_CALLER) or self._order.next_place()
        self._order.activity += 1  # So that a step which ends after it gets a place too.

    def _save_caller(self, call_id: str, *, is_followed: bool) -> None:
        if self._place_of_caller:
            (self._after_caller.add if is_followed else self._after_caller.discard)(call_id)
            self._inner.save(_BY_CALLER, self._place_of_caller if self._after_caller else None)

    def _save(self, call: ToolCall, place: int | None) -> None:
        """With None, it is taken off the record again."""
        self.last_place = max(self.last_place, place or 0)
        self._save_caller(call.id, is_followed=place is not None)
        self._order.save_place(call, place)
        self._inner.save(f"cancelled.{number_of(call.id)}", place and time.monotonic() - self._began + LOOK_SECONDS)

    def _withdraw(self, call: ToolCall) -> None:
        inner = self._inner
        if call.id in self._open:
            return
        inner.undecided.discard(call.id)
        if task := inner.task_of(call):
            task.add_done_callback(lambda _: self._withdraw(call))
        elif not (inner.stopped_by or is_run_stopping.get()()) or not has_steps_inside(inner.run.context, call):
            inner.scheduler.withdraw(call)  # Otherwise the next run ends its cleanup.

    async def _require_cancelled(self, call: ToolCall, turn: asyncio.Future[None]) -> None:
        """A time limit that cancelled it has at most as long to run as the code had run then."""
        inner = self._inner
        deadline = time.monotonic() + inner.saved(f"cancelled.{number_of(call.id)}") + step_order.PATIENCE_SECONDS
        while inner.is_open and not turn.done() and time.monotonic() <= deadline:
            await asyncio.wait([turn], timeout=LOOK_SECONDS)
        if inner.is_open and not turn.done() and self._put_off:
            for branch in list(self._put_off):  # One may have handed this step to a task, and takes none itself.
                self.make_up(branch)
            await asyncio.wait([turn], timeout=step_order.PATIENCE_SECONDS)
        if inner.is_open and not turn.done():
            inner.stop(inner.replay.misfit("waits for", call, ", which it had cancelled"))

    def _count_inside(self, call: ToolCall) -> int:
        state = self._inner.run.context.state
        keys = keys_under(state, state_key(call.id) + SEPARATOR) if log_key(call.id, 0) in state else ()
        return sum(f"{INNER_VALUE}cancelled." in key for key in keys)
