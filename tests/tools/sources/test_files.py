import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_core import Agent, ConfigurationError
from agent_core.testing import ScriptedModel
from agent_tools import approve, calls, files
from tests.tools.sources.support import ask, run, use

SAVED = {
    "clean": "café\nRed green\n".encode(),
    "crlf": "café\r\nRed green\r\n".encode(),
    "cr": "café\rRed green\r".encode(),
    "bom": "café\r\nRed green\r\n".encode("utf-8-sig"),
}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def group(root):
    return files(root, needs_approval=False)


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(root, group, form):
    (root / "a.txt").write_bytes(SAVED[form])
    assert use(group, "read_file", path="a.txt").result == "café\nRed green\n"
    assert use(group, "search_files", query="RED").result == "a.txt:2: Red green"


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("change", ["edit", "write"])
def test_a_change_keeps_line_ends_mark_and_permissions(root, group, form, change):
    file = root / "a.txt"
    file.write_bytes(SAVED[form])
    file.chmod(0o751)
    if change == "edit":
        use(group, "edit_file", path="a.txt", old="café\nRed", new="thé\n\\1")
    else:
        use(group, "write_file", path="a.txt", content="thé\n\\1 green\n")
    assert file.read_bytes() == SAVED[form].replace(b"caf", b"th").replace(b"Red", b"\\1")
    assert file.stat().st_mode & 0o777 == 0o751
    assert os.listdir(root) == ["a.txt"]


def test_an_edit_leaves_mixed_line_ends_alone(root, group):
    (root / "a").write_bytes(b"a\nb\r\nc\n")
    use(group, "edit_file", path="a", old="b", new="x\ny")
    assert (root / "a").read_bytes() == b"a\nx\r\ny\r\nc\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_and_never_edited(root, group, encoding):
    (root / "a").write_bytes(content := "café".encode(encoding))
    assert "UTF-8" in use(group, "read_file", path="a").result
    assert "Not searched" in use(group, "search_files", query="caf").result
    assert use(group, "edit_file", path="a", old="c", new="k").status == "error"
    assert (root / "a").read_bytes() == content


@pytest.mark.parametrize(("old", "problem"), [("x", "not in it"), ("aa", "more than once"), ("", "not valid")])
def test_an_unclear_edit_changes_nothing(root, group, old, problem):
    (root / "a").write_text("aaa")
    assert problem in use(group, "edit_file", path="a", old=old, new="b").result
    assert (root / "a").read_text() == "aaa"


def test_nothing_outside_the_root_is_reached(root, group):
    outside = root.with_name("root-other")
    outside.mkdir()
    (outside / "s.txt").write_text("hidden")
    (root / "folder").symlink_to(outside)
    (root / "link").symlink_to(outside / "s.txt")
    (root / "dangling").symlink_to(outside / "new")
    for path in ["../root-other/s.txt", str(outside / "s.txt"), "folder/s.txt", "link", "dangling", "no/../link"]:
        assert "outside" in use(group, "read_file", path=path).result
        assert "outside" in use(group, "write_file", path=path, content="x").result
    assert "outside" in use(group, "list_files", path="folder").result
    assert "s.txt" not in use(group, "list_files").result
    assert use(group, "search_files", query="hid").result.startswith("No line")
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("s.txt", "hidden")]


def test_a_link_inside_the_root_is_written_through(root, group):
    (root / "real").write_text("a")
    (root / "link").symlink_to("real")
    use(group, "write_file", path="link", content="b")
    assert (root / "link").is_symlink() and (root / "real").read_text() == "b"


def test_things_that_are_not_writable_text_give_errors(root, group):
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    (root / "locked").write_text("a")
    (root / "locked").chmod(0o444)
    for path, problem in {"pipe": "regular", ".": "folder", "no": "not exist", "a\0": "null", "loop": "links"}.items():
        assert problem in use(group, "read_file", path=path).result
    assert "read-only" in use(group, "write_file", path="locked", content="b").result
    assert use(group, "search_files", query="a").result == "locked:1: a"


def test_a_failed_write_leaves_the_old_content(root, group, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (root / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space" in use(group, "write_file", path="a", content="new").result
    assert [(file.name, file.read_text()) for file in root.iterdir()] == [("a", "old")]


def test_a_long_file_is_read_whole_in_pages(root, group):
    (root / "a").write_text(text := "".join(f"line {n}\n" for n in range(5000)))
    pages, line = [], "1"
    while line:
        page, _, line = use(group, "read_file", path="a", start_line=int(line)).result.partition("[There is more.")
        pages.append(page)
        line = line.rpartition("=")[2].strip(".]")
    assert len(pages) > 2 and "".join(pages) == text


def test_an_image_is_attached(root, group):
    (root / "a.PNG").write_bytes(b"\x89PNG")
    assert use(group, "read_file", path="a.PNG").media[0].media_type == "image/png"


def test_listing_shows_a_small_tree_whole_and_finds_by_pattern(root, group):
    for path in ["src/deep/a.py", "B.PY", "c.txt", ".git/config"]:
        use(group, "write_file", path=path, content="")
    assert use(group, "list_files").result.split() == [".git/", "B.PY", "c.txt", "src/", "src/deep/", "src/deep/a.py"]
    for pattern in ["*.py", "**/*.py"]:
        assert use(group, "list_files", pattern=pattern).result.split() == ["B.PY", "src/deep/a.py"]


def test_a_search_says_when_it_stops_early(root, group):
    (root / "a").write_text("f(x\n" * 500)
    lines = use(group, "search_files", query="f(x").result.splitlines()
    assert len(lines) == 101 and "first 100" in lines[-1]


def test_writes_wait_for_approval_and_reads_do_not(root):
    replies = [ask("list_files"), ask("write_file", path="a", content="b")], "Done"
    agent = Agent(ScriptedModel(*replies), tools=[files(root)])
    paused = agent.run("Go").context
    assert [call.status for call in calls(paused)] == ["ok", "pending"] and not (root / "a").exists()
    agent.run(context=approve(paused, calls(paused)[1].id))
    assert (root / "a").read_text() == "b"


def test_read_only_and_a_missing_root(root):
    assert "Unknown tool" in use(files(root, read_only=True), "write_file", path="a", content="").result
    with pytest.raises(ConfigurationError, match="folder"):
        files(root / "no")


def test_fault_45_parallel_edits_to_one_file_lose_data(root, group):
    (root / "a").write_text("red green")
    edits = [ask("edit_file", path="a", old=o, new=n) for o, n in [("red", "r1"), ("green", "G"), ("r1", "R")]]
    assert calls(run([group], [*edits, ask("read_file", path="./a")]).context)[-1].result == "R G"


def test_edits_from_different_runs_all_survive(root, group):
    (root / "a").write_text("".join(f"<{n}>" for n in range(20)))
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda n: use(group, "edit_file", path="a", old=f"<{n}>", new="."), range(20)))
    assert (root / "a").read_text() == "." * 20
