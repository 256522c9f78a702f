"""Reading, searching and changing the text files under one folder."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Unpack

from agent_core import ConfigurationError, Media

from ..errors import ToolError
from ..tools.groups import GroupOptions, ToolGroup, built_in
from ..tools.tool import Approval, tool
from . import textfile
from .protected import is_protected
from .store_files import is_store_file

_PAGE_CHARS = 15_000
_OVERVIEW_ENTRIES = 100
_MAX_ENTRIES = 2_000
_MAX_MATCHES = 100
_MATCH_CHARS = 200
_WALK_SECONDS = 30
_MAX_IMAGE_BYTES = 5 * 2**20  # More would be refused by Anthropic, in this and every later request.
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_NOT_ENTERED = {".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__", ".mypy_cache", ".tox"}

# `alone` orders the changes of one reply. This keeps apart those of different runs.
_changing = threading.Lock()


def files(
    root: str | os.PathLike[str] = ".",
    needs_approval: Approval = True,
    *,
    read_only: bool = False,
    **options: Unpack[GroupOptions],
) -> ToolGroup:
    """The group "files". ``needs_approval`` is for writing and editing; ``read_only`` leaves those tools out."""
    folder = _Folder(root)
    tools = [tool(method, idempotent=True) for method in (folder.read_file, folder.list_files, folder.search_files)]
    if not read_only:
        tools += [tool(m, needs_approval=needs_approval, alone=True) for m in (folder.write_file, folder.edit_file)]
    description = f"{'Read' if read_only else 'Read and change'} the files in {folder.root}."
    return built_in("files", tools, "system", description, options)


class _Folder:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(os.path.realpath(os.path.expanduser(root)))
        if not self.root.is_dir():
            raise ConfigurationError(f"files() needs a folder, and {self.root} is not one.")

    def read_file(self, path: str, start_line: Annotated[int, {"minimum": 0}] = 1) -> str | Media:
        """Read a file."""
        with self._at(path) as file:
            if file.suffix.lower() in _IMAGES and file.is_file():
                if file.stat().st_size > _MAX_IMAGE_BYTES:
                    raise ToolError(f"{path} is larger than the limit for an image, {_MAX_IMAGE_BYTES:,} bytes.")
                return Media.from_path(file)
            page, size, number = list[str](), 0, 0
            for number, line in enumerate(textfile.lines(file), 1):
                if page and size + len(line) > _PAGE_CHARS:
                    return f"{''.join(page)}[There is more. Read on with start_line={number}.]"
                if number >= start_line:
                    page.append(line)
                    size += len(line)
            if number and not page:
                raise ToolError(f"{path} ends at line {number}.")
            return "".join(page) or "(empty file)"

    def list_files(self, path: str = ".", pattern: str = "") -> str:
        """List the files in a folder.

        Args:
            pattern: Only names like this, such as *.py
        """
        with self._at(path) as folder:
            levels = self._levels(folder)
            if pattern:
                matching = (entry for entry in chain.from_iterable(levels) if self._fits(entry, pattern))
                entries = list(islice(matching, _MAX_ENTRIES + 1))
            else:
                entries = list(next(levels, ()))
                for level in levels:  # A small tree is shown whole, which saves the model some calls.
                    if len(entries) + len(level) > _OVERVIEW_ENTRIES:
                        break
                    entries += level
            names = sorted(self._name(entry) + "/" * os.path.isdir(entry) for entry in entries[:_MAX_ENTRIES])
        if len(entries) > _MAX_ENTRIES:
            names.append(f"[Only {_MAX_ENTRIES:,} are shown. Narrow the path or the pattern.]")
        return "\n".join(names) or "No files found."

    def search_files(self, query: Annotated[str, {"minLength": 1}], path: str = ".") -> str:
        """Find the lines that contain a text, in all files."""
        wanted = re.compile(re.escape(query), re.IGNORECASE)
        unread: list[str] = []
        with self._at(path) as start:
            if start.is_dir():
                entries = chain.from_iterable(self._levels(start))
                matches = self._matches_in_all(entries, wanted, unread)
            else:
                matches = self._matches(start, wanted)
            found = list(islice(matches, _MAX_MATCHES + 1)) or [f"No line contains {query!r}."]
        if len(found) > _MAX_MATCHES:
            found[-1] = f"[Only the first {_MAX_MATCHES} are shown. Narrow the query or the path.]"
        if unread:
            others = f" and {len(unread) - 5:,} more" if len(unread) > 5 else ""
            found.append(f"[Not searched, as not readable as UTF-8 text: {', '.join(unread[:5])}{others}.]")
        return "\n".join(found)

    def write_file(self, path: str, content: str) -> str:
        """Create a file, or replace all that it holds."""
        with self._to_change(path) as file:
            textfile.write(file, content)
        return f"Wrote {path}."

    def edit_file(self, path: str, old: Annotated[str, {"minLength": 1}], new: str) -> str:
        """Replace the text old, which must occur once in the file, with new."""
        with self._to_change(path) as file:
            textfile.replace(file, old, new)
        return f"Edited {path}."

    @contextmanager
    def _to_change(self, path: str) -> Iterator[Path]:
        with self._at(path) as file, _changing:
            if is_protected(file):
                raise ToolError(f"{path} is read-only while the sandbox is in use, because it acts outside it.")
            yield file

    @contextmanager
    def _at(self, path: str) -> Iterator[Path]:
        """The real place of a path. Failures there are put in the model's words, without the root's own path."""
        try:
            place = Path(os.path.realpath(self.root / path))
            if not place.is_relative_to(self.root):
                raise ToolError(f"{path} is outside the folder that you may use. Give a path inside it.")
            if is_store_file(place):
                raise ToolError(f"{path} belongs to a database that is in use, so you may not open it.")
            yield place
        except FileNotFoundError:
            raise ToolError(f"{path} does not exist. Use list_files to see what does.") from None
        except UnicodeDecodeError:
            raise ToolError(f"{path} is not UTF-8 text. If it is text, it must be saved as UTF-8.") from None
        except (OSError, ValueError) as error:
            raise ToolError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None

    def _levels(self, folder: Path) -> Iterator[list[Path]]:
        """The folder's entries, then theirs, and so on. Links to folders are not followed."""
        began = time.monotonic()
        level = sorted(folder.iterdir())
        while level:
            yield level
            parents, level = level, []
            for parent in parents:
                _check_time(began)
                if parent.name not in _NOT_ENTERED and not os.path.islink(parent) and os.path.isdir(parent):
                    level += sorted(parent.iterdir()) if os.access(parent, os.R_OK | os.X_OK) else ()

    def _matches_in_all(self, entries: Iterator[Path], wanted: re.Pattern[str], unread: list[str]) -> Iterator[str]:
        began = time.monotonic()
        for entry in entries:
            _check_time(began)
            if is_store_file(entry):
                continue
            if os.path.isfile(entry) and (not entry.is_symlink() or entry.resolve().is_relative_to(self.root)):
                try:
                    yield from self._matches(entry, wanted)
                except (OSError, ValueError):
                    unread.append(self._name(entry))

    def _matches(self, file: Path, wanted: re.Pattern[str]) -> Iterator[str]:
        for number, line in enumerate(textfile.lines(file), 1):
            if match := wanted.search(line):
                start = max(match.start() - _MATCH_CHARS // 2, 0) if len(line) > _MATCH_CHARS else 0
                yield f"{self._name(file)}:{number}: {line[start : start + _MATCH_CHARS].strip()}"

    def _fits(self, entry: Path, pattern: str) -> bool:
        return Path(self._name(entry).lower()).match(pattern.lower().replace("**/", ""))

    def _name(self, entry: Path) -> str:
        return entry.relative_to(self.root).as_posix()


def _check_time(began: float) -> None:
    """A thread cannot be cancelled, so a long walk stops itself."""
    if time.monotonic() - began > _WALK_SECONDS:
        raise ToolError(f"There are too many files to go through in {_WALK_SECONDS} s. Narrow the path.")
