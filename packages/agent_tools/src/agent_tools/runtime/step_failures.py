"""Failed steps, and which of them a resume tries again.

- A failed step is not tried again once the code has taken another, since that may have made up for it.
- A step whose outcome is unknown runs again only once a person has approved that.
- A cleanup's failure that no code hears of ends the whole run, so that a person does.
"""

from __future__ import annotations

from collections.abc import Iterable

from attrs import evolve

from agent_core.extend.storage import dump_part

from ..errors import ToolCallError
from ..records.exceptions import advise, safe_text
from ..records.parts import ENTRY, ToolCall, ToolResult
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
from .suspension import Inner, callers

_FAILED = "failed_steps"
_FAILS_AGAIN = "fails_again"
_CUT = "cut_steps"
_REPORTED_AT = "cleanup_reported_at"
_NOT_TRIED_AGAIN = (
    "The workflow went on after a step had failed, so a resume replays that failure and does not try the step again. "
    "Deploy code that calls the step once more from here, or send an input, which begins anew and repeats every step."
)
_CLEANUP_GOES_ON = "Resume to try its failed step again. One that may have taken effect then waits for approval."
_CLEANUP_IS_GIVEN_UP = "It has no step to try again. Unless its code has changed, a resume goes on without the rest."
_MAY_HAVE_RUN = "It may have taken effect, but has no result to go on with. Supply one, or approve it to run it again."


class Failures:
    def __init__(self, inner: Inner) -> None:
        self.open: list[ToolCall] = []
        """The failed steps that the code has not gone on from."""
        self._inner, self._has_gone_on = inner, False
        self._in_cleanup: set[str] = set()
        self._denials: set[str] = set()

    @property
    def of_cleanup(self) -> list[ToolCall]:
        """The open ones that were taken to clean up."""
        return [call for call in self.open if call.id in self._in_cleanup]

    @property
    def is_settled(self) -> bool:
        """Whether the code has gone on from a failure, and no step has failed since."""
        return self._has_gone_on and not self.open

    def add(self, call: ToolCall, result: ToolResult, *, in_cleanup: bool) -> None:
        if result.status == "denied":  # A resume does not ask again.
            self._denials.add(result.text)
            return
        self.open.append(call)
        if in_cleanup:
            self._in_cleanup.add(call.id)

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

    def stop_for_cleanup(self, errors: list[Exception], cancelled: Iterable[ToolCall]) -> None:
        """Unless a person has denied the failed step, or has been told already that there is none to try again."""
        inner, failed = self._inner, self.of_cleanup
        causes = ((isinstance(error, ToolCallError) and error.__cause__) or error for error in errors)
        reasons = {reason: cause for cause in causes if (reason := safe_text(cause)) not in self._denials}
        if not reasons or (not failed and inner.saved(_REPORTED_AT) == inner.replay.length):
            return
        if not failed:
            inner.save(_REPORTED_AT, inner.replay.length)
        self.open = list(failed)
        self.reopen(cancelled)
        self.open.clear()
        advice = _CLEANUP_GOES_ON if failed else _CLEANUP_IS_GIVEN_UP
        name = inner.run.agent.name if inner.caller.name == ENTRY else inner.caller.name
        error = ToolCallError(f"A cleanup in {name} has failed: {'; '.join(sorted(reasons))}\n{advice}")
        error.__cause__ = reasons[min(reasons)]
        runs = list(inner.run.lineage())
        for caller in (inner, *callers.get()):  # One that had cancelled it would not get the error.
            if caller.run in runs:
                caller.stop(error)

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
