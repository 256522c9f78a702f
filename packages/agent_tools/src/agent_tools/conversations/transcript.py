"""A conversation as a JSON or Markdown document, and a reply that was cut off as one text with its continuation.

In Markdown, only the document's own headings mark a turn or a version, and nothing is HTML or loads an image. A model's
reply keeps the rest of its Markdown. All other text, from users, tools and names, is shown exactly as it was written.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise
from textwrap import indent
from typing import TYPE_CHECKING, Any

from attrs import evolve

from agent_core import Context, Media, Message, Text
from agent_core.extend.plumbing import json_text

from ..records.calls import Call, arguments_used, call_families
from ..records.parts import ToolCall, as_text, calls_in
from ..records.pending import SEPARATOR
from .info import OtherVersion

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

RESUMABLE_ENDINGS = ("length", "cancelled")
_ENDINGS = {"length": "Cut off at the length limit", "filter": "Cut off by a content filter", "cancelled": "Stopped"}
_SYNTAX = re.compile(r"[\\`*_\[\]<&#~|$]")
# The start of a list, a quotation, a rule or code, and a line break inside a paragraph, which would be lost.
_LAYOUT = re.compile(r"^(?:\d+[.)]|[\s>+=:-](?<!\n))|.\n.|\r", re.MULTILINE)


def as_json(title: str, context: Context, others: Sequence[OtherVersion]) -> str:
    """A saved context with two more fields, which ``Context.from_json`` passes over."""
    versions = [{"index": index, "inside": inside} | json.loads(ending.to_json()) for index, inside, ending in others]
    return json.dumps({"title": title} | json.loads(context.to_json()) | {"versions": versions})


def transcript(title: str, context: Context, others: Sequence[OtherVersion] = ()) -> str:
    blocks = [f"# {_escaped(title) or 'Conversation'}", *_turns(context)]
    for number, other in enumerate(others, 1):
        blocks += [f"# Other version {number}", f"*{_place_of(other, context, others)}*", *_turns(other.ending)]
    return "\n\n".join(blocks).encode("utf-8", "replace").decode() + "\n"


def _place_of(version: OtherVersion, context: Context, others: Sequence[OtherVersion]) -> str:
    inputs, inner = 0, version
    while inner.inside is not None:
        outer = others[inner.inside]
        inputs += sum(message.role == "user" for message in outer.ending.messages[: inner.position - outer.position])
        inner = outer
    inputs += sum(message.role == "user" for message in context.messages[: inner.position])
    is_edit = version.ending.messages[0].role == "user"
    place = f"the user's message {inputs + 1}" if is_edit else f"the answer to the user's message {inputs}"
    return f"From {place} on" + ("" if version.inside is None else f", within other version {version.inside + 1}")


def _turns(context: Context) -> Iterator[str]:
    families = call_families(context)
    several_agents = len({message.agent for message in context.messages} - {None}) > 1
    speaker = None
    for message, models in _spoken(context.messages):
        heading = f"## {message.role.title()}"
        if several_agents and message.agent:
            heading += f" ({_escaped(message.agent)})"
        if models:
            heading += f"\n\n*Model: {_escaped(', '.join(dict.fromkeys(models)))}*"
        if heading != speaker:
            speaker = heading
            yield heading
        yield from _blocks(message, families)


def continued(beginning: str, rest: str) -> str:
    """A model that was stopped in a code block may go straight on, open the block again, or close it."""
    fence = re.match(r"\s*(?:`{3,}|~{3,})(.*)\n?", rest)
    if not beginning or not fence:
        return beginning + rest
    left_open = _left_open(beginning)
    if left_open and left_open.type == "fence" and fence[1].strip():
        return beginning + rest[fence.end() :]
    return beginning.removesuffix("\n") + "\n" + rest


def _spoken(log: Sequence[Message]) -> list[tuple[Message, list[str]]]:
    """Each with the models that wrote it."""
    spoken: list[tuple[Message, list[str]]] = []
    for message in log:
        models = [f"{message.provider}:{message.model}"] if message.model else []
        if message.role == "assistant" and spoken and _is_cut_off(spoken[-1][0]):
            beginning, earlier = spoken[-1]
            others = (part for part in message.parts if not isinstance(part, Text))
            joined = evolve(message, parts=(Text(continued(beginning.text, message.text)), *others))
            spoken[-1] = joined, earlier + models
        elif message.role != "runtime":
            spoken.append((message, models))
    return spoken


def _is_cut_off(message: Message) -> bool:
    return message.finish_reason in RESUMABLE_ENDINGS and not calls_in(message)


def _blocks(message: Message, families: dict[str, list[Call]]) -> Iterator[str]:
    for part in message.parts:
        if isinstance(part, Text) and part.text.strip():
            text = part.text.strip("\n")
            yield _reply(text) if message.role == "assistant" else _verbatim(text)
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
    lines = [f"{call.name}({json_text(arguments_used(call))})", *filter(None, [decision_line(call)]), outcome]
    return indent("\n".join(lines), "    " * call.id.count(SEPARATOR))


def decision_line(call: Call) -> str:
    if call.decided_at is None:
        return ""
    line = f"decided by {json_text(call.decided_by)}" if call.decided_by else "decided"
    line += f" at {datetime.fromtimestamp(call.decided_at, UTC):%Y-%m-%d %H:%M:%S} UTC"
    if call.decided_arguments != arguments_used(call):
        line += f", on seeing {json_text(call.decided_arguments)}"
    return line


def _escaped(name: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", " ".join(name.split()))


def _verbatim(text: str) -> str:
    return _fenced(text) if _SYNTAX.search(text) or _LAYOUT.search(text) else text


def _reply(text: str) -> str:
    """A model's Markdown, with its headings below the document's. If it would do more than format, it is fenced."""
    lines = re.split(r"\r\n?|\n", text)
    for token, content in pairwise(_parser().parse(text)):
        if token.type == "heading_open" and token.level == 0 and token.map:
            start, end = token.map
            heading = f"{'#' * min(int(token.tag[1]) + 2, 6)} {' '.join(content.content.split())}"
            lines[start:end] = [heading, *[""] * (end - start - 1)]
    markdown = "\n".join(lines)
    if (left_open := _left_open(markdown)) and left_open.type == "fence":  # It would swallow the turns that follow.
        markdown += f"\n{left_open.markup}"
    # A table's cells end inside code spans, so readers with and without tables see different text as code.
    return (
        markdown if _only_formats(markdown, _parser()) and _only_formats(markdown, _parser("table")) else _fenced(text)
    )


def _only_formats(markdown: str, parser: MarkdownIt) -> bool:
    if re.match(r"\s\s|\t", markdown):  # It would become part of a list that the text before it ends in.
        return False
    definitions: dict[str, Any] = {}
    for block in parser.parse(markdown, definitions):
        for token in (block, *(block.children or ())):
            if token.type in ("html_block", "html_inline", "image") or token.tag in ("h1", "h2"):
                return False
            if token.level + 1 >= parser.options["maxNesting"]:  # The parser reads no deeper.
                return False
            if token.type == "link_open" and not re.match(r"https?:|mailto:|[^:]*$", str(token.attrs["href"])):
                return False
    return not definitions.get("references")  # One would make links and images in other replies.


@cache
def _parser(*extensions: str) -> MarkdownIt:
    from markdown_it import MarkdownIt

    class Trusting(MarkdownIt):
        def validateLink(self, url: str) -> bool:  # As in readers that follow any link.
            return True

    return Trusting().enable(list(extensions))


def _left_open(text: str) -> Token | None:
    """The block that a heading after the text would become part of."""
    from markdown_it import MarkdownIt

    last = MarkdownIt().disable("inline").parse(f"{text}\n\n# Next")[-1]
    return last if last.type in ("fence", "html_block") else None


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
