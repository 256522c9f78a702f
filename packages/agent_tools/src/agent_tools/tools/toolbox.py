"""An agent's tools, with the options of the loop that runs them."""

from __future__ import annotations

import copy
import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from agent_core import Agent, ConfigurationError
from agent_core.extend.plumbing import explains_arguments

from .groups import ToolGroup
from .tool import Tool, Workflow, as_tools, marked_methods


@explains_arguments
class Toolbox:
    """An agent's tools, with the options of the loop that runs them.

    Args:
        tools: Functions, tools, groups, and objects whose methods are tools.
        calling: "native" uses the provider's tool API, "text" puts calls in the text, and "auto" chooses.
        on_error: When a tool fails, "continue" tells the model, and "halt" raises ``ToolCallError``.
        choice: "auto", "none", "required" or a tool's name. The last two hold until a turn's first call.
        max_parallel: The most calls that run at once.
        timeout: Seconds, for tools without their own.
        max_retries: How many replies in a row may hold only calls that cannot run.
        max_result_chars: How much of a result the model sees. It can read the rest page by page.
        show_exceptions: By default the model is told the text of an exception that the tool's own code raised, and
            only the type of a library's. True tells all, and False only that the tool failed. The text of a
            ``ToolError`` is always told. The choice holds in sub-agents too.
        guard: Once the result of an ``untrusted`` tool is in the conversation, a call that is not ``read_only``
            needs approval, unless you have switched its approval off. True holds those too, and False holds none.

    Example:
        >>> def stock(item: str) -> int:
        ...     "How many of an item are in the shop."
        ...     return 12
        >>> agent = Agent("anthropic:claude-sonnet-5-5", tools=Toolbox([stock], timeout=10, on_error="halt"))
    """

    def __init__(
        self,
        tools: Iterable[Any] = (),
        *,
        calling: Literal["auto", "native", "text"] = "auto",
        on_error: Literal["continue", "halt"] = "continue",
        choice: str = "auto",
        max_parallel: int = 16,
        timeout: float = 120.0,
        max_retries: int = 3,
        max_result_chars: int = 16_000,
        show_exceptions: bool | None = None,
        guard: bool | None = None,
    ) -> None:
        _one_of("calling", calling, "auto", "native", "text")
        _one_of("on_error", on_error, "continue", "halt")
        if min(max_parallel, timeout, max_result_chars) <= 0 or max_retries < 0:
            raise ConfigurationError(
                "max_parallel, timeout and max_result_chars must be positive; max_retries may be 0."
            )
        items = _flattened(tools)
        self.groups: tuple[ToolGroup, ...] = tuple(item for item in items if isinstance(item, ToolGroup))
        self.tools: tuple[Tool, ...] = tuple(as_tools([item for item in items if not isinstance(item, ToolGroup)]))
        self.calling = calling
        self.on_error = on_error
        self.choice = choice
        self.max_parallel = math.ceil(min(max_parallel, sys.maxsize))  # It may be written as 1e3, or as infinity.
        self.timeout = timeout
        self.max_retries = max_retries
        self.max_result_chars = math.ceil(min(max_result_chars, sys.maxsize))
        self.show_exceptions = None if show_exceptions is None else bool(show_exceptions)
        self.guard = None if guard is None else bool(guard)
        names = [tool.name for tool in known_tools(self)]
        _unique("tools", names)
        _unique("groups", [group.name for group in self.groups])
        if all(group.tools for group in self.groups):  # Otherwise some names are not known yet.
            _one_of("choice", choice, "auto", "none", "required", *names)

    @classmethod
    def of(cls, tools: Any) -> Toolbox:
        """The toolbox that an agent's ``tools`` stands for."""
        if isinstance(tools, Toolbox):
            return tools
        return cls(tools or ())


def known_tools(toolbox: Toolbox) -> list[Tool]:
    """Its own tools and those that its groups have listed so far, whether or not the groups are on."""
    return [*toolbox.tools, *(tool for group in toolbox.groups for tool in group.tools)]


def workflow_in(toolbox: Toolbox) -> Workflow | None:
    return next((each for each in toolbox.tools if isinstance(each, Workflow)), None)


def function_of(agent: Agent[Any]) -> Tool | None:
    """That of a workflow which takes an input."""
    entry = workflow_in(agent.tools) if isinstance(agent.tools, Toolbox) else None
    return entry.takes if entry and entry.takes.arguments.source else None


def extended(toolbox: Toolbox, tools: Sequence[Any]) -> Toolbox:
    """A toolbox with the same options and more tools."""
    if not tools:
        return toolbox
    joined = Toolbox([*toolbox.tools, *toolbox.groups, *tools])
    larger = copy.copy(toolbox)
    larger.tools, larger.groups = joined.tools, joined.groups
    return larger


def _flattened(item: Any) -> list[Any]:
    if isinstance(item, Toolbox):
        raise ConfigurationError(
            "A Toolbox holds all of an agent's tools: pass tools=Toolbox([...]), not a list of it."
        )
    if isinstance(item, Iterable) and not isinstance(item, str | bytes | dict) and not marked_methods(item):
        return [leaf for inner in item for leaf in _flattened(inner)]
    return [item]


def _one_of(option: str, value: str, *allowed: str) -> None:
    if value not in allowed:
        raise ConfigurationError(f"{option} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")


def _unique(what: str, names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ConfigurationError(f"Two {what} are named {repeated[0]!r}. Rename one.")
