"""Takes each recorded call, the model's or a tool's, from where it stands as far as it can go."""

from __future__ import annotations

import time
from collections.abc import Callable

from attrs import evolve

from agent_core import ConfigurationError, Event, GuardrailError, Message, Run
from agent_core.extend import Emit, charges_of, dump_part

from ..errors import ToolError, ToolMissing
from ..events import CallFinished, CallStarted, CallWaiting
from ..records.calls import Call, record, records_of
from ..records.nesting import log_key, parent_of, without_inner
from ..records.parts import ToolCall, ToolResult
from ..records.pending import (
    CallState,
    call_state,
    closing_result,
    has_waited,
    interrupted,
    saved_result,
    state_change,
    with_account,
    with_inner,
)
from ..records.results import result_of
from ..tools.tool import Tool
from . import guard
from .admission import Checked, check
from .catalog import Catalog
from .execution import Execution
from .inner import Inner
from .policy import guard_of
from .slots import Order, Slots

_STOPPED_BEFORE = "The call was not run: a check refused it."
_STOPPED_AFTER = "A check stopped the call, and its result is withheld. It may have taken effect."


class Dispatcher:
    def __init__(self, run: Run, catalog: Catalog, emit: Emit) -> None:
        self._run, self._catalog, self._emit = run, catalog, emit
        self._slots: dict[str | None, Slots] = {}
        self._order = Order()

    async def advance(self, call: ToolCall, tool: Tool | ToolError | None) -> ToolResult | None:
        """Does all that can be done for a call that a tool has made. None if it waits."""
        run = self._run
        if result := saved_result(run.context, call):
            return result
        parent = parent_of(call.id)
        if parent not in self._slots:
            self._slots[parent] = Slots(self._catalog.toolbox.max_parallel)
        if checked := await self._admit(call, tool):
            async with self._slots[parent].take(alone=checked.tool.alone):
                if self._is_held(call, checked) or self._is_queued(call, checked.tool):
                    return None
                execution = await self._execute(call, checked)
            await run.checkpoint()
            if execution.inner.stopped_by:
                raise execution.inner.stopped_by
        return saved_result(run.context, call)

    async def _admit(self, call: ToolCall, tool: Tool | ToolError | None = None) -> Checked | None:
        """The call if it is to run now. Otherwise it has been given its result, or waits."""
        self._order.enter(call.id)
        state = call_state(self._run.context, call)
        if state.get("suspended"):
            self._order.note_waiting(call.id, alone=False)
            self._report_waiting_inside(call)
            return None
        if state.get("approved") and state.get("had_deps") and self._run.deps is None:
            raise ConfigurationError(
                f"{call.name} is approved, but needs the run's deps, which are never stored. Pass deps= again."
            )
        try:
            if isinstance(tool, ToolError):
                raise tool
            tool = tool or await self._find(call)
            checked = check(evolve(call, arguments=state["arguments"]) if "arguments" in state else call, tool)
        except ToolError as error:
            if isinstance(error, ToolMissing) and has_waited(state):
                raise ConfigurationError(
                    f"The call {call.id!r} of {call.name} cannot go on, because the agent does not have that tool just "
                    f"now. It stays as it is: bring the tool back and resume, or deny the call, or send a new message. "
                    f"({error})"
                ) from None
            self._refuse(call, error)
            return None
        if not state.get("approved"):
            checked = await checked.judged(self._run.deps)
        if state.get("started"):
            if tool.invoke and (tool.idempotent or tool.resumable):
                return checked
            self._finish(call, closing_result(self._run.context, call))
        elif self._is_held(call, checked):
            return None
        elif checked.asks or state.get("waiting_for") == "approval":
            self._wait(call, tool, CallState(waiting_for="approval"))
        elif tool.invoke is None:
            self._wait(call, tool, CallState(waiting_for="result"))
        else:
            return checked
        return None

    def _is_held(self, call: ToolCall, checked: Checked) -> bool:
        """Makes the call wait if the guard objects. Ask again as it starts, since another may have ended."""
        state = call_state(self._run.context, call)
        if (
            state.get("approved")
            or state.get("started")
            or state.get("waiting_for") == "result"
            or "rewritten" in state
        ):
            return False
        reason = guard.objection(self._run, self._catalog.toolbox, checked)
        if reason:
            why = CallState(waiting_for="approval", reason=reason, waivable=not guard_of(self._run))
            self._wait(call, checked.tool, why)
        return bool(reason)

    def _is_queued(self, call: ToolCall, tool: Tool) -> bool:
        """Leaves the call for later if one that must come first waits."""
        if not self._order.holds_back(call.id, alone=tool.alone):
            return False
        self._update(call, CallState(queued=True))
        self._order.note_waiting(call.id, alone=tool.alone)
        return True

    async def _find(self, call: ToolCall) -> Tool:
        return await self._catalog.find(self._run, call.name)

    async def _execute(self, call: ToolCall, checked: Checked) -> Execution:
        """Afterwards the call has its result, or is suspended, or was stopped where it can go on."""
        before = call_state(self._run.context, call)
        await self._mark_started(call)
        inner = Inner(self._run, call, Dispatcher(self._run, self._catalog, self._emit).advance)
        execution = Execution(self._run, self._catalog, self._emit, checked, inner, before)
        try:
            result = await execution.perform()
        except BaseException:
            if checked.tool.resumable and inner.can_go_on:
                self._leave_open(call, execution)
                self._charge(execution)
            else:
                self._finish(call, execution.last_words or execution.cut_short(interrupted(self._run.context, call)))
                if parent_of(call.id):
                    self._charge(execution)
            raise
        if result:
            self._finish(call, result)
        elif execution.new_question:
            edit = CallState(arguments=before["arguments"]) if "arguments" in before else None
            self._run.set_state(state_change(call, edit))  # It has not started after all, and is not approved.
            self._wait(call, checked.tool, execution.new_question)
        elif inner.stopped_by is None:
            self._update(call, CallState(suspended=True, keeps_inner=True))
            self._order.note_waiting(call.id, alone=checked.tool.alone)
        elif isinstance(inner.stopped_by, GuardrailError) or not checked.tool.resumable:
            context = self._run.context
            withheld = with_inner(context, call, _stopped(call, execution))
            self._finish(call, with_account(context, withheld, quotes_results=False))
        else:
            self._leave_open(call, execution)
        if result is None or parent_of(call.id):
            self._charge(execution)
        return execution

    def _leave_open(self, call: ToolCall, execution: Execution) -> None:
        """The next run goes on inside it, unless the conversation moves on first."""
        state = CallState(stopped=True)
        if execution.last_words:
            state["last_words"] = dump_part(evolve(execution.last_words, inner=(), usage=None))
        self._update(call, state)

    def _charge(self, execution: Execution) -> None:
        """For tokens that no result in the log will carry."""
        if execution.usage:
            for charge in charges_of(Message("runtime", (), usage=execution.usage)):
                self._run.charge(charge)

    def _update(self, call: ToolCall, changes: CallState) -> None:
        self._run.set_state(state_change(call, call_state(self._run.context, call) | changes))

    async def _mark_started(self, call: ToolCall) -> None:
        run = self._run
        state = call_state(run.context, call)
        started = state | CallState(started=True, started_at=time.time())
        if state.get("started"):  # What it did before has been shown, and must not vanish.
            started["keeps_inner"] = True
            started.pop("stopped", None)
            started.pop("last_words", None)
        run.set_state(state_change(call, started))
        try:
            await run.checkpoint()
        except BaseException:
            run.set_state(state_change(call, state or None))
            raise
        self._report(CallStarted, call)

    def _wait(self, call: ToolCall, tool: Tool, why: CallState) -> None:
        state = call_state(self._run.context, call) | why
        if tool.untrusted:
            state["untrusted"] = True
        if state["waiting_for"] == "approval":
            state["parameters"] = tool.parameters
            is_gated = any(group.permitted and tool in group.tools for group in self._catalog.toolbox.groups)
            if (tool.needs_deps or is_gated) and self._run.deps is not None:
                state["had_deps"] = True
            if tool.on_waiting:
                tool.on_waiting(state.get("rewritten", call.arguments), self._run)
        self._run.set_state(state_change(call, state))
        self._order.note_waiting(call.id, alone=tool.alone)
        self._report(CallWaiting, call)

    def _refuse(self, call: ToolCall, error: ToolError) -> None:
        if call_state(self._run.context, call).get("started"):
            self._finish(call, closing_result(self._run.context, call))
        else:
            self._finish(call, result_of(call, error))

    def _finish(self, call: ToolCall, result: ToolResult) -> None:
        context = self._run.context
        edit = call_state(context, call).get("arguments")
        if edit is not None:
            result = evolve(result, edited_arguments=edit)
        self._store(call, with_inner(context, call, result))
        self._report(CallFinished, call, result)

    def _store(self, call: ToolCall, result: ToolResult) -> None:
        changes = state_change(call, CallState(result=dump_part(result)))
        if log_key(call.id, 0) in self._run.context.state:  # The result has what is to be kept of it.
            changes |= without_inner(self._run.context.state, [call.id])
        self._run.set_state(changes)

    def _report(self, event: Callable[[Call], Event], call: ToolCall, result: ToolResult | None = None) -> None:
        if self._run.streaming:  # Otherwise nobody reads it.
            self._emit(event(record(call, result, call_state(self._run.context, call), parent_of(call.id))))

    def _report_waiting_inside(self, call: ToolCall) -> None:
        if self._run.streaming:
            for inner in records_of(self._run.context, call, None, parent_of(call.id)):
                if inner.waiting_for:
                    self._emit(CallWaiting(inner))


def _stopped(call: ToolCall, execution: Execution) -> ToolResult:
    if execution.attempts:
        return ToolResult(call.id, call.name, "interrupted", _STOPPED_AFTER)
    return ToolResult(call.id, call.name, "denied", _STOPPED_BEFORE)
