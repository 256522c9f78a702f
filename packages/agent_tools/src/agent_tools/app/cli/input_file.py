"""The file of ``run --each``: JSON Lines, or CSV with a header."""

from __future__ import annotations

import csv
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, zip_longest
from pathlib import Path
from typing import IO, Any, NamedTuple

import click

from agent_core import PromptError
from agent_core.extend import json_text, parse_json

MAX_CELL_CHARS = 20_000_000
_USUAL_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_DELIMITER_NOTE = re.compile(r"(?i)sep=([^\n\"])")  # As Excel reads it.


class Row(NamedTuple):
    line: int
    value: Any
    problem: str | None = None
    """Why the row cannot be run. Then ``value`` is what was read of it."""


@contextmanager
def read_rows(path: Path) -> Iterator[tuple[int, Iterator[Row]]]:
    """How many rows there are, and the rows.

    They are first copied to a temporary file, so that a damaged file is refused before anything is paid for.
    """
    name = "The piped input" if str(path) == "-" else str(path)
    with tempfile.TemporaryFile("w+", encoding="ascii") as copy:
        total = 0
        for total, row in enumerate(_rows_in(path, name), 1):
            if row.problem and total == 1:
                raise PromptError(f"{name} cannot be read. {row.problem}")
            copy.write(json.dumps(row) + "\n")
        copy.seek(0)
        yield total, (Row(*json.loads(line)) for line in copy)


def _rows_in(path: Path, name: str) -> Iterator[Row]:
    try:
        with click.open_file(path, encoding="utf-8-sig") as file:
            delimiter = _USUAL_DELIMITERS.get(path.suffix.lower())
            yield from _table_rows(_cells(file, delimiter)) if delimiter else _json_rows(file)
    except UnicodeDecodeError:
        raise PromptError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except csv.Error as error:
        raise PromptError(f"{name} cannot be read. {error}") from None


def _json_rows(file: IO[str]) -> Iterator[Row]:
    advice = "Each line must be one JSON object or string, and a CSV file's name must end in .csv."
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        try:
            value = parse_json(line)
        except ValueError as error:
            yield Row(number, line.strip(), f"Line {number} is not JSON ({getattr(error, 'msg', error)}). {advice}")
            continue
        try:
            json_text(value)
        except ValueError:
            yield Row(number, line.strip(), f"Line {number} is not JSON, as it has NaN or Infinity. Use null.")
            continue
        if isinstance(value, dict | str):
            yield Row(number, value)
        else:
            yield Row(number, value, f"Line {number} holds another kind of value. {advice}")


def _table_rows(rows: Iterator[tuple[int, list[str]]]) -> Iterator[Row]:
    line, header = next(rows, (0, []))
    names = [name.strip() for name in header]
    if len(names) > 1 and not names[0] and all(names[1:]) and "index" not in names:
        names[0] = "index"  # pandas and R leave the column of row numbers without a name.
    for name, count in Counter(names).items():
        if name and count > 1:
            raise csv.Error(f"The header on line {line} has {name!r} twice. Give each column a name of its own.")
    for number, cells in rows:
        fields = {}
        for column, (name, cell) in enumerate(zip_longest(names, cells, fillvalue=""), 1):
            if name:
                fields[name] = cell
            elif cell.strip():  # The header may be a title, and then every row would be misread.
                raise csv.Error(
                    f"Line {number} has a value in column {column}, which the header on line {line} does not name. "
                    "Put the header first, name every column, and quote values that hold the delimiter."
                )
        yield Row(number, fields)


def _cells(file: IO[str], usual_delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    is_plain = _is_plain_tsv(file)
    lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
    if is_plain:
        yield from ((number, list(map(_unquoted, line.rstrip("\n").split("\t")))) for number, line in lines)
        return
    start, first = next(lines, (1, ""))
    if note := _DELIMITER_NOTE.match(first):
        delimiter, start, first = note[1], start + 1, next(file, "")
    else:
        delimiter = _delimiter_of(first, start) or usual_delimiter
    csv.field_size_limit(MAX_CELL_CHARS)
    reader = csv.reader(chain([first], file), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            number = start + reader.line_num
    except csv.Error as error:
        reason = str(error).replace("\t", "\\t")
        raise csv.Error(f"The row on line {number} is not valid CSV ({reason}). Check its quotes.") from None


def _is_plain_tsv(file: IO[str]) -> bool:
    """Whether all lines have equally many tabs. Then each is a row, and many programs would have quoted nothing."""
    if not file.seekable():
        return False
    counts = {line.count("\t") for line in file if line.strip()}
    file.seek(0)
    return len(counts) == 1 and counts != {0}


def _unquoted(cell: str) -> str:
    """A spreadsheet quotes a whole value, and doubles the quotes in it. Any other quote is part of the text."""
    if len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', ""):
        return cell[1:-1].replace('""', '"')
    return cell


def _delimiter_of(header: str, line: int) -> str | None:
    unquoted = "".join(header.split('"')[::2])
    if "\t" in unquoted:
        return "\t"
    # Before a space it may be a name's own punctuation, as in "Price, net".
    found = set(re.findall("[,;](?! )", unquoted) or re.findall("[,;]", unquoted))
    if len(found) > 1:
        raise csv.Error(
            f"The header on line {line} has both commas and semicolons. "
            'Say which is the delimiter in a line above it, such as "sep=;".'
        )
    return next(iter(found), None)
