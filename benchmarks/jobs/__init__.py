"""Jobs of several steps. The facts are invented, so no model knows them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from agent_tools import files


class Job(NamedTuple):
    """A job is made afresh for each attempt, by a function that takes an empty folder."""

    kind: str
    tools: Sequence[object]
    turns: Sequence[str]
    expected: str
    """A regular expression that must be found in the last answer, whatever its case."""
    took_effect: Callable[[], bool] = lambda: True
    """Whether the tools changed what was asked for, and nothing else."""


def by_id(table, wanted, noun):
    if wanted not in table:
        raise LookupError(f"There is no {noun} with the id {wanted!r}.")
    return table[wanted]


def file_edit(path, before, after, request):
    path.write_text(before)
    tools = [files(path.parent, needs_approval=False)]
    return Job("a file edit", tools, [request], ".", lambda: path.read_text().strip() == after.strip())
