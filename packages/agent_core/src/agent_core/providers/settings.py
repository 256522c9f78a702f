"""``Settings``: how a model writes, under the same names for every provider.

A run's settings replace the agent's, and those the model's, name by name. Only the dicts of ``extra_body`` are merged.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from ..errors import OptionTypeError


class Settings(TypedDict, total=False):
    """How the model writes. A provider that lacks a setting ignores it, except that ``stop`` always holds.

    Anthropic's API needs ``max_tokens``, which includes thinking. It defaults to the model's limit if that is known, or
    else to 32,000 for Claude and 8,192 for others.
    """

    temperature: float
    top_p: float
    max_tokens: int
    stop: Sequence[str]
    seed: int
    reasoning: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | int
    """An effort, or a budget in tokens for the Anthropic and Gemini models that take one."""
    cache: bool | Literal["1h"]
    """False leaves out the prompt caching marks, and "1h" asks for a cache that lasts an hour, not five minutes."""
    extra_body: Mapping[str, Any]
    """Merged into the request body. None removes a field."""


_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "stop": ("a list of str", lambda stop: isinstance(stop, Sequence) and all(isinstance(word, str) for word in stop)),
    "reasoning": ('an effort such as "low", or a number of tokens', lambda value: isinstance(value, str | int)),
    "cache": ('True, False or "1h"', lambda value: value in (True, False, "1h")),
    "extra_body": ("a dict", lambda value: isinstance(value, Mapping)),
}


def check_settings(settings: Settings | None) -> Settings:
    if settings and not isinstance(settings, Mapping):
        raise OptionTypeError(f'settings must be a dict, such as {{"temperature": 0}}, not {settings!r}.')
    if unknown := set(settings or ()) - set(Settings.__annotations__):
        raise OptionTypeError(
            f"Unknown setting {', '.join(sorted(map(str, unknown)))}. Use {', '.join(Settings.__annotations__)}; "
            "a provider's own fields go in extra_body."
        )
    for name, value in (settings or {}).items():
        _check_value(name, value)
    return Settings(**settings or {})


def _check_value(name: str, value: Any) -> None:
    wanted, fits = _KINDS.get(name, ("a number", _is_number))
    if value is not None and not fits(value):
        shown = f"this {type(value).__name__}" if name == "extra_body" else repr(value)  # That one may hold a key.
        raise OptionTypeError(f"The setting {name} must be {wanted}, not {shown}.")


def _is_number(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def merge_settings(base: Settings, changes: Settings) -> Settings:
    merged = base | changes
    if (old := base.get("extra_body")) is not None and (new := changes.get("extra_body")) is not None:
        # A None at the top stays, since the body may have that field too.
        merged["extra_body"] = _overlaid(old, new) | {key: None for key, value in new.items() if value is None}
    return merged


def _overlaid(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A list replaces the one before it: joined to that, a list of what is allowed could never be narrowed."""
    merged = dict(base)
    for key, value in changes.items():
        if value is None and base.get(key) is not None:
            del merged[key]
        elif isinstance(value, Mapping) and isinstance(base.get(key), Mapping):
            merged[key] = _overlaid(base[key], value)
        else:
            merged[key] = value
    return merged
