"""Finds the messages that are too large for any request, and makes the excerpts that are sent in their place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attrs import evolve

from ..context.messages import Message
from ..context.parts import Media, Part, Text

EXCERPT_CHARS = 1000

# The shares of a refused request above which a message is blamed for it. One that no model answered needs less.
_SHARE = 0.8
_SHARE_IF_UNANSWERED = 1 / 16


def weight(message: Message) -> int:
    """Its size with the bytes of its attachments, since what a PDF takes of the window cannot be known here."""
    files = [part for part in message.parts if isinstance(part, Media) and not part.is_text]
    return message.size + sum(len(part.data or "") for part in files)


def blamed(log: Sequence[Message], sent: Mapping[int, Message], turn_start: int) -> list[int]:
    """The positions of the messages before this turn that alone explain an overflow."""
    total = sum(map(weight, sent.values()))
    found = []
    for position, message in sent.items():
        if position < turn_start:
            unanswered = message.role == "user" and log[position + 1].role == "user"
            share = _SHARE_IF_UNANSWERED if unanswered else _SHARE
            if weight(message) > total * share and is_worth_cutting(message):
                found.append(position)
    return found


def is_worth_cutting(message: Message) -> bool:
    return weight(excerpt(message)) < weight(message) / 2


def excerpt(message: Message) -> Message:
    """The start of its text, without its attachments, and a note that says so."""
    parts: list[Part] = []
    names, room = [], EXCERPT_CHARS
    for part in message.parts:
        if isinstance(part, Media):
            names.append(part.name or part.media_type)
        elif not isinstance(part, Text):
            parts.append(part.shortened(EXCERPT_CHARS))
        elif room:
            # Half at most of a long text, to leave room for a question after it.
            text = part.text if len(part.text) <= room else part.text[: room // 2 + 1]
            parts.append(Text(text))
            room -= len(text)
    if message.role != "runtime":  # A runtime's parts say for themselves what they lack.
        attached = f" Attachments left out: {', '.join(names)[:EXCERPT_CHARS]}." if names else ""
        parts.append(Text(f"\n[This message was too large to send whole, so it is cut.{attached}]"))
    return evolve(message, parts=parts)
