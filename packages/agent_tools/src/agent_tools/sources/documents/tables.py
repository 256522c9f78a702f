"""The shape of a table, for the reader, the search and ``run --each``: its delimiter, its header and its start."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

USUAL_DELIMITERS = {".csv": ",", ".tsv": "\t"}
DELIMITER_NOTE = re.compile(r"(?i)\s*sep=([^\n\"]).*\n")  # As Excel reads it.
_SAMPLE_CHARS = 20_000
_FIGURE = re.compile(r"\W*\d[\d\W]*")
_NO_NAME = re.compile(r"\W*|[kMT]?(EUR|USD|GBP|CHF)|kg|(?i:#?n[./]?a\.?|tb[acd]|unknown|none|null|nan|missing|pending)")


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


def as_markdown(rows: Sequence[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |" for row in rows]
    if rows:
        header = header_of(rows)
        lines.insert(header + 1, "|" + " --- |" * len(rows[header]))
    return "\n".join(lines)
