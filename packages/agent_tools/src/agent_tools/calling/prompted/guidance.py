"""Calling through a chat template that lists the tools, but drops earlier calls or their results.

The template still presents the tools, in the words that the model was trained on. The calls and results are written
as text. Such a model, SmolLM3 for one, has seen few jobs of several steps, so three rules guide it:

1. It takes a result for the user speaking, so each result is followed by what the user would say.
2. A call that repeats another, or has an id from nowhere, is sent back before it runs.
3. An answer that gives up while a lookup could still help is sent back once.

A lookup is a tool that is declared ``read_only``. No other tool is ever named for the model to call.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Sequence

from attrs import evolve

from agent_core import Message, Settings, Text

from ...records.parts import ToolCall, ToolResult, calls_in, results_in
from ...tools.arguments import excerpt
from ...tools.toolset import ToolSet
from ..replies import set_aside
from .history import as_json, as_text, exchanges_of
from .rounds import Round, Step, closing, paragraphs

_MAX_OBJECTIONS = 2
_LONGEST_RESTATED = 400
_MOST_NAMED = 4
_COMPARED_CHARS = 1000
_NAME = re.compile(r"\w(?:[\w./@-]*\w)?")
_ID_NAME = re.compile(r"(^|[_-])(id|ID)$|[a-z](Id|ID)$")
# A code, a phone number or an email address, but not a date or an amount.
_ID_VALUE = re.compile(r"(?!\d{4}-\d\d|-?\d+$)[+#]?[A-Za-z_-]*\d{3}[\d -]*|\S+@\S+")

_ADVICE = """\
Use the tools to do what the user asks, one call at a time. Each result comes back in <tool_response> tags.
Never guess an id, a code or the text of a file: first call a tool that finds, lists or reads it.
Do not ask the user for what a tool can find. When the whole job is done, answer briefly."""
# With the request before it again, it goes on. After an action, that would invite the action a second time.
_AFTER_LOOKUP = 'If these results do not answer "{request}", make the next call. Otherwise answer it.'
_AFTER_SUCCESS = "If my request is not finished, make the next call. Otherwise answer it."
_AFTER_FAILED_LOOKUP = (
    "If the error lists valid values, call again with the one that fits my request best. "
    "Otherwise call another tool to find the right value."
)
_AFTER_FAILED_ACTION = (
    "If the error is a mistake in your call, correct it. "
    "If what I asked for is not possible, make no other call, and tell me why."
)


def next_round(step: Step) -> Round:
    request = step.request
    if step.toolset.tools:  # With thinking on, a step takes hundreds of tokens more.
        request = evolve(request, settings=Settings(temperature=0, reasoning="none") | request.settings)
    if not step.may_call:
        return Round(evolve(request, messages=as_text(request.messages, step.provider)), lambda r: r, uses_api=True)
    review = _Review(step)
    if len(step.set_aside) > _MAX_OBJECTIONS:
        return closing(step._replace(request=request), review.left_undone(step.set_aside[-1]))
    messages = list(_with_next_steps(_without_past_failures(step), step.lookups))
    if step.set_aside:
        if calls := calls_in(step.set_aside[-1]):  # An answer is not shown again, as it would only be copied.
            messages.append(Message("assistant", calls))
        messages.append(Message.user(step.reasons[-1]))
    instructions = paragraphs(request.instructions, _ADVICE)
    request = evolve(request, messages=as_text(messages, step.provider), instructions=instructions)
    return Round(request, review.judge, uses_api=True)


def _without_past_failures(step: Step) -> list[Message]:
    """Leaves out a failed step once a later one has worked. Shown it, the model talks of nothing else.

    A failed action stays in sight, unless the later step read what it acted on, so that it can be made properly.
    """
    kept: list[Message] = []
    lookups = set(step.lookups)
    for message in step.request.messages:
        if worked := [result.name for result in results_in(message) if result.status == "ok"]:
            passing = lookups.union(*(_group_of(name, step.toolset) for name in worked if name in lookups))
            while len(kept) > 2 and _holds_only_failed(kept[-2], passing):
                del kept[-3:-1]
        kept.append(message)
    return kept


def _holds_only_failed(message: Message, names: set[str]) -> bool:
    results = results_in(message)
    return bool(results) and all(result.status == "error" and result.name in names for result in results)


def _group_of(name: str, toolset: ToolSet) -> set[str]:
    """The names of the tools in the same group as this one."""
    groups = ({tool.name for tool in group.tools} for group in toolset.groups)
    return next((names for names in groups if name in names), set())


def _with_next_steps(messages: Sequence[Message], lookups: list[str]) -> Iterator[Message]:
    asked = ""
    for message in messages:
        if message.role == "user":
            asked = message.text
        results = results_in(message)
        if calls_in(message):  # After words beside a call, it writes ever more words and fewer calls.
            yield Message("assistant", calls_in(message))
        elif results and all(result.status in ("ok", "error") for result in results):
            yield Message(message.role, (*message.parts, Text(_next_step(results, asked, lookups))))
        else:
            yield message  # A call that the user denied must not be worked around.


def _next_step(results: Sequence[ToolResult], asked: str, lookups: list[str]) -> str:
    if failed := [result.name for result in results if result.status == "error"]:
        return _AFTER_FAILED_LOOKUP if set(failed) <= set(lookups) else _AFTER_FAILED_ACTION
    if 0 < len(asked) <= _LONGEST_RESTATED and all(result.name in lookups for result in results):
        return _AFTER_LOOKUP.format(request=asked)
    return _AFTER_SUCCESS


class _Review:
    """Judges the reply of one round."""

    def __init__(self, step: Step) -> None:
        request = step.request
        exchanges = exchanges_of(request.messages)
        self._step, self._toolset, self._lookups = step, step.toolset, step.lookups
        self._made = exchanges[-1].calls
        self._said = "\n".join(exchange.question for exchange in exchanges)
        results = [result.shown for exchange in exchanges for _, result in exchange.calls]
        self._looked_up = "\n".join([request.instructions, *results])

    def judge(self, reply: Message) -> Message:
        calls = [evolve(call, name=self._toolset.real_name(call.name)) for call in calls_in(reply)]
        if not calls:
            objection = self._objection_to_answer(reply)
            return set_aside(reply, objection) if objection else reply
        # Beside a sound call, a guess is a placeholder for its result, and waits for the next step.
        sound: list[ToolCall] = []
        for call in calls:
            if not self._objection(call) and not any(_is_same(call, other) for other in sound):
                sound.append(call)
        if not sound:
            return set_aside(reply, self._objection(calls[0]))
        return evolve(reply, parts=(*(part for part in reply.parts if not isinstance(part, ToolCall)), *sound))

    def left_undone(self, reply: Message) -> str:
        """What the closing round must know of the last calls, or it would say that they had been made."""
        guesses = [(call.name, self._guessed(call)) for call in calls_in(reply)]
        return "\n".join(f"{name} was not done, because the {guess} is not known." for name, guess in guesses if guess)

    def _objection(self, call: ToolCall) -> str:
        """What to tell the model, in the user's voice. It is empty for a call that may run."""
        if result := self._earlier_result(call):
            return (
                f"You have already made that call, and it returned: {excerpt(result.shown)}\n"
                "Do not repeat it. Make a different call, or answer my request."
            )
        parameter = self._guessed(call)
        if not parameter or (len(self._step.set_aside) == _MAX_OBJECTIONS and self._may_insist(call, parameter)):
            return ""
        lookups = self._untried_lookups(call.name)
        way = f"First call {lookups} to find it." if lookups else "First find it, if a tool can."
        return f"You guessed the {parameter}, and I do not know it. {way}"

    def _may_insist(self, call: ToolCall, parameter: str) -> bool:
        """A guess does no harm in a lookup, and the user's own word may be an id after all."""
        return call.name in self._lookups or _has_word(self._said, str(call.arguments[parameter]))

    def _objection_to_answer(self, reply: Message) -> str:
        if self._step.set_aside or reply.finish_reason not in (None, "stop") or not self._made:
            return ""
        call, result = self._made[-1]
        if result.status != "error":
            return ""
        # Only for a lookup: an action must not be turned on something that is merely alike.
        if call.name in self._lookups and (near := _near_value(call, result)):
            return f"I meant {as_json(near[1])}. Call {call.name} with that as the {near[0]}."
        helpers = self._untried_lookups() or call.name if call.name in self._lookups else self._reader_for(call)
        return f"Do not ask me for anything. First call {helpers}." if helpers else ""

    def _reader_for(self, action: ToolCall) -> str:
        """An untried lookup of an action's own group that shows what it acted on, as a file's reader does."""
        siblings = _group_of(action.name, self._toolset)
        untried = siblings.intersection(self._lookups).difference(call.name for call, _ in self._made)
        for name in sorted(untried):
            needed = self._required(name)
            if needed and set(needed) <= action.arguments.keys():  # With its options, the model reads too little.
                return f"{name} with only the {' and the '.join(needed)}"
        return ""

    def _earlier_result(self, call: ToolCall) -> ToolResult | None:
        """What the same call gave in this turn, unless it is safe to repeat and may give something else now."""
        tool = self._toolset.tools.get(call.name)
        may_have_changed = False
        for made, result in reversed(self._made):
            if _is_same(call, made):
                is_safe = tool and (result.status == "error" or tool.idempotent or tool.needs_approval is True)
                if tool and (tool.polls or (may_have_changed and (is_safe or call.name in self._lookups))):
                    return None
                return result
            may_have_changed |= result.status == "ok" and made.name not in self._lookups
        return None

    def _guessed(self, call: ToolCall) -> str:
        """The name of a parameter with an id that is neither in the conversation nor in the tool's definition."""
        tool = self._toolset.tools.get(call.name)
        for name, value in call.arguments.items():
            is_id = _ID_NAME.search(name) or (isinstance(value, str) and _ID_VALUE.fullmatch(value))
            if tool and is_id and isinstance(value, str | int):
                sources = [self._looked_up, tool.description, as_json(tool.parameters)]
                if not str(value).replace(" ", "").isalpha():  # Mere words from the question are a name.
                    sources.append(self._said)
                if not any(_has_word(source, str(value)) for source in sources):
                    return name
        return ""

    def _untried_lookups(self, *besides: str) -> str:
        tried = {*besides, *(call.name for call, _ in self._made)}
        names = [name for name in self._lookups if name not in tried]
        # Until a call has worked, one that itself needs an id is no place to start.
        if all(result.status != "ok" for _, result in self._made):
            names = [name for name in names if not any(map(_ID_NAME.search, self._required(name)))] or names
        return " or ".join(names) if len(names) <= _MOST_NAMED else ""

    def _required(self, name: str) -> Sequence[str]:
        required: Sequence[str] = self._toolset.tools[name].parameters.get("required", ())
        return required


def _near_value(call: ToolCall, error: ToolResult) -> tuple[str, str] | None:
    """A parameter, and a name in the error that is close to its value."""
    names = _NAME.findall(error.text[:_COMPARED_CHARS])
    for parameter, value in call.arguments.items():
        if isinstance(value, str):
            others = [name for name in names if name not in _NAME.findall(value) and name not in parameter]
            if close := difflib.get_close_matches(value[:_COMPARED_CHARS], others, n=1):
                return parameter, close[0]
    return None


def _is_same(call: ToolCall, other: ToolCall) -> bool:
    return (call.name, call.arguments) == (other.name, other.arguments) and not call.problem and not other.problem


def _has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.IGNORECASE))
