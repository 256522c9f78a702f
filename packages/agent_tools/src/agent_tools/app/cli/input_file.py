"""The file of ``run --each``: JSON Lines, or CSV with a header."""

from __future__ import annotations

import csv
import json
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
_DELIMITERS = ",;\t"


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
            yield from _csv_rows(file) if path.suffix.lower() in (".csv", ".tsv") else _json_rows(file)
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
            json_text(value)  # NaN is read, but could not be written.
        except ValueError as error:
            yield Row(number, line.strip(), f"Line {number} is not JSON ({getattr(error, 'msg', error)}). {advice}")
            continue
        if isinstance(value, dict | str):
            yield Row(number, value)
        else:
            yield Row(number, value, f"Line {number} holds another kind of value. {advice}")


def _csv_rows(file: IO[str]) -> Iterator[Row]:
    rows = _cells(file)
    line, header = next(rows, (0, []))
    names = [name.strip() for name in header]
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


def _cells(file: IO[str]) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    start, first = next(((number, line) for number, line in enumerate(file, 1) if line.strip()), (1, ""))
    if first.lower().startswith("sep="):  # Excel's note of the delimiter.
        start, first = start + 1, next(file, "")
    csv.field_size_limit(MAX_CELL_CHARS)
    delimiter = max(_DELIMITERS, key="".join(first.split('"')[::2]).count)
    reader = csv.reader(chain([first], file), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            number = start + reader.line_num
    except csv.Error as error:
        raise csv.Error(f"The row on line {number} is not valid CSV ({error}). Check its quotes.") from None
