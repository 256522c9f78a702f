"""A downloaded page as text for a model."""

from __future__ import annotations

import re
from collections import Counter
from itertools import groupby
from typing import TYPE_CHECKING
from urllib.parse import urljoin

from ...errors import ToolError
from .download import Page

if TYPE_CHECKING:
    from selectolax.lexbor import LexborHTMLParser

_MAX_OPEN_TAGS = 5_000
_TAG = re.compile(rb"<(/?)([a-z][a-z0-9-]*)", re.IGNORECASE)
_SELF_ENDING = re.compile(
    rb"a|area|br|col|d[dt]|hr|img|input|li|link|meta|option|p|source|t[dhr]|wbr|path|circle|rect|line|use"
)
_NOT_TEXT = ["script", "style", "template", "svg", "iframe"]


def readable(page: Page, selector: str | None) -> str:
    if page.media_type in ("text/html", "application/xhtml+xml"):
        text = _markdown(page, (selector or "").strip())
    elif "\0" in (text := _decoded(page)):
        raise ToolError("This is binary data, which cannot be shown as text.")
    notice = f"[Cut: only the first {len(page.content):,} bytes were read.]\n" if page.cut else ""
    return notice + (text if text.strip() else "The page has no text. It may need JavaScript, which is not run.")


def _decoded(page: Page) -> str:
    try:
        return page.content.decode(page.charset or "utf-8", "replace").removeprefix("\ufeff")
    except LookupError:
        raise ToolError(f"The page is in an unknown character set, {page.charset!r:.100}.") from None


def _markdown(page: Page, selector: str) -> str:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert
    from selectolax.lexbor import LexborHTMLParser

    _check_nesting(page.content)
    tree = LexborHTMLParser(_decoded(page) if page.charset else page.content, encoding=True)
    title = node.text(strip=True) if (node := tree.css_first("head > title")) else ""
    base = urljoin(page.url, node.attributes["href"]) if (node := tree.css_first("base[href]")) else page.url
    for image in tree.css("img[src^='data:']"):
        image.replace_with(image.attributes.get("alt") or "")
    if selector:
        html = _selected(tree, selector)
    else:
        tree.strip_tags([*_NOT_TEXT, "nav", "head"])
        html = tree.html or ""
    # Its own cleaning drops forms, and some sites put the whole page in one.
    options = ConversionOptions(
        base_url=base,
        extract_metadata=False,
        compact_tables=True,
        preprocessing=PreprocessingOptions(enabled=False),
    )
    result = convert(html, options)
    # It leaves out what is nested too deeply for it, with a warning. Plain text loses nothing.
    text = LexborHTMLParser(html).text(separator=" ") if result.warnings else result.content or ""
    heading = f"# {title}\n\n" if title and not selector and title not in text[:500] else ""
    return heading + text.strip()


def _selected(tree: LexborHTMLParser, selector: str) -> str:
    from selectolax.lexbor import SelectolaxError

    tree.strip_tags(_NOT_TEXT)
    try:
        nodes = {node.mem_id: node for node in tree.css(selector)}
    except SelectolaxError:
        raise ToolError(f"{selector!r} is not a CSS selector. Leave it out to read the whole page.") from None
    if not nodes:
        raise ToolError(f"Nothing on the page matches {selector!r}. Leave it out to read the whole page.")
    outermost = []
    for node in nodes.values():
        parent = node.parent
        while parent and parent.mem_id not in nodes:
            parent = parent.parent
        if not parent:
            outermost.append(node)
    pieces = []
    for are_rows, run in groupby(outermost, lambda node: node.tag == "tr"):
        parts = [node.html or "" for node in run]
        pieces += ["<table>", *parts, "</table>"] if are_rows else [f"<div>{part}</div>" for part in parts]
    return "".join(pieces)


def _check_nesting(html: bytes) -> None:
    """Parsing takes time with the square of the depth, in a thread that a timeout cannot stop."""
    unclosed: Counter[bytes] = Counter()
    depth = 0
    for match in _TAG.finditer(html):
        name = match[2].lower()
        if not _SELF_ENDING.fullmatch(name) and (not match[1] or unclosed[name]):
            step = -1 if match[1] else 1
            unclosed[name] += step
            if (depth := depth + step) > _MAX_OPEN_TAGS:
                raise ToolError(f"The page nests its elements more than {_MAX_OPEN_TAGS:,} deep.")
