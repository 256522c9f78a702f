"""A conversation as a fork, and as a transcript."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from textwrap import indent

from agent_core import ConfigurationError, Context, Media, Message, Text
from agent_core.extend import json_text, rewound

from ..records.calls import Call, arguments_used, calls
from ..records.decisions import deny
from ..records.nesting import SEPARATOR, outermost
from ..records.parts import ToolCall, as_text, calls_in
from ..records.pending import call_state, forgetting, open_calls, unfinished_calls


def forked(context: Context, length: int | None) -> Context:
    """A copy that repeats no call of the original unless someone decides that it shall."""
    log = context.messages
    if length is not None and (not isinstance(length, int) or not 0 <= length <= len(log)):
        raise ConfigurationError(f"messages must be from 0 to {len(log)}, the conversation's length, not {length!r}.")
    if length and calls_in(log[length - 1]):
        length += 1  # Their results.
    if length is not None and length < len(log):
        return rewound(context, length).with_state(forgetting(context, open_calls(context)))
    for *_, call in list(unfinished_calls(context)):
        if not call_state(context, call).keys() & {"waiting_for", "started"}:
            context = deny(context, call.id, "It was left to the conversation that this one was forked from.")
    return context


def transcript(title: str, context: Context) -> str:
    families: defaultdict[str, list[Call]] = defaultdict(list)
    for call in calls(context):
        families[outermost(call.id)].append(call)
    several_agents = len({message.agent for message in context.messages} - {None}) > 1
    blocks = [f"# {' '.join(title.split()) or 'Conversation'}"]
    speaker = None
    for message in context.messages:
        if message.role != "runtime":
            heading = f"## {message.role.title()}"
            if several_agents and message.agent:
                heading += f" ({' '.join(message.agent.split())})"
            if heading != speaker:
                speaker = heading
                blocks.append(heading)
            blocks += _blocks(message, families)
    return "\n\n".join(blocks).encode("utf-8", "replace").decode() + "\n"


def _blocks(message: Message, families: dict[str, list[Call]]) -> Iterator[str]:
    for part in message.parts:
        if isinstance(part, Text) and part.text.strip():
            yield part.text.strip("\n")
        elif isinstance(part, Media):
            yield _fenced(f"Attached: {part.name or part.url or part.media_type}")
        elif isinstance(part, ToolCall):
            yield _fenced("\n".join(map(_call_lines, families[part.id])))


def _call_lines(call: Call) -> str:
    outcome = call.status if call.status == "pending" else f"{call.status}: {as_text(call.result)}"
    return indent(f"{call.name}({json_text(arguments_used(call))})\n{outcome}", "    " * call.id.count(SEPARATOR))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
