"""Text calling for models that were trained to turn one question into calls, and never shown a result.

Given results as further messages, such a model repeats its call for ever. So each step asks the question afresh, with
the results so far above it, and the model writes its whole plan again. A step has these rounds:

1. The careful prompt, for a question's first step only.
2. The eager prompt, if that gave no call worth running.
3. The closing round, if neither did.
4. A question for the source, if the results have passages.

Both prompts list all the tools alike. No call runs twice for one question.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

from attrs import evolve

from agent_core import Message, Profile, Reasoning, Settings
from agent_core.extend import JSONObject

from ...records.parts import ToolCall, ToolResult, calls_in
from ...tools.tool import Tool
from ...tools.toolset import ToolSet
from ..replies import set_aside
from .citing import closing_with_source, passages_for
from .history import Exchange, as_json, exchanges_of, written
from .rounds import Round, Step, closing, definition, paragraphs

_MAX_STEPS = 4
_RECALLED_EXCHANGES = 3
# Enough of a result or an answer to hold a value for the next call. The closing turn sees all of it.
_RECALLED_CHARS = 600
_TYPE_NAMES = ("object", "string", "integer", "number", "boolean", "array")
# Why a plan is set aside.
_DECLINED, _UNSUPPORTED, _NOTHING_NEW = "declined", "unsupported", "nothing new"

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
# SmolLM2 was trained to write one of these in place of an empty list. They are not meant for a user.
_REFUSALS = ("with the provided tools", "lacks the parameters")


def is_small(profile: Profile, report: JSONObject) -> bool:
    """By its profile, or by the file and the template that its server reports."""
    file = PureWindowsPath(str(report.get("model_path", ""))).name
    return profile.small or Profile.of(file).small or "named SmolLM, trained" in str(report.get("chat_template"))


def next_round(step: Step) -> Round:
    request = evolve(step.request, settings=Settings(temperature=0) | step.request.settings)
    return _Planner(step._replace(request=request)).next_round()


class _Planner:
    def __init__(self, step: Step) -> None:
        self._step = step
        exchanges = exchanges_of(step.request.messages)
        *self._earlier, self._exchange = exchanges
        said = [text for exchange in exchanges for text in (exchange.question, exchange.facts(), exchange.answer)]
        self._known = "\n".join(said).casefold()
        self._passages = passages_for(step, self._exchange)

    def next_round(self) -> Round:
        step, exchange = self._step, self._exchange
        is_over = any(result.status == "denied" or self._is_failed_action(result) for _, result in exchange.calls)
        may_call = step.may_call and exchange.from_user and exchange.rounds < _MAX_STEPS and not is_over
        if not may_call or _NOTHING_NEW in step.reasons:
            return closing_with_source(step, exchange.question, self._passages) if self._passages else closing(step)
        is_careful = not step.set_aside and not exchange.calls and step.choice == "auto"
        prompt = _with_tools(_CAREFUL if is_careful else _EAGER, step.toolset, step.choice)
        request = evolve(
            step.request,
            messages=_history(self._earlier[-_RECALLED_EXCHANGES:], exchange),
            instructions=paragraphs(step.request.instructions, prompt),
            output_schema=None,
        )
        return Round(request, self._judge_careful if is_careful else self._judge_eager, is_streamed=False)

    def _is_failed_action(self, result: ToolResult) -> bool:
        """Asked again, they would try it with values of their own. A call without a timing never ran."""
        return result.status != "ok" and result.timing is not None and result.name not in self._step.lookups

    def _judge_careful(self, plan: Message) -> Message:
        if _is_answer(plan):
            return plan
        calls = self._worth_running(plan)
        # A plan with nothing from the conversation in it may be a reflex, so it needs the other prompt's support.
        if any(call.problem or any(self._found(call)) for call in calls):
            return _narrowed(plan, calls)
        return set_aside(plan, _UNSUPPORTED if calls else _DECLINED)

    def _judge_eager(self, plan: Message) -> Message:
        if _is_answer(plan) and not self._passages:
            return plan
        calls = self._worth_running(plan)
        if _DECLINED in self._step.reasons:
            calls = [call for call in calls if self._may_overrule_refusal(call)]
        return _narrowed(plan, calls) if calls else set_aside(plan, _NOTHING_NEW)

    def _may_overrule_refusal(self, call: ToolCall) -> bool:
        """Where lookups are declared, any other tool is an action, and a person must see it first."""
        lookups, tool = self._step.lookups, self._step.toolset.tools.get(call.name)
        if lookups and call.name not in lookups and not (tool and tool.needs_approval is True):
            return False
        found = self._found(call)
        return len(found) == 1 or all(found)  # It must fit what was said. A lone value may be composed.

    def _worth_running(self, plan: Message) -> list[ToolCall]:
        toolset, exchange = self._step.toolset, self._exchange
        real = [call for call in calls_in(plan) if call.name != _CHAT["name"] or call.name in toolset.tools]
        if not real:
            return []
        answered = {call.name for call, result in exchange.calls if result.status == "ok"}
        planned = [_without_stray_type(call, toolset) for call in real]
        invented = [call for call in planned if call.arguments and not any(self._found(call))]
        # Values from nowhere are placeholders for what another call of the plan will return, so the call waits for the
        # next step. For a tool that has already answered, they are only a variation on a repeat.
        leading = next((call.name for call in planned if call not in invented), real[0].name)
        idle = [call for call in invented if call.name in answered or call.name != leading]
        return [call for call in planned if call not in idle and not _was_made(call, exchange)]

    def _found(self, call: ToolCall) -> list[bool]:
        """For each value in the call, whether the conversation holds it."""
        return [value in self._known for value in _values(call.arguments)]


def _narrowed(plan: Message, calls: list[ToolCall]) -> Message:
    return evolve(plan, parts=(*(part for part in plan.parts if isinstance(part, Reasoning)), *calls))


def _is_answer(plan: Message) -> bool:
    return not calls_in(plan) and bool(plan.text.strip()) and not any(words in plan.text for words in _REFUSALS)


def _with_tools(prompt: str, toolset: ToolSet, choice: str) -> str:
    # One page of a result is already as much as they can use.
    tools = [toolset.tools[choice]] if choice in toolset.tools else toolset.without_reader.tools.values()
    if prompt is _CAREFUL:
        return prompt.format(tools=as_json([{"type": "function", "function": definition(tool)} for tool in tools]))
    outlines = [_outline(tool) for tool in tools]
    if choice == "auto" and _CHAT["name"] not in toolset.tools:
        outlines.append(_CHAT)
    return prompt.format(tools="".join(f"\n{as_json(outline)}" for outline in outlines) + "\n")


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


def _history(earlier: list[Exchange], exchange: Exchange) -> list[Message]:
    # Every reply in this history is a list of calls. After a reply in prose, they would stop calling.
    messages: list[Message] = []
    recalled = ""
    for past in earlier:
        made = [written(call) for call, result in past.calls if result.status == "ok"]
        messages.append(Message.user(paragraphs(recalled, past.question) or "..."))
        messages.append(Message.assistant(f"<tool_call>{as_json(made)}</tool_call>"))
        recalled = past.answer and f"(You answered: {past.answer[:_RECALLED_CHARS]})"
    facts = exchange.facts(_RECALLED_CHARS)
    return [*messages, Message.user(*exchange.media, paragraphs(recalled, facts, exchange.question))]


def _without_stray_type(call: ToolCall, toolset: ToolSet) -> ToolCall:
    """They mistake the schema's first key, "type", for a parameter: in place of a real one, or beside them."""
    if "type" not in call.arguments or call.name not in toolset.tools:
        return call
    schema = toolset.tools[call.name].parameters
    if "properties" not in schema or "type" in schema["properties"]:
        return call
    arguments = dict(call.arguments)
    value = arguments.pop("type")
    if value in _TYPE_NAMES:
        return evolve(call, arguments=_unwrapped(arguments, schema["properties"]))
    missing = [name for name in schema.get("required", ()) if name not in arguments]
    if len(missing) != 1:
        return call
    return evolve(call, arguments={missing[0]: value, **arguments})


def _unwrapped(arguments: JSONObject, parameters: JSONObject) -> JSONObject:
    """Having copied "type", they may go on to put the arguments under the schema's next key."""
    for key in ("properties", "arguments"):
        inner = arguments.get(key)
        if len(arguments) == 1 and isinstance(inner, dict) and key not in parameters:
            return inner
    return arguments


def _was_made(call: ToolCall, exchange: Exchange) -> bool:
    """The same call, give or take case, types and, once it has worked, arguments added or left out."""
    new = _plain(call)
    for made, result in exchange.calls:
        if made.name != call.name:
            continue
        old = _plain(made)
        if new == old:
            return True
        if result.status == "ok" and new and old and (new < old or new > old):
            return True
    return False


def _plain(call: ToolCall) -> set[tuple[str, str]]:
    return {(name, str(value).casefold()) for name, value in call.arguments.items()}


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _values(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _values(item)
    else:
        yield str(value).casefold().removesuffix(".0")
