"""Reading, watching and ending a process that we started, with all that it started."""

from __future__ import annotations

import asyncio
import io
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any


async def end_group(leader: int, grace: float) -> None:
    """Asks the group to stop, and kills what is left after ``grace`` seconds, or at once if cancelled."""
    if sys.platform == "win32":
        await asyncio.to_thread(subprocess.run, ["taskkill", "/T", "/F", "/PID", str(leader)], capture_output=True)
        return
    deadline = time.monotonic() + grace
    with suppress(ProcessLookupError, PermissionError):  # The group has gone. macOS says so with the second.
        os.killpg(leader, signal.SIGTERM)
        try:
            while time.monotonic() < deadline:
                await asyncio.sleep(0.01)
                os.killpg(leader, 0)
        except asyncio.CancelledError:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(leader, signal.SIGKILL)
            raise
        os.killpg(leader, signal.SIGKILL)


def cpu_seconds(leader: int) -> float:
    """The processor time that a process and its descendants have used so far."""
    import psutil

    total = 0.0
    with suppress(psutil.Error):
        first = psutil.Process(leader)
        for process in (first, *first.children(recursive=True)):
            with suppress(psutil.Error):
                times = process.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
    return total


def open_pipe(descriptor: int) -> io.BufferedReader:
    """Unlike ``open``, it lets other greenlets run while it waits, where gevent has made threads into those."""
    return io.BufferedReader(_Pipe(descriptor))


class _Pipe(io.FileIO):
    def readinto(self, buffer: Any) -> int | None:
        if sys.platform != "win32":
            poll = select.poll()
            poll.register(self, select.POLLIN)
            poll.poll()
        return super().readinto(buffer)
