"""Writing text that came from a model or a tool, so that a terminal shows it and never obeys it."""

from __future__ import annotations

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console
from rich.text import Text

from agent_core import AgentError, IterationLimitError

# C0 and C1 controls but tab and newline, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """The text with each control character spelled out, as in ``\\x1b``."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int) -> str:
    line = " ".join(inert(text[: limit * 4]).split())
    if len(line) <= limit and len(text) <= limit * 4:
        return line
    return line[: limit - 1] + "…"


@contextmanager
def own_output() -> Iterator[TextIO]:
    """Standard output. In a pipe, what the user's tools and their child processes print goes to standard error."""
    if sys.stdout.isatty():
        yield sys.stdout
        return
    sys.stdout.flush()
    # A pipe gets the text unchanged, whatever the system and locale.
    with open(os.dup(1), "w", encoding="utf-8", errors="backslashreplace", newline="") as output:
        os.dup2(2, 1)
        yield output


class Screen(Console):
    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)

    def say(self, *pieces: str | tuple[str, str], style: str = "") -> None:
        """Prints one line. A piece is text, or text and its style."""
        styled = [(inert(p), "") if isinstance(p, str) else (inert(p[0]), p[1]) for p in pieces]
        self.print(Text.assemble(*styled, style=style), soft_wrap=True)

    def error(self, error: Exception | str) -> None:
        """Our own errors are written for users. Any other exception is named by its type."""
        if type(error) is IterationLimitError:  # Its advice may be for a program.
            error = f"{str(error).partition(' Raise ')[0]} Raise --max-iterations."
        if not isinstance(error, AgentError | str):
            logging.getLogger("agent_tools").debug("An unexpected exception:", exc_info=error)
            error = f"{type(error).__name__}: {error} (AGENT_CORE_DEBUG=1 shows the traceback)"
        self.say(("Error: ", "bold red"), one_line(str(error), 2000))
