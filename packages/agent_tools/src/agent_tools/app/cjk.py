"""Emphasis and bare links in Chinese, Japanese and Korean, where no space sets them off from the words beside them.

Emphasis without those scripts is parsed exactly as CommonMark says.
"""

from __future__ import annotations

import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis, strikethrough

_LETTERS = "\u1100-\u11ff\u3005-\u3007\u3040-\u9fff\uac00-\ud7ff\uf900-\ufaff\uff66-\uffdc\U00020000-\U0003ffff"
_PUNCTUATION = "\u3000-\u3004\u3008-\u303f\ufe30-\ufe4f\uff01-\uff65"
_CJK = re.compile(f"[{_LETTERS}{_PUNCTUATION}]")
# Letters belong to an address where they begin a name in it: a host's, a value's, or a path's below the first level.
# Hiragana there is a particle. A wiki's titles may mix scripts anywhere.
_NAME_BEGINS = rf"(?:(?<=://)|(?<=[=#])|(?<=/)(?![\u3040-\u309f]))[{_LETTERS}]"
# The parser knows only ASCII's punctuation. The last six are Arabic, Urdu and Hindi stops.
_ENDS = rf"\s{_PUNCTUATION}“”«»…—\u060c\u061b\u061f\u06d4\u0964\u0965"
_OTHER = f"[^{_ENDS}{_LETTERS}]"
_ADDRESS = re.compile(f"{_OTHER}*?(?:/wiki/|{_NAME_BEGINS})[^{_ENDS}]*|{_OTHER}*")
_ONLY_A_HOST = re.compile(rf"\w+://[a-zA-Z0-9.:-]+/(?=[{_LETTERS}]+(?![{_LETTERS}/.]))")


def is_cjk(character: str) -> bool:
    return _CJK.match(character) is not None


def allow_cjk(parser: MarkdownIt) -> None:
    parser.inline.ruler.before("strikethrough", "cjk_emphasis", _emphasis)
    if parser.options.get("linkify"):
        _end_links_at_words(parser.linkify)


def _emphasis(state: StateInline, only_asking: bool) -> bool:
    """CommonMark wants a space outside a mark that has punctuation inside. Beside these scripts it needs none."""
    start, known = state.pos, len(state.delimiters)
    rule = {"*": emphasis.tokenize, "~": strikethrough.tokenize}.get(state.src[start])
    if rule is None or not rule(state, only_asking):
        return False
    before = state.src[start - 1] if start else " "
    after = state.src[state.pos] if state.pos < state.posMax else " "
    if is_cjk(before) or is_cjk(after):
        for delimiter in state.delimiters[known:]:
            delimiter.open, delimiter.close = not after.isspace(), not before.isspace()
    return True


def _end_links_at_words(finder: Any) -> None:
    """The parser asks ``match_at_start`` for web addresses, and the other two for mail addresses."""
    match_at_start, test, match = finder.match_at_start, finder.test, finder.match
    finder.match_at_start = lambda text: match_at_start(_address_at_start(text))
    finder.test = lambda text: test(_CJK.sub(" ", text))
    finder.match = lambda text: match(_CJK.sub(" ", text))


def _address_at_start(text: str) -> str:
    address = _ONLY_A_HOST.match(text) or _ADDRESS.match(text)
    return address[0] if address else text
