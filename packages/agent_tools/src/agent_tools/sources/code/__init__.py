"""Code mode: the model writes Python that calls the tools."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Unpack, cast

from agent_core import ConfigurationError, Run
from agent_core.extend.plumbing import require_extra

from ...runtime.execution import Execution
from ...tools.groups import GroupOptions, ToolGroup, listed_or_none
from ...tools.hosted import Hosted
from ...tools.tool import Handoff, Tool, ToolContext, tool
from ...tools.toolbox import Toolbox
from .functions import Listing, functions_for, identifier, stubs
from .interpreter import Limits
from .program import Program

_KEPT_LISTINGS = 32
_DESCRIPTION = """\
Run Python code that calls the functions below. You see only what it prints and the value of its last expression, \
so do the whole job in one program, and print only what you need.
Await each call; top-level await works, and asyncio.gather runs calls in parallel. Arguments and results are plain \
dicts and lists. A call that fails raises RuntimeError, and one that the user denies raises PermissionError.
It is a subset of Python, with modules such as json, re, math and datetime, and without yield, del, files or network. \
Variables do not last from one program to the next.

```python
{stubs}
```"""


def code_mode(
    tools: Iterable[Any],
    *,
    max_calls: int = 1000,
    max_seconds: float = 5,
    max_memory: int = 256 * 2**20,
    max_output: int = 100_000,
    max_results: int = 50_000_000,
    timeout: float = 900,
    **options: Unpack[GroupOptions],
) -> ToolGroup:
    """The group "code", whose one tool ``run_code`` runs the model's Python with ``tools`` as async functions.

    The code has ``json``, ``re``, ``math``, ``datetime``, ``random`` and ``asyncio.gather``, but no ``yield``, ``del``,
    ``Semaphore`` or ``wait_for``. A failed or interrupted call raises ``RuntimeError`` in it, and a denied one
    ``PermissionError``. Its calls' arguments and its last value may have 10 million characters together. A worker that
    is forked after its parent has run code needs a temporary folder that is not mounted ``noexec``.

    Args:
        tools: What an agent's ``tools`` takes, groups and MCP servers included.
        max_calls: The most calls and sleeps that one program may make.
        max_seconds: How long it may compute. That is CPU time on Linux, and elapsed time elsewhere.
        max_memory: Its memory, in bytes.
        max_output: The characters that it may print, and those of its last value. The rest is cut.
        max_results: The characters that its calls may return together. The conversation keeps them all.
        timeout: Seconds in all, with its calls, but without the time that it waits for a decision.
    """
    require_extra("code_mode()", "code", "pydantic_monty")
    if min(max_calls, max_seconds, max_memory, max_output, max_results, timeout) <= 0:
        raise ConfigurationError("The limits and the timeout of code_mode() must be positive.")
    if isinstance(tools, Toolbox):
        raise ConfigurationError("code_mode() takes a list of tools. Put it in the Toolbox, whose options then apply.")
    toolbox = Toolbox(tools)
    for item in (*toolbox.tools, *toolbox.groups):
        if isinstance(item, Hosted | Handoff):
            raise ConfigurationError(f"Code cannot call {item.name}. Give it to the agent, beside code_mode().")
    defaults = GroupOptions(label="Code", description="Write code that calls tools.", category="system")
    limits = Limits(max_calls, max_seconds, max_memory, max_output, max_results, timeout)
    return _CodeGroup(toolbox, limits, defaults | options)


class _CodeGroup(ToolGroup):
    source = "built-in"

    def __init__(self, toolbox: Toolbox, limits: Limits, options: GroupOptions) -> None:
        super().__init__("code", **options)
        self._own, self._limits = toolbox.tools, limits
        self._groups = [group for group in toolbox.groups if group.enabled and not group.unavailable]
        self._runners: dict[tuple[Tool, ...], Sequence[Tool]] = {}
        self.tools = self._runner({group: group.tools for group in self._groups})

    async def list_tools(self) -> Sequence[Tool]:
        return self._runner({group: await listed_or_none(group, group.list_tools()) for group in self._groups})

    async def tools_for(self, deps: Any, *, needed: bool = False) -> Sequence[Tool]:
        return self._runner(await self._listed(deps, ""))

    async def _ask_instructions(self, run: Run) -> str:
        texts = [await group._ask_instructions(run) for group in self._groups if await group.is_permitted(run.deps)]
        return "\n\n".join(filter(None, texts))

    async def aclose(self) -> None:
        for group in self._groups:
            await group.aclose()

    async def _listed(self, deps: Any, code: str) -> Listing:
        """A server that is slow to start is waited for only if the code calls it."""
        groups = [group for group in self._groups if await group.is_permitted(deps)]
        asked = (listed_or_none(g, g.tools_for(deps, needed=identifier(f"{g.name}__", ()) in code)) for g in groups)
        return dict(zip(groups, await asyncio.gather(*asked), strict=True))

    def _runner(self, listed: Listing) -> Sequence[Tool]:
        """The same object for as long as the tools stay the same."""
        key = tuple(chain(*listed.values()))
        runner = self._runners.get(key)
        if runner is None:
            if len(self._runners) >= _KEPT_LISTINGS:
                self._runners.clear()
            made = tool(
                self.run_code,
                description=_DESCRIPTION.format(stubs=stubs(functions_for(self._own, listed))),
                timeout=self._limits.timeout,
                resumable=True,
                alone=True,  # It may call tools that must run alone.
                read_only=True,  # The code itself can reach nothing, and the guard holds its calls one by one.
            )
            runner = self._runners[key] = (made,)
        return runner

    async def run_code(self, code: str, context: ToolContext) -> Any:
        functions = functions_for(self._own, await self._listed(context.deps, code))
        return await Program(code, functions, self._limits, cast(Execution, context)).run()
