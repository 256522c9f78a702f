"""Which files are listed and searched, against what git itself ignores."""

import os
import random
import shutil
import subprocess

import pytest

from agent_tools import files
from tests.tools.sources.support import make_files, use

FOLDERS = ["a", "b", "Doc", "x y"]
NAMES = ["a.py", "b.log", "A.PY", "c", ".env", "#1", "!x", "é.md", "n1", "end ", "[z]"]
PIECES = [*FOLDERS, *NAMES, "*", "**", "*.py", "*.log", "?", "[ab]", "[!a]*", "n[0-9]", "\\#1", "\\!x", "end\\ ", "a**"]


def rule(chance):
    path = "/".join(chance.choices(PIECES, k=chance.choice([1, 1, 1, 2, 2, 3])))
    return chance.choice(["", "", "", "!"]) + chance.choice(["", "", "/"]) + path + chance.choice(["", "", "/", "  "])


def make_repository(root, chance):
    subprocess.run(["git", "init", "-q", "--template="], cwd=root, check=True)
    paths = ["/".join([*chance.choices(FOLDERS, k=chance.randrange(4)), chance.choice(NAMES)]) for _ in range(60)]
    make_files(root, dict.fromkeys(paths, "hit"))
    for name in [".gitignore", "a/.gitignore", "b/a/.gitignore", ".git/info/exclude"]:
        ending = chance.choice(["\n", "\r\n"])
        make_files(root, {name: ending.join(rule(chance) for _ in range(chance.randrange(8)))})


def shown_by_git(folder):
    command = ["git", "-c", f"core.excludesFile={os.devnull}", "ls-files", "-z", "--others", "--exclude-standard"]
    return set(subprocess.check_output(command, cwd=folder, text=True).split("\0")[:-1])


@pytest.mark.parametrize("seed", range(40))
def test_the_files_are_those_that_git_shows(tmp_path, seed, monkeypatch):
    assert shutil.which("rg"), "rg must be on PATH."
    make_repository(tmp_path, random.Random(seed))
    for root in [tmp_path, tmp_path / "a"]:
        expected = shown_by_git(root)
        if not expected:  # A folder that is ignored as a whole is shown when it is asked for.
            continue
        listed = use(files(root, read_secrets=True), "list_files", pattern="*").result.splitlines()
        assert {name for name in listed if not name.endswith("/")} == expected
        with_ripgrep = use(files(root, read_secrets=True), "search_files", query="hit").result
        with monkeypatch.context() as patch:
            patch.setenv("PATH", "")
            assert use(files(root, read_secrets=True), "search_files", query="hit").result == with_ripgrep
        found = {line.removesuffix(":1: hit") for line in with_ripgrep.splitlines() if line.endswith(": hit")}
        assert found == {name for name in expected if not name.endswith(".gitignore")}
