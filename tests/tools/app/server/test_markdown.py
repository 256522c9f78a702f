import json

import pytest

from agent_tools.app.server.rendering.markdown import Draft, blocks_of

REPLY = (
    "# Title\r\n\r\nText with `code`\nand **bold**.\n\n1. one\n\n2. two\n   - deep\n\n"
    "```python\nx = 1\n\n\ny = 2\n```\n\n| a | b |\n|--:|---|\n| 1 | 2 |\n\n> quote\n\nHeading\n---\n\n***\n\nEnd"
)


def elements(trees):
    for tree in trees:
        if isinstance(tree, list):
            yield tree
            yield from elements(tree[2:])


@pytest.mark.parametrize("size", [1, 3, 20])
def test_a_streamed_reply_always_looks_as_if_parsed_whole(size):
    draft, shown = Draft(), []
    for start in range(0, len(REPLY), size):
        draft.add(REPLY[start : start + size])
        change = draft.redraw()
        shown[change["keep"] :] = change["blocks"]
        assert shown == blocks_of(REPLY[: start + size])
    assert len(change["blocks"]) < len(shown)


def test_nothing_in_a_reply_runs_or_loads():
    text = (
        "<script>alert(1)</script> <img src=x onerror=alert(1)> [a](javascript:alert(1)) [b](api/stats) "
        "![c](https://example.com/c.png) ![d](data:image/png;base64,AAAA) setup.py"
    )
    found = list(elements(blocks_of(text)))
    assert {element[0] for element in found} == {"p", "span", "a"}
    assert [element[1]["href"] for element in found if element[1]] == ["https://example.com/c.png"]
    assert "<script>alert(1)</script>" in found[0][2]


def test_code_is_coloured_without_changing_its_text():
    ((_, _, *pieces),) = blocks_of("```Python title=a\n\ndef f():\n\treturn '<b>'\n```")
    assert ["span", {"class": "keyword"}, "def"] in pieces
    assert "".join(piece if isinstance(piece, str) else piece[2] for piece in pieces) == "\ndef f():\n\treturn '<b>'"


@pytest.mark.parametrize(
    "text", ["*" * 3000 + "core" + "*" * 3000, ">" * 3000 + " core", "core " * 200_000], ids=["stars", "quotes", "long"]
)
def test_extreme_text_is_still_shown(text):
    assert "core" in json.dumps(blocks_of(text))


@pytest.mark.parametrize("text", ["$5 and $10", "$5-$10", "$HOME/$USER", "${A}/${B}", r"see \[1\]", "`$x$`", r"\$x\$"])
def test_prices_variables_and_brackets_are_not_maths(text):
    assert "math" not in {element[0] for element in elements(blocks_of(text))}


@pytest.mark.parametrize(
    "text", ["$x$", r"a \(x\).", "$$x$$", "a\n$$\nx\n=\ny\n$$\nb", "- a\n  \\[\n  x\n  \\]", "> $$\n> x\n> $$"]
)
def test_each_way_to_write_maths_gives_one_formula(text):
    found = list(elements(blocks_of(text)))
    assert [element[0] for element in found].count("math") == 1
    assert ["mi", {}, "x"] in found
    assert ">" not in json.dumps(found)


def test_a_formula_brings_no_link_or_style_and_a_broken_one_is_shown_as_written():
    found = elements(blocks_of(r"\(\href{javascript:1}{a} \style{color:red}{b}\)"))
    assert {name for element in found for name in element[1]} <= {"display"}
    for text in (r"\(x^\)", r"\(\def\a{\a\a}\a\)", r"\(" + "{" * 2000 + "x" + "}" * 2000 + r"\)"):
        assert blocks_of(text) == [["p", {}, ["code", {}, text]]]


def cells_of(text):
    return [element[2:] for element in elements(blocks_of(text)) if element[0] in ("th", "td")]


@pytest.mark.parametrize("maths", ["$|x|$", r"\(P(A | B)\)", "$$|a| + |b|$$", r"$\left|x\right|$"])
@pytest.mark.parametrize(
    "table",
    ["| {0} | b |\n|---|---|\n| $5 | {0} |", "Look:\r\n{0}|b\r\n:-|-:\r\n$5 | {0}", "> |{0}|b|\n> |-|-|\n> |$5| {0}|"],
)
def test_a_bar_in_a_formula_does_not_split_a_cell(table, maths):
    drawn = blocks_of(f"{maths}.")[0][2]
    assert drawn[0] == "math"
    assert cells_of(table.format(maths)) == [[drawn], ["b"], ["$5"], [drawn]]


def test_bars_between_prices_and_in_code_stay_as_they_are():
    assert cells_of("|a|b|\n|-|-|\n|5$|6$|") == [["a"], ["b"], ["5$"], ["6$"]]
    code = "| a |\n|---|\n| $|x|$ |"
    assert blocks_of(f"```\n{code}\n```") == [["pre", {"language": ""}, code]]
