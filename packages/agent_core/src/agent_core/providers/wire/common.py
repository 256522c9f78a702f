"""Helpers that several wire formats share: for naming settings, picking native parts, and reading what was billed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, TypedDict

from ..._internal.jsonio import JSONObject, parse_json
from ...context.messages import Bill, Usage
from ...context.parts import Native, Part
from ..profiles.profile import Profile

_STANDARD_TERMS = ("", "default", "standard", "auto", "on_demand", "global", "not_available", "unspecified")


class Billed(TypedDict, total=False):
    """The fields of a ``Message`` that say what it cost."""

    usage: Usage
    bills: tuple[Bill, ...]
    cost: Decimal | None


def terms(**reported: Any) -> dict[str, str]:
    """Those that are not the standard ones, in lower case."""
    words = {name: value.lower() for name, value in reported.items() if isinstance(value, str)}
    return {name: word for name, word in words.items() if word not in _STANDARD_TERMS}


def renamed(settings: Mapping[str, Any], **wire_names: str) -> JSONObject:
    return {wire: settings[name] for name, wire in wire_names.items() if settings.get(name) is not None}


def without(data: JSONObject, *keys: str) -> JSONObject:
    return {key: value for key, value in data.items() if key not in keys}


def natives(parts: Iterable[Part], place: str) -> list[JSONObject]:
    return [part.data for part in parts if isinstance(part, Native) and part.place == place]


def parsed_if_json(text: str) -> Any:
    """Broken JSON stays text, for the block's reader to judge."""
    try:
        return parse_json(text)
    except ValueError:
        return text


def wants_summary(profile: Profile) -> bool:
    """Whether to ask for a summary of the reasoning, without which there is no text of it."""
    return profile.summarises_reasoning and profile.takes("reasoning_summary")


def reported_cost(usage: JSONObject | None) -> Decimal | None:
    """The dollars that a router says it has charged, with the vendor's own bill if the user brought a key."""
    if not usage or "cost" not in usage:
        return None
    amounts = [usage["cost"]]
    if usage.get("is_byok"):
        amounts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    if all(type(amount) in (int, float) and 0 <= amount < float("inf") for amount in amounts):
        return sum((Decimal(str(amount)) for amount in amounts), Decimal(0))
    return None
