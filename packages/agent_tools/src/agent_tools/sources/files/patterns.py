"""Globs, ignore files and regular expressions, none of which can be made to run for long."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

import bracex
import regex
from wcmatch import glob

from ...errors import ToolError

_MATCH_SECONDS = 2.0
_MAX_ALTERNATIVES = 200
_MAX_REPEATS = 100_000
_LIKE_A_FOLDER = re.compile(r"/$|(?:^|/)\.?[^/*?.]+$")
_AS_GIT = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | glob.CASE


class Pattern:
    """Python's own engine cannot be interrupted, and holds up every thread while it backtracks."""

    def __init__(self, expression: str, flags: int = 0) -> None:
        self._compiled = regex.compile(expression, flags)

    def find(self, text: str, seconds: float = _MATCH_SECONDS) -> int | None:
        """Where it first matches."""
        try:
            match = self._compiled.search(text, timeout=seconds)
        except TimeoutError:
            raise TooSlowError("The pattern takes too long to match. Simplify it: avoid repeats of repeats.") from None
        return match.start() if match else None


class TooSlowError(ToolError):
    """A pattern was given up."""


def plain_text(query: str) -> Pattern:
    return Pattern(regex.escape(query), regex.IGNORECASE)


def regular_expression(query: str) -> Pattern:
    """In any letter case, and with ``^`` and ``$`` at each line."""
    # The engine writes counted repeats out in full, so nested ones could fill the memory.
    counts = re.findall(r"([)}]?)\s*\{(\d+)(?=[,}])", query)
    nested = math.prod(max(int(count), 1) for after, count in counts if after)
    if nested * max([1, *(int(count) for after, count in counts if not after)]) > _MAX_REPEATS:
        raise ToolError(f"The regular expression repeats something more than {_MAX_REPEATS:,} times. Use + or *.")
    try:
        return Pattern(query, regex.IGNORECASE | regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"That is not a regular expression: {error}. For a plain text, leave regex out.") from None


def _any_of(globs: Iterable[str], flags: int = 0) -> Pattern | None:
    expressions = [expression for each in globs for expression in glob.translate(each, flags=_AS_GIT)[0]]
    if not expressions:
        return None
    return Pattern("|".join(expressions), flags)


class _Globs:
    """As in a ``.gitignore``, a glob without a slash fits a name at any depth, and one with a slash a whole path."""

    def __init__(self, globs: list[str], flags: int = 0) -> None:
        self._names = _any_of((each for each in globs if "/" not in each), flags)
        self._paths = _any_of((each.lstrip("/") for each in globs if "/" in each), flags)

    def fit(self, path: str) -> bool:
        if self._names and self._names.find(path.rpartition("/")[2]) is not None:
            return True
        return bool(self._paths and self._paths.find(path) is not None)


class Glob:
    """A model's glob, in any letter case and with braces. Its paths begin at the root, or at the searched folder."""

    def __init__(self, text: str, root: str, searched: str, *, with_contents: bool) -> None:
        """``with_contents`` makes a folder stand for all that it holds, as it always does in an exclusion."""
        self.excludes = text.startswith("!")
        text = text.removeprefix("!").strip()
        if text.startswith(f"{root}/"):
            text = text.removeprefix(root)
        try:
            expanded = bracex.expand(text, keep_escapes=True, limit=_MAX_ALTERNATIVES)
        except bracex.ExpansionLimitException:
            raise ToolError(f"The braces of the glob give more than {_MAX_ALTERNATIVES} alternatives.") from None
        globs = [re.sub(r"^\./", "/", each) for listed in expanded for each in _split_at_commas(listed)]
        # Web frameworks have folders such as [id], so brackets also stand for themselves.
        globs += [re.sub(r"(?<!\\)\[", r"\\[", each) for each in globs if "[" in each]
        self.alternatives = [each.rstrip("/") for each in globs]
        self.folders: list[str] = []
        if with_contents or self.excludes:
            self.folders = [each.rstrip("/") for each in globs if _LIKE_A_FOLDER.search(each)]
        self._globs = _Globs(self.alternatives, regex.IGNORECASE)
        self._folders = _Globs(self.folders, regex.IGNORECASE)
        self._searched = f"{searched}/"

    def fits(self, path: str) -> bool:
        """Whether it names the path, or a folder that holds it."""
        forms = {path, path.removeprefix(self._searched)}
        is_named = any(map(self._globs.fit, forms))
        if self.folders and not is_named:
            parents = (form[: slash.start()] for form in forms for slash in re.finditer("/", form))
            is_named = any(map(self._folders.fit, parents))
        return is_named != self.excludes


def _split_at_commas(text: str) -> list[str]:
    """``*.ts, *.tsx`` is two globs, but a comma may also be part of a name."""
    pieces = [piece.strip() for piece in text.split(",")]
    if all("*" in piece for piece in pieces):
        return pieces
    return [text]


class IgnoreFile:
    """The rules of a ``.gitignore``. The last that fits decides, so they are kept in runs of one verdict."""

    def __init__(self, text: str) -> None:
        runs: list[tuple[bool, list[str]]] = []
        for line in text.split("\n"):
            rule = _trimmed(line.removesuffix("\r"))
            if rule.strip("!/") and not rule.startswith("#"):
                ignores = not rule.startswith("!")
                if not runs or runs[-1][0] != ignores:
                    runs.append((ignores, []))
                runs[-1][1].append(rule.removeprefix("!"))
        runs.reverse()
        self._for_folders = [(ignores, _Globs([rule.removesuffix("/") for rule in run])) for ignores, run in runs]
        self._for_files = [(ignores, _Globs([rule for rule in run if rule[-1] != "/"])) for ignores, run in runs]

    def ignores(self, path: str, is_folder: bool) -> bool | None:
        """None if no rule fits."""
        for ignores, globs in self._for_folders if is_folder else self._for_files:
            if globs.fit(path):
                return ignores
        return None


def _trimmed(line: str) -> str:
    """Spaces at the end count only after a backslash."""
    rule = line.rstrip(" ")
    backslashes = len(rule) - len(rule.rstrip("\\"))
    if backslashes % 2 == 0:
        return rule
    return "" if rule == line else f"{rule} "
