import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from agent_core import Agent, ConfigurationError, Context
from agent_core.testing import ScriptedModel
from agent_tools import approve, calls, files
from tests.tools.sources.support import ask, make_files, pdf_of, run, use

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


@pytest.mark.parametrize(("mark", "encoding"), [("", "cp1252"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")])
def test_another_encoding_is_read_and_kept(root, group, mark, encoding):
    (root / "a").write_bytes(f"{mark}café Müller\r\n".encode(encoding))
    notice = "" if mark else "[Read as cp1252, which is a guess.]\n"
    assert use(group, "read_file", path="a").result == f"{notice}café Müller\n"
    use(group, "edit_file", path="a", old="café", new="thé")
    assert (root / "a").read_bytes() == f"{mark}thé Müller\r\n".encode(encoding)
    use(group, "write_file", path="a", content="crème\n")
    assert (root / "a").read_bytes() == f"{mark}crème\r\n".encode(encoding)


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


def test_parallel_edits_to_one_file_lose_nothing(root, group):
    (root / "a").write_text("red green")
    edits = [ask("edit_file", path="a", old=o, new=n) for o, n in [("red", "r1"), ("green", "G"), ("r1", "R")]]
    assert calls(run([group], [*edits, ask("read_file", path="./a")]).context)[-1].result == "R G"


def test_edits_from_different_runs_all_survive(root, group):
    (root / "a").write_text("".join(f"<{n}>" for n in range(20)))
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda n: use(group, "edit_file", path="a", old=f"<{n}>", new="."), range(20)))
    assert (root / "a").read_text() == "." * 20


def test_a_range_of_lines_is_read(root, group):
    (root / "a").write_text("1\n2\n3\n4\n")
    ranges = {(2, 3): "2\n3\n", (0, 1): "1\n", (4, 99): "4\n", (3, -1): "3\n4\n", (5, 9): "a ends at line 4."}
    for (start, end), text in ranges.items():
        assert use(group, "read_file", path="a", start_line=start, end_line=end).result == text
    assert "comes before" in use(group, "read_file", path="a", start_line=3, end_line=2).result


def test_an_image_is_attached_with_the_type_that_its_bytes_have(root, group):
    images = {"a.PNG": b"\x89PNG", "photo.png": b"\xff\xd8\xff\xe0", "blob": b"RIFF\n\0\0\0WEBPVP8 "}
    make_files(root, {"page.png": "<p>404", **images})
    page, *read = (use(group, "read_file", path=path) for path in ["page.png", *images])
    assert (page.result, page.media) == ("<p>404", ())
    assert [call.media[0].media_type for call in read] == ["image/png", "image/jpeg", "image/webp"]


def test_a_text_is_not_taken_for_a_gif_nor_a_padded_pdf_for_text(root, group):
    make_files(root, {"a": "GIF89a is a format", "b": b"GIF89a  ! \x80\0\0", "c": b"\r\n" + pdf_of("Tides")})
    text, image, pdf = (use(group, "read_file", path=path) for path in "abc")
    assert (text.result, image.media[0].media_type) == ("GIF89a is a format", "image/gif")
    assert pdf.result == "[Page 1 of 1]\nTides\n"


def test_a_refused_change_says_where_the_trouble_is(root, group):
    make_files(root, {"a": "y\r\nx\r\ny\r\nx"})
    assert "at lines 2 and 4" in use(group, "edit_file", path="a", old="x", new="z").result
    assert "is a file, not a folder" in use(group, "write_file", path="a/b", content="").result
    assert "names a folder" in use(group, "write_file", path="new/", content="").result


def test_a_pdf_is_read_as_lines_of_text(root, group):
    make_files(root, {"a.pdf": pdf_of("Café", "Tides"), "scan.pdf": pdf_of(""), "cut.pdf": b"%PDF-1.4\n1 0"})
    assert use(group, "read_file", path="a.pdf").result == "[Page 1 of 2]\nCafé\n[Page 2 of 2]\nTides\n"
    assert use(group, "read_file", path="a.pdf", start_line=4).result == "Tides\n"
    assert "OCR" in use(group, "read_file", path="scan.pdf").result
    assert "damaged" in use(group, "read_file", path="cut.pdf").result


def test_a_change_that_the_encoding_cannot_hold_is_refused(root, group):
    (root / "a").write_bytes(content := ("plain\r\n" * 9999 + "café").encode("cp1252"))
    assert "cp1252, which has no '→'" in use(group, "write_file", path="a", content="→").result
    assert (root / "a").read_bytes() == content


@pytest.mark.parametrize(
    ("old", "difference"),
    [
        ("12 EUR each", "Line 51 has '\\xa0' (no-break space) where you gave 1 space."),
        ("def fare():\n    return 1", "Line 53 has 1 tab where you gave 4 spaces."),
        ("it's late", "Line 54 has '’' (right single quotation mark) where you gave \"'\"."),
        ("def Fare():", "Line 52 has 'fare' where you gave 'Fare'."),
        ("return 1\nit’s late", "Line 53 has 2 spaces where you gave nothing."),
        ("def fare():\nit’s late", "Line 53 has '\\treturn 1  \\n' where you gave nothing."),
    ],
)
def test_an_edit_that_does_not_match_shows_the_nearest_text_and_the_difference(root, group, old, difference):
    text = "each def\n" * 50 + "Fare: 12\xa0EUR each way\ndef fare():\n\treturn 1  \nit’s late\n" + "other\n" * 50
    make_files(root, {"a": text.replace("\n", "\r\n")})
    result = use(group, "edit_file", path="a", old=old, new="x").result
    assert [line for line in result.splitlines() if line.startswith("Line")] == [difference]
    assert "nearest text begins at line 5" in result and "\r" not in result


def test_an_edit_far_from_any_text_or_in_a_huge_line_gets_a_short_answer(root, group):
    make_files(root, {"a": "x=1;" * 50_000 + "timeout =\t9;" + "y=2;" * 50_000})
    assert "nearest" not in use(group, "edit_file", path="a", old="nothing alike", new="x").result
    result = use(group, "edit_file", path="a", old="timeout = 9", new="x").result
    assert "1 tab where you gave 1 space" in result and len(result) < 500


def then(action, reply):
    """A scripted reply that first does something behind the model's back."""
    return lambda request: (action(), [reply])[1]


def test_a_write_is_refused_until_a_file_that_changed_is_read_again(root, group):
    make_files(root, {"a": "first"})
    read, write = ask("read_file", path="./a"), ask("write_file", path="a", content="mine")
    change = then(lambda: make_files(root, {"a": "other"}), write)
    edit = ask("edit_file", path="a", old="o", new="O")
    _, refused, _, refused_again, seen, written = calls(run([group], read, change, edit, write, read, write).context)
    assert refused.result == refused_again.result and "changed since it was read" in refused.result
    assert (seen.result, written.status, (root / "a").read_text()) == ("Other", "ok", "mine")


def test_its_own_changes_and_a_save_of_the_same_text_do_not_stop_a_write(root, group):
    make_files(root, {"a": "first"})
    write = ask("write_file", path="a", content="mine")
    edit = then(lambda: make_files(root, {"a": "first"}), ask("edit_file", path="a", old="first", new="second"))
    result = run([group], ask("read_file", path="a"), edit, write, ask("write_file", path="a", content="last"))
    assert {call.status for call in calls(result.context)} == {"ok"}


@pytest.mark.parametrize("before", [{}, {"a": "first"}])
def test_an_approval_is_for_the_file_as_it_was_when_the_write_began_to_wait(root, before):
    make_files(root, before)
    paused = Context.from_json(run([files(root)], ask("write_file", path="a", content="mine")).context.to_json())
    make_files(root, {"a": "other"})
    agent = Agent(ScriptedModel("Done"), tools=[files(root)])
    paused = agent.run(context=paused).context
    (write,) = calls(agent.run(context=approve(paused, calls(paused)[0].id)).context)
    assert (write.status, (root / "a").read_text()) == ("error", "other")


def test_an_edit_keeps_a_files_attributes_which_hold_its_access_list(tmp_path):
    (file := tmp_path / "pay.txt").write_text("10")
    try:
        os.setxattr(file, "user.origin", b"payroll")
    except (AttributeError, OSError):
        pytest.skip("this system has no extended attributes")
    os.utime(file, (0, 0))
    use(files(tmp_path, needs_approval=False), "edit_file", path="pay.txt", old="10", new="20")
    assert (file.read_text(), os.getxattr(file, "user.origin")) == ("20", b"payroll") and file.stat().st_mtime > 0


def test_a_file_that_changed_must_be_read_again_to_its_end(root, group):
    make_files(root, {"a": "1\n2\n3\n"})
    write, read = ask("write_file", path="a", content="mine"), partial(ask, "read_file", path="a")
    change = then(lambda: make_files(root, {"a": "1\n2\n3\ntheirs\n"}), read(end_line=1))
    script = read(), change, write, read(start_line=3), write, read(start_line=2, end_line=2), write
    assert [call.status for call in calls(run([group], *script).context)[2::2]] == ["error", "error", "ok"]


@pytest.mark.parametrize("name", ["edit_file", "write_file"])
def test_lines_that_stay_keep_their_own_ends(root, group, name):
    (root / "f").write_bytes(b"a\r\nb\n\r\n\nd")
    new = "A\nb\n\n\nd"
    use(group, name, path="f", **({"content": new} if name == "write_file" else {"old": new.lower(), "new": new}))
    assert (root / "f").read_bytes() == b"A\r\nb\n\r\n\nd"


def test_an_edit_that_cannot_do_what_it_says_is_refused(root, group):
    cells = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": ["a=1"]}]
    make_files(root, {"run.sh": b"#!/bin/sh\r\n", "n.ipynb": json.dumps({"cells": cells, "nbformat": 4})})
    assert "keeps the file's line ends" in use(group, "edit_file", path="run.sh", old="sh\r\n", new="sh\n").result
    assert "one cell" in use(group, "edit_file", path="n.ipynb", old="a=1", new="a=1\n[Cell 2, code]\nb=2").result
