"""The group "terminal": running a shell command, and reading and stopping those in the background.

- A command gets no secret-looking variable, unless it is given in ``env``.
- A command that fails or times out is an error. Either way its output is kept, and ``details`` say how it ended.
- A background job is its owner's alone, and ends with the stored conversation that started it.
"""

from __future__ import annotations

import asyncio
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Unpack

from attrs import define, field

from agent_core import AgentError, ConfigurationError, Run
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import explains_arguments, in_thread

from ...errors import ToolError
from ...tools.groups import GroupOptions, ToolGroup
from ...tools.tool import Approval, Tool, ToolContext, ToolOptions, apply_rule, tool
from ..secrets import without_secrets
from .allowlist import AllowList
from .job import UNATTENDED, JobKeeper, Launcher, ShellJob, on_this_machine
from .sandbox import Bubblewrap, Hints, Sandbox

__all__ = ["Launcher", "Sandbox", "terminal"]

_SPARE_SECONDS = 30  # A command's own timeout comes before its tool's, and keeps the output.

_MAX_RUNNING_JOBS = 16  # For each owner.
_MAX_KEPT_JOBS = 256
_MAX_COMMAND_BYTES = 130_000  # Linux takes 128 KiB in one argument.
_MAX_TITLE_CHARS = 200
_FIRST_LOOK_SECONDS = 0.5  # A background job that fails at once is reported at once.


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

    Editors close at once, pagers print everything, and a request for a password fails, unless ``env`` says otherwise.
    The first 200,000 characters of output arrive as ``CallProgress``. A call's ``details`` have the ``outcome``
    (succeeded, failed, timed_out, stopped or running), the ``exit_status``, any ``job``, and under ``sandbox`` a limit
    that it met.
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
            return await apply_rule(needs_approval, arguments, deps)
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


@define
class Session:
    """The settings and background jobs of one terminal group. Three of its methods are the tools."""

    folder: Path
    timeout: float
    max_timeout: float
    env: Mapping[str, str]
    launcher: Launcher
    only: AllowList | None
    explain: Callable[[str, bool], str] | None = None
    """Takes a command's output and whether it failed, and says which limit of the sandbox it may have met."""
    jobs: dict[tuple[str | None, str], ShellJob] = field(factory=dict)
    """By owner and name. Outside a store there is no owner."""

    async def run_terminal_command(
        self,
        command: Annotated[str, {"minLength": 1}],
        context: ToolContext,
        timeout: Annotated[float, {"minimum": 0}] = 0,
        background: bool = False,
    ) -> str:
        """Run a command.

        Args:
            timeout: Seconds, for a slow command
            background: Leave it running, as for a server
        """
        if self.only is not None and command not in self.only:
            allowed = ", ".join(self.only.entries) or "none"
            raise ToolError(f"Not run. Only these commands may run, one at a time: {allowed}.")
        if len(command.encode(errors="replace")) > _MAX_COMMAND_BYTES:
            raise ToolError(f"Not run. A command may have {_MAX_COMMAND_BYTES:,} bytes. Write a long file in parts.")
        if background:
            self._make_room(context.run.owner)
        seconds = min(timeout or self.timeout, self.max_timeout)
        added = {**UNATTENDED, **self.env}
        launch = self.launcher(command, self.folder, added)
        report = None if background else context.progress
        job = ShellJob(launch, self.folder, without_secrets(os.environ) | added, report, is_background=background)
        name = None
        try:
            await job.wait(_FIRST_LOOK_SECONDS if background else seconds)
            if not job.has_ended and not background:
                await job.stop("timed_out")
            elif not job.has_ended:
                name = await self._leave_running(job, command, context.run)
        except (OSError, ValueError) as error:
            raise ToolError(f"The command could not be started: {error}.") from error
        except asyncio.CancelledError:
            try:
                await job.stop()
            finally:
                context.partial_result = self._report(job, context)
            raise
        if job.outcome == "timed_out":
            raise ToolError(self._timeout_notice(seconds) + self._report(job, context))
        if name:
            return f"Started the job {name}. {self._report(job, context, name)}"
        return self._result(job, context)

    async def read_terminal_job(
        self, job: str, context: ToolContext, wait: Annotated[float, {"minimum": 0}] = 0
    ) -> str:
        """Get a background job's new output, and whether it has ended.

        Args:
            wait: Seconds to wait for its end
        """
        found = self._find(job, context)
        await found.wait(min(wait, self.max_timeout))
        return self._result(found, context, job)

    async def stop_terminal_job(self, job: str, context: ToolContext) -> str:
        """Stop a background job, and get its last output."""
        found = self._find(job, context)
        await found.stop()
        return self._report(found, context, job)

    async def stop_all(self) -> None:
        await asyncio.gather(*(job.stop() for job in list(self.jobs.values())))

    async def _leave_running(self, job: ShellJob, command: str, run: Run) -> str:
        name = secrets.token_hex(4)  # Runs that have no owner must not guess each other's jobs.
        if isinstance(run.keeper, JobKeeper):
            try:
                await in_thread(job.entrust, run.keeper, name, command[:_MAX_TITLE_CHARS])
            except AgentError:  # Nobody could see it or stop it.
                await job.stop()
                raise
        self.jobs[run.owner, name] = job
        return name

    def _find(self, name: str, context: ToolContext) -> ShellJob:
        if not (job := self.jobs.get((context.run.owner, name))):
            raise ToolError(f"There is no job {name!r}. Jobs end with the program that started them: start it again.")
        return job

    def _make_room(self, owner: str | None) -> None:
        jobs = self.jobs.copy()
        if sum(whose == owner and not job.has_ended for (whose, _), job in jobs.items()) >= _MAX_RUNNING_JOBS:
            raise ToolError(f"Not run. {_MAX_RUNNING_JOBS} background jobs are running, which is the limit. Stop one.")
        for key in [key for key, job in jobs.items() if job.has_ended][:-_MAX_KEPT_JOBS]:
            self.jobs.pop(key, None)

    def _timeout_notice(self, seconds: float) -> str:
        notice = f"The command timed out after {seconds:g} s and was stopped. "
        if seconds < self.max_timeout:
            notice += f"You can give it a timeout of up to {self.max_timeout:g}. "
        return notice

    def _result(self, job: ShellJob, context: ToolContext, name: str | None = None) -> str:
        report = self._report(job, context, name)
        if context.details and context.details["outcome"] == "failed":
            raise ToolError(report)
        return report

    def _report(self, job: ShellJob, context: ToolContext, name: str | None = None) -> str:
        """How the job stands: in words for the model, and in the call's details for programs."""
        context.details = job.details
        outcome, output = context.details["outcome"], job.new_output()
        if name:
            context.details["job"] = name
        sentences = []
        if outcome == "running":
            sentences.append(f"Still running after {time.monotonic() - job.began:.0f} s.")
        elif outcome == "stopped":
            sentences.append("The command was stopped.")
        elif job.exit_status is not None:
            sentences.append(f"Exit status {job.exit_status}.")
        if self.explain and (limit := self.explain(output, outcome == "failed")):
            context.details["sandbox"] = limit
            sentences.append(limit)
        sentences.append(f"Output:\n{output}" if output else "No output.")
        return " ".join(sentences)
