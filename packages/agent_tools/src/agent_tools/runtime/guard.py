"""The guard: once a run has read what others could have written, a call that could do harm waits for a person.

- A run and its sub-agents share one mark, in the state of the outermost. It is set whether or not a guard is on,
  because the conversation may later reach an agent that has one.
- The strict guard lets only read-only calls pass. The default one also lets pass a call whose approval the user has
  switched off, and the fetch of an address that the model did not make up.
- It goes by what tools declare and by what stands in the log, and never by what a text means.
- Neither a sub-agent nor a handoff is a way round it, or round ``show_exceptions``. Any agent on the way may choose the
  strict value, and otherwise the choice is that of the agent that was run.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeVar

from attrs import evolve, field, frozen

from agent_core import ContextProtocol, Media, Message, Run
from agent_core.extend.plumbing import Fold

from ..records.calls import arguments_used, calls
from ..records.citations import citations
from ..records.parts import ToolCall, ToolResult, results_in
from ..tools.groups import ToolGroup
from ..tools.hosted import Hosted, used_hosted_tool
from ..tools.tool import Tool
from ..tools.toolbox import Toolbox, known_tools
from .admission import Checked

_GUARD = "tools.guarded"
_SHOW_EXCEPTIONS = "tools.show_exceptions"

ContextT = TypeVar("ContextT", bound=ContextProtocol)

UNTRUSTED = "tools.untrusted"
"""The state key of the mark: words for the first such result, or False once the application has cleared it."""

HOSTED = "what a tool of the provider's returned"


def adopt_options(run: Run, toolboxes: Sequence[Toolbox]) -> None:
    """Keeps the choices of the agents that have had the conversation in the state, where sub-agents find them.

    The toolbox of the agent that was run comes first.
    """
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
    return list(run.lineage())[::-1] if run.parent else [run]


def _binding(choices: Sequence[bool | None], *, strict: bool) -> bool | None:
    return strict if strict in choices else choices[0]


def clear_untrusted(context: ContextT) -> ContextT:
    """Vouches for all that the conversation holds, so that the guard lets calls run until the next untrusted result.

    Calls that already wait still need their decision.
    """
    return context.with_state({UNTRUSTED: False})


def marking(context: ContextProtocol, source: str) -> dict[str, Any]:
    """The state change that marks a conversation, unless an earlier result has."""
    return {UNTRUSTED: context.state.get(UNTRUSTED) or source}


def source_of(call: ToolCall | ToolResult) -> str:
    call_id = call.id if isinstance(call, ToolCall) else call.call_id
    return f"the result of {call.name} (id {call_id})"


def mark(run: Run, source: str) -> None:
    outermost = lineage(run)[0]
    if run is not outermost:
        source += f" in the sub-agent {run.agent.name}"
    outermost.set_state(marking(outermost.context, source))


def marked_by(run: Run) -> str | None:
    return lineage(run)[0].context.state.get(UNTRUSTED) or None


def stamped(run: Run, result: ToolResult) -> ToolResult:
    """Copies the mark into the log, once, so that it is kept by whoever keeps only the messages."""
    source = marked_by(run)
    if source and not _log_of(run).is_stamped:
        return evolve(result, untrusted=source)
    return result


def objection(run: Run, toolbox: Toolbox, checked: Checked) -> str | None:
    """Why the call may not start unasked just now, in words for the person who decides."""
    tool, guard = checked.tool, guard_of(run)
    if tool.read_only or guard is False or (guard is None and checked.asks is False):
        return None
    source = _alarm(run, toolbox)
    if source is None:
        return None
    risk = f"{tool.name} is not read-only"
    if guard is None and tool.fetches:
        if _was_given(checked.values[tool.fetches], run, tool):
            return None
        risk = "the model wrote this address itself, so it could carry data out"
    return (
        f"The conversation holds {source}, which others could have written, and {risk}. "
        "Check that this call is what you want."
    )


def withholds(run: Run, toolbox: Toolbox, group: ToolGroup) -> bool:
    """A provider's own fetch cannot be made to wait, so the strict guard takes it away."""
    if not isinstance(group, Hosted) or group.name != "web_fetch" or not guard_of(run):
        return False
    # A reply that the provider has paused needs its tools to go on.
    return bool(_alarm(run, toolbox)) and run.context.messages[-1].finish_reason != "paused"


def _alarm(run: Run, toolbox: Toolbox) -> str | None:
    """The mark. The log gives it back if the state is lost, or if a tool was not yet ``untrusted`` when it ran."""
    runs = lineage(run)
    if UNTRUSTED not in runs[0].context.state:
        for each in runs:
            log = _log_of(each)
            untrusted = (log.has_run.get(tool.name) for tool in known_tools(toolbox) if tool.untrusted)
            if source := log.mark or next(filter(None, untrusted), None):
                mark(each, source)
    return marked_by(run)


@frozen
class _Log:
    """What the guard needs of the messages. It is kept, so that each step reads only the new ones."""

    mark: str | None = None
    is_stamped: bool = False
    has_run: Mapping[str, str] = field(factory=dict)
    """Words for the first result of each tool."""

    def extended(self, messages: Sequence[Message], start: int) -> _Log:
        mark, is_stamped, has_run = self.mark, self.is_stamped, dict(self.has_run)
        for message in messages[start:]:
            if mark is None and used_hosted_tool(message):
                mark = HOSTED
            for result in results_in(message):
                mark = mark or result.untrusted
                is_stamped = is_stamped or bool(result.untrusted)
                if result.name not in has_run and (result.status == "ok" or result.timing):
                    has_run[result.name] = source_of(result)
        return _Log(mark, is_stamped, has_run)


_LOG = Fold("tools.guard", _Log())


def _log_of(run: Run) -> _Log:
    return _LOG.of(run.context.messages, _Log.extended)


def _was_given(address: str, run: Run, fetch: Tool) -> bool:
    """Whether the address came from the user or from a result, and so holds nothing that the model has put in."""
    runs = lineage(run)
    # A sub-agent's "user" is a model, so only the outermost run has words of a person. People leave out the scheme.
    typed = _pattern(address, needs_scheme=False)
    said = (message for message in runs[0].context.messages if message.role == "user")
    if any(typed.search(text) for message in said for text in _texts_of(message)):
        return True
    whole = _pattern(address, needs_scheme=True)
    cited = (page.url for each in runs for message in each.context.messages for page in citations(message))
    if any(map(whole.search, cited)):
        return True
    is_the_models = False
    for call in (call for each in runs for call in calls(each.context)):
        if call.name == fetch.name and arguments_used(call).get(fetch.fetches) == address:
            if call.status == "ok":  # It has gone out already.
                return True
        elif any(map(typed.search, _strings(call.arguments))):  # A later result may only echo it.
            is_the_models = True
        elif call.status != "ok" or is_the_models or call.composed:
            continue
        elif any(map(whole.search, _strings(call.result))):
            return True
    return False


def _pattern(address: str, *, needs_scheme: bool) -> re.Pattern[str]:
    """Finds the address where it stands whole. A fragment is never sent, and a final slash tells nothing."""
    address = address.strip().partition("#")[0]
    rest = address if needs_scheme else re.sub("^https?://", "", address)
    start = "" if needs_scheme else "(?:https?://)?"
    ending = r"/?(?![.,;:!?*_]*[A-Za-z0-9~%/&=+@$-])"
    return re.compile(rf"(?<![A-Za-z0-9.%/=@-]){start}{re.escape(rest.removesuffix('/'))}{ending}")


def _texts_of(message: Message) -> list[str]:
    attached = (part for part in message.parts if isinstance(part, Media) and part.is_text and part.data)
    return [message.text, *(part.as_text().text for part in attached)]


def _strings(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in chain(data, data.values()) if isinstance(data, dict) else data:
            yield from _strings(item)
