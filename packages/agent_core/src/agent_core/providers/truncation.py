"""Notices a server that drops part of a prompt without saying so, as Ollama does. That is an overflow.

The sign is a count of tokens that the text cannot have had. A false alarm would fail a good reply, so the count is
compared with the fewest tokens that any tokenizer would need, and not with an estimate.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..context.memo import Fold, Memo
from ..context.messages import CHARS_PER_TOKEN, Message
from ..context.parts import Media, Native, Part, Reasoning, Text
from ..errors import ContextOverflowError
from .model import Model, memory_for
from .profiles.omissions import text_size, without_omitted
from .protocol import Request

# Elsewhere, a count below any window is from a server that does not really count.
_SMALLEST_COUNT = 1024
_REMEDIES = {
    "ollama": "start Ollama with a larger OLLAMA_CONTEXT_LENGTH",
    "lmstudio": "load the model with a larger context length",
}
_ANY_REMEDY = "enlarge its context window (for Ollama, OLLAMA_CONTEXT_LENGTH)"
_WORD = r"[\u3040-\u9fff\uac00-\ud7af]{1,3}|\w{1,12}"
_MOST_CHARS_PER_TOKEN = 5
_MARGIN = 0.9


class _Sent(NamedTuple):
    chars: int
    has_reasoning: bool


class _Count(NamedTuple):
    model: str
    chars: int
    body_bytes: int
    tokens: int


_SENT = Fold("core.text_sent", _Sent(0, has_reasoning=False))
_COUNTS = Memo[list[_Count]]("core.counts")
"""On a request's last message: what was counted for that request."""


def check_whole(model: Model, request: Request, reply: Message, body_bytes: int) -> None:
    """Raises ContextOverflowError if the reply was written from only a part of the request."""
    counted = reply.usage.input_tokens if reply.usage else None
    if not counted or not request.messages or (counted < _SMALLEST_COUNT and reply.provider not in _REMEDIES):
        return
    omitted = memory_for(model).omitted
    messages = without_omitted(request.messages, omitted) if omitted else request.messages
    sent = _SENT.of(messages, _add)
    now = _Count(model.name, len(request.instructions) + sent.chars, body_bytes, counted)
    least = 0
    # An extension may send less than the messages hold, but the text cannot be longer than the body.
    most = min(now.chars, body_bytes or now.chars) // _MOST_CHARS_PER_TOKEN
    if most * _MARGIN > counted and most > _SMALLEST_COUNT:
        least = min(most, _fewest_tokens([Message.user(request.instructions), *messages]))
    # A template may leave out earlier reasoning, and the count then falls for a good reason.
    if model.provider.format == "openai-chat" and not sent.has_reasoning and least * _MARGIN <= counted:
        least = _least_after_growth(messages, now)
        _COUNTS.get(messages[-1], lambda _: [])[:] = [now]
    if least * _MARGIN > counted:
        estimate = max(now.chars // CHARS_PER_TOKEN, least)
        raise ContextOverflowError(
            f"{model.name}: the server counted {counted:,} input tokens of about {estimate:,} sent, so it has cut the "
            f"prompt. To send more, {_REMEDIES.get(reply.provider or '', _ANY_REMEDY)}."
        )


def _least_after_growth(messages: Sequence[Message], now: _Count) -> int:
    """Where the request is the one before it and more, its count must have grown. This notices even a small cut."""
    position = next((at for at in range(len(messages) - 1, 0, -1) if messages[at].role == "assistant"), 0)
    for before in _COUNTS.get(messages[position - 1], lambda _: []) if position else ():
        added = sum(map(text_size, messages[position:]))
        is_same = (before.model, before.chars + added) == (now.model, now.chars)
        # A count above half of the bytes was of more than we sent, such as the pages of a hosted search.
        is_plain = before.body_bytes + added <= now.body_bytes and before.tokens * 2 <= before.body_bytes
        if is_same and is_plain and now.tokens < before.tokens + added // _MOST_CHARS_PER_TOKEN:
            grown = min(_fewest_tokens(messages[position:]), added // _MOST_CHARS_PER_TOKEN)
            if grown > 32:
                return int(before.tokens / _MARGIN) + grown
    return 0


def _add(earlier: _Sent, messages: Sequence[Message], start: int) -> _Sent:
    added = messages[start:]
    has_reasoning = any(isinstance(part, Reasoning) for message in added for part in message.parts)
    return _Sent(earlier.chars + sum(map(text_size, added)), earlier.has_reasoning or has_reasoning)


def _fewest_tokens(messages: Sequence[Message]) -> int:
    return sum(len(re.findall(_WORD, _text_of(part))) for message in messages for part in message.parts)


def _text_of(part: Part) -> str:
    if isinstance(part, Media):
        return part.as_text().text if part.is_text else ""
    if isinstance(part, Reasoning | Native):
        return ""
    return part.text if isinstance(part, Text) else str(part)
