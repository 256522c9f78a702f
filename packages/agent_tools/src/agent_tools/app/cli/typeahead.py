"""Lines that are typed while a turn runs. They are queued and shown so, and never answer a later question."""

from __future__ import annotations

import os
import select
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from .screen import Screen, one_line

keyboard = threading.Lock()
"""Held by whoever reads the terminal during a turn."""

_LOOK_SECONDS = 0.05


class Typeahead:
    def __init__(self, screen: Screen) -> None:
        self.lines: deque[str] = deque()
        self._screen = screen

    @contextmanager
    def listening(self) -> Iterator[None]:
        if not sys.stdin.isatty() or sys.platform == "win32":  # There the lines wait, unseen, for the next prompt.
            yield
            return
        done = threading.Event()
        listener = threading.Thread(target=self._listen, args=[done], daemon=True)
        listener.start()
        try:
            yield
        finally:
            done.set()
            listener.join()

    def _listen(self, done: threading.Event) -> None:
        is_last = False
        while not is_last:
            is_last = done.wait(_LOOK_SECONDS)
            if keyboard.acquire(blocking=False):
                try:
                    self._read()
                finally:
                    keyboard.release()

    def _read(self) -> None:
        """Outside a prompt the terminal gives only whole lines. Those that come together were pasted."""
        typed, has_ended = b"", False
        while not has_ended and select.select([sys.stdin], [], [], 0)[0]:
            more = os.read(sys.stdin.fileno(), 65536)
            typed, has_ended = typed + more, not more
        if line := typed.decode(sys.stdin.encoding, "replace").strip():
            self.lines.append(line)
            self._screen.say(f"Queued: {one_line(line, 200)}", style="dim")
        if has_ended and "/quit" not in self.lines:
            self.lines.append("/quit")
