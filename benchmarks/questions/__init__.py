"""Sets of twenty questions that only a tool can answer. The facts are invented, so no model knows them."""

from typing import NamedTuple


class Question(NamedTuple):
    kind: str
    text: str
    expected: tuple[str, ...]
    """Regular expressions that must all be found in the answer, whatever its case."""


def look_up(table, wanted):
    for key, value in table.items():
        if key in str(wanted).lower():
            return value
    raise LookupError(f"nothing is known about {wanted!r}")
