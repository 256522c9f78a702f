"""PDFs and workbooks, each read in a process of its own.

Their libraries are native code that cannot be interrupted. PDFium is not safe in threads, and calamine takes gigabytes
for a sheet with a stray cell far from the others. That process runs this file as a program, so its top imports only
the standard library. A file that cannot be read raises ValueError, with the reason as a clause.
"""

from __future__ import annotations

import json
import os
import runpy
import signal
import subprocess
import sys
from itertools import starmap
from typing import Any, NamedTuple

MAX_CHARS = 20_000_000
TOO_MUCH_TEXT = f"it has more text than the limit, {MAX_CHARS:,} characters"
_MAX_MEMORY_BYTES = 4 * 2**30


class Sheet(NamedTuple):
    name: str
    is_hidden: bool
    rows: list[tuple[int, list[str]]]
    """Those that are not blank, each with its number."""
    remarks: list[tuple[int, int, str]]
    """What a person also sees of a cell, with its row's number and its position in the row."""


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

    page_text = _loaded("pdf_page.py")["page_text"]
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
    found, size = [], 0
    for sheet in starmap(Sheet, _loaded("sheet_cells.py")["sheets"](content)):
        if (size := size + sum(len(cell) for _, row in sheet.rows for cell in row)) > MAX_CHARS:
            sys.exit(TOO_MUCH_TEXT)
        found.append(sheet)
    return found


def _loaded(name: str) -> dict[str, Any]:
    """A neighbouring module, without the time that importing the package would take."""
    return runpy.run_path(os.path.join(os.path.dirname(__file__), name))


if __name__ == "__main__":
    if sys.platform != "win32":
        signal.alarm(int(sys.argv[2]))  # In case whoever started it is killed.
    if sys.platform == "linux" and sys.argv[1] == "workbook":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[1] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    json.dump((_pdf if sys.argv[1] == "pdf" else _workbook)(sys.stdin.buffer.read()), sys.stdout)
