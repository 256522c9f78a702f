"""How a caller's input becomes a user message.

Texts and attachments are its parts, and any other value is sent as JSON. No model reads base64, so a ``Media`` inside a
value is attached too, and leaves a label in its place.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from .._internal.jsonio import json_text
from ..context.messages import Message
from ..context.parts import Media, Part
from ..errors import PromptError
from ..schema import to_json_value
from .template import Prompt, require_read


def user_message(given: Any, variables: dict[str, Any]) -> Message:
    if isinstance(given, Message):
        return given
    inner: list[Media] = []
    parts = [_content(item, variables, inner) for item in input_items(given)]
    message = Message.user(*parts, *inner)
    if not message.text.strip() and not any(isinstance(part, Media) for part in message.parts):
        raise PromptError("The input is empty.")
    return message


def input_items(given: Any) -> list[Any]:
    """A list of texts, or one with attachments, is a message's parts. Any other list is data."""
    items = list(given) if isinstance(given, list | tuple) else [given]
    has_attachments = any(isinstance(item, Part | Prompt | os.PathLike) for item in items)
    if not has_attachments and not all(isinstance(item, str) for item in items):
        return [given]
    return [Media.from_path(item) if isinstance(item, os.PathLike) else item for item in items]


def _content(item: Any, variables: dict[str, Any], inner: list[Media]) -> str | Part:
    if isinstance(item, Prompt):
        return item.render(variables)
    if isinstance(item, bytes):
        raise PromptError("Bytes need a type. Pass Media.from_bytes(content, media_type).")
    if isinstance(item, str | Part):
        return item
    return json_text(detached(item, inner))


def detached(value: Any, media: list[Media]) -> Any:
    """The value as JSON data, with each ``Media`` in it moved to the list."""
    return to_json_value(value, lambda each: attach(each, media) if isinstance(each, Media) else require_read(each))


def attach(media: Media, attached: list[Media]) -> str:
    """Adds it to the list, and gives the label that stands in its place."""
    attached.append(media)
    return _label(media, len(attached))


def reattached(data: Any, media: Sequence[Media]) -> Any:
    """Undoes ``detached``. Raises LookupError if one of the media has no label in the data."""
    by_label = {_label(each, number): each for number, each in enumerate(media, 1)}

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: restored(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(restored, value))
        return by_label.pop(value, value)

    value = restored(data) if media else data
    if by_label:
        raise LookupError(next(iter(by_label)))
    return value


def _label(media: Media, number: int) -> str:
    return f"[attachment {number}: {media.name or media.media_type}]"
