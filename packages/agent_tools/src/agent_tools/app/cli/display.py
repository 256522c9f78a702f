"""Shows a run's events: the model's words, and lines for each call."""

from __future__ import annotations

from collections import Counter

from agent_core import Compacted, Event, Message, ModelFinished, ModelRestarted, ReasoningDelta, TextDelta
from agent_core.extend.plumbing import json_text

from ...events import CallFinished, CallProgress, CallStarted
from ...records.calls import Call, arguments_used
from ...records.citations import Retrieved
from ...records.parts import as_text, calls_in
from ...records.pending import SEPARATOR
from ...runtime.agents import unwrapped
from ...sources.planning import plan_in
from ..status import ending
from .screen import Screen, one_line

_PROGRESS_LINES = 40
_SUMMARY_CHARS = 100
_OUTCOMES = {"ok": ("✓", "green"), "error": ("✗", "red")}
_STEPS = {"pending": ("○", ""), "in_progress": ("●", "bold"), "done": ("✓", "dim")}


class Display:
    """With a ``reply_screen``, replies are drawn there as they arrive. Without one the caller prints the answer.

    A reply is signed if it is not from the agent named ``host``.
    """

    def __init__(self, screen: Screen, reply_screen: Screen | None, host: str | None = None) -> None:
        self.screen, self._host = screen, host
        self._reply = None
        if reply_screen:
            from .markdown import LiveMarkdown

            self._reply = LiveMarkdown(reply_screen)
        self._started: set[str] = set()
        self._progress_lines: Counter[str] = Counter()
        self._thinking = False
        self.retrieved = Retrieved()

    def show(self, event: Event) -> None:
        match unwrapped(event):
            case TextDelta(text) if self._reply:
                self._reply.add(text)
            case ReasoningDelta() if not self._thinking:
                self._thinking = True
                self.screen.say("Thinking…", style="dim")
            case ModelRestarted(error):
                self.end_reply()
                self.screen.say(f"The reply starts again: {one_line(str(error), 200)}", style="yellow")
            case ModelFinished(message):
                self.end_reply()
                if not self._reply and calls_in(message) and message.text.strip():
                    self.screen.say(message.text.strip(), style="dim")
                self.credit(message)
            case Compacted(kind="cleared" | "summary") as change:
                self.screen.say(f"⋯ {change}", style="dim")
            case CallStarted(call) if call.name == "update_plan":  # The plan itself follows at once.
                pass
            case CallStarted(call):
                self._started.add(call.id)
                self.screen.say(_indent(call.id), ("→ ", "cyan"), signature(call))
                if call.name == "run_code":
                    self._progress(call.id, as_text(arguments_used(call).get("code", "")))
            case CallProgress(call_id, text):
                self._progress(call_id, text)
            case CallFinished(call):
                self.outcome(call, call.name if call.id in self._started else signature(call))

    def end_reply(self) -> None:
        self._thinking = False
        if self._reply:
            self._reply.finish()

    def write_reply(self, text: str) -> None:
        self.show(TextDelta(text))
        self.end_reply()

    def credit(self, reply: Message) -> None:
        for cited in self.retrieved.cited_by(reply):
            self.screen.say(
                one_line(f"Source: {cited.url} {cited.place if cited.path else cited.title}", 2000), style="dim"
            )
        for id in self.retrieved.invented_by(reply):
            self.screen.say(one_line(f"Not a source, as no search gave it: {id}", 2000), style="yellow")
        if self._host and reply.agent not in (None, self._host) and reply.text.strip():
            self.screen.say(f"— {reply.agent}", style="dim")

    def outcome(self, call: Call, title: str) -> None:
        self.retrieved.add(call.details)
        if (plan := plan_in(call)) is not None:
            self.screen.say(_indent(call.id), ("Plan", "cyan"))
            for step in plan:
                mark, style = _STEPS[step["status"]]
                self.screen.say(_indent(call.id), (f"  {mark} {one_line(step['text'], 500)}", style))
            return
        mark, colour = _OUTCOMES.get(call.status, ("–", "yellow"))
        how = ending(call) or call.status
        facts = [] if how == "ok" else [how]
        facts += [f"{call.timing.duration:.1f} s"] if call.timing else []
        facts += [] if call.result is None else [one_line(as_text(call.result), _SUMMARY_CHARS)]
        self.screen.say(_indent(call.id), (f"{mark} ", colour), title, (" · ".join(["", *facts]), "dim"))
        if limit := (call.details or {}).get("sandbox"):
            self.screen.say(_indent(call.id), f"  │ {one_line(as_text(limit), 500)}", style="yellow")

    def _progress(self, call_id: str, text: str) -> None:
        for line in text.splitlines():
            self._progress_lines[call_id] += 1
            if self._progress_lines[call_id] > _PROGRESS_LINES:
                if self._progress_lines[call_id] == _PROGRESS_LINES + 1:
                    self.screen.say(_indent(call_id), "  │ …", style="dim")
                return
            self.screen.say(_indent(call_id), f"  │ {line[:500]}", style="dim")


def _indent(call_id: str) -> tuple[str, str]:
    """An inner call stands beneath the one that made it."""
    return "  │ " * call_id.count(SEPARATOR), "dim"


def signature(call: Call) -> str:
    arguments = arguments_used(call)
    listed = ", ".join(f"{name}={one_line(json_text(value), _SUMMARY_CHARS)}" for name, value in arguments.items())
    return one_line(f"{call.name}({listed})", 3 * _SUMMARY_CHARS)
