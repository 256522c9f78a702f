"""The difference between two states, which is all that a step writes of them."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress
from operator import is_not
from typing import Any


def state_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """What ``with_state`` needs to make the one into the other."""
    if before is after:
        return {}
    old, new = list(before), list(after)
    if old == new[: len(old)]:
        # Each inner call adds keys, and leaves thousands as they were. This passes over those without looking them up.
        names = [*compress(old, map(is_not, before.values(), after.values())), *new[len(old) :]]
    else:
        names = list({**before, **after})
    return {name: after.get(name) for name in names if before.get(name) != after.get(name)}
