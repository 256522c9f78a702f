"""Sends less of a long conversation. The stored log stays whole; the context's state records where the cut is."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from attrs import asdict, evolve, field, frozen
from attrs.converters import optional
from attrs.validators import gt

from ..context.context import split_iterations
from ..context.messages import CHARS_PER_TOKEN, Message
from ..context.parts import Media, Native, Reasoning, Text
from ..errors import ContextOverflowError, ProviderError
from ..events import ModelFinished
from ..providers.attempts import generate
from ..providers.model import Model, as_model
from ..providers.protocol import Request

if TYPE_CHECKING:
    from .run import Run

_STATE_KEY = "core.compaction"
_SMALLEST_PART = 500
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


@frozen
class SlidingWindow(Compaction):
    """Sends the latest ``iterations``, and the user message that they answer."""

    iterations: int = field(validator=gt(0))

    def drop(self, iterations: Sequence[Sequence[Message]], reserved_tokens: int) -> int:
        return len(iterations) - self.iterations


@frozen
class TokenWindow(Compaction):
    """Past ``tokens`` (estimated), drops down to half, so that the provider's cache lasts until the next cut."""

    tokens: int = field(validator=gt(0))

    def drop(self, iterations: Sequence[Sequence[Message]], reserved_tokens: int) -> int:
        room = (self.tokens - reserved_tokens) * CHARS_PER_TOKEN
        return _drop_to_fit(iterations, room // 2) if sum(map(_size, iterations)) > room else 0


@frozen(repr=False)
class Summary(TokenWindow):
    """Like ``TokenWindow``, but a model summarises what is dropped. By default it is the run's model."""

    model: Model | None = field(default=None, converter=optional(as_model))

    async def summarise(self, run: Run, summary: str, dropped: Sequence[Message]) -> str:
        transcript = "\n".join(f"{m.role}: {line}" for m in dropped for line in _lines(m))
        piece = max(self.tokens * CHARS_PER_TOKEN, 4000)
        for start in range(0, len(transcript), piece):
            earlier = f"Summary so far:\n{summary}\n\n" if summary else ""
            request = Request(
                [Message.user(f"{earlier}Conversation:\n{transcript[start : start + piece]}")], _SUMMARISE
            )
            async for event in generate(self.model or run.model, request):
                if isinstance(event, ModelFinished):
                    summary = event.message.text or summary
                    run.append(Message("runtime", (), usage=event.message.usage))
        return summary

    def __repr__(self) -> str:
        return f"Summary({self.tokens})"


@frozen
class _Cut:
    made_for: str
    start: int = 0
    summary: str = ""
    part_size: int | None = None


async def visible_messages(run: Run) -> Sequence[Message]:
    """The messages to send: any summary, the user message being answered, and whole iterations."""
    messages, strategy = run.context.messages, run.agent.compaction
    if strategy is None and _STATE_KEY not in run.context.state:
        return messages
    cut = _current_cut(run)
    if strategy:
        reserved = (len(run.instructions) + len(cut.summary)) // CHARS_PER_TOKEN
        cut = await _advance(run, cut, strategy.drop(split_iterations(messages[cut.start :]), reserved))
    return _view(messages, cut)


async def after_overflow(run: Run, error: ContextOverflowError) -> bool:
    """Makes the next request half as large or less. False if nothing can go."""
    messages, cut = run.context.messages, _current_cut(run)
    before = _size(_view(messages, cut))
    # Most providers name the limit and the size sent, and there is only one more try.
    counts = sorted({int(n) for n in re.findall(r"(?<![\w-])\d{3,8}(?![\w-])", str(error).partition("): ")[2])})
    share = min(0.5, 0.6 * counts[-2] / counts[-1]) if len(counts) > 1 else 0.5
    room = int(before * share)
    cut = await _advance(run, cut, _drop_to_fit(split_iterations(messages[cut.start :]), room))
    if _size(view := _view(messages, cut)) > room:
        cut = evolve(cut, part_size=max(_SMALLEST_PART, room // max(len(message.parts) for message in view)))
        run.set_state({_STATE_KEY: asdict(cut)})
    return _size(_view(messages, cut)) < before


def _current_cut(run: Run) -> _Cut:
    made_for = f"{run.model.name} {run.agent.compaction!r}"
    stored: dict[str, Any] = run.context.state.get(_STATE_KEY, {})
    return _Cut(**stored) if stored.get("made_for") == made_for else _Cut(made_for)


async def _advance(run: Run, cut: _Cut, count: int) -> _Cut:
    messages = run.context.messages
    dropped = split_iterations(messages[cut.start :])[:-1][:count] if count > 0 else []
    if not dropped:
        return cut
    start, summary = cut.start + sum(map(len, dropped)), cut.summary
    if strategy := run.agent.compaction:
        try:
            summary = await strategy.summarise(run, summary, messages[cut.start : start])
        except ProviderError as error:
            run.warn_once("summary", f"The summary failed, so older messages are left out without one: {error}")
    cut = evolve(cut, start=start, summary=summary)
    run.set_state({_STATE_KEY: asdict(cut)})
    return cut


def _view(messages: Sequence[Message], cut: _Cut) -> list[Message]:
    view = list(messages[cut.start :])
    if view[0].role != "user":  # Providers want a user turn first, and the model needs its task.
        view[:0] = next(([messages[i]] for i in reversed(range(cut.start)) if messages[i].role == "user"), [])
    if cut.summary:
        view.insert(0, Message.user(f"Summary of the earlier conversation:\n{cut.summary}"))
    if size := cut.part_size:
        view = [evolve(m, parts=tuple(p.shortened(size) for p in m.parts)) if m.size > size else m for m in view]
    return view


def _size(messages: Sequence[Message]) -> int:
    return sum(message.size for message in messages)


def _drop_to_fit(iterations: Sequence[Sequence[Message]], room: int) -> int:
    for kept, iteration in enumerate(reversed(iterations)):
        room -= _size(iteration)
        if room < 0:
            return len(iterations) - kept
    return 0


def _lines(message: Message) -> list[str]:
    parts = [p.as_text() if isinstance(p, Media) and p.is_text else p for p in message.parts]
    return [p.text if isinstance(p, Text) else str(p) for p in parts if not isinstance(p, Reasoning | Native)]
