"""How far each call of the latest reply has got.

Calls end in any order, but the log gets their results together and in call order. Until then each call's progress
stands in the context's state, so that a saved context is enough to go on after a pause or a crash.
"""

from __future__ import annotations

from typing import Any, Literal, TypedDict, cast

from agent_core import ContextProtocol
from agent_core.extend import JSONObject, load_part

from .parts import ToolCall, ToolResult, calls_in

INTERRUPTED = "The call was interrupted, and its outcome is unknown: it may or may not have taken effect."
_SUPERSEDED = "The call was not run: the user sent a new message instead."


class CallState(TypedDict, total=False):
    waiting_for: Literal["approval", "result"]
    approved: bool
    arguments: JSONObject
    """The user's edit."""
    started: bool
    result: JSONObject


def state_key(call_id: str) -> str:
    return f"tools.call.{call_id}"


def call_state(context: ContextProtocol, call: ToolCall) -> CallState:
    return cast(CallState, context.state.get(state_key(call.id), {}))


def open_calls(context: ContextProtocol) -> tuple[ToolCall, ...]:
    """The calls whose results are not yet in the log, and that may still run."""
    return calls_in(context.messages[-1]) if context.messages else ()


def saved_result(state: CallState) -> ToolResult | None:
    return cast(ToolResult, load_part(state["result"])) if "result" in state else None


def closing_result(context: ContextProtocol, call: ToolCall) -> ToolResult:
    """The result of a call that the conversation has moved on from."""
    state = call_state(context, call)
    if result := saved_result(state):
        return result
    # Without any state, the context may have been saved just before the call began.
    if state.get("started") or not state:
        return ToolResult(call.id, call.name, "interrupted", INTERRUPTED)
    return ToolResult(call.id, call.name, "denied", _SUPERSEDED)


def state_change(call: ToolCall, state: CallState | None) -> dict[str, Any]:
    """The state change that replaces a call's state."""
    return {state_key(call.id): state}
