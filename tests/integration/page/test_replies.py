"""How replies and errors are drawn and exported."""

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from agent_core import Model
from tests.integration.page.support import attach, button, expect_answers, path_of, say
from tests.support.server import error
from tests.tools.app.server.support import Gate, PacedModel

RICH = r"""The area is \(\pi r^2\), which costs $5 or $10.

\[
\frac{a}{b}
- c
\]

- [x] Measured
- [ ] Cut

| Size | Notes |
|---|---|
| $x_1$ | one<br>two `<br>` |
"""


def test_maths_task_lists_and_line_breaks_in_tables(start):
    page = start(PacedModel(RICH))
    say(page, "Go")
    expect(page.locator("math")).to_have_text(["πr2", "ab\N{MINUS SIGN}c", "x1"])
    expect(page.locator(".prose p")).to_contain_text("costs $5 or $10.")
    expect(button(page, "Send")).to_be_visible()
    above, below = (part.bounding_box() for part in page.locator("mfrac > *").all())
    assert above["y"] + above["height"] <= below["y"]
    expect(page.locator(".task")).to_have_text(["Measured", "Cut"])
    assert [box.is_checked() for box in page.get_by_role("checkbox").all()] == [True, False]
    assert page.locator(".prose td").last.inner_text() == "one\ntwo <br>"


@pytest.mark.parametrize("reopening", ["", "```python\n"])
def test_an_answer_that_is_stopped_in_a_code_block_goes_on_in_that_block(start, reopening):
    gate = Gate()
    page = start(PacedModel(["Here:\n\n```python\na = 1\n", Gate()], [reopening, "b = 2\n", gate, "```\n\nDone."]))
    say(page, "Code")
    code = page.locator(".prose pre")
    expect(code).to_have_text("a = 1")
    page.keyboard.press("Escape")
    expect(page.locator(".reply footer")).to_have_text("paced:oneStopped")
    button(page, "Continue").click()
    expect(code).to_have_text(["a = 1\nb = 2"])
    expect(page.locator("#text")).to_be_focused()
    gate.set()
    for _ in range(2):
        expect(button(page, "Copy reply")).to_have_count(1)
        expect(page.locator(".prose :is(p, pre)")).to_have_text(["Here:", "a = 1\nb = 2", "Done."])
        expect(page.locator(".ending")).to_have_count(0)
        page.reload()
    assert "```python\na = 1\nb = 2\n```\n\nDone." in page.client.get(f"{path_of(page)}/export?format=markdown").text


def test_the_markdown_export_has_models_text_files_and_marks_and_closes_its_fences(start):
    page = start(PacedModel(["````js\nhalf", Gate()]), models=[Model(PacedModel("Whole", model="two"))])
    attach(page, "notes.txt", "café ```".encode())
    expect(button(page, "Remove notes.txt")).to_be_visible()
    say(page, "Read <!-- this\n\n<!-- and this")
    expect(page.locator(".prose pre")).to_have_text("half")
    button(page, "Stop").click()
    page.get_by_label("Model").select_option("paced:two")
    say(page, "Next")
    expect(page.locator(".model")).to_have_text(["paced:one", "paced:two"])
    page.locator("nav li button").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export as Markdown").click()
    html = MarkdownIt().render(download.value.path().read_text())
    assert html.count("<h2>") == 4
    for part in ("café ```", "<em>Model: paced:one</em>", "half\n</code>", "<em>Stopped</em>", "paced:two"):
        assert part in html


def test_a_refused_key_is_put_in_words_for_the_pages_user(start, server):
    server.script(error(401), "Hi")
    page = start(Model("openai-chat:m", base_url=f"{server.url}/v1"))
    say(page, "Hello")
    expect(page.locator("#status")).to_contain_text("Whoever runs this app must give it a working key")
    assert "api_key to Model" not in page.inner_text("#status")
    button(page, "Retry").click()
    expect_answers(page, "Hi")


def test_a_derivation_lines_up_and_its_result_is_boxed(start):
    page = start(PacedModel([r"$$\begin{aligned} a+b+c &= \cancel{2}+1000 \\ x &= \boxed{4} \end{aligned}$$"]))
    say(page, "Solve")
    signs = page.locator("mtr mo", has_text="=")
    expect(signs).to_have_count(2)
    expect(button(page, "Send")).to_be_visible()
    upper, lower = (sign.bounding_box() for sign in signs.all())
    assert abs(upper["x"] - lower["x"]) < 1
    assert upper["y"] < lower["y"]
    expect(page.locator("[notation=box]")).to_have_css("border-top-width", "1px")
    expect(page.locator("[notation$=strike]")).not_to_have_css("background-image", "none")


BRACKETED = [
    r"$$A = \begin{pmatrix} 1 & 2 \\ 3 & 4 \\ 5 & 6 \end{pmatrix}^T \begin{bmatrix} x \\ y \end{bmatrix}$$",
    r"In a line, $\begin{vmatrix} a \\ b \\ c \end{vmatrix}$ and \(\begin{Bmatrix} a \\ b \\ c \end{Bmatrix}\).",
    r"\[ f = \begin{cases} 1 & x > 0 \\ 0 & x = 0 \\ -1 & x < 0 \end{cases} \]",
    r"$$\left( \frac{\frac{a}{b}}{\frac{c}{d}} \right) \begin{Vmatrix} a \\ b \\ c \end{Vmatrix}$$",
]


def test_brackets_are_as_tall_as_what_they_hold(start):
    page = start(PacedModel("\n\n".join(BRACKETED)))
    say(page, "Go")
    expect(page.locator("math")).to_have_count(5)
    expect(button(page, "Send")).to_be_visible()
    shares = page.locator("mo[fence]").evaluate_all(
        "(all) => all.map((mo) => mo.getBoundingClientRect().height"
        " / mo.parentNode.querySelector('mtable, mfrac').getBoundingClientRect().height)"
    )
    assert len(shares) == 13
    assert min(shares) > 0.85


def test_prices_formulas_and_chinese_are_right_while_streaming_and_after(start):
    gate = Gate()
    text = r"$$-$$$ or $20 (US$). The $n$th is \[ 3x - 2 \] then. **注意：**请看https://example.com/a了解。"
    page = start(PacedModel([*text, gate]))
    say(page, "Go")
    for ending in ("Stop", "Send"):
        expect(button(page, ending)).to_be_visible()
        expect(page.locator(".prose")).to_contain_text("了解。")
        expect(page.locator(".prose")).to_contain_text("$$-$$$ or $20 (US$).")
        expect(page.locator(".prose :is(math, strong, a)")).to_have_text(
            ["n", "3x−2", "注意：", "https://example.com/a"]
        )
        gate.set()
