"""Puts the tools into a model call, and takes its calls out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from attrs import evolve

from agent_core import Message, Request, Run
from agent_core.extend import Events, ItemReader, JSONObject, Provider, Refusal, Remedy, revised

from ..calling.method import Calling
from ..calling.native.adapters import adapter_for
from ..calling.refusals import tool_remedies
from ..calling.replies import SetAside
from ..hooks import tool_hooks
from ..records.parts import READ_RESULT
from ..tools.hosted import used_hosted_tool
from ..tools.toolset import ToolSet
from . import guard
from .catalog import Catalog
from .fragments import CallDeltas
from .intake import admit
from .repair import repair, survey


class ToolExtension:
    """The tools' share of one model call."""

    def __init__(self, run: Run, catalog: Catalog, stalled: bool, used_ids: set[str]) -> None:
        self._run, self._catalog, self._stalled, self._used_ids = run, catalog, stalled, used_ids
        self._toolset: ToolSet
        self._may_search_unseen = False
        self._set_aside: list[Message] = []

    async def prepare(self, messages: Sequence[Message]) -> Sequence[Message]:
        for hook in tool_hooks(self._run):
            messages = await revised(messages, hook.prepare_messages(self._run, messages))
        self._toolset = await self._catalog.toolset(self._run, paging=survey(messages).has_cut_result)
        return messages

    def apply(self, request: Request, provider: Provider) -> Events:
        toolbox = self._catalog.toolbox
        # In this format, a search that is not cited leaves no trace in the reply.
        self._may_search_unseen = provider.format == "openai-chat" and bool(self._toolset.hosted)
        messages = repair(request.messages, self._run.context, toolbox.max_result_chars)
        if messages is not request.messages:
            request = evolve(request, messages=messages)
        if added := self._instructions():
            request = evolve(request, instructions="\n\n".join([request.instructions, *added]).lstrip("\n"))
        adapter = adapter_for(provider) if request.stream else None
        if adapter and adapter.fragment_reader:
            deltas = CallDeltas(adapter.fragment_reader(), self._toolset, self._used_ids)
            request = evolve(request, item_reader=ItemReader(deltas.read, adapter.FRAGMENT_MARKER))
        calling = Calling(toolbox.calling, self._toolset, self._choice(), toolbox.choice, self._set_aside)
        return calling.apply(request, provider)

    def remedies(self, request: Request, provider: Provider, refusal: Refusal) -> Iterable[Remedy]:
        return tool_remedies(request, provider, refusal, self._toolset, self._choice(), self._catalog.toolbox.calling)

    def describe(self) -> JSONObject:
        tools = [tool for tool in self._toolset.tools.values() if tool.name != READ_RESULT]
        return {
            "tools": {tool.name: {"description": tool.description, "parameters": tool.parameters} for tool in tools},
            "hosted": {hosted.name: hosted.search for hosted in self._toolset.hosted},
            "choice": self._choice() if tools else None,
            **({"round": len(self._set_aside)} if self._set_aside else {}),
            **({"instructions": added} if (added := self._instructions()) else {}),
        }

    def accept(self, reply: Message) -> Message | None:
        if self._may_search_unseen or used_hosted_tool(reply):
            guard.mark(self._run, guard.HOSTED)
        if any(type(part) is SetAside for part in reply.parts):
            self._set_aside.append(reply)
            return None
        return admit(reply, self._toolset, self._used_ids)

    def _instructions(self) -> list[str]:
        return [text for group in self._toolset.groups if (text := group.instructions_for(self._run.deps))]

    def _choice(self) -> str:
        choice = self._catalog.toolbox.choice
        if self._stalled:
            return "none"
        if choice in ("auto", "none"):
            return choice
        # A call that is forced at every step would leave the model no way to answer.
        latest = next(message for message in reversed(self._run.context.messages) if message.parts)
        if latest.role == "user" and (choice == "required" or choice in self._toolset.tools):
            return choice
        return "auto"
