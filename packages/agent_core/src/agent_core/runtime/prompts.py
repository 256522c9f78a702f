"""A run's prompts: its variables, its instructions and its user message.

The context keeps the variables that any agent reads, so that a later turn passes only those that have changed. It
keeps no other, since one that no prompt reads may be a secret.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from .._internal.bridge import MaybeAwaitable, call_back
from .._internal.jsonio import json_text
from ..context.messages import Message
from ..context.parts import Media
from ..errors import PromptError
from ..prompt.template import Prompt, Variables, input_items, user_message
from ..schema import to_json_value
from .run import Run

InstructionPart: TypeAlias = str | Prompt | Callable[[Run], MaybeAwaitable[str]]

_INSTRUCTIONS = "core.instructions"
_VARIABLES = "core.variables"


async def brief_agent(run: Run) -> None:
    """Readies the agent that a runtime has put in ``run.agent`` for its first model call."""
    run.require_prices(run.agent)
    recall_variables(run)
    run.instructions = await render_instructions(run)


def recall_variables(run: Run) -> None:
    """Adds those of earlier turns to the run's variables, and keeps for later turns those that any agent reads."""
    earlier = run.context.state.get(_VARIABLES, {})
    if not run.variables and (not earlier or _template_was_edited(run)):
        return
    sources = [
        source
        for agent in (run.agent, *run.reachable)
        for source in (*instruction_parts(agent.instructions), agent.prompt)
    ]
    prompts = [source for source in sources if isinstance(source, Prompt)]
    by_function = any(map(callable, sources))
    kept = dict(earlier)
    for name, value in run.variables.items():
        if name in earlier and value is earlier[name]:
            continue
        # What a function reads is not known, so it gets all plain data.
        is_read = any(name in prompt.names for prompt in prompts) or (by_function and _is_json(value))
        if is_read or name in earlier:
            kept.pop(name, None)
            with suppress(ValueError):
                kept[name] = to_json_value(value)
    if kept != earlier:
        run.set_state({_VARIABLES: kept or None})
    run.variables = kept | run.variables


def instruction_parts(given: InstructionPart | Sequence[InstructionPart]) -> Sequence[InstructionPart]:
    return (given,) if isinstance(given, str | Prompt) or callable(given) else given


def _templates(run: Run) -> dict[str, Prompt]:
    """Those of the instructions, by the key of the state that keeps each one's text."""
    prompts = (part for part in instruction_parts(run.agent.instructions) if isinstance(part, Prompt))
    return {f"{_INSTRUCTIONS}.{i}" if i else _INSTRUCTIONS: prompt for i, prompt in enumerate(prompts)}


async def render_instructions(run: Run) -> str:
    parts, output, texts = instruction_parts(run.agent.instructions), run.agent.typed_output, []
    keys = iter(_templates(run))
    for place, part in enumerate(parts):
        if isinstance(part, Prompt):
            texts.append(_from_template(run, part, next(keys)))
        else:
            texts.append(part if isinstance(part, str) else await _from_function(run, part, place))
    text = "\n\n".join(filter(None, texts))
    prompts = (*parts, run.agent.prompt, run.input)
    if output and not any(isinstance(p, Prompt) and "output_format" in p.names for p in prompts):
        return f"{text}\n\n{output.format}".lstrip()
    return text


def render_input(run: Run) -> Message | None:
    template, given = run.agent.prompt, run.input
    if template and (given is not None or not run.context.messages):
        value, attached = _split_media(given)
        variables = _variables(run)
        if value is not None:
            variables["input"] = value
        is_placed = any("input" in prompt.names for prompt in (template, *_templates(run).values()))
        is_blank = value is None or (isinstance(value, str) and not value.strip())
        if is_placed or is_blank:
            return user_message([template, *attached], variables)
        items = given.parts if isinstance(given, Message) else input_items(given)
        return user_message([template, "\n\n", *items], variables)
    if given is None:
        if not run.context.messages:
            raise PromptError("There is nothing to send. Give an input, or a context to carry on from.")
        return None
    return user_message(given, _variables(run))


def _split_media(given: Any) -> tuple[Any, list[Media]]:
    """What a prompt gets as ``input``, and the media that follow the prompt."""
    items = input_items(given)
    attached = [item for item in items if isinstance(item, Media)]
    if not attached:
        return given, []
    if not isinstance(given, list | tuple):
        return "", attached
    rest = [item for item in items if not isinstance(item, Media)]
    return rest[0] if len(rest) == 1 else rest, attached


async def _from_function(run: Run, function: Callable[[Run], MaybeAwaitable[str]], place: int) -> str:
    if (run.agent, place) not in run.instructions_made:
        text = await call_back(function, run)
        if not isinstance(text, str):
            raise PromptError(f"The instructions function must return a str, not {type(text).__name__}.")
        run.instructions_made[run.agent, place] = text
    return run.instructions_made[run.agent, place]


def _from_template(run: Run, prompt: Prompt, key: str) -> str:
    """The text is kept while its variables stay the same, since an object that is read back as JSON may not render."""
    output, kept = run.agent.typed_output, run.context.state.get(_VARIABLES, {})
    made_from = f"{prompt.source}{output and output.format}"
    if used := {name: kept[name] for name in sorted(prompt.names) if name in kept}:
        made_from += json_text(used)
    digest = _checksum(made_from)
    given_now = any(run.variables[name] is not kept.get(name) for name in prompt.names & run.variables.keys())
    rendered = run.context.state.get(key, {})
    if given_now or ("input" in prompt.names and run.input is not None) or rendered.get("template") != digest:
        rendered = {"template": digest, "text": prompt.render(_variables(run))}
        if used:
            rendered |= {"agent": run.agent.name, "source": _checksum(prompt.source)}
        run.set_state({key: rendered})
    return str(rendered["text"])


def _template_was_edited(run: Run) -> bool:
    """Its variables may now mean something else, so it asks for them again."""
    for key, prompt in _templates(run).items():
        rendered = run.context.state.get(key, {})
        if rendered.get("agent") == run.agent.name and rendered["source"] != _checksum(prompt.source):
            return True
    return False


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "replace"))


def _variables(run: Run) -> dict[str, Any]:
    output = run.agent.typed_output
    supplied = {"output_format": output.format if output else ""}
    values = supplied | ({} if run.input is None else {"input": run.input}) | run.variables
    return Variables(values, run.options.get("variables"))


def _is_json(value: Any) -> bool:
    try:
        json_text(value)
    except (TypeError, ValueError, RecursionError):
        return False
    return True
