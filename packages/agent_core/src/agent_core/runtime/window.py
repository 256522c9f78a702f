"""Chooses what to send of a conversation. The log stays whole, and one record in the state says what is left out.

``view.py`` turns that record into messages. Room is made in this order, for as long as more is needed:

1. Old results are cleared. This is also done in batches long before the window is full, because it saves money.
2. The oldest messages give way to the strategy's summary. If that fails, they stay.
3. The attachments of earlier user messages give way to a note, and the latest results are shown in part.
4. Of a steered turn's user messages before the summary, only the last is still sent.

Between two changes of the record, each request begins with the one before it, so that the provider's cache holds. The
message being answered is sent whole or not at all: if it is too large its turn fails, and later turns get its start.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter, countOf
from typing import Literal

from attrs import asdict, evolve

from ..context.context import latest_of, split_iterations
from ..context.messages import CHARS_PER_TOKEN, Message
from ..context.parts import Native
from ..errors import ContextOverflowError, ProviderError
from ..events import Compacted
from ..providers.errors import stated_sizes
from ..providers.profiles.omissions import excerpt
from ..providers.protocol import RequestExtension
from .checks import checked_summary
from .compaction import CUT, Compaction, FullWindow, known_window, window_of
from .run import Run, being_answered
from .view import (
    NOTHING,
    Cut,
    Load,
    View,
    clearable_chars,
    files_in,
    load_of,
    mark_oversized,
    totals,
    without_results,
)

_DEFAULT = FullWindow()
_ANY = float("inf")

_LATEST_RESULTS = 10
# A clearing makes the provider cache all that follows it again, so it must save at least that, and at least this.
_SMALLEST_CLEARING = 30_000 * CHARS_PER_TOKEN
# Gemini takes 20 MB in a request, and Anthropic 32.
_MOST_BYTES = 18 * 2**20
# The rest is for the reply, and for what the estimate misses.
_FULL = 0.8
_SMALLEST_PART = 500
_ROOM_FOR_ASKED = 2000
_MOST_REFUSALS = 3
_MESSAGES_AFTER_FAILURE = 8
_KEPT_CHANGES = 50


class Window:
    """The messages for one reply."""

    def __init__(self, run: Run, extension: RequestExtension | None) -> None:
        self._run, self._extension = run, extension
        self._strategy: Compaction = run.agent.compaction or _DEFAULT
        self._summarises = type(self._strategy).summarise is not Compaction.summarise
        self._is_off = run.agent.compaction is False
        self._view = View(run, extension)
        self._log = self._view.log
        self._cut = self._first_cut = self._stored_cut()
        self._refusals = 0
        self._failure: ProviderError | None = None
        self.messages, self._load, self._clearable = self._log, NOTHING, 0
        self.events: list[Compacted] = []
        """What has been done, for the step to report."""

    async def fit(self) -> None:
        """Makes the room that is due before the request is sent."""
        if self._is_off:
            return
        run = self._run
        reserved = len(run.instructions) + (await self._extension.size() if self._extension else 0)
        self._show(self._cut)
        # What the provider counts beyond our estimate takes room as the instructions do.
        reserved = max(reserved, self._counted() - int(self._load.chars))
        if self._clearable >= _SMALLEST_CLEARING:
            self._clear_batch()
        if self._load.bytes > _MOST_BYTES:
            await self._make_room(Load(_ANY, _MOST_BYTES / 2), Load(_ANY, _MOST_BYTES))
        if self._strategy is not _DEFAULT:
            iterations = split_iterations(self._view.rest(self._cut))
            count = self._strategy.drop(iterations, (reserved + len(self._cut.summary)) // CHARS_PER_TOKEN)
            await self._drop(self._cut.start + sum(map(len, iterations[:-1][: max(count, 0)])))
        if window := window_of(run, run.model):
            full, size = window * CHARS_PER_TOKEN * _FULL, self._load.chars
            # Where the latest message alone is too large, a summary would be paid for in vain.
            if size + reserved > full and self._log[-1].size * (self._log[-1].role == "user") < full / _FULL:
                room = size * full / (size + reserved)
                await self._make_room(Load(room / 2, _ANY), Load(room, _ANY))

    async def shrink(self, error: ContextOverflowError) -> bool:
        """Makes the next request half as large or less. False if it is no use to try again."""
        if self._is_off:
            return False
        self._refusals += 1
        before = self._load
        limit, sent = stated_sizes(error) or (1, 1)
        share = limit / sent
        latest = self._unanswered()
        if self._refusals <= _MOST_REFUSALS and not (latest and latest.size > before.chars * share):
            if error.status == 413 and before.bytes > before.chars:
                room = Load(_ANY, before.bytes / 2)
            else:
                room = Load(before.chars * min(0.5, 0.6 * share), _ANY)
            if share < 1 and error.status != 413 and not self._is_fallbacks(error):
                model = self._run.model
                limit = max(min(limit, window_of(self._run, model) or limit), self._last_count()[1])
                self._change(evolve(self._cut, window=limit, known_window=known_window(model)))
            await self._make_room(room, room)
            if not before.fits(self._load):
                return True
        self._give_up(error)
        return False

    @property
    def cache_points(self) -> tuple[int, ...]:
        """The end, and where the clearings end: the next one changes nothing before that."""
        cut, first = self._cut, self._first_cut
        if self._strategy.slides and cut.start:
            return ()
        if cut.cleared <= cut.start:
            return (0,)
        # The results at an end may be the next to go, so the point is before the reply that they answer.
        ends = {max(first.cleared - 1, cut.start), cut.cleared - 1}
        return tuple(sorted({0, *(countOf(map(attrgetter("role"), self._log[end:]), "assistant") for end in ends)}))

    def _clear_batch(self) -> None:
        position, kept = len(self._log), 0
        while position and kept < _LATEST_RESULTS:
            position -= 1
            kept += len(self._log[position].parts) * (self._log[position].role == "runtime")
        saved = self._clearable - sum(map(clearable_chars, self._log[position:]))
        cached = sum(message.size for message in self._log[position : latest_of(self._log, "assistant")])
        if position > self._cut.cleared and saved >= max(_SMALLEST_CLEARING, cached):
            self._clear(evolve(self._cut, cleared=position))

    async def _make_room(self, wanted: Load, most: Load) -> None:
        """Gets down to what is ``wanted``, so that room lasts a while. The last resorts are only for the ``most``."""
        cleared = self._cleared_for(wanted)
        if wanted.chars < _ANY and not totals(self._view.under(cleared))[0].fits(wanted):
            start = self._start_for(wanted.chars / 2)
            # A summary of less would be no shorter.
            if sum(message.size for message in self._log[self._cut.start : start]) > _SMALLEST_PART:
                await self._drop(start)
            cleared = self._cleared_for(wanted)
        self._clear(cleared)
        if not self._load.fits(most):
            end = self._end_for(wanted, self._cut.detached, latest_of(self._log, "user"), self._view.detached)
            self._clear(evolve(self._cut, detached=end))
        if not self._load.fits(most) and most.chars < _ANY:
            size = max(_SMALLEST_PART, int(most.chars) // max(len(message.parts) for message in self.messages))
            size = min(size, self._cut.part_size or size) if self._cut.shortened == len(self._log) else size
            self._clear(evolve(self._cut, shortened=len(self._log), part_size=size))
        if not self._load.fits(most) and self._cut.asked:
            self._change(evolve(self._cut, asked=()))
            self._show(self._cut)

    def _cleared_for(self, room: Load) -> Cut:
        """Never what follows the last reply, which the model has yet to see."""
        end = self._end_for(room, self._cut.cleared, latest_of(self._log, "assistant"), without_results)
        return evolve(self._cut, cleared=end)

    def _end_for(self, room: Load, done: int, stop: int, lighter: Callable[[Message], Message]) -> int:
        """How far the messages must be made lighter, oldest first, for all to fit."""
        load, position = self._load, max(done, self._cut.start)
        while position < stop and not load.fits(room):
            load = load.less(load_of(self._log[position]).less(load_of(lighter(self._log[position]))))
            position += 1
        return position

    def _start_for(self, room: float) -> int:
        """The first message that can begin a request of this size, or else the last that can begin one at all."""
        start, messages = self._cut.start, self._view.rest(self._cut)
        left = sum(message.size for message in messages)
        asked = self._log[latest_of(self._log[:start], "user")].size if start else 0
        for position, message in enumerate(messages, self._cut.start):
            if message.role == "user":
                start, asked = position, message.size
            elif message.role == "assistant" and self._log[position - 1].role != "user":
                start = position
            if start == position and left + asked * (message.role != "user") <= room:
                break
            left -= message.size
        return start

    def _clear(self, cut: Cut) -> None:
        view = self._view.under(cut)
        count = sum(
            whole != light
            for old, new in zip(self.messages, view, strict=True)
            if old is not new
            for whole, light in zip(old.parts, new.parts, strict=True)
        )
        if count:
            self._change(cut, Compacted("cleared", count, 0, len(self._log)))

    async def _drop(self, start: int) -> None:
        run, cut = self._run, self._cut
        is_resting = 0 < cut.failed_at > len(self._log) - _MESSAGES_AFTER_FAILURE and not self._refusals
        if start <= cut.start or is_resting:
            return
        summary, is_unchecked = cut.summary, False
        if self._summarises:
            # A summary is stored, so it must not be made from what was withheld from the store.
            dropped: Sequence[Message] = [
                run.context.messages[position] if position in run.withheld else message
                for position, message in enumerate(self._view.rest(cut)[: start - cut.start], cut.start)
            ]
            if self._extension:
                dropped = await self._extension.prepare(dropped)
            try:
                summary = await self._strategy.summarise(run, summary, dropped)
            except ProviderError as error:
                run.warn_once("summary", f"The summary failed, so the older messages are still sent: {error}")
                self._failure = error
                self._change(evolve(cut, failed_at=len(self._log)))
                return
            passed = await checked_summary(run, summary)
            summary, is_unchecked = passed or summary, passed is None
        kind: Literal["summary", "dropped"] = "summary" if self._summarises else "dropped"
        event = Compacted(kind, start - cut.start, 0, len(self._log), "" if is_unchecked else summary)
        asked = self._still_asked(start)
        self._change(
            evolve(cut, start=start, summary=summary, failed_at=0, asked=asked, is_unchecked=is_unchecked), event
        )

    def _still_asked(self, start: int) -> list[int]:
        """Of a steered turn's messages before the start: the latest, its task, and others as far as they are small."""
        *earlier, latest = being_answered(self._run.context)
        kept, room = [latest], max(self._load.chars / 2, _ROOM_FOR_ASKED) - self._log[latest].size
        for position in (*earlier[:1], *reversed(earlier[1:])):
            if position < start and self._log[position].size <= room:
                room -= self._log[position].size
                kept.append(position)
        before = [position for position in (*earlier, latest) if position < start]
        # Without a user message before it, a reply could not begin the request.
        needed = before[-1:] if self._log[start].role != "user" else []
        return sorted({*kept, *needed}.intersection(before))

    def _change(self, cut: Cut, event: Compacted | None = None) -> None:
        if event:
            before = self._load
            self._show(cut)
            event = evolve(event, tokens=max(0, int(before.chars - self._load.chars)) // CHARS_PER_TOKEN)
            self.events.append(event)
            noted = [[event.position, event.kind, event.count, event.tokens]] if event.kind != "dropped" else []
            cut = evolve(cut, changed_at=len(self._log), changes=[*cut.changes, *noted][-_KEPT_CHANGES:])
        self._cut = cut
        self._run.set_state({CUT: asdict(cut) | {"changes": list(cut.changes), "asked": list(cut.asked)}})

    def _show(self, cut: Cut) -> None:
        self.messages = self._view.under(cut)
        self._load, self._clearable = totals(self.messages)

    def _give_up(self, error: ContextOverflowError) -> None:
        """Says why, and takes back what was left out in vain for a message that is too large by itself."""
        run, latest, said = self._run, self._unanswered(), str(error).removesuffix(".")
        if latest and _is_too_large(latest, self._load):
            self._change(self._first_cut)
            name = str(error.model) if self._is_fallbacks(error) else run.model.name
            mark_oversized(run, name)
            error.args = (
                f"{said}. The latest message is too large for {name}. "
                "Send less, or use a model with a larger window. Later turns go on with only its start.",
            )
        elif self._failure:
            error.args = (f"{said}. Older messages could not be left out, since their summary failed: {self._failure}",)

    def _is_fallbacks(self, error: ProviderError) -> bool:
        """Its limit then says nothing of the run's model, which may be back for the next request."""
        return error.model != self._run.model.name and any(error.model == m.name for m in self._run.agent.fallbacks)

    def _stored_cut(self) -> Cut:
        strategy = f" {self._strategy!r}"
        made_for = self._run.model.name + strategy
        stored = self._run.context.state.get(CUT)
        if not stored or self._is_off or not stored["made_for"].endswith(strategy):
            return Cut(made_for)
        cut = Cut(**stored)
        if cut.start >= len(self._log) or cut.changed_at > len(self._log):  # The log was shortened by hand.
            return Cut(made_for)
        if cut.made_for == made_for and (cut.summary or not cut.start or not self._summarises):
            return cut
        # A summary is paid for, and any model can read it. Another model may have room for the rest.
        kept = Cut(made_for, cleared=cut.cleared, changed_at=cut.changed_at, changes=cut.changes)
        if not cut.summary:
            return kept
        return evolve(kept, start=cut.start, summary=cut.summary, asked=cut.asked, is_unchecked=cut.is_unchecked)

    def _last_count(self) -> tuple[int, int]:
        """The position of the last reply, and the tokens that this model counted for it, or 0."""
        position = latest_of(self._log, "assistant")
        reply = self._log[position]
        if not reply.usage or reply.model != self._run.model.provider.model:
            return position, 0
        # Work on the provider's side counts the conversation once for each of its own rounds.
        if self._run.model.provider.format != "openai-chat" and any(isinstance(part, Native) for part in reply.parts):
            return position, 0
        return position, reply.usage.input_tokens or 0

    def _counted(self) -> int:
        """The request's size in characters, going by the provider's last count and what was added since, or 0."""
        position, tokens = self._last_count()
        if not tokens or position < self._cut.changed_at:
            return 0
        added = sum(message.size for message in self._log[position:])
        density = tokens * CHARS_PER_TOKEN / max(self._load.chars - added, 1)
        return tokens * CHARS_PER_TOKEN + int(added * min(max(density, 1), 3))

    def _unanswered(self) -> Message | None:
        position = latest_of(self._log, "user")
        return None if any(message.role == "assistant" for message in self._log[position:]) else self._log[position]


def _is_too_large(message: Message, sent: Load) -> bool:
    """Whether the message is why even a request that was cut down is refused."""
    has_document = any(not part.is_image for part in files_in(message))  # A small file may have many pages.
    return excerpt(message) is not message and (has_document or sum(load_of(message)) > sum(sent) / 2)
