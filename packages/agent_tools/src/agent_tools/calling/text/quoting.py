"""Code and quotations, in which a call is an example and not a request."""

import re

from .reader import BLANKS, Reader, Reading

OPENERS = '`~"“>'
OPENING = r'`|~|"|“|>(?<![^\n]>)'
"""Matches wherever code or a quotation may begin."""
SHORT_QUOTATION = r'(?<=[\W_])"[^"\\\n]*+"'
"""The commonest kind, as in an HTML attribute, when all of it has come."""
_RUNS = {"`": re.compile("`*"), "~": re.compile("~*")}


def pass_quotation(reader: Reader) -> Reading[None]:
    """Read the next character and, if it opens code or a quotation, all of that.

    Only a fence outlasts its line, so a stray quote cannot hide a call further down.
    """
    previous, character = reader.previous, (yield from reader.peek())
    if character in _RUNS:
        run = yield from reader.span(_RUNS[character])
        if character == "`" or (len(run) >= 3 and previous == "\n"):
            yield from _pass_code(reader, run)
        return
    reader.advance(1)
    if character == ">" and previous == "\n":
        yield from reader.before("\n")
    elif character in '"“' and not previous.isalnum():
        closer = '"' if character == '"' else "”"
        yield from reader.before(closer, "\\", "\n")
        while (yield from reader.take("\\\\", '\\"', "\\")):
            yield from reader.before(closer, "\\", "\n")
        yield from reader.take(closer)


def _pass_code(reader: Reader, opener: str) -> Reading[None]:
    run = _RUNS[opener[0]]
    while (yield from reader.peek()) not in ("", "\n"):
        yield from reader.before(opener[0], "\n")
        if len((yield from reader.span(run))) == len(opener):
            return
    while len(opener) >= 3 and (yield from reader.peek()):
        yield from reader.before(opener)
        starts_line = reader.previous == "\n"
        yield from reader.span(run)
        yield from reader.span(BLANKS)
        following = yield from reader.peek()
        if following == "\n" or (starts_line and not following.isalnum()):
            return
