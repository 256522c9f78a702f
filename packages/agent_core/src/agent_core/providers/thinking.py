"""Separates the reasoning that open models write at the start of their text."""

from __future__ import annotations

from .._internal.jsonio import JSONObject
from ..context.parts import Part, Reasoning, Text
from ..events import Event, ReasoningDelta, TextDelta
from .settings import Settings

_HARMONY_TURN = "<|start|>assistant"
_HARMONY_ENDS = ("<|end|>", "<|return|>")
# An opener, what its text is, and what closes it.
_SPANS: dict[str, tuple[type[TextDelta | ReasoningDelta], tuple[str, ...]]] = {
    "<think>": (ReasoningDelta, ("</think>",)),
    **{
        f"{turn}<|channel|>{channel}<|message|>": (kind, _HARMONY_ENDS)
        for turn in ("", _HARMONY_TURN)
        for channel, kind in (("analysis", ReasoningDelta), ("final", TextDelta))
    },
}


def template_variables(settings: Settings) -> JSONObject:
    """What a chat template must be given for these settings. Most that can think do so unless they are told not to."""
    if settings.get("reasoning") in ("none", 0):
        return {"enable_thinking": False}
    return {}


class ThinkingSplitter:
    """Reads ``<think>`` and Harmony's channels, cut anywhere. Once ordinary text begins, all the rest is text."""

    def __init__(self) -> None:
        self.passing = False
        self._held = ""
        self._blank: list[str] = []
        self._span: str | None = None
        self._after_span = False

    def feed(self, text: str) -> list[Event]:
        if self.passing:
            return [TextDelta(text)]
        events: list[Event] = []
        self._held += text
        while self._held and (self._read_span(events) if self._span else self._read_opener(events)):
            pass
        return events

    def close(self) -> list[Event]:
        rest = "".join(self._blank) + self._held
        if rest:
            return [(_SPANS[self._span][0] if self._span else TextDelta)(rest)]
        return []

    def _read_opener(self, events: list[Event]) -> bool:
        text = self._held.lstrip()
        if not self._after_span:
            self._blank.append(self._held[: len(self._held) - len(text)])
        self._held = text
        self._span = next((opener for opener in _SPANS if text.startswith(opener)), None)
        if self._span:
            self._held, self._blank = text[len(self._span) :], []
        elif not any(opener.startswith(text) for opener in _SPANS):
            events += self.close()
            self.passing, self._held, self._blank = True, "", []
        return self._span is not None

    def _read_span(self, events: list[Event]) -> bool:
        kind, closers = _SPANS[self._span or ""]
        text = self._held
        if found := [(at, closer) for closer in closers if (at := text.find(closer)) >= 0]:
            end, closer = min(found)
            self._held, self._span, self._after_span = text[end + len(closer) :], None, True
        else:
            end = text.rfind("<")
            end = end if end >= 0 and any(closer.startswith(text[end:]) for closer in closers) else len(text)
            self._held = text[end:]
        if end:
            events.append(kind(text[:end]))
        return self._span is None


def split_thinking(text: str) -> list[Part]:
    """A whole reply's text as parts."""
    if not text.lstrip().startswith("<"):
        return [Text(text)] if text else []
    splitter = ThinkingSplitter()
    events = splitter.feed(text) + splitter.close()
    thought = "".join(e.text for e in events if isinstance(e, ReasoningDelta))
    said = "".join(e.text for e in events if isinstance(e, TextDelta))
    return [*([Reasoning(thought)] if thought.strip() else []), *([Text(said)] if said else [])]
