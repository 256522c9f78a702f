"""The terminal's tools: running a command, and reading and stopping those in the background."""

from __future__ import annotations

import asyncio
import os
import secrets
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from attrs import define, field

from ...errors import ToolError
from ...tools.tool import ToolContext
from ..secrets import without_secrets
from .allowlist import AllowList
from .job import ShellJob
from .shell import UNATTENDED, Launcher

_MAX_RUNNING_JOBS = 16
_MAX_KEPT_JOBS = 256
_FIRST_LOOK_SECONDS = 0.5  # A background job that fails at once is reported at once.


@define
class Session:
    folder: Path
    timeout: float
    max_timeout: float
    env: Mapping[str, str]
    launcher: Launcher
    only: AllowList | None
    explain: Callable[[str, bool], str] | None = None
    """Takes a command's output and whether it failed, and says which limit of the sandbox it may have met."""
    jobs: dict[str, ShellJob] = field(factory=dict)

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
        if background:
            self._make_room()
        seconds = min(timeout or self.timeout, self.max_timeout)
        added = {**UNATTENDED, **self.env}
        launch = self.launcher(command, self.folder, added)
        report = None if background else context.progress
        job = ShellJob(launch, self.folder, without_secrets(os.environ) | added, report, is_background=background)
        try:
            await job.wait(_FIRST_LOOK_SECONDS if background else seconds)
            if not job.has_ended and not background:
                await job.stop("timed_out")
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
        if background and not job.has_ended:
            name = secrets.token_hex(4)  # Conversations share a terminal, and must not guess each other's jobs.
            self.jobs[name] = job
            return f"Started the job {name}. {self._report(job, context, name)}"
        return self._result(job, context)

    async def read_terminal_job(
        self, job: str, context: ToolContext, wait: Annotated[float, {"minimum": 0}] = 0
    ) -> str:
        """Get a background job's new output, and whether it has ended.

        Args:
            wait: Seconds to wait for its end
        """
        found = self._find(job)
        await found.wait(min(wait, self.max_timeout))
        return self._result(found, context, job)

    async def stop_terminal_job(self, job: str, context: ToolContext) -> str:
        """Stop a background job, and get its last output."""
        found = self._find(job)
        await found.stop()
        return self._report(found, context, job)

    async def stop_all(self) -> None:
        await asyncio.gather(*(job.stop() for job in list(self.jobs.values())))

    def _find(self, name: str) -> ShellJob:
        if name not in self.jobs:
            raise ToolError(f"There is no job {name!r}. Jobs end with the program that started them: start it again.")
        return self.jobs[name]

    def _make_room(self) -> None:
        ended = [name for name, job in list(self.jobs.items()) if job.has_ended]
        if len(self.jobs) - len(ended) >= _MAX_RUNNING_JOBS:
            raise ToolError(f"Not run. {_MAX_RUNNING_JOBS} background jobs are running, which is the limit. Stop one.")
        for name in ended[:-_MAX_KEPT_JOBS]:
            self.jobs.pop(name, None)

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
        outcome, output = job.outcome, job.new_output()
        context.details = {"outcome": outcome, "exit_status": None if outcome == "running" else job.exit_status}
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
