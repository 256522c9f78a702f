"""A command's output as a terminal would leave it: no escape codes, and only the last of each redrawn line.

Data may hold carriage returns too. So what one would overwrite is kept, unless it is erased or begins the same.
"""

from __future__ import annotations

import re

_KEPT_CHARS = 6_000  # Of the output's start, and again of its end.
_ROWS = 100  # How far up the cursor can go.
_RETURN = "\N{SYMBOL FOR CARRIAGE RETURN}"
_BENEATH_CHARS = 200
_CONTROL = re.compile(
    r"""( \x1b\[ [0-?]{0,64} [ -/]{0,4} [@-~]                   # Colours, the cursor, erasing
        | \x1b[]P_^] [^\x07\x1b\n]{0,4096} (?:\x07|\x1b\\)      # Titles and links
        | \x1b [ -/]{0,4} [0-~]
        | [\x00-\x08\x0b-\x1f\x7f] )""",
    re.VERBOSE,
)
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|[]P_^][^\x07\x1b\n]{0,4096}\x1b?|[ -/]{0,4})\Z")


class Emulator:
    """Keeps the start and the end of what it is fed, so that memory stays level however much there is."""

    def __init__(self) -> None:
        self._unfinished = ""
        self._clear()

    def _clear(self) -> None:
        self._rows = [""]
        self._row = 0
        self._at_margin = True  # What is written now replaces the row.
        self._beneath = ""  # What the row held before a bare carriage return.
        self._has_returned = False
        self._head = self._tail = ""
        self._size = 0

    def feed(self, text: str) -> None:
        text, self._unfinished = self._unfinished + text, ""
        if cut_code := _UNFINISHED.search(text):
            text, self._unfinished = text[: cut_code.start()], cut_code[0]
        for index, piece in enumerate(_CONTROL.split(text)):
            if index % 2:
                self._obey(piece)
            elif piece:
                self._write(piece)
        if len(self._rows[self._row]) > _KEPT_CHARS * 2:  # Nobody redraws a line of this length.
            self._scroll_out_all()

    def take(self) -> str:
        """What has been shown since this was last asked."""
        self._scroll_out_all()
        missing = self._size - len(self._head) - len(self._tail)
        gap = (
            f"\n[{missing:,} characters left out and not kept. To search them, send the output to a file.]\n"
            if missing
            else ""
        )
        text = f"{self._head}{gap}{self._tail}".rstrip("\n")
        self._clear()
        return text

    def _write(self, text: str) -> None:
        first, *lines = text.split("\n")
        if first and self._at_margin and self._has_returned:
            self._beneath, self._has_returned = self._rows[self._row], False
        if first:
            self._rows[self._row] = first if self._at_margin else self._rows[self._row] + first
        if lines:
            self._end_piece()
        below = self._rows[self._row + 1 : self._row + 1 + len(lines)]
        lines[: len(below)] = [new or old for new, old in zip(lines, below, strict=False)]
        self._rows[self._row + 1 : self._row + 1 + len(lines)] = lines
        self._row += len(lines)
        self._at_margin = text.endswith("\n")
        if self._row > _ROWS * 2:
            self._keep("\n".join(self._rows[: self._row - _ROWS]) + "\n")
            del self._rows[: self._row - _ROWS]
            self._row = _ROWS

    def _end_piece(self) -> None:
        if self._beneath:
            kept, mark, last = self._beneath.rpartition(_RETURN)
            new = self._rows[self._row]
            is_redrawn = not (last.strip() and new.strip()) or "%" in last or _first_word(last) == _first_word(new)
            kept = kept + mark if is_redrawn else self._beneath + _RETURN
            self._rows[self._row] = (kept if len(kept) <= _BENEATH_CHARS else f"…{kept[-_BENEATH_CHARS:]}") + new
        self._beneath, self._has_returned = "", False

    def _obey(self, code: str) -> None:
        if code == "\r":
            self._end_piece()
            self._at_margin = self._has_returned = True
        elif code == "\0":  # Programs separate names with it.
            self._write("\N{SYMBOL FOR NULL}")
        elif code == "\b":
            self._rows[self._row] = self._rows[self._row][:-1]
        elif code.startswith("\x1b[") and len(code) > 2:
            number = code[2:-1]
            self._move_or_erase(code[-1], int(number) if number.isdigit() else 0)

    def _move_or_erase(self, action: str, number: int) -> None:
        if action in "ABEFGJK":  # Only a program that draws writes these.
            self._beneath, self._has_returned = "", False
        if action in "AF":
            self._row = max(self._row - (number or 1), 0)
            self._at_margin = True
        elif action in "BE":
            self._write("\n" * min(number or 1, _ROWS))
        elif action == "G" and number <= 1:
            self._at_margin = True
        elif action == "D":
            self._rows[self._row] = self._rows[self._row][: -(number or 1)]
        elif action == "K" and (number or self._at_margin):
            self._rows[self._row] = ""
        elif action == "J" and not number:
            del self._rows[self._row + 1 :]
            self._move_or_erase("K", 0)

    def _scroll_out_all(self) -> None:
        self._end_piece()
        self._keep("\n".join(self._rows))
        self._rows, self._row = [""], 0

    def _keep(self, text: str) -> None:
        room = _KEPT_CHARS - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[-_KEPT_CHARS:]
        self._size += len(text)


def _first_word(text: str) -> str | None:
    found = re.search(r"[^\W\d_]+", text)
    return found and found[0]
