"""How a model writes, in no provider's words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from .._internal.jsonio import merge
from ..errors import ConfigurationError, OptionTypeError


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
    if settings and not isinstance(settings, Mapping):
        raise OptionTypeError(f'settings must be a dict, such as {{"temperature": 0}}, not {settings!r}.')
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
