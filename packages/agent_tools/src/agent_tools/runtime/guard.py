"""The guard: once a run has read what others could have written, only read-only calls run unasked.

A run and its sub-agents share one mark, in the state of the outermost. It is set whether or not a guard is on,
because the conversation may later reach an agent that has one.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from attrs import evolve

from agent_core import Run
from agent_core.extend import Memo

from ..records.parts import ToolResult, results_in
from ..records.trust import UNTRUSTED, marking, source_of
from ..tools.groups import ToolGroup
from ..tools.hosted import Hosted, used_hosted_tool
from ..tools.tool import Tool
from ..tools.toolbox import Toolbox

HOSTED = "what a tool of the provider's returned"

_GUARDED = "tools.guarded"
_USED_HOSTED = Memo[bool]("tools.used_hosted")


def set_guarded(run: Run, guarded: bool) -> None:
    """It is in the state so that the run's sub-agents can see it."""
    if guarded != run.context.state.get(_GUARDED, False):
        run.set_state({_GUARDED: guarded or None})


def mark(run: Run, source: str) -> None:
    outermost = _outermost(run)
    if run is not outermost:
        source += f" in the sub-agent {run.agent.name}"
    outermost.set_state(marking(outermost.context, source))


def marked_by(run: Run) -> str | None:
    return _outermost(run).context.state.get(UNTRUSTED) or None


def objection(run: Run, toolbox: Toolbox, tool: Tool) -> str | None:
    """Why a call of the tool may not start unasked just now, in words for the person who decides."""
    source = _alarm(run, toolbox)
    if source is None or tool.read_only:
        return None
    return (
        f"The conversation holds {source}, which others could have written, and {tool.name} is not read-only. "
        "Check that this call is what you want."
    )


def withholds(run: Run, toolbox: Toolbox, group: ToolGroup) -> bool:
    """An address can carry data out, and a provider's own fetch cannot be made to wait."""
    if not isinstance(group, Hosted) or group.name != "web_fetch":
        return False
    # A reply that the provider has paused needs its tools to go on.
    return bool(_alarm(run, toolbox)) and run.context.messages[-1].finish_reason != "paused"


def stamped(run: Run, result: ToolResult) -> ToolResult:
    """Copies the mark into the log, once, so that it is kept by whoever keeps only the messages."""
    source = marked_by(run)
    if source and not any(earlier.untrusted for message in run.context.messages for earlier in results_in(message)):
        return evolve(result, untrusted=source)
    return result


def _alarm(run: Run, toolbox: Toolbox) -> str | None:
    """The mark, if a guard is on."""
    if run.parent is None and _GUARDED not in run.context.state:
        return None
    runs = list(_lineage(run))
    if not any(_GUARDED in each.context.state for each in runs):
        return None
    if UNTRUSTED not in runs[-1].context.state:
        for each in runs:
            if source := _found_in_log(each, toolbox):
                mark(each, source)
    return marked_by(run)


def _found_in_log(run: Run, toolbox: Toolbox) -> str | None:
    """For a conversation that has lost its state, or whose tools were not marked when they ran."""
    tools = chain(toolbox.tools, *(group.tools for group in toolbox.groups))
    untrusted = {tool.name for tool in tools if tool.untrusted}
    for message in run.context.messages:
        if _USED_HOSTED.get(message, used_hosted_tool):
            return HOSTED
        for result in results_in(message):
            if result.untrusted:
                return result.untrusted
            has_run = result.status == "ok" or result.timing
            if has_run and result.name in untrusted:
                return source_of(result)
    return None


def _outermost(run: Run) -> Run:
    while run.parent:
        run = run.parent
    return run


def _lineage(run: Run) -> Iterator[Run]:
    yield run
    if run.parent:
        yield from _lineage(run.parent)
