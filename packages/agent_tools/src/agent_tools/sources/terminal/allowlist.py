"""The commands that the user has allowed in advance."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable

from agent_core import ConfigurationError

# Anything with which sh or PowerShell could start a second command or write a file. Quoting is not trusted.
_SHELL_SYNTAX = re.compile(r"[;&|<>$`\\(){}\x00-\x08\x0a-\x1f\x85\u2028\u2029]")


class AllowList:
    def __init__(self, entries: Iterable[str]) -> None:
        self.entries = [entries] if isinstance(entries, str) else list(entries)
        self._starts = [_plain_words(entry) for entry in self.entries]
        if not all(self._starts):
            raise ConfigurationError(
                f"Each entry of allow must be a plain command, such as 'git status': {self.entries}."
            )

    def __contains__(self, command: str) -> bool:
        words = _plain_words(command)
        return any(words[: len(start)] == start for start in self._starts)


def _plain_words(command: str) -> list[str]:
    """The words of a single command. None at all, if the shell might make more of it."""
    try:
        if _SHELL_SYNTAX.search(command):
            return []
        return shlex.split(command)
    except ValueError:
        return []
