"""A program that stands between us and a command, and ends the command when we are gone, even after ``kill -9``.

It reads the command from its input, so that ``pkill -f`` does not mistake it for the command, and writes the exit
status to the descriptor named there. It stays for as long as anything that the command started does. SIGTERM ends all
of that. It runs once for each command, so it imports as little as it can.
"""

import marshal
import os
import signal
import sys
import time

_CHECK_SECONDS = 0.1
_PR_SET_CHILD_SUBREAPER = 36


class Supervisor:
    def __init__(self, parent: int, grace: float) -> None:
        self._parent, self._grace = parent, grace
        self._shell = 0
        self._kill_at = 0.0

    def run(self, argv: list[str], env: dict[str, str], status_pipe: int) -> None:
        os.set_inheritable(status_pipe, False)
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(signal.SIGALRM, self._check)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGTERM])  # Until there is something to stop.
        try:
            self._shell = _spawn(argv, env)
        except OSError as error:
            print(f"{argv[0]}: {error.strerror}", flush=True)
            os.write(status_pipe, b"127")
            return
        os.close(1)  # Whoever reads the output waits for its last writer.
        os.close(2)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        # A pipe to the parent would be kept open by its forks, and Linux's death signal follows one thread only.
        signal.setitimer(signal.ITIMER_REAL, _CHECK_SECONDS, _CHECK_SECONDS)
        while True:
            try:
                child, status = os.wait()
                if child == self._shell:
                    os.write(status_pipe, str(os.waitstatus_to_exitcode(status)).encode())
            except BrokenPipeError:  # The parent has gone, which the next check finds.
                continue
            except ChildProcessError:
                break
        if self._kill_at:  # Where orphans cannot be adopted, some of the group may be left.
            self._send(signal.SIGKILL)

    def _check(self, *_: object) -> None:
        if os.getppid() != self._parent:
            self._stop()
        if self._kill_at and time.monotonic() > self._kill_at:
            self._send(signal.SIGKILL)

    def _stop(self, *_: object) -> None:
        if not self._kill_at:
            self._kill_at = time.monotonic() + self._grace
            self._send(signal.SIGTERM)

    def _send(self, number: int) -> None:
        for target in _descendants() if sys.platform == "linux" else [-self._shell]:
            try:
                os.kill(target, number)
            except OSError:  # It has ended, or has become another user's.
                continue


def _spawn(argv: list[str], env: dict[str, str]) -> int:
    if sys.platform == "linux":
        import ctypes

        # Orphans become our children, so that a daemon which has left the process group is still found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    no_input = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    return os.posix_spawnp(
        argv[0], argv, env, file_actions=[no_input], setpgroup=0, setsigdef=ignored_by_python, setsigmask=()
    )


def _descendants() -> list[int]:
    """Parents come first, so that a shell is stopped before it can go on to its next command."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    found = [os.getpid()]
    for process in found:
        found += children.pop(process, ())
    return found[1:]


if __name__ == "__main__":
    parent, grace, *command = marshal.load(sys.stdin.buffer)
    Supervisor(parent, grace).run(*command)
    os._exit(0)  # Its outputs are closed, and the timer must not fire while Python shuts down.
