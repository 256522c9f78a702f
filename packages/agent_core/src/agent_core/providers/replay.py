"""What a provider is sent of a message that it, or another, wrote.

Reasoning, signatures and native parts go back only to the provider that can read them. Some models also refuse their
own reasoning once the instructions, an extension's definitions or an earlier message have changed. So each piece of
reasoning is stored with a checksum of what it followed, and such a model is sent it only after the same.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from zlib import crc32

from attrs import evolve

from .._internal.extras import missing_runtime
from .._internal.jsonio import json_bytes
from ..context.memo import Memo
from ..context.messages import Message
from ..context.parts import Media, Native, Part, Reasoning, Text, kind_of
from .profiles.profile import Profile
from .protocol import Provider, Request

_SHARED_SIGNATURES = {("anthropic", "claude"), ("gemini", "gemini")}
_WITHOUT_REPLAY = Memo[Message]("core.without_replay")
_WITHOUT_REASONING = Memo[Message]("core.without_reasoning")


def wrote(provider: Provider, message: Message) -> bool:
    """Whether the provider can read the message's reasoning, signatures and native parts."""
    if message.provider != provider.name or not message.model:
        return False
    if message.model == provider.model:
        return True
    # These vendors' signatures hold across their models. Elsewhere another model may be another vendor.
    family = Profile.of(provider.model).family
    return (provider.format, family) in _SHARED_SIGNATURES and Profile.of(message.model).family == family


def is_replayed(part: Part) -> bool:
    """Whether the part holds something that only the provider that wrote it can read."""
    return isinstance(part, Reasoning | Native) or bool(part.replay)


def without_replay(message: Message) -> Message:
    """A reply as its text and its other portable parts alone."""
    if message.role != "assistant" or not any(map(is_replayed, message.parts)):
        return message
    return _WITHOUT_REPLAY.get(message, lambda reply: evolve(reply, parts=_portable_parts(reply)))


def _portable_parts(message: Message) -> tuple[Part, ...]:
    parts = [part for part in message.parts if not isinstance(part, Reasoning | Native)]
    return tuple(evolve(part, replay=None) if part.replay else part for part in parts)


def readable_by(provider: Provider, message: Message) -> Message:
    """The message without what only another provider can read. An extension calls this before it lowers."""
    if message.provider is None or wrote(provider, message):
        return message
    return Message(message.role, _portable_parts(message))


def with_reasoning_field(provider: Provider, message: Message) -> Message:
    """For a server that wants reasoning with every reply, even another model's. Kimi takes an empty one for none."""

    def filled(reply: Message) -> Message | None:
        parts = sendable_parts(provider, reply)
        if not any(isinstance(part, Text) or (isinstance(part, Native) and not part.replay) for part in parts):
            return None  # A reply of reasoning alone is not sent at all.
        return Message("assistant", (Native("field", {"reasoning_content": " "}), *parts))

    if message.role != "assistant":
        return message
    memo = Memo[Message | None](f"core.with_reasoning_field {provider.name}:{provider.model}")
    return memo.get(message, filled) or message


def sendable_parts(provider: Provider, message: Message) -> list[Part]:
    """What a provider sends of a message: no foreign parts, no blank text, and text files as text."""
    parts: list[Part] = []
    for part in readable_by(provider, message).parts:
        if not isinstance(part, (Text, Reasoning, Media, Native)):
            raise missing_runtime(f"Sending a part of the kind {kind_of(part)!r}")
        if isinstance(part, Media) and part.is_text:
            parts.append(part.as_text())
        elif not isinstance(part, Text) or part.text.strip() or part.replay:
            parts.append(part)
    return parts


def plain_messages(provider: Provider, request: Request) -> list[Message]:
    """The history as alternating user and assistant messages of text and media, as chat templates need it."""
    messages: list[Message] = []
    for message in request.messages:
        parts = tuple(p for p in sendable_parts(provider, message) if isinstance(p, Text | Media))
        plain = Message("assistant" if message.role == "assistant" else "user", parts)
        if parts and messages and messages[-1].role == plain.role:
            messages[-1] = Message(plain.role, (*messages[-1].parts, Text("\n\n"), *parts))
        elif parts:
            messages.append(plain)
    return messages


def bound(reply: Message, request: Request, history: Sequence[bytes]) -> Message:
    """The reply, with its reasoning marked as following this request and its encoded history."""
    if not any(isinstance(part, Reasoning) and part.replay for part in reply.parts):
        return reply
    checksum = _checksum_of_preamble(request)
    for encoded in history:
        checksum = crc32(encoded, checksum)
    parts = [evolve(part, prefix=checksum) if isinstance(part, Reasoning) else part for part in reply.parts]
    return evolve(reply, parts=parts)


def without_stale(messages: Sequence[Message], request: Request, encode: Callable[[Message], bytes]) -> list[Message]:
    checksum = _checksum_of_preamble(request)
    kept = []
    for message in messages:
        prefix = next((part.prefix for part in message.parts if isinstance(part, Reasoning)), None)
        if prefix is not None and prefix != checksum:
            message = _WITHOUT_REASONING.get(message, _without_reasoning)
        checksum = crc32(encode(message), checksum)
        kept.append(message)
    return kept


def _without_reasoning(message: Message) -> Message:
    return evolve(message, parts=[part for part in message.parts if not _is_reasoning(part)])


def without_readable_reasoning(reply: Message) -> Message:
    """The reply with no word of its reasoning, in a form that its provider still takes."""
    parts: list[Part] = []
    for part in reply.parts:
        if isinstance(part, Reasoning) and part.replay and part.replay.get("type") == "reasoning":
            # The Responses API ties the later items to this one, and needs only its encrypted content.
            item = {key: value for key, value in part.replay.items() if key != "content"}
            parts.append(evolve(part, text="", replay=item | {"summary": []}))
        elif not _is_reasoning(part):
            parts.append(part)
    return evolve(reply, parts=parts)


def _is_reasoning(part: Part) -> bool:
    """A router puts the signatures in a field of its own."""
    return isinstance(part, Reasoning) or (isinstance(part, Native) and "reasoning_details" in part.data)


def _checksum_of_preamble(request: Request) -> int:
    checksum = crc32(json_bytes(request.instructions))
    for definitions in _lists_in(dict(request.extra_body)):
        checksum = crc32(json_bytes(definitions), checksum)
    return checksum


def _lists_in(value: Any) -> Iterator[list[Any]]:
    """An extension's definitions come as lists. Its other fields, such as a choice among them, bind nothing."""
    if isinstance(value, list):
        yield value
    elif isinstance(value, dict):
        for inner in value.values():
            yield from _lists_in(inner)
