"""Listing and searching. Each test runs without ripgrep, and with it where it is installed."""

import shutil

import pytest

from agent_core import Agent
from agent_core.testing import ScriptedModel
from agent_tools import Conversations, files
from agent_tools.sources.files import patterns, tree
from tests.tools.sources.documents.support import docx
from tests.tools.sources.support import make_files, pdf_of, use


@pytest.fixture(params=["alone", "ripgrep"])
def search(request, tmp_path, monkeypatch):
    if request.param == "alone":
        monkeypatch.setenv("PATH", "")
    elif not shutil.which("rg"):
        pytest.skip("ripgrep is not installed.")
    return lambda query, **arguments: use(files(tmp_path), "search_files", query=query, **arguments).result


def names(result):
    return [line.partition(":")[0] for line in result.splitlines()]


GLOBS = {
    "src/**/*.py": "src/a.py src/x/y/B.PY",
    "*.{ts,tsx}": "web/app.ts web/view.tsx",
    "{web,src}/*.{py,ts}": "src/a.py web/app.ts",
    "./*.py": "top.py",
    "**/y/*": "src/x/y/B.PY",
    "b.p?": "src/x/y/B.PY",
    "*.yml": ".github/ci.yml",
}


@pytest.mark.parametrize("glob", GLOBS)
def test_globs_choose_the_files(tmp_path, search, glob):
    others = ["lib/src/c.py", "top.py", ".github/ci.yml", "web/app.ts", "web/view.tsx"]
    make_files(tmp_path, dict.fromkeys(["src/a.py", "src/x/y/B.PY", *others], "hit"))
    assert use(files(tmp_path), "list_files", pattern=glob).result.split() == GLOBS[glob].split()
    assert sorted(names(search("hit", glob=glob))) == GLOBS[glob].split()


def test_globs_as_models_write_them(tmp_path, search):
    make_files(tmp_path, dict.fromkeys(["app/[id]/a.tsx", "app/b.ts", "lib/tests/c.py", "Smith, J.md"], "hit"))
    for glob, found in {
        "app/[id]/*.tsx": "a.tsx",
        "[bc].*": "b.ts c.py",
        "*.ts, *.tsx": "a.tsx b.ts",
        "Smith, J*": "Smith, J.md",
        "app/": "a.tsx b.ts",
        "tests": "c.py",
        "app/*": "b.ts",
        f"{tmp_path.resolve()}/app/*.ts": "b.ts",
        "!{app,tests/}": "Smith, J.md",
    }.items():
        assert " ".join(sorted(name.rpartition("/")[2] for name in names(search("hit", glob=glob)))) == found, glob
    assert use(files(tmp_path), "list_files", pattern="tests").result == "lib/tests/"


def test_an_empty_result_says_what_could_not_have_been_found(tmp_path, search):
    make_files(tmp_path, {"a.py": "one\ntwo"})
    assert "cannot span lines" in search("one\ntwo") and "cannot span lines" in search(r"e\nt", regex=True)
    assert "fit the glob" in search("one", glob="*.js")
    assert search("three") == "No line contains 'three'."


def test_a_pdf_that_is_named_is_searched_in_its_text(tmp_path):
    make_files(tmp_path, {"a.pdf": pdf_of("Tides", "Café")})
    assert use(files(tmp_path), "search_files", query="café", path="a.pdf").result == "a.pdf:4: Café"


def test_a_glob_can_begin_at_the_searched_folder_or_exclude(tmp_path, search):
    make_files(tmp_path, dict.fromkeys(["src/x/a.py", "src/b.md"], "hit"))
    for glob in ["x/*.py", "src/x/*.py", "!*.md"]:
        assert names(search("hit", path="src", glob=glob)) == ["src/x/a.py"]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("query", "lines"),
    [(r"^def \w+\(\):$", [1]), (r"(\d)\1", [2]), (r"x(?!\s)", [3]), (r"\Ax", [2]), ("(?-i)É", []), ("É|^DEF", [1, 2])],
)
def test_regular_expressions_match_lines(tmp_path, search, query, lines, ending):
    make_files(tmp_path, {"a": f"\ufeffdef f():{ending}x = 11 é{ending}max{ending}"})
    assert [int(line.split(":")[1]) for line in search(query, regex=True).splitlines() if line[0] == "a"] == lines


def test_a_plain_query_is_never_a_pattern_or_an_option(tmp_path, search):
    make_files(tmp_path, {"a": "--files\n[a.c]* \\d {9999999} #&~<\nabc"})
    assert search("--files") == "a:1: --files" and search("[a.c]* \\d {9999999} #&~<").startswith("a:2:")


def test_bad_and_endless_patterns_are_refused(tmp_path, search, monkeypatch):
    monkeypatch.setattr(patterns.Pattern.find, "__defaults__", (0.05,))
    make_files(tmp_path, {"a": "a" * 200 + "!"})
    assert "not a regular expression" in search("(", regex=True)
    assert "takes too long" in search(r"^(a|aa|(?=a)a)+\1$", regex=True)
    assert "repeats something more than" in search("(a{9999}){9999}", regex=True)
    assert "alternatives" in search("a", glob="{1..9999999}")


def test_a_search_that_runs_out_of_time_says_so(tmp_path, search, monkeypatch):
    monkeypatch.setattr(tree, "_SECONDS", -1)
    make_files(tmp_path, {"a": "hit"})
    assert "Narrow the path" in search("hit")


def test_ignored_files_are_left_out_unless_their_folder_is_asked_for(tmp_path, search):
    rules = {".gitignore": "\ufeffdist/\r\n*.log\r\n!keep.log\r\nout/*\r\n", "src/.gitignore": "/made.py"}
    found = ["keep.log", "src/a.py", "src/x/made.py"]
    ignored = ["dist/b.js", "out/c.js", "src/a.log", "src/made.py", "node_modules/d.js"]
    make_files(tmp_path, rules | dict.fromkeys(found + ignored, "hit"))
    assert names(search("hit")) == found and names(search("hit", path="src")) == found[1:]
    assert not set(ignored) & set(use(files(tmp_path), "list_files").result.split())
    assert names(search("hit", glob="*.log")) == ["keep.log"]
    for name in ignored:
        assert names(search("hit", path=name if name.startswith("src") else name.split("/")[0])) == [name]


def test_text_is_found_however_it_was_saved(tmp_path, search):
    saved = {encoding: "un café noir".encode(encoding) for encoding in ("cp1252", "utf-16")}
    saved |= {"pieces": "un cafe\u0301 noir", "word": docx("un café noir")}
    make_files(tmp_path, saved | {"zip": b"PK\x03\x04\0"})
    for query in ("café", "cafe\u0301"):
        *found, skipped = search(query).splitlines()
        assert set(found) == {f"{name}:1: un café noir" for name in saved} and "not readable: zip" in skipped


def test_a_search_that_finds_nothing_names_what_is_ignored(tmp_path, search):
    make_files(tmp_path, {"a/.gitignore": "data/", "a/data/b": "hit", "a/c": ""})
    assert "Not searched, as ignored: a/data/." in search("hit")


def test_a_match_deep_in_a_large_file_is_found(tmp_path, search):
    make_files(tmp_path, {"a": ("é" * 999 + "\n") * 600 + "hit"})
    assert search("hit") == "a:601: hit"


def test_a_stores_files_are_neither_opened_nor_named(tmp_path, search):
    with Conversations(Agent(ScriptedModel("Noted")), tmp_path / "chats.db") as store:
        store.open("a").send("A secret")
        (tmp_path / "copy.txt").hardlink_to(tmp_path / "chats.db")
        (tmp_path / ".gitignore").hardlink_to(tmp_path / "chats.db-wal")
        assert search("secret") == "No line contains 'secret'."
        (tmp_path / "chats.db.txt").write_text("No secret")
        assert search("secret") == "chats.db.txt:1: No secret"
