"""Markdown as trees of ``[tag, attributes, *children]``, from which the page builds nodes. No HTML passes through."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, TypeAlias

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, String
from pygments.util import ClassNotFound

from agent_core.extend import JSONObject

from ....conversations.transcript import continued
from ...cjk import allow_cjk
from .maths import find_maths, formula

Tree: TypeAlias = list[Any]

MAX_MARKDOWN_CHARS = 500_000
_MAX_COLOURED_CHARS = 30_000
_MAX_DEPTH = 30
_LINE_BREAK = re.compile(r"<br\s*/?>", re.IGNORECASE)
_LINKED = ("http://", "https://", "mailto:")
_COLOURS = {
    Comment: "comment",
    Keyword: "keyword",
    String: "string",
    Number: "number",
    Name.Function: "name",
    Name.Class: "name",
    Name.Builtin: "name",
    Name.Tag: "name",
    Generic.Inserted: "string",
    Generic.Deleted: "deleted",
}


def _parse(text: str) -> list[Token] | None:
    """None if the text is too long or too deeply nested, and is to be shown as it is."""
    if len(text) > MAX_MARKDOWN_CHARS:
        return None
    # A parser for each text, because its link finder keeps state and this runs in many threads.
    parser = MarkdownIt("gfm-like", {"html": False, "maxNesting": _MAX_DEPTH, "tasklists": True})
    parser.use(find_maths).use(allow_cjk)
    parser.linkify.set({"fuzzy_link": False})  # type: ignore[union-attr]  # Or "setup.py" would be a link.
    tokens = parser.parse(text)
    return None if any(token.level >= _MAX_DEPTH - 1 for token in tokens) else tokens


@lru_cache(maxsize=4096)
def blocks_of(text: str) -> list[Tree]:
    return _plain(text) if (tokens := _parse(text)) is None else _trees(tokens)


class Draft:
    """A reply that is still coming. Blocks that can no longer change are not parsed or sent again."""

    def __init__(self, beginning: str = "") -> None:
        self.changed = False
        self._beginning = beginning
        self._settled = 0
        self._tail: list[str] = []

    def add(self, text: str) -> None:
        self._tail.append(text)
        self.changed = True

    def redraw(self) -> JSONObject:
        """How many of the earlier blocks to keep, and the blocks that follow them."""
        text, keep, self.changed = continued(self._beginning, "".join(self._tail)), self._settled, False
        if (tokens := _parse(text)) is None:
            return {"keep": keep, "blocks": _plain(text)}
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
        # Two stay open: the last may yet join the one before it, as "2" becomes the list item "2.".
        # How a continuation joins its beginning is known only once its first line is whole.
        if len(starts) > 2 and (not self._beginning or "\n" in "".join(self._tail).lstrip()):
            self._beginning = ""
            self._settled += len(starts) - 2
            self._tail = [re.split(r"\r\n|\r|\n", text, maxsplit=starts[-2])[-1]]
        return {"keep": keep, "blocks": _trees(tokens)}


def _plain(text: str) -> list[Tree]:
    return [["pre", {}, text]]


def _trees(tokens: Sequence[Token]) -> list[Tree]:
    root: Tree = []
    stack = [root]
    for token in _flattened(tokens):
        if token.nesting == -1:
            stack.pop()
        elif token.nesting == 0:
            stack[-1].append(_leaf(token))
        elif token.hidden or len(stack) > _MAX_DEPTH:
            stack.append(stack[-1])
        else:
            stack[-1].append(element := _element(token))
            stack.append(element)
    return root


def _flattened(tokens: Sequence[Token]) -> Iterator[Token]:
    in_cell = False
    for token in tokens:
        if token.type != "inline":
            in_cell = token.type in ("th_open", "td_open")
            yield token
        elif in_cell:
            yield from _with_line_breaks(token.children or ())
        else:
            yield from token.children or ()


def _with_line_breaks(tokens: Sequence[Token]) -> Iterator[Token]:
    """A table's cell has no other way to a new line than <br>."""
    for token in tokens:
        if token.type != "text":
            yield token
            continue
        for index, line in enumerate(_LINE_BREAK.split(token.content)):
            if index:
                yield Token("hardbreak", "br", 0)
            yield token.copy(content=line)


def _element(token: Token) -> Tree:
    if token.tag == "a":
        return _link(str(token.attrs["href"]))
    if "checked" in token.meta:
        return ["li", {"class": "task"}, ["checkbox", {"checked": token.meta["checked"]}]]
    if style := token.attrs.get("style"):  # A column's alignment. The page's policy allows no style attribute.
        return [token.tag, {"class": str(style).removeprefix("text-align:")}]
    return [token.tag, dict(token.attrs)]


def _link(address: str) -> Tree:
    return ["a", {"href": address, "title": address}] if address.lower().startswith(_LINKED) else ["span", {}]


def _leaf(token: Token) -> Tree | str:
    match token.type:
        case "fence" | "code_block":
            language = "".join(token.info.split()[:1])[:30]
            return ["pre", {"language": language}, *_coloured(token.content.removesuffix("\n"), language)]
        case "maths":
            return formula(token.content, token.markup)
        case "code_inline":
            return ["code", {}, token.content]
        case "softbreak" | "hardbreak" | "hr":
            return [token.tag, {}]
        case "image":  # Only a link: loading it would let a reply send data to any server.
            return [*_link(str(token.attrs["src"])), f"[Image: {token.content}]" if token.content else "[Image]"]
    return token.content


def _coloured(code: str, language: str) -> list[Tree | str]:
    if len(code) > _MAX_COLOURED_CHARS or not (lexer := _lexer(language.lower())):
        return [code]
    runs = groupby(lexer.get_tokens(code), lambda token: _colour(token[0]))
    texts = ((colour, "".join(text for _, text in tokens)) for colour, tokens in runs)
    return [["span", {"class": colour}, text] if colour else text for colour, text in texts]


@lru_cache(maxsize=256)
def _lexer(language: str) -> Any:
    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=False)
    except ClassNotFound:
        return None


@lru_cache(maxsize=256)
def _colour(kind: Any) -> str | None:
    return next((colour for family, colour in _COLOURS.items() if kind in family), None)
