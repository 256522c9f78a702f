"""Running shell commands. This is not a sandbox: a command can do whatever the user can."""

from __future__ import annotations

import asyncio
import codecs
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Unpack

from agent_core import ConfigurationError
from agent_core.extend import ENDPOINTS, JSONObject, MaybeAwaitable

from ..errors import ToolError
from ..tools.groups import GroupOptions, ToolGroup, built_in
from ..tools.tool import Approval, ToolContext, tool
from .processes import end_group

_KEPT_CHARS = 6_000  # Of the output's start, and again of its end.
_STREAMED_CHARS = 200_000
_DRAIN_SECONDS = 0.25
_STOP_SECONDS = 1.0
_SECRET = re.compile(r"_(API_KEY|API_TOKEN|AUTH_TOKEN)$|^(HF|HUGGING_FACE_HUB|AGENT_CORE)_TOKEN$", re.IGNORECASE)
# Anything with which sh or PowerShell could start a second command or write a file. Quoting is not trusted.
_SHELL_SYNTAX = re.compile(r"[;&|<>$`\\(){}\x00-\x08\x0a-\x1f\x85\u2028\u2029]")


def terminal(
    cwd: str | os.PathLike[str] = ".",
    timeout: float = 30,
    needs_approval: Approval = True,
    *,
    allow: Iterable[str] | None = None,
    env: Mapping[str, str] | None = None,
    **options: Unpack[GroupOptions],
) -> ToolGroup:
    """The group "terminal". ``env`` is added to this process's environment, from which provider keys are removed.

    A plain command that begins with the words of an ``allow`` entry runs without approval. With
    ``needs_approval=False`` as well, no other command runs at all.
    """
    folder = Path(cwd).expanduser().resolve()
    if not folder.is_dir() or timeout <= 0:
        raise ConfigurationError(f"terminal() needs a folder and a positive timeout, not {folder} and {timeout}.")
    entries = [allow] if isinstance(allow, str) else list(allow or ())
    allowed = [_plain_words(entry) for entry in entries]
    if not all(allowed):
        raise ConfigurationError(f"Each entry of allow must be a plain command, such as 'git status': {entries}.")
    shell = _shell()

    def is_allowed(command: str) -> bool:
        words = _plain_words(command)
        return any(words[: len(start)] == start for start in allowed)

    def asks(arguments: JSONObject) -> MaybeAwaitable[bool]:
        return not is_allowed(arguments["command"]) and (not callable(needs_approval) or needs_approval(arguments))

    async def run_terminal_command(command: Annotated[str, {"minLength": 1}], context: ToolContext) -> str:
        if allow is not None and needs_approval is False and not is_allowed(command):
            raise ToolError(f"Not run. Only these commands may run, one at a time: {', '.join(entries) or 'none'}.")
        return await _run([*shell, command], folder, {**_without_keys(), **(env or {})}, timeout, context.progress)

    runner = tool(
        run_terminal_command,
        description=f"Run a {'PowerShell' if sys.platform == 'win32' else 'shell'} command and get its output.",
        timeout=timeout + 30,  # Its own timeout comes first, and keeps the output.
        needs_approval=asks if allowed and needs_approval else needs_approval,
        alone=True,  # The commands of one reply often depend on each other.
    )
    return built_in("terminal", [runner], "system", f"Run commands in {folder}.", options)


def _plain_words(command: str) -> list[str]:
    """The words of a single command. None at all, if the shell might make more of it."""
    try:
        return [] if _SHELL_SYNTAX.search(command) else shlex.split(command)
    except ValueError:
        return []


def _shell() -> list[str]:
    if sys.platform == "win32":
        return [shutil.which("pwsh") or "powershell", "-NoProfile", "-NonInteractive", "-Command"]
    return [shutil.which("bash") or "/bin/sh", "-c", "--"]


def _without_keys() -> dict[str, str]:
    keys = {name for endpoint in ENDPOINTS.values() for name in endpoint.key_variables}
    return {name: value for name, value in os.environ.items() if name not in keys and not _SECRET.search(name)}


async def _run(argv: list[str], cwd: Path, env: dict[str, str], timeout: float, report: Callable[[str], None]) -> str:
    process, output = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Output(report),
        *argv,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        try:
            await asyncio.wait([output.exited], timeout=timeout)
        finally:
            if stopped := not output.exited.done():
                await end_group(process.get_pid(), _STOP_SECONDS)
                await asyncio.wait([output.exited], timeout=_STOP_SECONDS)
        # A background job may hold the pipe open for ever.
        await asyncio.wait([output.drained], timeout=_DRAIN_SECONDS)
    finally:
        process.close()
    ending = f"The command timed out after {timeout:g} s and was stopped. " if stopped else ""
    printed = f"Output:\n{text}" if (text := output.text()) else "No output."
    return f"{ending}Exit status {process.get_returncode()}. {printed}"


class _Output(asyncio.SubprocessProtocol):
    """Keeps the start and the end of the output, so that memory stays level however much there is."""

    def __init__(self, report: Callable[[str], None]) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = loop.create_future()
        self.drained: asyncio.Future[None] = loop.create_future()
        self._report = report
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head = self._tail = ""
        self._size = 0

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        text = self._decoder.decode(data)
        if text and self._size < _STREAMED_CHARS:
            self._report(text[: _STREAMED_CHARS - self._size])
        room = _KEPT_CHARS - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[-_KEPT_CHARS:]
        self._size += len(text)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.drained.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def text(self) -> str:
        missing = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{missing:,} characters left out]\n" if missing else ""
        return f"{self._head}{gap}{self._tail}".replace("\r\n", "\n").rstrip("\n")
