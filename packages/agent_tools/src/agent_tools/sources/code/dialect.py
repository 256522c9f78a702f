"""Makes up for what Monty 1.7 lacks of the Python that models write."""

from __future__ import annotations

import builtins
import io
import re
import tokenize
from contextlib import suppress

_GATHER = """
async def _value_or_error(awaitable):
    try:
        return await awaitable
    except Exception as error:
        return error

def asyncio_gather(*awaitables, return_exceptions=False):
    if return_exceptions:
        awaitables = [_value_or_error(awaitable) for awaitable in awaitables]
    return asyncio.gather(*awaitables)
"""


def prelude(code: str) -> str:
    """What runs before the code. ``[id for id in ids]`` reads the built-in ``id``, unless that is also a global."""
    targets = " ".join(re.findall(r"\bfor\b([\w\s,*()\[\]]{1,200}?)\bin\b", code))
    shadowed = sorted(name for name in set(re.findall(r"\w+", targets)) if callable(vars(builtins).get(name)))
    as_globals = "".join(f"try:\n    {name} = {name}\nexcept NameError:\n    pass\n" for name in shadowed)
    return f"import asyncio\n{_GATHER}{as_globals}"


def adapted(code: str) -> str:
    """Monty's ``gather`` takes no ``return_exceptions``, and a module cannot be patched, so the code calls ours."""
    if "return_exceptions" not in code:
        return code
    lines = io.StringIO(code).readlines()
    with suppress(tokenize.TokenError, SyntaxError, ValueError):  # Monty reports it.
        for token in tokenize.generate_tokens(io.StringIO(code).readline):
            row, column = token.start
            if token.string == "asyncio" and re.match(r"asyncio\.gather\b", rest := lines[row - 1][column:]):
                lines[row - 1] = lines[row - 1][:column] + rest.replace(".", "_", 1)
    return "".join(lines)


def as_written(traceback: str) -> str:
    return re.sub(r"<python-input-\d>", "code", traceback).replace("asyncio_gather", "asyncio.gather")
