"""Patterns that find markers at the speed of a regular expression, in text that may end anywhere."""

import re
from collections.abc import Iterable
from functools import lru_cache

# Enough to tell a marker from an HTML tag. Whoever stops at a match compares the whole marker.
_COMPARED_CHARS = 8


@lru_cache(maxsize=128)
def start_of_any(markers: tuple[str, ...]) -> re.Pattern[str]:
    """Matches wherever one of the markers may begin."""
    return re.compile("|".join(branches(markers)))


def branches(markers: Iterable[str], after_first: str = "") -> list[str]:
    """A pattern for each first character. Markers that start alike share one, so a mismatch is found once."""
    endings: dict[str, list[str]] = {}
    for marker in markers:
        endings.setdefault(marker[0], []).append(marker[1:_COMPARED_CHARS])
    return [re.escape(first) + after_first + _rest_of(rests) for first, rests in endings.items()]


def _rest_of(endings: list[str]) -> str:
    if "" in endings:
        return ""
    return "(?:" + "|".join([*branches(endings), r"\Z"]) + ")"
