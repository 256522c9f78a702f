"""Where to ask for caching, in the formats that cache only a prefix which ends at a mark.

A request may have four marks, and each finds an earlier prefix only within twenty blocks before it. One mark is left
for an extension's definitions. The others go to the instructions, to the request's ``cache_points``, and to the end of
the last request if the new end is too far from it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._internal.jsonio import JSONObject, StaticList
from ...context.messages import Message
from ..protocol import Request

_MOST_MARKS = 3
_LOOK_BACK = 18
_SMALLEST_CACHED = 2000  # Characters. No model caches fewer than 512 tokens.


def lifetime(request: Request) -> JSONObject:
    return {"ttl": "1h"} if request.settings.get("cache") == "1h" else {}


def control(request: Request) -> JSONObject:
    """A mark as Anthropic writes it. Routers take the same in Chat Completions."""
    if not request.settings.get("cache", True):
        return {}
    return {"cache_control": {"type": "ephemeral", **lifetime(request)}}


def marked_instructions(request: Request) -> str | list[JSONObject]:
    """With a mark of their own, so that other conversations read them from the cache."""
    mark = control(request)
    is_marked = mark and is_worth_a_mark(request) and marks_instructions(request)
    if is_marked and request.instructions.strip():
        return [{"type": "text", "text": request.instructions, **mark}]
    return request.instructions


def points(request: Request) -> tuple[int, ...]:
    """The places to mark in the messages, each as the number of replies that follow it."""
    wanted, blocks = request.cache_points, 0
    if 0 in wanted and 1 not in wanted and len(wanted) < _MOST_MARKS:
        for message in reversed(request.messages):
            blocks += len(message.parts)
            if message.role == "assistant":
                return (*wanted, 1) if blocks > _LOOK_BACK else wanted
    return wanted[:_MOST_MARKS]


def marks_instructions(request: Request) -> bool:
    """Whether a mark is left for the instructions. If not, the first in the messages covers them too."""
    return len(points(request)) < _MOST_MARKS


def is_worth_a_mark(request: Request) -> bool:
    """Whether the instructions, with the definitions before them, are long enough to be cached."""
    defined = sum(len(value.encoded) for value in request.extra_body.values() if isinstance(value, StaticList))
    return len(request.instructions) + defined >= _SMALLEST_CACHED


def marked_positions(messages: Sequence[Message], request: Request) -> list[int]:
    """The positions of the messages that a mark follows, other than the last message."""
    wanted, replies = set(points(request)) - {0}, 0
    positions: list[int] = []
    for position in range(len(messages) - 1, 0, -1):
        if len(positions) == len(wanted):
            break
        if messages[position].role == "assistant":
            replies += 1
            if replies in wanted:
                positions.append(position - 1)
    return positions
