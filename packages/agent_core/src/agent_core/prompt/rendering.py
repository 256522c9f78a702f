"""Turns what a caller gives as input into a user message."""

from __future__ import annotations

import os
from typing import Any

from .._internal.jsonio import json_text
from ..context.messages import Message
from ..context.parts import Media, Part
from ..errors import PromptError
from ..schema import to_json_value
from .template import Prompt


def user_message(given: Any, variables: dict[str, Any]) -> Message:
    if isinstance(given, Message):
        return given
    message = Message.user(*(_content(item, variables) for item in input_items(given)))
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


def _content(item: Any, variables: dict[str, Any]) -> str | Part:
    if isinstance(item, Prompt):
        return item.render(variables)
    if isinstance(item, bytes):
        raise PromptError("Bytes need a type. Pass Media.from_bytes(content, media_type).")
    if isinstance(item, str | Part):
        return item
    return json_text(to_json_value(item))
