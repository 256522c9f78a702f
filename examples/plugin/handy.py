"""An example plugin. Install it with `pip install ./examples/plugin`, and see it with `agent-core tools`."""

import re
from collections import Counter
from datetime import date
from typing import Any

from agent_tools import ToolGroup


def days_between(start: date, end: date) -> int:
    """Count the days from one date to another."""
    return (end - start).days


def weekday(day: date) -> str:
    """Name the day of the week of a date."""
    return day.strftime("%A")


DATES = ToolGroup("dates", [days_between, weekday], label="Dates", description="Calendar sums.", category="time")


def common_words(arguments: dict[str, Any]) -> dict[str, int]:
    text = arguments["text"].lower() if arguments["case"] == "ignore" else arguments["text"]
    return dict(Counter(re.findall(r"\w+", text)).most_common(arguments["count"]))


# A definition as data, with its parameters in the flat form. It needs no import from agent_tools.
COMMON_WORDS = {
    "name": "common_words",
    "description": "Find the most common words of a text.",
    "parameters": {
        "text": {"type": "string", "required": True},
        "count": {"type": "integer", "default": 3},
        "case": {"type": "string", "enum": ["ignore", "keep"], "default": "ignore"},
    },
    "handler": common_words,
}
