"""A run's prompts: its instructions and its user message.

A template of the instructions is rendered again only when it, or what it reads, has changed.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._internal.bridge import MaybeAwaitable, call_back
from .._internal.jsonio import json_text
from ..context.messages import Message
from ..context.parts import Media
from ..errors import PromptError
from ..prompt.template import Prompt, input_items, is_typed, user_message
from .run import Run
from .variables import VARIABLES, for_templates, is_plain, keep_variables, kept_variables, needed_by

InstructionPart: TypeAlias = str | Prompt | Callable[[Run], MaybeAwaitable[str]]

_INSTRUCTIONS = "core.instructions"


async def brief_agent(run: Run) -> None:
    """Readies the agent that a runtime has put in ``run.agent`` for its first model call."""
    run.require_prices(run.agent)
    recall_variables(run)
    run.instructions = await render_instructions(run)


def recall_variables(run: Run) -> None:
    """Adds those of earlier turns to the run's variables, and keeps for later turns those that any agent reads."""
    if not run.variables:
        if VARIABLES not in run.context.state:
            return
        _refuse_edited_template(run)
    sources = [
        source
        for agent in (run.agent, *run.reachable)
        for source in (*instruction_parts(agent.instructions), agent.prompt)
    ]
    names = {name for source in sources if isinstance(source, Prompt) for name in needed_by(source, run.variables)}
    keep_variables(run, names, plain=any(map(callable, sources)))  # What a function reads is not known.
    run.variables = kept_variables(run) | run.variables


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
        items = input_items(given)
        value, attached = _split_media(given, items)
        variables = for_templates(run)
        if value is not None:
            variables["input"] = value
        is_placed = any("input" in prompt.names for prompt in (template, *_templates(run).values()))
        is_blank = value is None or (isinstance(value, str) and not value.strip())
        if is_placed or is_blank:
            return user_message([template, *attached], variables)
        return user_message([template, "\n\n", *(given.parts if isinstance(given, Message) else items)], variables)
    if given is None:
        if not run.context.messages:
            raise PromptError("There is nothing to send. Give an input, or a context to carry on from.")
        return None
    return user_message(given, for_templates(run))


def _split_media(given: Any, items: list[Any]) -> tuple[Any, list[Media]]:
    """What a prompt gets as ``input``, and the media that follow the prompt."""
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
    output, kept = run.agent.typed_output, run.context.state.get(VARIABLES, {})
    made_from = f"{prompt.source}{output and output.format}"
    if used := {name: kept[name] for name in sorted(prompt.names) if name in kept}:
        made_from += json_text(used)
    digest = _checksum(made_from)
    given_now = not all(name in kept and is_plain(run.variables[name]) for name in prompt.names & run.variables.keys())
    given_now |= is_typed(prompt) and bool(run.options.get("variables"))  # Its class may work out what it reads.
    rendered = run.context.state.get(key, {})
    if given_now or ("input" in prompt.names and run.input is not None) or rendered.get("template") != digest:
        rendered = {"template": digest, "text": prompt.render(for_templates(run))}
        if used:
            rendered |= {"agent": run.agent.name, "source": _checksum(prompt.source)}
        run.set_state({key: rendered})
    return str(rendered["text"])


def _refuse_edited_template(run: Run) -> None:
    """Its variables may now mean something else. One that declares their type can tell."""
    for key, prompt in _templates(run).items():
        rendered = run.context.state.get(key, {})
        is_edited = rendered.get("agent") == run.agent.name and rendered["source"] != _checksum(prompt.source)
        if is_edited and not is_typed(prompt) and (names := prompt.names & run.context.state[VARIABLES].keys()):
            raise PromptError(
                f"The instructions' template has been edited, so pass {', '.join(sorted(names))} as variables again. "
                "A Prompt that is given their type as variables= goes on with the kept ones."
            )


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "replace"))
