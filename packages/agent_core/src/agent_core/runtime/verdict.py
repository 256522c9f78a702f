"""Whether an answer is accepted, and what is said about one that is not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from attrs import frozen

from ..context.messages import Message
from ..context.parts import Text
from ..errors import OutputError, Retry, ValidationError
from ..prompt.output import Output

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
    return reply.text not in ("", WITHHELD)


def from_library(text: str) -> Message:
    return Message("runtime", (Text(text),))
