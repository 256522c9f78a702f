import json

import pytest

from agent_tools.app.server.rendering.markdown import Draft, blocks_of

REPLY = (
    "# Title\r\n\r\nText with `code`\nand **bold**.\n\n1. one\n\n2. two\n   - deep\n\n"
    "```python\nx = 1\n\n\ny = 2\n```\n\n| a | b |\n|--:|---|\n| 1 | 2 |\n\n> quote\n\nHeading\n---\n\n***\n\nEnd"
    "\n\n**注意：**看https://example.com/a了解。\n\n$$-$$$ for the $n$th"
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


def text_in(tree):
    return tree if isinstance(tree, str) else "".join(map(text_in, tree[2:]))


def tagged(text, tag):
    return [text_in(element) for element in elements(blocks_of(text)) if element[0] == tag]


PRICES = [
    *("$5 and $10", "$5-$10", "$5–$10", "5$-10$", "$20 (US$)", "$20 in US$", "US$5, CA$7 or A$", "$5/month, $50/year"),
    *("$$-$$$", "$-$$", "$$–$$", "$$ - $$$", "$$ to $$$$", "($), ($$) or ($$$)", "$, $$, $$$", "$$/$$$", "$$$-$$$$"),
    *("One is $$ and the other $$.", "**$$** or **$$**", "价格是$20，折后15$", "$20（US$）", "$5 + tax (in US$)"),
    *("Thai $$; Sushi $$", "A: $$ B: $$", "Thai $$ · Sushi $$", "Thai: $$ - Sushi: $$", "Thai $$ | Sushi $$"),
]


@pytest.mark.parametrize("text", PRICES)
def test_prices_stay_text_at_every_moment_of_a_stream(text):
    assert [text[:end] for end in range(len(text) + 1) if tagged(f"Price: {text[:end]}", "math")] == []
    assert tagged(text, "p") == [text.replace("**", "")]


@pytest.mark.parametrize(
    "text",
    [
        *("$HOME/$USER", "$FOO$BAR", "${A}/${B}", "$a->$b", "$x=$y", "`$x$`", r"\$x\$"),
        *(r"see \[1\]", r"\[1, 3-5\]", r"\[x\] done", r"\[ \] to do", r"\[citation needed\]", r"\[注意\]"),
    ],
)
def test_variables_and_escaped_brackets_are_not_maths(text):
    assert tagged(text, "math") == []


@pytest.mark.parametrize(
    ("text", "formulas"),
    [
        (r"So \[ 3x - 2 \] or \[3x-2\], \[ 5 \] and \[f(x)\].", ["3x−2", "3x−2", "5", "f(x)"]),
        ("The $n$th, the $(k+1)$st and all $x_i$s", ["n", "(k+1)", "xi"]),
        (r"H$_2$O, 3$\times$4 and $ x^2 $", ["2", "×", "x2"]),
        ("$2x$, $20$, $[0, 1)$, $+$ and $2 + ab$", ["2x", "20", "[0,1)", "+", "2+ab"]),
        ("It costs $5, so $x$ is $$ 2x - 1 $$ in all", ["x", "2x−1"]),
        ("设$x$为$2n$，第$n$项", ["x", "2n", "n"]),
    ],
)
def test_formulas_in_a_sentence_are_drawn(text, formulas):
    assert tagged(text, "math") == formulas


@pytest.mark.parametrize(
    ("text", "tag", "marked"),
    [
        ("**注意：**这是重点。", "strong", "注意："),
        ("这是**“重点”**内容", "strong", "“重点”"),
        ("**注意：**API", "strong", "注意："),
        ("これは**「重要」**です。", "strong", "「重要」"),
        ("**스크립트(script)**는", "strong", "스크립트(script)"),
        ("用**`pip`**安装", "strong", "pip"),
        ("*注意。*然后", "em", "注意。"),
        ("~~旧的。~~新的", "s", "旧的。"),
    ],
)
def test_emphasis_needs_no_space_beside_chinese_japanese_or_korean(text, tag, marked):
    assert tagged(text, tag) == [marked]


def test_other_text_keeps_commonmarks_rules_for_emphasis():
    assert tagged("**Note:**this, 面积 ** 2 ** 倍", "strong") == []


@pytest.mark.parametrize(
    ("before", "address", "after"),
    [
        ("请看", "https://example.com/docs", "了解更多。"),
        ("请看", "https://example.com", "，然后"),
        ("（", "https://example.com/a?b=1", "）和"),
        ("**", "https://example.com/a", "**了解"),
        ("“", "https://example.com/a", "”里"),
        ("", "https://example.com/", "获取"),
        ("انظر ", "https://example.com/a", "، ثم"),
        ("देखें ", "https://example.com/a", "। फिर"),
        ("«", "https://example.com/a", "» и"),
        ("詳細は", "https://example.com/docs/", "をご覧ください"),
        ("", "https://example.com/a", "에서 확인"),
        ("见", "https://zh.wikipedia.org/wiki/C语言", "。然后"),
        ("", "https://example.com/item/北京/1?q=天气", " 然后"),
        ("", "https://example.com/文档/a", ""),
        ("写信给", "ann@example.com", "获取"),
        ("See ", "https://example.com/café_(a)", "."),
    ],
)
def test_a_bare_link_ends_where_the_words_go_on(before, address, after):
    assert tagged(before + address + after, "a") == [address]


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
