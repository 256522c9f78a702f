"""How far each call of the latest reply has got.

Calls end in any order, but the log gets their results together and in call order. Until then each call's progress
stands in the context's state, so that a saved context is enough to go on after a pause or a crash.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypedDict, cast

from attrs import evolve

from agent_core import ContextProtocol, Part
from agent_core.extend import JSONObject, Memo, json_text, load_part

from .nesting import SEPARATOR, inner_id, inner_log, log_key, open_inner_call, outermost, state_key, without_inner
from .parts import ToolCall, ToolResult, calls_in, results_in

RETIRED_IDS = "tools.retired_ids"
"""The state key with ids of our making that calls in another version of the conversation wait under."""

INTERRUPTED = "The call was interrupted, and its outcome is unknown: it may or may not have taken effect."
_SUPERSEDED = "The call was not run: the user sent a new message instead."
_LEFT_BEHIND = "The call was not run: the call that it was part of has ended."
_STOPPED = "The call was stopped part-way. What it had done until then stands."
_GIVEN_UP = "The call was given up part-way, while it waited for the user. What it had done until then stands."

_LISTED_CALLS = 20
_LISTED_CHARS = 200
_BY_ID = Memo[dict[str, ToolCall]]("tools.calls_by_id")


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
    stopped: bool
    """It is resumable, and the run was stopped inside it. All that it had done is on record."""
    last_words: JSONObject
    """The result that it gets if it never goes on."""
    keeps_inner: bool
    """Its inner calls stay on record even if it ends well."""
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


def path_to(context: ContextProtocol, call_id: str) -> list[ToolCall] | None:
    """As ``unfinished_calls`` gives it, but without reading the others, so that deciding many calls stays linear."""
    if not context.messages:
        return None
    by_id = _BY_ID.get(context.messages[-1], lambda reply: {call.id: call for call in calls_in(reply)})
    steps = call_id.split(SEPARATOR)
    inner_ids = (SEPARATOR.join(steps[:depth]) for depth in range(2, len(steps) + 1))
    path = [by_id.get(outermost(call_id)), *(open_inner_call(context, id) for id in inner_ids)]
    unfinished = [call for call in path if call and "result" not in call_state(context, call)]
    return unfinished if len(unfinished) == len(path) else None


def interrupted(context: ContextProtocol, call: ToolCall) -> ToolResult:
    """The result of a call that had begun, and will not go on. One that keeps a log has no unknown effects."""
    text = _STOPPED if log_key(call.id, 0) in context.state else INTERRUPTED
    if call_state(context, call).get("suspended"):
        text = _GIVEN_UP
    return ToolResult(call.id, call.name, "interrupted", text)


def closing_result(context: ContextProtocol, call: ToolCall, why_not_run: str = _SUPERSEDED) -> ToolResult:
    """The result of a call that the conversation has moved on from."""
    state = call_state(context, call)
    if result := saved_result(context, call):
        return result
    # Without any state, the context may have been saved just before the call began.
    if state and not state.get("started"):
        return ToolResult(call.id, call.name, "denied", why_not_run)
    is_whole = bool(state.get("suspended") or state.get("stopped"))
    if "last_words" in state:
        result = evolve(cast(ToolResult, load_part(state["last_words"])), call_id=call.id)
        return with_inner(context, call, result)
    return with_account(context, with_inner(context, call, interrupted(context, call), is_whole=is_whole))


def with_inner(context: ContextProtocol, call: ToolCall, result: ToolResult, *, is_whole: bool = True) -> ToolResult:
    """The result with the record of the calls that were made for it, which the state is about to lose.

    Unless that record ``is_whole``, a call with no state may have begun just after the context was saved.
    """
    if result.inner or log_key(call.id, 0) not in context.state:
        return result
    if result.status == "ok" and not call_state(context, call).get("keeps_inner"):
        return result
    parts: list[Part] = []
    for inner, outcome in inner_calls(context, call):
        if outcome is None and is_whole and not call_state(context, inner):
            outcome = ToolResult(inner.id, inner.name, "denied", _LEFT_BEHIND)
        outcome = outcome or closing_result(context, inner, _LEFT_BEHIND)
        own_id = inner.id.removeprefix(inner_id(call.id, ""))
        parts += [evolve(inner, id=own_id), evolve(outcome, call_id=own_id)]
    return evolve(result, inner=tuple(parts), composed=True)


def with_account(context: ContextProtocol, result: ToolResult, *, quotes_results: bool = True) -> ToolResult:
    """The result of a call that did not end well, with what was done inside it, so that the model repeats none of it.

    Only a sub-agent's results are quoted: what code has fetched was never meant for a model.
    """
    if all(outcome.status == "denied" for _, outcome in result.inner_calls()):
        return result
    is_conversation = context.state.get(log_key(result.call_id, 0), {}).get("role") == "user"
    lines = _account(result, "", quotes_results and is_conversation)
    return evolve(result, value="\n".join([result.text, "Calls that were already made, whose effects stand:", *lines]))


def _account(result: ToolResult, indent: str, quotes_results: bool) -> Iterator[str]:
    made = [(call, outcome) for call, outcome in result.inner_calls() if outcome.status != "denied"]
    denied = [(call, outcome) for call, outcome in result.inner_calls() if outcome.status == "denied"]
    for some, which in ((made, "earlier"), (denied, "other")):
        counted = Counter((call.name, outcome.status) for call, outcome in some[:-_LISTED_CALLS])
        for (name, status), times in counted.items():
            yield f"{indent}- {which} calls of {name}: {times} {status}"
        for call, outcome in some[-_LISTED_CALLS:]:
            arguments = call.arguments if outcome.edited_arguments is None else outcome.edited_arguments
            line = f"{indent}- {call.name}({json_text(arguments)[:_LISTED_CHARS]}): {outcome.status}"
            if outcome.status == "ok" and quotes_results:
                line += f", and gave {json_text(outcome.value)[:_LISTED_CHARS]}"
            elif outcome.status == "denied":
                line += ", and not run"
            elif outcome.status == "interrupted" and not outcome.inner:
                line += ", and its outcome is unknown"
            yield line
            yield from _account(outcome, f"{indent}  ", quotes_results=False)
