"""The group "files": reading, searching and changing the files under one folder.

- No path leads out of the folder.
- No secret file is read, edited or replaced without an approval, whatever ``needs_approval`` says.
- ``write_file`` never replaces what the conversation has not seen. The run's state holds each file's version from when
  it was read, written, or first waited for a write's approval, and a file that has changed since then is refused.
"""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, Unpack

from attrs import evolve

from agent_core import ConfigurationError, Media, Run
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import explains_arguments, in_thread

from ...errors import ToolError
from ...tools.groups import GroupOptions, ToolGroup, built_in
from ...tools.tool import Approval, Tool, ToolContext, ToolOptions, apply_rule, tool
from ..protection import is_protected, trusted_program
from . import textfile
from .folder import Folder, Reading

_OVERVIEW_ENTRIES = 100
_MAX_ENTRIES = 2_000
_END = 2**53  # A line past the end of any file.

# `alone` orders the changes of one reply. This keeps apart those of different runs.
_changing = threading.Lock()


@explains_arguments
def files(
    root: str | os.PathLike[str] = ".",
    needs_approval: Approval = True,
    *,
    read_only: bool = False,
    read_secrets: bool = False,
    untrusted: bool = False,
    **options: Unpack[GroupOptions],
) -> ToolGroup:
    """The group "files". ``needs_approval`` is for writing and editing; ``read_only`` leaves those tools out.

    Secret files, such as ``.env``, are read and changed only after approval, unless ``read_secrets`` is true.
    ``untrusted`` tells the guard that others can write the files, as in a folder of downloads.

    Globs match in any letter case, and at any depth if they have no slash. A search follows no links, and matches
    within one line. Your global ignore file is not read. Text of over 100 MiB is read only as UTF-8.
    """
    folder = Folder(root, keeps_secrets=not read_secrets)
    if not folder.root.is_dir():
        raise ConfigurationError(f"files() needs a folder, and {folder.root} is not one.")

    def asks_to_read(arguments: JSONObject) -> bool | None:
        return folder.is_secret(arguments["path"]) or None

    def asks_to_change(arguments: JSONObject, deps: Any) -> Any:
        # An edit that fails quotes the file, and a write would lose what the model could not read.
        if folder.is_secret(path := arguments["path"]) and os.path.exists(os.path.realpath(folder.root / path)):
            return True
        return apply_rule(needs_approval, arguments, deps) if callable(needs_approval) else needs_approval

    own = _FileTools(folder)
    reads = ToolOptions(idempotent=True, read_only=True, untrusted=untrusted)
    tools = [
        tool(own.read_file, **reads | {"needs_approval": asks_to_read}),
        tool(own.list_files, **reads),
        tool(own.search_files, **reads),
    ]
    if not read_only:
        asks = True if needs_approval is True else asks_to_change
        writes = ToolOptions(needs_approval=asks, alone=True, untrusted=untrusted)
        tools += [evolve(tool(own.write_file, **writes), on_waiting=own.note_version), tool(own.edit_file, **writes)]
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

    async def read_file(
        self,
        path: str,
        context: ToolContext,
        start_line: Annotated[int, {"minimum": 0}] = 1,
        end_line: int | None = None,
    ) -> str | Media:
        """Read a file."""
        # Given a list of the formats, the embedded model does not call it for a plain file.
        reading = await in_thread(self._folder.read, path, context, start_line, end_line)
        context.run.set_state(_seen_after(reading, start_line, context.run.context.state))
        return reading.content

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
        from . import search
        from .patterns import Glob
        from .tree import Tree

        root = self._folder.root
        with self._folder.at(path) as start:
            wanted = search.Query(query, regex)
            if self._folder.is_secret(path) or self._folder.is_secret(str(start)):
                return search.skipped_secrets([path])
            if not start.is_dir():
                return search.in_file(start, Tree(root, start.parent), wanted)
            tree = Tree(root, start)
            only = Glob(glob, root.as_posix(), tree.name(tree.start), with_contents=True) if glob else None
            return search.in_tree(tree, wanted, only, trusted_program("rg", [root]), self._folder.secrets())

    async def write_file(self, path: str, content: str, context: ToolContext) -> str:
        """Create a file, or replace all that it holds."""
        if path.endswith("/"):
            raise ToolError(f"{path} names a folder. Write a file in it, which makes the folder too.")

        def write() -> dict[str, str]:
            with self._to_change(path, context) as file:
                seen = context.run.context.state.get(_key(file))
                if seen and textfile.version(file) not in (seen, textfile.ABSENT):
                    raise ToolError(
                        f"{path} was not written: it has changed since it was read, or since this write was shown for "
                        "approval. Read all of it again, and keep those changes."
                    )
                textfile.write(file, content)
                return {_key(file): textfile.version(file)}

        context.run.set_state(await in_thread(write))
        return f"Wrote {path}."

    async def edit_file(self, path: str, old: Annotated[str, {"minLength": 1}], new: str, context: ToolContext) -> str:
        """Replace the text old, which must occur once in the file, with new."""

        def edit() -> dict[str, str]:
            with self._to_change(path, context) as file:
                # An edit keeps what others have changed, and does not show it to the model.
                was_seen = context.run.context.state.get(_key(file)) == textfile.version(file)
                textfile.replace(file, old, new)
                return {_key(file): textfile.version(file)} if was_seen else {}

        context.run.set_state(await in_thread(edit))
        return f"Edited {path}."

    def note_version(self, arguments: JSONObject, run: Run) -> None:
        """A write is approved for the file as it is now, unless the model wrote it for an earlier version."""
        # If the path cannot be used, the write will say so.
        with suppress(ToolError), self._folder.at(str(arguments.get("path"))) as file:
            if _key(file) not in run.context.state:
                run.set_state({_key(file): textfile.version(file)})

    @contextmanager
    def _to_change(self, path: str, context: ToolContext) -> Iterator[Path]:
        with self._folder.at(path) as file, _changing:
            if is_protected(file):
                raise ToolError(f"{path} is read-only while the sandbox is in use, because it acts outside it.")
            if file.exists():
                self._folder.check_approved(file, path, context)
            yield file


def _seen_after(reading: Reading, start_line: int, state: Mapping[str, Any]) -> JSONObject:
    """A change may be anywhere, so a file that has changed counts as seen once it is read from its start to its end."""
    key, progress = _key(reading.file), f"{_key(reading.file)}.pages"
    if state.get(key) not in (None, reading.version):
        pages = sorted([*state.get(progress, {}).get(reading.version, ()), [start_line, reading.next_line or _END]])
        read_to = 1
        for first, next_line in pages:  # Those of one reply end in any order.
            read_to = max(read_to, next_line) if first <= read_to else read_to
        if read_to < _END:
            return {progress: {reading.version: pages}}
    return {key: reading.version, progress: None}


def _key(file: Path) -> str:
    return f"tools.file.{hashlib.sha256(os.fsencode(file)).hexdigest()[:16]}"
