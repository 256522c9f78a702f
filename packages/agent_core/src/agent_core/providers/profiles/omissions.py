"""What a provider may refuse in a history, and can do without: attachments, very long messages and reasoning."""

from __future__ import annotations

from collections.abc import Container, Sequence

from attrs import evolve

from ..._internal.jsonio import json_text
from ...context.memo import Memo
from ...context.messages import Message
from ...context.parts import Media, Part, Text
from ...context.stored_form import dump_part
from ..replay import is_replayed, without_replay

_ATTACHMENTS = Memo[dict[int, int]]("core.attachments")
_REPLAY = Memo[int | None]("core.replay")
_LONG_TEXT = Memo[int | None]("core.long_text")
_EXCERPTS = Memo[Message]("core.excerpt")
_LONG_TEXT_CHARS = 10_000
_EXCERPT_CHARS = 1000


def attachment_keys(message: Message) -> dict[int, int]:
    """By position, a key for each part that holds an image or a file."""
    return _ATTACHMENTS.get(message, _attachment_keys)


def replay_key(message: Message) -> int | None:
    """A key for what a reply holds that only its own provider reads, if it holds any."""
    return _REPLAY.get(message, _replay_key)


def long_text_key(message: Message) -> int | None:
    """A key for a user's message, if its text and text files are long enough to be refused for that."""
    return _LONG_TEXT.get(message, _long_text_key)


def text_size(message: Message) -> int:
    """Its size without images and other binary files."""
    return sum(part.without_media().size() for part in message.parts)


def current_message(messages: Sequence[Message]) -> Message | None:
    """The user message that is being answered."""
    return next((message for message in reversed(messages) if message.role == "user"), None)


def without_omitted(messages: Sequence[Message], omitted: Container[int]) -> list[Message]:
    """The current message stays whole, because the user must hear that it was refused."""
    current = current_message(messages)
    kept = []
    for message in messages:
        if replay_key(message) in omitted:
            message = without_replay(message)
        if message is not current and long_text_key(message) in omitted:
            message = excerpt(message)
        refused = {position for position, key in attachment_keys(message).items() if key in omitted}
        if refused and message is not current:
            parts = [part.without_media() if at in refused else part for at, part in enumerate(message.parts)]
            message = evolve(message, parts=parts)
        kept.append(message)
    return kept


def excerpt(message: Message) -> Message:
    """What is sent in the place of a user's message that is too large. One that is small already stays as it is."""
    cut = _EXCERPTS.get(message, _start_of)
    has_document = any(isinstance(part, Media) and not part.is_image and not part.is_text for part in message.parts)
    if has_document or cut.size < (message.size + sum(part.file_bytes() for part in message.parts)) / 2:
        return cut
    return message


def _start_of(message: Message) -> Message:
    parts: list[Part] = []
    names, room = [], _EXCERPT_CHARS
    for part in message.parts:
        if isinstance(part, Media):
            names.append(part.name or part.media_type)
        elif isinstance(part, Text) and room:
            # Half at most of a long text, to leave room for a question after it.
            text = part.text if len(part.text) <= room else part.text[: room // 2 + 1]
            parts.append(Text(text))
            room -= len(text)
    attached = f" Attachments left out: {', '.join(names)[:_EXCERPT_CHARS]}." if names else ""
    parts.append(Text(f"\n[This message was too large to send whole, so it is cut.{attached}]"))
    return evolve(message, parts=parts)


def _attachment_keys(message: Message) -> dict[int, int]:
    return {at: _key([part]) for at, part in enumerate(message.parts) if part.without_media() is not part}


def _replay_key(message: Message) -> int | None:
    replayed = [part for part in message.parts if is_replayed(part)]
    if replayed and message.role == "assistant":
        return _key(replayed)
    return None


def _long_text_key(message: Message) -> int | None:
    if message.role != "user" or text_size(message) < _LONG_TEXT_CHARS:
        return None
    return _key(message.parts)


def _key(parts: Sequence[Part]) -> int:
    """By content, so that it holds for a conversation that was saved and loaded."""
    return hash(json_text([dump_part(part) for part in parts]))
