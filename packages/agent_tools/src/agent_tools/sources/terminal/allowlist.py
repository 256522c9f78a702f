"""The commands that the user has allowed in advance.

An entry allows one plain command that begins with its words, and never a second command or a redirection.
"""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from agent_core import ConfigurationError

from ..secrets import SecretFiles

# Anything with which sh or PowerShell could start a second command or write a file. Quoting is not trusted.
_SHELL_SYNTAX = re.compile(r"[;&|<>$`\\(){}\x00-\x08\x0a-\x1f\x85\u2028\u2029]")
# They print what the files in a folder hold, and most take the current folder if they are given none.
_FOLDER_READERS = {"grep", "egrep", "fgrep", "rgrep", "rg", "ag", "ack", "diff", "tar", "zip", "findstr"}
_MAX_CHECKED_FILES = 20_000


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

    def may_read_secrets(self, command: str, folder: Path) -> bool:
        """Whether the words that were added to an entry lead to a secret file. It may err towards yes."""
        words = _plain_words(command)
        added = words[max(len(start) for start in self._starts if words[: len(start)] == start) :]
        paths = [path for word in added for path in _paths_in(word, folder)]
        secrets = SecretFiles(folder)
        if os.path.basename(words[0]) in _FOLDER_READERS or words[:2] == ["git", "grep"]:
            # In "grep -r src" and "grep -r -m 1 src", the last word is the pattern, whatever else it may name.
            operands = [word for word in words[1:] if not word.startswith("-") and not word.isdigit()]
            has_path = len(operands) > 1 + (words[0] == "git") and not words[-2].startswith("-")
            named = [path for word in operands for path in _paths_in(word, folder)]
            has_path = has_path and any(map(os.path.exists, _paths_in(words[-1], folder)))
            paths += islice(_files_under(named if has_path else [*named, folder]), _MAX_CHECKED_FILES)
        return len(paths) >= _MAX_CHECKED_FILES or any(path in secrets for path in paths)


def _paths_in(word: str, folder: Path) -> Iterator[Path]:
    """What a word may name: as it is or as a glob, and in forms such as --file=X, -fX, @X and HEAD:X."""
    for name in dict.fromkeys([word, word[2:] if word.startswith("-") else "", *re.split(r"[=:@,]", word)]):
        if name := os.path.expanduser(name):
            yield folder / name
            # Python writes a negated set as the shell's [!a] only, and knows no classes such as [[:alpha:]].
            pattern = re.sub(r"\[.*\]", "*", name)
            yield from (folder / found for found in islice(glob.iglob(pattern, root_dir=folder), _MAX_CHECKED_FILES))


def _files_under(tops: list[Path]) -> Iterator[Path]:
    for top in tops:
        for parent, _, names in os.walk(top):
            yield from (Path(parent, name) for name in names)


def _plain_words(command: str) -> list[str]:
    """The words of a single command. None at all, if the shell might make more of it."""
    try:
        if _SHELL_SYNTAX.search(command):
            return []
        return shlex.split(command)
    except ValueError:
        return []
