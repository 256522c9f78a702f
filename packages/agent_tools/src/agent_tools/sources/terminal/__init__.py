"""Running shell commands."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from agent_core import ConfigurationError
from agent_core.extend import JSONObject, explains_arguments, in_thread, resolve

from ...tools.approval import Approval, apply_rule
from ...tools.groups import GroupOptions, ToolGroup
from ...tools.tool import Tool, ToolOptions, tool
from .allowlist import AllowList
from .sandbox import Sandbox
from .sandbox.advice import Hints
from .sandbox.bubblewrap import Bubblewrap
from .session import Session
from .shell import Launcher, on_this_machine

__all__ = ["Launcher", "Sandbox", "terminal"]

_SPARE_SECONDS = 30  # A command's own timeout comes before its tool's, and keeps the output.


@explains_arguments
def terminal(
    cwd: str | os.PathLike[str] = ".",
    timeout: float = 30,
    needs_approval: Approval = True,
    *,
    allow: Iterable[str] | None = None,
    env: Mapping[str, str] | None = None,
    max_timeout: float | None = None,
    sandbox: Sandbox | Launcher | None = None,
    untrusted: bool | None = None,
    **options: Unpack[GroupOptions],
) -> ToolGroup:
    """The group "terminal", which runs shell commands in ``cwd``.

    Without a ``sandbox``, a command can do whatever the user can.

    A command gets ``timeout`` seconds. The model can ask for up to ``max_timeout``, by default ten minutes or
    ``timeout`` if that is more. ``env`` is added to this process's environment, without its secret-looking variables.

    A plain command that begins with the words of an ``allow`` entry runs without approval, unless it leads to a secret
    file. With ``needs_approval=False`` as well, no other command runs at all.

    The guard takes the output as ``untrusted`` unless a ``Sandbox`` keeps commands off the network.
    """
    folder = Path(cwd).expanduser().resolve()
    if not folder.is_dir() or timeout <= 0:
        raise ConfigurationError(f"terminal() needs a folder and a positive timeout, not {folder} and {timeout}.")
    if max_timeout is None:
        max_timeout = max(timeout, 600)
    if not max_timeout > 0:
        raise ConfigurationError(f"terminal() needs a positive max_timeout, not {max_timeout}.")
    allowed = AllowList(allow or ())
    only = allowed if allow is not None and needs_approval is False else None
    session = Session(folder, timeout, max_timeout, env or {}, on_this_machine, only)
    description = f"Run a {'PowerShell' if sys.platform == 'win32' else 'shell'} command and get its output."
    if isinstance(sandbox, Sandbox):
        hints = Hints(sandbox, folder)
        session.launcher, session.explain = Bubblewrap(sandbox, folder), hints.explain
        description += f" {hints.description}"
    elif callable(sandbox) and not isinstance(sandbox, type):
        session.launcher = sandbox
    elif sandbox is not None:
        raise ConfigurationError(f"sandbox must be a Sandbox() or a Launcher, not {sandbox!r}.")

    if untrusted is None:
        untrusted = not isinstance(sandbox, Sandbox) or sandbox.network

    async def asks(arguments: JSONObject, deps: Any) -> bool | None:
        command = arguments["command"]
        if command in allowed:
            return await in_thread(allowed.may_read_secrets, command, folder)
        if callable(needs_approval):
            return await resolve(apply_rule(needs_approval, arguments, deps))
        return needs_approval

    runner = tool(
        session.run_terminal_command,
        description=description,
        timeout=max_timeout + _SPARE_SECONDS,
        needs_approval=asks if allowed.entries else needs_approval,
        alone=True,  # The commands of one reply often depend on each other.
        untrusted=untrusted,
    )
    defaults = GroupOptions(label="Terminal", description=f"Run commands in {folder}.", category="system")
    return _Terminal(session, runner, defaults | options)


class _Terminal(ToolGroup):
    """The tools for background jobs are offered once there is a job, so that they cost no tokens until then."""

    source = "built-in"

    def __init__(self, session: Session, runner: Tool, options: GroupOptions) -> None:
        super().__init__("terminal", [runner], **options)
        self._session = session
        shared = ToolOptions(alone=True, untrusted=runner.untrusted)
        reader = tool(
            session.read_terminal_job, **shared | {"timeout": runner.timeout, "polls": True, "read_only": True}
        )
        # Stopping takes only a job's name, so it carries nothing out and starts nothing.
        stopper = tool(session.stop_terminal_job, **shared | {"needs_approval": False})
        self._all_tools = (runner, reader, stopper)

    async def list_tools(self) -> Sequence[Tool]:
        if self._session.jobs:
            return self._all_tools
        return self.tools

    async def aclose(self) -> None:
        await self._session.stop_all()
