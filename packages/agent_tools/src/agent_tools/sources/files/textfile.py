"""UTF-8 files, changed without disturbing their line ends, byte order mark or permissions."""

from __future__ import annotations

import hashlib
import io
import os
import re
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..protected import held, open_exactly
from .nearest import nearest

MAX_BYTES = 100 * 2**20
NOT_UTF8 = (
    "it is not UTF-8 text. If it is text, it must first be saved as UTF-8, with an editor's Save As or with "
    "iconv -f ITS_ENCODING -t UTF-8"
)
ABSENT = "absent"
_HASHED_BYTES = 2**22
_BLOCK_CHARS = 2**14
_MAX_LINE_CHARS = 20_000_000
_BOM = "\ufeff"
_LINE_END = re.compile(r"\r\n|\r|\n")


def blocks(file: Path) -> Iterator[str]:
    """The text in pieces of whole lines, with plain newlines whatever the file uses."""
    with open(file, encoding="utf-8-sig", opener=_open_regular) as stream:
        while block := stream.read(_BLOCK_CHARS):
            rest_of_line = stream.readline(_MAX_LINE_CHARS)
            if len(rest_of_line) == _MAX_LINE_CHARS:
                raise ValueError(f"it has a line of over {_MAX_LINE_CHARS:,} characters")
            yield _checked(block + rest_of_line)


def lines(file: Path) -> Iterator[str]:
    for block in blocks(file):
        yield from io.StringIO(block)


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


def decoded(content: bytes) -> str:
    """The text that ``lines`` would give."""
    return _plain_newlines(_checked(content.decode().removeprefix(_BOM)))


def write(file: Path, content: str) -> None:
    """A file that exists lends its line ends and its byte order mark to the new content. It must be UTF-8 already."""
    if file.exists():
        with open(file, encoding="utf-8", newline="", opener=_open_regular) as stream:
            first_line = _checked(stream.readline(_MAX_LINE_CHARS))
            while more := stream.read(_BLOCK_CHARS):
                _checked(more)
        content = _BOM * first_line.startswith(_BOM) + _ending_like(first_line, content.removeprefix(_BOM))
    _save(file, content.encode())


def replace(file: Path, old: str, new: str) -> None:
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than the limit for editing, {MAX_BYTES:,} bytes")
    text = _checked(content_of(file).decode())
    # The model has only seen plain newlines.
    wanted = re.compile(r"(?:\r\n|\r(?!\n)|(?<!\r)\n)".join(map(re.escape, _LINE_END.split(old))))
    match = wanted.search(text)
    if not match:
        hint = nearest(_plain_newlines(text.removeprefix(_BOM)), _plain_newlines(old))
        raise ValueError(f"the old text is not in it.{hint and ' '}{hint}\nRead the file and copy the text exactly")
    if again := wanted.search(text, match.start() + 1):
        first, second = (len(_LINE_END.findall(text, 0, each.start())) + 1 for each in (match, again))
        raise ValueError(
            f"the old text occurs more than once, first at lines {first} and {second}. "
            "Include more of the text around it"
        )
    before, after = text[: match.start()], text[match.end() :]
    nearby = match[0] + after if _LINE_END.search(text, match.start()) else before
    _save(file, (before + _ending_like(nearby, new) + after).encode())


def _checked(text: str) -> str:
    if "\0" in text:
        raise ValueError(NOT_UTF8)
    return text


def _plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _ending_like(example: str, text: str) -> str:
    ending = _LINE_END.search(example)
    if ending:
        return _LINE_END.sub(ending[0], text)
    return text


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
                    os.fchmod(stream.fileno(), stat.S_IMODE(before.st_mode))
                os.fsync(stream.fileno())
            draft.replace(folder / file.name)
        finally:
            draft.unlink(missing_ok=True)
