"""Ends a reply at the ``stop`` setting's words, on our side.

Some models refuse the setting, OpenAI's Responses API lacks it, and some servers ignore it. So every reply is checked.
Nothing from the first stop word on is streamed or kept. The provider is still read to its end, for the usage.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import aclosing

from attrs import evolve

from ..context.messages import Message
from ..context.parts import Part, Text
from ..events import Events, ModelFinished, ModelRestarted, TextDelta


async def until_stop_word(events: Events, stop: Sequence[str]) -> Events:
    """The end of the text that may begin a stop word is held back. The finished reply has all that was not one."""
    words = [word for word in ([stop] if isinstance(stop, str) else stop) if word]
    pattern = re.compile("|".join(map(re.escape, words)) or "(?!)")
    held, has_stopped = "", False
    async with aclosing(events):
        async for event in events:
            if isinstance(event, ModelFinished):
                yield ModelFinished(_cut(event.message, pattern))
            elif isinstance(event, ModelRestarted):
                held, has_stopped = "", False
                yield event
            elif has_stopped:
                continue
            elif isinstance(event, TextDelta):
                text = held + event.text
                found = pattern.search(text)
                end = _start_of_unfinished(text, words)  # A longer word that began earlier may yet be the first.
                if found and found.start() <= end:
                    end, has_stopped = found.start(), True
                held = text[end:]
                if end:
                    yield TextDelta(text[:end])
            else:
                yield event


def _start_of_unfinished(text: str, words: list[str]) -> int:
    starts = range(max(len(text) - max(map(len, words), default=0), 0), len(text))
    return next((at for at in starts if any(word.startswith(text[at:]) for word in words)), len(text))


def _cut(reply: Message, pattern: re.Pattern[str]) -> Message:
    if not (found := pattern.search(reply.text)):
        return reply
    parts: list[Part] = []
    room = found.start()
    for part in reply.parts:
        if isinstance(part, Text) and len(part.text) > room:
            parts.append(evolve(part, text=part.text[:room]))
            break
        room -= len(part.text) if isinstance(part, Text) else 0
        parts.append(part)
    # What ended the reply after the stop word, such as its length, does not matter.
    return evolve(reply, parts=parts, finish_reason="stop" if reply.finish_reason != "filter" else "filter")
