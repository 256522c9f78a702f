"""PDFs and workbooks, each read in a process of its own.

Their libraries are native code that cannot be interrupted. PDFium is not safe in threads, and calamine takes gigabytes
for a sheet with a stray cell far from the others. That process runs this file as a program, so its top imports only
the standard library. A file that cannot be read raises ValueError, with the reason as a clause.
"""

from __future__ import annotations

import datetime
import io
import json
import os
import re
import runpy
import signal
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree import ElementTree

MAX_CHARS = 20_000_000
TOO_MUCH_TEXT = f"it has more text than the limit, {MAX_CHARS:,} characters"
_MAX_CELLS = 20_000_000
_MAX_MEMORY_BYTES = 4 * 2**30
_LITERAL = r'"[^"]*"|\\.|[-/ ()]'
_CODE_FORMAT = re.compile(rf"(?:{_LITERAL})*0(?:(?:{_LITERAL})*[0#])+(?:{_LITERAL})*")
_NO_SAVED_VALUE = re.compile(rb"</f>\s*(?:<v ?/>|<v></v>|</c>)")


class Sheet(NamedTuple):
    name: str
    is_hidden: bool
    rows: list[tuple[int, list[str]]]
    """Those that are not blank, each with its number."""


def pdf_pages(content: bytes, seconds: float) -> list[str]:
    return _in_subprocess("pdf", content, seconds)


def sheets(content: bytes, seconds: float) -> list[Sheet]:
    return [Sheet(*sheet) for sheet in _in_subprocess("workbook", content, seconds)]


def _in_subprocess(kind: str, content: bytes, seconds: float) -> list[Any]:
    command = [sys.executable, "-P", __file__, kind, str(int(seconds) + 5)]
    # An application may have found its libraries by a path that it set itself.
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
    try:
        reader = subprocess.run(command, input=content, capture_output=True, env=env, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise ValueError(f"reading it takes more than {seconds:g} s") from None
    if reader.returncode == 1:
        raise ValueError(reader.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    if reader.returncode:
        raise ValueError("it is damaged, or takes too much memory, as a sheet does with a cell far from the others")
    return list(json.loads(reader.stdout))


def _pdf(content: bytes) -> list[str]:
    import pypdfium2

    page_text = runpy.run_path(os.path.join(os.path.dirname(__file__), "pdf_page.py"))["page_text"]
    pages: list[str] = []
    size = 0
    try:
        document = pypdfium2.PdfDocument(content)
        document.init_forms()
        for number in range(len(document)):
            text = page_text(document, number)
            # PDFium gives a letter outside Unicode's first plane as two halves.
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            pages.append("\n".join(text.rstrip().splitlines()).lstrip("\n"))
            if (size := size + len(text)) > MAX_CHARS:
                sys.exit(TOO_MUCH_TEXT)
    except pypdfium2.PdfiumError as error:
        sys.exit("it needs a password" if "password" in str(error).lower() else "it is damaged, or is not a PDF")
    if not any(pages):
        sys.exit("it has no text. Its pages may be scans, which need OCR")
    return pages


def _workbook(content: bytes) -> list[Sheet]:
    import python_calamine as calamine

    found, size = [], 0
    try:
        workbook = calamine.load_workbook(io.BytesIO(content))
        corrections = _corrections(content)
        for about in workbook.sheets_metadata:
            if about.typ != calamine.SheetTypeEnum.WorkSheet:
                continue
            try:
                sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=True)
                merged = sheet.merged_cell_ranges or []
            except calamine.MergedCellsNotSupported:
                sheet, merged = workbook.get_sheet_by_name(about.name, load_merged_cells=False), []
            if sheet.height * sheet.width > _MAX_CELLS:
                sys.exit(f"the sheet {about.name} spans more cells than the limit, {_MAX_CELLS:,}")
            grid = [list(map(_shown, row)) for row in sheet.to_python(preserve_errors=True)]
            top, left = sheet.start or (0, 0)
            for down, across, text in corrections.get(about.name, ()):
                if 0 <= down - top < len(grid) and 0 <= across - left < sheet.width:
                    grid[down - top][across - left] = text
            rows = {number: row for number, row in enumerate(grid, top) if any(map(str.strip, row))}
            # A cell that is merged downwards says something of each row beside it.
            for (first, column), (last, _) in merged:
                if first in rows and 0 <= column - left < len(rows[first]):
                    for row in filter(None, map(rows.get, range(first + 1, min(last + 1, top + len(grid))))):
                        row[column - left] = rows[first][column - left]
            if (size := size + sum(len(cell) for row in rows.values() for cell in row)) > MAX_CHARS:
                sys.exit(TOO_MUCH_TEXT)
            used = [column for column in range(sheet.width) if any(row[column] for row in rows.values())]
            numbered = [(number + 1, [row[column] for column in used]) for number, row in rows.items()]
            found.append(Sheet(about.name, about.visible != calamine.SheetVisibleEnum.Visible, numbered))
    except calamine.CalamineError as error:
        is_locked = isinstance(error, calamine.PasswordError)
        sys.exit("it needs a password" if is_locked else f"it is damaged or too large ({error})")
    return found


def _corrections(content: bytes) -> dict[str, list[tuple[int, int, str]]]:
    """For each sheet of an .xlsx, the cells that say more than their saved values, which is all that calamine gives."""
    found = {}
    with suppress(zipfile.BadZipFile, KeyError, ElementTree.ParseError), zipfile.ZipFile(io.BytesIO(content)) as parts:
        names = ("workbook.xml", "_rels/workbook.xml.rels", "styles.xml")
        book, links, styles = (ElementTree.fromstring(parts.read(f"xl/{name}")) for name in names)
        codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
        formats = (codes.get(each.get("numFmtId"), "") for each in styles.iterfind("{*}cellXfs/*"))
        masks = {str(number): code for number, code in enumerate(formats) if _CODE_FORMAT.fullmatch(code)}
        targets = {link.get("Id"): link.get("Target", "").removeprefix("/xl/") for link in links}
        for sheet in book.iterfind("{*}sheets/*"):
            link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            xml = parts.read(f"xl/{targets[link]}")
            if masks or _NO_SAVED_VALUE.search(xml):
                found[sheet.get("name", "")] = list(_corrected_cells(xml, masks))
    return found


def _corrected_cells(xml: bytes, masks: dict[str, str]) -> Iterator[tuple[int, int, str]]:
    """A code whose format supplies its leading zeros, and a formula that a program wrote but nothing calculated."""
    for _, row in ElementTree.iterparse(io.BytesIO(xml)):
        if not row.tag.endswith("}row"):
            continue
        for cell in row:
            if cell.get("t", "n") != "n" or not (place := re.fullmatch(r"([A-Z]+)(\d+)", cell.get("r", ""))):
                continue
            value, formula = cell.findtext("{*}v", ""), cell.findtext("{*}f")
            if value.isdecimal() and (mask := masks.get(cell.get("s", ""))):
                text = _masked(value, mask)
            elif not value and formula is not None:
                text = f"[={formula}, not calculated]"
            else:
                continue
            column = sum(26**power * (ord(letter) - 64) for power, letter in enumerate(reversed(place[1])))
            yield int(place[2]) - 1, column - 1, text
        row.clear()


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


if __name__ == "__main__":
    if sys.platform != "win32":
        signal.alarm(int(sys.argv[2]))  # In case whoever started it is killed.
    if sys.platform == "linux" and sys.argv[1] == "workbook":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[1] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    json.dump((_pdf if sys.argv[1] == "pdf" else _workbook)(sys.stdin.buffer.read()), sys.stdout)
