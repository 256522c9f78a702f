"""Reading a conversation's calls, and deciding those that wait."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from attrs import frozen

from agent_core import ContextProtocol, Media, Timing
from agent_core.extend import JSONObject, dump_part, to_json_value

from .errors import DecisionError
from .notes import Note, closing_result, note_of, noted_result, noting, open_calls
from .parts import ResultStatus, ToolCall, ToolResult, calls_in, results_in
from .values import result_of

ContextT = TypeVar("ContextT", bound=ContextProtocol)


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


def record(call: ToolCall, result: ToolResult | None, note: Note | None = None) -> Call:
    arguments = copy.deepcopy(call.arguments)  # Changing them is how one makes an edit, and must not reach the log.
    if result is None:
        edit, waiting_for = (note.get("arguments"), note.get("waiting_for")) if note else (None, None)
        return Call(call.id, call.name, arguments, edited_arguments=edit, waiting_for=waiting_for)
    outcome = (result.status, result.value, result.media, result.edited_arguments)
    return Call(call.id, call.name, arguments, *outcome, timing=result.timing)


def calls(context: ContextProtocol) -> list[Call]:
    """Every call so far, in order."""
    results = {result.call_id: result for message in context.messages for result in results_in(message)}
    earlier = [call for message in context.messages[:-1] for call in calls_in(message)]
    records = [record(call, results.get(call.id) or closing_result(context, call)) for call in earlier]
    notes = [(call, note_of(context, call)) for call in open_calls(context)]
    return records + [record(call, noted_result(note), note) for call, note in notes]


def approve(context: ContextT, call_id: str, arguments: Mapping[str, Any] | None = None) -> ContextT:
    """Lets the call run, with other ``arguments`` if given. They are validated when it runs."""
    call, note = _undecided(context, call_id)
    if note.get("waiting_for") == "result":
        raise DecisionError(f"{call.name} has no handler, so there is nothing to approve. Supply its result.")
    if arguments is not None and not isinstance(arguments, Mapping):
        raise DecisionError(f"Edited arguments must be a mapping, not {type(arguments).__name__}.")
    decided = Note(approved=True)
    if arguments is not None and (edit := to_json_value(arguments)) != call.arguments:
        decided["arguments"] = edit
    return context.with_state(noting(call, decided))


def deny(context: ContextT, call_id: str, reason: str = "") -> ContextT:
    """Refuses the call. The model is told, with the reason."""
    call, _ = _undecided(context, call_id)
    text = "The user denied this call, so it was not run." + (f" Reason: {reason}" if reason else "")
    return context.with_state(noting(call, Note(result=dump_part(ToolResult(call.id, call.name, "denied", text)))))


def supply(context: ContextT, call_id: str, value: Any) -> ContextT:
    """Gives the call's result in place of running it. An exception is given as its error."""
    call, _ = _undecided(context, call_id)
    return context.with_state(noting(call, Note(result=dump_part(result_of(call, value)))))


def _undecided(context: ContextProtocol, call_id: str) -> tuple[ToolCall, Note]:
    for call in open_calls(context):
        note = note_of(context, call)
        if call.id == call_id and "result" not in note and not note.get("started"):
            return call, note
    known = next((call for call in calls(context) if call.id == call_id), None)
    state = "has already started" if known and known.status == "pending" else known and f"has ended as {known.status}"
    raise DecisionError(f"The call {call_id!r} {state or 'is not in this context'}, so it takes no decision.")
