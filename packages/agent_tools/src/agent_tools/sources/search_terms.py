"""Text as search terms, in any language, with no need to know which.

A term holds only letters, digits and marks, so in quotes it is never a database's syntax. Indexes store terms: a change
to what these functions return needs a migration of the store, and a new version of the documents' index.
"""

from __future__ import annotations

import re
import sqlite3
import unicodedata
from collections.abc import Iterable
from contextlib import closing
from functools import lru_cache

MAX_WORD_CHARS = 64
_UNSPACED_LETTERS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
UNSPACED = f"{_UNSPACED_LETTERS}\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
"""Thai, Lao, Burmese, Khmer, kana and Chinese characters, which are written without spaces."""

_RUN = re.compile(rf"([{UNSPACED}]+)|[^ {UNSPACED}]+")
_TRIPLE = re.compile(f"(?=([{_UNSPACED_LETTERS}]{{3}}))")
_ACCENTED_OR_KOREAN = "\u00df-\u00f6\u00f8-\u024f\u1e00-\u1eff\uac00-\ud7a3"
_HAS_NEIGHBOURS = re.compile(f"[{_UNSPACED_LETTERS}{_ACCENTED_OR_KOREAN}]")
_SHORT_WORD = f"[a-z{_ACCENTED_OR_KOREAN}]{{1,6}}"
_SHORT_WORDS = re.compile(rf"\b({_SHORT_WORD})\s+(?=({_SHORT_WORD})\b)")
# Unicode takes these for letters of their own, but people type them without the stroke.
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"})
_STEMMERS = {
    "LATIN": "english",
    "CYRILLIC": "russian",
    "ARABIC": "arabic",
    "GREEK": "greek",
    "DEVANAGARI": "hindi",
    "TAMIL": "tamil",
    "ARMENIAN": "armenian",
}
_PULLI = "\N{TAMIL SIGN VIRAMA}"  # Tamil's endings are written with it, so its stemmer needs it.
_BEGINNING_CHARS = 5
_OTHER_LATIN_STEMMERS = ("german", "spanish", "turkish")
_MAX_QUERY_TERMS = 400
# Questions are full of these and documents are not, so their rarity would pass for importance.
_FUNCTION_WORDS = """
    a about an and any are as at be been by can could did do does for from had has have he her his how i if in into is
    it its me my of on or our s she should so than that the their them there these they this those to was we were what
    when where which who whom whose why will with would you your
"""
_UNASKED = frozenset(_FUNCTION_WORDS.split())


def _is_mark(letter: str) -> bool:
    return unicodedata.category(letter).startswith("M")


def _is_vowel_sign(letter: str) -> bool:
    """The scripts of India and Sri Lanka write vowels as marks. They tell words apart, and nobody leaves them out."""
    return "\u0900" <= letter <= "\u0dff" and "VOWEL SIGN" in unicodedata.name(letter, "")


class _Folding(dict[int, str]):
    def __missing__(self, code: int) -> str:
        letters = unicodedata.normalize("NFKD", chr(code)).casefold().translate(_PLAIN)
        kept = [letter for letter in letters if _is_vowel_sign(letter) or letter == _PULLI or not _is_mark(letter)]
        folded = self[code] = "".join(letter if letter.isalnum() or _is_mark(letter) else " " for letter in kept)
        return folded


FOLDING = _Folding({ord("\N{SOFT HYPHEN}"): "", ord("™"): " ", ord("℠"): " "})
"""A table for ``str.translate`` that drops case and accents, and makes a space of all that is in no word."""


def words_of(text: str) -> list[str]:
    """Folded. Where there are no spaces, each character counts as a word, and so does each pair."""
    folded = text.translate(FOLDING)
    if folded.isascii():
        return folded.split()
    found = []
    for match in _RUN.finditer(folded):
        found += _with_pairs(match[1]) if match[1] else [match[0]]
    return found


def index_terms(text: str) -> list[str]:
    """What a ranked index holds of a text, with repeats."""
    return [term for word in words_of(text) for term in _forms(word[:MAX_WORD_CHARS])] + _neighbours(text)


def query_terms(query: str) -> list[str]:
    """What to look for, each once. A text that has any of them matches."""
    words = words_of(query)
    asked = [word for word in words if word not in _UNASKED] or words
    terms = [term for word in asked for term in _forms(word[:MAX_WORD_CHARS])] + _neighbours(query)
    return list(dict.fromkeys(terms))[:_MAX_QUERY_TERMS]


def any_of(terms: Iterable[str]) -> str:
    """A query for FTS5."""
    return " OR ".join(f'"{term}"' for term in terms) or '""'


def ranked(texts: Iterable[str], query: str) -> list[int]:
    """The positions of the texts that match, the best by BM25 first. It is for texts too few to need a kept index."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE words USING fts5(terms, tokenize=ascii, content='')")
        rows = enumerate(" ".join(index_terms(text)) for text in texts)
        db.executemany("INSERT INTO words (rowid, terms) VALUES (?, ?)", rows)
        best = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words), rowid"
        return [position for (position,) in db.execute(best, [any_of(query_terms(query))])]


@lru_cache(maxsize=2**17)
def stem_of(word: str) -> str:
    """A folded word's stem, in its script's commonest language."""
    from Stemmer import Stemmer

    language = _STEMMERS.get(unicodedata.name(word[0], "").partition(" ")[0])
    return (language and Stemmer(language, 0).stemWord(word)) or word


@lru_cache(maxsize=2**17)
def _forms(word: str) -> tuple[str, ...]:
    """A word's stem, and its beginning, which serves as a stem in the languages that have no stemmer here."""
    if unicodedata.name(word[0], "").startswith("HANGUL"):  # Korean joins particles and nouns to a word.
        return tuple(_with_pairs(unicodedata.normalize("NFC", word)))
    if word[0].isdigit() or _RUN.findall(word)[0]:
        return (word,)
    return stem_of(word), f"{_beginning(word)}ǀ"  # The letter at its end keeps it apart from the stems.


def _beginning(word: str) -> str:
    """It is a letter shorter where the last belongs to an ending, as in "Häuser", "okulda" or "छुट्टी"."""
    from Stemmer import Stemmer

    if len(word) < _BEGINNING_CHARS:
        return word
    shorter = word[: _BEGINNING_CHARS - 1]
    stems = (Stemmer(language, 0).stemWord(word) for language in _OTHER_LATIN_STEMMERS if word.isascii())
    return shorter if _is_vowel_sign(word[len(shorter)]) or shorter in stems else word[:_BEGINNING_CHARS]


def _neighbours(text: str) -> list[str]:
    """Where one unit says little, it also counts with those beside it.

    Vietnamese and Korean have short words, which count in pairs. Folding takes most vowels from Thai, so its letters
    count in threes, with their marks.
    """
    text = unicodedata.normalize("NFKC", text)
    if text.isascii() or not _HAS_NEIGHBOURS.search(text := text.lower()):
        return []
    pairs = ("ǁ".join(pair) for pair in _SHORT_WORDS.findall(text) if not "".join(pair).isascii())
    return [pair.translate(FOLDING).replace(" ", "") for pair in pairs] + _TRIPLE.findall(text)


def _with_pairs(run: str) -> list[str]:
    return [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
