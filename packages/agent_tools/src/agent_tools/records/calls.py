"""Reading a conversation's calls."""

from __future__ import annotations

import copy
from typing import Any, Literal

from attrs import frozen

from agent_core import ContextProtocol, Media, Timing
from agent_core.extend import JSONObject

from .parts import ResultStatus, ToolCall, ToolResult, calls_in, results_in
from .pending import CallState, call_state, closing_result, open_calls, saved_result


@frozen
class Call:
    """A call and its outcome. ``arguments`` are the model's; ``result`` is JSON data, or the error's text."""

    id: str
    name: str
    arguments: JSONObject
    status: ResultStatus | Literal["pending"] = "pending"
    result: Any = None
    media: tuple[Media, ...] = ()
    edited_arguments: JSONObject | None = None
    waiting_for: Literal["approval", "result"] | None = None
    timing: Timing | None = None


def arguments_used(call: Call) -> JSONObject:
    return call.arguments if call.edited_arguments is None else call.edited_arguments


def record(call: ToolCall, result: ToolResult | None, state: CallState | None = None) -> Call:
    arguments = copy.deepcopy(call.arguments)  # Changing them is how one makes an edit, and must not reach the log.
    if result is None:
        edit, waiting_for = (state.get("arguments"), state.get("waiting_for")) if state else (None, None)
        return Call(call.id, call.name, arguments, edited_arguments=edit, waiting_for=waiting_for)
    outcome = (result.status, result.value, result.media, result.edited_arguments)
    return Call(call.id, call.name, arguments, *outcome, timing=result.timing)


def calls(context: ContextProtocol) -> list[Call]:
    """Every call so far, in order."""
    results = {result.call_id: result for message in context.messages for result in results_in(message)}
    earlier = [call for message in context.messages[:-1] for call in calls_in(message)]
    records = [record(call, results.get(call.id) or closing_result(context, call)) for call in earlier]
    states = [(call, call_state(context, call)) for call in open_calls(context)]
    return records + [record(call, saved_result(state), state) for call, state in states]
