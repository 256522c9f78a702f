"""A page's bytes as text, by the label that it carries. To a browser, ``latin1`` and ``gb2312`` mean supersets."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .download import WebPage

_HEAD_BYTES = 2**14
_IN_CONTENT_TYPE = re.compile(r"charset\s*=\s*[\"']?([^\s\"';]+)", re.IGNORECASE)
_IN_XML = re.compile(rb"<\?xml[^>]*?encoding\s*=\s*[\"']([\w.:-]+)")


def decoded(page: WebPage) -> str:
    """A byte order mark comes before any label, and a label that is not known counts as none."""
    import webencodings

    encoding = webencodings.lookup(page.charset or "")
    if encoding is None:
        inner = filter(None, map(webencodings.lookup, _labels_inside(page)))
        # A label that could be read as ASCII is not in UTF-16, whatever it says.
        encoding = next((each for each in inner if not each.name.startswith("utf-16")), webencodings.UTF8)
    text: str = webencodings.decode(page.content, encoding)[0]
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
