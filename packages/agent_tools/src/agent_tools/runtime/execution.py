"""Execution: one call as it runs, through the hooks and under its time limit.

Whatever the tool returns or raises becomes its result, which has passed the hooks. The exceptions are a call that waits
and an error that ends the whole run: a check's, a budget's, a failed save, or one that would lose a person's decision.
Recording the outcome is the scheduler's job.
"""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any, cast

from attrs import evolve

from agent_core import AgentError, BudgetError, Event, GuardrailError, Run, Timing, Usage
from agent_core.extend import JSONObject, to_json_value
from agent_core.extend.plumbing import Emit, call_back, defines, json_text, revised_by, telemetry, well_formed

from ..errors import ToolCallError, ToolError
from ..events import CallProgress
from ..hooks import ToolHook, tool_hooks
from ..records.exceptions import EXCEPTION, exception_in, safe_text, whole_text
from ..records.parts import ToolCall, ToolResult
from ..records.pending import (
    SEPARATOR,
    CallState,
    call_state,
    forgetting,
    has_waited,
    idempotency_key,
    inner_calls,
    inner_id,
    interrupted,
    unfinished_calls,
    with_account,
    with_inner,
)
from ..records.results import checked_result, result_of
from ..tools.tool import Delegate, Tool
from .admission import Checked, check, copied
from .catalog import Catalog
from .clock import Clock
from .guard import guard_of, lineage, mark, objection, shows_exceptions, source_of
from .step_values import step_of
from .steps import Steps
from .suspension import Inner, Suspended, is_cancelled_from_outside
from .waits import SLEEP, WAIT_FOR, checked_name, time_limit

logger = logging.getLogger("agent_tools")

_MAX_NESTING = 8


class Execution:
    """One call as it runs. A tool sees it as its ``ToolContext``."""

    def __init__(
        self, run: Run, catalog: Catalog, emit: Emit, checked: Checked, inner: Inner, state: CallState
    ) -> None:
        """``state`` is where the call stood before this start."""
        self.run, self.deps, self.call_id = run, run.deps, checked.call.id
        self.tool, self.inner = checked.tool, inner
        self.steps: Steps
        """Only a resumable tool has them."""
        if self.tool.resumable:
            self.steps = Steps(inner)
        self.arguments = checked.call.arguments
        """As they are after any edit, and after the hooks."""
        self.result: ToolResult | None = None
        """As the scheduler has recorded it."""
        self.error: BaseException | None = None
        self.usage: Usage | None = None
        self.details: JSONObject | None = None
        self.partial_result = ""
        self.remark: str | None = None
        """What the model is told beside the value, which keeps its shape for code."""
        self.last_words: ToolResult | None = None
        """The result of a call that was stopped, if its tool had something to leave."""
        self.attempts = 0
        """How often the hooks have let the tool run."""
        self.new_question: CallState | None = None
        """What the call must wait for before it starts, because a hook has changed its arguments."""
        self._catalog, self._emit, self._checked, self._state = catalog, emit, checked, state
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._reply = run.context.messages[-1]
        self._unrecorded_calls = 0
        self._unrecorded_failures: list[ToolResult] = []
        self._cut_inside: list[str] = []
        self.timed_out = self._has_failed = False
        self._raised_by_tool: Exception | None = None

    @property
    def idempotency_key(self) -> str:
        return idempotency_key(self._reply, self.call_id, self.run.context, lineage(self.run)[0].context)

    @property
    def calls_others(self) -> bool:
        """Whether its result may hold another tool's."""
        return self.tool.resumable or isinstance(self.tool, Delegate) or self._unrecorded_calls > 0

    def progress(self, text: str) -> None:
        self.emit(CallProgress(self.call_id, str(text)))

    def emit(self, event: Event) -> None:
        if threading.get_ident() == self._thread:
            self._emit(event)
        else:
            with suppress(RuntimeError):  # A thread that timed out may outlive the loop.
                self._loop.call_soon_threadsafe(self._emit, event)

    def add_usage(self, usage: Usage) -> None:
        self.usage = self.usage + usage if self.usage else usage

    def call(self, name: Any, arguments: Any = None) -> Coroutine[Any, Any, Any]:
        # Asked now, since shield and gather go on in a task that does not see the exception.
        return self._call(name, arguments, self.steps.handled() if self.tool.resumable else None)

    async def _call(self, name: Any, arguments: Any, handled: BaseException | None) -> Any:
        if self.call_id.count(SEPARATOR) >= _MAX_NESTING:
            raise ToolError(f"Tools call each other more than {_MAX_NESTING} levels deep.")
        step = step_of(self._catalog.as_named_by(self.tool, name) if isinstance(name, str) else name, arguments)
        if self.tool.resumable:
            result = await self.steps.take(step.name, step.arguments, step.tool, handled=handled)
        else:
            result = await self._call_unrecorded(step.name, step.arguments, step.tool)
            if result.usage:
                self.add_usage(result.usage)
            if result.status != "ok":
                self._unrecorded_failures.append(result)
        if result.status != "ok":
            error = ToolError(result.text)  # A tool may pass these words on, so a replay must give the same.
            error.add_note(f"It is from the call of {step.name}, id {result.call_id}.")
            raise error
        try:
            return step.value_of(result, self.inner if self.tool.resumable else None)
        except ToolError:
            if self.tool.resumable and step.can_never_use(result):
                self.steps.refuse(result)
            raise

    async def sleep(self, until: timedelta | datetime | float) -> None:
        await self._wait(SLEEP, time_limit(until))

    async def wait_for(self, name: str, *, timeout: timedelta | datetime | float | None = None) -> Any:
        limit = {} if timeout is None else time_limit(timeout)
        return await self._wait(WAIT_FOR, {"signal": checked_name(name)} | limit)

    async def _wait(self, tool: Tool, arguments: JSONObject) -> Any:
        if not self.tool.resumable:
            raise ToolError(f"{self.tool.name} cannot use {tool.name}, because it is not marked resumable=True.")
        result = await self.steps.take(tool.name, arguments, tool, is_wait=True)
        if result.status == "error":
            raise TimeoutError(result.text.removeprefix("TimeoutError: "))
        if result.status != "ok":
            raise ToolError(result.text)
        return copied(result.value)

    async def _call_unrecorded(self, name: str, arguments: Mapping[str, Any], tool: Tool | None) -> ToolResult:
        """For a tool that cannot be run again from its start, and so cannot wait."""
        run = self.run
        self._unrecorded_calls += 1
        call = ToolCall(inner_id(self.call_id, str(self._unrecorded_calls)), name, to_json_value(arguments))
        checked = await check(call, tool or await self._catalog.find(run, name)).judged(self.deps)
        cannot_wait = f"{name} needs the user's decision, so only the model or a resumable tool can call it."
        if not checked.tool.invoke or checked.asks or objection(run, self._catalog.toolbox, checked):
            raise ToolError(cannot_wait)
        execution = Execution(run, self._catalog, self._emit, checked, self.inner.beneath(call), CallState())
        if checked.tool.resumable:  # What it saved before a crash may have been for other arguments.
            run.set_state(forgetting(run.context, [call]))
        try:
            result = await execution.perform()
            if execution.inner.stopped_by:
                self.inner.stop(execution.inner.stopped_by)
                raise Suspended
            return result or execution.cut_short(ToolResult(call.id, name, "error", cannot_wait))
        except asyncio.CancelledError:
            if checked.tool.resumable:  # Its record is about to go, so this call's result tells of it.
                self._cut_inside.append(f"{name}: {execution.cut_short(interrupted(run.context, call)).text}")
            raise
        finally:
            if checked.tool.resumable:
                run.set_state(forgetting(run.context, [call]))

    async def perform(self) -> ToolResult | None:
        """None if the call waits, or has stopped the run."""
        call = self._checked.call
        span = telemetry.start_span("execute_tool", call.name, {"tool.name": call.name, "tool.call.id": call.id})
        started_at, began = time.time(), time.monotonic()
        try:
            with telemetry.current(span):
                result = await self._outcome()
        except BaseException:
            if span:
                telemetry.end_span(span, "cancelled")
            await self._keep_last_words()
            raise
        seconds = time.monotonic() - began
        logger.info("%s (%s): %s in %.3f s", call.name, call.id, result.status if result else "pending", seconds)
        if span:
            if result and telemetry.captures_content():
                content = {"tool.call.arguments": json_text(call.arguments), "tool.call.result": result.shown}
                telemetry.annotate(span, content)
            failure = self.inner.stopped_by or self.error
            telemetry.end_span(span, type(failure).__name__ if failure else None)
        if result is None:
            return None
        timing = Timing(started_at, seconds)
        # What read_result gives may be the model's own earlier words.
        composed = self.calls_others or self.tool.loop_role == "reader"
        keep = self.tool.keep if result.status == "ok" else None
        result = evolve(result, usage=self.usage, timing=timing, details=self._details(), composed=composed, keep=keep)
        if self.remark:
            result = evolve(result, remark=self.remark)
        if result.status != "ok":
            # A plain tool's error is all that it has to say.
            result = self.cut_short(result, with_partial=self.timed_out or self.tool.resumable)
        return await self._prepared(result)

    def cut_short(self, result: ToolResult, *, with_partial: bool = False) -> ToolResult:
        """The result of a call that did not end well, with what it had done."""
        context = self.run.context
        result = with_account(context, with_inner(context, self._checked.call, result))
        told = [result.text, *self._cut_inside, self.partial_result if with_partial else ""]
        return evolve(result, value=well_formed("\n".join(filter(None, told))), usage=self.usage)

    def _details(self) -> JSONObject | None:
        if self.details is None:
            return None
        try:
            return dict(to_json_value(self.details))
        except Exception:  # The call has run, so its result must be kept.
            logger.warning("The details of %s are not a JSON object, and are left out.", self.call_id, exc_info=True)
            return None

    async def _keep_last_words(self) -> None:
        """They pass the hooks like any result, since a hook may be there to remove secrets."""
        if self.partial_result or self.details or self.calls_others:
            result = evolve(interrupted(self.run.context, self._checked.call), details=self._details())
            with suppress(Exception):
                self.last_words = await self._prepared(self.cut_short(result, with_partial=True))

    async def _outcome(self) -> ToolResult | None:
        call, inner = self._checked.call, self.inner
        invoke: Callable[[ToolCall], Awaitable[Any]] = self._invoke
        hooks = [hook for hook in tool_hooks(self.run) if defines(hook, "wrap_tool_call")]
        for hook in reversed(hooks):
            invoke = partial(_wrapped, hook, self.run, invoke)
        if hooks:  # They may change the arguments in place.
            call = evolve(call, arguments=copied(call.arguments))
        try:
            async with self.steps if self.tool.resumable else inner:
                value = await invoke(call)
            if inner.waits or inner.stopped_by:
                return None
            if self.tool.process:
                return await call_back(checked_result, self.tool, call, value)
            return checked_result(self.tool, call, value)
        except BaseException as error:
            if not _is_the_calls_own(error):
                raise
            if self._ends_the_run(error):
                inner.stop(cast(Exception, error))
            if inner.waits or inner.stopped_by:
                return None
            self.error = error
            return self._failure(error)
        finally:
            if self.tool.untrusted and not inner.waits:  # An error or a partial result can carry their words too.
                mark(self.run, source_of(call))

    def _ends_the_run(self, error: BaseException) -> bool:
        """A budget that a tool has set for some work of its own is only that tool's concern."""
        if isinstance(error, BudgetError):
            return error is not self._raised_by_tool
        return isinstance(error, GuardrailError) or self._would_lose_a_decision(error)

    def _would_lose_a_decision(self, error: BaseException) -> bool:
        """Whether it has failed on its way back to a call that a person was asked about, as it may without deps."""
        if not self._state.get("started") or not isinstance(error, Exception):
            return False
        if isinstance(error, ToolError | ToolCallError | ExceptionGroup):  # These are outcomes, not mistakes.
            return False
        context = self.run.context
        return any(has_waited(call_state(context, call)) for *_, call in unfinished_calls(context, self._checked.call))

    def _failure(self, error: BaseException) -> ToolResult:
        call = self._checked.call
        shows = shows_exceptions(self.run)
        if shows is False and not isinstance(error, ToolError):
            told = f"{call.name} failed with an internal error."
        else:
            told = whole_text(error) if shows else safe_text(error, self.tool.function)
            if kind := self._unexpected(error):
                self.details = (self._details() or {}) | {EXCEPTION: kind}
        level = logging.DEBUG if told == whole_text(error) else logging.ERROR
        logger.log(level, "The call %s of %s raised.", call.id, call.name, exc_info=error)
        return result_of(call, error if level == logging.DEBUG else ToolError(told))

    def _unexpected(self, error: BaseException) -> str | None:
        """The type of an exception that was not written for users: this error, or an inner call's that it quotes."""
        if not isinstance(error, AgentError | ToolError):
            return type(error).__name__
        recorded = (result for _, result in inner_calls(self.run.context, self._checked.call) if result)
        for result in (*recorded, *self._unrecorded_failures):
            kind = exception_in(result.status, result.details)
            if kind and result.text in str(error):
                return kind
        return None

    async def _prepared(self, result: ToolResult) -> ToolResult | None:
        try:
            if hooks := tool_hooks(self.run):
                result = await revised_by(hooks, "prepare_result", self.run, self._checked.call, result)
        except (GuardrailError, BudgetError) as error:
            self.inner.stop(error)
            return None
        return result

    async def _invoke(self, call: ToolCall) -> Any:
        checked, tool = self._checked, self.tool
        assert tool.invoke, "A tool without a handler waits for its result and never gets here."
        is_as_admitted = call is checked.call and "rewritten" not in self._state
        values = checked.values if is_as_admitted else await self._values_from_hooks(call)
        if tool.resumable and self.attempts:
            await self.steps.begin_again(goes_on=self._has_failed and call.arguments == self.arguments)
        self.arguments, self._has_failed = call.arguments, False
        seconds = tool.timeout or self._catalog.toolbox.timeout
        self.attempts += 1
        clock = Clock(float(seconds))
        try:
            async with clock:
                return await tool.invoke(values, self)
        except Exception as error:
            self._has_failed = True
            if isinstance(error, TimeoutError) and clock.expired:
                self.timed_out = True
                self.inner.cancel_calls()
                raise ToolError(f"{tool.name} timed out after {seconds:g} s. It may still have taken effect.") from None
            self._raised_by_tool = error
            raise

    async def _values_from_hooks(self, call: ToolCall) -> JSONObject:
        """A call that needs approval runs only with arguments that a person has seen."""
        state, changed = self._state, check(call, self.tool)
        if changed.call.arguments == state.get("rewritten", self._checked.call.arguments):
            return changed.values
        changed = await changed.judged(self.deps)
        objected = None if state.get("started") else objection(self.run, self._catalog.toolbox, changed)
        if not (state.get("approved") or changed.asks or objected):
            return changed.values
        # To wait now would repeat what has run, and to ask a third time might never end.
        if self.attempts or state.get("started") or "rewritten" in state:
            raise ToolError(
                f"{call.name} was not run with the arguments that a hook gave it: nobody has approved them."
            )
        self.new_question = CallState(
            waiting_for="approval",
            rewritten=to_json_value(changed.call.arguments),
            reason=f"A hook has changed the arguments. {objected or ''}".strip(),
            waivable=not (objected and guard_of(self.run)),
        )
        self.inner.waits = True
        raise Suspended


def _is_the_calls_own(error: BaseException) -> bool:
    """False for what is aimed at the whole task or program."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_the_calls_own, error.exceptions))
    if isinstance(error, asyncio.CancelledError):
        # A tool may also raise it by awaiting something that was cancelled elsewhere.
        return not is_cancelled_from_outside()
    return isinstance(error, Exception | SystemExit | Suspended)


def _wrapped(hook: ToolHook, run: Run, inner: Callable[[ToolCall], Awaitable[Any]], call: ToolCall) -> Awaitable[Any]:
    return hook.wrap_tool_call(run, call, inner)
