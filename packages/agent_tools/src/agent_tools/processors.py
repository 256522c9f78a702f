"""Result processors. Each takes a result's JSON data and returns less of it, saying what it left out."""

from __future__ import annotations

import random
from itertools import islice
from typing import Any, Literal

from agent_core import ConfigurationError

from .records.parts import as_text
from .tools.tool import Processor

__all__ = ["sample", "summarise", "truncate"]


def truncate(chars: int, *, keep: Literal["start", "end", "both"] = "start") -> Processor:
    """A processor that keeps at most ``chars`` characters of the result's text."""
    if chars < 1 or keep not in ("start", "end", "both"):
        raise ConfigurationError('truncate needs a positive size, and keep="start", "end" or "both".')
    head = {"start": chars, "end": 0, "both": chars // 2}[keep]

    def process(value: Any) -> Any:
        text = as_text(value)
        if len(text) <= chars:
            return value
        return f"{text[:head]}[{len(text) - chars:,} characters left out]{text[len(text) - chars + head :]}"

    return process


def sample(count: int, how: Literal["first", "random", "spread"] = "first", *, seed: int = 0) -> Processor:
    """A processor that keeps ``count`` items of each longer list, or lines of a text, in their order.

    The items that it keeps stay whole, with any lists in them.
    """
    if count < 1 or how not in ("first", "random", "spread"):
        raise ConfigurationError('sample needs a positive count, and "first", "random" or "spread".')

    def pick(items: list[Any]) -> list[Any]:
        total = len(items)
        if total <= count:
            return items
        if how == "random":
            indexes = sorted(random.Random(seed).sample(range(total), count))
        else:
            step = (total - 1) / max(count - 1, 1) if how == "spread" else 1
            indexes = [round(position * step) for position in range(count)]
        return [*(items[index] for index in indexes), f"[{count} of {total:,} shown]"]

    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: within(item) for key, item in value.items()}
        return pick(value) if isinstance(value, list) else value

    return lambda value: "\n".join(pick(value.split("\n"))) if isinstance(value, str) else within(value)


def summarise(*, depth: int = 3, items: int = 3, keys: int = 30, chars: int = 200) -> Processor:
    """A processor that keeps only the result's structure: its keys, the sizes of its lists, and a few examples."""

    def outline(value: Any, room: int) -> Any:
        if isinstance(value, str):
            if len(value) <= chars:
                return value
            return f"{value[:chars]}[of {len(value):,} characters]"
        if not isinstance(value, list | dict) or not value:
            return value
        if not room:
            if isinstance(value, list):
                return f"[a list of {len(value):,}]"
            return f"[an object of {len(value):,} keys]"
        if isinstance(value, list):
            more = [f"[{items} of {len(value):,} shown]"] if len(value) > items else []
            return [outline(item, room - 1) for item in value[:items]] + more
        shown = {key: outline(item, room - 1) for key, item in islice(value.items(), keys)}
        return shown | ({"...": f"[{keys} of {len(value):,} keys shown]"} if len(value) > keys else {})

    return lambda value: outline(value, depth)
