"""A downloaded page as text for a model: HTML as Markdown, a document as its text, and other text as it came.

A page's declared encoding counts, as in a browser. One that is guessed is named, and a page that was cut says so.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING
from urllib.parse import urldefrag, urljoin

from ...errors import ToolError
from ..documents import reader
from ..documents.decoding import NotTextError, decode_labelled
from ..documents.formats import from_html
from .download import Redirect, WebPage

if TYPE_CHECKING:
    from selectolax.lexbor import LexborHTMLParser, LexborNode

_MAX_OPEN_TAGS = 5_000
_TAG = re.compile(rb"<(/?)([a-z][a-z0-9-]*)", re.IGNORECASE)
_SCRIPT = re.compile(rb"<script[\s>].*?(?:</script|\Z)", re.IGNORECASE | re.DOTALL)
_SELF_ENDING = re.compile(
    rb"a|area|br|col|d[dt]|hr|img|input|li|link|meta|option|p|source|t[dhr]|wbr|path|circle|rect|line|use"
)
_NOT_TEXT = ["script", "style", "template", "svg", "iframe"]
_REFRESH = re.compile(r"(?P<delay>\d{0,9}+)[\d.]*+[\s;,]++(?:url\s*=\s*)?(?P<target>.+)", re.IGNORECASE | re.DOTALL)
_MAX_REFRESH_SECONDS = 30
_REDIRECT_NOTICE_CHARS = 500

_HEAD_BYTES = 2**14
_IN_CONTENT_TYPE = re.compile(r"charset\s*=\s*[\"']?([^\s\"';]+)", re.IGNORECASE)
_IN_XML = re.compile(rb"<\?xml[^>]*?encoding\s*=\s*[\"']([\w.:-]+)")


def readable(page: WebPage, selector: str | None, seconds: float) -> str | Redirect:
    notices = f"[Cut: only the first {len(page.content):,} bytes were read.]\n" if page.cut else ""
    if reader.kind_of(page.content):
        return _document(page, seconds)
    if page.is_html:
        tree = _parsed(page)
        base = _base(page, tree)
        delay, target = _refresh(page, tree, base)
        if target and urldefrag(target).url != urldefrag(page.url).url:
            is_web = target.lower().startswith(("http:", "https:"))
            if is_web and delay <= _MAX_REFRESH_SECONDS and _has_little_text(tree):
                return Redirect(target)
            notices += f"[After {delay} s, a browser would go on to {target[:2000]}]\n"
        text = _markdown(tree, base, (selector or "").strip())
    elif "\0" in (text := _decoded(page)):
        raise ToolError("This is binary data, which cannot be shown as text.")
    return notices + (text if text.strip() else "The page has no text. It may need JavaScript, which is not run.")


def _document(page: WebPage, seconds: float) -> str:
    if page.cut:
        raise ToolError(f"This document is larger than the limit or broke off, at {len(page.content):,} bytes.")
    try:
        return reader.read(page.content, seconds=seconds).text
    except ValueError as error:
        raise ToolError(f"This file of the type {page.media_type} cannot be shown: {error}.") from None


def _parsed(page: WebPage) -> LexborHTMLParser:
    from selectolax.lexbor import LexborHTMLParser

    html = _decoded(page).encode()
    _check_nesting(html)
    return LexborHTMLParser(html)


def _base(page: WebPage, tree: LexborHTMLParser) -> str:
    if node := tree.css_first("base[href]"):
        with suppress(ValueError):  # Browsers pass over one that is no address.
            return urljoin(page.url, node.attributes["href"])
    return page.url


def _refresh(page: WebPage, tree: LexborHTMLParser, base: str) -> tuple[int, str]:
    """The delay and the target of the page's refresh. Without one, the target is empty."""
    metas = tree.css("meta[http-equiv='refresh' i][content]")
    for content in (page.refresh, *(meta.attributes["content"] or "" for meta in metas)):
        if match := _REFRESH.fullmatch(content.strip()):
            target = match["target"]
            if target.startswith(("'", '"')):
                target = target[1:].partition(target[0])[0]
            with suppress(ValueError):
                return int(match["delay"] or 0), urljoin(base, target.strip())
    return 0, ""


def _has_little_text(tree: LexborHTMLParser) -> bool:
    """A page with something to say is read, even if it sends browsers on, as those without JavaScript often are."""
    tree.strip_tags(_NOT_TEXT)
    return not tree.body or len(tree.body.text(strip=True)) < _REDIRECT_NOTICE_CHARS


def _markdown(tree: LexborHTMLParser, base: str, selector: str) -> str:
    title = node.text(strip=True) if (node := tree.css_first("head > title")) else ""
    for image in tree.css("img[src^='data:']"):
        image.replace_with(image.attributes.get("alt") or "")
    if selector:
        tree = type(tree)(_selected(tree, selector))
    else:
        tree.strip_tags([*_NOT_TEXT, "nav", "head"])
    text = from_html(_with_line_breaks_marked(tree), base)
    heading = f"# {title}\n\n" if title and not selector and title not in text[:500] else ""
    return heading + text.strip()


def _with_line_breaks_marked(tree: LexborHTMLParser) -> str:
    """A cell of Markdown has one line. Without a sign for its breaks, a comment in code would swallow the rest."""
    for block in tree.css("td pre"):
        for text in [node for node in block.traverse(include_text=True) if node.is_text_node]:
            text.replace_with(text.text().replace("\n", "\N{RETURN SYMBOL}"))
    return tree.html or ""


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
        parts = [f"<pre>{node.html}</pre>" if _is_code_block(node) else node.html or "" for node in run]
        pieces += ["<table>", *parts, "</table>"] if are_rows else [f"<div>{part}</div>" for part in parts]
    return "".join(pieces)


def _is_code_block(node: LexborNode) -> bool:
    return node.tag == "code" and node.parent is not None and node.parent.tag == "pre"


def _check_nesting(html: bytes) -> None:
    """Parsing takes time with the square of the depth, in a thread that a timeout cannot stop."""
    unclosed: Counter[bytes] = Counter()
    depth = 0
    for match in _TAG.finditer(_SCRIPT.sub(b"", html)):
        name = match[2].lower()
        if not _SELF_ENDING.fullmatch(name) and (not match[1] or unclosed[name]):
            step = -1 if match[1] else 1
            unclosed[name] += step
            if (depth := depth + step) > _MAX_OPEN_TAGS:
                raise ToolError(f"The page nests its elements more than {_MAX_OPEN_TAGS:,} deep.")


def _decoded(page: WebPage) -> str:
    """As a browser does it: by a byte order mark, else by a known label, where ``latin1`` means a superset."""
    import webencodings

    encoding = webencodings.lookup(page.charset or "")
    if encoding is None:
        inner = filter(None, map(webencodings.lookup, _labels_inside(page)))
        # A label that could be read as ASCII is not in UTF-16, whatever it says.
        encoding = next((each for each in inner if not each.name.startswith("utf-16")), None)
    if encoding is None and not page.cut:  # A cut may fall inside a character.
        with suppress(NotTextError):
            return decode_labelled(page.content, None)
    text: str = webencodings.decode(page.content, encoding or webencodings.UTF8)[0]
    return text


def _labels_inside(page: WebPage) -> Iterator[str]:
    from selectolax.lexbor import LexborHTMLParser

    head = page.content[:_HEAD_BYTES]
    if page.is_html:
        for meta in LexborHTMLParser(head.decode("latin-1")).css("meta[charset], meta[http-equiv='content-type' i]"):
            yield meta.attributes.get("charset") or ""
            yield from _IN_CONTENT_TYPE.findall(meta.attributes.get("content") or "")
    if declaration := _IN_XML.match(head):
        yield declaration[1].decode()
