"""pydantic's errors as problems: with paths into the data, and for a union only those of the member that was meant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .problems import Misfit, Problem, Rule, closest

_MAX_ERRORS = 200


class _Step(NamedTuple):
    """A step of pydantic's ``loc``, which mixes keys of the data with the names of a union's members."""

    name: str | int
    is_member: bool


def problems_of(errors: Sequence[Any], data: Any) -> list[Problem]:
    located = []
    for error in errors[:_MAX_ERRORS]:
        steps = _follow(data, error["loc"], error)
        if steps is None:  # A validator has rearranged the data.
            steps = [_Step(name, False) for name in error["loc"]]
        located += [(steps, problem) for problem in _worded(error)]
    return _merged(located)


def _worded(error: Any) -> list[Problem]:
    cause = next(iter(getattr(error.get("ctx", {}).get("error"), "args", ())), None)
    if isinstance(cause, Misfit):
        return cause.problems
    rule: Rule = "other"
    if error["type"] in ("literal_error", "enum"):
        rule = "choice"
    elif error["type"].endswith("_type") or error["type"] == "none_required":
        rule = "type"
    return [Problem(error["msg"], rule)]


def _follow(node: Any, loc: Sequence[Any], error: Any) -> list[_Step] | None:
    """The reading of ``loc`` that leads from the node to what the error is about, if there is one."""
    if error["type"] == "missing" and len(loc) == 1:
        if node != error["input"]:
            return None
        return [_Step(loc[0], False)]
    if tuple(loc) == ("[key]",):
        return []
    if not loc:
        # A scalar may have been converted before it failed.
        is_scalar = not isinstance(node, dict | list)
        if is_scalar or isinstance(error["input"], type(node)):
            return []
        return None
    name, rest = loc[0], loc[1:]
    is_key = isinstance(node, dict) and name in node
    is_index = isinstance(node, list) and isinstance(name, int) and name < len(node)
    # A member's tag may also be one of its keys, as in {"type": "text", "text": "Hi"}.
    is_tag = is_key and bool(rest) and name in node.values() and (rest[0] in node or error["type"] == "missing")
    if (is_tag or not (is_key or is_index)) and (steps := _follow(node, rest, error)) is not None:
        return [_Step(name, True), *steps]
    if (is_key or is_index) and (steps := _follow(node[name], rest, error)) is not None:
        return [_Step(name, False), *steps]
    return None


def _merged(located: list[tuple[list[_Step], Problem]]) -> list[Problem]:
    problems = [problem for steps, problem in located if not steps]
    branches: dict[_Step, list[tuple[list[_Step], Problem]]] = {}
    for steps, problem in located:
        if steps:
            branches.setdefault(steps[0], []).append((steps[1:], problem))
    members = []
    for step, inner in branches.items():
        if step.is_member:
            members.append(_merged(inner))
        else:
            problems += [problem.under(step.name) for problem in _merged(inner)]
    if members:
        return problems + closest(members)
    return problems
