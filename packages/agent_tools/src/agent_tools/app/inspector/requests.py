"""Recorded requests, in any wire format: how they read, and how two of them differ.

The marks that ask a provider to cache move at each step, so they count as no difference.
"""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher, unified_diff
from typing import Any, NamedTuple

from agent_core.extend.plumbing import json_text

_HISTORIES = ("messages", "input", "contents")
_CACHE_MARKS = {"cache_control", "cachePoint"}
_NAMES = {"system": "instructions", "systemInstruction": "instructions", "toolConfig": "tools"}
_MAX_TEXT_CHARS = 20_000


class Sent(NamedTuple):
    fields: dict[str, Any]
    messages: list[Any]

    @classmethod
    def of(cls, body: Any) -> Sent:
        given: dict[str, Any] = body if isinstance(body, dict) else {"body": body}
        fields = {_NAMES.get(name, name): value for name, value in given.items()}
        messages: list[Any] = next((fields.pop(name) for name in _HISTORIES if isinstance(fields.get(name), list)), [])
        if messages and role_of(messages[0]) in ("system", "developer"):
            fields["instructions"], *messages = messages
        return cls(fields, messages)

    @property
    def opening(self) -> str:
        return json_text(_plain(self.messages[:1]))


class Change(NamedTuple):
    title: str
    lines: list[str]
    """Each begins with "+", "-" or a space."""


def role_of(message: Any) -> str:
    return str(message.get("role") or message.get("type") or "") if isinstance(message, dict) else ""


def gist(value: Any) -> str:
    """Its values on one line, without those that only label the others."""
    if isinstance(value, dict):
        value = [item for name, item in value.items() if name not in ("role", "type") and not name.endswith("id")]
    return " ".join(map(gist, value)) if isinstance(value, list) else str(value)[:200]


def readable(value: Any, indent: str = "") -> Iterator[str]:
    """JSON data as lines, with text unescaped."""
    if isinstance(value, dict | list) and value:
        for name, item in value.items() if isinstance(value, dict) else ((None, item) for item in value):
            first, *rest = readable(item, f"{indent}  ")
            if name is None:
                yield from (f"{indent}- {first.lstrip()}", *rest)
            elif rest or (item and isinstance(item, dict | list)):
                yield from (f"{indent}{name}:", first, *rest)
            else:
                yield f"{indent}{name}: {first.lstrip()}"
        return
    text = value if isinstance(value, str) else json_text(value)
    yield from (indent + line for line in text[:_MAX_TEXT_CHARS].split("\n"))
    if len(text) > _MAX_TEXT_CHARS:
        yield f"{indent}[{len(text) - _MAX_TEXT_CHARS:,} more characters]"


def _plain(value: Any) -> Any:
    """Without cache marks, and so without the block that text must stand in to carry one."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items() if name not in _CACHE_MARKS}
    if not isinstance(value, list):
        return value
    items = [_plain(item) for item in value if not (isinstance(item, dict) and item and item.keys() <= _CACHE_MARKS)]
    match items:
        case [{"type": "text", "text": str(text)}]:
            return text
    return items


def _differ(old: Any, new: Any) -> bool:
    return bool(old != new and _plain(old) != _plain(new))


def _changed_fields(old: Sent, new: Sent) -> list[str]:
    names = [name for name in old.fields | new.fields if name not in ("stream", "stream_options", *_CACHE_MARKS)]
    return [name for name in names if _differ(old.fields.get(name), new.fields.get(name))]


def rewritten(old: Sent, new: Sent) -> str:
    """In words, what ``new`` has changed of ``old``, other than by adding messages. It is empty if nothing."""
    found = [f"the {name} changed" for name in _changed_fields(old, new)]
    first = next((n for n, pair in enumerate(zip(old.messages, new.messages, strict=False), 1) if _differ(*pair)), None)
    if len(new.messages) < len(old.messages):
        found.append(f"{len(old.messages)} messages became {len(new.messages)}")
    elif first:
        found.append(f"message {first} of {len(old.messages)} changed")
    return ", and ".join(found)


def changes(old: Sent, new: Sent) -> Iterator[Change]:
    for name in _changed_fields(old, new):
        yield Change(f"Changed: {name}", _diff([old.fields.get(name)], [new.fields.get(name)]))
    before, after = ([json_text(_plain(message)) for message in sent.messages] for sent in (old, new))
    for kind, start, end, new_start, new_end in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        gone, added = old.messages[start:end], new.messages[new_start:new_end]
        if kind == "replace" and len(gone) == len(added):
            yield Change(f"Changed: {_numbers(start, end)}", _diff(gone, added))
        elif kind != "equal":
            if added:
                yield Change(f"Added: {_numbers(new_start, new_end)}", _diff([], added))
            if gone:
                yield Change(f"Removed: {_numbers(start, end)}", _diff(gone, []))


def _numbers(start: int, end: int) -> str:
    return f"message {end}" if end == start + 1 else f"messages {start + 1} to {end}"


def _diff(old: list[Any], new: list[Any]) -> list[str]:
    before, after = (
        [line for item in side if item is not None for line in readable(_plain(item))] for side in (old, new)
    )
    lines = list(unified_diff(before, after, n=2, lineterm=""))[3:]
    return [" …" if line.startswith("@@") else line for line in lines]
