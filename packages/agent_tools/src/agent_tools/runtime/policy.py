"""The options of a toolbox that bind the other agents of a run too: ``guard`` and ``show_exceptions``.

Neither a sub-agent nor a handoff is a way round them. Any agent on the way may choose the strict value, and otherwise
the choice is that of the agent that was run. Each run keeps its choice in its state, where its sub-agents find it.
"""

from __future__ import annotations

from collections.abc import Sequence

from agent_core import Run

from ..tools.toolbox import Toolbox

_GUARD = "tools.guarded"
_SHOW_EXCEPTIONS = "tools.show_exceptions"


def adopt(run: Run, toolboxes: Sequence[Toolbox]) -> None:
    """Takes the options of the agents that have had the conversation, with the one that was run first."""
    choices = {
        _GUARD: _binding([toolbox.guard for toolbox in toolboxes], strict=True),
        _SHOW_EXCEPTIONS: _binding([toolbox.show_exceptions for toolbox in toolboxes], strict=False),
    }
    if changes := {key: choice for key, choice in choices.items() if run.context.state.get(key) is not choice}:
        run.set_state(changes)


def guard_of(run: Run) -> bool | None:
    return _binding([each.context.state.get(_GUARD) for each in lineage(run)], strict=True)


def shows_exceptions(run: Run) -> bool | None:
    return _binding([each.context.state.get(_SHOW_EXCEPTIONS) for each in lineage(run)], strict=False)


def lineage(run: Run) -> list[Run]:
    """The runs that lead to this one, from the outermost down to itself."""
    return [*lineage(run.parent), run] if run.parent else [run]


def _binding(choices: Sequence[bool | None], *, strict: bool) -> bool | None:
    return strict if strict in choices else choices[0]
