"""The group "documents": searching a folder's files, with passages that an answer can cite.

- A passage of a file that ``allow`` refuses is never returned, and neither is that file's name.
- A passage that is returned is in its file as that file is now.
- An id's number is the passage's position and then four digits of its checksum, so that it cannot pass to other text.
- Each call keeps the passages that it showed in its ``details``, which is where ``citations`` looks for them.
"""

from __future__ import annotations

import inspect
import os
import re
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeAlias, Unpack

from agent_core import ConfigurationError, Embedder
from agent_core.extend import run_sync
from agent_core.extend.plumbing import MaybeAwaitable, explains_arguments, in_thread, require_extra, resolve

from ...errors import ToolError
from ...tools.groups import GroupOptions, ToolGroup
from ...tools.tool import ToolContext, ToolOptions, tool
from .index import Index
from .passages import Passage

Search: TypeAlias = Callable[[str, Any], MaybeAwaitable[Iterable[Passage]]]
Allow: TypeAlias = Callable[[str, Any], MaybeAwaitable[bool]]

_SHOWN_PASSAGES = 5
_NAMED_FILES = 5
_FUSED_PASSAGES = 50
_FUSION_OFFSET = 60  # The usual constant of reciprocal rank fusion.
_CHECKSUMS = 10_000
_FIRST_SEARCH_SECONDS = 1800
_INSTRUCTIONS = "When you use a passage of the documents, cite it by copying its id with the square brackets."


@explains_arguments
def documents(
    folder: str | os.PathLike[str] | Search,
    *,
    name: str | None = None,
    index: str | os.PathLike[str] | None = None,
    embedder: Embedder | str | Callable[[list[str]], Any] | None = None,
    allow: Allow | None = None,
    untrusted: bool = False,
    **options: Unpack[GroupOptions],
) -> Shelf:
    """The group "documents", which searches the files under a folder.

    Args:
        folder: Or another search: a function of the query and the run's ``deps`` that gives ``Passage`` objects.
        name: For an agent with several. It names the group, and goes before its tools' names and its passages' ids.
        index: The file that keeps the index. Without it, each process reads the folder anew.
        embedder: Adds a search by meaning to the one by words.
        allow: Takes a file's path in the folder and the run's ``deps``, and says whether that user may see the file.
        untrusted: Tells the guard that others can write the files.
    """
    if embedder is not None and not isinstance(embedder, Embedder):
        embedder = Embedder(embedder)
    return Shelf(folder, name, index, embedder, allow, untrusted, options)


class Shelf(ToolGroup):
    """What ``documents`` returns."""

    source = "built-in"

    def __init__(
        self,
        folder: str | os.PathLike[str] | Search,
        name: str | None,
        index: str | os.PathLike[str] | None,
        embedder: Embedder | None,
        allow: Allow | None,
        untrusted: bool,
        options: GroupOptions,
    ) -> None:
        self._embedder, self._allow, self._lock = embedder, allow, threading.Lock()
        self._index: Index | None = None
        self._prefix = f"{name}:" if name else ""
        self._service = folder if callable(folder) else None
        functions: list[Callable[..., Any]] = [self.search_documents]
        if not callable(folder):
            require_extra("documents()", "documents", "semantic_text_splitter")
            self._root = Path(folder).expanduser().resolve()
            if not self._root.is_dir():
                raise ConfigurationError(f"documents() needs a folder, and {self._root} is not one.")
            file = Path(index).expanduser().resolve() if index else None
            self._file = file / "documents.sqlite3" if file and file.is_dir() else file
            functions.append(self.read_around)
        reads = ToolOptions(idempotent=True, read_only=True, untrusted=untrusted, timeout=_FIRST_SEARCH_SECONDS)
        start = re.sub(r"[^\w-]+", "_", name, flags=re.ASCII)[:40] + "__" if name else ""
        tools = [tool(function, name=start + function.__name__, **reads) for function in functions]
        defaults = GroupOptions(label=name or "Documents", description="Search the documents.", category="knowledge")
        super().__init__(name or "documents", tools, **defaults | options)

    def instructions_for(self, deps: Any) -> str:
        """How to cite."""
        return _INSTRUCTIONS

    @explains_arguments
    def search(self, query: str, limit: int = 10, *, deps: Any = None) -> list[Passage]:
        """The passages that a user with these ``deps`` may see, best first. It updates the index, and blocks."""
        if limit < 1:
            raise ConfigurationError(f"limit must be at least 1, not {limit}.")
        allows = self._allows(deps)
        if self._service:
            return [each for each in _waited_for(self._service(query, deps)) if allows(each.path)][:limit]
        with self._current() as index:
            found = self._ranked(index, query, limit, allows)
            if not all(index.is_current(each.path) for each in found):
                index.update()
                found = self._ranked(index, query, limit, allows)
        return found

    def refresh(self) -> dict[str, str]:
        """Reads what has changed, and returns the files that are not searched, each with the reason."""
        if self._service:
            return {}
        with self._current(force=True) as index:
            return index.skipped()

    async def aclose(self) -> None:
        """Closes the index, unless a search is using it."""
        if self._lock.acquire(blocking=False):
            index, self._index = self._index, None
            self._lock.release()
            if index:
                index.close()

    async def search_documents(self, query: str, context: ToolContext) -> str:
        """Search the user's documents for passages that answer a question."""
        found = await in_thread(self.search, query, _SHOWN_PASSAGES, deps=context.deps)
        return self._shown(found, context) if found else await in_thread(self._nothing_found, context.deps)

    def read_around(
        self, id: str, context: ToolContext, count: Annotated[int, {"minimum": 1, "maximum": 5}] = 1
    ) -> str:
        """Read the passages before and after one that a search found.

        Args:
            id: The passage's id
            count: How many on each side
        """
        path, _, number = id.strip().removeprefix("[").removesuffix("]").removeprefix(self._prefix).rpartition("#")
        if number.isdecimal() and len(number) < 15 and self._allows(context.deps)(path):
            position = int(number) // _CHECKSUMS
            with self._current(force=True) as index:
                found = index.between(path, position - count, position + count)
            if int(number) in map(self._number, found):
                return self._shown(found, context)
        raise ToolError(
            f"There is no passage {id}. If a search gave that id, its file has changed since. Search again."
        )

    def _number(self, passage: Passage) -> int:
        """Another service answers for its own numbers, and need give none."""
        checksum = zlib.crc32(passage.text.encode())
        return (
            (passage.number or checksum % 10**6)
            if self._service
            else passage.number * _CHECKSUMS + checksum % _CHECKSUMS
        )

    def _shown(self, passages: Sequence[Passage], context: ToolContext) -> str:
        by_id = {f"{self._prefix}{each.path}#{self._number(each)}": each for each in passages}
        kept = {id: {"path": each.path, "place": each.place, "text": each.text} for id, each in by_id.items()}
        context.details = {"passages": kept}
        return "\n\n".join(
            f"[{id}] {each.place}".rstrip() + f"\n[{each.notice}]" * bool(each.notice) + f"\n{each.text}"
            for id, each in by_id.items()
        )

    @contextmanager
    def _current(self, *, force: bool = False) -> Iterator[Index]:
        with self._lock:
            if not self._root.is_dir():  # A disk that is away must not empty the index.
                raise ToolError("The folder of the documents is gone.")
            if self._index and self._index.is_deleted():
                self._index.close()
                self._index = None
            self._index = self._index or Index(self._root, self._file)
            if force or self._index.is_due():
                self._index.update()
            yield self._index

    def _allows(self, deps: Any) -> Callable[[str], bool]:
        return cache(lambda path: self._allow is None or bool(_waited_for(self._allow(path, deps))))

    def _ranked(self, index: Index, query: str, limit: int, allows: Callable[[str], bool]) -> list[Passage]:
        if not self._embedder or not query.strip():
            return index.by_words(query, limit, allows)
        depth, scores = max(limit, _FUSED_PASSAGES), defaultdict[Passage, float](float)
        for ranking in (index.by_words(query, depth, allows), index.by_meaning(query, depth, allows, self._embedder)):
            for rank, passage in enumerate(ranking, 1):
                scores[passage] += 1 / (_FUSION_OFFSET + rank)
        return sorted(scores, key=lambda passage: -scores[passage])[:limit]

    def _nothing_found(self, deps: Any) -> str:
        skipped = list(filter(self._allows(deps), self.refresh()))
        others = f" and {len(skipped) - _NAMED_FILES:,} more" * (len(skipped) > _NAMED_FILES)
        note = f"\n[Not searched: {', '.join(skipped[:_NAMED_FILES])}{others}.]" * bool(skipped)
        return f"No passage was found. Try other words, in the language of the documents.{note}"


def _waited_for(value: Any) -> Any:
    return run_sync(resolve(value)) if inspect.isawaitable(value) else value
