"""Lines that are typed while a turn runs. They are queued and shown so, and never answer a later question."""

from __future__ import annotations

import codecs
import os
import re
import select
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .screen import Screen, one_line

keyboard = threading.Lock()
"""Held by whoever reads the terminal during a turn."""

_LOOK_SECONDS = 0.05
_PASTE_SECONDS = 0.02
_CTRL_D = b"\x04"
_CURSOR_KEY = re.compile(r"\x1b(?:\[[\d;]*[A-Z~]|O[A-Z])")
_LAST_LETTER = re.compile(r".\Z")
_ERASED_BY = {"\x7f": _LAST_LETTER, "\b": _LAST_LETTER, "\x17": re.compile(r"\S+ *\Z"), "\x15": re.compile(r".+\Z")}
_LONGEST_ERASURE = 4096


class Typeahead:
    def __init__(self, screen: Screen) -> None:
        self.lines: deque[str] = deque()
        self._screen = screen
        self._decoder = codecs.getincrementaldecoder(sys.stdin.encoding or "utf-8")("replace")
        self._unfinished: list[str] = []

    def take_unfinished(self) -> str:
        """What was typed without Enter, for the next prompt."""
        text, self._unfinished = "".join(self._unfinished), []
        return text

    @contextmanager
    def listening(self) -> Iterator[None]:
        if not sys.stdin.isatty() or sys.platform == "win32":  # There the lines wait, unseen, for the next prompt.
            yield
            return
        done = threading.Event()
        listener = threading.Thread(target=self._listen, args=[done], daemon=True)
        with _key_by_key():
            listener.start()
            try:
                yield
            finally:
                done.set()
                listener.join()
                if isinstance(sys.exception(), KeyboardInterrupt):  # As a terminal does.
                    self._unfinished.clear()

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
        """Lines that come together were pasted, and are one message once Enter is the last key."""
        typed, has_ended = b"", False
        while not has_ended and select.select([sys.stdin], [], [], _PASTE_SECONDS if typed else 0)[0]:
            more = os.read(sys.stdin.fileno(), 65536)
            typed, has_ended = typed + more, not more or more.endswith(_CTRL_D)
        for key in _CURSOR_KEY.sub("", self._decoder.decode(typed.removesuffix(_CTRL_D))):
            self._press(key)
        if (has_ended or typed.endswith(b"\n")) and (line := self.take_unfinished().strip()):
            self.lines.append(line)
            self._screen.say(f"Queued: {one_line(line, 200)}", style="dim")
        elif has_ended and "/quit" not in self.lines:
            self.lines.append("/quit")

    def _press(self, key: str) -> None:
        if key not in _ERASED_BY:
            self._unfinished.append(key)
        elif erased := _ERASED_BY[key].search("".join(self._unfinished[-_LONGEST_ERASURE:])):
            del self._unfinished[-len(erased[0]) :]
            with suppress(OSError):  # It may be open only for reading.
                os.write(sys.stdin.fileno(), b"\b \b" * len(erased[0]))


@contextmanager
def _key_by_key() -> Iterator[None]:
    """The terminal's own editing would cut a line at 4,095 bytes, and hold back the end of a paste."""
    import termios

    before = termios.tcgetattr(sys.stdin)
    during = termios.tcgetattr(sys.stdin)
    during[3] &= ~(termios.ICANON | termios.ECHOCTL)
    during[6][termios.VMIN], during[6][termios.VTIME] = 1, 0
    termios.tcsetattr(sys.stdin, termios.TCSANOW, during)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal has been closed.
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
