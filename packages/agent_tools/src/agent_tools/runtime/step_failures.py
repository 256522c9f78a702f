"""Failed steps, and which of them a resume tries again.

- A failed step is not tried again once the code has taken another, since that may have made up for it.
- A step whose outcome is unknown runs again only once a person has approved that.
"""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve

from agent_core.extend.storage import dump_part

from ..records.exceptions import advise
from ..records.parts import ToolCall
from ..records.pending import (
    CallState,
    call_state,
    call_states,
    inner_context,
    inner_id,
    inner_key,
    open_calls,
    parent_of,
    path_to,
    saved_result,
    savers_of,
    state_change,
)
from .replay import number_of
from .suspension import Inner

_FAILED = "failed_steps"
_FAILS_AGAIN = "fails_again"
_CUT = "cut_steps"
_NOT_TRIED_AGAIN = (
    "The workflow went on after a step had failed, so a resume replays that failure and does not try the step again. "
    "Deploy code that calls the step once more from here, or send an input, which begins anew and repeats every step."
)
_MAY_HAVE_RUN = "It may have taken effect, but has no result to go on with. Supply one, or approve it to run it again."


class Failures:
    def __init__(self, inner: Inner) -> None:
        self.open: list[ToolCall] = []
        """The failed steps that the code has not gone on from."""
        self._inner, self._has_gone_on = inner, False

    @property
    def is_settled(self) -> bool:
        """Whether the code has gone on from a failure, and no step has failed since."""
        return self._has_gone_on and not self.open

    def go_on(self) -> None:
        self._has_gone_on |= bool(self.open)
        self.open.clear()

    def leave_to_caller(self, *, with_steps: bool) -> None:
        """A workflow may try the whole call again, and then these steps in it."""
        if parent_of(self._inner.caller.id) or self._inner.run.parent:
            self._inner.save(_FAILS_AGAIN, self._fails_again() or None)
        if self.open and with_steps:
            self._inner.save(_FAILED, [number_of(call.id) for call in self.open])

    def note_cut(self, cancelled: list[ToolCall]) -> None:
        """The steps that ended because the caller cancelled this call. A workflow may go on with them after all."""
        if cancelled or self._inner.saved(_CUT):
            self._inner.save(_CUT, [number_of(call.id) for call in cancelled] or None)

    def prepare_resume(self, error: Exception, cancelled: Iterable[ToolCall]) -> None:
        """Reopens what the error has ended, and adds to it what a person must do."""
        run = self._inner.run
        if self._fails_again():
            advise(error, _NOT_TRIED_AGAIN)
        if self._inner.stopped_by:
            return
        self.reopen(cancelled)
        states = call_states(run.context).items()
        undecided = (id for id, state in states if state.get("reason") == _MAY_HAVE_RUN and path_to(run.context, id))
        if not run.parent and (id := next(undecided, None)):
            advise(error, f"Approve the call {id} to run it again, or supply its result. Then resume.")

    def _fails_again(self) -> bool:
        """Whether a resume replays a failure, here or in the code of a step that has failed."""
        insides = (inner_context(self._inner.run.context, call.id) for call in self.open)
        return self.is_settled or any(
            key in inside.state
            for inside in insides
            for key in (_FAILS_AGAIN, *(inner_key(job.id, _FAILS_AGAIN) for job in open_calls(inside)))
        )

    def reopen(self, cancelled: Iterable[ToolCall]) -> None:
        for call in self.open:
            self._reopen(call)
        for call in cancelled:
            self._reopen(call, unless_ok=True)
            self._reopen_cut_inside(call)

    def _reopen_cut_inside(self, call: ToolCall) -> None:
        run = self._inner.run
        for caller in list(savers_of(run.context, call, _CUT)):
            key = inner_key(caller, _CUT)
            for number in run.context.state[key]:
                self._reopen(ToolCall(inner_id(caller, number), ""), unless_ok=True)
            run.set_state({key: None})

    def _reopen(self, call: ToolCall, *, unless_ok: bool = False) -> None:
        run = self._inner.run
        result = saved_result(run.context, call)
        if result is None or result.status == "denied" or (unless_ok and result.status == "ok"):
            return
        state = CallState(last_words=dump_part(evolve(result, usage=None)))
        if result.status != "error" or call_state(run.context, call).get("may_have_run"):
            state |= CallState(waiting_for="approval", reason=_MAY_HAVE_RUN)
            if result.edited_arguments is not None:
                state["arguments"] = result.edited_arguments
        run.set_state(state_change(call, state))
        failed_inside = run.context.state.get(inner_key(call.id, _FAILED), ())
        place = inner_key(parent_of(call.id) or "", f"place.{number_of(call.id)}")
        run.set_state({place: None, inner_key(call.id, _FAILED): None})
        for number in failed_inside:
            self._reopen(ToolCall(inner_id(call.id, number), ""))
