"""Reading a child process's pipe from a thread."""

from __future__ import annotations

import io
import select
import sys
from typing import Any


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
