"""One request to a model, in no provider's format."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

from attrs import field, frozen

from .errors import ConfigurationError
from .events import Events
from .jsonio import JSONObject, merge
from .messages import Message

if TYPE_CHECKING:
    from .providers.base import Provider


class Settings(TypedDict, total=False):
    """How the model writes. A provider that lacks a setting ignores it."""

    temperature: float
    top_p: float
    max_tokens: int
    stop: Sequence[str]
    seed: int
    reasoning: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | int
    """An effort, or a budget in tokens for the Anthropic and Gemini models that take one."""
    cache: bool
    """False leaves out the prompt caching marks."""
    extra_body: Mapping[str, Any]
    """Merged into the request body. None removes a field."""


def check_settings(settings: Settings | None) -> Settings:
    if unknown := set(settings or ()) - set(Settings.__annotations__):
        raise ConfigurationError(
            f"Unknown setting {', '.join(sorted(unknown))}. Use {', '.join(Settings.__annotations__)}; "
            "a provider's own fields go in extra_body."
        )
    return Settings(**settings or {})


def merge_settings(base: Settings, changes: Settings) -> Settings:
    merged = base | changes
    if "extra_body" in base and "extra_body" in changes:
        removed = {key: None for key, value in changes["extra_body"].items() if value is None}
        merged["extra_body"] = merge(dict(base["extra_body"]), changes["extra_body"]) | removed
    return merged


class RequestExtension(Protocol):
    """Lets a runtime put its own parts in a request. Subclass it to get the defaults."""

    async def prepare(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Once for each model call, after compaction: the messages to send."""
        return messages

    def apply(self, request: Request, provider: Provider) -> Events:
        """Lowers its parts to native ones, calls ``provider.generate``, and lifts the events that come back.

        It is called afresh for each attempt and each fallback, so nothing else ever sees a provider's own form.
        """

    def accept(self, reply: Message) -> Message:
        """Once for each model call, after the hooks: the reply to store."""
        return reply


@frozen
class Request:
    messages: Sequence[Message]
    instructions: str = ""
    settings: Settings = field(factory=Settings)
    output_schema: JSONObject | None = None
    """For the provider's JSON Schema mode. The instructions state it too, so a provider may ignore it."""
    stream: bool = False
    extra_body: Mapping[str, Any] = field(factory=dict)
    extension: RequestExtension | None = None
    on_body: Callable[[bytes], None] | None = None
    """A provider calls it with the exact body, just before sending."""
