"""Steps that the code cancels, and the cleanup of the code inside them.

- A cancellation goes on record only once something has followed from it. Until then a resume goes on with the step.
- A step on record as cancelled gives no result in a replay: it waits to be cancelled again.
- A call that is cancelled while it is suspended is replayed once more. Each piece of code in it is then cancelled where
  it waits, the innermost first, and may take steps that need not wait. Then the call is suspended again, so that no
  model is asked to go on.
"""

from __future__ import annotations

import asyncio
import time
from contextvars import copy_context
from typing import NamedTuple

from agent_core.extend.storage import keys_under

from ..records.parts import ToolCall
from ..records.pending import INNER_VALUE, SEPARATOR, call_state, log_key, saved_result, state_key
from ..tools.tool import Tool
from . import step_order
from .replay import number_of
from .step_order import LOOK_SECONDS, Order
from .suspension import Inner, Suspended, is_only_cleaning_up, is_run_stopping


class _Cancelled(NamedTuple):
    call: ToolCall
    place: int
    inside: int
    """How many cancellations were on record inside it."""


class Cancellations:
    def __init__(self, inner: Inner, order: Order, task: asyncio.Task[object]) -> None:
        """``task`` runs the code."""
        self.has_cancelled_code = False
        self._inner, self._order, self._task, self._began = inner, order, task, time.monotonic()
        self._unrecorded: dict[str, _Cancelled] = {}

    @property
    def unrecorded(self) -> list[ToolCall]:
        return [cancelled.call for cancelled in self._unrecorded.values()]

    @property
    def led_to_cleanup(self) -> bool:
        """Whether code inside one of them has taken a step since."""
        return any(self._count_inside(each.call) != each.inside for each in self._unrecorded.values())

    def is_on_record(self, call: ToolCall) -> bool:
        return bool(self._inner.saved(f"cancelled.{number_of(call.id)}"))

    async def add(self, call: ToolCall, tool: Tool | None) -> None:
        """Returns once the code inside it has cleaned up, if that was suspended."""
        inner = self._inner
        cancelled = self._unrecorded[call.id] = _Cancelled(call, self._order.next_place(), self._count_inside(call))
        # While the record has steps left, the code may have changed.
        if not call_state(inner.run.context, call).get("suspended") or inner.replay or not _may_clean_up():
            return
        self._save(call, cancelled.place)  # So that a crash does not end the cleanup half-way.
        inner.save(f"cleaning.{number_of(call.id)}", True)
        await self._clean_up_inside(call, tool)
        if call.id in self._unrecorded and self._count_inside(call) == cancelled.inside and inner.is_open:
            self._save(call, None)
            inner.save(f"cleaning.{number_of(call.id)}", None)

    async def replay(self, call: ToolCall, tool: Tool | None, place: int) -> None:
        """Raises CancelledError, or Suspended if the code does not cancel it again."""
        inner = self._inner
        try:
            await self._order.hold_line(place, lambda turn: self._require_cancelled(call, turn))
        except asyncio.CancelledError:
            is_unfinished = inner.saved(f"cleaning.{number_of(call.id)}") and not saved_result(inner.run.context, call)
            if is_unfinished and inner.is_open and _may_clean_up():
                await self._clean_up_inside(call, tool)
                self._withdraw(call)
            raise
        raise Suspended

    def cancel_code(self) -> bool:
        """Does so once, if it is replayed only to clean up."""
        if not is_only_cleaning_up.get() or self.has_cancelled_code:
            return False
        self.has_cancelled_code = True
        return self._task.cancel()

    def record(self) -> None:
        """Not while the run is being stopped: the steps that this stops are to go on in the next."""
        while self._unrecorded and not is_run_stopping.get()():
            _, (call, place, _) = self._unrecorded.popitem()
            self._save(call, place)
            self._withdraw(call)

    def _save(self, call: ToolCall, place: int | None) -> None:
        self._order.save_place(call, place)
        self._inner.save(f"cancelled.{number_of(call.id)}", place and time.monotonic() - self._began + LOOK_SECONDS)

    def _withdraw(self, call: ToolCall) -> None:
        inner = self._inner
        inner.undecided.discard(call.id)
        if stopping := next((task for task, its in inner.tasks.items() if its is call), None):
            stopping.add_done_callback(lambda _: self._withdraw(call))
        elif not (is_run_stopping.get()() and inner.saved(f"cleaning.{number_of(call.id)}")):
            inner.scheduler.withdraw(call)

    async def _require_cancelled(self, call: ToolCall, turn: asyncio.Future[None]) -> None:
        """A time limit that cancelled it has at most as long to run as the code had run then."""
        inner = self._inner
        deadline = time.monotonic() + inner.saved(f"cancelled.{number_of(call.id)}") + step_order.PATIENCE_SECONDS
        while inner.is_open and not turn.done():
            await asyncio.wait([turn], timeout=LOOK_SECONDS)
            if not turn.done() and time.monotonic() > deadline and not self.cancel_code():
                inner.stop(inner.replay.misfit("waits for", call, ", which it had cancelled"))

    async def _clean_up_inside(self, call: ToolCall, tool: Tool | None) -> None:
        run, variables = self._inner.run, copy_context()
        states = {key: run.context.state[key] for key in [state_key(call.id), *self._keys_inside(call)]}
        suspended = [key for key, state in states.items() if INNER_VALUE not in key and state.get("suspended")]
        run.set_state({key: states[key] | {"suspended": False} for key in suspended})
        variables.run(is_only_cleaning_up.set, True)
        await asyncio.shield(variables.run(self._inner.start, call, tool))

    def _keys_inside(self, call: ToolCall) -> list[str]:
        state = self._inner.run.context.state
        return list(keys_under(state, state_key(call.id) + SEPARATOR)) if log_key(call.id, 0) in state else []

    def _count_inside(self, call: ToolCall) -> int:
        return sum(f"{INNER_VALUE}cancelled." in key for key in self._keys_inside(call))


def _may_clean_up() -> bool:
    """Code that is only cleaning up has had the calls inside it do so already."""
    return not (is_run_stopping.get()() or is_only_cleaning_up.get())
