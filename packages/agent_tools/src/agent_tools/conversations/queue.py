"""Queued messages, and the rule for when a conversation is due. Nothing here reads or writes the database.

A queued message stands in the state, and leaves it in the save that puts it in the log, so it is answered once. It
waits while any call is open, and so denies nothing. Only a turn that paused or lost its process goes on by itself.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from agent_core import Context, Media, Message, Part, Prompt, PromptError
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import Unbuilt, detached, json_text, kinds_in, marks_of, reattached, with_kinds
from agent_core.extend.storage import dump_message, dump_part, load_message, load_part

from ..records.pending import open_calls
from ..runtime.waits import INBOX, has_waits, inbox, posted, wakes_at, was_posted
from .info import ConversationStatus, can_go_on, is_answer, status_of

_MESSAGES = "message"
_TURN_KEYS = f"{INBOX}turn_keys"
_KEPT_KEYS = 50

UNREPORTED = f"{INBOX}unreported"
"""The state key that has the log's length, from when an answer is saved until ``after_run`` has had it."""
BY_APP = "tools.by_app"
"""The state key that says that a version's last turn had the deps which the store's chat app makes."""
REFUSAL = f"{INBOX}refusal"
"""Why a check has dropped a queued message, until the next is queued. Later turns would wipe out the error."""
STOPPED = f"{INBOX}stopped"
"""Only in an export: its job has failed or was cancelled, so no timer or signal is to wake a copy."""


class Queued(NamedTuple):
    input: Any
    model: str | None
    """The name of the model that it is for, if one was chosen."""

    @property
    def shown(self) -> Message:
        """As people are shown it while it waits."""
        if isinstance(self.input, Message):
            return self.input
        items = self.input if isinstance(self.input, list) else [self.input]
        data, inner = [item for item in items if not isinstance(item, Part)], list[Media]()
        text = "\n".join(item if isinstance(item, str) else json_text(detached(item, inner)) for item in data)
        return Message.user(text, *(item for item in items if isinstance(item, Part)), *inner)


def enqueued(context: Context, input: Any, key: str | None, model: str | None) -> Context:
    items = input if isinstance(input, list | tuple) else [input]
    if input is None or all(isinstance(item, str) and not item.strip() for item in items):
        raise PromptError("The input is empty.")
    context = context.with_state({REFUSAL: None}) if REFUSAL in context.state else context
    return posted(context, _MESSAGES, {"input": dump_input(input), "model": model}, key)


def has_key(context: Context, key: str) -> bool:
    """Whether a message with this key has been queued, or one of the latest turns that stored anything had it."""
    return key in context.state.get(_TURN_KEYS, ()) or was_posted(context, _MESSAGES, key)


def keeping_key(context: Context, key: str) -> JSONObject:
    """The change to the state that goes with a turn's first message, so that a repeat of its request does nothing."""
    return {_TURN_KEYS: [*context.state.get(_TURN_KEYS, ()), key][-_KEPT_KEYS:]}


def queued(context: Context) -> Iterator[Queued]:
    """Oldest first."""
    return (queued_at(context, name) for name in inbox(context, _MESSAGES))


def queued_by_id(context: Context) -> dict[str, str]:
    """Their state keys, oldest first, under ids that are never used again."""
    return {name.rpartition(".")[2].lstrip("0"): name for name in inbox(context, _MESSAGES)}


def queued_at(context: Context, name: str) -> Queued:
    return Queued(load_input(context.state[name]["input"]), context.state[name]["model"])


def next_in_queue(context: Context, status: ConversationStatus) -> str | None:
    """The state key of the message to answer now, unless there is a turn to go on with."""
    if open_calls(context) or is_cut_off(context, status) or is_owed(context, status):
        return None
    return first_in_queue(context)


def first_in_queue(context: Context) -> str | None:
    return next(iter(inbox(context, _MESSAGES)), None)


def stalled_on(context: Context, status: ConversationStatus) -> str | None:
    """The state key of the next message, if the conversation has failed and has no turn of its own to go on with."""
    return next_in_queue(context, status) if status == "failed" and status_of(context) == "idle" else None


def has_queue(context: Context) -> bool:
    return bool(inbox(context, _MESSAGES))


def is_cut_off(context: Context, status: ConversationStatus) -> bool:
    """Whether a turn lost its process part-way. ``status`` is the stored one, of a conversation with no live runner."""
    return status == "running" and bool(context.messages) and not is_over(context)


def is_over(context: Context) -> bool:
    """Whether its latest turn has nothing left to do. It must have a message."""
    return is_answer(context.messages[-1]) and not _is_unreported(context)


def is_owed(context: Context, status: ConversationStatus) -> bool:
    """Whether ``after_run`` must have the last answer before anything else is done. A cancellation ends that."""
    return status in ("running", "failed") and _is_unreported(context)


def _is_unreported(context: Context) -> bool:
    return context.state.get(UNREPORTED) == len(context.messages)


def is_paused(context: Context, status: ConversationStatus) -> bool:
    """Whether timers and signals wake it. A decision that nobody has resumed does not stop them."""
    return status == "waiting" or (status == "unfinished" and can_go_on(context))


def for_export(context: Context, status: ConversationStatus) -> Context:
    is_stopped = status != "running" and has_waits(context) and not is_paused(context, status)
    return context.with_state({STOPPED: True}) if is_stopped else context


def due_at(context: Context, status: ConversationStatus) -> float | None:
    """When a conversation with no live runner next has work, or None if that takes someone to act."""
    if is_cut_off(context, status):
        return time.time()
    if open_calls(context):
        return wakes_at(context) if is_paused(context, status) else None
    return time.time() if has_queue(context) else None


def dump_input(given: Any) -> JSONObject:
    if isinstance(given, Prompt | bytes):
        raise PromptError("In a queue or on Temporal an input cannot be a Prompt or bytes. Render it, or pass Media.")
    if isinstance(given, Message):
        return {"message": dump_message(given)}
    if isinstance(given, Part | os.PathLike):  # The file is on this machine.
        return {"part": dump_part(given if isinstance(given, Part) else Media.from_path(given))}
    if isinstance(given, list | tuple):
        return {"items": [dump_input(item) for item in given]}
    if isinstance(given, str):
        return {"value": given}
    media: list[Media] = []
    value = detached(given, media)
    more = {"media": list(map(dump_part, media)), "kinds": kinds_in(given, value)}
    return {"value": value, "marks": marks_of(given)} | {key: item for key, item in more.items() if item}


def load_input(data: JSONObject) -> Any:
    match data:
        case {"message": message}:
            return load_message(message)
        case {"part": part}:
            return load_part(part)
        case {"items": items}:
            return [load_input(item) for item in items]
    media = cast(list[Media], list(map(load_part, data.get("media", ()))))
    value = reattached(with_kinds(data["value"], data.get("kinds")), media)
    is_partly_set = isinstance(value, dict) and "unset" in (data.get("marks") or ())
    return Unbuilt(value, data["marks"]) if is_partly_set else value
