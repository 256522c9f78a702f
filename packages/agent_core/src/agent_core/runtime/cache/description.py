"""A request as the cache knows it: all that can change its reply, and nothing that changes between two runs."""

from __future__ import annotations

import difflib
import hashlib
import json
from collections.abc import Container, Iterable
from typing import Any

from ..._internal.jsonio import JSONObject, json_bytes
from ...context.memo import Memo
from ...context.messages import Message
from ...context.parts import Media, Native, Reasoning
from ...context.stored_form import dump_part
from ...providers.model import Model
from ...providers.protocol import Request
from ...providers.settings import merge_settings
from ...schema import to_json_value

_MESSAGES = Memo[JSONObject]("core.cache.message")
_SHOWN_LINES = 40
_SHOWN_CHARS = 200


def describe(request: Request, model: Model) -> JSONObject:
    # The order in which settings were given means nothing. Elsewhere the model sees the order.
    settings: dict[str, Any] = dict(sorted(merge_settings(model.settings, request.settings).items()))
    if "extra_body" in settings:  # Some gateways take a key there.
        settings["extra_body"] = key_of(to_json_value(settings["extra_body"]))
    describe_extension = getattr(request.extension, "describe", dict)
    description = {
        "model": model.name,
        "instructions": request.instructions,
        "settings": to_json_value(settings),
        "output_schema": request.output_schema,
        "extra_body": request.extra_body and key_of(to_json_value(request.extra_body)),
        **describe_extension(),
        "messages": _MESSAGES.each(request.messages, _describe_message),
    }
    return {name: value for name, value in description.items() if value}


def _describe_message(message: Message) -> JSONObject:
    parts = [part for part in message.parts if message.role != "assistant" or not isinstance(part, Reasoning | Native)]
    return {"role": message.role, "parts": [_as_seen(dump_part(part), part.unsent) for part in parts]}


def _as_seen(part: JSONObject, unsent: Container[str]) -> JSONObject:
    """Without what the library only notes beside a part, and with a digest in place of a file's content."""
    seen = {name: value for name, value in part.items() if name not in unsent}
    if isinstance(seen.get("data"), str):
        seen["data"] = key_of(seen["data"])
    if "media" in seen:
        seen["media"] = [_as_seen(media, Media.unsent) for media in seen["media"]]
    return seen


def key_of(description: Any) -> str:
    return hashlib.sha256(json_bytes(description)).hexdigest()[:32]


def difference(wanted: JSONObject, recorded: Iterable[JSONObject]) -> str | None:
    """How a request differs from the nearest of the recorded ones, if there are any."""
    lines = _lines(wanted)
    words = set(" ".join(lines).split())
    nearest = min(map(_lines, recorded), key=lambda other: len(words ^ set(" ".join(other).split())), default=None)
    if nearest is None:
        return None
    changes = list(difflib.unified_diff(nearest, lines, "recorded", "requested", n=2, lineterm=""))[:_SHOWN_LINES]
    return "\n".join(_around_change(line, changes) for line in changes)


def _lines(description: JSONObject) -> list[str]:
    return json.dumps(description, indent=1, ensure_ascii=False).replace("\\n", "\\n\n").split("\n")


def _around_change(line: str, changes: list[str]) -> str:
    """A long line, cut to where it leaves its counterpart."""
    if len(line) <= _SHOWN_CHARS:
        return line
    counterparts = [other for other in changes if {line[0], other[0]} == {"+", "-"}]
    shared = max((_shared_length(line[1:], other[1:]) for other in counterparts), default=0)
    start = max(shared - _SHOWN_CHARS // 2, 0) + 1
    return f"{line[0]}{'...' if start > 1 else ''}{line[start : start + _SHOWN_CHARS]}..."


def _shared_length(first: str, second: str) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
