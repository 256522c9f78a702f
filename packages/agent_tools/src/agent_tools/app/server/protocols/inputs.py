"""The user messages in a client's history: which of them are new, and where the others stand in the store.

A client keeps a message that was refused, and sends it again with each later one. It must never hold those up.
"""

from __future__ import annotations

from asyncio import to_thread
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing
from itertools import takewhile
from typing import Any, TypeAlias

from starlette.exceptions import HTTPException

from agent_core import AgentError, Context, GuardrailError, Media
from agent_core.extend import Events, JSONObject
from agent_core.extend.storage import keys_under

from ....conversations import Conversation
from .. import bodies

Content: TypeAlias = list[str | Media]
Reader: TypeAlias = Callable[[JSONObject], tuple[str, Iterable[bodies.Attachment]]]
"""Gives the text and the attachments of one protocol's message. The attachments may raise as they are read."""

SENT_AT = "ai_sdk.sent_at."
"""With any client's id of a user message, the state key for the length of the log when it came."""
_REFUSED = "client.refused."


def last_inputs(messages: Iterable[JSONObject]) -> tuple[list[JSONObject], list[JSONObject]]:
    """A history without its system messages, in two parts. The second is the user's messages at its end."""
    said = [message for message in messages if message["role"] not in ("system", "developer")]
    new = list(takewhile(lambda message: message["role"] == "user", reversed(said)))[::-1]
    return said[: len(said) - len(new)], new


def content_of(message: JSONObject, read: Reader, *, is_last: bool) -> Content:
    """The client was told what is wrong with an earlier message when that was its last. Now the model is told."""
    text, files = read(message)
    try:
        return bodies.content_of(text, list(files))
    except (HTTPException, AgentError) as error:
        if is_last:
            raise
        reason = error.detail if isinstance(error, HTTPException) else error
        return [f"{text[: bodies.MAX_TEXT_CHARS]}\n[Not all of this message could be taken: {reason}]".lstrip()]


def joined(new: Sequence[JSONObject], read: Reader) -> Content:
    return [item for message in new for item in content_of(message, read, is_last=message is new[-1])]


def positions_by_id(context: Context) -> dict[str, int]:
    """The position of each user message, by an id of ours and then by any that the client gave it."""
    positions = [position for position, message in enumerate(context.messages) if message.role == "user"]
    found = {f"stored-input-{position}": position for position in positions}
    for key in keys_under(context.state, SENT_AT):
        for position in positions[bisect_left(positions, context.state[key]) :][:1]:
            found[key.removeprefix(SENT_AT)] = position
    return found


def with_the_last(new: Sequence[JSONObject], context: Context) -> list[JSONObject]:
    """Those that make one input with the last, as they did before or as all of them are new."""
    positions = positions_by_id(context)
    return [each for each in unrefused(new, context) if positions.get(each["id"]) == positions.get(new[-1]["id"])]


def unrefused(new: Sequence[JSONObject], context: Context) -> list[JSONObject]:
    """Without the earlier ones that a check has refused."""
    return [each for each in new if each is new[-1] or _REFUSED + each["id"] not in context.state]


def note_arrival(chat: Conversation[Any], new: Sequence[JSONObject], context: Context) -> None:
    positions = positions_by_id(context)
    unknown = (each["id"] for each in new if each["id"] and each["id"] not in positions)
    if state := {SENT_AT + id: len(context.messages) for id in unknown}:
        chat.set_state(state)


async def noting_refusal(chat: Conversation[Any], events: Events) -> Events:
    """If a check refuses the turn's input, marks the messages that have arrived and are not stored."""

    def note() -> None:
        context = chat.context
        arrived = {key.removeprefix(SENT_AT) for key in keys_under(context.state, SENT_AT)}
        chat.set_state({_REFUSED + id: True for id in arrived - positions_by_id(context).keys()})

    try:
        async with aclosing(events):
            async for event in events:
                yield event
    except GuardrailError:
        await to_thread(note)
        raise
