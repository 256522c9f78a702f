"""``ToolGroup``: tools under one name, which each conversation switches on and off.

The switch is in the conversation's state, not in the group, so that one group serves many conversations.
"""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypedDict, TypeVar

from agent_core import ContextProtocol, Run
from agent_core.extend import run_sync
from agent_core.extend.plumbing import MaybeAwaitable, call_back, explains_arguments

from .tool import Tool, as_tools

logger = logging.getLogger("agent_tools")

ContextT = TypeVar("ContextT", bound=ContextProtocol)


class GroupOptions(TypedDict, total=False):
    """What a ready-made group, such as ``files()``, passes on to ``ToolGroup``."""

    label: str | None
    description: str
    category: str | None
    enabled: bool
    unavailable: str | None
    permitted: Callable[[Any], MaybeAwaitable[bool]] | None
    deferred: bool


@explains_arguments
class ToolGroup:
    """Tools under one name, which each conversation can switch on and off. Every tool source is one.

    For tools that change, subclass it and override ``list_tools``.

    Args:
        name: What ``set_group`` knows it by.
        tools: Functions, ``Tool`` objects, or objects with methods.
        label: Its name in lists and menus, which also show ``description`` and ``category``.
        enabled: Whether it is on in a new conversation.
        unavailable: The reason why it cannot be used at all.
        permitted: Takes a run's ``deps``, and says whether that user may use the group. It may be async.
        deferred: If true, its tools are described to the model only once it has searched for them.
    """

    source = ""
    """Where the tools come from, if not from the user's own code."""

    def __init__(
        self,
        name: str,
        tools: Iterable[Any] = (),
        *,
        label: str | None = None,
        description: str = "",
        category: str | None = None,
        enabled: bool = True,
        unavailable: str | None = None,
        permitted: Callable[[Any], MaybeAwaitable[bool]] | None = None,
        deferred: bool = False,
    ) -> None:
        self.name = name
        self.tools: Sequence[Tool] = tuple(as_tools(list(tools)))
        self.label = label or name
        self.description = description
        self.category = category
        self.enabled = enabled
        self.unavailable = unavailable
        self.permitted = permitted
        self.deferred = deferred

    async def list_tools(self) -> Sequence[Tool]:
        """The group's tools just now, as ``Tool`` objects: wrap a function with ``tool()``.

        It is asked before each model call while the group is on. Return the same object until the tools change.
        """
        return self.tools

    async def tools_for(self, deps: Any, *, needed: bool = False) -> Sequence[Tool]:
        """What a run with these ``deps`` is offered: by default, ``list_tools()``.

        A slow source may give up early, unless its tools are ``needed`` because one has been called.
        """
        return await self.list_tools()

    def instructions_for(self, deps: Any) -> str:
        """Text that is added to the agent's instructions while the group offers tools. By default there is none."""
        return ""

    async def _ask_instructions(self, run: Run) -> str:
        is_overridden = getattr(self.instructions_for, "__func__", None) is not ToolGroup.instructions_for
        return await call_back(self.instructions_for, run.deps) if is_overridden else ""

    async def aclose(self) -> None:
        """Releases what the group holds, such as a connection. It may be used again afterwards."""

    def close(self) -> None:
        """Releases what the group holds, such as processes and connections."""
        run_sync(self.aclose())

    def permits(self, deps: Any) -> MaybeAwaitable[bool]:
        """Whether a run with these ``deps`` may use the group. Await the answer if ``permitted`` is async."""
        return self.permitted is None or self.permitted(deps)

    async def is_permitted(self, deps: Any) -> bool:
        """``permits``, for code on an event loop."""
        rule = self.permitted if type(self).permits is ToolGroup.permits else self.permits
        return rule is None or await call_back(rule, deps)

    def is_on(self, context: ContextProtocol) -> bool:
        """The position of this conversation's switch."""
        return bool(context.state.get(_key(self.name), self.enabled))

    async def why_off(self, context: ContextProtocol, deps: Any) -> str | None:
        """Why its tools are not offered in this conversation, or None if they are."""
        if not await self.is_permitted(deps):
            return "not permitted for this user"
        if self.unavailable:
            return f"unavailable ({self.unavailable})"
        return None if self.is_on(context) else "switched off"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


async def listed_or_none(group: ToolGroup, listing: Awaitable[Sequence[Tool]]) -> Sequence[Tool]:
    try:
        return await listing
    except Exception as error:  # One source's failure must not take the others' tools away.
        logger.warning("The tools of %r are left out: %s", group.name, error)
        return ()


def built_in(name: str, tools: Iterable[Tool], category: str, description: str, options: GroupOptions) -> ToolGroup:
    defaults = GroupOptions(label=name.capitalize(), description=description, category=category)
    group = ToolGroup(name, tools, **defaults | options)
    group.source = "built-in"
    return group


@explains_arguments
def set_group(context: ContextT, name: str, enabled: bool) -> ContextT:
    """Switches a group in this conversation, from the next model call on. Its waiting calls are checked again."""
    return context.with_state({_key(name): bool(enabled)})


def _key(name: str) -> str:
    return f"tools.group.{name}"
