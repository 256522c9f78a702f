"""Reading and changing UTF-8 files.

- The model sees plain newlines. A change keeps the file's line ends, byte order mark and permissions.
- A change is all or nothing, and a file in another encoding is never changed.
- An edit whose old text is not found shows the nearest text, and how the two differ.
"""

from __future__ import annotations

import hashlib
import heapq
import io
import os
import re
import secrets
import stat
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from functools import partial
from itertools import accumulate
from pathlib import Path

from ..protected import held, open_exactly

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

_MAX_FILE_CHARS = 5_000_000
_SHOWN_CHARS = 3_000
_COMPARED_TOKENS = 1_000
_CANDIDATES = 5
_DIFFERENCES = 3
_WORD = re.compile(r"\w+|\S")
_TOKEN = re.compile(r"\w+|[ \t]+|.", re.DOTALL)
_CHARACTER_NAMES = {"\t": "tab", " ": "space", "\n": "line break"}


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
        hint = _nearest(_plain_newlines(text.removeprefix(_BOM)), _plain_newlines(old))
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


def _nearest(text: str, old: str) -> str:
    """A few sentences, or nothing if no part of the text is like ``old``. Both have plain newlines."""
    if len(text) > _MAX_FILE_CHARS:
        return ""
    lines, height = text.split("\n"), old.strip("\n").count("\n") + 1
    wanted = _TOKEN.findall(old.strip("\n"))
    compared = []
    for first in _likely_starts(lines, old, height):
        # A line or two more, in case the model has left some out.
        found = _TOKEN.findall(_around(lines[first : first + height + 2], old))
        matcher = SequenceMatcher(None, wanted[:_COMPARED_TOKENS], found[: _COMPARED_TOKENS * 2], autojunk=False)
        blocks = matcher.get_matching_blocks()
        shared = sum(len("".join(wanted[block.a : block.a + block.size])) for block in blocks)
        compared.append((shared, first, found, matcher))
    shared, first, found, matcher = max(compared, key=lambda candidate: candidate[0])
    if shared * 4 < len("".join(wanted[:_COMPARED_TOKENS])):
        return ""
    shown = _around(lines[first : first + height + 2], old)[:_SHOWN_CHARS].rstrip("\n")
    differences = _differences(matcher, wanted, found, first + 1)[:_DIFFERENCES]
    return "\n".join([f"The nearest text begins at line {first + 1}:", shown, "", *differences]).rstrip("\n")


def _likely_starts(lines: list[str], old: str, height: int) -> list[int]:
    """Where ``height`` lines share most words with ``old``. This takes one pass, and a real comparison far more."""
    words = set(_WORD.findall(_plain(old)))
    scores = [sum(map(len, words.intersection(_WORD.findall(_plain(line))))) for line in lines]
    totals = [0, *accumulate(scores)]
    starts = range(max(len(lines) - height, 0) + 1)
    return heapq.nlargest(
        _CANDIDATES, starts, key=lambda first: totals[min(first + height, len(lines))] - totals[first]
    )


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _around(lines: list[str], old: str) -> str:
    """Of very long lines, only the part near ``old``'s longest word."""
    text = "\n".join(lines)
    if len(text) < len(old) + _SHOWN_CHARS:
        return text
    word = max(_WORD.findall(old), key=lambda word: (word in text, len(word)), default="")
    start = max(text.find(word) - old.find(word) - 100, 0)
    return text[start : start + len(old) + 200]


def _differences(matcher: SequenceMatcher[str], wanted: list[str], found: list[str], first_line: int) -> list[str]:
    sentences = []
    for change, from_wanted, to_wanted, from_found, to_found in matcher.get_opcodes():
        is_at_start, is_at_end = from_wanted == 0, to_wanted == min(len(wanted), _COMPARED_TOKENS)
        if change == "equal" or (change == "insert" and (is_at_start or is_at_end)):
            continue
        # The old text may begin and end in the middle of a line.
        if is_at_start:
            from_found = max(from_found, to_found - (to_wanted - from_wanted))
        elif is_at_end:
            to_found = min(to_found, from_found + (to_wanted - from_wanted))
        line = first_line + found[:from_found].count("\n")
        has, given = "".join(found[from_found:to_found]), "".join(wanted[from_wanted:to_wanted])
        sentences.append(f"Line {line} has {_described(has)} where you gave {_described(given)}.")
    return sentences


def _described(text: str) -> str:
    """With the names of characters that cannot be seen or told apart."""
    if not text:
        return "nothing"
    text = text[:60]
    if text.isspace() and len(set(text)) == 1 and text[0] in _CHARACTER_NAMES:
        return f"{len(text)} {_CHARACTER_NAMES[text[0]]}{'s' if len(text) > 1 else ''}"
    odd = [unicodedata.name(character, "").lower() for character in dict.fromkeys(text) if not character.isascii()]
    if any(odd):
        return f"{text!r} ({', '.join(odd[:3])})"
    return repr(text)
