"""Text calling for models that were trained to turn one question into calls, and never shown a result.

Given results as further messages, such a model repeats its call for ever. So each step asks the question afresh,
with the results so far above it. The model writes its whole plan again, now with the values that it lacked. Calls
that are new are run; when none is, the closing turn gets the answer.
"""

from __future__ import annotations

import re
from contextlib import aclosing
from pathlib import PureWindowsPath

from attrs import evolve

from agent_core import Message, ModelFinished, Profile, Reasoning, Request, Settings
from agent_core.extend import Events, JSONObject, Provider, Shape

from ...records.parts import READ_RESULT, ToolCall, calls_in
from ...tools.tool import Tool
from ...tools.toolset import ToolSet
from ..lifting import lifted
from .closing import Exchange, closing_turn, exchanges_of, finished
from .history import as_json, written
from .in_text import definition, paragraphs
from .plans import found, overlooked, worth_running

_MAX_ROUNDS = 4
_RECALLED_EXCHANGES = 3
# Enough of a result or an answer to hold a value for the next call. The closing turn sees all of it.
_RECALLED_CHARS = 600
# Options of the file tools. With them in its prompt, SmolLM2 made no call when asked what a file says.
_DISTRACTIONS = {"read_file": ("end_line",), "search_files": ("regex", "glob")}

# This prompt closely follows the one in SmolLM2's model card (Apache-2.0), as the model was trained on that wording.
# It declines what no tool fits, but also most indirect questions.
_CAREFUL = """\
You are an expert in calling functions. You get a question and a set of functions, \
and make the one or more calls that achieve its purpose.
If none of the functions can do what is asked, say so and refuse to answer. \
Also say so if the question lacks a required parameter.

You can use the following tools:
<tools>{tools}</tools>

Your output MUST follow this format, with correct parameter types and NO other text. \
If no call is needed, leave the list empty: '[]'.
<tool_call>[{{"name": "function_name", "arguments": {{"parameter": "value"}}}}, ...]</tool_call>"""
# This one finds the call behind an indirect question, but hardly ever declines.
_EAGER = """\
You can call functions. To use them, reply with a list of calls in this form and nothing else:
<tool_call>[{{"name": "function_name", "arguments": {{"parameter": "value"}}}}]</tool_call>
Make one call for each thing that is asked. If no function fits the request, reply with <tool_call>[]</tool_call>.

The functions:
<tools>{tools}</tools>"""
# The eager prompt answers even "Hello" with a call, so it offers one that means no call.
_CHAT: JSONObject = {
    "name": "chat",
    "description": "Reply to a greeting, thanks, small talk, a writing task or a question about what was said earlier.",
    "arguments": {},
}
# What they were trained to write when no function fits. It is not meant for a user.
_DECLINES = re.compile(r"\b(provided|given|available) (tools|functions)\b|\blacks the parameters\b", re.IGNORECASE)


def is_small(profile: Profile, report: JSONObject) -> bool:
    """By its profile, or by the file and the template that its server reports."""
    file = PureWindowsPath(str(report.get("model_path", ""))).name
    return profile.small or Profile.of(file).small or "named SmolLM, trained" in str(report.get("chat_template"))


async def generate(request: Request, provider: Provider, toolset: ToolSet, choice: str) -> Events:
    request = evolve(request, settings=Settings(temperature=0) | request.settings)
    planner = _Planner(request, provider, toolset, choice)
    reply = await planner.next_step()
    if reply is not None:
        yield finished(reply, planner.set_aside)
        return
    async with aclosing(closing_turn(request, provider, toolset, planner.set_aside)) as events:
        async for event in events:
            yield event


class _Planner:
    """Asks for a plan in one way after another, until one has a call that is worth running."""

    def __init__(self, request: Request, provider: Provider, toolset: ToolSet, choice: str) -> None:
        self.set_aside: list[Message] = []
        self._request, self._provider, self._toolset, self._choice = request, provider, toolset, choice
        exchanges = exchanges_of(request.messages)
        *self._earlier, self._exchange = exchanges
        said = [text for exchange in exchanges for text in (exchange.question, exchange.facts(), exchange.answer)]
        self._known = "\n".join(said).casefold()
        self._declined = False

    async def next_step(self) -> Message | None:
        """A reply with calls to run or with an answer, or None if only the closing turn is left."""
        if not self._may_call():
            return None
        if not self._exchange.calls and self._choice == "auto":
            reply = await self._ask_carefully()
            if reply is not None:
                return reply
        reply = await self._ask_eagerly()
        if reply is None and self._exchange.calls:
            return await self._offer_overlooked()
        return reply

    def _may_call(self) -> bool:
        exchange = self._exchange
        if not self._toolset.tools or self._choice == "none":
            return False
        denied = any(result.status == "denied" for _, result in exchange.calls)
        return exchange.from_user and exchange.rounds < _MAX_ROUNDS and not denied

    async def _ask_carefully(self) -> Message | None:
        plan = await self._plan(_with_tools(_CAREFUL, self._toolset, self._choice), facts="")
        if _is_answer(plan):
            return plan
        calls = self._worth_running(plan)
        self._declined = not calls
        # A plan with nothing from the conversation in it may be a reflex, so it needs the other prompt's support.
        if not any(call.problem or any(found(call, self._known)) for call in calls):
            calls = []
        return self._narrowed(plan, calls)

    async def _ask_eagerly(self) -> Message | None:
        facts = self._exchange.facts(_RECALLED_CHARS)
        plan = await self._plan(_with_tools(_EAGER, self._toolset, self._choice), facts)
        if _is_answer(plan):
            return plan
        calls = self._worth_running(plan)
        if self._declined:
            calls = [call for call in calls if self._may_overrule_refusal(call)]
        return self._narrowed(plan, calls)

    def _may_overrule_refusal(self, call: ToolCall) -> bool:
        """The call must fit what was said. A lone value may be composed, as a command is."""
        was_said = found(call, self._known)
        return len(was_said) == 1 or all(was_said)

    async def _offer_overlooked(self) -> Message | None:
        offered = ToolSet(overlooked(self._toolset, self._exchange))
        if not offered.tools:
            return None
        # They repeat any call that they see, even of a tool that is no longer shown.
        facts = self._exchange.findings(_RECALLED_CHARS)
        plan = await self._plan(_with_tools(_EAGER, offered, "required"), facts)
        calls = [call for call in self._worth_running(plan) if call.name in offered.tools and not call.problem]
        return self._narrowed(plan, [call for call in calls if all(found(call, self._known))])

    async def _plan(self, prompt: str, facts: str) -> Message:
        history = _history(self._earlier[-_RECALLED_EXCHANGES:], self._exchange, facts)
        instructions = paragraphs(self._request.instructions, prompt)
        planning = evolve(self._request, messages=history, instructions=instructions, output_schema=None)
        async with aclosing(lifted(planning, self._provider, self._toolset, "all")) as events:
            replies = [event.message async for event in events if isinstance(event, ModelFinished)]
        return replies[-1]

    def _worth_running(self, plan: Message) -> list[ToolCall]:
        real = [call for call in calls_in(plan) if call.name != _CHAT["name"] or call.name in self._toolset.tools]
        return worth_running(real, self._toolset, self._exchange, self._known)

    def _narrowed(self, plan: Message, calls: list[ToolCall]) -> Message | None:
        """The plan with only these calls. With none, it is set aside."""
        if not calls:
            self.set_aside.append(plan)
            return None
        thoughts = [part for part in plan.parts if isinstance(part, Reasoning)]
        return evolve(plan, parts=(*thoughts, *calls))


def _is_answer(plan: Message) -> bool:
    return not calls_in(plan) and bool(plan.text.strip()) and not _DECLINES.search(plan.text)


def _with_tools(prompt: str, toolset: ToolSet, choice: str) -> str:
    names = [choice] if choice in toolset.tools else toolset.tools
    # One page of a result is already as much as they can use.
    tools = [_simplified(toolset.tools[name]) for name in names if name != READ_RESULT]
    if prompt is _CAREFUL:
        return prompt.format(tools=as_json([{"type": "function", "function": definition(tool)} for tool in tools]))
    outlines = [_outline(tool) for tool in tools]
    if choice == "auto" and _CHAT["name"] not in toolset.tools:
        outlines.append(_CHAT)
    return prompt.format(tools="".join(f"\n{as_json(outline)}" for outline in outlines) + "\n")


def _simplified(tool: Tool) -> Tool:
    hidden = set(_DISTRACTIONS.get(tool.name, ())).difference(tool.parameters.get("required", ()))
    properties = tool.parameters.get("properties", {})
    if hidden.isdisjoint(properties):
        return tool
    shown = {name: schema for name, schema in properties.items() if name not in hidden}
    return evolve(tool, arguments=Shape(tool.parameters | {"properties": shown}))


def _outline(tool: Tool) -> JSONObject:
    """Shaped like a call. Shown a JSON Schema, they copy its keywords into the arguments."""
    required = tool.parameters.get("required", ())
    arguments = {}
    for name, schema in tool.parameters.get("properties", {}).items():
        rules = dict(schema) if isinstance(schema, dict) else {}
        kind = str(rules.pop("type", "any"))
        if name not in required:
            kind = f"optional {kind}"
        facts = [kind, rules.pop("description", "")]
        if rules:
            facts.append(as_json(rules))
        arguments[name] = ". ".join(filter(None, facts))
    return {"name": tool.name, "description": tool.description, "arguments": arguments}


def _history(earlier: list[Exchange], exchange: Exchange, facts: str) -> list[Message]:
    # Every reply in this history is a list of calls. After a reply in prose, they would stop calling.
    messages: list[Message] = []
    recalled = ""
    for past in earlier:
        made = [written(call) for call, result in past.calls if result.status == "ok"]
        messages.append(Message.user(paragraphs(recalled, past.question) or "..."))
        messages.append(Message.assistant(f"<tool_call>{as_json(made)}</tool_call>"))
        recalled = past.answer and f"(You answered: {past.answer[:_RECALLED_CHARS]})"
    return [*messages, Message.user(*exchange.media, paragraphs(recalled, facts, exchange.question))]
