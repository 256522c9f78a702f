"""Puts each user message before the hooks' ``check_input``, and each answer before their ``check_output``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from .._internal.callbacks import revised
from .._internal.jsonio import json_text
from ..context.messages import Message
from ..context.parts import Media, Native, Reasoning, Text
from ..errors import ConfigurationError, Retry
from ..prompt.rendering import user_message
from ..schema import to_json_value
from .hooks import Hook
from .run import Run
from .verdict import Verdict, read_answer

_WITHHELD = "[This reply was withheld.]"


async def checked_input(run: Run, message: Message) -> Message:
    for hook in run.hooks:
        passed = await revised(message, hook.check_input(run, message))
        if isinstance(passed, bool):
            raise _not_a_predicate(hook, "check_input", passed)
        message = user_message(passed, run.variables)
    return message


async def check_inbox(run: Run) -> None:
    """Moves all queued messages to the log. One that a check refuses is dropped."""
    run.take_inbox()
    while message := run.inbox.take_unchecked():
        run.inbox.admit(await checked_input(run, message))
        run.take_inbox()


def output_checks(run: Run) -> list[Hook]:
    return [hook for hook in run.hooks if hook.checks_output]


async def checked_output(run: Run, output: Any, checks: Sequence[Hook]) -> Verdict:
    try:
        for hook in checks:
            passed = await revised(output, hook.check_output(run, output))
            if isinstance(passed, bool) and not isinstance(output, bool) and not _is_an_output(run, passed):
                raise _not_a_predicate(hook, "check_output", passed)
            output = passed
    except Retry as retry:
        return Verdict(objection=retry)
    return Verdict(output)


async def checked_reply(run: Run, reply: Message) -> tuple[Message, Verdict | None]:
    """The reply to store, and the verdict on it if it is an answer."""
    verdict = read_answer(run.agent.typed_output, reply) if _is_answer(reply) else None
    checks = output_checks(run)
    if not checks:
        return reply, verdict
    if verdict is None:
        return await _checked_aside(run, reply, [hook for hook in checks if hook.holds_text]), None
    if verdict.accepted:
        given = _as_text(run, verdict.output)  # Taken first, because a check may change the output in place.
        verdict = await checked_output(run, verdict.output, checks)
        if verdict.accepted and (passed := _as_text(run, verdict.output)) != given:
            # Its reasoning goes too, as it may hold what the check took out.
            return evolve(reply, parts=(Text(passed),)), verdict
    if verdict.accepted or not run.holds_text:
        return reply, verdict
    run.withheld[len(run.context.messages)] = reply
    return evolve(reply, parts=(Text(_WITHHELD),), finish_reason="filter"), evolve(verdict, withheld=True)


async def _checked_aside(run: Run, reply: Message, checks: Sequence[Hook]) -> Message:
    """Text that is no answer, as it is cut short or comes before more work, must pass the checks that hold text."""
    if not checks or not reply.text.strip():
        return reply
    passed = ""
    if run.agent.typed_output is None:  # A check of typed output cannot read prose, so that is left out.
        verdict = await checked_output(run, reply.text, checks)
        passed = _as_text(run, verdict.output) if verdict.accepted else ""
    if passed == reply.text:
        return reply
    parts = [part for part in reply.parts if not isinstance(part, Text)]
    if passed:
        parts.insert(sum(isinstance(part, Reasoning) for part in parts), Text(passed))
    return evolve(reply, parts=parts)


def _is_an_output(run: Run, value: bool) -> bool:
    return read_answer(run.agent.typed_output, Message.assistant(json_text(value))).output is value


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
