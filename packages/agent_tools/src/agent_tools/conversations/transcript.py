"""A conversation as a Markdown document, and a reply that was cut off as one text with its continuation."""

from __future__ import annotations

import base64
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from textwrap import indent
from typing import TYPE_CHECKING

from attrs import evolve

from agent_core import Context, Media, Message, Text
from agent_core.extend import json_text

from ..records.calls import Call, arguments_used, calls
from ..records.nesting import SEPARATOR, outermost
from ..records.parts import ToolCall, as_text, calls_in

if TYPE_CHECKING:
    from markdown_it.token import Token

RESUMABLE_ENDINGS = ("length", "cancelled")
_ENDINGS = {"length": "Cut off at the length limit", "filter": "Cut off by a content filter", "cancelled": "Stopped"}


def transcript(title: str, context: Context) -> str:
    families: defaultdict[str, list[Call]] = defaultdict(list)
    for call in calls(context):
        families[outermost(call.id)].append(call)
    several_agents = len({message.agent for message in context.messages} - {None}) > 1
    blocks = [f"# {' '.join(title.split()) or 'Conversation'}"]
    speaker = None
    for message in _spoken(context.messages):
        heading = f"## {message.role.title()}"
        if several_agents and message.agent:
            heading += f" ({' '.join(message.agent.split())})"
        if message.model:
            heading += f"\n\n*Model: {message.provider}:{message.model}*"
        if heading != speaker:
            speaker = heading
            blocks.append(heading)
        blocks += _blocks(message, families)
    return "\n\n".join(blocks).encode("utf-8", "replace").decode() + "\n"


def continued(beginning: str, rest: str) -> str:
    """A model that was stopped in a code block may go straight on, open the block again, or close it."""
    fence = re.match(r"\s*(?:`{3,}|~{3,})(.*)\n?", rest)
    if not beginning or not fence:
        return beginning + rest
    left_open = _left_open(beginning)
    if left_open and left_open.type == "fence" and fence[1].strip():
        return beginning + rest[fence.end() :]
    return beginning.removesuffix("\n") + "\n" + rest


def _spoken(log: Sequence[Message]) -> list[Message]:
    spoken: list[Message] = []
    for message in log:
        if message.role == "assistant" and spoken and _is_cut_off(spoken[-1]):
            others = (part for part in message.parts if not isinstance(part, Text))
            spoken[-1] = evolve(message, parts=(Text(continued(spoken[-1].text, message.text)), *others))
        elif message.role != "runtime":
            spoken.append(message)
    return spoken


def _is_cut_off(message: Message) -> bool:
    return message.finish_reason in RESUMABLE_ENDINGS and not calls_in(message)


def _blocks(message: Message, families: dict[str, list[Call]]) -> Iterator[str]:
    for part in message.parts:
        if isinstance(part, Text) and part.text.strip():
            yield _closed(part.text.strip("\n"))
        elif isinstance(part, Media):
            yield _fenced(_attachment_lines(part))
        elif isinstance(part, ToolCall):
            yield _fenced("\n".join(map(_call_lines, families[part.id])))
    if message.finish_reason in _ENDINGS:
        yield f"*{_ENDINGS[message.finish_reason]}*"


def _attachment_lines(media: Media) -> str:
    label = f"Attached: {media.name or media.url or media.media_type}"
    if media.data is None or not media.media_type.startswith("text/"):
        return label
    return f"{label}\n\n{base64.b64decode(media.data).decode('utf-8-sig', 'replace')}".removesuffix("\n")


def _call_lines(call: Call) -> str:
    outcome = call.status if call.status == "pending" else f"{call.status}: {as_text(call.result)}"
    return indent(f"{call.name}({json_text(arguments_used(call))})\n{outcome}", "    " * call.id.count(SEPARATOR))


def _closed(text: str) -> str:
    """So that it cannot swallow the turns that follow."""
    left_open = _left_open(text)
    if left_open is None:
        return text
    if left_open.type == "fence":
        return f"{text}\n{left_open.markup}"
    return _fenced(text)  # HTML, such as a comment.


def _left_open(text: str) -> Token | None:
    """The block that a heading after the text would become part of."""
    from markdown_it import MarkdownIt

    last = MarkdownIt().disable("inline").parse(f"{text}\n\n# Next")[-1]
    return last if last.type in ("fence", "html_block") else None


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
