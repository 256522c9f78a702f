"""The provider protocol and registry."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeAlias, runtime_checkable

from attrs import evolve

from ..errors import ConfigurationError
from ..events import Events
from ..jsonio import JSONObject
from ..messages import Message
from ..parts import Media, Native, Part, Reasoning, Text, kind_of
from ..request import Request
from ..runtime import missing_runtime
from .endpoints import ENDPOINTS, Endpoint

if TYPE_CHECKING:
    from ..model import Model


@runtime_checkable
class Provider(Protocol):
    """One model at one place. Subclass it to get the defaults. Retries, hooks and tracing are not its job."""

    name: str
    model: str
    format: str | None = None
    """The wire format whose native parts it takes and gives. With None it gets only text and media; with
    "neutral" it gets an extension's own parts as they are."""

    def generate(self, request: Request) -> Events:
        """Makes one attempt. Yields any deltas and then ``ModelFinished``, or raises ``ProviderError``."""

    async def describe(self) -> JSONObject:
        """What the backend reports about itself, such as its chat template."""
        return {}


ProviderFactory: TypeAlias = Callable[[str, "Model"], Provider]

_registry: dict[str, ProviderFactory | Endpoint] = dict(ENDPOINTS)


def register_provider(name: str, source: ProviderFactory | Endpoint) -> None:
    """Makes ``name:MODEL`` work. A factory gets the model's name and the ``Model``, which holds the options."""
    _registry[name.lower()] = source


def make_provider(name: str, options: Model) -> Provider:
    prefix, _, model = name.strip().partition(":")
    prefix = prefix.lower()
    source = _registry.get(prefix)
    if source is None and prefix == "local":
        from .local import LocalProvider

        return LocalProvider(model)
    if source is None or not model:
        known = ", ".join(sorted([*_registry, "local"]))
        raise ConfigurationError(f"Write the model as provider:name, not {name!r}. The providers are {known}.")
    if not isinstance(source, Endpoint):
        return source(model, options)
    from .http import HTTPProvider

    return HTTPProvider(prefix, model, source, options)


def wrote(provider: Provider, message: Message) -> bool:
    """Whether the provider can read the message's reasoning, signatures and native parts."""
    if message.provider != provider.name or not message.model:
        return False
    # These vendors' signatures hold across their models. Elsewhere another model may be another vendor.
    families = ("claude-", "gemini-") if provider.format in ("anthropic", "gemini") else ()
    same_family = any(message.model.startswith(f) and provider.model.startswith(f) for f in families)
    return message.model == provider.model or same_family


def readable_by(provider: Provider, message: Message) -> Message:
    """The message without what only another provider can read. An extension calls this before it lowers."""
    if message.provider is None or wrote(provider, message):
        return message
    parts = [p for p in message.parts if not isinstance(p, Reasoning | Native)]
    return Message(message.role, tuple(evolve(p, replay=None) if p.replay else p for p in parts))


def sendable_parts(provider: Provider, message: Message) -> list[Part]:
    """What a provider sends of a message: no foreign parts, no blank text, and text files as text."""
    parts: list[Part] = []
    for part in readable_by(provider, message).parts:
        if not isinstance(part, Text | Reasoning | Media | Native):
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
