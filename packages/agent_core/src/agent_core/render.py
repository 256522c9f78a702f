"""Turns an agent's prompts and a run's input into instructions and a user message."""

from __future__ import annotations

import os
import zlib
from typing import Any

from .errors import PromptError
from .jsonio import json_text
from .messages import Message
from .parts import Media, Part
from .prompt import Prompt
from .run import Run
from .schema import to_json_value

_STATE_KEY = "core.instructions"


def render_instructions(run: Run) -> str:
    prompt, output = run.agent.instructions, run.agent.typed_output
    if isinstance(prompt, Prompt):
        # A later turn, perhaps in another process, need not pass the variables again.
        template = zlib.crc32(f"{prompt.source}{output and output.format}".encode("utf-8", "replace"))
        kept = run.context.state.get(_STATE_KEY, {})
        fresh = prompt.names & run.variables.keys() or ("input" in prompt.names and run.input is not None)
        if fresh or kept.get("template") != template:
            kept = {"template": template, "text": prompt.render(_variables(run))}
            run.set_state({_STATE_KEY: kept})
        text = str(kept["text"])
    else:
        text = prompt
    prompts = (prompt, run.agent.prompt, run.input)
    if output and not any(isinstance(p, Prompt) and "output_format" in p.names for p in prompts):
        return f"{text}\n\n{output.format}".lstrip()
    return text


def render_input(run: Run) -> Message | None:
    template, given = run.agent.prompt, run.input
    if template and (given is not None or not run.context.messages):
        attached = [item for item in _items(given) if isinstance(item, Media)]
        rest = [item for item in _items(given) if not isinstance(item, Media)]
        value = given if not attached else rest[0] if len(rest) == 1 else rest
        given = [template.render(_variables(run) | ({} if value is None else {"input": value})), *attached]
    if given is None:
        if not run.context.messages:
            raise PromptError("There is nothing to send. Give an input, or a context to carry on from.")
        return None
    return user_message(given, _variables(run))


def user_message(given: Any, variables: dict[str, Any]) -> Message:
    if isinstance(given, Message):
        return given
    message = Message.user(*(_content(item, variables) for item in _items(given)))
    if not message.text.strip() and not any(isinstance(part, Media) for part in message.parts):
        raise PromptError("The input is empty.")
    return message


def _items(given: Any) -> list[Any]:
    """A list of texts, or one with attachments, is a message's parts. Any other list is data."""
    items = list(given) if isinstance(given, list | tuple) else [given]
    if not any(isinstance(i, Part | Prompt | os.PathLike) for i in items) and not all(
        isinstance(i, str) for i in items
    ):
        return [given]
    return [Media.from_path(item) if isinstance(item, os.PathLike) else item for item in items]


def _content(item: Any, variables: dict[str, Any]) -> str | Part:
    if isinstance(item, Prompt):
        return item.render(variables)
    if isinstance(item, bytes):
        raise PromptError("Bytes need a type. Pass Media.from_bytes(content, media_type).")
    return item if isinstance(item, str | Part) else json_text(to_json_value(item))


def _variables(run: Run) -> dict[str, Any]:
    output = run.agent.typed_output
    supplied = {"output_format": output.format if output else ""}
    return supplied | ({} if run.input is None else {"input": run.input}) | run.variables
