"""The tool with which the model finds tools that are too many to describe.

What a conversation has found is in its state, in a stable order, so that the provider's cache of the prompt holds.
"""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from attrs import evolve

from agent_core.extend.plumbing import cached_property

from ..tools.groups import ToolGroup
from ..tools.tool import Tool, ToolContext, tool
from ..tools.toolset import wire_name

_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+")

LOADED = "tools.loaded"
"""The state key of the names that this conversation has found."""

_RESULTS = 5
_MAX_LOADED = 40
_NAMED_GROUPS = 30
_NAME_WEIGHT = 3


class Search:
    def __init__(self, groups: Sequence[ToolGroup], tools: Sequence[Tool]) -> None:
        self.tools = {found.name: found for found in tools}
        topics = "; ".join(f"{g.label} {g.description[:80]}".strip() for g in groups[:_NAMED_GROUPS])
        description = f"Find more tools by keywords. Those found can then be called. There are tools for: {topics}"
        made = tool(self.search_tools, description=description, idempotent=True, read_only=True)
        self.tool = evolve(made, loop_role="search")

    async def search_tools(self, query: str, context: ToolContext) -> str:
        names = self._ranked(query)
        loaded = context.run.context.state.get(LOADED, [])
        # Tools already loaded keep their places, so that the provider's cache of the prompt holds.
        spare = [name for name in loaded if name not in names]
        dropped = spare[: max(len(spare) + len(names) - _MAX_LOADED, 0)]
        context.run.set_state({LOADED: [name for name in dict.fromkeys([*loaded, *names]) if name not in dropped]})
        lines = [f"{wire_name(name)}: {' '.join(self.tools[name].description.split())[:150]}" for name in names]
        if not names:
            return "No tool fits. Try other words."
        return "\n".join(["You can now call:", *lines])

    def _ranked(self, query: str) -> list[str]:
        """A rare word counts for more than a common one, and a word of the name for more than one of the rest."""
        scores: defaultdict[str, float] = defaultdict(float)
        for word in dict.fromkeys(_words(query)):
            weights = self._index.get(word, {})
            for name, weight in weights.items():
                scores[name] += weight * math.log(1 + len(self.tools) / len(weights))
        scores |= {name: math.inf for name in re.split(r"[\s,]+", query) if name in self.tools}
        return heapq.nlargest(_RESULTS, scores, scores.__getitem__)

    @cached_property
    def _index(self) -> dict[str, dict[str, float]]:
        index: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for name, found in self.tools.items():
            parameters = " ".join(found.parameters.get("properties") or ())
            counts = Counter(_words(name) * _NAME_WEIGHT + _words(f"{found.description} {parameters}"))
            for word, count in counts.items():
                index[word][name] = count / (count + 1.2 + counts.total() / 100)  # As in BM25: repeats soon add little.
        return index


def _words(text: str) -> list[str]:
    """Split at camelCase and snake_case too, and cut so that "queries" finds "query" and "listing" finds "list"."""
    return [re.sub(r"(?<=...)(ies|ing|ed|es|[esy])$", "", word.lower()) for word in _WORD.findall(text)]
