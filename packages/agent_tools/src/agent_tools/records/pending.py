"""The open calls: how far each has got, what it has done inside, and how it is closed if it never ends.

Calls end in any order, but the log gets their results together and in call order. Until then all that is known of a
call stands in the context's state, so a saved context is enough to go on after a pause or a crash.

A running call may keep a log and a state of its own there. A sub-agent's log is its conversation, and any other tool's
holds the calls that it has made. Each message and each value has its own key, so a step writes only what is new:

    tools.call.a            how far the call ``a`` has got
    tools.call.a~~log.0     the first message of its log
    tools.call.a~~NAME      a value of its state
    tools.call.a~b          how far its inner call ``b`` has got, whose id is ``a~b``; and so on down

These keys are stored, so their form cannot change. When a call ends, its inner calls move into its result.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TypedDict, cast

from attrs import evolve

from agent_core import Context, ContextProtocol, Message, Part
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import Memo, json_text
from agent_core.extend.storage import CONVERSATION_ID, dump_message, keys_under, load_message, load_part, state_changes

from .parts import ToolCall, ToolResult, calls_in, results_in

SEPARATOR = "~"

CALL_STATE = "tools.call."

INNER_VALUE = SEPARATOR * 2
"""In a state key, it marks what a call keeps of its own log and state. That may be any value."""

TAKES_STEPS = "takes_steps"
"""The name of the value that marks a call whose code has used ``context.call`` or a wait."""

CLEANUP_WAITS = "cleanup_waits"
"""The name of the value that marks a call whose caller has cancelled it, and whose code has paused since."""

KEY_SCOPE = "tools.key_scope"
"""The state key of what sets the idempotency keys of a conversation's copy apart from the original's."""

RETIRED_IDS = "tools.retired_ids"
"""The state key with ids of our making that calls in another version of the conversation wait under."""

INTERRUPTED = "The call was interrupted, and its outcome is unknown: it may or may not have taken effect."
_SUPERSEDED = "The call was not run: the user sent a new message instead."
_LEFT_BEHIND = "The call was not run: the call that it was part of has ended."
_STOPPED = "The call was stopped part-way. What it had done until then stands."
_GIVEN_UP = "The call was given up part-way, while it waited. What it had done until then stands."

_LISTED_CALLS = 20
_LISTED_CHARS = 200
_BY_ID = Memo[dict[str, ToolCall]]("tools.calls_by_id")


class CallState(TypedDict, total=False):
    waiting_for: Literal["approval", "result"]
    since: float
    """When it began to wait, if it is a timer or a wait for a signal. Its result is then supplied by ``wake``."""
    wakes_at: float
    held_until: float
    """Until then its overdue timer interrupts no running step, since what an earlier event began gets its time."""
    signal: str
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
    woken_at: float
    """When the first of those was decided, since it was last suspended."""
    stopped: bool
    """The run was stopped before it, or inside it where it can go on. All that it had done is on record."""
    last_words: JSONObject
    """The result that it gets if it never goes on."""
    may_have_run: bool
    """Its result is an error, but it may have taken effect, so only a person can have it run again."""
    decision: JSONObject
    """As in ``ToolResult``."""
    result: JSONObject


def state_key(call_id: str) -> str:
    return CALL_STATE + call_id


def inner_id(parent: str | None, call_id: str) -> str:
    return call_id if parent is None else f"{parent}{SEPARATOR}{call_id}"


def parent_of(call_id: str) -> str | None:
    return call_id.rpartition(SEPARATOR)[0] or None


def outermost(call_id: str) -> str:
    """The id of the model's call that this one is part of, or its own."""
    return call_id.partition(SEPARATOR)[0]


def inner_key(parent: str, key: str) -> str:
    """Where a key of a call's own state stands in its caller's."""
    if key.startswith(CALL_STATE):
        return state_key(inner_id(parent, key.removeprefix(CALL_STATE)))
    return state_key(inner_id(parent, SEPARATOR + key))


def log_key(parent: str, position: int) -> str:
    return inner_key(parent, f"log.{position}")


def inner_log(context: ContextProtocol, parent: str) -> list[Message]:
    log: list[Message] = []
    while stored := context.state.get(log_key(parent, len(log))):
        log.append(load_message(stored))
    return log


def open_inner_call(context: ContextProtocol, call_id: str) -> ToolCall | None:
    """An inner call that has not ended, under its full id. Only that part is loaded, since a log can be long."""
    parent, _, own_id = call_id.rpartition(SEPARATOR)

    def found_at(position: int) -> ToolCall | None:
        for part in context.state.get(log_key(parent, position), {}).get("parts", ()):
            if part.get("id") == own_id and part["kind"] == ToolCall.kind:
                return cast(ToolCall, load_part(part | {"id": call_id}))
        return None

    # A sub-agent's open calls are in its last message, and any other tool's are numbered by their places.
    is_conversation = context.state.get(log_key(parent, 0), {}).get("role") == "user"
    if own_id.isdecimal() and not is_conversation:
        return found_at(int(own_id) - 1)
    length = 0
    while log_key(parent, length) in context.state:
        length += 1
    return found_at(length - 1)


def inner_context(context: ContextProtocol, parent: str) -> Context:
    """The context that ``inner_changes`` has saved."""
    log = inner_log(context, parent)
    log_keys = {log_key(parent, position) for position in range(len(log))}
    calls_prefix, values_prefix = inner_key(parent, CALL_STATE), inner_key(parent, "")
    state = {}
    for key in keys_under(context.state, calls_prefix):
        if not key.startswith(values_prefix):
            state[state_key(key.removeprefix(calls_prefix))] = context.state[key]
        elif key not in log_keys:
            state[key.removeprefix(values_prefix)] = context.state[key]
    return Context(log, state)


def inner_changes(parent: str, before: ContextProtocol, after: ContextProtocol) -> dict[str, Any]:
    """The change to the caller's state that saves a call's context, which was ``before`` when it was last saved."""
    old_log, log = before.messages, after.messages
    changes: dict[str, Any] = {log_key(parent, position): None for position in range(len(log), len(old_log))}
    for position, message in enumerate(log if log is not old_log else ()):
        if position >= len(old_log) or message is not old_log[position]:
            changes[log_key(parent, position)] = dump_message(message)
    return changes | {inner_key(parent, key): value for key, value in state_changes(before.state, after.state).items()}


def without_inner(state: Mapping[str, Any], parents: Iterable[str]) -> dict[str, None]:
    """The state change that removes all that these calls have saved."""
    return dict.fromkeys(keys_under(state, *(inner_key(parent, CALL_STATE) for parent in parents)))


def call_state(context: ContextProtocol, call: ToolCall) -> CallState:
    state: CallState = context.state.get(state_key(call.id), {})
    return state


def call_states(context: ContextProtocol) -> dict[str, CallState]:
    """By id, at any depth."""
    keys = keys_under(context.state, CALL_STATE)
    return {key.removeprefix(CALL_STATE): context.state[key] for key in keys if INNER_VALUE not in key}


def idempotency_key(reply: Message, call_id: str, context: ContextProtocol, conversation: ContextProtocol) -> str:
    """For a call of this reply, or one inside it. In a sub-agent, ``conversation`` is the outermost run's context."""
    identity: tuple[Any, ...] = (context.state.get(CONVERSATION_ID), reply.timing and reply.timing.started_at, call_id)
    nonce = next((part.nonce for part in reply.parts if isinstance(part, ToolCall)), None)
    if nonce or KEY_SCOPE in conversation.state:  # A call that was stored without either must keep its key.
        identity += (nonce, conversation.state.get(CONVERSATION_ID), conversation.state.get(KEY_SCOPE))
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


def has_waited(state: CallState) -> bool:
    """Whether a person has been asked about the call, or about one inside it, or may yet be."""
    return not state.keys().isdisjoint(("waiting_for", "approved", "queued", "suspended"))


def has_work_inside(context: ContextProtocol, call: ToolCall) -> bool:
    """Whether it has begun a log of its own, and can go on from that."""
    return log_key(call.id, 0) in context.state and "started" in call_state(context, call)


def has_steps_inside(context: ContextProtocol, call: ToolCall) -> bool:
    """Whether it can go on, and Python code has taken steps in it at any depth."""
    return has_work_inside(context, call) and any(savers_of(context, call, TAKES_STEPS))


def cleanup_waits(context: ContextProtocol, call: ToolCall) -> bool:
    """Whether code inside it, at any depth, was cancelled and has paused in its cleanup."""
    return any(savers_of(context, call, CLEANUP_WAITS))


def savers_of(context: ContextProtocol, call: ToolCall, name: str) -> Iterator[str]:
    """The ids of the calls that have saved a value under the name: this one, and those inside it at any depth."""
    suffix = INNER_VALUE + name
    keys = keys_under(context.state, state_key(call.id) + SEPARATOR)
    return (key.removeprefix(CALL_STATE).removesuffix(suffix) for key in keys if key.endswith(suffix))


def approval_time(state: CallState) -> float | None:
    """When the call was approved, if it has yet to start."""
    is_due = state.get("approved") and not state.get("started")
    return state.get("decision", {}).get("at") if is_due else None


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
    return _result_in(call_state(context, call), call.id)


def _result_in(state: CallState, call_id: str) -> ToolResult | None:
    """A sub-agent and its caller know one call by different ids, and either may have saved its result."""
    return cast(ToolResult, load_part(state["result"] | {"call_id": call_id})) if "result" in state else None


def inner_calls(context: ContextProtocol, parent: ToolCall) -> Iterator[tuple[ToolCall, ToolResult | None]]:
    """The calls that an unfinished call has made, under their full ids, with the results of those that have ended."""
    for made, logged in _logged_calls(context, parent):
        call = evolve(made, id=inner_id(parent.id, made.id))
        yield call, logged or saved_result(context, call)


def _logged_calls(context: ContextProtocol, parent: ToolCall) -> Iterator[tuple[ToolCall, ToolResult | None]]:
    """As the call's own log has them."""
    log = inner_log(context, parent.id)
    logged = {result.call_id: result for message in log for result in results_in(message)}
    return ((made, logged.get(made.id)) for message in log for made in calls_in(message))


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
    return ToolResult(call.id, call.name, "interrupted", text, decision=call_state(context, call).get("decision"))


def closing_result(context: ContextProtocol, call: ToolCall, why_not_run: str = _SUPERSEDED) -> ToolResult:
    """The result of a call that the conversation has moved on from."""
    state = call_state(context, call)
    if result := saved_result(context, call):
        return result
    if "last_words" in state:
        result = evolve(
            cast(ToolResult, load_part(state["last_words"])), call_id=call.id, decision=state.get("decision")
        )
        return with_inner(context, call, result)
    # Without any state, the context may have been saved just before the call began.
    if state and not state.get("started"):
        return ToolResult(call.id, call.name, "denied", why_not_run, decision=state.get("decision"))
    is_whole = bool(state.get("suspended") or state.get("stopped"))
    return with_account(context, with_inner(context, call, interrupted(context, call), is_whole=is_whole))


def with_inner(context: ContextProtocol, call: ToolCall, result: ToolResult, *, is_whole: bool = True) -> ToolResult:
    """The result with the record of the calls that were made for it, which the state is about to lose.

    Unless that record ``is_whole``, a call with no state may have begun just after the context was saved.
    """
    if result.inner or log_key(call.id, 0) not in context.state:
        return result
    parts: list[Part] = []
    for made, logged in _logged_calls(context, call):
        full_id = inner_id(call.id, made.id)
        state = context.state.get(state_key(full_id), {})
        outcome = logged or _result_in(state, made.id)
        if outcome is None and is_whole and not state:
            outcome = ToolResult(made.id, made.name, "denied", _LEFT_BEHIND)
        outcome = outcome or evolve(closing_result(context, evolve(made, id=full_id), _LEFT_BEHIND), call_id=made.id)
        parts += [made, outcome]
    return evolve(result, inner=tuple(parts), composed=result.composed or bool(parts))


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
