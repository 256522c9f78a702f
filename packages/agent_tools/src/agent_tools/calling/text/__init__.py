"""Tool calls that a model writes as text: a streaming ``parser``, and the formats that it knows.

A reply with no sign of markup needs none of them, so this module imports nothing.
"""

SIGNS = {"<", "["}
"""Each marked call holds one of these. A format that is registered adds its own."""


def may_hold_markup(text: str) -> bool:
    return any(sign in text for sign in SIGNS)
