"""Jobs of several steps. The facts are invented, so no model knows them."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from agent_tools import files, tool

FAILURE = (
    r"\b(not|no|cannot|unable|unavailable|fail\w*|sorry|full\w*|taken|sold out|already|declined|insufficient)\b|n't"
)
"""What an answer that reports a failure holds."""

lookup = tool(read_only=True)


class Job(NamedTuple):
    """A job is made afresh for each attempt, by a function that takes an empty folder."""

    kind: str
    tools: Sequence[object]
    turns: Sequence[str]
    expected: str
    """A regular expression that must be found in the last answer, whatever its case."""
    took_effect: Callable[[], bool] = lambda: True
    """Whether the tools changed what was asked for, and nothing else."""
    asked: Mapping[str, Mapping[str, object]] | None = None
    """The tools that the request calls for, each with the arguments that it fixes. None allows any call."""

    def is_asked_for(self, name, arguments):
        if self.asked is None:
            return True
        return name in self.asked and all(
            str(arguments.get(key)).casefold() == str(value).casefold() for key, value in self.asked[name].items()
        )


def by_id(table, wanted, noun):
    if wanted not in table:
        raise LookupError(f"There is no {noun} with the id {wanted!r}.")
    return table[wanted]


def file_edit(path, before, after, request):
    path.write_text(before)
    tools = [files(path.parent, needs_approval=False)]
    asked = {"list_files": {}, "search_files": {}, "read_file": {}}
    asked |= {name: {"path": path.name} for name in ("edit_file", "write_file")}
    return Job("a file edit", tools, [request], ".", lambda: path.read_text().strip() == after.strip(), asked)
