"""The shape of a table, for the reader, the search and ``run --each``: its delimiter, its header and its start."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest

USUAL_DELIMITERS = {".csv": ",", ".tsv": "\t"}
DELIMITER_NOTE = re.compile(r"(?i)\s*sep=([^\n\"]).*\n")  # As Excel reads it.
_SAMPLE_CHARS = 20_000
_DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # For a table of one column, since the csv module needs some character.
# A number, an amount, a date or an address, which no column is likely to be called.
VALUE = re.compile(r"[^\w#]*\d[\d\W]*(?:T\d[\d\W]*Z?)?|\S+@\S+\.\w+|https?://\S+")
# What stands where a value would, and so is neither a value nor a name.
_GAP = re.compile(
    r"(?i)[-\u2013\u2014?]*|#?n[./]?a\.?|nan|null|none|-?inf(inity)?|#[a-z/0]+[!?]|tb[acd]|unknown|missing|pending"
)
_UNIT = re.compile(r"\W+|[kMT]?(EUR|USD|GBP|CHF)|kg")


def delimiter_of(table: str, usual: str, header_line: int | None = None) -> str:
    """The one that a CSV text names in its first line, or else CleverCSV's choice, or else the usual one.

    A first row that has no delimiter is the header of a single column, unless the rows below make it a title.
    """
    from clevercsv import Detector

    if note := DELIMITER_NOTE.match(table):
        return note[1]
    if usual == "\t":
        return usual
    table = table.split("\n", header_line - 1)[-1] if header_line else table
    sample = table[: table.find("\n", _SAMPLE_CHARS) + 1 or None][: 5 * _SAMPLE_CHARS].strip("\n")
    dialect = Detector().detect(sample, delimiters=list(_DELIMITERS))
    for delimiter in (dialect and dialect.delimiter) or usual, usual:
        rows = [row for row in csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter) if "".join(row).strip()]
        if header_line == 0 and any(len(row) == 1 for row in rows) and _is_punctuation(rows):
            return NO_DELIMITER
        if not rows or len(rows[0]) > 1 or (not header_line and _is_table(rows[1:])):
            return delimiter
    return usual if set(_DELIMITERS) & set(sample.partition("\n")[0]) else NO_DELIMITER


def _is_table(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the rows are divided by more than punctuation, which is less regular and has a space after it."""
    divided = [row for row in rows if len(row) > 1]
    share = 0.75 if _is_punctuation(rows) else 0.5
    if any(named_values(row, divided[at + 1 : at + 3]) for at, row in enumerate(divided[:3])):
        rows = rows[rows.index(divided[0]) :]  # A header shows that the rows above it are titles.
    return len(divided) > max(1, share * len(rows))


def _is_punctuation(rows: Sequence[Sequence[str]]) -> bool:
    return all(cell[:1].isspace() for row in rows for cell in row[1:])


def named_values(row: Sequence[str], below: Sequence[Sequence[str]]) -> list[str]:
    """The row's cells that stand above a column of values, which show it to be a header. A header has no value."""
    names = []
    for name, *cells in zip_longest(row, *below, fillvalue=""):
        cells = [cell.strip() for cell in cells if not _GAP.fullmatch(cell.strip())]
        if cells and all(map(VALUE.fullmatch, cells)) and not _GAP.fullmatch(name.strip()):
            names.append(name)
    return [] if any(map(VALUE.fullmatch, row)) else names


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
            names = named_values(rows[header], rows[header + 1 : header + 3]) if is_joined else []
            # A row of data may have a unit, or the same word, in place of its figures.
            is_data = any(_GAP.fullmatch(cell) or _UNIT.fullmatch(cell) for cell in [*rows[header][:2], *names])
            if names and len(set(names)) == len(names) and not is_data:
                yield at


def as_markdown(rows: Sequence[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |" for row in rows]
    if rows:
        header = header_of(rows)
        lines.insert(header + 1, "|" + " --- |" * len(rows[header]))
    return "\n".join(lines)
