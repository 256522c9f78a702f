"""One page of a PDF as text, in PDFium's order of lines, with what only a place on the page says.

After a wide gap, text stands at its own column, so a table's empty cell moves no value. A form's field stands on the
line of its label. Where most of a page's letters run from right to left, its columns are counted from the right.
This is loaded in the process of ``isolation.py``, and so imports nothing of the package.
"""

from __future__ import annotations

import ctypes
import math
import re
from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import pypdfium2
from pypdfium2 import raw

_WIDE_GAP = 0.75  # Of a line's height. A typewriter's space is about half of that height.
_LEAST_POINTS = 2.0
_MAX_COLUMN = 300
_VOTERS = 50
_LINE = re.compile(r"[^\r\n\ufffe]+\ufffe?")  # PDFium writes U+FFFE for a hyphen at the end of a line.
_WORD = re.compile(r"[^ ]+")
_SOFT_HYPHEN = re.compile(r"(?<=[^\W\d])\xad(?=[^\W\d])")
_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u065f\u066e-\u06d5]{2,}")
_LEFT_TO_RIGHT = re.compile(r"[^\W\d_\u0590-\u08ff\ufb1d-\ufefc]")
_BOXES = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_LISTS = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)


class _Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float


class _Word(NamedTuple):
    left: float
    right: float
    height: float
    number: int
    text: str


class _Cell(NamedTuple):
    left: float
    right: float
    text: str


class _Line(NamedTuple):
    box: _Box
    """Of its first letter."""
    cells: list[_Cell]
    """The pieces that wide gaps divide it into, from the left."""


def page_text(document: pypdfium2.PdfDocument, number: int) -> str:
    with closing(document[number]) as page:
        entries = list(_entries(page))
        if document.formenv:  # Signatures and stamps are text of the page once it is flattened and loaded again.
            page.flatten()
    with closing(document[number]) as page:
        letters = page.get_textpage()
        upright = _upright(letters)
        lines = list(_lines(letters, upright))
    column = _letter_width(lines)
    for box, text in entries:
        _place(lines, upright(box), text)
    rows, text = [line.cells for line in lines], " ".join(cell.text for line in lines for cell in line.cells)
    if sum(map(len, _RIGHT_TO_LEFT.findall(text))) > len(_LEFT_TO_RIGHT.findall(text)):
        rows = [[_Cell(-cell.right, -cell.left, cell.text) for cell in reversed(cells)] for cells in rows]
    margin = min((cells[0].left for cells in rows if len(cells) > 1), default=0)
    text = "\n".join(_laid_out(cells, margin, column) for cells in rows)
    return _SOFT_HYPHEN.sub("", text).replace("\xad", "-").replace("\ufffe", "-")  # Some fonts draw a minus so.


def _upright(letters: pypdfium2.PdfTextPage) -> Callable[[_Box], _Box]:
    """Gives a box as it stands once the page is turned so that most text runs from left to right."""
    count, matrix, votes = letters.count_chars(), raw.FS_MATRIX(), Counter[int]()
    for number in range(0, count, count // _VOTERS + 1):
        if not raw.FPDFText_IsGenerated(letters, number) and raw.FPDFText_GetMatrix(letters, number, matrix):
            votes[round(math.atan2(matrix.b, matrix.a) / (math.pi / 2)) % 4] += 1
    turns = max(votes, key=votes.__getitem__, default=0)

    def turned(box: _Box) -> _Box:
        for _ in range(turns):
            box = _Box(box.bottom, -box.right, box.top, -box.left)
        return box

    return turned


def _letter_width(lines: list[_Line]) -> float:
    """The mean of the page's tables, or else of all its text."""
    rows = [line for line in lines if len(line.cells) > 1] or lines
    cells = [cell for line in rows for cell in line.cells]
    width = sum(abs(cell.right - cell.left) for cell in cells) / (sum(len(cell.text) for cell in cells) or 1)
    return max(width, _LEAST_POINTS)


def _place(lines: list[_Line], box: _Box, text: str) -> None:
    """Puts an entry on the line beside it, or else on one of its own, under the nearest above."""
    entry = _Cell(box.left, box.right, text)
    if beside := [line for line in lines if box.bottom <= (line.box.bottom + line.box.top) / 2 <= box.top]:
        nearest = min(beside, key=lambda line: (line.box.left > box.left, abs(line.box.left - box.left)))
        insort(nearest.cells, entry)
    else:
        above = [position for position, line in enumerate(lines) if line.box.top >= box.top]
        label = min(above, key=lambda position: (lines[position].box.top, -position), default=-1)
        lines.insert(label + 1, _Line(box, [entry]))


def _lines(page: pypdfium2.PdfTextPage, upright: Callable[[_Box], _Box]) -> Iterator[_Line]:
    text = page.get_text_range()
    if len(text) != page.count_chars():  # Only one by one does each letter keep its number.
        codes = (raw.FPDFText_GetUnicode(page, number) for number in range(page.count_chars()))
        text = "".join("\ufffe" if code == 2 else chr(min(code, 0x10FFFF)) if code else " " for code in codes)

    def box(number: int) -> _Box:
        return upright(_Box(*page.get_charbox(number, loose=True)))

    def as_read(word: re.Match[str]) -> str:
        """PDFium gives Arabic's joined letters from left to right."""
        return word[0][::-1] if box(word.start()).left < box(word.end() - 1).left else word[0]

    def placed(word: re.Match[str], is_mixed: bool) -> _Word:
        numbers = range(*word.span()) if is_mixed else (word.start(), word.end() - 1)
        lefts, bottoms, rights, tops = zip(*map(box, numbers), strict=True)
        return _Word(min(lefts), max(rights), max(max(tops) - min(bottoms), _LEAST_POINTS), word.start(), word[0])

    text = _RIGHT_TO_LEFT.sub(as_read, text)
    for line in _LINE.finditer(text):
        # PDFium reorders a line that has both directions, so only their places say which words are neighbours.
        is_mixed = bool(_RIGHT_TO_LEFT.search(line[0]))
        words = [placed(word, is_mixed) for word in _WORD.finditer(text, *line.span())]
        cells = list(_cells(words)) or [_Cell(0, 0, "")]
        yield _Line(box(line.start()), cells if len(cells) > 1 else [cells[0]._replace(text=line[0])])


def _cells(words: list[_Word]) -> Iterator[_Cell]:
    groups: list[list[_Word]] = []
    edge = -math.inf
    for word in sorted(words):
        if word.left - edge > _WIDE_GAP * word.height or not groups:
            groups.append([])
        groups[-1].append(word)
        edge = max(edge, word.right)
    for group in groups:
        text = " ".join(word.text for word in sorted(group, key=lambda word: word.number))
        if _RIGHT_TO_LEFT.search(text) and not _LEFT_TO_RIGHT.search(text):
            text = " ".join(word.text for word in reversed(group))
        yield _Cell(group[0].left, max(word.right for word in group), text)


def _laid_out(cells: list[_Cell], margin: float, letter_width: float) -> str:
    if len(cells) == 1:
        return cells[0].text
    line = ""
    for left, _, text in cells:
        column = round(min((left - margin) / letter_width, _MAX_COLUMN))
        line = (line and f"{line}  ").ljust(column) + text
    return line


def _entries(page: pypdfium2.PdfPage) -> Iterator[tuple[_Box, str]]:
    """What was entered in fields, or typed on the page. Each is then hidden, so that flattening does not repeat it."""
    for number in range(raw.FPDFPage_GetAnnotCount(page)):
        entry, place = raw.FPDFPage_GetAnnot(page, number), raw.FS_RECTF()
        kind, text = raw.FPDFAnnot_GetSubtype(entry), None
        if kind == raw.FPDF_ANNOT_FREETEXT:
            text = _string(raw.FPDFAnnot_GetStringValue, entry, b"Contents")
        elif kind == raw.FPDF_ANNOT_WIDGET and page.formenv:
            text = _field(page.formenv, entry)
        is_hidden = raw.FPDFAnnot_GetFlags(entry) & raw.FPDF_ANNOT_FLAG_HIDDEN
        if text and not is_hidden and raw.FPDFAnnot_GetRect(entry, place):
            yield _Box(place.left, min(place.bottom, place.top), place.right, max(place.bottom, place.top)), f"[{text}]"
        if text is not None:
            raw.FPDFAnnot_SetFlags(entry, raw.FPDF_ANNOT_FLAG_HIDDEN)
        raw.FPDFPage_CloseAnnot(entry)


def _field(form: Any, field: Any) -> str | None:
    """None for a signature or a button, which says only what is drawn for it."""
    kind = raw.FPDFAnnot_GetFormFieldType(form, field)
    if kind not in (*_BOXES, *_LISTS, raw.FPDF_FORMFIELD_TEXTFIELD):
        return None
    name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, field)
    name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, field).rpartition(".")[2]
    value = _string(raw.FPDFAnnot_GetFormFieldValue, form, field)
    if kind == raw.FPDF_FORMFIELD_RADIOBUTTON:
        name += f" {_string(raw.FPDFAnnot_GetFormFieldExportValue, form, field)}"
    if kind in _BOXES:
        value = "ticked" if raw.FPDFAnnot_IsChecked(form, field) else "not ticked"
    elif kind in _LISTS:
        options = range(raw.FPDFAnnot_GetOptionCount(form, field))
        chosen = (option for option in options if raw.FPDFAnnot_IsOptionSelected(form, field, option))
        value = ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, form, field, option) for option in chosen) or value
    elif raw.FPDFAnnot_GetFormFieldFlags(form, field) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
        return ""
    return f"{name}: {value}" if value else ""


def _string(read: Callable[..., int], *given: Any) -> str:
    """PDFium first says how large a buffer it needs."""
    buffer = ctypes.create_string_buffer(read(*given, None, 0))
    read(*given, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), len(buffer))
    return " ".join(buffer.raw.decode("utf-16-le", "replace").rstrip("\0").split())
