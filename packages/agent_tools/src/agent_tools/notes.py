"""How far each call of the latest reply has got.

Calls end in any order, but the log gets their results together and in call order. Until then a note for each call
stands in the context's state, so that a saved context is enough to go on after a pause or a crash.
"""

from __future__ import annotations

from typing import Any, Literal, TypedDict, cast

from agent_core import ContextProtocol
from agent_core.extend import JSONObject, load_part

from .parts import ToolCall, ToolResult, calls_in

INTERRUPTED = "The call was interrupted, and its outcome is unknown: it may or may not have taken effect."
_SUPERSEDED = "The call was not run: the user sent a new message instead."


class Note(TypedDict, total=False):
    waiting_for: Literal["approval", "result"]
    approved: bool
    arguments: JSONObject
    """The user's edit."""
    started: bool
    result: JSONObject


def note_key(call_id: str) -> str:
    return f"tools.call.{call_id}"


def note_of(context: ContextProtocol, call: ToolCall) -> Note:
    return cast(Note, context.state.get(note_key(call.id), {}))


def open_calls(context: ContextProtocol) -> tuple[ToolCall, ...]:
    """The calls whose results are not yet in the log, and that may still run."""
    return calls_in(context.messages[-1]) if context.messages else ()


def noted_result(note: Note) -> ToolResult | None:
    return cast(ToolResult, load_part(note["result"])) if "result" in note else None


def closing_result(context: ContextProtocol, call: ToolCall) -> ToolResult:
    """The result of a call that the conversation has moved on from."""
    note = note_of(context, call)
    if result := noted_result(note):
        return result
    # Without a note, the context may have been saved just before the call began.
    if note.get("started") or not note:
        return ToolResult(call.id, call.name, "interrupted", INTERRUPTED)
    return ToolResult(call.id, call.name, "denied", _SUPERSEDED)


def noting(call: ToolCall, note: Note | None) -> dict[str, Any]:
    """The state change that replaces a call's note."""
    return {note_key(call.id): note}
