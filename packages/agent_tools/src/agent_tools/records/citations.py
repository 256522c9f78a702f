"""What a reply cites: the pages that a provider's own search names, and passages of the documents.

A reply cites a passage by writing its id, as in ``[rules.docx#3]``. That counts only if a call had shown the passage
before the reply. What is given of it comes from that call's ``details``, and never from the reply.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from attrs import frozen

from agent_core import Message, Result, Text
from agent_core.extend import JSONObject, Native
from agent_core.extend.plumbing import explains_arguments

from ..tools.hosted import NOTES
from .parts import ToolResult, results_in

_ID_IN_BRACKETS = re.compile(r"\[(?:\w+: )?([^\[\]#\n]{1,300}\.\w{1,9}#\d{1,9})\]")


@frozen
class Citation:
    """A page or a passage that a reply cites."""

    url: str
    """A page's address, or a passage's id."""
    title: str = ""
    path: str = ""
    """Only a passage has a ``path``, a ``place`` and a ``text``."""
    place: str = ""
    text: str = ""


def passages_in(details: JSONObject | None) -> dict[str, Citation]:
    """Those of a call's ``details``, which any tool may set to anything, by their ids."""
    found, passages = {}, (details or {}).get("passages")
    for id, passage in passages.items() if isinstance(passages, dict) else ():
        match passage:
            case {"path": str(path), "place": str(place), "text": str(text)}:
                found[id] = Citation(id, f"{path}, {place}" if place else path, path, place, text)
    return found


class Retrieved:
    """The passages that a conversation has been shown so far."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._passages: dict[str, Citation] = {}
        self.see(messages)

    def see(self, messages: Iterable[Message]) -> None:
        for result in chain.from_iterable(map(results_in, messages)):
            self._see_result(result)

    def _see_result(self, result: ToolResult) -> None:
        self.add(result.details)
        for _, inner in result.inner_calls():
            self._see_result(inner)

    def add(self, details: JSONObject | None) -> None:
        self._passages |= passages_in(details)

    def cited_by(self, reply: Message) -> list[Citation]:
        found: dict[str, Citation] = {}
        for note in _notes(reply):
            if isinstance(url := note.get("url") or note.get("uri"), str):
                found.setdefault(url, Citation(url, note.get("title") or ""))
        text = reply.text if self._passages and reply.role == "assistant" else ""
        # With or without brackets, but not as the end of a longer path or the start of a longer number.
        # They are sought together, so that "Copy of a.md#1" is not also found as "a.md#1".
        ids = "|".join(re.escape(id) for id in self._passages if id and id in text)
        written = re.findall(rf"(?<![\w/.-])(?:{ids})(?!\d)", text, re.ASCII) if ids else []
        return [*found.values(), *(self._passages[id] for id in dict.fromkeys(written))]

    def invented_by(self, reply: Message) -> list[str]:
        """What the reply writes like a passage's id, although no such passage was shown."""
        return [id for id in dict.fromkeys(_ID_IN_BRACKETS.findall(reply.text)) if id not in self._passages]


@explains_arguments
def citations(source: Result[Any] | Message) -> list[Citation]:
    """What the replies since a result's last user message cite: each once, in order. A lone reply gives only pages."""
    messages = [source] if isinstance(source, Message) else list(source.context.messages)
    start = max((position for position, message in enumerate(messages) if message.role == "user"), default=0)
    retrieved, found = Retrieved(messages[:start]), dict[str, Citation]()
    for message in messages[start:]:
        retrieved.see([message])
        for cited in retrieved.cited_by(message):
            found.setdefault(cited.url, cited)
    return list(found.values())


def _notes(message: Message) -> Iterator[JSONObject]:
    """Core keeps them as each provider wrote them, because they must be sent back that way."""
    for part in message.parts:
        if isinstance(part, Text) and part.replay:
            yield from (note for key in NOTES for note in part.replay.get(key) or ())
        elif isinstance(part, Native) and part.place == "field":
            yield from (note.get("url_citation") or {} for note in part.data.get("annotations") or ())
            chunks = (part.data.get("groundingMetadata") or {}).get("groundingChunks") or ()
            yield from (chunk.get("web") or {} for chunk in chunks)
