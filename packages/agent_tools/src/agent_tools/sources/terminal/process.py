"""A command's processes, started so that they do not outlive ours."""

from __future__ import annotations

import atexit
import marshal
import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..processes import open_pipe

GRACE_SECONDS = 1.0
_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))


class Process:
    """A command with nobody to watch over it. Its methods block, but for ``stop``."""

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
            orders.write(marshal.dumps((os.getpid(), GRACE_SECONDS, list(argv), dict(env), writing_end)))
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
        if self._has_returned:
            self._child.kill()


_supervised: weakref.WeakSet[_Supervised] = weakref.WeakSet()


@atexit.register
def _release_leftovers() -> None:
    """What a finished command left running with ``&`` outlives an orderly exit, as it would a shell's."""
    for process in list(_supervised):
        process.release()


def start(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> Process:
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
