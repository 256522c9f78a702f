"""Formulas as models write them."""

import pytest

from agent_tools.app.server.rendering.maths import formula


def text_of(tree):
    if isinstance(tree, str):
        return tree
    return "".join(map(text_of, tree[2:]))


def rows_of(tree):
    if isinstance(tree, str):
        return []
    if tree[0] == "mtr":
        return [text_of(tree)]
    return [row for child in tree[2:] for row in rows_of(child)]


@pytest.mark.parametrize(
    "latex",
    [
        r"\begin{aligned} a &= 1 \\ b &= 2 \end{aligned}",
        r"\begin{aligned} a &= 1 \\[4pt] b &= 2 \end{aligned}",
        r"\begin{gathered} a = 1 \\ b = 2 \end{gathered}",
        r"\begin{gather*} a = 1 \\ b = 2 \end{gather*}",
        r"\begin{eqnarray} a &=& 1 \\ b &=& 2 \end{eqnarray}",
        r"a = 1 \\ b = 2",
    ],
)
def test_each_line_of_a_formula_is_a_row(latex):
    assert rows_of(formula(latex, "$$")) == ["a=1", "b=2"]


def test_a_row_may_begin_with_an_interval():
    assert rows_of(formula(r"a \\[0,1]", "$$")) == ["a", "[0,1]"]


def test_escaped_signs_in_text_lose_their_backslash():
    assert text_of(formula(r"\text{R\&D:5\%,\$3,a\_b}", "$")) == "R&D:5%,$3,a_b"
