"""Checks: what a run makes of each user message and each answer, by the output's type and the hooks.

- A user message passes ``check_input`` exactly once, before it is stored or sent.
- An answer is judged whole, even if it came in several replies. The judgement is a ``Verdict``.
- While text is held, the log gets only what the checks have passed. The model still sees a reply that they refused.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from attrs import evolve, frozen

from .._internal.jsonio import json_text, parse_json
from ..context.messages import Message
from ..context.parts import Media, Native, Part, Reasoning, Text
from ..errors import ConfigurationError, GuardrailError, OutputError, Retry, ValidationError
from ..prompt.output import Output
from ..prompt.template import user_message
from ..providers.replay import without_readable_reasoning
from ..schema import to_json_value
from .hooks import CallersPolicy, Hook, as_written, defines, holds, revised_by

if TYPE_CHECKING:
    from .run import Run

# Stored conversations hold these texts, and are read by them.
CARRY_ON = "Your reply was cut off. Continue from where it stopped."
GIVE_AGAIN = "Your reply was cut off. Give it again, whole."
WITHHELD = "[This reply was withheld.]"


@frozen
class Verdict:
    """An answer's output, or the objection to it. ``withheld`` says that its text must not be shown or stored."""

    output: Any = None
    objection: ValidationError | Retry | None = None
    withheld: bool = False

    @property
    def accepted(self) -> bool:
        return self.objection is None

    def feedback(self, *, in_full: bool = False) -> str:
        """The message that asks the model again."""
        if isinstance(self.objection, Retry):
            return f"That answer was not accepted: {self._reason(in_full)}. Answer again."
        return f"That is not valid: {self._reason(in_full)}. Reply with the corrected JSON only."

    def failure(self) -> OutputError:
        error = OutputError(f"The model's output is still not valid: {self._reason(False)}.")
        error.__cause__ = None if self.withheld else self.objection
        return error

    def _reason(self, in_full: bool) -> str:
        if self.withheld and not in_full and isinstance(self.objection, ValidationError):
            return "it does not fit the schema"  # The error quotes the text.
        return str(self.objection).removesuffix(".")


def read_answer(typed: Output | None, text: str) -> Verdict:
    if typed is None:
        return Verdict(text)
    try:
        return Verdict(typed.parse(text))
    except ValidationError as error:
        return Verdict(objection=error)


def said_before(log: Sequence[Message]) -> str:
    """The start of an answer that the next reply continues, because it was cut or the provider paused it."""
    text, end = "", len(log)
    while end:
        if end > 1 and log[end - 1].role == "runtime" and log[end - 1].text == CARRY_ON:
            end -= 2
        elif log[end - 1].finish_reason == "paused":
            end -= 1
        else:
            break
        text = log[end].text + text
    return text


def can_be_continued(reply: Message) -> bool:
    """What a filter has stopped may be a refusal, which is no start of an answer."""
    return reply.text not in ("", WITHHELD) and reply.finish_reason != "filter"


def from_library(text: str) -> Message:
    return Message("runtime", (Text(text),))


async def checked_input(run: Run, message: Message) -> Message:
    for hook in run.hooks:
        if not defines(hook, "check_input"):
            continue
        shown = evolve(message, parts=[each for part in message.parts for each in _with_its_text(part)])
        passed: Message | str = await revised_by([hook], "check_input", run, shown)
        if isinstance(passed, bool):
            raise _not_a_predicate(hook, "check_input", passed)
        if isinstance(passed, str) and passed != shown.text:
            others = [part for part in shown.parts if not isinstance(part, Text)]
            passed = user_message([passed, *others] if passed else others, run.variables)
        if not isinstance(passed, str) and passed != shown:
            message = _with_files_restored(user_message(passed, run.variables), message)
    return message


def _with_its_text(part: Part) -> tuple[Part, ...]:
    """A check reads ``message.text``, so a text file's content stands beside the file while it is checked."""
    if isinstance(part, Media) and part.is_text:
        return part, Text(f"\n\n{part.as_text().text}\n\n")
    return (part,)


def _with_files_restored(passed: Message, given: Message) -> Message:
    """A file that the check left alone is only a file again. One whose content it changed is only the new text."""
    parts = list(passed.parts)
    for file, *content in map(_with_its_text, given.parts):
        for text in (part.text for part in content if isinstance(part, Text)):
            place = next((i for i, part in enumerate(parts) if isinstance(part, Text) and text in part.text), None)
            if place is None:
                parts = [part for part in parts if part != file]
            elif isinstance(holder := parts[place], Text) and (file in parts or holder.text == text):
                rest = holder.text.replace(text, "\n\n", 1).strip()
                parts[place : place + 1] = [Text(rest)] if rest else []
    return evolve(passed, parts=parts)


def input_as_passed(given: Any, passed: Message) -> Any:
    """What templates get in place of an input that a check has changed."""
    if not isinstance(given, str):
        with suppress(ValueError):
            return parse_json(passed.text)
    return passed.text


async def check_inbox(run: Run) -> None:
    """Moves all queued messages to the log. One that a check refuses is dropped."""
    run.take_inbox()
    while message := run.inbox.take_unchecked():
        run.inbox.admit(await checked_input(run, message))
        run.take_inbox()


def output_checks(run: Run) -> list[Hook]:
    return [hook for hook in run.hooks if defines(hook, "check_output")]


def _type_read_by(hook: Hook, run: Run) -> Any:
    return hook.output if isinstance(hook, CallersPolicy) else run.agent.output


async def checked_output(run: Run, output: Any, checks: Sequence[Hook]) -> Verdict:
    """A caller's check gets a sub-agent's output if that is of its own type, or as JSON if its own type is text."""
    try:
        for hook in checks:
            if _type_read_by(hook, run) == run.agent.output:
                output = await _passed_by(hook, run, output)
            elif _type_read_by(hook, run) is str:
                text = _as_text(run, output)
                if (passed := await _passed_by(hook, run, text)) != text:
                    verdict = read_answer(run.agent.typed_output, passed)
                    if not verdict.accepted:
                        return verdict
                    output = verdict.output
    except Retry as retry:
        return Verdict(objection=retry)
    return Verdict(output)


async def _passed_by(hook: Hook, run: Run, output: Any) -> Any:
    passed = await revised_by([hook], "check_output", run, output)
    if isinstance(passed, bool) and not isinstance(output, bool) and not _is_an_output(run, passed):
        raise _not_a_predicate(as_written(hook), "check_output", passed)
    return passed


async def checked_reply(run: Run, reply: Message) -> tuple[Message, Verdict | None]:
    """The reply to store, and the verdict on it if it ends an answer. The checks see that answer whole."""
    checks = output_checks(run)
    holding = [hook for hook in checks if holds(hook)]
    if _is_answer(reply):
        reply, verdict = await _checked_answer(run, reply, checks)
    else:
        reply, verdict = await _checked_aside(run, reply, holding), None
    if holding and not await _reasoning_passes(run, reply, holding):
        if verdict is None:  # The work goes on, and a provider may need the reasoning back for that.
            run.withheld[len(run.context.messages)] = reply
        reply = without_readable_reasoning(reply)
    return reply, verdict


async def _checked_answer(run: Run, reply: Message, checks: Sequence[Hook]) -> tuple[Message, Verdict | None]:
    start = said_before(run.context.messages)
    verdict = read_answer(run.agent.typed_output, start + reply.text)
    if checks and verdict.accepted:
        given = _as_text(run, verdict.output)  # Taken first, because a check may change the output in place.
        verdict = await checked_output(run, verdict.output, checks)
        if verdict.accepted and (passed := _as_text(run, verdict.output)) != given:
            if not passed.startswith(start):  # The start is stored already, so this reply has to stand alone.
                run.append(from_library(GIVE_AGAIN))
            # Its reasoning goes too, as it may hold what the check took out.
            return evolve(reply, parts=(Text(passed.removeprefix(start)),)), verdict
    if verdict.accepted or not checks or not run.holds_text:
        return reply, verdict
    run.withheld[len(run.context.messages)] = reply
    return evolve(reply, parts=(Text(WITHHELD),), finish_reason="filter"), evolve(verdict, withheld=True)


async def _checked_aside(run: Run, reply: Message, checks: Sequence[Hook]) -> Message:
    """Text that is no answer, as it is cut short or comes before more work, must pass the checks that hold text."""
    if not checks or not reply.text.strip():
        return reply
    passed = await _checked_prose(run, reply.text, checks)
    if passed == reply.text:
        return reply
    parts = [part for part in reply.parts if not isinstance(part, Text)]
    if all(isinstance(part, Reasoning) for part in parts):  # Beside any other part, a provider may need it back.
        parts = []
    if passed:
        parts.insert(sum(isinstance(part, Reasoning) for part in parts), Text(passed))
    return evolve(reply, parts=parts)


async def _reasoning_passes(run: Run, reply: Message, checks: Sequence[Hook]) -> bool:
    """It is signed, so it is kept whole or not at all. Thinking about what is forbidden does not end the run."""
    text = "\n\n".join(part.text for part in reply.parts if isinstance(part, Reasoning)).strip()
    try:
        return not text or await _checked_prose(run, text, checks) == text
    except GuardrailError:
        return False


async def checked_summary(run: Run, summary: str) -> str | None:
    """What the checks that hold text leave of it, or None if that would no longer do as a summary.

    A check of an answer's length or form must not cost a conversation its past.
    """
    try:
        passed = await _checked_prose(run, summary, [hook for hook in output_checks(run) if holds(hook)])
    except GuardrailError:
        return None
    return passed if 3 * len(passed) >= len(summary) else None


async def _checked_prose(run: Run, text: str, checks: Sequence[Hook]) -> str:
    """What the checks leave of it. That is nothing if one asks again, or is of typed output and cannot read prose."""
    if all(_type_read_by(hook, run) is str for hook in checks):
        with suppress(Retry):
            for hook in checks:
                text = await _passed_by(hook, run, text)
            return text if isinstance(text, str) else _as_text(run, text)
    return ""


def _is_an_output(run: Run, value: bool) -> bool:
    return read_answer(run.agent.typed_output, json_text(value)).output is value


def _not_a_predicate(hook: Hook, method: str, value: bool) -> ConfigurationError:
    """Taken as a replacement, a False that was meant to refuse would let the run go on."""
    return ConfigurationError(
        f"{type(hook).__name__}.{method} returned {value}, which would replace what it checks. "
        "Return None to accept, and raise GuardrailError to refuse."
    )


def _is_answer(reply: Message) -> bool:
    """A part of a runtime's own asks that runtime for more work."""
    if reply.finish_reason not in (None, "stop"):
        return False
    return all(isinstance(part, (Text, Reasoning, Media, Native)) for part in reply.parts)


def _as_text(run: Run, output: Any) -> str:
    if isinstance(output, str) and run.agent.typed_output is None:
        return output
    return json_text(to_json_value(output))
