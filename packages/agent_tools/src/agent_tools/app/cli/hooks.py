"""The hooks that the command line adds to an agent.

Conversations of all folders share one store, while tools work in the current folder. ``HomeFolder`` sees to it that a
conversation's calls act only where it began. ``RequiredSources`` is for runs that nobody watches, where a warning about
missing tools would go unread.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from agent_core import Agent, ConfigurationError, ContextProtocol, Run

from ...errors import ToolError
from ...hooks import ToolHook
from ...records.parts import ToolCall
from ...records.pending import open_calls
from ...runtime.handoffs import Team
from ...tools.groups import ToolGroup

_FOLDER = "app.folder"


def other_folder(context: ContextProtocol) -> str | None:
    """The folder in which the conversation began, unless that is the current one or is not known."""
    folder: str | None = context.state.get(_FOLDER)
    try:
        return None if folder is None or os.path.samefile(folder, os.curdir) else folder
    except OSError:
        return folder


class HomeFolder(ToolHook):
    """In another folder the talk can go on, but waiting calls go on waiting, and new ones fail.

    Without ``records``, it holds only the conversations that another command has tied to a folder.
    """

    def __init__(self, *, records: bool) -> None:
        self._records = records

    async def before_run(self, run: Run) -> None:
        if self._records and _FOLDER not in run.context.state:
            run.set_state({_FOLDER: os.getcwd()})
        if (folder := other_folder(run.context)) and run.input is None and open_calls(run.context):
            raise ConfigurationError(only_there(folder))

    async def wrap_tool_call(self, run: Run, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[Any]]) -> Any:
        if folder := other_folder(run.context):
            raise ToolError(only_there(folder))
        return await call_next(call)


def only_there(folder: str) -> str:
    return f"This conversation began in {folder}, and its calls run only there. Start agent-core in that folder."


class RequiredSources(ToolHook):
    """Ends the run before any model call that would lack the tools of a source that is switched on."""

    inherited = True

    def __init__(self) -> None:
        self._groups: dict[Agent[Any], Sequence[ToolGroup]] = {}

    async def on_iteration_start(self, run: Run) -> None:
        if run.agent not in self._groups:
            self._groups[run.agent] = Team(run.agent).groups
        wanted = [group for group in self._groups[run.agent] if group.is_on(run.context)]
        for problem in await asyncio.gather(*(_problem_with(group, run) for group in wanted)):
            if problem:
                raise ConfigurationError(problem)


async def _problem_with(group: ToolGroup, run: Run) -> str | None:
    # A group of the user's own code that is unavailable was declared so on purpose.
    reason = group.unavailable if group.source else None
    if not await group.why_off(run.context, run.deps):
        try:
            await group.tools_for(run.deps)
        except Exception as error:
            reason = str(error) or type(error).__name__
    return reason and f"The tools of {group.name!r} cannot be loaded: {reason}"
