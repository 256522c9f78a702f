"""The variables that a context keeps, so that a later turn passes only those that have changed.

It keeps those that some agent may read, and no other, since one that nothing reads may be a secret. They are JSON
data. Beside them stands which were amounts or dates, and the class of the object that they still are the fields of.
"""

from __future__ import annotations

import datetime
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ..context.parts import Media
from ..errors import PromptError
from ..prompt.template import Prompt, Variables, as_variables, declared_by
from ..schema import to_json_value
from ..schema.hints import hidden_fields
from ..schema.round_trips import kinds_in, with_kinds
from .run import Run

VARIABLES = "core.variables"
_KINDS = "core.variable_kinds"
_CLASS = "core.variable_class"


def keep_variables(run: Run, names: Collection[str] = (), *, plain: bool = False, records: bool = False) -> None:
    """Keeps those with these names, any that were kept before, and on request all plain data, with any records."""
    state, given = run.context.state, run.options.get("variables")
    kept, kinds = dict(state.get(VARIABLES, {})), dict(state.get(_KINDS, {}))
    for name, value in run.variables.items():
        if name in names or name in kept or (plain and is_plain(value, records=records)):
            kept.pop(name, None)
            with suppress(ValueError):
                kept[name] = to_json_value(value)
            kinds[name] = kinds_in(value, kept.get(name))
    checked_as = state.get(_CLASS) if not given and kept == state.get(VARIABLES) else None
    if kept and not isinstance(given, Mapping | None) and Variables(run.variables, given).are_fields_of(type(given)):
        checked_as = type(given).__name__
    now = {VARIABLES: kept, _KINDS: {name: kind for name, kind in kinds.items() if kind}, _CLASS: checked_as}
    if changes := {key: value or None for key, value in now.items() if (value or None) != state.get(key)}:
        run.set_state(changes)


def needed_by(prompt: Prompt, values: Mapping[str, Any]) -> set[str]:
    """Those that it reads, and those that its type needs to make the same again. An optional text may be a key."""
    declared = ((name, values.get(name), is_required) for name, is_required in declared_by(prompt).items())
    return {*prompt.names} | {
        name
        for name, value, is_required in declared
        if isinstance(value, int | float | Decimal | datetime.date) or (is_required and is_plain(value, records=True))
    }


def kept_variables(run: Run) -> dict[str, Any]:
    variables: dict[str, Any] = with_kinds(run.context.state.get(VARIABLES, {}), run.context.state.get(_KINDS))
    return variables


def for_templates(run: Run) -> Variables:
    output = run.agent.typed_output
    supplied = {"output_format": output.format if output else ""}
    values = supplied | ({} if run.input is None else {"input": run.input}) | run.variables
    return Variables(values, run.options.get("variables"), run.context.state.get(_CLASS))


def is_plain(value: Any, *, records: bool = False) -> bool:
    """Whether it comes back from the context as it is. A record comes back as a dict, and may hide no field."""

    def opened(each: Any) -> Any:
        if isinstance(each, Decimal | datetime.date | datetime.time):
            return None
        if not records or (hidden_fields(type(each)) and not isinstance(each, Media)):
            raise TypeError
        return as_variables(each)

    try:
        json.dumps(value, default=opened, allow_nan=False)
    except (TypeError, ValueError, RecursionError, PromptError):
        return False
    return True
