"""Tools that the provider runs on its own side, such as its web search.

Their calls and results come inside a reply, as the provider's own parts, so the loop never runs one.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Literal, Unpack

from agent_core import ConfigurationError, Message, Text
from agent_core.extend import JSONObject, Native

from .groups import GroupOptions, ToolGroup

_DESCRIPTIONS = {
    "web_search": "The provider searches the web.",
    "web_fetch": "The provider reads web pages.",
    "code_execution": "The provider runs code in its own sandbox.",
}
NOTES = ("citations", "annotations")
_LOCATION = ("city", "region", "country", "timezone")
# In the types and field names under which providers report the work of their own tools.
_TRACES = re.compile(
    r"search|fetch|tool|mcp|_call$|execut|grounding|urlContext|^annotations$|^citations$", re.IGNORECASE
)


class Hosted(ToolGroup):
    """A group, so that it is switched and permitted like any other. The adapters translate it."""

    source = "provider"
    search: JSONObject
    """The options of a web search that were given."""


def hosted(
    name: Literal["web_search", "web_fetch", "code_execution"],
    *,
    context_size: Literal["low", "medium", "high"] | None = None,
    allowed_domains: Sequence[str] = (),
    location: Mapping[str, str] | None = None,
    **options: Unpack[GroupOptions],
) -> ToolGroup:
    """A provider's own tool. The options are for web search; ``location`` has a city, region, country or timezone."""
    if name not in _DESCRIPTIONS:
        raise ConfigurationError(f"There is no hosted tool {name!r}. Use one of: {', '.join(_DESCRIPTIONS)}.")
    if context_size not in (None, "low", "medium", "high"):
        raise ConfigurationError(f'context_size must be "low", "medium" or "high", not {context_size!r}.')
    if set(location or ()) - set(_LOCATION):
        raise ConfigurationError(f"location takes only {', '.join(_LOCATION)}.")
    domains = [allowed_domains] if isinstance(allowed_domains, str) else list(allowed_domains)
    given = {"context_size": context_size, "allowed_domains": domains, "location": dict(location or {})}
    label = name.replace("_", " ").capitalize()
    group = Hosted(name, **GroupOptions(label=label, description=_DESCRIPTIONS[name], category="hosted") | options)
    group.search = {key: value for key, value in given.items() if value}
    if group.search and name != "web_search":
        raise ConfigurationError(f"{', '.join(group.search)} can be given only for web_search.")
    return group


def used_hosted_tool(reply: Message) -> bool:
    """Whether the reply shows that the provider ran a tool for it."""
    for part in reply.parts:
        if isinstance(part, Native):
            if any(_TRACES.search(name) for name in (str(part.data.get("type")), *part.data)):
                return True
        elif isinstance(part, Text) and part.replay and any(part.replay.get(key) for key in NOTES):
            return True
    return False
