"""Text calling for models that were trained to turn one question into calls, and never shown a result.

Given results as further messages, such a model repeats its call for ever. So each step asks the question afresh,
with the results so far above it. The model writes its whole plan again, now with the values that it lacked. Calls
that are new are run; when none is, the closing turn gets the answer.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import aclosing
from pathlib import PureWindowsPath

from attrs import evolve

from agent_core import Message, ModelFinished, Profile, Reasoning, Request, Settings
from agent_core.extend import Events, JSONObject, Provider

from ...records.parts import READ_RESULT, calls_in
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
    *earlier, exchange = exchanges_of(request.messages)
    known = "\n".join(text for t in (*earlier, exchange) for text in (t.question, t.facts(), t.answer)).casefold()
    set_aside: list[Message] = []
    declined = False
    for prompt, shown in _attempts(toolset, choice, exchange):
        narrowed = shown is not toolset
        # They repeat any call that they see, even of a tool that is no longer shown.
        facts = exchange.findings(_RECALLED_CHARS) if narrowed else exchange.facts(_RECALLED_CHARS)
        history = _history(earlier[-_RECALLED_EXCHANGES:], exchange, facts)
        instructions = paragraphs(request.instructions, _with_tools(prompt, shown, "required" if narrowed else choice))
        planning = evolve(request, messages=history, instructions=instructions, output_schema=None)
        async with aclosing(lifted(planning, provider, toolset, "all")) as events:
            plan = [event.message async for event in events if isinstance(event, ModelFinished)][-1]
        if not narrowed and not calls_in(plan) and plan.text.strip() and not _DECLINES.search(plan.text):
            yield finished(plan, set_aside)
            return
        planned = tuple(call for call in calls_in(plan) if call.name != _CHAT["name"] or call.name in toolset.tools)
        calls = worth_running(planned, toolset, exchange, known)
        if narrowed:
            calls = [c for c in calls if c.name in shown.tools and not c.problem and all(found(c, known))]
        elif prompt is _CAREFUL:
            declined = not calls
            # A plan with nothing from the conversation in it may be a reflex, so it needs the other prompt's support.
            calls = calls if any(call.problem or any(found(call, known)) for call in calls) else []
        elif declined:
            # To overrule a refusal, a call must fit what was said. A lone value may be composed, as a command is.
            calls = [call for call in calls if len(known_values := found(call, known)) == 1 or all(known_values)]
        if calls:
            thoughts = [part for part in plan.parts if isinstance(part, Reasoning)]
            yield finished(evolve(plan, parts=(*thoughts, *calls)), set_aside)
            return
        set_aside.append(plan)
    async with aclosing(closing_turn(request, provider, toolset, set_aside)) as events:
        async for event in events:
            yield event


def _attempts(toolset: ToolSet, choice: str, exchange: Exchange) -> Iterator[tuple[str, ToolSet]]:
    """The prompts to try for a plan, in order, each with the tools that it shows."""
    denied = any(result.status == "denied" for _, result in exchange.calls)
    if not toolset.tools or choice == "none" or not exchange.from_user or exchange.rounds >= _MAX_ROUNDS or denied:
        return
    if not exchange.calls and choice == "auto":
        yield _CAREFUL, toolset
    yield _EAGER, toolset
    if exchange.calls and (tools := overlooked(toolset, exchange)):
        yield _EAGER, ToolSet(tools)


def _with_tools(prompt: str, toolset: ToolSet, choice: str) -> str:
    names = [choice] if choice in toolset.tools else toolset.tools
    # One page of a result is already as much as they can use.
    tools = [toolset.tools[name] for name in names if name != READ_RESULT]
    if prompt is _CAREFUL:
        return prompt.format(tools=as_json([{"type": "function", "function": definition(tool)} for tool in tools]))
    chat = [_CHAT] if choice == "auto" and _CHAT["name"] not in toolset.tools else []
    return prompt.format(tools="".join(f"\n{as_json(tool)}" for tool in [*map(_outline, tools), *chat]) + "\n")


def _outline(tool: Tool) -> JSONObject:
    """Shaped like a call. Shown a JSON Schema, they copy its keywords into the arguments."""
    required = tool.parameters.get("required", ())
    arguments = {}
    for name, schema in tool.parameters.get("properties", {}).items():
        rules = dict(schema) if isinstance(schema, dict) else {}
        kind, meaning = rules.pop("type", "any"), rules.pop("description", "")
        facts = [f"{kind}" if name in required else f"optional {kind}", meaning, as_json(rules) if rules else ""]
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
