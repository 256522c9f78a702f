"""Each format of document as sections of Markdown. The libraries of the ``documents`` extra are imported late."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from html.parser import HTMLParser
from itertools import islice, pairwise
from typing import Any, NamedTuple
from xml.etree import ElementTree

from . import isolation
from .decoding import decode_labelled
from .office_xml import spelt_out

USUAL_DELIMITERS = {".csv": ",", ".tsv": "\t"}
DELIMITER_NOTE = re.compile(r"(?i)\s*sep=([^\n\"]).*\n")  # As Excel reads it.
_SAMPLE_CHARS = 20_000
_HEADING_OR_CODE = re.compile(r"^(?:```.*?(?:^```|\Z)|(#{1,6})[ \t]+([^\n]+))", re.MULTILINE | re.DOTALL)
_HEADING_MARKUP = re.compile(r"\*\*|<a id=[^>]*></a>|\\(?=\W)")
_MAX_HEADING_CHARS = 120
_DATE_FORMAT = re.compile(r'(?i)(?:"[^"]*"|[^"])*?(yy|mmm|d\\?[-/.]m|m\\?[-/.]d)')
_FIGURE = re.compile(r"\W*\d[\d\W]*")
_NO_NAME = re.compile(r"\W*|[kMT]?(EUR|USD|GBP|CHF)|kg|(?i:#?n[./]?a\.?|tb[acd]|unknown|none|null|nan|missing|pending)")
_STUB = re.compile(r"(?is)\s*|(?=.*(html|browser)).{0,200}")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# The parts of a Word file that its converter leaves out.
_MARGINS = {"header": "page header", "footer": "page footer", "comments": "comments"}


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


def pdf(content: bytes, seconds: float) -> Iterator[Section]:
    pages = isolation.pdf_pages(content, seconds)
    for number, text in enumerate(pages, 1):
        yield Section(f"page {number}", text, f"Page {number} of {len(pages)}")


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
        yield Section(f"sheet {sheet.name}", "\n\n".join(map(_table, tables)), label)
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
            yield _table([[cell.text for cell in row.cells] for row in shape.table.rows])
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


def mail(content: bytes) -> tuple[str, list[tuple[str, bytes]]]:
    """Its text, and the names and contents of its attachments."""
    from email import message_from_bytes, policy

    message = message_from_bytes(content, policy=policy.default)
    bodies, attached = list(_bodies(message)), []
    pending: list[Any] = [message]
    for part in pending:
        if part.get_content_maintype() == "multipart":
            pending += part.iter_parts()
        elif part.get_content_type() == "message/rfc822":
            attached.append((part.get_filename("message.eml"), part.get_content().as_bytes()))
        elif (part.get_filename() or part.get_content_type() == "text/calendar") and part not in bodies:
            attached.append((part.get_filename("invitation.ics"), _attached(part)))
    return _letter(message, "\n".join(map(_body_text, bodies))), attached


def _attached(part: Any) -> bytes:
    """A text's declared charset is often a program's default, so it counts only where it could be a legacy one's."""
    content: bytes = part.get_payload(decode=True) or b""
    charset = part.get_content_charset("us-ascii")
    is_legacy = content.decode(errors="replace").encode() != content and b"\0" not in content
    if part.get_content_maintype() == "text" and is_legacy and not content.startswith(b"%PDF"):
        with suppress(LookupError):
            if codecs.lookup(charset).name not in ("ascii", "iso8859-1", "utf-8"):
                return decode_labelled(content, charset).encode()
    return content


def _body_text(body: Any) -> str:
    text = decode_labelled(body.get_payload(decode=True), body.get_content_charset())
    return from_html(text) if body.get_content_subtype() == "html" else text


def _bodies(part: Any) -> Iterator[Any]:
    """Some programs put an attachment where the writer did, and go on with the text in another part."""
    if part.get_content_type() == "multipart/mixed":
        for inner in part.iter_parts():
            if not inner.get_filename():
                yield from _bodies(inner)
    elif (body := part.get_body(("plain", "html"))) is not None:
        # A plain part may only say to look at the other one.
        html = part.get_body(("html",))
        yield html if html is not None and _STUB.fullmatch(_body_text(body)) else body


def outlook_mail(content: bytes) -> tuple[str, list[tuple[str, bytes]]]:
    """The same for a .msg file. The library gives no data for a message or an object that Outlook has embedded."""
    from aspose.email_foss import cfb, msg

    message = msg.MapiMessage.from_msg_document(msg.MsgDocument.from_reader(msg.MsgReader(cfb.CFBReader(content))))
    unread = b"Not read: it is embedded in Outlook's own format, or only linked. Save it as a file of its own."
    attached = [(each.filename or "with no name", each.data or unread) for each in message.attachments]
    text = message.body or from_html(message.body_html or "") or "[It has no text, or only RTF, which is not read.]"
    return _letter(message.to_email_message(), text), attached


def _letter(headers: Any, text: str) -> str:
    lines = [f"{name}: {headers[name]}" for name in ("From", "To", "Cc", "Date", "Subject") if headers[name]]
    return "\n".join([*lines, "", *text.splitlines()]).encode(errors="replace").decode()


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


def delimiter_of(table: str, usual: str) -> str:
    """The one that a CSV text names in its first line, or else CleverCSV's choice, or else the usual one."""
    from clevercsv import Detector

    if note := DELIMITER_NOTE.match(table):
        return note[1]
    sample = table[: table.find("\n", _SAMPLE_CHARS) + 1 or None][: 5 * _SAMPLE_CHARS].strip("\n")
    dialect = Detector().detect(sample, delimiters=["\t"] if usual == "\t" else [",", ";", "\t", "|"])
    if not dialect or not dialect.delimiter:
        return usual
    rows = csv.reader(io.StringIO(sample, newline=""), delimiter=dialect.delimiter)
    is_divided = [len(row) > 1 for row in rows if any(map(str.strip, row))]
    # In a table of one column, a value may have any delimiter. A header has it, and under a title so has the next row.
    is_in_header = any(is_divided[:1]) or any(above and below for above, below in pairwise(is_divided))
    return str(dialect.delimiter) if is_in_header else usual


def header_of(rows: Iterable[Sequence[str]]) -> int:
    """The position of the first row that is about as full as any, since those above it are titles."""
    filled = [sum(map(bool, row)) for row in islice(rows, 20)]
    return next((number for number, count in enumerate(filled) if count * 2 > max(filled)), 0)


def table_starts(numbers: Sequence[int], rows: Sequence[Sequence[str]]) -> Iterator[int]:
    """The positions at which another table begins: after blank rows, with a header. A title is no table."""
    has_table = False
    for at in range(1, len(rows)):
        has_table = has_table or sum(map(bool, rows[at - 1])) > 1
        if has_table and numbers[at] > numbers[at - 1] + 1:
            header = at + header_of(rows[at : at + 3])
            is_joined = header + 1 < len(rows) and numbers[header + 1] == numbers[header] + 1
            if is_joined and _names_figures(rows[header], rows[header + 1 : header + 3]):
                yield at


def _names_figures(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether it is a header, and not a row that has "n/a" or a unit in place of its figures."""
    names = [name for name, *cells in zip(row, *below, strict=False) if name and all(map(_FIGURE.fullmatch, cells))]
    are_names = len(set(names)) == len(names) and not any(map(_NO_NAME.fullmatch, [*row[:2], *names]))
    return bool(names) and are_names and not any(map(_FIGURE.fullmatch, row))


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |" for row in rows]
    if rows:
        header = header_of(rows)
        lines.insert(header + 1, "|" + " --- |" * len(rows[header]))
    return "\n".join(lines)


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
