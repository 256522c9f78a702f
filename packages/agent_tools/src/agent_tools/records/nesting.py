"""What a running call keeps in its caller's state: a log and a state of its own.

A sub-agent's log is its conversation, and any other tool's holds the calls that it has made. Each message and each
value has a key of its own, so that a step writes only what is new. For the call ``a`` the keys are:

    tools.call.a            how far it has got
    tools.call.a~~log.0     the first message of its log
    tools.call.a~~NAME      a value of its state
    tools.call.a~b          how far its inner call ``b`` has got, whose id is ``a~b``; and so on down
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, cast

from agent_core import Context, ContextProtocol, Message
from agent_core.extend import dump_message, keys_under, load_message, load_part, state_changes

from .parts import ToolCall

SEPARATOR = "~"

CALL_STATE = "tools.call."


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
