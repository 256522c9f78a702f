"""Notices a server that drops the start of a conversation without saying so, as Ollama does."""

from __future__ import annotations

from collections.abc import Sequence

from ..context.memo import Fold, Memo
from ..context.messages import CHARS_PER_TOKEN, Message
from .model import Model, memory_for
from .profiles.omissions import text_size, without_omitted
from .protocol import Request

_TEXT_SIZE = Memo[int]("core.text_size")
_TEXT_SENT = Fold("core.text_sent", 0)
_WARNED_OF = Memo[set[str]]("core.trimming_warned")
_SMALLEST_WINDOW = 2048
_SMALLEST_ELSEWHERE = 3000
# The estimate is rough, so with nothing else to go by, the count must fall far short of it.
_SHORTFALL = 3
_SHORTFALL_WHERE_KNOWN = 1.5
_REMEDIES = {
    "ollama": "start Ollama with a larger OLLAMA_CONTEXT_LENGTH",
    "lmstudio": "load the model with a larger context length",
}
_ANY_REMEDY = "enlarge its context window (for Ollama, OLLAMA_CONTEXT_LENGTH)"


def trimming_warning(model: Model, request: Request, reply: Message, bytes_sent: int) -> str | None:
    """Once for a model and a conversation, which may have thousands of turns."""
    warned_of = _WARNED_OF.get(request.messages[0], lambda _: set()) if request.messages else set()
    if model.name in warned_of:
        return None
    warning = _warning(model, request, reply, bytes_sent)
    if warning:
        warned_of.add(model.name)
    return warning


def _warning(model: Model, request: Request, reply: Message, bytes_sent: int) -> str | None:
    counted = reply.usage.input_tokens if reply.usage else None
    if not counted:
        return None
    enough = max(counted, _SMALLEST_WINDOW if reply.provider in _REMEDIES else _SMALLEST_ELSEWHERE)
    if 0 < bytes_sent <= enough * CHARS_PER_TOKEN:  # The text cannot be longer than the body.
        return None
    # An image takes anything from a few tokens to thousands, and what the model has refused was not sent.
    omitted = memory_for(model).omitted
    sent = without_omitted(request.messages, omitted) if omitted else request.messages
    estimate = (len(request.instructions) + _TEXT_SENT.of(sent, _add_sizes)) // CHARS_PER_TOKEN
    if estimate <= enough:
        return None
    shortfall = _SHORTFALL_WHERE_KNOWN if reply.provider in _REMEDIES else _SHORTFALL
    if counted * shortfall > estimate and not _stopped_growing(request, reply, counted):
        return None
    return (
        f"{reply.provider}:{reply.model} counted {counted:,} input tokens of about {estimate:,} sent. The server may "
        f"have truncated the conversation: {_REMEDIES.get(reply.provider or '', _ANY_REMEDY)}, or set compaction."
    )


def _add_sizes(total: int, messages: Sequence[Message], start: int) -> int:
    return total + sum(_TEXT_SIZE.each(messages[start:], text_size))


def _stopped_growing(request: Request, reply: Message, counted: int) -> bool:
    """Whether it counted no more than for an earlier request, which held only the start of this one."""
    size = len(request.instructions)
    for message in request.messages:
        earlier = message.usage.input_tokens if message.usage and message.model == reply.model else None
        # A count far above the text before it was of more than is sent now, as after compaction or a hosted search.
        if earlier and counted <= earlier <= 1.5 * size / CHARS_PER_TOKEN and not message.reasoning:
            return earlier > _SMALLEST_WINDOW * 0.75
        size += message.size
    return False
