"""The form of a union: the member that fits best is the one that keeps the most of what was written."""

from __future__ import annotations

from typing import Any

from .._internal.jsonio import JSONObject
from .convert import to_json_value
from .problems import Form, Misfit, closest
from .scalars import JSON_TYPES

_ANY_TYPE = frozenset(JSON_TYPES.values())


def json_types(schema: JSONObject) -> frozenset[str]:
    """The JSON types that a schema's values may have."""
    if "anyOf" in schema:
        return frozenset().union(*map(json_types, schema["anyOf"]))
    declared = schema.get("type", _ANY_TYPE)
    types = frozenset([declared] if isinstance(declared, str) else declared)
    if types & {"integer", "number"}:
        return types | {"integer", "number"}
    return types


def union_form(hints: tuple[Any, ...], members: list[Form], tags: list[dict[str, list[Any]]]) -> Form:
    """``tags`` has, for each member, the values that its ``Literal`` fields allow."""
    # Each member that is tried reads the whole value, which in a recursive union would double at every level.
    by_type = {
        cls: [pair for pair in zip(members, tags, strict=True) if name in json_types(pair[0].schema)]
        for cls, name in JSON_TYPES.items()
    }
    plain = {cls for cls in (str, int, bool, type(None)) if cls in hints}

    def load(value: Any) -> Any:
        if type(value) in plain:
            return value
        typed = by_type.get(type(value), [])
        tagged = [member for member, allowed in typed if _has_tags(value, allowed)]
        return _best(value, tagged or [member for member, _ in typed] or members)

    return Form({"anyOf": [member.schema for member in members]}, load)


def _has_tags(value: Any, allowed: dict[str, list[Any]]) -> bool:
    return all(value[name] in choices for name, choices in allowed.items() if name in value)


def _best(value: Any, members: list[Form]) -> Any:
    fits: list[tuple[tuple[int, int], Any]] = []
    failures = []
    for member in members:
        try:
            built = member.load(value)
        except Misfit as misfit:
            failures.append(misfit.problems)
            continue
        if len(failures) == len(members) - 1:
            return built
        loss = _loss(value, to_json_value(built))
        if loss == (0, 0):
            return built
        fits.append((loss, built))
    if not fits:
        raise Misfit(*closest(failures))
    return min(fits, key=lambda fit: fit[0])[1]


def _loss(written: Any, kept: Any) -> tuple[int, int]:
    """How many parts of what was written were dropped, and how many were changed."""
    if isinstance(written, dict) and isinstance(kept, dict):
        pairs = [(item, kept[name]) for name, item in written.items() if name in kept]
    elif isinstance(written, list) and isinstance(kept, list):
        pairs = list(zip(written, kept, strict=False))
    else:
        return 0, type(written) is not type(kept) or written != kept
    losses = [_loss(*pair) for pair in pairs]
    return len(written) - len(pairs) + sum(dropped for dropped, _ in losses), sum(changed for _, changed in losses)
