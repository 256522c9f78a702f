"""One shell command, from its start to its end.

- A ``Launcher`` says which program runs it. It gets no input, and nothing can ask for a password or open an editor.
- It does not outlive our process: ``supervisor.py`` stands between the two, where there is a Python to run that.
- Threads run it and read its output, because it may outlive the event loop that began it.
"""

from __future__ import annotations

import asyncio
import atexit
import codecs
import marshal
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Literal, Protocol, TypeAlias, runtime_checkable

from agent_core.extend import JSONObject

from ..processes import open_pipe
from .emulator import Emulator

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

Outcome: TypeAlias = Literal["running", "succeeded", "failed", "timed_out", "stopped"]

_STREAMED_CHARS = 200_000
_DRAIN_SECONDS = 0.5
_GRACE_SECONDS = 1.0
_STOP_SECONDS = _GRACE_SECONDS + 2
_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))


class Launcher(Protocol):
    """Runs the terminal's commands somewhere else, such as in a container. Pass one as ``terminal(sandbox=)``.

    This sketch has not been run against Docker:

        @contextmanager
        def in_container(command, cwd, env):
            name, variables = f"agent-{uuid.uuid4()}", [f"--env={key}" for key in env]
            options = [f"--name={name}", "--network=none", f"--volume={cwd}:/work", "--workdir=/work", *variables]
            try:
                yield ["docker", "run", *options, "python:3.12", "bash", "-c", command]
            finally:
                subprocess.run(["docker", "rm", "--force", name], capture_output=True)
    """

    def __call__(self, command: str, cwd: Path, env: Mapping[str, str], /) -> AbstractContextManager[Sequence[str]]:
        """Gives the local program, with its arguments, that runs the shell command with the variables in ``env``.

        The context is entered in a thread, and left when that program has ended or has been stopped.
        """


@runtime_checkable
class JobKeeper(Protocol):
    """A run's keeper that also keeps track of the jobs that the run leaves behind, as a store's does."""

    def keep_job(self, name: str, title: str, stop: Callable[[], object]) -> Callable[[JSONObject], None]:
        """Gives the function to call with the job's ``details`` once it has ended. Both block."""


def on_this_machine(command: str, cwd: Path, env: Mapping[str, str]) -> AbstractContextManager[Sequence[str]]:
    if sys.platform == "win32":
        shell = shutil.which("pwsh") or "powershell"
        return nullcontext([shell, "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL_IN_UTF8 + command])
    return nullcontext([shutil.which("bash") or "/bin/sh", "-c", "--", command])


class ShellJob:
    def __init__(
        self,
        launch: AbstractContextManager[Sequence[str]],
        cwd: Path,
        env: Mapping[str, str],
        report: Callable[[str], None] | None,
        *,
        is_background: bool,
    ) -> None:
        self.began = time.monotonic()
        self.exit_status: int | None = None
        self._launch, self._cwd, self._env, self._report = launch, cwd, env, report
        self._is_background = is_background
        self._process: Process | None = None
        self._stopped_as: Outcome | None = None
        self._screen = Emulator()
        self._lock = threading.Lock()
        self._ended: Future[None] = Future()
        self._ended.set_running_or_notify_cancel()  # So that a waiter who gives up does not cancel it.
        threading.Thread(target=self._run, name="terminal job", daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._ended.done()

    @property
    def outcome(self) -> Outcome:
        if self._stopped_as:
            return self._stopped_as
        if not self.has_ended:
            return "running"
        if self.exit_status == 0:
            return "succeeded"
        return "failed"

    @property
    def details(self) -> JSONObject:
        outcome = self.outcome
        return {"outcome": outcome, "exit_status": None if outcome == "running" else self.exit_status}

    def entrust(self, keeper: JobKeeper, name: str, title: str) -> None:
        """Lets the keeper stop it, and tells the keeper of its end."""
        record_ending = keeper.keep_job(name, title, self._begin_to_stop)
        self._ended.add_done_callback(lambda _: record_ending(self.details))

    def new_output(self) -> str:
        with self._lock:
            return self._screen.take()

    async def wait(self, seconds: float) -> None:
        """Returns when the command has ended, or after that long. Raises what kept it from starting."""
        ended = asyncio.wrap_future(self._ended)
        try:
            await asyncio.wait([ended], timeout=seconds)
        finally:
            ended.cancel()
        if self.has_ended:
            self._ended.result()

    async def stop(self, outcome: Outcome = "stopped") -> None:
        """Ends the command and all that it started. That goes ahead even if this is cancelled."""
        self._begin_to_stop(outcome)
        with suppress(Exception):
            await self.wait(_STOP_SECONDS)

    def _begin_to_stop(self, outcome: Outcome = "stopped") -> None:
        with self._lock:
            if self.exit_status is None or (self._is_background and not self.has_ended):
                self._stopped_as = self._stopped_as or outcome
            if self._process:
                self._process.stop()

    def _run(self) -> None:
        try:
            with ExitStack() as cleanup:
                argv = cleanup.enter_context(self._launch)
                with self._lock:
                    if not self._stopped_as:
                        self._process = _start_process(argv, self._cwd, self._env)
                if self._process:
                    self._follow(self._process)
        except Exception as error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)
        if self._process:
            self._process.wait_for_all()

    def _follow(self, running: Process) -> None:
        reader = threading.Thread(target=self._read, args=[running], name="terminal output", daemon=True)
        reader.start()
        self.exit_status = running.exit_status()
        while self._is_background and reader.is_alive() and not self._stopped_as:
            reader.join(_DRAIN_SECONDS)  # Models add & to a background command, and mean the job to go on.
        if self._stopped_as:
            running.wait_for_all()
        reader.join(_DRAIN_SECONDS)  # What was started with & may hold the pipe open for ever.

    def _read(self, running: Process) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        room = _STREAMED_CHARS
        while (data := running.read()) and not self.has_ended:
            text = decoder.decode(data)
            with self._lock:
                self._screen.feed(text)
            if self._report and text and room > 0:
                self._report(text[:room])
                room -= len(text)
        running.close_output()


class Process:
    """A command that is started directly, where ``supervisor.py`` cannot run. Only ``stop`` does not block."""

    def __init__(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        self._child = _start(argv, cwd, env, subprocess.DEVNULL)

    def read(self) -> bytes:
        """The next piece of both outputs, and nothing at their end."""
        assert self._child.stdout
        return self._child.stdout.read(2**16)

    def close_output(self) -> None:
        assert self._child.stdout
        self._child.stdout.close()

    def exit_status(self) -> int:
        return self._child.wait()

    def wait_for_all(self) -> None:
        self._child.wait()

    def stop(self) -> None:
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(self._child.pid)], capture_output=True)
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)


class _Supervised(Process):
    """A command that ``supervisor.py`` starts. The child is the supervisor, which reports the status by a pipe."""

    def __init__(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        if any("\0" in word for word in argv):
            raise ValueError("it holds a null character")
        self._status, writing_end = os.pipe()
        self._has_returned = False
        try:
            self._child = _start([sys.executable, "-I", "-S", _SUPERVISOR], cwd, env, subprocess.PIPE, writing_end)
        except BaseException:
            os.close(self._status)
            raise
        finally:
            os.close(writing_end)
        assert self._child.stdin
        with suppress(BrokenPipeError), self._child.stdin as orders:  # If it has failed, its output says why.
            orders.write(marshal.dumps((os.getpid(), _GRACE_SECONDS, list(argv), dict(env), writing_end)))
        _supervised.add(self)

    def exit_status(self) -> int:
        with open_pipe(self._status) as pipe:
            status = pipe.read1(16)
        self._has_returned = True
        return int(status) if status else self._child.wait()

    def stop(self) -> None:
        _supervised.discard(self)
        self._child.terminate()

    def release(self) -> None:
        """If the command has returned, ends only the supervisor, and so spares what the command left running."""
        if self._has_returned:
            self._child.kill()


_supervised: weakref.WeakSet[_Supervised] = weakref.WeakSet()


@atexit.register
def _release_leftovers() -> None:
    """What a finished command left running with ``&`` outlives an orderly exit, as it would a shell's."""
    for process in list(_supervised):
        process.release()


def _start_process(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> Process:
    # In a frozen or embedded application, sys.executable is that application.
    has_python = Path(sys.executable or "").name.lower().startswith(("python", "pypy"))
    kind = _Supervised if os.name == "posix" and has_python else Process
    return kind(argv, cwd, env)


def _start(argv: Sequence[str], cwd: Path, env: Mapping[str, str], stdin: int, *kept: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        argv,
        bufsize=0,
        cwd=cwd,
        env=env,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=kept,
        start_new_session=True,  # Without a controlling terminal, nothing can ask there for a password.
    )
