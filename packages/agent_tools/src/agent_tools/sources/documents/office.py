"""Office documents as sections of Markdown. The libraries of the ``documents`` extra are imported late."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any
from xml.etree import ElementTree

from . import isolation
from .formats import Section, by_heading
from .office_xml import spelt_out
from .tables import as_markdown, table_starts

_DATE_FORMAT = re.compile(r'(?i)(?:"[^"]*"|[^"])*?(yy|mmm|d\\?[-/.]m|m\\?[-/.]d)')
# The parts of a Word file that its converter leaves out.
_MARGINS = {"header": "page header", "footer": "page footer", "comments": "comments"}


def prose(content: bytes) -> Iterator[Section]:
    """Word, OpenDocument texts and slides, old PowerPoint, RTF and EPUB."""
    import anydoc

    content = spelt_out(content)
    yield from by_heading(anydoc.to_markdown_bytes(content))
    for part, place in _MARGINS.items():
        trees = _parts(content, rf"word/{part}\d*\.xml")
        lines = dict.fromkeys(_text_in(paragraph) for tree in trees for paragraph in tree.iterfind(".//{*}p"))
        if text := "\n".join(filter(None, lines)):
            yield Section(place, text, place.capitalize())


def workbook(content: bytes, seconds: float) -> Iterator[Section]:
    for sheet in isolation.sheets(spelt_out(content), seconds):
        numbers, rows = [number for number, _ in sheet.rows], [cells for _, cells in sheet.rows]
        bounds = pairwise([0, *table_starts(numbers, rows), len(rows)])
        tables, by_number = [rows[start:end] for start, end in bounds], dict(sheet.rows)
        for number, position, remark in sheet.remarks:
            if number in by_number:
                by_number[number][position] += f" {remark}"
        label = f"Sheet {sheet.name}{' (hidden)' * sheet.is_hidden}"
        yield Section(f"sheet {sheet.name}", "\n\n".join(map(as_markdown, tables)), label)
    trees = _parts(content, r"xl/(comments/)?comments?\d*\.xml")
    if notes := [f"{note.get('ref')}: {_text_in(note)}" for tree in trees for note in tree.iterfind(".//{*}comment")]:
        yield Section("notes on cells", "\n".join(notes), "Notes on cells")


def slides(content: bytes) -> Iterator[Section]:
    from pptx.package import Package

    # Its Presentation() refuses slide shows and templates.
    package: Any = Package.open(io.BytesIO(spelt_out(content)))
    deck = package.main_document_part.presentation.slides
    for number, slide in enumerate(deck, 1):
        pieces = list(_in_shapes(slide.shapes))
        for link in slide.part.rels.values():
            if link.reltype.endswith("/diagramData"):  # SmartArt.
                pieces += map(_text_in, ElementTree.fromstring(link.target_part.blob).iterfind(".//{*}p"))
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if notes is not None and notes.text.strip():
            pieces.append(f"Notes: {notes.text}")
        text = "\n\n".join(filter(str.strip, pieces)).replace("\v", "\n")
        is_hidden = slide.element.get("show") in ("0", "false")
        yield Section(f"slide {number}", text, f"Slide {number} of {len(deck)}{' (hidden)' * is_hidden}")


def _in_shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _in_shapes(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield as_markdown([[cell.text for cell in row.cells] for row in shape.table.rows])
        elif getattr(shape, "has_chart", False):
            yield _chart(ElementTree.fromstring(shape.chart.part.blob))


def _chart(tree: ElementTree.Element) -> str:
    """From its XML, since python-pptx refuses several kinds of chart."""
    is_1904 = any(each.get("val", "1") in ("1", "true") for each in tree.iterfind("{*}date1904"))
    epoch = datetime(1904, 1, 1) if is_1904 else datetime(1899, 12, 30)
    lines = [f"Chart: {', '.join(filter(None, map(_text_in, tree.iterfind('.//{*}title'))))}"]
    for series in tree.iterfind(".//{*}ser"):
        names = _points(series, "cat", epoch) | _points(series, "xVal", epoch)
        values = _points(series, "val") | _points(series, "yVal")
        sizes = {key: f" (size {size})" for key, size in _points(series, "bubbleSize").items()}
        pairs = ", ".join(f"{names.get(key, key)} = {value}{sizes.get(key, '')}" for key, value in values.items())
        lines.append(f"{series.findtext('{*}tx//{*}v', 'Series')}: {pairs}")
    return "\n".join(lines)


def _points(series: ElementTree.Element, tag: str, epoch: datetime | None = None) -> dict[int, str]:
    """By their positions. A label of an outer level, such as a year, stands only at the first that it covers."""
    if (data := series.find(f"{{*}}{tag}")) is None:
        return {}
    points, *outer_levels = (
        {int(point.get("idx", 0)): point.findtext("{*}v", "") for point in level.iterfind(".//{*}pt")}
        for level in data.findall(".//{*}lvl") or [data]
    )
    if epoch and _DATE_FORMAT.match(data.findtext(".//{*}formatCode", "")):
        points = {position: _as_date(days, epoch) for position, days in points.items()}
    for level in outer_levels:
        label = ""
        for position in sorted(points):
            label = level.get(position, label)
            points[position] = f"{label} {points[position]}"
    return points


def _as_date(days: str, epoch: datetime) -> str:
    try:
        return str(epoch + timedelta(seconds=round(float(days) * 86_400))).removesuffix(" 00:00:00")
    except (ValueError, OverflowError):
        return days


def _parts(content: bytes, pattern: str) -> Iterator[ElementTree.Element]:
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                if re.fullmatch(pattern, name):
                    yield ElementTree.fromstring(archive.read(name))


def _text_in(element: ElementTree.Element) -> str:
    pieces = (
        (node.text or "") if node.tag.endswith("}t") else " " * node.tag.endswith("}tab") for node in element.iter()
    )
    return "".join(pieces).strip()
