"""Levels of reasoning effort, and the nearest one that a model takes."""

from __future__ import annotations

from ..settings import Settings
from .profile import Profile

BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 32_768}
"""The tokens that stand for each level."""
LEVELS = ("none", *BUDGETS)


def nearest_reasoning(wanted: str | int, profile: Profile) -> str | int | None:
    """The level or budget to send. None if the model can be told nothing about reasoning."""
    if isinstance(wanted, int) and wanted and profile.takes("reasoning_budget"):
        return wanted
    level = as_level(wanted)
    if level == "none" and profile.takes("effort:none"):
        return wanted
    levels = [other for other in BUDGETS if profile.takes("effort") and profile.takes(f"effort:{other}")]
    if level not in LEVELS and profile.takes("effort") and profile.takes(f"effort:{level}"):
        return level  # One that is newer than this table.
    position = LEVELS.index(level) if level in LEVELS else len(LEVELS)
    if levels:
        middle = LEVELS.index("medium")
        return min(levels, key=lambda other: (abs(LEVELS.index(other) - position), abs(LEVELS.index(other) - middle)))
    if profile.takes("reasoning_budget"):
        return BUDGETS.get(level, BUDGETS["minimal" if level == "none" else "xhigh"])
    return None


def as_level(wanted: str | int) -> str:
    """A budget in tokens becomes the nearest level."""
    if isinstance(wanted, str):
        return wanted
    if wanted <= 0:
        return "none" if wanted == 0 else "medium"  # To Gemini, -1 means that the model decides.
    return min(BUDGETS, key=lambda level: abs(BUDGETS[level] - wanted))


def is_reasoning(settings: Settings, profile: Profile) -> bool:
    wanted = settings.get("reasoning")
    if wanted is None:
        return profile.reasons_by_default
    return wanted not in ("none", 0)
