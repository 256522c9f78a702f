"""A document cut into passages, which are what a search ranks and an answer cites. None spans two sections."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterator

from attrs import frozen

from . import formats, reader
from .decoding import NOTICE, notice
from .tables import USUAL_DELIMITERS, delimiter_of, header_of, table_starts

_PASSAGE_CHARS = 1000
_MAX_HEADER_CHARS = 500
_TABLE = re.compile(r"^(\|.*\n\|[ :]*+-[ :|-]*+\n)(?:\|.*\n?)*", re.MULTILINE)
_CSV = re.compile(r"(.*\n)(?s:.*)")
_HTML = re.compile(r"(?i)\s*<(!doctype html|html)\b")  # Many programs export it under the name .xls or .doc.


@frozen
class Passage:
    """A piece of a document, as a search finds it."""

    path: str
    """Of its file, relative to the folder, with forward slashes."""
    place: str
    """Where it is in the file, such as "page 2", "sheet Prices", a heading, or "lines 10-24"."""
    text: str
    number: int = 0
    """Its position among the file's passages, from 1."""
    notice: str = ""
    """What to know before trusting the text, such as that its encoding is a guess."""


def passages_of(content: bytes, path: str) -> Iterator[Passage]:
    from semantic_text_splitter import TextSplitter

    document, name = reader.read(content, path), path.lower()
    sections = document.sections
    if not document.kind and (name.endswith((".html", ".htm")) or _HTML.match(document.text)):
        sections = list(formats.by_heading(formats.from_html(document.text)))
    elif not document.kind and name.endswith((".md", ".markdown", ".mdx")):
        sections = list(formats.by_heading(document.text))
    has_lines = not document.kind and sections is document.sections
    delimiter = USUAL_DELIMITERS.get(os.path.splitext(name)[1])
    splitter, number = TextSplitter(_PASSAGE_CHARS), 0
    for place, text, _ in sections:
        tables = (
            _CSV.finditer(text, _header_start(text, delimiter)) if has_lines and delimiter else _TABLE.finditer(text)
        )
        guess = NOTICE.search(text if document.kind == "mail" else notice(document.encoding))  # Each part has its own.
        table, line, counted = next(tables, None), 1, 0
        for start, piece in splitter.chunk_indices(text):
            if has_lines:
                line, counted = line + text.count("\n", counted, start), start
                last = line + piece.count("\n")
                place = f"lines {line}-{last}" if last > line else f"line {line}"
            while table and table.end() <= start:
                table = next(tables, None)
            if table and table.end(1) <= start and len(table[1]) < _MAX_HEADER_CHARS:
                piece = table[1] + piece  # Rows mean little without their header.
            number += 1
            yield Passage(path, place, piece, number, guess[0] if guess and guess[0] not in piece else "")


def _header_start(text: str, usual_delimiter: str) -> int:
    """Where a CSV file's header begins, below any titles."""
    lines = text[: 20 * _PASSAGE_CHARS].split("\n")[:20]
    delimiter = delimiter_of("\n".join(lines), usual_delimiter)
    cells = [next(csv.reader([line], delimiter=delimiter)) for line in lines]
    numbers = [number for number, row in enumerate(cells) if any(row)]
    start = next((numbers[at] for at in table_starts(numbers, [cells[number] for number in numbers])), 0)
    return sum(len(line) + 1 for line in lines[: start + header_of(cells[start:])])
