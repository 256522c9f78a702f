"""Deciding the calls that wait."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from agent_core import ContextProtocol
from agent_core.extend import dump_part, to_json_value

from ..errors import DecisionError
from .calls import calls
from .parts import ToolCall, ToolResult
from .pending import CallState, call_state, open_calls, state_change
from .results import result_of

ContextT = TypeVar("ContextT", bound=ContextProtocol)


def approve(context: ContextT, call_id: str, arguments: Mapping[str, Any] | None = None) -> ContextT:
    """Lets the call run, with other ``arguments`` if given. They are validated when it runs."""
    call, state = _undecided(context, call_id)
    if state.get("waiting_for") == "result":
        raise DecisionError(f"{call.name} has no handler, so there is nothing to approve. Supply its result.")
    if arguments is not None and not isinstance(arguments, Mapping):
        raise DecisionError(f"Edited arguments must be a mapping, not {type(arguments).__name__}.")
    decided = CallState(approved=True)
    if arguments is not None and (edit := to_json_value(arguments)) != call.arguments:
        decided["arguments"] = edit
    return context.with_state(state_change(call, decided))


def deny(context: ContextT, call_id: str, reason: str = "") -> ContextT:
    """Refuses the call. The model is told, with the reason."""
    call, _ = _undecided(context, call_id)
    text = "The user denied this call, so it was not run." + (f" Reason: {reason}" if reason else "")
    denial = ToolResult(call.id, call.name, "denied", text)
    return context.with_state(state_change(call, CallState(result=dump_part(denial))))


def supply(context: ContextT, call_id: str, value: Any) -> ContextT:
    """Gives the call's result in place of running it. An exception is given as its error."""
    call, _ = _undecided(context, call_id)
    return context.with_state(state_change(call, CallState(result=dump_part(result_of(call, value)))))


def _undecided(context: ContextProtocol, call_id: str) -> tuple[ToolCall, CallState]:
    for call in open_calls(context):
        state = call_state(context, call)
        if call.id == call_id and "result" not in state and not state.get("started"):
            return call, state
    known = next((call for call in calls(context) if call.id == call_id), None)
    if known is None:
        reason = "is not in this context"
    elif known.status == "pending":
        reason = "has already started"
    else:
        reason = f"has ended as {known.status}"
    raise DecisionError(f"The call {call_id!r} {reason}, so it takes no decision.")
