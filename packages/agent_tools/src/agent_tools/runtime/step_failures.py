"""Failed steps, and which of them a resume tries again.

- A failed step is not tried again once the code has taken another, since that may have made up for it.
- A step whose outcome is unknown runs again only once a person has approved that.
- An error that leaves the cleanup of a cancelled branch or call ends the whole run, so that a person hears of it.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from attrs import evolve

from agent_core.extend.storage import dump_part

from ..errors import ToolCallError, ToolError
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
from .replay import number_of, shown
from .step_branches import Task
from .suspension import Inner, callers

logger = logging.getLogger("agent_tools")

_FAILED = "failed_steps"
_FAILS_AGAIN = "fails_again"
_CUT = "cut_steps"
_REPORTED = "reported_cleanup"
_NOT_TRIED_AGAIN = (
    "The workflow went on after a step had failed, so a resume replays that failure and does not try the step again. "
    "Deploy code that calls the step once more from here, or send an input, which begins anew and repeats every step."
)
_CLEANUP_GOES_ON = (
    "Resume to try its failed step again, which waits for approval if it may have taken effect. "
    "Before that, you may supply the step's result, or deny it to give up the cleanup."
)
_CLEANUP_IS_GIVEN_UP = (
    "It has no step that can be tried again, so a resume goes on without the rest of it. "
    "First mend its code, or finish it by hand."
)
_MAY_HAVE_RUN = "It may have taken effect, but has no result to go on with. Supply one, or approve it to run it again."


class Failures:
    def __init__(self, inner: Inner) -> None:
        self.open: list[ToolCall] = []
        """The failed steps that the code has not gone on from."""
        self._inner, self._has_gone_on = inner, False
        self._of_cleanup: list[tuple[ToolCall, set[Task]]] = []
        self._denials: set[str] = set()

    @property
    def of_cleanup(self) -> list[ToolCall]:
        """The failed steps that were to clean up, and that nothing has followed from."""
        return [call for call, _ in self._of_cleanup]

    @property
    def is_settled(self) -> bool:
        """Whether the code has gone on from a failure, and no step has failed since."""
        return self._has_gone_on and not self.open

    def add(self, call: ToolCall, result: ToolResult, beside: Iterable[Task] | None) -> None:
        """For a step that was to clean up, ``beside`` has the branches that are in steps of their own."""
        if result.status == "denied":  # A resume does not ask again.
            self._denials.add(result.text)
            return
        self.open.append(call)
        if beside is not None:
            self._of_cleanup.append((call, set(beside)))

    def would_follow(self, branch: Task | None) -> bool:
        return any(branch not in beside for _, beside in self._of_cleanup)

    def note_work(self, branch: Task | None) -> None:
        """What a branch does may follow from a failed cleanup, unless it was busy with its own. None is any branch."""
        self._of_cleanup = [(call, beside) for call, beside in self._of_cleanup if branch in beside]

    def keep_cleanups(self, can_retry: Callable[[ToolCall], bool]) -> None:
        self._of_cleanup = [(call, beside) for call, beside in self._of_cleanup if can_retry(call)]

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
        reported = inner.saved(_REPORTED) or []
        causes = {id(cause): cause for cause in _causes(errors) if safe_text(cause) not in self._denials}.values()
        reasons = Counter(map(safe_text, causes)) - Counter(reported)
        if not reasons:
            return
        name = inner.run.agent.name if inner.caller.name == ENTRY else inner.caller.name
        text = f"A cleanup in {shown(name, inner.caller.arguments)} has failed: {'; '.join(sorted(reasons))}"
        cause = next(cause for cause in causes if safe_text(cause) in reasons)
        logger.error("A cleanup in %s has failed.", name, exc_info=cause)
        if not failed:
            inner.save(_REPORTED, [*reported, *reasons.elements()])
        self.open = list(failed)
        self.reopen(cancelled)
        self.open.clear()
        error = ToolCallError(f"{text}\n{_CLEANUP_GOES_ON if failed else _CLEANUP_IS_GIVEN_UP}")
        error.__cause__ = cause
        self._stop_callers(error)

    def _stop_callers(self, error: Exception) -> None:
        """One that has cancelled this call would not get the error, and any other might catch it."""
        runs = list(self._inner.run.lineage())
        around = [caller for caller in (*callers.get(), self._inner) if caller.run in runs]
        if first := around[0].stopped_by:
            advise(first, str(error))
        for caller in around:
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


def _causes(errors: Iterable[BaseException]) -> Iterator[BaseException]:
    """Without the groups around them, or the error that tells a caller that a workflow has failed."""
    for error in errors:
        if isinstance(error, BaseExceptionGroup):
            yield from _causes(error.exceptions)
        elif isinstance(error, ToolCallError) and error.__cause__:
            yield from _causes([error.__cause__])
        else:
            yield error
            if isinstance(earlier := error.__context__, ToolError):  # An inner cleanup has failed too.
                yield from _causes([earlier])
