"""The user messages in a client's history: which of them are new, and where the others stand in the store.

A client keeps a message that was refused, and sends it again with each later one. It must never hold those up.
"""

from __future__ import annotations

from asyncio import to_thread
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from itertools import takewhile
from typing import Any, TypeAlias

from starlette.exceptions import HTTPException

from agent_core import AgentError, Context, GuardrailError, Media, PromptError
from agent_core.extend import Events, JSONObject
from agent_core.extend.storage import keys_under

from ....conversations import Conversation
from .. import bodies

Content: TypeAlias = list[str | Media]
Reader: TypeAlias = Callable[[JSONObject], tuple[str, Iterable[bodies.Attachment]]]
"""Gives the text and the attachments of one protocol's message. The attachments may raise as they are read."""

SENT_AT = "ai_sdk.sent_at."
"""With any client's id of a user message, the state key for the length of the log when it came."""
REFUSED = "client.refused."
"""Likewise, for one that came and was not stored: whether it is to be left out from now on."""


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
    return [each for each in new if each is new[-1] or not context.state.get(REFUSED + each["id"])]


async def started(chat: Conversation[Any], new: Sequence[JSONObject], start: Callable[[], Awaitable[Events]]) -> Events:
    """The events of the turn that is to store these messages, with a record of whether it has."""
    context = await to_thread(lambda: chat.context)
    known = positions_by_id(context)
    ids = [each["id"] for each in new if each["id"] and each["id"] not in known]

    async def watched(events: Events) -> Events:
        try:
            async with aclosing(events):
                async for event in events:
                    yield event
        except Exception as error:
            with suppress(AgentError):  # The turn's own error says more.
                if ids[0] not in await to_thread(lambda: positions_by_id(chat.context)):
                    # Another error may pass, so a message is left out only once it has held up a later one.
                    refused = ids if isinstance(error, GuardrailError | PromptError) else ids[:-1]
                    await to_thread(note_failure, chat, ids, refused)
            raise

    if not ids:
        return await start()
    await to_thread(chat.set_state, {SENT_AT + id: len(context.messages) for id in ids})
    try:
        return watched(await start())
    except Exception:  # Such as that another turn is running, whose message would pass for these.
        await to_thread(note_failure, chat, ids)
        raise


def note_failure(chat: Conversation[Any], ids: Sequence[str], refused: Sequence[str] = ()) -> None:
    chat.set_state({REFUSED + id: id in refused for id in ids} | dict.fromkeys(SENT_AT + id for id in ids))
