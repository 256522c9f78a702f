"""The strategies for sending less of a long conversation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import aclosing
from typing import Protocol

from attrs import evolve, field, frozen
from attrs.converters import optional

from .._internal.arguments import explains_arguments, positive
from ..context.messages import CHARS_PER_TOKEN, Message
from ..context.parts import Media, Native, Part, Reasoning, Text
from ..events import Events, ModelFinished
from ..providers.model import Model, as_model
from ..providers.protocol import Provider, Request, RequestExtension
from .gateway import ask
from .run import Run

_SMALLEST_BATCH = 4000
_SUMMARISE = (
    "Summarise the conversation for the assistant who will continue it. Keep the user's goals and preferences, "
    "decisions, names, figures, what was found out, and what is still to do. Reply with the summary alone."
)


class Compaction(Protocol):
    """A strategy. Its ``repr`` should be stable, because a cut is kept only for the strategy that made it."""

    def drop(self, iterations: Sequence[Sequence[Message]], reserved_tokens: int) -> int:
        """How many of the oldest iterations to stop sending. The latest always stays."""

    async def summarise(self, run: Run, summary: str, dropped: Sequence[Message]) -> str:
        """What to send in place of the dropped messages, given the summary so far."""
        return summary


@explains_arguments
@frozen
class SlidingWindow(Compaction):
    """Sends the latest ``iterations``, and the user message that they answer."""

    iterations: int = field(validator=positive)

    def drop(self, iterations: Sequence[Sequence[Message]], reserved_tokens: int) -> int:
        """All but the latest."""
        return len(iterations) - self.iterations


@explains_arguments
@frozen
class TokenWindow(Compaction):
    """Past ``tokens`` (estimated), drops down to half, so that the provider's cache lasts until the next cut."""

    tokens: int = field(validator=positive)

    def drop(self, iterations: Sequence[Sequence[Message]], reserved_tokens: int) -> int:
        """None while all fit, and then as many as leave half of the window free."""
        room = (self.tokens - reserved_tokens) * CHARS_PER_TOKEN
        if sum(map(total_size, iterations)) > room:
            return drop_to_fit(iterations, room // 2)
        return 0


@explains_arguments
@frozen(repr=False)
class Summary(TokenWindow):
    """Like ``TokenWindow``, but a model summarises what is dropped. By default it is the run's model."""

    model: Model | None = field(default=None, converter=optional(as_model))

    async def summarise(self, run: Run, summary: str, dropped: Sequence[Message]) -> str:
        """Has the model read the dropped messages, a window at a time, through the run's hooks and budget."""
        for batch in _batches(dropped, max(self.tokens * CHARS_PER_TOKEN, _SMALLEST_BATCH)):
            earlier = [summary_message(summary)] if summary else []
            request = Request([*earlier, *batch], _SUMMARISE, extension=_AsTranscript(), purpose="summary")
            async with aclosing(ask(run, request, self.model)) as events:
                async for event in events:
                    if isinstance(event, ModelFinished):
                        summary = event.message.text or summary
        return summary

    def __repr__(self) -> str:
        return f"Summary({self.tokens})"


class _AsTranscript(RequestExtension):
    """The messages become one text only after the hooks, which so see them as they do in any other request."""

    def apply(self, request: Request, provider: Provider) -> Events:
        transcript = "\n".join(f"{message.role}: {line}" for message in request.messages for line in _lines(message))
        return provider.generate(evolve(request, messages=[Message.user(f"Conversation:\n{transcript}")]))


def summary_message(summary: str) -> Message:
    return Message.user(f"Summary of the earlier conversation:\n{summary}")


def total_size(messages: Sequence[Message]) -> int:
    return sum(message.size for message in messages)


def drop_to_fit(iterations: Sequence[Sequence[Message]], room: int) -> int:
    for kept, iteration in enumerate(reversed(iterations)):
        room -= total_size(iteration)
        if room < 0:
            return len(iterations) - kept
    return 0


def _batches(messages: Sequence[Message], size: int) -> Iterator[list[Message]]:
    batch: list[Message] = []
    room = size
    for message in messages:
        pieces = [message]
        if message.size > size:
            pieces = [Message(message.role, (piece,)) for part in message.parts for piece in _split(part, size)]
        for piece in pieces:
            if batch and piece.size > room:
                yield batch
                batch, room = [], size
            batch.append(piece)
            room -= piece.size
    if batch:
        yield batch


def _split(part: Part, size: int) -> Iterator[Part]:
    """Text is split at the ends of lines where it can be, so that a hook still finds what it would redact."""
    readable = _readable(part)
    if part.size() <= size or not isinstance(readable, Text):
        yield part.shortened(size)
        return
    text, start = readable.text, 0
    while len(text) - start > size:
        earliest, latest = start + size // 2, start + size
        end = text.rfind("\n", earliest, latest) + 1 or text.rfind(". ", earliest, latest) + 1 or latest
        yield Text(text[start:end])
        start = end
    yield Text(text[start:])


def _readable(part: Part) -> Part:
    if isinstance(part, Media) and part.is_text:
        return part.as_text()
    return part


def _lines(message: Message) -> list[str]:
    parts = [_readable(part) for part in message.parts if not isinstance(part, Reasoning | Native)]
    return [part.text if isinstance(part, Text) else str(part) for part in parts]
