"""The scheduler: which calls run, in what order, and how their results reach the context.

A call, the model's or a tool's, is taken from where its state says that it stands as far as it can go: it is refused,
waits, or runs.

- A call is saved as started before it runs, and its result is saved before anything else begins in its place. Only a
  tool's call that changes nothing and may be repeated does not wait for the first of those saves.
- A call with a result never runs again. One that had started does only if its tool is idempotent or resumable.
- No call passes one that must run alone, even while that one waits.
- When a run is stopped, a resumable call stays open, as does an idempotent one that a tool made. Any other that was
  running ends as interrupted.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager

from attrs import evolve

from agent_core import ConfigurationError, Context, Event, GuardrailError, Message, Run
from agent_core.extend import charges_in
from agent_core.extend.plumbing import Emit, call_back, defines
from agent_core.extend.storage import dump_part

from ..errors import ToolError, ToolMissing
from ..events import CallFinished, CallStarted, CallWaiting
from ..hooks import ToolHook, tool_hooks
from ..records.calls import Call, record, records_of
from ..records.parts import ToolCall, ToolResult
from ..records.pending import (
    CallState,
    call_state,
    cleanup_waits,
    closing_result,
    has_steps_inside,
    has_waited,
    interrupted,
    log_key,
    parent_of,
    saved_result,
    state_change,
    with_account,
    with_inner,
    without_inner,
)
from ..records.results import result_of
from ..tools.tool import Tool, runs_alone
from ..tools.toolbox import workflow_in
from . import guard
from .admission import Checked, check
from .agents import keep_in_callers
from .catalog import Catalog
from .execution import Execution
from .gate import Passage
from .suspension import Inner, is_only_cleaning_up
from .waits import put_back, waiting_state, wake_steps

_CANCELLED = "The call was not run: its caller cancelled it."
_STOPPED_BEFORE = "The call was not run: a check refused it."
_STOPPED_AFTER = "A check stopped the call, and its result is withheld. It may have taken effect."


class Scheduler:
    """For the calls that one tool makes, which come one at a time."""

    def __init__(self, run: Run, catalog: Catalog, emit: Emit) -> None:
        self._run, self._catalog, self._emit = run, catalog, emit
        self._slots: dict[str | None, _Slots] = {}
        self._order = _Order()

    async def advance(self, call: ToolCall, tool: Tool | ToolError | None) -> ToolResult | None:
        """Does all that can be done for a call that a tool has made. None if it waits."""
        run = self._run
        if result := saved_result(run.context, call):
            return result
        parent = parent_of(call.id)
        if parent not in self._slots:
            self._slots[parent] = _Slots(self._catalog.toolbox.max_parallel)
        if checked := await self._admit(call, tool):
            admitted_in = run.context
            async with self._slots[parent].take(alone=runs_alone(checked.tool)):
                may_have_changed = run.parent or run.context is not admitted_in
                if (may_have_changed and self._is_held(call, checked)) or self._is_queued(call, checked.tool):
                    return None
                execution = await self._execute(call, checked)
            await run.checkpoint()
            if execution.inner.stopped_by:
                raise execution.inner.stopped_by
            return execution.result
        return saved_result(run.context, call)

    def has_room(self, call: ToolCall) -> bool:
        """Whether the call need not wait for others to end."""
        slots = self._slots.get(parent_of(call.id))
        return slots is None or slots.has_room

    def wake(self, waiting: Collection[ToolCall], *, is_idle: bool) -> list[ToolCall]:
        """Ends the waits in these calls whose time or signal has come. Gives the calls that may now get further."""
        run = self._run
        if not wake_steps(run, (call.id for call in waiting), keep_in_callers(run), is_idle=is_idle):
            return []
        keep_in_callers(run)  # A signal and the wait that took it are saved together.
        woken = [
            call
            for call in waiting
            if "result" in (state := call_state(run.context, call))
            or state.get("queued")
            or state.get("suspended") is False
        ]
        self._order.forget(*(call.id for call in woken))
        return woken

    def withdraw(self, call: ToolCall) -> None:
        """Closes a call that is not running, and whose result nobody will read."""
        self._order.forget(call.id)
        if result := saved_result(self._run.context, call):
            guard.lineage(self._run)[0].set_state(put_back(call, result))
        elif call_state(self._run.context, call):
            self._finish(call, closing_result(self._run.context, call, _CANCELLED))
        else:  # It was cancelled before it came to be admitted.
            self._finish(call, ToolResult(call.id, call.name, "denied", _CANCELLED))

    async def _admit(self, call: ToolCall, tool: Tool | ToolError | None = None) -> Checked | None:
        """The call if it is to run now. Otherwise it has been given its result, or waits."""
        self._order.enter(call.id)
        state = call_state(self._run.context, call)
        if is_only_cleaning_up.get():
            if not has_steps_inside(self._run.context, call):
                return None
        elif state.get("suspended"):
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
        if (hooks := tool_hooks(self._run)) and (given := await self._supplied(hooks, call, tool)):
            self._finish(call, given)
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
            self._wait(call, tool, waiting_state(self._run, call, tool))
        else:
            return checked
        return None

    async def _supplied(self, hooks: list[ToolHook], call: ToolCall, tool: Tool) -> ToolResult | None:
        """The loop's own tools always run, since they read only this conversation and its list of tools."""
        if tool.loop_role:
            return None
        for hook in hooks:
            if not defines(hook, "supply_result"):
                continue
            if given := await call_back(hook.supply_result, self._run, call, lock=self._run.hook_lock):
                return evolve(given, call_id=call.id, name=call.name)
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
            why = CallState(waiting_for="approval", reason=reason, waivable=not guard.guard_of(self._run))
            self._wait(call, checked.tool, why)
        return bool(reason)

    def _is_queued(self, call: ToolCall, tool: Tool) -> bool:
        """Leaves the call for later if one that must come first waits."""
        if is_only_cleaning_up.get() or not self._order.holds_back(call.id, alone=tool.alone):
            return False
        self._update(call, CallState(queued=True))
        self._order.note_waiting(call.id, alone=tool.alone)
        return True

    async def _find(self, call: ToolCall) -> Tool:
        return await self._catalog.find(self._run, call.name)

    async def _execute(self, call: ToolCall, checked: Checked) -> Execution:
        """Afterwards the call has its result, or is suspended, or was stopped where it can go on."""
        async with Passage(checked.tool.resumable, lambda: keep_in_callers(self._run)):
            return await self._perform(call, checked)

    async def _perform(self, call: ToolCall, checked: Checked) -> Execution:
        before = call_state(self._run.context, call)
        await self._mark_started(call, checked.tool)
        inner = Inner(self._run, call, Scheduler(self._run, self._catalog, self._emit))
        execution = Execution(self._run, self._catalog, self._emit, checked, inner, before)
        try:
            result = await execution.perform()
        except BaseException:
            # The model can ask again for a call that was interrupted, but a program would fail on it.
            can_repeat = checked.tool.resumable or (checked.tool.idempotent and parent_of(call.id))
            if can_repeat and inner.can_go_on:
                self._leave_open(call, execution)
                self._charge(execution)
            else:
                self._finish(call, execution.last_words or execution.cut_short(interrupted(self._run.context, call)))
                if parent_of(call.id):
                    self._charge(execution)
            raise
        if result:
            execution.result = self._finish(call, result)
            is_harmless = checked.tool.idempotent or checked.tool.read_only or checked.tool.resumable
            if execution.timed_out and parent_of(call.id) and not is_harmless:
                self._update(call, CallState(may_have_run=True))
        elif execution.new_question:
            edit = CallState(arguments=before["arguments"]) if "arguments" in before else None
            self._run.set_state(state_change(call, edit))  # It has not started after all, and is not approved.
            self._wait(call, checked.tool, execution.new_question)
        elif inner.stopped_by is None:
            # One that has only cleaned up has not been taken as far as it can go.
            is_stopped = is_only_cleaning_up.get() and not (
                before.get("suspended") or cleanup_waits(self._run.context, call)
            )
            self._update(call, CallState(suspended=False, stopped=True) if is_stopped else CallState(suspended=True))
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
            for charge in charges_in(Context([Message("runtime", (), usage=execution.usage)])):
                self._run.charge(charge)

    def _update(self, call: ToolCall, changes: CallState) -> None:
        self._run.set_state(state_change(call, call_state(self._run.context, call) | changes))

    async def _mark_started(self, call: ToolCall, tool: Tool) -> None:
        run = self._run
        state = call_state(run.context, call)
        started = state | CallState(started=True, started_at=time.time())
        started.pop("stopped", None)
        started.pop("last_words", None)
        run.set_state(state_change(call, started))
        # If a crash loses the start of such a call, the replay makes it again, just as it would with the start.
        may_be_forgotten = parent_of(call.id) and tool.read_only and tool.idempotent
        try:
            if not may_be_forgotten:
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

    def _finish(self, call: ToolCall, result: ToolResult) -> ToolResult:
        context = self._run.context
        state = call_state(context, call)
        if "arguments" in state:
            result = evolve(result, edited_arguments=state["arguments"])
        if "decision" in state:
            result = evolve(result, decision=state["decision"])
        self._store(call, with_inner(context, call, result))
        self._report(CallFinished, call, result)
        return result

    def _store(self, call: ToolCall, result: ToolResult) -> None:
        changes = state_change(call, CallState(result=dump_part(result)))
        # The result has what is to be kept of its log, unless a workflow may try the step again from where it failed.
        may_go_on = result.status == "error" and parent_of(call.id) and workflow_in(self._catalog.toolbox)
        if log_key(call.id, 0) in self._run.context.state and not may_go_on:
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


class _Slots:
    """Lets calls run in the order that they came, at most ``width`` at a time, and some of them alone."""

    def __init__(self, width: int) -> None:
        self._width = self._free = width
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()

    @property
    def has_room(self) -> bool:
        return self._free > 0 and not self._queue.locked()

    @asynccontextmanager
    async def take(self, *, alone: bool) -> AsyncIterator[None]:
        places = self._width if alone else 1
        async with self._queue:
            while self._free < places:
                self._freed.clear()
                await self._freed.wait()
            self._free -= places
        try:
            yield
        finally:
            self._free += places
            self._freed.set()


class _Order:
    """No call crosses one that runs alone, even while one of them waits for a decision."""

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._waiting: dict[str, bool] = {}
        """Whether each runs alone."""
        self._first_waiting = self._first_waiting_alone = math.inf

    def enter(self, call_id: str) -> None:
        self._positions.setdefault(call_id, len(self._positions))

    def note_waiting(self, call_id: str, *, alone: bool) -> None:
        position, self._waiting[call_id] = self._positions[call_id], alone
        self._first_waiting = min(self._first_waiting, position)
        if alone:
            self._first_waiting_alone = min(self._first_waiting_alone, position)

    def forget(self, *call_ids: str) -> None:
        if [self._waiting.pop(id) for id in call_ids if id in self._waiting]:
            self._first_waiting = self._first_waiting_alone = math.inf
            for other, alone in self._waiting.items():
                self.note_waiting(other, alone=alone)

    def holds_back(self, call_id: str, *, alone: bool) -> bool:
        return self._positions[call_id] > (self._first_waiting if alone else self._first_waiting_alone)
