"""The file of ``run --each``: JSON Lines, a JSON list, CSV or a workbook.

A table's header is its first row, or the row under its titles. Where the table speaks against that, nothing is run.
Standard error names a header that nothing confirms, and each row that is passed over.
"""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import click

from agent_core import PromptError
from agent_core.extend.plumbing import json_text, parse_json

from ...sources.documents import reader
from ...sources.documents.decoding import decode, plain_newlines
from ...sources.documents.tables import (
    DELIMITER_NOTE,
    NO_DELIMITER,
    USUAL_DELIMITERS,
    VALUE,
    delimiter_of,
    named_values,
)

MAX_CELL_CHARS = 20_000_000
MAX_FILE_BYTES = 2**30
_TABBED = re.compile(r'\s*+(?![\[{])(?!"[^\t\n]*"\s*$).*\t', re.MULTILINE)  # A first line with a tab, and no JSON.
_FENCED = re.compile(r"(\s*+)```\w*(\n.*\n)```\s*", re.DOTALL)  # As it is copied from a chat.
_OPEN_QUOTE = re.compile(r'^ *"(?:[^"\n]|"")*+$', re.MULTILINE)  # A value that goes on in the next line.
_ID = re.compile(r"[^\s\d]*\d\S*")
_SAMPLE_ROWS = 30
_TOTAL = re.compile(
    r"(?i)(grand |sub-?)?(totals?|sum|summe|gesamt(summe|ergebnis)?|totaa?le?|somme|suma|итого|[合总總][计計])\W*"
)
_HEADER_ADVICE = "Pass --header with the number of the header's line, or --header 0 if there is none."

Table: TypeAlias = Sequence[tuple[int, list[str]]]
"""Each row that is not blank, with the line on which it starts."""


class Row(NamedTuple):
    line: int
    value: Any
    problem: str | None = None
    """Why the row cannot be run. Then ``value`` is what was read of it."""


def read_rows(path: Path, header: int | None = None, sheet: str | None = None) -> list[Row]:
    """All at once, so that a damaged file is refused before anything is paid for."""
    try:
        with click.open_file(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit, {MAX_FILE_BYTES:,} bytes")
        kind = reader.kind_of(content)
        if kind in ("Office document", "PDF"):
            return list(_table_rows(_sheet(content, sheet), header))
        text, encoding = decode(content)
        if not encoding.startswith("utf"):
            click.echo(f"The file is read as {encoding}, which is a guess.", err=True)
        text = plain_newlines(text)
        # Excel saves a table with tabs as .txt, and a pipe has no name.
        by_content = "\t" if _TABBED.match(text) else "," * (header is not None and ".json" not in path.suffix)
        if delimiter := USUAL_DELIMITERS.get(path.suffix.lower(), by_content):
            return list(_table_rows(list(_cells(text, delimiter, header)), header))
        rows = list(_json_rows(text))
        if rows and rows[0].problem:
            raise ValueError(rows[0].problem)
        return rows
    except ValueError as error:
        name = "The piped input" if str(path) == "-" else str(path)
        raise PromptError(f"{name} cannot be read: {str(error).removesuffix('.')}.") from None


def _json_rows(text: str) -> Iterator[Row]:
    advice = "Give a JSON list or one JSON value a line. A CSV file needs a name that ends in .csv, or --header."
    if text.lstrip().startswith("["):
        try:
            items = parse_json(text)
        except ValueError as error:
            raise ValueError(f"it is not a JSON list ({error}). {advice}") from None
        yield from (_json_row(number, "Item", item) for number, item in enumerate(items, 1))
        return
    if re.match(r"\s*\{[ \t]*\n", text):
        raise ValueError(f"it is a JSON object of many lines. If it holds the list, take that out. {advice}")
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield _json_row(number, "Line", parse_json(line))
        except ValueError as error:
            yield Row(number, line.strip(), f"Line {number} is not JSON ({getattr(error, 'msg', error)}). {advice}")


def _json_row(number: int, unit: str, value: Any) -> Row:
    try:
        json_text(value)
    except ValueError:
        return Row(number, json.dumps(value), f"{unit} {number} is not JSON, as it has NaN or Infinity. Use null.")
    if isinstance(value, dict | str):
        return Row(number, value)
    return Row(number, value, f"{unit} {number} holds another kind of value. It must be one JSON object or string.")


def _sheet(content: bytes, name: str | None) -> Table:
    sheets = [sheet for sheet in reader.sheets(content) if sheet.rows]
    chosen = [sheet for sheet in sheets if (sheet.name.casefold() == name.casefold() if name else not sheet.is_hidden)]
    if len(chosen) != 1 and sheets:
        raise ValueError(f"it has the sheets {', '.join(sheet.name for sheet in sheets)}. Choose one with --sheet")
    return chosen[0].rows if chosen else []


def _cells(text: str, usual_delimiter: str, header: int | None) -> Iterator[tuple[int, list[str]]]:
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1] + fenced[2]  # The lines keep their numbers.
    delimiter, before = delimiter_of(text, usual_delimiter, header), 0
    if note := DELIMITER_NOTE.match(text):
        before, text = note[0].count("\n"), text[note.end() :]
    elif delimiter == "," and ";" in "".join(text.lstrip("\n").partition("\n")[0].split('"')[::2]):
        raise ValueError('its first line has both commas and semicolons. Put "sep=;" or "sep=," above it')
    # Where all lines have equally many tabs, each is a row, and many programs would have quoted nothing.
    tabs = {line.count("\t") for line in text.split("\n") if line.strip()} if delimiter == "\t" else {0}
    is_plain = (len(tabs) == 1 and tabs != {0}) or (delimiter == NO_DELIMITER and not _OPEN_QUOTE.search(text))
    csv.field_size_limit(MAX_CELL_CHARS)
    quoting: Any = csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    number = before + 1
    try:
        for cells in rows:
            if any(map(str.strip, cells)):
                yield number, list(map(_unquoted, cells)) if is_plain else cells
            number = before + rows.line_num + 1
    except csv.Error as error:
        reason = str(error).replace("\t", "\\t").replace(f"'{NO_DELIMITER}'", "the line's end")
        raise ValueError(f"the row on line {number} is not valid CSV ({reason}). Check its quotes") from None


def _unquoted(cell: str) -> str:
    """A spreadsheet quotes a whole value, and doubles the quotes in it. Any other quote is part of the text."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*+"', cell) else cell


def _table_rows(table: Table, header: int | None) -> Iterator[Row]:
    if not table:
        return
    if header is None:
        header = _header_line(table[:_SAMPLE_ROWS])
        if header != table[0][0]:
            click.echo(f"The header is on line {header}. What stands above it is passed over.", err=True)
    as_written = next((cells for line, cells in table if line == header), [])
    if header == 0:
        names = [f"column_{number + 1}" for number in range(max(len(cells) for _, cells in table))]
    elif not (names := [name.strip() for name in as_written]):
        raise ValueError(f"no row starts on line {header}. {_HEADER_ADVICE}")
    if len(names) > 1 and not names[0] and all(names[1:]) and "index" not in names:
        names[0] = "index"  # pandas and R leave the column of row numbers without a name.
    for name, count in Counter(names).items():
        if name and count > 1:
            raise ValueError(f"the header on line {header} has {name!r} twice. Give each column a name of its own")
    data = []
    for number, cells in (row for row in table if row[0] > header):
        if cells == as_written:
            click.echo(f"Line {number} repeats the header, and is passed over.", err=True)
        else:
            data.append((number, cells))
    if data and _is_total([cells for _, cells in data]):
        click.echo(f"Line {data.pop()[0]} is the total of the rows above it, and is passed over.", err=True)
    _refuse_broken_row(data, len(names))
    for number, cells in data:
        fields = {}
        for column, (name, cell) in enumerate(zip_longest(names, cells, fillvalue=""), 1):
            if name:
                fields[name] = cell
            elif cell.strip():  # The header may be a title, and then every row would be misread.
                raise ValueError(
                    f"line {number} has a value in column {column}, which the header on line {header} does not name. "
                    f"Name every column, and quote values that hold the delimiter. {_HEADER_ADVICE}"
                )
        yield Row(number, fields)


def _refuse_broken_row(data: Table, width: int) -> None:
    """A row may leave out its last values. But one that also lacks the id which all others begin with is none."""
    without_id = [(number, cells) for number, cells in data if not _ID.fullmatch(cells[0].strip())]
    if 0 < len(without_id) < len(data) / 2 and all(len(cells) < width for _, cells in without_id):
        raise ValueError(
            f"line {without_id[0][0]} has too few values, and does not begin as the other rows do. If it goes on from "
            "the line above, quote that value. Otherwise delete the line, or give it a delimiter for each column"
        )


def _is_total(rows: list[list[str]]) -> bool:
    """Whether the last row adds up the others. That alone may be chance, so it must also be labelled as a total is."""
    columns = [[cell.strip() for cell in column] for column in zip_longest(*rows, fillvalue="")]
    *names, label = columns[0]
    is_named = any(_TOTAL.fullmatch(column[-1]) for column in columns)
    # In any language, a total has no id or date of its own.
    has_no_id = len(names) > 2 and not VALUE.fullmatch(label) and all(map(VALUE.fullmatch, names))
    return (is_named and has_no_id) or ((is_named or has_no_id) and any(map(_adds_up, columns)))


def _adds_up(column: list[str]) -> bool:
    for point in ".,":
        with suppress(ValueError):
            *parts, total = (float(re.sub(rf"[^\w{point}-]", "", cell or "0").replace(",", ".")) for cell in column)
            if total and abs(sum(parts) - total) < 0.006:  # It may be rounded to cents.
                return True
    return False


def _header_line(table: Table) -> int:
    """A row shows itself to be the header by having a name above a column of values, and no value of its own."""
    rows = [[cell.strip() for cell in cells] for _, cells in table]
    filled = [sum(map(bool, row)) for row in rows]
    # By the first that is equal, since files that were joined repeat their header.
    headers = [rows.index(row) for position, row in enumerate(rows) if named_values(row, rows[position + 1 :])]
    found = min(headers, default=0)
    lacks_only_index = not rows[0][0] and filled[0] + 1 == filled[found]  # As pandas writes a header.
    if found and max(filled[:found]) * 2 <= filled[found] and not lacks_only_index:
        return table[found][0]
    is_set_apart = len(table) > 2 and table[1][0] > table[0][0] + 1 and table[2][0] == table[1][0] + 1
    if not headers and max(filled) == 1 and is_set_apart:  # As a title is.
        found = 1
    # Far down, it is more likely a row with words for its numbers.
    if 0 < found < 4:
        raise ValueError(f"its header may be on line {table[0][0]} or on line {table[found][0]}. {_HEADER_ADVICE}")
    for column, name in enumerate(rows[0]):
        is_sentence = name.endswith((".", "!", "。")) and name.count(" ") > 2
        is_repeated = any(row[column : column + 1] == [name] for row in rows[1:])
        if VALUE.fullmatch(name) or is_sentence or (name and 0 not in headers and is_repeated):
            raise ValueError(
                f"line {table[0][0]} looks like data and not a header, as it has {name!r}. {_HEADER_ADVICE}"
            )
    if 0 not in headers:
        taken = f"Line {table[0][0]} is taken for the header, since a table of only words cannot show if it has one"
        click.echo(f"{taken}: {', '.join(rows[0])[:200]!r}. If that is data, pass --header 0.", err=True)
    return table[0][0]
