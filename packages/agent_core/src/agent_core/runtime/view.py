"""What a model is sent of a conversation, given the record of what is left out. ``window.py`` decides that record.

The log is never changed, and the same log and record always give the same messages. What is worked out is kept on the
messages, so that a step reads only those that are new.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from attrs import evolve, frozen

from ..context.context import Context, latest_of
from ..context.costs import waiting_keys
from ..context.memo import Fold, Memo
from ..context.messages import Message
from ..context.parts import Media, Part, Text
from ..events import Compacted
from ..providers.profiles.omissions import excerpt
from ..providers.protocol import RequestExtension
from .compaction import CUT, summary_message
from .costs import TURN
from .run import STEERED, Run
from .turn import TURN_MODEL

_OVERSIZED = "core.oversized"
"""The state key that has, for each model, the positions of the user messages that were too large for it."""
_LINE_CHARS = 150


@frozen
class Cut:
    """What is not sent. Each position is one in the log, and is about the messages before it."""

    made_for: str
    start: int = 0
    summary: str = ""
    cleared: int = 0
    detached: int = 0
    shortened: int = 0
    part_size: int | None = None
    window: int | None = None
    """The limit that a refusal has stated."""
    known_window: int | None = None
    """What the model's profile or server said then. Once that has changed, the limit no longer holds."""
    changed_at: int = 0
    """A reply before this position counted the tokens of another choice of messages."""
    failed_at: int = 0
    changes: Sequence[Any] = ()
    """The position, kind, count and tokens of each of the latest clearings and summaries."""
    asked: Sequence[int] = ()
    """The user messages before ``start`` that are still sent, since their turn was under way."""
    is_unchecked: bool = False
    """The checks did not pass the summary. It tells only of what is stored, so the model gets it, and nobody else."""


class Load(NamedTuple):
    chars: float
    bytes: float
    """Of images and other files."""

    def less(self, other: Load) -> Load:
        return Load(self.chars - other.chars, self.bytes - other.bytes)

    def fits(self, room: Load) -> bool:
        return self.chars <= room.chars and self.bytes <= room.bytes


NOTHING = Load(0, 0)
_CLEARED = Memo[Message | None]("core.cleared")
_TOTALS = Fold("core.totals", (NOTHING, 0))
_LIGHTENED = Fold[tuple[object, tuple[Message, ...]]]("core.lightened", (None, ()))
_CARRIED = Fold[dict[str, str]]("core.carried", {})


def rewound(context: Context, length: int) -> Context:
    """The context's first messages, without the state of core's that describes the later ones."""
    return Context(context.messages[:length], context.state).with_state(
        dict.fromkeys((CUT, _OVERSIZED, STEERED, TURN, TURN_MODEL, *waiting_keys(context.state)))
    )


def compactions(context: Context) -> list[Compacted]:
    """The latest clearings and summaries of a conversation, oldest first. Only the last summary has its text."""
    cut = context.state.get(CUT, {})
    found = [Compacted(kind, count, tokens, position) for position, kind, count, tokens in cut.get("changes", ())]
    for index in [index for index, change in enumerate(found) if change.kind == "summary"][-1:]:
        found[index] = evolve(found[index], summary="" if cut.get("is_unchecked") else cut["summary"])
    return found


def mark_oversized(run: Run, model: str) -> None:
    """In later turns, that model gets only the start of the message being answered."""
    by_model = run.context.state.get(_OVERSIZED, {})
    marked = sorted({*by_model.get(model, ()), latest_of(run.context.messages, "user")})
    run.set_state({_OVERSIZED: {**by_model, model: marked}})


class View:
    """The run's log as it stands, under any cut."""

    def __init__(self, run: Run, extension: RequestExtension | None) -> None:
        self._extension = extension
        self.log = self._readable_log(run)
        """As the run's model sees it, position for position."""

    @staticmethod
    def _readable_log(run: Run) -> Sequence[Message]:
        by_model = {} if run.agent.compaction is False else run.context.state.get(_OVERSIZED, {})
        too_large = by_model.get(run.model.name, ())
        if not too_large and not run.withheld:
            return run.context.messages
        log = [run.withheld.get(position, message) for position, message in enumerate(run.context.messages)]
        for position in too_large:
            if position < latest_of(log, "user"):
                log[position] = excerpt(log[position])
        return log

    def under(self, cut: Cut) -> Sequence[Message]:
        """Any summary, what is carried past it, the user messages being answered, and the messages from the start."""
        if not cut.start:
            return self.rest(cut)
        before, head = self.log[: cut.start], []
        notes = [how] if cut.summary and (how := self._how_to_recall()) else []
        notes += _CARRIED.of(before, _carry).values()
        if cut.summary or notes:
            text = "\n\n".join([cut.summary, *notes]).strip()
            head.append(summary_message(text) if cut.summary else Message.user(text))
        # Providers want a user turn first, and the model needs its task.
        for asked in cut.asked or ([] if self.log[cut.start].role == "user" else [latest_of(before, "user")]):
            if before[asked].role == "user":
                head.append(self.detached(before[asked]) if asked < cut.detached else before[asked])
        return [*head, *self.rest(cut)]

    def rest(self, cut: Cut) -> Sequence[Message]:
        """The messages from the start on, position for position."""
        end = max(cut.start, cut.cleared, cut.detached, cut.shortened)
        if end == cut.start:
            return self.log[end:]
        # It is kept from step to step, for as long as the record is the same.
        key = (cut.start, cut.cleared, cut.detached, cut.shortened, cut.part_size, self._how_to_recall())
        kept_for, old = _LIGHTENED.of(
            self.log, lambda kept, *_: kept if kept[0] == key else (key, self._lightened(cut, end))
        )
        return (old if kept_for == key else self._lightened(cut, end)) + tuple(self.log[end:])

    def _lightened(self, cut: Cut, end: int) -> tuple[Message, ...]:
        old = list(self.log[cut.start : end])
        cleared = old[: max(cut.cleared - cut.start, 0)]
        old[: len(cleared)] = map(without_results, cleared)
        for index in range(cut.detached - cut.start):
            old[index] = self.detached(old[index])
        for index in range(len(cleared), cut.shortened - cut.start):
            if (size := cut.part_size) and old[index].size > size:
                parts = [part if part.carried() else part.shortened(size) for part in old[index].parts]
                old[index] = _with_parts(old[index], parts) or old[index]
        return tuple(old)

    def detached(self, message: Message) -> Message:
        if message.role != "user" or not files_in(message):
            return message

        def noted(part: Part) -> Part:
            if isinstance(part, Media) and not part.is_text:
                return Text(f"[{part.name or part.media_type} was attached here, and is left out to save room.{how}]")
            return part

        how = f" {self._how_to_recall()}".rstrip()
        return Memo[Message](f"core.detached{how}").get(message, lambda m: evolve(m, parts=map(noted, m.parts)))

    def _how_to_recall(self) -> str:
        return self._extension.how_to_recall() if self._extension else ""


def _with_parts(message: Message, parts: Sequence[Part]) -> Message | None:
    """The message with these parts, or None if they are its own, since a memo may not hold its own message."""
    if all(new is old for new, old in zip(parts, message.parts, strict=True)):
        return None
    return evolve(message, parts=parts)


def _clear(message: Message) -> Message | None:
    return _with_parts(message, [part.cleared() for part in message.parts]) if message.role == "runtime" else None


def without_results(message: Message) -> Message:
    return _CLEARED.get(message, _clear) or message


def load_of(message: Message) -> Load:
    return Load(message.size, sum(part.file_bytes() for part in message.parts))


def totals(messages: Sequence[Message]) -> tuple[Load, int]:
    """Their load, and about how many characters of it are results that could be cleared."""
    return _TOTALS.of(messages, _add)


def _add(earlier: tuple[Load, int], messages: Sequence[Message], start: int) -> tuple[Load, int]:
    (chars, files), results = earlier
    for message in messages[start:]:
        chars += message.size
        files += sum(part.file_bytes() for part in message.parts)
        results += clearable_chars(message)
    return Load(chars, files), results


def clearable_chars(message: Message) -> int:
    if message.role != "runtime":
        return 0
    return sum(max(part.size() - _LINE_CHARS, 0) for part in message.parts if not part.carried())


def _carry(earlier: dict[str, str], messages: Sequence[Message], start: int) -> dict[str, str]:
    return earlier | dict(filter(None, (part.carried() for message in messages[start:] for part in message.parts)))


def files_in(message: Message) -> list[Media]:
    return [part for part in message.parts if isinstance(part, Media) and not part.is_text]
