"""``Settings``: how a model writes, under the same names for every provider.

A run's settings replace the agent's, and those the model's, name by name. Only ``extra_body`` is merged.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from .._internal.jsonio import merge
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
    if isinstance(value, float) and not math.isfinite(value):
        raise OptionTypeError(f"The setting {name} must be a finite number, not {value}.")
    if name == "cache" and value not in (True, False, None, "1h"):
        raise OptionTypeError(f'The setting cache must be True, False or "1h", not {value!r}.')
    if name == "extra_body" and value and not isinstance(value, Mapping):
        raise OptionTypeError(f"The setting extra_body must be a dict, not {type(value).__name__}.")


def merge_settings(base: Settings, changes: Settings) -> Settings:
    merged = base | changes
    if base.get("extra_body") is not None and changes.get("extra_body") is not None:
        removed = {key: None for key, value in changes["extra_body"].items() if value is None}
        merged["extra_body"] = merge(dict(base["extra_body"]), changes["extra_body"]) | removed
    return merged
