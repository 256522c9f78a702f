"""What is wrong with a value, and where, in words that a model can act on.

Every reader of a value is a ``Load``: it returns the Python value, or raises ``Misfit`` with its problems.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

from .._internal.jsonio import JSONObject

MAX_PROBLEMS = 5
_MAX_CHARS = 300

Path: TypeAlias = tuple[str | int, ...]
Rule: TypeAlias = Literal["type", "choice", "key", "other"]
"""What a value broke: its type, a list of choices, the keys that its object has, or anything else."""
Load: TypeAlias = Callable[[Any], Any]
"""Checks JSON data and builds its Python value. Raises Misfit."""

# What a class's own checks raise.
CHECK_ERRORS = (ValueError, TypeError, ArithmeticError, AssertionError)


class Form(NamedTuple):
    """A type's JSON form: what the model is shown, and how what it writes is read."""

    schema: JSONObject
    load: Load


class Problem(NamedTuple):
    text: str
    rule: Rule = "other"
    path: Path = ()

    def under(self, *steps: str | int) -> Problem:
        return Problem(self.text, self.rule, (*steps, *self.path))

    def __str__(self) -> str:
        text = self.text
        if len(text) > _MAX_CHARS:  # The value comes first and the complaint last.
            text = f"{text[: _MAX_CHARS // 2]} ... {text[-_MAX_CHARS // 2 :]}"
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        if place:
            return f"{place.removeprefix('.')}: {text}"
        return text


class Misfit(Exception):
    """Carries problems up to ``Shape``, which words them as a ValidationError."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = list(problems)

    def under(self, step: str | int) -> list[Problem]:
        return [problem.under(step) for problem in self.problems]


def wrong_type(value: Any, *expected: str) -> Misfit:
    return Misfit(Problem(f"{value!r} is not of type {', '.join(map(repr, expected))}", "type"))


def failed_check(error: Exception) -> Misfit:
    # attrs adds the attribute and the value as further arguments.
    reason = error.args[0] if len(error.args) > 1 else error
    return Misfit(Problem(str(reason) or f"refused with {type(error).__name__}"))


def closest(failures: Iterable[list[Problem]]) -> list[Problem]:
    """Given the problems of each member of a union, those of the member that the value was meant for."""
    failures = list(failures)
    least = min(map(_distance, failures))
    tied = [problems for problems in failures if _distance(problems) == least]
    firsts = [problems[0] for problems in tied]
    if all(len(problems) == 1 and problems[0].path == firsts[0].path for problems in tied):
        return [firsts[0]._replace(text=", or ".join(dict.fromkeys(problem.text for problem in firsts)))]
    return list(dict.fromkeys(problem for problems in tied for problem in problems))


def _distance(problems: list[Problem]) -> tuple[bool, int, int, int]:
    is_other_type = any(problem.rule == "type" and not problem.path for problem in problems)
    wrong_tags = sum(problem.rule == "choice" and len(problem.path) == 1 for problem in problems)
    unknown_keys = sum(problem.rule == "key" and len(problem.path) <= 1 for problem in problems)
    wrong_fields = {problem.path[0] if problem.path else problem.text for problem in problems}
    return is_other_type, wrong_tags, unknown_keys, len(wrong_fields)
