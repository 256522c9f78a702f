"""Finding the lines that match a query.

Ripgrep, where it is installed, only narrows down the files, so the result is the same without it. Files that were
skipped as secret or unreadable are named, as are ignored ones if nothing is found. A search that stopped early says so.
"""

from __future__ import annotations

import os
import re
import subprocess
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from attrs import define, field

from ...errors import ToolError
from ..documents import reader
from ..secrets import HEAD_BYTES as FIRST_BYTES
from ..secrets import KEY_MARKERS, SecretFiles, holds_private_key
from ..store_files import StoreFiles
from . import textfile
from .patterns import Glob, TooSlowError, plain_text, regular_expression
from .tree import NOT_ENTERED, OutOfTimeError, Tree

_MAX_MATCHES = 100
_MATCH_CHARS = 200
_NAMED_FILES = 5
_GLANCE_BYTES = 2**20
_GLANCE_SECONDS = 0.1
# What means one thing in a line and another in a whole file, or to ripgrep.
_PARTICULAR = re.compile(r"\(\?(?!:)|\\[AZzGKmM<>]|\[\[|&&|--|~~|\{(?!\d)|[*+?}]\+")

_ALWAYS = ["--no-config", "--null", "--hidden"]
_MATCHING = ["--files-with-matches", "--ignore-case", "--text", "--crlf"]
_ONLY_GITS_RULES = ["--no-ignore-dot", "--no-ignore-global", "--no-ignore-messages"]
# Ripgrep cannot see the text of documents, of other encodings, or of letters that are written in pieces.
_DOCUMENT = r'\x00|%PDF-|^\{\\rtf|"(?:cell_type|nbformat)"|^From:'
_DECOMPOSED = r"[\p{M}\x{1100}-\x{11FF}]"
_NOT_UTF8 = (
    r"(?-u:[\xC0-\xFF](?:[\x00-\x09\x0B\x0C\x0E-\x7F\xC0-\xFF]|$)|(?:^|[\x00-\x09\x0B\x0C\x0E-\x7F])[\x80-\xBF])"
)
_UNREADABLE = re.compile(r"(?:rg: )?(.+?): [^:]*\(os error \d+\)")


@define
class _Skipped:
    unreadable: list[str] = field(factory=list)
    secret: list[str] = field(factory=list)
    """Whether they match or not, since the answer to that would give them away a letter at a time."""


class Query:
    def __init__(self, text: str, is_regex: bool) -> None:
        self.text = text = _composed(text)
        self.is_regex = is_regex
        self.is_portable = not (is_regex and _PARTICULAR.search(text))
        self._pattern = regular_expression(text) if is_regex else plain_text(text)

    def position_in(self, line: str) -> int | None:
        return self._pattern.find(line)

    def may_be_in(self, content: str) -> bool:
        """One look at many lines is much quicker than one at each."""
        if not self.is_regex and self.text.isascii() and content.isascii():
            return self.text.lower() in content.lower()
        try:
            return not self.is_portable or self._pattern.find(content, _GLANCE_SECONDS) is not None
        except TooSlowError:
            return True


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def in_file(file: Path, tree: Tree, query: Query) -> str:
    return _report(_matches(textfile.opened(file)[0], tree.name(str(file)), query, tree), query, None, _Skipped())


def in_tree(tree: Tree, query: Query, glob: Glob | None, ripgrep: str | None, secrets: SecretFiles | None) -> str:
    candidates = _candidates(ripgrep, tree, query, glob, secrets) if ripgrep else None
    files: Iterable[str]
    if candidates is None:
        files = (entry.path for entry in chain.from_iterable(tree.levels()) if entry.is_file(follow_symlinks=False))
    else:
        # In the order of the walk: the shallowest first.
        candidates.sort(key=lambda path: (path.count(os.sep), path.replace(os.sep, "\0")))
        files = filter(tree.shows, candidates)
    skipped = _Skipped()
    return _report(_matches_in_all(files, tree, query, glob, secrets, skipped), query, glob, skipped, tree)


def _matches_in_all(
    files: Iterable[str], tree: Tree, query: Query, glob: Glob | None, secrets: SecretFiles | None, skipped: _Skipped
) -> Iterator[str]:
    stores, documents = StoreFiles(), []
    for file in files:
        tree.check_time()
        name = tree.name(file)
        if (glob and not glob.fits(name)) or file in stores:
            continue
        try:
            with open(file, "rb", buffering=0) as stream:
                start = stream.read(FIRST_BYTES)
                if secrets and (secrets.by_name(file) or holds_private_key(start)):
                    skipped.secret.append(name)
                    continue
                rest = stream.read(_GLANCE_BYTES) if len(start) == FIRST_BYTES else b""
            if reader.kind_of(start + rest, name):
                documents.append((file, name))
            elif len(rest) == _GLANCE_BYTES or query.may_be_in(_composed(reader.read(start + rest).text)):
                yield from _matches(textfile.opened(Path(file))[0], name, query, tree)
        except (OSError, ValueError):
            skipped.unreadable.append(name)
    for file, name in documents:  # Last, because they take longest.
        tree.check_time()
        try:
            blocks = textfile.opened(Path(file))[0]
        except (OSError, ValueError, ToolError):
            skipped.unreadable.append(name)
        else:
            yield from _matches(blocks, name, query, tree)


def _matches(blocks: Iterable[str], name: str, query: Query, tree: Tree) -> Iterator[str]:
    first = 1
    for block in map(_composed, blocks):
        tree.check_time()
        lines = block.removesuffix("\n").split("\n") if query.may_be_in(block) else []
        for number, line in enumerate(lines, first):
            tree.check_time()
            position = query.position_in(line)
            if position is not None:
                start = max(position - _MATCH_CHARS // 2, 0) if len(line) > _MATCH_CHARS else 0
                yield f"{name}:{number}: {line[start : start + _MATCH_CHARS].strip()}"
        first += block.count("\n")


def _report(
    matches: Iterator[str], query: Query, glob: Glob | None, skipped: _Skipped, tree: Tree | None = None
) -> str:
    lines: list[str] = []
    try:
        for match in matches:
            if len(lines) == _MAX_MATCHES:
                lines.append(f"[Only the first {_MAX_MATCHES} are shown. Narrow the query or the path.]")
                break
            lines.append(match)
    except OutOfTimeError as error:
        lines.append(f"[The search is incomplete. {error}]")
    if not lines:
        lines.append(f"No line {'matches' if query.is_regex else 'contains'} {query.text!r}.")
        if "\n" in query.text or (query.is_regex and "\\n" in query.text):
            lines.append("[A match cannot span lines. Search for one of them.]")
        if glob:
            lines.append("[Only files that fit the glob, and are not ignored, were searched.]")
        elif tree and (ignored := _ignored(tree)):
            lines.append(f"[Not searched, as ignored: {_some_of(ignored)}. Give one as the path to search it.]")
    if skipped.unreadable:
        lines.append(f"[Not searched, as not readable: {_some_of(skipped.unreadable)}. read_file says why.]")
    if skipped.secret:
        lines.append(skipped_secrets(skipped.secret))
    return "\n".join(lines)


def _ignored(tree: Tree) -> list[str]:
    if not tree.ignored:  # Ripgrep may have done the walking.
        with suppress(OutOfTimeError):
            list(tree.levels())
    return tree.ignored


def skipped_secrets(names: list[str]) -> str:
    return f"[Not searched, as they may hold secrets: {_some_of(names)}. read_file asks the user first.]"


def _some_of(names: list[str]) -> str:
    others = f" and {len(names) - _NAMED_FILES:,} more" if len(names) > _NAMED_FILES else ""
    return ", ".join(names[:_NAMED_FILES]) + others


def _candidates(
    program: str, tree: Tree, query: Query, glob: Glob | None, secrets: SecretFiles | None
) -> list[str] | None:
    """At least the files in which the query is and the secret ones, or None if ripgrep cannot tell."""
    if not query.is_portable:
        return None
    expressions = [query.text if query.is_regex else re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", query.text), _DOCUMENT]
    if query.is_regex or not query.text.isascii():
        expressions += [_NOT_UTF8, _DECOMPOSED]
    command = [program, *_ALWAYS, *_ignoring(tree), *_only_names(glob)]
    if secrets:
        expressions += [f"(?-i:{marker})" for marker in KEY_MARKERS]
    found = _listed([*command, *_MATCHING, *(f"--regexp={each}" for each in expressions)], tree)
    if found is None or not secrets:
        return found
    every = _listed([*command, "--files"], tree)
    return None if every is None else list({*found, *filter(secrets.by_name, every)})


def _listed(command: list[str], tree: Tree) -> list[str] | None:
    try:
        found = subprocess.run(
            [*command, "--", tree.start], stdin=subprocess.DEVNULL, capture_output=True, timeout=tree.seconds_left
        )
    except subprocess.TimeoutExpired:
        raise OutOfTimeError from None
    except (OSError, ValueError):
        return None
    complaints = [_UNREADABLE.fullmatch(line) for line in os.fsdecode(found.stderr).splitlines()]
    if found.returncode not in (0, 1) and not (complaints and all(complaints)):
        return None
    files = os.fsdecode(found.stdout).split("\0")[:-1]
    unreadable = [complaint[1] for complaint in complaints if complaint and complaint[1].startswith(tree.start)]
    return files + [file for file in unreadable if os.path.isfile(file) and not os.path.islink(file)]


def _ignoring(tree: Tree) -> list[str]:
    options = [*_ONLY_GITS_RULES, *(f"--glob=!{name}/" for name in NOT_ENTERED)]
    if not tree.has_rules:
        return [*options, "--no-ignore"]
    if not tree.inherits_rules:
        return [*options, "--no-require-git", "--no-ignore-parent"]
    return options


def _only_names(glob: Glob | None) -> list[str]:
    """As a file type, because ripgrep's own globs would bring back ignored files."""
    if not glob or glob.excludes or glob.folders:
        return []
    names = [each.rpartition("/")[2] for each in glob.alternatives]
    if not all(re.fullmatch(r"[\w*.-]+", name, re.ASCII) for name in names):
        return []
    in_any_case = [re.sub(r"[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", name.lower()) for name in names]
    return [*(f"--type-add=wanted:{name}" for name in in_any_case), "--type=wanted"]
