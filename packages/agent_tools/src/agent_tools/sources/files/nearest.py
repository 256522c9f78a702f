"""The hint for an edit whose old text is not in the file: the part that is most like it, and how the two differ.

The work is bounded: one pass picks a few candidates, and only their first tokens are compared.
"""

from __future__ import annotations

import heapq
import re
import unicodedata
from difflib import SequenceMatcher
from itertools import accumulate

_MAX_FILE_CHARS = 5_000_000
_SHOWN_CHARS = 3_000
_COMPARED_TOKENS = 1_000
_CANDIDATES = 5
_DIFFERENCES = 3
_WORD = re.compile(r"\w+|\S")
_TOKEN = re.compile(r"\w+|[ \t]+|.", re.DOTALL)
_CHARACTER_NAMES = {"\t": "tab", " ": "space", "\n": "line break"}


def nearest(text: str, old: str) -> str:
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
