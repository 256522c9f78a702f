"""Finds the usual slips in a reply: a repeated call, a guess, and an answer that comes too early."""

from __future__ import annotations

import re

from attrs import evolve

from agent_core import Message, Request, Text

from ...records.parts import ToolCall, ToolResult, calls_in
from ...tools.arguments import excerpt
from ...tools.toolset import ToolSet
from ...tools.words import words
from .closing import exchanges_of
from .history import as_json
from .leads import ID_NAME, figures, has_word, id_parameters, suggested_value, unfollowed_value
from .plans import only_looks_up, overlooked

_MOST_NAMED = 4
_LEAST_KEPT = 0.6
_ASKS_FOR_ID = re.compile(r"(provide|give|tell|need|share|(not|n't) have)\b[^.?!\n]{0,80}\b(id|number|code)\b", re.I)
# A code, a phone number or an email address, but not a date.
_LIKE_AN_ID = re.compile(r"(?!\d{4}-\d\d)[+#]?[A-Za-z_-]*\d{3}[\d -]*|\S+@\S+")
_PASSING = re.compile(r"\btry (it )?again\b|\bretry\b|\btemporar", re.IGNORECASE)


def may_pass(error: ToolResult) -> bool:
    """Whether the error says that the same call may work next time."""
    return error.status == "error" and bool(_PASSING.search(error.text))


class Review:
    """Judges the replies to one request."""

    def __init__(self, request: Request, toolset: ToolSet) -> None:
        exchanges = exchanges_of(request.messages)
        results = [result for exchange in exchanges for _, result in exchange.calls]
        said = [
            part.text for m in request.messages if m.role != "assistant" for part in m.parts if isinstance(part, Text)
        ]
        self._toolset = toolset
        self._exchange = exchanges[-1]
        self._made = self._exchange.calls
        self._said = "\n".join(said)
        self._looked_up = "\n".join([request.instructions, *(result.shown for result in results)])
        self._has_results = any(result.status == "ok" for result in results)
        self._tried = {call.name for call, _ in self._made}
        self._was_urged = False

    def without_needless_calls(self, reply: Message) -> Message:
        """Beside a sound call, a guess is a placeholder for its result, and waits for the next step."""
        sound: list[ToolCall] = []
        for call in calls_in(reply):
            is_double = any(self._is_same(call, other) for other in sound)
            if not is_double and not self._earlier_result(call) and not self._guessed(call):
                sound.append(call)
        if not sound:
            return reply
        return evolve(reply, parts=(*(part for part in reply.parts if not isinstance(part, ToolCall)), *sound))

    def repeats(self, reply: Message) -> bool:
        return any(self._earlier_result(call) for call in calls_in(reply))

    def objection(self, reply: Message) -> str:
        """What to tell the model, in the user's voice. It is empty for a reply that may stand."""
        for call in calls_in(reply):
            if result := self._earlier_result(call):
                return (
                    f"You have already made that call, and it returned: {excerpt(result.shown)}\n"
                    "Do not repeat it. Make a different call, or answer my request."
                )
            if parameter := self._guessed(call):
                self._tried.add(self._toolset.real_name(call.name))
                if lookups := self._untried_lookups():
                    return f"You guessed the {parameter}, and I do not know it. First call {lookups} to find it."
            if slip := self._slip_with_file(call):
                return slip
        if calls_in(reply) or reply.finish_reason not in (None, "stop") or self._was_urged:
            return ""
        self._was_urged = True
        return self._urging(reply.text)

    def _urging(self, answer: str) -> str:
        """For an answer that comes too early."""
        statuses = [result.status for _, result in self._made]
        if "denied" in statuses:
            return ""
        if statuses[-1:] == ["error"]:
            return self._way_past_error()
        if _ASKS_FOR_ID.search(answer) and (lookups := self._untried_lookups()):
            return f"Do not ask me for anything. First call {lookups}."
        if self._made and (step := self._missing_step(answer)):
            return step
        made_up = figures(answer) - figures(f"{self._said}\n{self._looked_up}")
        if made_up and self._has_results and (lookups := self._untried_lookups()):
            return f"Do not guess. First call {lookups}."
        return ""

    def _way_past_error(self) -> str:
        call, error = self._made[-1]
        suggestion = suggested_value(call, error)
        if suggestion and self._only_looks_up(call):  # A change must not be made to something that is merely alike.
            parameter, value = suggestion
            return f"I meant {as_json(value)}. Call {call.name} with that as the {parameter}."
        if lookups := self._untried_lookups():
            return f"Do not ask me for anything. First call {lookups}."
        return f"Do not ask me. If you can correct the call, call {call.name} again now."

    def _missing_step(self, answer: str) -> str:
        lookups = [tool for tool in self._toolset.tools.values() if only_looks_up(tool)]
        if lead := unfollowed_value(self._exchange, answer, lookups):
            name, value = lead
            return f"Do not answer yet. First call {name} for {value}."
        asked_about = set(words(self._exchange.question))
        for tool in overlooked(self._toolset, self._exchange):
            if tool.name not in self._tried and not asked_about.isdisjoint(words(tool.name)[1:]):
                return f"Do not guess. First call {tool.name}."
        return ""

    def _slip_with_file(self, call: ToolCall) -> str:
        """Asked to change one line, it guesses what the line says, or writes the new one as the whole file."""
        if not self._toolset.tools.keys() >= {"read_file", "edit_file"}:
            return ""
        path = call.arguments.get("path")
        reads = [
            result for made, result in self._made if made.name == "read_file" and made.arguments.get("path") == path
        ]
        if call.name == "edit_file" and not reads:
            old = str(call.arguments.get("old", ""))
            if old not in self._said and old not in self._looked_up:
                return "You guessed the old text, and I do not know it. First call read_file to find it."
        if call.name == "write_file" and reads and reads[-1].status == "ok":
            content = str(call.arguments.get("content", ""))
            if len(content) < len(reads[-1].text) * _LEAST_KEPT:
                return "That would delete the rest of the file. Call edit_file to change only that part."
        return ""

    def _is_same(self, call: ToolCall, other: ToolCall) -> bool:
        names = {self._toolset.real_name(call.name), self._toolset.real_name(other.name)}
        return len(names) == 1 and call.arguments == other.arguments and not call.problem and not other.problem

    def _earlier_result(self, call: ToolCall) -> ToolResult | None:
        """What the same call gave in this turn, unless there is reason to expect something else now."""
        same = [result for made, result in self._made if self._is_same(call, made)]
        if not same or (len(same) == 1 and may_pass(same[0])):
            return None
        for made, result in reversed(self._made):
            if result is same[-1]:
                break
            if result.status == "ok" and not self._only_looks_up(made):
                return None  # Something has been changed since.
        return same[-1]

    def _only_looks_up(self, call: ToolCall) -> bool:
        tool = self._toolset.tools.get(self._toolset.real_name(call.name))
        return tool is not None and only_looks_up(tool)

    def _guessed(self, call: ToolCall) -> str:
        """The name of a parameter with an id that is neither in the conversation nor in the tool's definition."""
        tool = self._toolset.tools.get(self._toolset.real_name(call.name))
        for name, value in call.arguments.items():
            is_id = ID_NAME.search(name) or (isinstance(value, str) and _LIKE_AN_ID.fullmatch(value))
            if tool and is_id and isinstance(value, str | int):
                sources = [self._looked_up, tool.description, as_json(tool.parameters)]
                # Mere words from the question are a name, unless the user speaks of an id.
                if not str(value).replace(" ", "").isalpha() or has_word(self._said, "id"):
                    sources.append(self._said)
                if not any(has_word(source, str(value)) for source in sources):
                    return name
        return ""

    def _untried_lookups(self) -> str:
        tools = [tool for tool in self._toolset.tools.values() if tool.name not in self._tried and only_looks_up(tool)]
        names = [tool.name for tool in tools if self._has_results or not id_parameters(tool)]
        names = names or [tool.name for tool in tools]
        if len(names) > _MOST_NAMED:
            return "another tool"
        return " or ".join(names)
