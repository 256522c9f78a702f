"""What a person decides about the calls that wait, and what a copy of a conversation may do with them.

A decision only changes the context: the next run acts on it. A call takes a decision until it has started, at any
depth, and deciding one wakes the calls that it is inside. A fork makes no call that its original would make unasked.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

import attrs
from attrs import evolve

from agent_core import ConfigurationError, ContextProtocol, Media
from agent_core.extend import JSONObject, Shape, to_json_value
from agent_core.extend.plumbing import explains_arguments
from agent_core.extend.storage import dump_part

from ..errors import DecisionError
from ..records.calls import calls
from ..records.parts import ENTRY, ToolCall, ToolResult
from ..records.pending import (
    KEY_SCOPE,
    SEPARATOR,
    CallState,
    call_state,
    closing_result,
    forgetting,
    open_calls,
    path_to,
    state_change,
    state_key,
    unfinished_calls,
)
from ..records.results import Finish, change_when_kept, result_of
from .guard import ContextT, marking, source_of


@explains_arguments
def approve(
    context: ContextT, call_id: str, arguments: Mapping[str, Any] | None = None, *, by: str | None = None
) -> ContextT:
    """Lets the call run, with other ``arguments`` if given. They are validated when it runs.

    ``by`` names who decided. It is kept with the time and the arguments that they saw, and the model is not told.
    """
    *outer, call = _undecided(context, call_id)
    state = call_state(context, call)
    if state.get("waiting_for") == "result":
        raise DecisionError(f"{call.name} has no handler, so there is nothing to approve. Supply its result.")
    signed = _signed(state, by)
    decision = CallState(approved=True, decision=signed)
    if state.get("had_deps"):
        decision["had_deps"] = True
    if state.get("untrusted"):  # Its result may yet be supplied.
        decision["untrusted"] = True
    if arguments is not None and not isinstance(arguments, Mapping):
        raise DecisionError(f"Edited arguments must be a mapping, not {type(arguments).__name__}.")
    edit = None if arguments is None else to_json_value(arguments)
    if "rewritten" in state and edit in (None, state["rewritten"]):
        # The hooks get what they got before, and must make the same of it.
        decision["rewritten"], edit = state["rewritten"], state.get("arguments")
    elif edit is None:  # An earlier approval's edit is what they saw.
        edit = state.get("arguments")
    if edit not in (None, call.arguments):
        decision["arguments"] = edit
    return _decided(context, outer, call, decision, signed["at"])


@explains_arguments
def deny(context: ContextT, call_id: str, reason: str = "", *, by: str | None = None) -> ContextT:
    """Refuses the call. The model is told, with the reason."""
    *outer, call = _undecided(context, call_id)
    text = "The user denied this call, so it was not run."
    if "last_words" in call_state(context, call):
        text = "The user denied running this call again. Its first run may have taken effect."
    if reason:
        text += f" Reason: {reason}"
    signed = _signed(call_state(context, call), by)
    denial = ToolResult(call.id, call.name, "denied", text, decision=signed)
    return _decided(context, outer, call, CallState(result=dump_part(denial)), signed["at"])


@explains_arguments
def supply(context: ContextT, call_id: str, value: Any, *, by: str | None = None) -> ContextT:
    """Gives the call's result in place of running it. An exception is given as its error."""
    return supplied(context, call_id, value, by=by, at=time.time())


def supplied(context: ContextT, call_id: str, value: Any, *, by: str | None = None, at: float) -> ContextT:
    """``supply``, as of a time that may have passed."""
    *outer, call = _undecided(context, call_id)
    if call_state(context, call).get("untrusted"):
        context = context.with_state(marking(context, source_of(call)))
    decision = _signed(call_state(context, call), by) | {"at": at}
    if outer and outer[-1].name == ENTRY and (shape := _shape_of_record(value)):
        value = Finish(value)  # Kept whole, as what a step returns is.
        if change := change_when_kept(shape, value):
            raise DecisionError(f"The value cannot be kept as JSON: {change}. Supply its fields as a dict.")
    result = evolve(result_of(call, value, is_supplied=True), decision=decision)
    return _decided(context, outer, call, CallState(result=dump_part(result)), at)


def _shape_of_record(value: Any) -> Shape | None:
    """Of a model, a dataclass or an attrs class, or a list of one of them."""
    kinds = set(map(type, value if isinstance(value, list) else [value]))
    kind: Any = kinds.pop() if len(kinds) == 1 else None
    with suppress(ConfigurationError):
        if kind not in (Media, Finish) and (hasattr(kind, "model_fields") or is_dataclass(kind) or attrs.has(kind)):
            return Shape(list[kind] if isinstance(value, list) else kind, lenient=True)
    return None


def _signed(state: CallState, by: str | None) -> JSONObject:
    if not isinstance(by, str | None):
        raise DecisionError(f"by must be a str, such as a user's id, not {type(by).__name__}.")
    shown = state.get("rewritten", state.get("arguments"))
    return {"by": by, "at": time.time()} | ({} if shown is None else {"arguments": shown})


def _decided(context: ContextT, outer: list[ToolCall], call: ToolCall, decision: CallState, at: float) -> ContextT:
    changes = state_change(call, decision)
    for waiting in outer:
        state = call_state(context, waiting)
        woken_at = at if state.get("suspended") else min(at, state.get("woken_at", at))
        changes |= state_change(waiting, state | CallState(suspended=False, woken_at=woken_at))
    return context.with_state(changes)


def _undecided(context: ContextProtocol, call_id: str) -> list[ToolCall]:
    """The call, after those that it was made inside."""
    if "waiting_for" in context.state.get(state_key(call_id), ()) and (path := path_to(context, call_id)):
        return path
    for path in unfinished_calls(context):
        if path[-1].id == call_id and not call_state(context, path[-1]).get("started"):
            return path
    every = calls(context)
    inside = [repr(call.id) for call in every if call.waiting_for and call.id.startswith(call_id + SEPARATOR)]
    if inside:
        raise DecisionError(f"The call {call_id!r} has already started. Decide what waits in it: {', '.join(inside)}.")
    known = next((call for call in every if call.id == call_id), None)
    if known is None:
        reason = "is not in this context"
    elif known.status == "pending":
        reason = "has already started"
    else:
        reason = f"has ended as {known.status}"
    raise DecisionError(f"The call {call_id!r} {reason}, so it takes no decision.")


def left_to_original(context: ContextT) -> ContextT:
    """The context without the calls that the original would make unasked. Those that wait for a decision stay."""
    for call in open_calls(context):
        state = call_state(context, call)
        if state.get("started") and not state.get("suspended"):
            closed = CallState(result=dump_part(closing_result(context, call)))
            context = context.with_state(forgetting(context, [call]) | state_change(call, closed))
    for *_, call in list(unfinished_calls(context)):
        state = call_state(context, call)
        if "wakes_at" in state or not state.keys() & {"waiting_for", "started"}:
            context = deny(context, call.id, "It was left to the conversation that this one was forked from.")
    return context


def copied_for(owner: str, context: ContextT) -> ContextT:
    """Two owners may each have a copy under one id, and its open calls are then two calls each."""
    if open_calls(context):
        return context.with_state({KEY_SCOPE: owner})
    return context
