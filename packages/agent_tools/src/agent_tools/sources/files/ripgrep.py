"""Asks ripgrep which files are worth opening."""

from __future__ import annotations

import os
import re
import subprocess

from ..secrets import KEY_MARKERS, SecretFiles
from .patterns import Glob
from .search import Query
from .tree import NOT_ENTERED, OutOfTimeError, Tree

_ALWAYS = ["--no-config", "--null", "--hidden"]
_MATCHING = ["--files-with-matches", "--ignore-case", "--text", "--crlf"]
_ONLY_GITS_RULES = ["--no-ignore-dot", "--no-ignore-global", "--no-ignore-messages"]
# Files that are not UTF-8 are wanted too, so that the result can name them and does not just miss them.
_BINARY = r"\x00"
_NOT_UTF8 = (
    r"(?-u:[\xC0-\xFF](?:[\x00-\x09\x0B\x0C\x0E-\x7F\xC0-\xFF]|$)|(?:^|[\x00-\x09\x0B\x0C\x0E-\x7F])[\x80-\xBF])"
)
_UNREADABLE = re.compile(r"(?:rg: )?(.+?): [^:]*\(os error \d+\)")


def candidates(
    program: str, tree: Tree, query: Query, glob: Glob | None, secrets: SecretFiles | None
) -> list[str] | None:
    """At least the files in which the query is and the secret ones, or None if ripgrep cannot tell."""
    if not query.is_portable:
        return None
    expressions = [query.text if query.is_regex else re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", query.text), _BINARY]
    if not query.text.isascii():
        expressions.append(_NOT_UTF8)
    command = [program, *_ALWAYS, *_ignoring(tree), *_only_names(glob)]
    if secrets:
        expressions.append(f"(?-i:{KEY_MARKERS})")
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
