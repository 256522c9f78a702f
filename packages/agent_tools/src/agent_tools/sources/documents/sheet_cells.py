"""A workbook's cells as text, with remarks for what a person sees beside a value: its unit, or that it is hidden.

This is loaded in the process of ``isolation.py``, and so imports nothing of the package.
"""

from __future__ import annotations

import datetime
import io
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any, NamedTuple
from xml.etree import ElementTree

import python_calamine as calamine

_MAX_CELLS = 20_000_000
_MAX_DISPLAYED_BYTES = 5 * 2**20
_BARE_NUMBER = re.compile(r"(?!0\d)[-\d.,\s]*")
_HUNDREDTHS = "0%"  # Unlike a "%" in quotes, it scales its number.
_LITERAL = r'"[^"]*"|\\.|[-/ ()]'
_CODE_FORMAT = re.compile(rf"(?:{_LITERAL})*0(?:(?:{_LITERAL})*[0#])+(?:{_LITERAL})*")
# Words in quotes, a currency in brackets, an escaped letter, what only takes room or sets a colour, and a bare sign.
_FORMAT_PIECE = re.compile(r'"([^"]*)"|\[\$([^]-]*)[^]]*\]|\\(.)|[_*].|\[[^]]*\]|([$€£¥₹₩])|(.)')
_STYLED_NUMBER = re.compile(
    r'<c r="([A-Z]+)(\d+)" s="(\d+)"(?: t="n")?>(?:<f[^>]*/>|<f[^>]*>[^<]*</f>)?<v>([-\d][^<]*)'
)
_SAYS_MORE = re.compile(rb'</f>\s*(?:<v ?/>|<v></v>|</c>)| hidden="(?:1|true)"')


class _Extras(NamedTuple):
    """What an .xlsx says beyond the saved values, which are all that calamine gives. Cells are (row, column)."""

    texts: dict[tuple[int, int], str]
    units: dict[tuple[int, int], str]
    hidden_rows: set[int]


def sheets(content: bytes) -> Iterator[tuple[str, bool, list[tuple[int, list[str]]], list[tuple[int, int, str]]]]:
    """The fields of each ``isolation.Sheet``."""
    try:
        workbook, extras = calamine.load_workbook(io.BytesIO(content)), _extras(content)
        displayed = {} if extras or len(content) > _MAX_DISPLAYED_BYTES else _displayed(content)
        for about in workbook.sheets_metadata:
            if about.typ == calamine.SheetTypeEnum.WorkSheet:
                more = extras.get(about.name, _Extras({}, {}, set()))
                rows, remarks = _cells(workbook, about.name, more, displayed.get(about.name, displayed.get("", [])))
                yield about.name, about.visible != calamine.SheetVisibleEnum.Visible, rows, remarks
    except calamine.CalamineError as error:
        is_locked = isinstance(error, calamine.PasswordError)
        sys.exit("it needs a password" if is_locked else f"it is damaged or too large ({error})")


def _cells(
    workbook: Any, name: str, extras: _Extras, displayed: list[list[str]]
) -> tuple[list[tuple[int, list[str]]], list[tuple[int, int, str]]]:
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges or []
    except calamine.MergedCellsNotSupported:
        sheet, merged = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    if sheet.height * sheet.width > _MAX_CELLS:
        sys.exit(f"the sheet {name} spans more cells than the limit, {_MAX_CELLS:,}")
    grid = [list(map(_shown, row)) for row in sheet.to_python(preserve_errors=True)]
    top, left = sheet.start or (0, 0)
    for (down, across), text in extras.texts.items():
        if 0 <= down - top < len(grid) and 0 <= across - left < sheet.width:
            grid[down - top][across - left] = text
    rows = {number: row for number, row in enumerate(grid, top) if any(map(str.strip, row))}
    remarks = extras.units | dict(_displayed_units(rows, left, displayed))
    # A cell that is merged downwards says something of each row beside it. An amount must not be added up for each.
    for (first, column), (last, _) in merged:
        if first in rows and 0 <= column - left < len(rows[first]):
            for number in filter(rows.__contains__, range(first + 1, min(last + 1, top + len(grid)))):
                value = rows[number][column - left] = rows[first][column - left]
                if re.match(r"\W*\d", value):
                    remarks[number, column] = "(merged with above)"
    used = [column for column in range(sheet.width) if any(row[column] for row in rows.values())]
    places = {column + left: place for place, column in enumerate(used)}
    shown = [(down + 1, places[across], text) for (down, across), text in remarks.items() if across in places]
    shown += [(down + 1, 0, "(hidden row)") for down in extras.hidden_rows]
    return [(number + 1, [row[column] for column in used]) for number, row in rows.items()], shown


def _displayed(content: bytes) -> dict[str, list[list[str]]]:
    """Each sheet's cells that are not blank, as their formats show them. anydoc names no sheet that is the only one."""
    import anydoc

    def text(blocks: list[anydoc.Block]) -> str:
        return "".join(piece.text or "" for block in blocks for piece in block.content or ())

    found, name = {}, ""
    with suppress(anydoc.ConvertError):
        for block in anydoc.to_document(content).blocks:
            if block.table:
                rows = ([text(slot.cell.blocks).strip() for slot in row if slot.cell] for row in block.table.grid)
                found[name] = [list(filter(None, row)) for row in rows if any(row)]
            name = text([block])
    return found


def _displayed_units(
    rows: dict[int, list[str]], left: int, displayed: list[list[str]]
) -> Iterator[tuple[tuple[int, int], str]]:
    """anydoc gives no addresses and leaves out what an .xls hides, so cells are paired only if none is missing."""
    if displayed and [sum(bool(cell.strip()) for cell in row) for row in rows.values()] == list(map(len, displayed)):
        cells = (
            ((down, across), cell) for down in rows for across, cell in enumerate(rows[down], left) if cell.strip()
        )
        for (place, value), shown in zip(cells, chain.from_iterable(displayed), strict=True):
            if value != shown and re.fullmatch(r"-?[\d.]+", value) and not _BARE_NUMBER.fullmatch(shown):
                yield place, f"(shown as {shown})"


def _extras(content: bytes) -> dict[str, _Extras]:
    found = {}
    with suppress(zipfile.BadZipFile, KeyError, ElementTree.ParseError), zipfile.ZipFile(io.BytesIO(content)) as parts:
        names = ("workbook.xml", "_rels/workbook.xml.rels", "styles.xml")
        book, links, styles = (ElementTree.fromstring(parts.read(f"xl/{name}")) for name in names)
        codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
        codes = {"9": "0%", "10": "0.00%"} | codes  # Built in.
        formats = [codes.get(each.get("numFmtId"), "") for each in styles.iterfind("{*}cellXfs/*")]
        masks = {str(number): code for number, code in enumerate(formats) if _CODE_FORMAT.fullmatch(code)}
        units = {str(number): unit for number, code in enumerate(formats) if (unit := _unit_in(code))}
        targets = {link.get("Id"): link.get("Target", "").removeprefix("/xl/") for link in links}
        for sheet in book.iterfind("{*}sheets/*"):
            link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            xml = parts.read(f"xl/{targets[link]}")
            texts, hidden_rows = _texts_and_hidden_rows(xml, masks)
            found[sheet.get("name", "")] = _Extras(texts, dict(_units_of_cells(xml, units)), hidden_rows)
    return found


def _unit_in(code: str) -> str:
    """Of a number format. One that scales its number, or whose words depend on the value, has none."""
    units = set(map(_unit_of_section, code.split(";")[:3]))
    return units.pop() if len(units) == 1 and not re.search(r"\[[<=>]", code) else ""


def _unit_of_section(section: str) -> str:
    pieces = _FORMAT_PIECE.findall(section)
    layout = "".join(piece[-1] or ("L" if "".join(piece).strip() else "") for piece in pieces)
    if "%" in layout:
        return _HUNDREDTHS
    # A date, thousands, or words between the digits.
    if re.search(r"(?i)[dmyhs]|,(?![0#?])|[0#?].*L.*[0#?]", layout) or not re.search(r"[0#?]", layout):
        return ""
    return "".join("".join(piece[:-1]) for piece in pieces).strip(" \xa0()+-/")


def _units_of_cells(xml: bytes, units: dict[str, str]) -> Iterator[tuple[tuple[int, int], str]]:
    """By a pattern, since most sheets have such a format, and parsing would take five times as long as calamine."""
    for column, row, style, value in _STYLED_NUMBER.findall(xml.decode(errors="replace")) if units else ():
        if unit := units.get(style):
            remark = f"(shown as {float(value) * 100:.12g}%)" if unit == _HUNDREDTHS else unit
            yield (int(row) - 1, _column_number(column)), remark


@cache
def _column_number(letters: str) -> int:
    return sum(26**power * (ord(letter) - 64) for power, letter in enumerate(reversed(letters))) - 1


def _texts_and_hidden_rows(xml: bytes, masks: dict[str, str]) -> tuple[dict[tuple[int, int], str], set[int]]:
    """The texts are of a code whose format supplies its leading zeros, and of a formula that nothing has calculated."""
    texts: dict[tuple[int, int], str] = {}
    hidden_rows: set[int] = set()
    if not masks and not _SAYS_MORE.search(xml):
        return texts, hidden_rows
    for _, row in ElementTree.iterparse(io.BytesIO(xml)):
        if not row.tag.endswith("}row"):
            continue
        if row.get("hidden") in ("1", "true") and row.get("r", "").isdecimal():
            hidden_rows.add(int(row.attrib["r"]) - 1)
        for cell in row:
            if cell.get("t", "n") != "n" or not (address := re.fullmatch(r"([A-Z]+)(\d+)", cell.get("r", ""))):
                continue
            place, style = (int(address[2]) - 1, _column_number(address[1])), cell.get("s", "")
            value, formula = cell.findtext("{*}v", ""), cell.findtext("{*}f")
            if value.isdecimal() and style in masks:
                texts[place] = _masked(value, masks[style])
            elif not value and formula is not None:
                texts[place] = f"[={formula}, not calculated]"
        row.clear()
    return texts, hidden_rows


def _masked(digits: str, mask: str) -> str:
    """The digits fill its places from the right, and the first place takes any that are left."""
    pieces = re.findall(rf"[0#]|{_LITERAL}", mask)
    places = [at for at, piece in enumerate(pieces) if piece in "0#"]
    digits = digits.zfill(len(places))
    filled = dict(zip(places, [digits[: 1 - len(places)], *digits[1 - len(places) :]], strict=True))
    return "".join(filled.get(at, piece.removeprefix("\\").strip('"')) for at, piece in enumerate(pieces))


def _shown(value: Any) -> str:
    match value:
        case bool():
            return str(value).upper()
        case float():
            return f"{value:.15g}" if abs(value) < 1e15 else f"{value:.0f}"  # The digits that a spreadsheet keeps.
        case datetime.timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(getattr(value, "value", value))  # An error, such as #DIV/0!, has one.
