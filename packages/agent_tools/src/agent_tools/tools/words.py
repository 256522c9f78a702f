"""The words of a name or a description, for matching tools to a question."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+")


def words(text: str) -> list[str]:
    """Split at camelCase and snake_case too, and cut so that "queries" finds "query" and "listing" finds "list"."""
    return [re.sub(r"(?<=...)(ies|ing|ed|es|[esy])$", "", word.lower()) for word in _WORD.findall(text)]
