"""Checks and runs one call."""

from __future__ import annotations

import asyncio
import copy
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from attrs import evolve, frozen

from agent_core import ConfigurationError, Event, Run, Timing, Usage
from agent_core.extend import (
    CONVERSATION_ID,
    Emit,
    JSONObject,
    ValidationError,
    json_text,
    resolve,
    revised,
    telemetry,
    to_json_value,
)

from ..errors import ToolError
from ..events import CallProgress
from ..hooks import ToolHook, tool_hooks
from ..records.parts import ToolCall, ToolResult
from ..records.results import result_of
from ..tools.coercion import coerce
from ..tools.tool import Tool
from .catalog import Catalog

logger = logging.getLogger("agent_tools")

_MAX_NESTING = 8


@frozen
class Checked:
    """A call that may run. Its arguments are mended to fit the schema; ``values`` are their Python form."""

    call: ToolCall
    tool: Tool
    values: JSONObject

    async def needs_approval(self) -> bool:
        rule = self.tool.needs_approval
        if isinstance(rule, bool):
            return rule
        properties = (self.tool.parameters.get("properties") or {}).items()
        defaults = {
            name: inner["default"] for name, inner in properties if isinstance(inner, dict) and "default" in inner
        }
        try:
            return bool(await resolve(rule(defaults | self.call.arguments)))
        except Exception:
            logger.warning(
                "The approval rule of %s failed, so the call waits for approval.", self.tool.name, exc_info=True
            )
            return True


def check(call: ToolCall, tool: Tool) -> Checked:
    """Raises ToolError, in words for the model, if the arguments do not fit."""
    try:
        # A copy, so that a tool which changes its arguments does not change the log.
        try:
            return Checked(call, tool, tool.arguments.load(copy.deepcopy(call.arguments)))
        except ValidationError:
            mended = coerce(call.arguments, tool.parameters)
            return Checked(evolve(call, arguments=mended), tool, tool.arguments.load(copy.deepcopy(mended)))
    except ValidationError as error:
        raise ToolError(f"The arguments of {call.name} are not valid: {error}. Correct them and call again.") from error
    except Exception as error:  # A server's broken schema, or a class whose constructor fails.
        reason = error if isinstance(error, ConfigurationError) else repr(error)
        raise ToolError(f"The arguments of {call.name} could not be checked: {reason}") from error


class Execution:
    """One call as it runs. A tool sees it as its ``ToolContext``."""

    def __init__(self, run: Run, catalog: Catalog, emit: Emit, call_id: str, depth: int = 0) -> None:
        self.run, self.deps, self.call_id = run, run.deps, call_id
        self.error: BaseException | None = None
        self.usage: Usage | None = None
        self._catalog, self._emit, self._depth = catalog, emit, depth
        self._loop = asyncio.get_running_loop()
        self._reply = run.context.messages[-1]
        self._inner_calls = 0

    @property
    def idempotency_key(self) -> str:
        made_at = self._reply.timing and self._reply.timing.started_at
        identity = ascii((self.run.context.state.get(CONVERSATION_ID), made_at, self.call_id))
        return hashlib.sha256(identity.encode()).hexdigest()[:32]

    def progress(self, text: str) -> None:
        self.emit(CallProgress(self.call_id, str(text)))

    def emit(self, event: Event) -> None:
        if asyncio._get_running_loop() is self._loop:
            self._emit(event)
        else:
            with suppress(RuntimeError):  # A thread that timed out may outlive the loop.
                self._loop.call_soon_threadsafe(self._emit, event)

    def add_usage(self, usage: Usage) -> None:
        self.usage = self.usage + usage if self.usage else usage

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Any:
        if self._depth == _MAX_NESTING:
            raise ToolError(f"Tools call each other more than {_MAX_NESTING} levels deep.")
        self._inner_calls += 1
        call = ToolCall(f"{self.call_id}.{self._inner_calls}", name, to_json_value(arguments))
        checked = check(call, await self._catalog.find(self.run, name))
        if checked.tool.invoke is None or await checked.needs_approval():
            raise ToolError(f"{name} needs the user's decision, so only the model can call it.")
        result = await Execution(self.run, self._catalog, self._emit, call.id, self._depth + 1).perform(checked)
        if result.usage:
            self.add_usage(result.usage)
        if result.status != "ok":
            raise ToolError(result.text)
        return result.value

    async def perform(self, checked: Checked) -> ToolResult:
        call, hooks = checked.call, tool_hooks(self.run)
        span = telemetry.start_span("execute_tool", call.name, {"tool.name": call.name, "tool.call.id": call.id})
        started_at, began = time.time(), time.monotonic()
        invoke: Callable[[ToolCall], Awaitable[Any]] = partial(self._invoke, checked)
        for hook in reversed(hooks):
            invoke = partial(_wrapped, hook, self.run, invoke)
        try:
            with telemetry.current(span):
                result = _processed(checked.tool, result_of(call, await invoke(call)))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            self.error = error
            # A tool may also raise CancelledError by awaiting something that was cancelled elsewhere.
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                if span:
                    telemetry.end_span(span, "cancelled")
                raise
            logger.debug("The call %s raised.", call.id, exc_info=True)
            result = result_of(call, error)
        result = evolve(result, usage=self.usage, timing=Timing(started_at, time.monotonic() - began))
        logger.info("%s (%s): %s in %.3f s", call.name, call.id, result.status, time.monotonic() - began)
        if span:
            if telemetry.captures_content():
                content = {"tool.call.arguments": json_text(call.arguments), "tool.call.result": result.shown}
                telemetry.annotate(span, content)
            telemetry.end_span(span, type(self.error).__name__ if self.error else None)
        for hook in hooks:
            result = await revised(result, hook.prepare_result(self.run, call, result))
        return result

    async def _invoke(self, checked: Checked, call: ToolCall) -> Any:
        tool = checked.tool
        assert tool.invoke, "A tool without a handler waits for its result and never gets here."
        values = checked.values if call is checked.call else check(call, tool).values
        seconds = tool.timeout or self._catalog.toolbox.timeout
        try:
            async with asyncio.timeout(seconds) as timeout:
                return await tool.invoke(values, self)
        except TimeoutError:
            if not timeout.expired():
                raise
            raise ToolError(f"{tool.name} timed out after {seconds:g} s. It may still have taken effect.") from None


def _wrapped(hook: ToolHook, run: Run, inner: Callable[[ToolCall], Awaitable[Any]], call: ToolCall) -> Awaitable[Any]:
    return hook.wrap_tool_call(run, call, inner)


def _processed(tool: Tool, result: ToolResult) -> ToolResult:
    if result.status != "ok":
        raise ToolError(result.text)
    if tool.output and (problems := tool.output.problems(result.value)):
        raise ToolError(f"{tool.name} ran, but its result does not fit its output schema: {'; '.join(problems)}.")
    for process in () if result.final else tool.process:
        result = evolve(result, value=to_json_value(process(result.value)))
    return result
