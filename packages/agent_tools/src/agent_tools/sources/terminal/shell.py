"""Where a command runs, and with which environment."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol

# Nobody is there to close an editor, page through output or type a password, even in a window of its own.
UNATTENDED = {
    **dict.fromkeys(["EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "HGEDITOR", "SVN_EDITOR"], "true"),
    **dict.fromkeys(["GH_EDITOR", "KUBE_EDITOR", "SUDO_EDITOR", "SYSTEMD_EDITOR"], "true"),
    **dict.fromkeys(["PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER", "SYSTEMD_PAGER", "PSQL_PAGER"], "cat"),
    **dict.fromkeys(["SSH_ASKPASS", "SUDO_ASKPASS"], "false"),
    # Called by name, Vim waits for keys even without any input. Timers fire only while it waits.
    "VIMINIT": "set shortmess+=A | silent! call timer_start(1000, {-> execute('cquit')})",
    "GIT_ASKPASS": "",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INPUT": "1",
}
if sys.platform == "win32":
    UNATTENDED["PYTHONIOENCODING"] = "utf-8"  # To a pipe, Python writes in the system's code page.

# PowerShell 5 prints in the console's code page, pipes ASCII to programs, and writes UTF-16 with ">".
_POWERSHELL_IN_UTF8 = (
    "$OutputEncoding = [Text.UTF8Encoding]::new($false); try { [Console]::OutputEncoding = $OutputEncoding } catch {}; "
    "$PSDefaultParameterValues['*:Encoding'] = 'utf8'; "
)


class Launcher(Protocol):
    """Runs the terminal's commands somewhere else, such as in a container. Pass one as ``terminal(sandbox=)``."""

    def __call__(self, command: str, cwd: Path, env: Mapping[str, str], /) -> AbstractContextManager[Sequence[str]]:
        """Gives the local program, with its arguments, that runs the shell command with the variables in ``env``.

        The context is entered in a thread, and left when that program has ended or has been stopped.
        """


def on_this_machine(command: str, cwd: Path, env: Mapping[str, str]) -> AbstractContextManager[Sequence[str]]:
    if sys.platform == "win32":
        shell = shutil.which("pwsh") or "powershell"
        return nullcontext([shell, "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL_IN_UTF8 + command])
    return nullcontext([shutil.which("bash") or "/bin/sh", "-c", "--", command])
