"""Walking a folder, without what git ignores.

Links to folders are not followed, and a walk stops itself after 30 s.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from ...errors import ToolError
from ..store_files import is_store_file
from .patterns import IgnoreFile

NOT_ENTERED = (".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__", ".mypy_cache", ".tox")
_SECONDS = 30
_MAX_IGNORE_FILE_BYTES = 2**20

Rules: TypeAlias = tuple[tuple[str, IgnoreFile], ...]
"""Ignore files, each with its folder. The innermost comes first."""


class OutOfTimeError(ToolError):
    """A thread cannot be cancelled, so a long walk stops itself."""

    def __init__(self) -> None:
        super().__init__(f"There are too many files to go through in {_SECONDS} s. Narrow the path.")


class Tree:
    """What lies under ``start``. A folder that was asked for is gone through, even if it is ignored itself."""

    def __init__(self, root: Path, start: Path) -> None:
        self.start = str(start)
        self.ignored: list[str] = []
        """What the walk has left out so far."""
        self._root = os.path.join(root, "")
        self._deadline = time.monotonic() + _SECONDS
        repository = next((folder for folder in (start, *start.parents) if os.path.exists(folder / ".git")), None)
        self.inherits_rules = repository is not None
        """Whether the rules of the repository around ``start`` hold in it, just as they do for git."""
        top = repository or root
        rules: Rules = ()
        for folder in [*reversed(start.parents), start][len(top.parents) :]:
            if _is_ignored(rules, str(folder), True):
                rules, self.inherits_rules = (), False
            rules = _rules_in(str(folder), rules)
        self.has_rules = not all(_is_ignored(rules, entry.path, entry.is_dir()) for entry in _entries(self.start))
        self._rules: dict[str, Rules | None] = {self.start: rules if self.has_rules else ()}

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def check_time(self) -> None:
        if self.seconds_left < 0:
            raise OutOfTimeError

    def name(self, path: str) -> str:
        """As the model knows it."""
        return path[len(self._root) :].replace(os.sep, "/")

    def levels(self) -> Iterator[list[os.DirEntry[str]]]:
        """The folder's entries, then theirs, and so on. Links to folders are not followed."""
        folders = [self.start]
        while folders:
            level = [entry for folder in folders for entry in self._shown_in(folder)]
            yield level
            folders = [entry.path for entry in level if entry.is_dir(follow_symlinks=False)]

    def shows(self, file: str) -> bool:
        rules = self._rules_of(os.path.dirname(file))
        return rules is not None and not _is_ignored(rules, file, False)

    def _shown_in(self, folder: str) -> list[os.DirEntry[str]]:
        self.check_time()
        rules = self._rules_of(folder)
        with suppress(OSError):
            if rules is not None:
                shown = []
                for entry in _entries(folder):
                    is_folder = entry.is_dir(follow_symlinks=False)
                    if _is_ignored(rules, entry.path, is_folder):
                        self.ignored.append(self.name(entry.path) + "/" * is_folder)
                    else:
                        shown.append(entry)
                return shown
            if os.path.basename(folder) != ".git":
                self.ignored.append(f"{self.name(folder)}/")
        return []

    def _rules_of(self, folder: str) -> Rules | None:
        """None for a folder that is not entered."""
        if folder not in self._rules:
            parent, name = os.path.split(folder)
            outer = self._rules_of(parent)
            if outer is None or name in NOT_ENTERED or _is_ignored(outer, folder, True):
                self._rules[folder] = None
            else:
                self._rules[folder] = _rules_in(folder, outer) if self.has_rules else ()
        return self._rules[folder]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)


def _is_ignored(rules: Rules, path: str, is_folder: bool) -> bool:
    for folder, ignore_file in rules:
        verdict = ignore_file.ignores(path[len(folder) :].replace(os.sep, "/"), is_folder)
        if verdict is not None:
            return verdict
    return False


def _rules_in(folder: str, outer: Rules) -> Rules:
    folder = os.path.join(folder, "")
    names = [".gitignore"]
    if os.access(f"{folder}.git", os.F_OK):  # A repository has only its own rules.
        names, outer = [".gitignore", ".git/info/exclude"], ()
    own = []
    for file in (folder + name for name in names):
        if os.path.isfile(file) and not os.path.islink(file) and not is_store_file(file):
            with suppress(OSError), open(file, "rb") as stream:
                own.append((folder, _parsed(stream.read(_MAX_IGNORE_FILE_BYTES))))
    return (*own, *outer)


@lru_cache(maxsize=256)
def _parsed(content: bytes) -> IgnoreFile:
    return IgnoreFile(content.decode("utf-8-sig", "surrogateescape"))
