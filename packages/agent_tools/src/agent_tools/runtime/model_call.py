"""The tools' share of one model call: what goes into the request, and how the reply's calls come out.

- What is stored has, for each call, its tool's real name and an id that no other call has. A call that may be
  incomplete is marked, and never runs.
- A stream reports each call's arguments once, under the id that it will be stored with.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Sequence
from contextlib import aclosing

from attrs import evolve

from agent_core import (
    ConfigurationError,
    ContextProtocol,
    Event,
    Message,
    ModelFinished,
    ModelRestarted,
    Request,
    Run,
    TextDelta,
)
from agent_core.extend import Events, ItemReader, JSONObject, Provider, Refusal, Remedy, call_model
from agent_core.extend.plumbing import Fold, json_text

from ..calling.method import Calling
from ..calling.native.adapters import Fragment, FragmentReader, adapter_for
from ..calling.refusals import tool_remedies
from ..calling.replies import SetAside, with_calls_refused
from ..errors import ToolError, ToolMissing
from ..events import CallDelta
from ..records.parts import ToolCall, calls_in
from ..records.pending import RETIRED_IDS, SEPARATOR
from ..tools.hosted import used_hosted_tool
from ..tools.toolset import ToolSet
from . import guard, history
from .catalog import Catalog

_MAX_CALLS = 10_000
"""In one reply."""

_STOPPED = {
    "length": "The reply was cut off at the output token limit, so this call may be incomplete and was not run. "
    "Send it again in smaller pieces.",
    "filter": "The reply was stopped by a content filter, so this call was not run.",
    "other": "The reply did not end normally ({reason}), so this call was not run.",
}
_CALL_IDS = Fold("tools.call_ids", (frozenset[str](), 0))


def ask_model(run: Run, catalog: Catalog, used_ids: CallIds, *, stalled: bool) -> Events:
    """Appends one reply to the log. If the model is ``stalled``, it is asked to answer without calls."""
    events = call_model(run, _ToolExtension(run, catalog, stalled, used_ids))
    if run.streaming and run.model.provider.format not in (None, "neutral"):  # Those have no wire.
        return _with_whole_calls(events)
    return events


class _ToolExtension:
    """What core calls at each stage of the model call."""

    def __init__(self, run: Run, catalog: Catalog, stalled: bool, used_ids: CallIds) -> None:
        self._run, self._catalog, self._stalled, self._used_ids = run, catalog, stalled, used_ids
        self._toolset: ToolSet
        self._listed_for: ContextProtocol | None = None
        self._instructions: list[str] = []
        self._may_search_unseen = False
        self._set_aside: list[Message] = []

    async def size(self) -> int:
        self._toolset, self._listed_for = await self._catalog.toolset(self._run), self._run.context
        if self._toolset.groups:
            self._instructions = await self._groups_instructions()
        return self._toolset.size + sum(map(len, self._instructions))

    def how_to_recall(self) -> str:
        return "" if self._toolset.without_reader is self._toolset else history.HOW_TO_RECALL

    async def prepare(self, messages: Sequence[Message]) -> Sequence[Message]:
        messages = await history.prepared(self._run, messages)
        if self._catalog.toolbox.choice not in ("auto", "none") and self._opens_turn():
            await self._require_chosen()
        if self._listed_for is not self._run.context or not self._toolset.tools:  # A hook may have switched a group.
            self._toolset = await self._catalog.toolset(self._run, paging=history.survey(messages).has_cut_result)
            self._instructions = await self._groups_instructions() if self._toolset.groups else []
        return messages

    def apply(self, request: Request, provider: Provider) -> Events:
        toolbox = self._catalog.toolbox
        # In this format, a search that is not cited leaves no trace in the reply.
        self._may_search_unseen = provider.format == "openai-chat" and bool(self._toolset.hosted)
        messages = history.with_distinct_ids(request.messages) if self._used_ids.some_repeat else request.messages
        messages = history.repaired(messages, self._run.context, toolbox.max_result_chars)
        if messages is not request.messages:
            request = evolve(request, messages=messages)
        if added := self._instructions:
            request = evolve(request, instructions="\n\n".join([request.instructions, *added]).lstrip("\n"))
        adapter = adapter_for(provider) if request.stream else None
        if adapter and adapter.fragment_reader:
            deltas = _CallDeltas(adapter.fragment_reader(), self._toolset, self._used_ids)
            request = evolve(request, item_reader=ItemReader(deltas.read, adapter.FRAGMENT_MARKER))
        calling = Calling(toolbox.calling, self._toolset, self._choice(), toolbox.choice, self._set_aside)
        return calling.apply(request, provider)

    def remedies(self, request: Request, provider: Provider, refusal: Refusal) -> Iterable[Remedy]:
        return tool_remedies(request, provider, refusal, self._toolset, self._choice(), self._catalog.toolbox.calling)

    def form(self) -> Hashable:
        return self._toolset.without_reader.digest, self._catalog.toolbox.choice

    def describe(self) -> JSONObject:
        tools, calling = self._toolset.without_reader.tools.values(), self._catalog.toolbox.calling
        return {
            "tools": {tool.name: {"description": tool.description, "parameters": tool.parameters} for tool in tools},
            "hosted": {hosted.name: hosted.search for hosted in self._toolset.hosted},
            "choice": self._choice() if tools else None,
            **({"calling": calling} if tools and calling != "auto" else {}),
            **({"round": len(self._set_aside)} if self._set_aside else {}),
            **({"instructions": self._instructions} if self._instructions else {}),
        }

    def accept(self, reply: Message) -> Message | None:
        if self._may_search_unseen or used_hosted_tool(reply):
            guard.mark(self._run, guard.HOSTED)
        if any(type(part) is SetAside for part in reply.parts):
            self._set_aside.append(reply)
            return None
        if self._catalog.toolbox.choice == "none":  # A server may ignore it, and a call may come in the text.
            reply = with_calls_refused(reply)
        return _admitted(reply, self._toolset, self._used_ids)

    async def _groups_instructions(self) -> list[str]:
        return [text for group in self._toolset.groups if (text := await group._ask_instructions(self._run))]

    async def _require_chosen(self) -> None:
        """Waits for a slow source of the chosen tool. A turn goes without its call only where a group is off."""
        choice, offered = self._catalog.toolbox.choice, self._toolset
        if choice == "required":
            if not (offered.without_reader.tools or offered.hosted) and await self._catalog.groups_on(self._run):
                raise ConfigurationError('choice="required" needs a tool, and the groups that are on list none.')
        elif choice not in offered.tools:
            try:
                await self._catalog.find(self._run, choice)
                self._listed_for = None
            except ToolMissing as error:
                raise ConfigurationError(f"choice={choice!r} needs a tool that is not there. {error}") from None
            except ToolError:
                pass

    def _opens_turn(self) -> bool:
        """Whether the model has yet to make a call for the user's message. A reply may have been cut before it."""
        for message in reversed(self._run.context.messages):
            if message.role == "user":
                break
            if calls_in(message) or used_hosted_tool(message):
                return False
        return True

    def _choice(self) -> str:
        choice = self._catalog.toolbox.choice
        if self._stalled:
            return "none"
        if choice in ("auto", "none"):
            return choice
        # A call that is forced at every step would leave the model no way to answer.
        if self._opens_turn() and (choice == "required" or choice in self._toolset.tools):
            return choice
        return "auto"


class CallIds(set[str]):
    """Those that a new call may not have."""

    def __init__(self, context: ContextProtocol) -> None:
        ids, count = _CALL_IDS.of(context.messages, _add_ids)
        super().__init__(ids)
        self.update(context.state.get(RETIRED_IDS, ()))
        self.some_repeat = len(ids) < count
        """The log was written by hand, or joined from several."""


def _add_ids(known: tuple[frozenset[str], int], messages: Sequence[Message], start: int) -> tuple[frozenset[str], int]:
    added = [call.id for message in messages[start:] for call in calls_in(message)]
    return known[0].union(added), known[1] + len(added)


def _admitted(reply: Message, toolset: ToolSet, used_ids: set[str]) -> Message:
    """Gives each call its tool's real name, an id of its own and exact numbers, and marks the calls of a cut reply."""
    made = calls_in(reply)
    if not made:
        return reply
    if len(made) > _MAX_CALLS:  # To answer each would cost as much as to run them.
        excess = f"The reply had {len(made):,} calls, and may have {_MAX_CALLS:,}, so none was run. Make fewer at once."
        others = (part for part in reply.parts if not isinstance(part, ToolCall))
        reply = evolve(reply, parts=(*others, evolve(made[0], problem=excess)))
    nonce = os.urandom(8).hex()
    stopped = _STOPPED.get(reply.finish_reason or "", "").format(reason=reply.native_finish_reason)
    parts = list(reply.parts)
    for position, call in enumerate(parts):
        if isinstance(call, ToolCall):
            call_id = _fresh_id(call.id, used_ids)
            name = toolset.real_name(call.name) or "unnamed"
            # Gemini ends abnormally when it calls a tool that is not there, and that is a mistake it can correct.
            is_mistake = reply.finish_reason == "other" and name not in toolset.tools
            problem = stopped if stopped and not is_mistake else call.problem
            tool = toolset.tools.get(name)
            arguments = tool.arguments.exact(call.arguments) if tool else call.arguments
            parts[position] = evolve(call, id=call_id, name=name, arguments=arguments, problem=problem, nonce=nonce)
    return evolve(reply, parts=tuple(parts))


def _fresh_id(call_id: str, used_ids: set[str]) -> str:
    """The id if it will do, or else a new one. Either is added to ``used_ids``."""
    number = len(used_ids)
    # With the separator in it, an id could pass for that of an inner call.
    while not call_id.strip() or call_id in used_ids or SEPARATOR in call_id:
        number += 1
        call_id = f"call{number:05}"  # Nine letters and digits, which even Mistral takes.
    used_ids.add(call_id)
    return call_id


class _CallDeltas:
    """For one attempt at a reply. The calls get the ids and names that they will be stored under."""

    def __init__(self, reader: FragmentReader, toolset: ToolSet, used_ids: set[str]) -> None:
        self._reader, self._toolset, self._used_ids = reader, toolset, set(used_ids)
        self._opened: dict[Hashable, Fragment] = {}
        self._ids: dict[Hashable, str] = {}

    def read(self, item: JSONObject) -> list[Event]:
        """The deltas in one item of the provider's stream."""
        deltas: list[Event] = []
        for fragment in self._reader(item):
            if fragment.name:
                self._opened[fragment.key] = fragment
            if fragment.text and fragment.key in self._opened:  # Otherwise the call is the provider's own.
                name = self._toolset.real_name(self._opened[fragment.key].name)
                deltas.append(CallDelta(self._id_of(fragment.key), name, fragment.text))
        return deltas

    def _id_of(self, key: Hashable) -> str:
        if key not in self._ids:  # In the order of the reply, in which they will be admitted.
            for opened in self._opened.values():
                if opened.key not in self._ids:
                    self._ids[opened.key] = _fresh_id(opened.id, self._used_ids)
        return self._ids[key]


async def _with_whole_calls(events: Events) -> Events:
    """Adds one delta for each call that the stream has not shown in pieces."""
    shown: set[str] = set()
    async with aclosing(events):
        async for event in events:
            if type(event) is TextDelta:
                pass
            elif isinstance(event, CallDelta):
                shown.add(event.call_id)
            elif isinstance(event, ModelRestarted):
                shown.clear()
            elif isinstance(event, ModelFinished):
                for call in calls_in(event.message):
                    if call.id not in shown:
                        yield CallDelta(call.id, call.name, json_text(call.arguments))
            yield event
