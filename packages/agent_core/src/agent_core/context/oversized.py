"""Finds the messages that are too large for any request, and makes the excerpts that are sent in their place."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import evolve

from .memo import Memo
from .messages import Message
from .parts import Media, Part, Text

_EXCERPT_CHARS = 1000

# The shares of a refused request that make a message the cause, and that make it a suspect.
_MOST = 0.8
_SOME = 1 / 16

_EXCERPTS: Memo[Message] = Memo("core.excerpt")


def too_large_earlier(sent: Mapping[int, Message], turn_start: int, *, last_resort: bool) -> list[int]:
    """The positions of the messages before this turn that explain an overflow.

    Messages that no model has answered count together, since a user may have tried several times.
    """
    total = sum(map(_weight, sent.values()))
    suspects = {at: m for at, m in sent.items() if at < turn_start and _weight(m) > total * _SOME and _shrinks(m)}
    unanswered = [
        at for at, m in suspects.items() if m.role == "user" and at + 1 in sent and sent[at + 1].role == "user"
    ]
    if unanswered and (last_resort or sum(_weight(sent[at]) for at in unanswered) > total * _MOST):
        return unanswered
    return [at for at, message in suspects.items() if _weight(message) > total * _MOST]


def is_too_large(message: Message, sent: Mapping[int, Message]) -> bool:
    """Whether the message is why even a request that was cut down is refused."""
    has_document = any(not part.is_image for part in _files(message))  # A small file may have many pages.
    return _shrinks(message) and (has_document or _weight(message) > sum(map(_weight, sent.values())) / 2)


def excerpt(message: Message) -> Message:
    """What is sent in the message's place. One that is small already stays as it is."""
    if _shrinks(message):
        return _EXCERPTS.get(message, _cut)
    return message


def _files(message: Message) -> list[Media]:
    return [part for part in message.parts if isinstance(part, Media) and not part.is_text]


def _weight(message: Message) -> int:
    """Its size with the bytes of its attachments, since what a PDF takes of the window cannot be known here."""
    return message.size + sum(len(part.data or "") for part in _files(message))


def _shrinks(message: Message) -> bool:
    return _weight(_EXCERPTS.get(message, _cut)) < _weight(message) / 2


def _cut(message: Message) -> Message:
    """The start of its text, without its attachments, and a note that says so."""
    parts: list[Part] = []
    names, room = [], _EXCERPT_CHARS
    for part in message.parts:
        if isinstance(part, Media):
            names.append(part.name or part.media_type)
        elif not isinstance(part, Text):
            parts.append(part.shortened(_EXCERPT_CHARS))
        elif room:
            # Half at most of a long text, to leave room for a question after it.
            text = part.text if len(part.text) <= room else part.text[: room // 2 + 1]
            parts.append(Text(text))
            room -= len(text)
    if message.role != "runtime":  # A runtime's parts say for themselves what they lack.
        attached = f" Attachments left out: {', '.join(names)[:_EXCERPT_CHARS]}." if names else ""
        parts.append(Text(f"\n[This message was too large to send whole, so it is cut.{attached}]"))
    return evolve(message, parts=parts)
