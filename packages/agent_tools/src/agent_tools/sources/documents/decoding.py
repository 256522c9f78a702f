"""Bytes as text. This is the one place where an encoding is guessed, and chardet makes the guess.

A legacy encoding can be guessed wrongly, above all from a few words, so a text that is shown whole has ``notice`` too.
"""

from __future__ import annotations

import codecs
import re
from contextlib import suppress

NOT_TEXT = "it is neither text nor a document that can be read"
NOTICE = re.compile(r"Read as \w+, which is a guess\.")

# Without a list, short texts are taken for rare encodings.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 cp1251 cp932 gb18030 cp949"
# Senders use these labels for Windows' wider encodings, and browsers read them so.
_SUPERSETS = {"iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "euc_kr": "cp949", "shift_jis": "cp932"}


class NotTextError(ValueError):
    """The file is of no kind that has text, such as a picture or a program."""


def decode(content: bytes) -> tuple[str, str]:
    """A text file's text, with its own line ends, and its encoding. ASCII is called UTF-8, so any text can be added."""
    import chardet

    guess = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS.split())["encoding"]
    encoding = codecs.lookup(guess or "utf-8").name  # It has no guess for a text full of colour codes.
    try:
        text = content.decode(encoding, "replace" if guess else "strict")  # A log may end inside a character.
    except UnicodeDecodeError:
        raise NotTextError(NOT_TEXT) from None
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise NotTextError(f"{NOT_TEXT}, as line {line} has a NUL character")
    is_ascii = text.isascii() and len(text) == len(content)
    return text, "utf-8" if is_ascii else encoding


def notice(encoding: str) -> str:
    """A line that names a legacy encoding, or nothing."""
    return "" if encoding.startswith("utf") else f"[Read as {encoding}, which is a guess.]\n"


def decode_labelled(content: bytes, charset: str | None) -> str:
    """By the charset that its sender declares. If that is none that Python knows, by a guess, with the notice."""
    with suppress(LookupError):
        if charset:
            name = codecs.lookup(charset).name
            return content.decode(_SUPERSETS.get(name, name), "replace").removeprefix("\ufeff")
    text, encoding = decode(content)
    return notice(encoding) + text


def plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
