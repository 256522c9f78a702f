"""The variables that a context keeps, so that a later turn passes only those that have changed.

It keeps those that some agent may read, and no other, since one that nothing reads may be a secret. They are JSON
data, beside marks that give back amounts and dates, and say which class has validated a value already.
"""

from __future__ import annotations

import datetime
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ..errors import PromptError
from ..prompt.template import Variables, as_variables
from ..schema import to_json_value
from ..schema.round_trips import kinds_in, with_kinds
from .run import Run

VARIABLES = "core.variables"
_MARKS = "core.variable_marks"


def keep_variables(run: Run, names: Collection[str] = (), *, plain: bool = False, records: bool = False) -> None:
    """Keeps those with these names, any that were kept before, and on request all plain data, with any records."""
    state, given = run.context.state, run.options.get("variables")
    kept, marks = dict(state.get(VARIABLES, {})), dict(state.get(_MARKS, {}))
    fields = {} if isinstance(given, Mapping) else as_variables(given)
    for name, value in run.variables.items():
        if name in names or name in kept or (plain and is_plain(value, records=records)):
            before, checked_as = kept.pop(name, None), marks.pop(name, {}).get("class")
            with suppress(ValueError):
                data = kept[name] = to_json_value(value)
                if name in fields and fields[name] is value:
                    checked_as = type(given).__name__
                elif data != before or name in (given if isinstance(given, Mapping) else ()):
                    checked_as = None
                if (kinds := kinds_in(value, data)) or checked_as:
                    marks[name] = {"kinds": kinds, "class": checked_as}
    if (kept, marks) != (state.get(VARIABLES, {}), state.get(_MARKS, {})):
        run.set_state({VARIABLES: kept or None, _MARKS: marks or None})


def kept_variables(run: Run) -> dict[str, Any]:
    kept, marks = run.context.state.get(VARIABLES, {}), run.context.state.get(_MARKS, {})
    return {name: with_kinds(data, marks.get(name, {}).get("kinds")) for name, data in kept.items()}


def for_templates(run: Run) -> Variables:
    output = run.agent.typed_output
    supplied = {"output_format": output.format if output else ""}
    values = supplied | ({} if run.input is None else {"input": run.input}) | run.variables
    checked_as = {name: mark["class"] for name, mark in run.context.state.get(_MARKS, {}).items()}
    return Variables(values, run.options.get("variables"), checked_as)


def is_plain(value: Any, *, records: bool = False) -> bool:
    """Whether it comes back from the context as it is. A record comes back as a dict."""

    def opened(each: Any) -> Any:
        if isinstance(each, Decimal | datetime.date | datetime.time):
            return None
        if not records:
            raise TypeError
        return as_variables(each)

    try:
        json.dumps(value, default=opened, allow_nan=False)
    except (TypeError, ValueError, RecursionError, PromptError):
        return False
    return True
