"""Text as the words by which it is found. They are made here, so that both databases find the same."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

from agent_core import ConfigurationError, Message

_MAX_WORD_CHARS = 64
_MAX_INDEXED_BYTES = 500_000  # A tsvector holds a megabyte, with four bytes more for each word.
_MAX_QUERY_CHARS = 1000
_MAX_QUERY_WORDS = 64
_MIN_PREFIX_CHARS = 3
_SNIPPET_CHARS, _LEAD_CHARS = 160, 30

# Thai, Lao, Burmese, Khmer, kana and Chinese characters, which are written without spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_RUN = re.compile(rf"([{_UNSPACED}]+)|[^ {_UNSPACED}]+")
# Unicode takes these for letters of their own, but people type them without the stroke.
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"})


def _is_mark(letter: str) -> bool:
    return unicodedata.category(letter).startswith("M")


def _is_vowel_sign(letter: str) -> bool:
    """The scripts of India and Sri Lanka write vowels as marks. They tell words apart, and nobody leaves them out."""
    return "\u0900" <= letter <= "\u0dff" and "VOWEL SIGN" in unicodedata.name(letter, "")


class _Folding(dict[int, str]):
    """A table for ``str.translate`` that drops case and accents, and makes a space of all that is in no word."""

    def __missing__(self, code: int) -> str:
        letters = unicodedata.normalize("NFKD", chr(code)).casefold().translate(_PLAIN)
        kept = [letter for letter in letters if _is_vowel_sign(letter) or not _is_mark(letter)]
        folded = self[code] = "".join(letter if letter.isalnum() or _is_mark(letter) else " " for letter in kept)
        return folded


_FOLDING = _Folding({ord("\N{SOFT HYPHEN}"): "", ord("™"): " ", ord("℠"): " "})


class Term(NamedTuple):
    word: str
    is_prefix: bool = False


def _words(text: str) -> list[str]:
    """Where there are no spaces, each character counts as a word, and so does each pair."""
    folded = text.translate(_FOLDING)
    if folded.isascii():
        return folded.split()
    words = []
    for match in _RUN.finditer(folded):
        if run := match[1]:
            words += [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
        else:
            words.append(match[0])
    return words


def indexed(text: str) -> str:
    """Each word once, between spaces."""
    words = " ".join(word[:_MAX_WORD_CHARS] for word in dict.fromkeys(_words(text)))
    return words.encode()[:_MAX_INDEXED_BYTES].decode(errors="ignore").rstrip()


def searchable_text(message: Message) -> str:
    return "" if message.role == "runtime" else message.text


def terms_of(query: str, *, partial: bool) -> list[Term]:
    """The longest comes first, as the one that is likely to say most."""
    if not isinstance(query, str):
        raise ConfigurationError(f"A search takes its words as a str, not {type(query).__name__}.")
    words = [word[:_MAX_WORD_CHARS] for word in _words(query[:_MAX_QUERY_CHARS])]
    if len(query) > _MAX_QUERY_CHARS or len(set(words)) > _MAX_QUERY_WORDS:
        raise ConfigurationError(
            f"A search may have {_MAX_QUERY_WORDS} words and {_MAX_QUERY_CHARS:,} characters. Leave some out."
        )
    terms = [Term(word) for word in words]
    if partial and words and len(words[-1]) >= _MIN_PREFIX_CHARS:
        terms[-1] = Term(words[-1], is_prefix=True)
    return sorted(dict.fromkeys(terms), key=lambda term: -len(term.word))


def snippet(text: str, term: Term) -> str:
    """One line of the text, around the first place that has the term."""
    pattern = re.escape(term.word)
    if not re.match(f"[{_UNSPACED}]", term.word):
        is_whole = not term.is_prefix and len(term.word) < _MAX_WORD_CHARS
        pattern = f"(?<![^ {_UNSPACED}]){pattern}" + (f"(?![^ {_UNSPACED}])" if is_whole else "")
    text = " ".join(text.split())
    found = re.search(pattern, text.translate(_FOLDING))
    start = max(_unfolded(text, found.start() if found else 0) - _LEAD_CHARS, 0)
    if start:
        start = text.find(" ", start - 1, start + _LEAD_CHARS) + 1 or start
    end = start + _SNIPPET_CHARS
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")


def _unfolded(text: str, offset: int) -> int:
    """Where in a text stands that which has this offset once it is folded."""
    if text.isascii():
        return offset
    for position, character in enumerate(text):
        offset -= len(_FOLDING[ord(character)])
        if offset < 0:
            return position
    return len(text)
