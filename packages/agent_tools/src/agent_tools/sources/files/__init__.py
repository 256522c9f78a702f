"""Reading, searching and changing the files under one folder."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Unpack

from agent_core import ConfigurationError, Media
from agent_core.extend import explains_arguments

from ...errors import ToolError
from ...tools.approval import Approval
from ...tools.groups import GroupOptions, ToolGroup, built_in
from ...tools.tool import Tool, tool
from ..protected import is_protected, trusted_program
from . import textfile
from .folder import Folder

_OVERVIEW_ENTRIES = 100
_MAX_ENTRIES = 2_000

# `alone` orders the changes of one reply. This keeps apart those of different runs.
_changing = threading.Lock()


@explains_arguments
def files(
    root: str | os.PathLike[str] = ".",
    needs_approval: Approval = True,
    *,
    read_only: bool = False,
    untrusted: bool = False,
    **options: Unpack[GroupOptions],
) -> ToolGroup:
    """The group "files". ``needs_approval`` is for writing and editing; ``read_only`` leaves those tools out.

    ``untrusted`` tells the guard that others can write the files, as in a folder of downloads.
    """
    folder = Folder(root)
    if not folder.root.is_dir():
        raise ConfigurationError(f"files() needs a folder, and {folder.root} is not one.")
    own = _FileTools(folder)
    readers = (own.read_file, own.list_files, own.search_files)
    tools = [tool(method, idempotent=True, read_only=True, untrusted=untrusted) for method in readers]
    if not read_only:
        writers = (own.write_file, own.edit_file)  # An edit quotes the file, in its result or in its error.
        tools += [tool(method, needs_approval=needs_approval, alone=True, untrusted=untrusted) for method in writers]
    description = f"{'Read' if read_only else 'Read and change'} the files in {folder.root}."
    return built_in("files", tools, "system", description, options)


def text_to_be_replaced(writer: Tool, path: str, max_bytes: int) -> str | None:
    """What the file holds that ``write_file`` would write. None if it is new, or the tool is not one of ours."""
    own = getattr(writer.function, "__self__", None)
    if not isinstance(own, _FileTools):
        return None
    with own._folder.at(path) as file:
        exists = file.exists()
    return own._folder.whole_text(path, max_bytes) if exists else None


class _FileTools:
    """Listing and searching import their modules late, because the libraries for patterns are slow to load."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def read_file(
        self,
        path: str,
        start_line: Annotated[int, {"minimum": 0}] = 1,
        end_line: int | None = None,
    ) -> str | Media:
        """Read a file."""
        return self._folder.read(path, start_line, end_line)

    def list_files(self, path: str = ".", pattern: str = "") -> str:
        """List the files in a folder.

        Args:
            pattern: Only names like this, such as *.py
        """
        from .patterns import Glob
        from .tree import Tree

        with self._folder.at(path) as start:
            tree = Tree(self._folder.root, start)
            levels = tree.levels()
            if pattern:
                glob = Glob(pattern, self._folder.root.as_posix(), tree.name(tree.start), with_contents=False)
                fitting = (entry for entry in chain.from_iterable(levels) if glob.fits(tree.name(entry.path)))
                entries = list(islice(fitting, _MAX_ENTRIES + 1))
            else:
                entries = next(levels)
                for level in levels:  # A small tree is shown whole, which saves the model some calls.
                    if len(entries) + len(level) > _OVERVIEW_ENTRIES:
                        break
                    entries = entries + level
            names = sorted(tree.name(entry.path) + "/" * os.path.isdir(entry) for entry in entries[:_MAX_ENTRIES])
        if len(entries) > _MAX_ENTRIES:
            names.append(f"[Only {_MAX_ENTRIES:,} are shown. Narrow the path or the pattern.]")
        return "\n".join(names) or "No files found."

    def search_files(
        self, query: Annotated[str, {"minLength": 1}], path: str = ".", regex: bool = False, glob: str = ""
    ) -> str:
        """Find the lines that contain a text, in all files.

        Args:
            regex: The query is a regular expression
            glob: Only files like this, such as *.py
        """
        from . import ripgrep, search
        from .patterns import Glob
        from .tree import Tree

        root = self._folder.root
        with self._folder.at(path) as start:
            wanted = search.Query(query, regex)
            if not start.is_dir():
                return search.in_file(start, Tree(root, start.parent), wanted)
            tree = Tree(root, start)
            only = Glob(glob, root.as_posix(), tree.name(tree.start), with_contents=True) if glob else None
            program = trusted_program("rg", [root])
            candidates = ripgrep.candidates(program, tree, wanted, only) if program else None
            return search.in_tree(tree, wanted, only, candidates)

    def write_file(self, path: str, content: str) -> str:
        """Create a file, or replace all that it holds."""
        if path.endswith("/"):
            raise ToolError(f"{path} names a folder. Write a file in it, which makes the folder too.")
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
        with self._folder.at(path) as file, _changing:
            if is_protected(file):
                raise ToolError(f"{path} is read-only while the sandbox is in use, because it acts outside it.")
            yield file
