"""Calling through a chat template that lists the tools, but drops earlier calls or their results.

The template still presents the tools, in the words that the model was trained on. The calls and results are written
as text. Such a model, SmolLM3 for one, has seen few jobs of several steps, so it is also told how to go about them.
"""

from __future__ import annotations

from attrs import evolve

from agent_core import Message, Request, Settings, Text
from agent_core.extend import Provider

from ...records.parts import results_in
from .history import as_text
from .in_text import paragraphs

_ADVICE = """\
Use the tools to do what the user asks, one call at a time. Each result comes back in <tool_response> tags.
Never guess an id, a code or the text of a file: first call a tool that finds, lists or reads it.
Do not ask the user for what a tool can find. When the whole job is done, answer briefly."""
_AFTER_ERROR = "That call failed. Do not apologise. Call a tool that finds the right value, or correct the call."


def guided(request: Request, provider: Provider) -> Request:
    messages = as_text([_with_advice(message) for message in request.messages], provider)
    settings = Settings(temperature=0, reasoning="none") | request.settings
    return evolve(request, messages=messages, instructions=paragraphs(request.instructions, _ADVICE), settings=settings)


def _with_advice(message: Message) -> Message:
    if any(result.status == "error" for result in results_in(message)):
        return Message(message.role, (*message.parts, Text(_AFTER_ERROR)))
    return message
