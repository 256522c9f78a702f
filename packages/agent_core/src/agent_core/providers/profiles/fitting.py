"""Fits a request to a model's profile, changing as little as it can."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, cast

from ..._internal.copying import evolve
from ..protocol import Request
from ..replay import without_replay
from ..settings import Settings
from .effort import is_reasoning, nearest_reasoning
from .omissions import without_omitted
from .profile import Profile
from .refusal import schema_feature

OPTIONAL_SETTINGS = ("top_p", "temperature", "seed", "stop")


def fit(request: Request, profile: Profile, omitted: Collection[int], on_body: Callable[[bytes], None]) -> Request:
    """The request that the provider gets, with the profile that holds for it."""
    settings = _fit_reasoning(request.settings, profile)
    if is_reasoning(settings, profile):
        profile = profile.while_reasoning
    messages, schema = request.messages, request.output_schema
    if omitted:
        messages = without_omitted(messages, omitted)
    if profile.refuses:
        if not profile.takes("replay"):
            messages = [without_replay(message) for message in messages]
        if schema and not (profile.takes("output_schema") and profile.takes(schema_feature(schema))):
            schema = None
    return evolve(
        request,
        messages=messages,
        settings=_fit_settings(settings, profile),
        output_schema=schema,
        profile=profile,
        on_body=on_body,
    )


def _fit_reasoning(settings: Settings, profile: Profile) -> Settings:
    wanted = settings.get("reasoning")
    if wanted is None or not profile.refuses:
        return settings
    fitted = {**settings, "reasoning": nearest_reasoning(wanted, profile)}
    return cast(Settings, {name: value for name, value in fitted.items() if value is not None})


def _fit_settings(settings: Settings, profile: Profile) -> Settings:
    if not settings and profile.takes("cache"):
        return settings
    fitted: dict[str, Any] = {
        name: value for name, value in settings.items() if name not in OPTIONAL_SETTINGS or profile.takes(name)
    }
    for name, limit in (("max_tokens", profile.max_tokens), ("temperature", profile.max_temperature)):
        if limit is not None and fitted.get(name) is not None:
            fitted[name] = min(fitted[name], limit)
    if fitted.get("temperature") is not None and not profile.takes("top_p_with_temperature"):
        fitted.pop("top_p", None)
    if not profile.takes("cache"):
        fitted["cache"] = False
    return cast(Settings, fitted)
