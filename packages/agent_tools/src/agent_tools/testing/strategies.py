"""Hypothesis strategies. Their replies are for ``agent_core.testing.ScriptedModel``."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

from agent_core import ConfigurationError, Message, Part, Reasoning, Text, Usage
from agent_core.extend import JSONObject

from ..records.parts import ToolCall
from ..tools.toolbox import Toolbox, known_tools

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_IDS = ["", "call_1", "call_1", "fn.tide:0", "z" * 90]


def _strategies() -> ModuleType:
    try:
        from hypothesis import strategies
    except ImportError as error:
        raise ConfigurationError("The strategies need Hypothesis. Install it with: pip install hypothesis") from error
    return strategies


def arguments(schema: JSONObject) -> SearchStrategy[Any]:
    """Values that fit a schema: its types, choices, bounds, patterns and formats.

    It does not see a validator, or a rule such as ``max_digits``.
    """
    _strategies()
    from .schema_values import fitting

    return fitting(schema)


def tool_calls(tools: Any) -> SearchStrategy[ToolCall]:
    """Calls to an agent's ``tools``: mostly good, and some with a bad id, an unknown name or wrong arguments."""
    st, known = _strategies(), known_tools(Toolbox.of(tools))
    ids = st.sampled_from(_IDS)
    good = st.one_of([st.builds(ToolCall, ids, st.just(tool.name), arguments(tool.parameters)) for tool in known])
    names = st.sampled_from([*(tool.name for tool in known), "no.such tool"])
    bad = st.builds(ToolCall, ids, names, st.sampled_from([{}, {"unexpected": [None]}]))
    strategy: SearchStrategy[ToolCall] = st.integers(0, 4).flatmap(lambda roll: bad if roll == 4 else good)
    return strategy


def replies(tools: Any) -> SearchStrategy[Message]:
    """Replies with any mix of reasoning, text and calls. Some are blank, cut off or filtered."""
    st = _strategies()

    def build(thought: str, text: str, calls: list[Part], finish: Any, usage: Usage) -> Message:
        parts = [*([Reasoning(thought)] if thought else []), *([Text(text)] if text else []), *calls]
        return Message("assistant", parts, finish_reason=finish, usage=usage)

    strategy: SearchStrategy[Message] = st.builds(
        build,
        st.sampled_from(["", "Let me think."]),
        st.sampled_from(["", "Done.", " \n"]) | st.text(max_size=20),
        st.sampled_from([3, 1, 0, 2, 4]).flatmap(lambda n: st.lists(tool_calls(tools), min_size=n, max_size=n)),
        st.sampled_from(["stop"] * 8 + ["length", "filter"]),
        st.builds(Usage, st.integers(1, 999), st.integers(1, 99)),
    )
    return strategy


def awkward_values() -> SearchStrategy[Any]:
    """What tools return and JSON cannot hold: dates, decimals, bytes, sets, NaN, lone surrogates, odd keys."""
    st = _strategies()
    leaves = st.one_of(
        st.sampled_from([None, "", " ", "\ud800", "\x00", "long " * 200, Usage(1, 2)]),
        st.text(max_size=10),
        st.floats(),
        st.datetimes(),
        st.decimals(),
        st.binary(max_size=10),
        st.frozensets(st.integers(), max_size=3),
    )
    keys = st.integers() | st.dates() | st.text(max_size=3)
    strategy: SearchStrategy[Any] = leaves | st.lists(leaves, max_size=3) | st.dictionaries(keys, leaves, max_size=3)
    return strategy
