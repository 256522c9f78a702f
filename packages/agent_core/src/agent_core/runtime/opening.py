"""What a run opens with: its instructions and its user message, from the agent's prompts."""

from __future__ import annotations

import zlib
from typing import Any

from ..context.messages import Message
from ..context.parts import Media
from ..errors import PromptError
from ..prompt.rendering import input_items, user_message
from ..prompt.template import Prompt
from .run import Run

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
        attached = [item for item in input_items(given) if isinstance(item, Media)]
        rest = [item for item in input_items(given) if not isinstance(item, Media)]
        value = given if not attached else rest[0] if len(rest) == 1 else rest
        given = [template.render(_variables(run) | ({} if value is None else {"input": value})), *attached]
    if given is None:
        if not run.context.messages:
            raise PromptError("There is nothing to send. Give an input, or a context to carry on from.")
        return None
    return user_message(given, _variables(run))


def _variables(run: Run) -> dict[str, Any]:
    output = run.agent.typed_output
    supplied = {"output_format": output.format if output else ""}
    return supplied | ({} if run.input is None else {"input": run.input}) | run.variables
