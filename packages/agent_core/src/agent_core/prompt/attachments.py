"""Media inside other values.

No model reads base64. So before a value is sent as JSON, each ``Media`` in it is taken out and attached, and leaves a
label in its place. That holds too for one that has become JSON data on its way, as in a workflow's record.
"""

from __future__ import annotations

from asyncio import Future
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from contextlib import suppress
from typing import Any

from attrs import fields_dict

from ..context.parts import Media
from ..errors import AgentError, PromptError
from ..schema import to_json_value

_FIELDS = fields_dict(Media).keys()


def detached(value: Any, media: list[Media]) -> Any:
    """The value as JSON data, with each ``Media`` in it moved to the list."""
    return to_json_value(value, lambda each: attach(found, media) if (found := as_media(each)) else require_read(each))


def as_media(value: Any) -> Media | None:
    """Data may be anyone's, so it counts only with its content. It cannot make a provider fetch an address."""
    if type(value) is dict and value.keys() == _FIELDS and value["data"] and isinstance(value["media_type"], str):
        with suppress(AgentError, ValueError):
            return Media(value["media_type"], value["data"], name=value["name"] and str(value["name"]))
    return value if isinstance(value, Media) else None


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


def labelled_in(text: str, media: Sequence[Media], start: int) -> tuple[Media, ...]:
    """Of the media from that position on, those whose labels stand in the text."""
    return tuple(each for number, each in enumerate(media[start:], start + 1) if f"[attachment {number}:" in text)


def _label(media: Media, number: int) -> str:
    return f"[attachment {number}: {media.name or media.media_type}]"


def require_read(value: Any) -> Any:
    """For ``to_json_value``, which would keep only the name of a generator or of a call that was not awaited."""
    if isinstance(value, Iterator | AsyncIterator | Coroutine | Future):
        advice = "Await it" if isinstance(value, Coroutine | Future) else "Give its content, or for a file its Path"
        raise PromptError(f"This {type(value).__name__} is still to be read. {advice}.")
    return value
