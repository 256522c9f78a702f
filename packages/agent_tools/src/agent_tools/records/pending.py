"""How far each call of the latest reply has got.

Calls end in any order, but the log gets their results together and in call order. Until then each call's progress
stands in the context's state, so that a saved context is enough to go on after a pause or a crash.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypedDict, cast

from attrs import evolve

from agent_core import ContextProtocol, Part
from agent_core.extend import JSONObject, load_part

from .nesting import inner_id, inner_log, state_key, without_inner
from .parts import ToolCall, ToolResult, calls_in, results_in

RETIRED_IDS = "tools.retired_ids"
"""The state key with ids of our making that calls in another version of the conversation wait under."""

INTERRUPTED = "The call was interrupted, and its outcome is unknown: it may or may not have taken effect."
_SUPERSEDED = "The call was not run: the user sent a new message instead."
_LEFT_BEHIND = "The call was not run: the call that it was part of has ended."
_GIVEN_UP = "The call was given up part-way, while it waited for the user. What it had done until then stands."


class CallState(TypedDict, total=False):
    waiting_for: Literal["approval", "result"]
    reason: str
    """Why it waits, if its tool's own rule is not the cause."""
    waivable: bool
    """In spite of that reason, an answer that was given beforehand may decide it."""
    untrusted: bool
    """A result that is supplied for it counts as its tool's would."""
    parameters: JSONObject
    """The schema that an edit must fit, so that it can be checked where the tool is not at hand."""
    queued: bool
    """It has not begun, because an earlier call that must come first waits for a decision."""
    had_deps: bool
    """The run in which it began to wait had ``deps``, which its tool needs."""
    approved: bool
    arguments: JSONObject
    """The user's edit."""
    rewritten: JSONObject
    """The arguments as the hooks have changed them, which are what the user approves."""
    started: bool
    started_at: float
    suspended: bool
    """It can do nothing until one of its inner calls is decided."""
    keeps_inner: bool
    """Its inner calls stay on record when it ends."""
    result: JSONObject


def call_state(context: ContextProtocol, call: ToolCall) -> CallState:
    state: CallState = context.state.get(state_key(call.id), {})
    return state


def has_waited(state: CallState) -> bool:
    """Whether a person has been asked about the call, or about one inside it, or may yet be."""
    return not state.keys().isdisjoint(("waiting_for", "approved", "queued", "suspended"))


def state_change(call: ToolCall, state: CallState | None) -> dict[str, Any]:
    """The state change that replaces a call's state."""
    return {state_key(call.id): state}


def forgetting(context: ContextProtocol, calls: Iterable[ToolCall]) -> dict[str, None]:
    """The state change that removes these calls' states, with all that they have saved."""
    ids = [call.id for call in calls]
    return dict.fromkeys(map(state_key, ids)) | without_inner(context.state, ids)


def open_calls(context: ContextProtocol) -> list[ToolCall]:
    """The model's calls whose results are not yet in the log, and that may still run."""
    if not context.messages:
        return []
    return calls_in(context.messages[-1])


def saved_result(context: ContextProtocol, call: ToolCall) -> ToolResult | None:
    state = call_state(context, call)
    if "result" not in state:
        return None
    # A sub-agent and its caller know one call by different ids, and either may have saved its result.
    return evolve(cast(ToolResult, load_part(state["result"])), call_id=call.id)


def inner_calls(context: ContextProtocol, parent: ToolCall) -> Iterator[tuple[ToolCall, ToolResult | None]]:
    """The calls that an unfinished call has made, under their full ids, with the results of those that have ended."""
    log = inner_log(context, parent.id)
    logged = {result.call_id: result for message in log for result in results_in(message)}
    for message in log:
        for made in calls_in(message):
            call = evolve(made, id=inner_id(parent.id, made.id))
            yield call, logged.get(made.id) or saved_result(context, call)


def unfinished_calls(context: ContextProtocol, inside: ToolCall | None = None) -> Iterator[list[ToolCall]]:
    """Each call that may still run, at any depth, as the last of a list of the calls that lead to it."""
    if inside:
        unfinished = [call for call, result in inner_calls(context, inside) if result is None]
    else:
        unfinished = [call for call in open_calls(context) if "result" not in call_state(context, call)]
    for call in unfinished:
        yield [call]
        for path in unfinished_calls(context, call):
            yield [call, *path]


def interrupted(call: ToolCall) -> ToolResult:
    return ToolResult(call.id, call.name, "interrupted", INTERRUPTED)


def closing_result(context: ContextProtocol, call: ToolCall, why_not_run: str = _SUPERSEDED) -> ToolResult:
    """The result of a call that the conversation has moved on from."""
    state = call_state(context, call)
    if result := saved_result(context, call):
        return result
    if state.get("suspended"):
        return with_inner(context, call, evolve(interrupted(call), value=_GIVEN_UP))
    # Without any state, the context may have been saved just before the call began.
    if state.get("started") or not state:
        return with_inner(context, call, interrupted(call))
    return ToolResult(call.id, call.name, "denied", why_not_run)


def with_inner(context: ContextProtocol, call: ToolCall, result: ToolResult) -> ToolResult:
    """The result with the record of the calls that were made for it, which the state is about to lose."""
    if not call_state(context, call).get("keeps_inner"):
        return result
    parts: list[Part] = []
    for inner, outcome in inner_calls(context, call):
        own_id = inner.id.removeprefix(inner_id(call.id, ""))
        outcome = outcome or closing_result(context, inner, _LEFT_BEHIND)
        parts += [evolve(inner, id=own_id), evolve(outcome, call_id=own_id)]
    return evolve(result, inner=tuple(parts))
