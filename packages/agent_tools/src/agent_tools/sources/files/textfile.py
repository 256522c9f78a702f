"""Reading files as text, and changing those that are text.

- The model sees plain newlines. A change keeps the file's encoding, line ends, byte order mark and permissions.
- A change is all or nothing. It is refused if the encoding cannot hold it, or if it would leave a document broken.
"""

from __future__ import annotations

import codecs
import hashlib
import io
import json
import os
import re
import secrets
import shutil
import stat
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

from ..documents import reader
from ..documents.decoding import NOT_TEXT, decode, notice, plain_newlines
from ..documents.formats import cells_of
from ..protection import held, open_exactly
from .nearest import nearest

ABSENT = "absent"
_HASHED_BYTES = 2**22
_BLOCK_CHARS = 2**14
_MAX_LINE_CHARS = 20_000_000
_DOCUMENT_ENDINGS = re.compile(r"\.(?:(?:do[ct]|xl[st]|pp[st])[xmb]|doc|xls|ppt|od[tsp]|epub|pdf)$", re.IGNORECASE)
_MARKUP_ENDINGS = {".ipynb": "notebook", ".rtf": "Office document"}
_BIG_ENDIAN = (codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_BOM = "\ufeff"
_CELL_HEADING = re.compile(r"^\[Cell \d+, \w+\]$", re.MULTILINE)
_LINE_END = re.compile(r"\r\n|\r|\n")


def opened(file: Path) -> tuple[Iterator[str], str]:
    """The text in pieces of whole lines, with plain newlines, and the notice of a legacy encoding."""
    status = file.stat()
    if reader.kind_of(content_of(file, reader.KIND_BYTES), file.name):
        reader.check_size(status.st_size)
        return _blocks(io.StringIO(_document_text(file, status.st_mtime_ns, status.st_size))), ""
    # A log may be of any size, so the largest files are read as UTF-8 and never held whole.
    encoding = decode(content_of(file))[1] if status.st_size <= reader.MAX_BYTES else "utf-8-sig"
    return _blocks(open(file, encoding=encoding, errors="replace", opener=_open_regular)), notice(encoding)


@lru_cache(maxsize=4)
def _document_text(file: Path, *_version: int) -> str:
    return reader.read(content_of(file), file.name).text


def _blocks(stream: IO[str]) -> Iterator[str]:
    with stream:
        while block := stream.read(_BLOCK_CHARS):
            rest_of_line = stream.readline(_MAX_LINE_CHARS)
            if len(rest_of_line) == _MAX_LINE_CHARS:
                raise ValueError(f"it has a line of over {_MAX_LINE_CHARS:,} characters")
            if "\0" in block:
                raise ValueError(NOT_TEXT)
            yield block + rest_of_line


def content_of(file: Path, size: int = -1) -> bytes:
    with open(file, "rb", opener=_open_regular) as stream:
        return stream.read(size)


def version(file: Path) -> str:
    """A text that changes when the file does. Saving the same content again is no change, unless the file is large."""
    if not file.exists():
        return ABSENT
    status = file.stat()
    if status.st_size > _HASHED_BYTES:
        return f"{status.st_size} {status.st_mtime_ns}"
    return hashlib.sha256(content_of(file)).hexdigest()[:32]


def write(file: Path, content: str) -> None:
    """A file that exists lends its encoding and its line ends to the new content."""
    before = _to_change(file) if file.exists() else b""
    text, encoding = decode(before)
    content = _ending_like(text, content.removeprefix(_BOM) if before else content)
    _save_text(file, _with_own_endings(text, content), encoding, before)


def replace(file: Path, old: str, new: str) -> None:
    before = _to_change(file)
    text, encoding = decode(before)
    if reader.kind_of(before) == "notebook" and reader.read(before).kind:
        edited = _replaced_in_notebook(text, old, new)
    elif _encoded(text, encoding, before) == before:
        edited = _replaced(text, old, new)
    else:
        raise ValueError(f"it is in {encoding}, and saving it would change other text. Have it saved as UTF-8 first")
    if old != new and edited == text:
        raise ValueError("nothing was changed, since an edit keeps the file's line ends. Convert them with a command")
    _save_text(file, edited, encoding, before)


def _to_change(file: Path) -> bytes:
    reader.check_size(file.stat().st_size)
    content = content_of(file)
    if (kind := reader.kind_of(content, file.name)) not in (None, "notebook"):
        raise ValueError(f"this {kind} can be read, but not changed. Write a new text file, such as Markdown or CSV")
    return content


def _replaced_in_notebook(text: str, old: str, new: str) -> str:
    """In the cells' sources, which is how the model has seen them."""
    if _CELL_HEADING.search(f"{old}\n{new}"):
        raise ValueError("an edit is within one cell, without its heading. To add or remove cells, use a command")
    notebook = json.loads(text)
    places = [(cell, "input" if "input" in cell else "source") for cell in cells_of(notebook)]
    sources = _replaced("\0".join("".join(cell.get(key, "")) for cell, key in places), old, new).split("\0")
    for (cell, key), source in zip(places, sources, strict=True):
        if source != "".join(cell.get(key, "")):
            cell[key] = source.splitlines(keepends=True)
    indent = re.search(r"\n([ \t]+)", text)
    return _ending_like(text, json.dumps(notebook, indent=indent and indent[1], ensure_ascii=False) + "\n")


def _replaced(text: str, old: str, new: str) -> str:
    # The model has only seen plain newlines.
    wanted = re.compile(r"(?:\r\n|\r(?!\n)|(?<!\r)\n)".join(map(re.escape, _LINE_END.split(old))))
    match = wanted.search(text)
    if not match:
        hint = nearest(plain_newlines(text), plain_newlines(old))
        raise ValueError(f"the old text is not in it.{hint and ' '}{hint}\nRead the file and copy the text exactly")
    if again := wanted.search(text, match.start() + 1):
        first, second = (len(_LINE_END.findall(text, 0, each.start())) + 1 for each in (match, again))
        raise ValueError(
            f"the old text occurs more than once, first at lines {first} and {second}. "
            "Include more of the text around it"
        )
    before, after = text[: match.start()], text[match.end() :]
    nearby = match[0] + after if _LINE_END.search(text, match.start()) else before
    return before + _with_own_endings(match[0], _ending_like(nearby, new)) + after


def _save_text(file: Path, text: str, encoding: str, before: bytes) -> None:
    content = _encoded(text, encoding, before)
    if ending := _DOCUMENT_ENDINGS.search(file.name):
        if not before:  # Some programs do give a table in text such a name.
            raise ValueError(f"a {ending[0]} file is not text, and would not open. Write Markdown or CSV instead")
    elif (kind := _MARKUP_ENDINGS.get(file.suffix.lower())) and reader.read(content).kind != kind:
        raise ValueError(f"that would not be a valid {file.suffix} file, so nothing was changed")
    _save(file, content)


def _encoded(text: str, encoding: str, before: bytes) -> bytes:
    if encoding in ("utf-16", "utf-32") and before.startswith(_BIG_ENDIAN):
        text, encoding = _BOM + text, f"{encoding}-be"
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        raise ValueError(f"it is in {encoding}, which has no {text[error.start]!r}, so nothing was changed") from None


def _ending_like(example: str, text: str) -> str:
    ending = _LINE_END.search(example)
    if ending:
        return _LINE_END.sub(ending[0], text)
    return text


def _with_own_endings(old: str, new: str) -> str:
    """Where the old text has both CRLF and LF, each line that stays keeps its own."""
    if "\r" not in old or set(_LINE_END.findall(old)) != {"\r\n", "\n"}:
        return new
    endings: defaultdict[str, deque[str]] = defaultdict(deque)
    for line, ending in _ended_lines(old):
        endings[line].append(ending)
    ended = (line + (endings[line].popleft() if endings[line] else ending) for line, ending in _ended_lines(new))
    return "".join(ended) + _LINE_END.split(new)[-1]


def _ended_lines(text: str) -> Iterator[tuple[str, str]]:
    """Each with its end. What follows the last end is left out."""
    return zip(_LINE_END.split(text), _LINE_END.findall(text), strict=False)


def _open_regular(path: str, flags: int) -> int:
    """Opening a pipe or a device could block for ever."""
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise ValueError("it is a folder. Use list_files" if stat.S_ISDIR(mode) else "it is not a regular file")
    return open_exactly(path, flags)


def _save(file: Path, content: bytes) -> None:
    """A reader, or a crash, finds the old content or the new, never a part."""
    before = file.stat() if file.exists() else None
    if before and not (before.st_mode & 0o222 and os.access(file, os.W_OK)):  # A rename would ignore this.
        raise ValueError("it is read-only")
    file.parent.mkdir(parents=True, exist_ok=True)
    with held(file.parent) as folder:
        draft = folder / f".{secrets.token_hex(8)}.tmp"
        try:
            with open(draft, "xb", opener=partial(os.open, mode=0o600 if before else 0o666)) as stream:
                stream.write(content)
                stream.flush()
                if before and sys.platform != "win32":
                    with suppress(PermissionError):  # Only root may give a file away.
                        os.fchown(stream.fileno(), before.st_uid, before.st_gid)
                    shutil.copystat(folder / file.name, draft)  # Without its access list, others could read it.
                    os.utime(draft)
                os.fsync(stream.fileno())
            draft.replace(folder / file.name)
        finally:
            draft.unlink(missing_ok=True)
