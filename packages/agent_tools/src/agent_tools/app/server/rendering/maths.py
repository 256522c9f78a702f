"""Finds LaTeX in Markdown, and turns it into trees of MathML, which browsers draw by themselves.

Markdown has no standard for maths, and replies use the same signs for money. So what stands between two dollar signs
is a formula only if it is whole. The plugins for markdown-it look only beside the signs, and draw "$20 (US$)".
"""

from __future__ import annotations

import html
import re
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any
from xml.etree.ElementTree import Element

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline

from ...cjk import is_cjk

_MAX_CHARS = 5000
_MAX_DEPTH = 40
_CLOSERS = {"$$": "$$", "\\[": "\\]", "\\(": "\\)", "$": "$"}
_DISPLAYED = ("$$", "\\[")
# As with backticks, a run of dollar signs is closed only by an equal one: "$$-$$$" is a range of price levels.
_DELIMITED = re.compile(
    r"(?<!\$)(\$\$?)((?:[^\\$]|\\.)++)\1(?!\$)"
    r"|(\\\()((?:[^\\]|\\[^()])++)\\\)"
    r"|(\\\[)((?:[^\\]|\\[^\[\]])++)\\\]",
    re.DOTALL,
)
_ONLY_IN_LATEX = re.compile(r"\\[A-Za-z{]|\^|_\{|^_\d")
_WORD = re.compile(r"(?:^|[\w,]|\*\*)\s+\(?[^\W\d]{2}|[^\W\d]{2}\s+\w")
# What stands between two price levels of a list begins or ends with a separator, as in "$$; Sushi $$".
_SEPARATED = re.compile(r"\s*([,;:]|[^\w\s]\s+[^\W\d]{3})|.*:\s*\Z", re.DOTALL)
# A citation's numbers, a tick, or words.
_IN_ESCAPED_BRACKETS = re.compile(r"\d[\d,–-]*(, [\d–-]+)*|\S|(?!\s)(?=.*([^\W\d]{3}|[^\0-\u2e7f]))[^\\^_=+]*")
_BAR = re.compile(r"(?<!\\)\|")
_HIDDEN_BAR = "\0"  # The parser has replaced any that the text had.
_DEFINITION = re.compile(r"\\(def|(re)?new(command|environment)|Declare)")  # A macro can expand without end.
# The converter knows none of these environments, and would show their rows as one line with each "&" in it.
_ROWS = re.compile(r"\\(begin|end)\{(?:aligned|gathered|(?:gather|multline|eqnarray)\*?)\}")
# It also leaves a matrix's brackets loose among its neighbours, where a power or another matrix gets hold of them.
_MATRIX = re.compile(r"\\(begin|end)\{([pbBvV])matrix\}")
_BRACKETS = {"p": "()", "b": "[]", "B": (r"\{", r"\}"), "v": "||", "V": (r"\|", r"\|")}
_ROW_GAP = re.compile(r"(?<=\\\\)\[-?[\d.]+(?:pt|em|ex|mm|cm)\]")
_ESCAPED = re.compile(r"\\([%&$#_{}])")
_TAGS = re.compile(
    r"math|m(i|n|o|text|space|row|frac|sqrt|root|style|padded|phantom|sub|sup|subsup|under|over|underover|table|tr|td)"
)
_ATTRIBUTES = re.compile(
    r"accent(under)?|columnalign|display(style)?|fence|form|largeop|linethickness|[lr]space|mathvariant|(max|min)size"
    r"|movablelimits|notation|scriptlevel|stretchy|width"
)


def find_maths(parser: MarkdownIt) -> None:
    parser.block.ruler.before("fence", "maths", _on_own_lines, {"alt": ["paragraph", "blockquote", "list"]})
    parser.inline.ruler.before("escape", "maths", _in_a_line)
    parser.core.ruler.before("block", "hide_bars", _hide_bars_from_tables)
    parser.core.ruler.after("block", "restore_bars", _restore_bars)


def _on_own_lines(state: StateBlock, first: int, end: int, only_asking: bool) -> bool:
    """Before other rules see them, since a line of a formula may look like a list item or a heading's underline."""
    start = state.bMarks[first] + state.tShift[first]
    opener = state.src[start : start + 2]
    if opener not in _DISPLAYED or state.is_code_block(first):
        return False
    close = state.src.find(_CLOSERS[opener], start + 2, start + _MAX_CHARS)
    last = first + state.src.count("\n", start, max(start, close))
    if close < 0 or last >= end or state.src[close + 2 : state.eMarks[last]].strip():
        return False
    if any(state.isEmpty(line) for line in range(first, last)):
        return False
    content = state.src[start + 2 : close]
    if not re.search(r"[\w\\]", content) or (opener == "\\[" and _IN_ESCAPED_BRACKETS.fullmatch(content)):
        return False
    if not only_asking:
        token = state.push("maths", "math", 0)
        token.content = state.getLines(first, last + 1, state.blkIndent, False).strip()[2:-2]
        token.markup, token.map, state.line = opener, [first, last + 1], last + 1
    return True


def _in_a_line(state: StateInline, only_asking: bool) -> bool:
    found = _formula_at(state.src, state.pos, state.posMax)
    if found is None:
        return False
    opener, content = found
    if not only_asking:
        token = state.push("maths", "math", 0)
        token.content, token.markup = content, opener
    state.pos += len(content) + 2 * len(opener)
    return True


def _formula_at(text: str, position: int, end: int) -> tuple[str, str] | None:
    """The opener and the content of the formula that begins there."""
    found = _DELIMITED.match(text, position, min(end, position + _MAX_CHARS))
    if found is None:
        return None
    opener, content = (group for group in found.groups() if group)
    if "`" in content or not content.strip():
        return None
    if opener == "\\[" and _IN_ESCAPED_BRACKETS.fullmatch(content):
        return None
    before, after = text[max(position - 1, 0) : position], text[found.end() : found.end() + 1]
    return None if "$" in opener and _are_plain_dollars(opener, content, before, after) else (opener, content)


def _are_plain_dollars(sign: str, content: str, before: str, after: str) -> bool:
    """Whether two dollar signs, or two pairs, belong to prices, price levels or variables."""
    if _ONLY_IN_LATEX.search(content):
        return sign == "$" and content[0].isspace() != content[-1].isspace()
    depths = list(accumulate((character in "([") - (character in ")]") for character in content))
    if depths[-1] or min(depths) < 0:  # $20 (US$)
        return True
    if not any(map(str.isalnum, content)):  # $$-$$, but not the operator $+$
        return len(sign + content) > 2 or content in "-–/"
    if "=" not in content and any(map(is_cjk, content)):  # Such prose has no spaces to tell it by.
        return True
    if sign == "$$":  # $$ or $$
        return bool(_WORD.search(content) or _SEPARATED.match(content)) and not re.search("[=+_]", content)
    if content != content.strip() or re.match("[0-9{]", after) or re.match("[A-Za-z0-9]", before):  # $5-$10, 5$-10$
        return True
    if re.match("[A-Za-z_(]", after) and re.search("[A-Za-z]{3}", content):  # $HOME$PATH, but not $n$th
        return True
    is_unfinished = content[-1] in "-–~/:>,." or (content[-1] == "=" and after.isalpha())  # $5-$, $a/$b
    return is_unfinished or (content[0].isdigit() and "=" not in content and bool(_WORD.search(content)))  # $5 in US$


def _hide_bars_from_tables(state: StateCore) -> None:
    """A table would split ``$|x|$`` into cells. Only a row with too many is changed, since ``|5$|6$|`` is two."""
    lines, columns = state.src.split("\n"), 0
    for number, (line, following) in enumerate(pairwise([*lines, ""])):
        if not line.strip("> \t"):
            columns = 0
        elif not columns and "-" in following and "|" in following and not following.strip(">|:- \t"):
            columns = _count_cells(following)
        if columns and _count_cells(line) > columns:
            lines[number] = _with_hidden_bars(line)
    state.src = "\n".join(lines)


def _count_cells(row: str) -> int:
    return len(_BAR.split(row.lstrip("> \t").rstrip().removeprefix("|").removesuffix("|")))


def _with_hidden_bars(row: str) -> str:
    pieces, done = [], 0
    for sign in re.finditer(r"\\.|\$", row):
        if sign.start() >= done and (found := _formula_at(row, sign.start(), len(row))):
            opener, content = found
            pieces += [row[done : sign.start()], opener, _BAR.sub(_HIDDEN_BAR, content), _CLOSERS[opener]]
            done = sign.start() + len(content) + 2 * len(opener)
    return "".join(pieces) + row[done:]


def _restore_bars(state: StateCore) -> None:
    for token in state.tokens:
        token.content = token.content.replace(_HIDDEN_BAR, "|")


@lru_cache(maxsize=1024)
def formula(latex: str, opener: str) -> list[Any]:
    """What cannot be drawn is shown as it was written."""
    as_written = ["code", {}, f"{opener}{latex}{_CLOSERS[opener]}"]
    if _DEFINITION.search(latex):
        return as_written
    try:
        return _tree(_converted(latex, "block" if opener in _DISPLAYED else "inline"), 0)
    except Exception:  # The library's errors have no common base.
        return as_written


def _converted(latex: str, display: str) -> Element:
    from latex2mathml.converter import convert_to_element

    latex = _ROW_GAP.sub("", _ROWS.sub(r"\\\1{align*}", _MATRIX.sub(_bracketed, latex)))
    element = convert_to_element(latex, display=display)
    if element.find("mrow/mspace[@linebreak='newline']") is not None:  # Browsers break lines only in a table.
        return convert_to_element(rf"\begin{{align*}}{latex}\end{{align*}}", display=display)
    return element


def _bracketed(edge: re.Match[str]) -> str:
    left, right = _BRACKETS[edge[2]][0], _BRACKETS[edge[2]][1]
    return rf"{{\left{left}\begin{{matrix}}" if edge[1] == "begin" else rf"\end{{matrix}}\right{right}}}"


def _tree(element: Element, depth: int) -> list[Any]:
    """LaTeX can ask for links and styles, so only what draws a formula is let through."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    attributes = {name: value for name, value in element.attrib.items() if _ATTRIBUTES.fullmatch(name)}
    text = [_ESCAPED.sub(r"\1", html.unescape(element.text))] if element.text else []
    tag = element.tag if _TAGS.fullmatch(element.tag) else "mrow"
    return [tag, attributes, *text, *(_tree(child, depth + 1) for child in element)]
