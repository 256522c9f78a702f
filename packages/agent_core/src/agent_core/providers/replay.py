"""What a provider is sent of a message that it, or another, wrote."""

from __future__ import annotations

from attrs import evolve

from .._internal.extras import missing_runtime
from ..context.memo import Memo
from ..context.messages import Message
from ..context.parts import Media, Native, Part, Reasoning, Text, kind_of
from .profiles.profile import Profile
from .protocol import Provider, Request

_SHARED_SIGNATURES = {("anthropic", "claude"), ("gemini", "gemini")}
_WITHOUT_REPLAY = Memo[Message]("core.without_replay")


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
