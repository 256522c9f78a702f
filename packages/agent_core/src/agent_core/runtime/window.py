"""Chooses what to send of a conversation. The log stays whole; the context's state records what is left out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from attrs import asdict, evolve, frozen

from ..context import oversized
from ..context.context import Context, split_iterations
from ..context.costs import waiting_keys
from ..context.messages import CHARS_PER_TOKEN, Message
from ..errors import ContextOverflowError, ProviderError
from ..providers.protocol import RequestExtension
from .compaction import Summary, drop_to_fit, summary_message, total_size
from .costs import TURN
from .run import Run
from .turn_model import TURN_MODEL

_CUT = "core.compaction"
_OVERSIZED = "core.oversized"
_SMALLEST_PART = 500
_MOST_ROUNDS_OF_EXCERPTS = 3


@frozen
class _Cut:
    made_for: str
    start: int = 0
    summary: str = ""
    part_size: int | None = None


def rewound(context: Context, length: int) -> Context:
    """The context's first messages, without the state of core's that describes the later ones."""
    return Context(context.messages[:length], context.state).with_state(
        dict.fromkeys((_CUT, _OVERSIZED, TURN, TURN_MODEL, *waiting_keys(context.state)))
    )


class Window:
    """The messages for one reply, made smaller each time that the provider refuses them as too large."""

    def __init__(self, run: Run, extension: RequestExtension | None) -> None:
        self._run, self._extension = run, extension
        self._cut_before = run.context.state.get(_CUT)
        self._rounds_of_excerpts = 0
        self._halved = False

    async def messages(self) -> Sequence[Message]:
        """Any summary, the user message being answered, and whole iterations."""
        run, log = self._run, self._log()
        strategy = run.agent.compaction
        if strategy is None and _CUT not in run.context.state:
            return log
        cut = self._cut()
        if strategy:
            reserved = (len(run.instructions) + len(cut.summary)) // CHARS_PER_TOKEN
            cut = await self._advance(log, cut, strategy.drop(split_iterations(log[cut.start :]), reserved))
        return _view(log, cut)

    async def shrink(self, error: ContextOverflowError) -> bool:
        """Makes the next request smaller. False if it is no use to try again."""
        log, cut = self._log(), self._cut()
        sent = {position: log[position] for position in _positions(log, cut)}
        turn_start = _latest_input(log)
        if self._excerpt(oversized.too_large_earlier(sent, turn_start, last_resort=False)):
            return True
        if not self._halved:
            self._halved = True
            if await self._halve(log, cut, error):
                return True
        if self._excerpt(oversized.too_large_earlier(sent, turn_start, last_resort=True)):
            return True
        unanswered = not any(message.role == "assistant" for message in log[turn_start:])
        if unanswered and oversized.is_too_large(log[turn_start], sent):
            self._mark_oversized([turn_start])
            error.args = (
                f"{str(error).removesuffix('.')}. The latest message is too large for {self._run.model.name}. "
                "Send less, or use a model with a larger window. Later turns go on with only its start.",
            )
        return False

    def _log(self) -> Sequence[Message]:
        """The log as this model sees it, position for position."""
        run = self._run
        too_large = run.context.state.get(_OVERSIZED, {}).get(run.model.name, ())
        if not too_large and not run.withheld:
            return run.context.messages
        log = [run.withheld.get(position, message) for position, message in enumerate(run.context.messages)]
        turn_start = _latest_input(log)
        for position in too_large:
            if position < turn_start:  # The message being answered is sent whole or not at all.
                log[position] = oversized.excerpt(log[position])
        return log

    def _excerpt(self, positions: Sequence[int]) -> bool:
        if not positions or self._rounds_of_excerpts == _MOST_ROUNDS_OF_EXCERPTS:
            return False
        self._rounds_of_excerpts += 1
        self._halved = False
        self._mark_oversized(positions)
        return True

    def _mark_oversized(self, positions: Sequence[int]) -> None:
        """What was dropped to make room for these messages comes back."""
        run = self._run
        by_model = run.context.state.get(_OVERSIZED, {})
        marked = sorted({*by_model.get(run.model.name, ()), *positions})
        run.set_state({_OVERSIZED: {**by_model, run.model.name: marked}, _CUT: self._cut_before})

    async def _halve(self, log: Sequence[Message], cut: _Cut, error: ContextOverflowError) -> bool:
        """Makes the next request half as large or less. False if nothing can go."""
        before = total_size(_view(log, cut))
        # Most providers name the limit and the size sent, and there is only one more try.
        counts = sorted({int(n) for n in re.findall(r"(?<![\w-])\d{3,8}(?![\w-])", str(error).partition("): ")[2])})
        share = min(0.5, 0.6 * counts[-2] / counts[-1]) if len(counts) > 1 else 0.5
        room = int(before * share)
        cut = await self._advance(log, cut, drop_to_fit(split_iterations(log[cut.start :]), room))
        view = _view(log, cut)
        if total_size(view) > room:
            cut = evolve(cut, part_size=max(_SMALLEST_PART, room // max(len(message.parts) for message in view)))
            self._run.set_state({_CUT: asdict(cut)})
        return total_size(_view(log, cut)) < before

    def _cut(self) -> _Cut:
        run = self._run
        strategy = f" {run.agent.compaction!r}"
        made_for = run.model.name + strategy
        stored: dict[str, Any] = run.context.state.get(_CUT, {})
        if stored.get("start", 0) >= len(run.context.messages):  # The log was shortened by hand.
            return _Cut(made_for)
        if stored.get("made_for") == made_for:
            return _Cut(**stored)
        # A summary is paid for, and any model can read it.
        if stored.get("summary") and stored["made_for"].endswith(strategy):
            return _Cut(made_for, stored["start"], stored["summary"])
        return _Cut(made_for)

    async def _advance(self, log: Sequence[Message], cut: _Cut, count: int) -> _Cut:
        run = self._run
        iterations = split_iterations(log[cut.start :])[:-1][:count] if count > 0 else []
        if not iterations:
            return cut
        start, summary = cut.start + sum(map(len, iterations)), cut.summary
        if strategy := run.agent.compaction:
            # A summary is stored, so it must not be made from what was withheld from the store.
            dropped: Sequence[Message] = [
                run.context.messages[i] if i in run.withheld else log[i] for i in range(cut.start, start)
            ]
            if self._extension and isinstance(strategy, Summary):
                dropped = await self._extension.prepare(dropped)
            try:
                summary = await strategy.summarise(run, summary, dropped)
            except ProviderError as error:
                run.warn_once("summary", f"The summary failed, so older messages are left out without one: {error}")
        cut = evolve(cut, start=start, summary=summary)
        run.set_state({_CUT: asdict(cut)})
        return cut


def _latest_input(log: Sequence[Message]) -> int:
    return next((position for position in reversed(range(len(log))) if log[position].role == "user"), 0)


def _positions(log: Sequence[Message], cut: _Cut) -> list[int]:
    positions = list(range(cut.start, len(log)))
    if log[cut.start].role != "user":  # Providers want a user turn first, and the model needs its task.
        positions[:0] = next(([i] for i in reversed(range(cut.start)) if log[i].role == "user"), [])
    return positions


def _view(log: Sequence[Message], cut: _Cut) -> list[Message]:
    view = [log[position] for position in _positions(log, cut)]
    if cut.summary:
        view.insert(0, summary_message(cut.summary))
    if size := cut.part_size:
        view = [evolve(m, parts=tuple(p.shortened(size) for p in m.parts)) if m.size > size else m for m in view]
    return view
