"""A document's sections, and the formats that are text themselves: Markdown, notebooks and HTML."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any, NamedTuple

_HEADING_OR_CODE = re.compile(r"^(?:```.*?(?:^```|\Z)|(#{1,6})[ \t]+([^\n]+))", re.MULTILINE | re.DOTALL)
_HEADING_MARKUP = re.compile(r"\*\*|<a id=[^>]*></a>|\\(?=\W)")
_MAX_HEADING_CHARS = 120
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Section(NamedTuple):
    place: str
    """Such as "page 2", "sheet Prices", "slide 3" or "Leave > Illness". It is empty where there is only text."""
    text: str
    label: str = ""
    """What is shown above the text, which needs none if it begins with its heading."""


def by_heading(markdown: str) -> Iterator[Section]:
    """Together, the sections are the whole text."""
    start, trail = 0, dict[int, str]()
    for match in _HEADING_OR_CODE.finditer(markdown):
        if match[1]:
            if match.start() > start:
                yield Section(" > ".join(trail.values()), markdown[start : match.start()])
            start, level = match.start(), len(match[1])
            title = _HEADING_MARKUP.sub("", match[2][:1000]).strip()[:_MAX_HEADING_CHARS]
            trail = {outer: name for outer, name in trail.items() if outer < level} | {level: title}
    yield Section(" > ".join(trail.values()), markdown[start:])


def cells_of(notebook: Any) -> list[Any]:
    """Before version 4, they were in worksheets."""
    return [cell for sheet in notebook.get("worksheets", [notebook]) for cell in sheet["cells"]]


def notebook(text: str) -> Iterator[Section]:
    for number, cell in enumerate(cells_of(json.loads(text)), 1):
        pieces = ["".join(cell.get("source", cell.get("input", "")))]
        for output in cell.get("outputs", ()):
            data = output.get("data", output)
            error = f"{output['ename']}: {output.get('evalue')}" if "ename" in output else "(not text)"
            shown = "".join(data.get("text/markdown") or data.get("text/plain") or data.get("text") or error)
            pieces.append(f"[Output]\n{_COLOUR.sub('', shown).rstrip()}")
        yield Section(f"cell {number}", "\n".join(pieces), f"Cell {number}, {cell['cell_type']}")


def from_html(html: str, address: str | None = None) -> str:
    """As Markdown. Images are kept only for a page with an address, since no others could be fetched."""
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    options = ConversionOptions(
        base_url=address,
        skip_images=address is None,
        extract_metadata=False,
        compact_tables=True,
        sup_symbol="^",
        preprocessing=PreprocessingOptions(enabled=False),  # It drops forms, and some sites put the whole page in one.
    )
    result = convert(html, options)
    if not result.warnings:
        return result.content or ""
    # It has left out what is nested too deeply for it. Plain text loses nothing.
    plain = _PlainText()
    plain.feed(html)
    plain.close()
    return " ".join(plain.pieces)


class _PlainText(HTMLParser):
    def reset(self) -> None:
        super().reset()
        self.pieces: list[str] = []

    def handle_data(self, data: str) -> None:
        if self.cdata_elem not in ("script", "style"):
            self.pieces.append(data)
