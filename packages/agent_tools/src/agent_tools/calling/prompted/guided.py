"""Calling through a chat template that lists the tools, but drops earlier calls or their results.

The template still presents the tools, in the words that the model was trained on. The calls and results are written
as text. Such a model, SmolLM3 for one, has seen few jobs of several steps. It takes a result for the user speaking,
and answers it. So each result is followed by what the user would say, and a poor reply is sent back before it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing

from attrs import evolve

from agent_core import Message, ModelFinished, ModelRestarted, ProviderError, Request, Settings, Text
from agent_core.extend import Events, Provider

from ...records.parts import ToolResult, calls_in, results_in
from ...tools.toolset import ToolSet
from .closing import closing_turn, finished
from .history import as_text
from .in_text import paragraphs
from .plans import only_looks_up
from .review import Review, may_pass

_MAX_OBJECTIONS = 3
_LONGEST_RESTATED = 400

_ADVICE = """\
Use the tools to do what the user asks, one call at a time. Each result comes back in <tool_response> tags.
Never guess an id, a code or the text of a file: first call a tool that finds, lists or reads it.
Do not ask the user for what a tool can find. When the whole job is done, answer briefly."""
# With the request before it again, it goes on. After an action, that would invite the action a second time.
_AFTER_LOOKUP = 'If these results do not answer "{request}", make the next call. Otherwise answer it.'
_AFTER_SUCCESS = "If my request is not finished, make the next call. Otherwise answer it."
_AFTER_ERROR = (
    "If the error lists valid values, call again with the one that fits my request best. "
    "Otherwise call another tool to find the right value."
)
_AFTER_PASSING_ERROR = "Make the same call once more."


async def generate(
    request: Request, provider: Provider, toolset: ToolSet, choice: str, ask: Callable[[Request], Events]
) -> Events:
    """``ask`` sends a request with the tools in the provider's own form."""
    if toolset.tools:
        # With thinking on, a step takes hundreds of tokens more.
        request = evolve(request, settings=Settings(temperature=0, reasoning="none") | request.settings)
    if toolset.tools and choice != "none":
        events = _reviewed(request, provider, toolset, ask)
    else:
        events = ask(evolve(request, messages=as_text(request.messages, provider)))
    async with aclosing(events):
        async for event in events:
            yield event


async def _reviewed(request: Request, provider: Provider, toolset: ToolSet, ask: Callable[[Request], Events]) -> Events:
    review = Review(request, toolset)
    history = list(_as_shown(_without_past_failures(request.messages), toolset))
    instructions = paragraphs(request.instructions, _ADVICE)
    correction: list[Message] = []
    set_aside: list[Message] = []
    while True:
        asking = evolve(request, messages=as_text([*history, *correction], provider), instructions=instructions)
        streamed = False
        async with aclosing(ask(asking)) as events:
            async for event in events:
                if isinstance(event, ModelFinished):
                    reply = review.without_needless_calls(event.message)
                else:
                    streamed = True
                    yield event
        objection = review.objection(reply)
        is_last = len(set_aside) == _MAX_OBJECTIONS
        if not objection or (is_last and not review.repeats(reply)):
            yield finished(reply, set_aside)
            return
        set_aside.append(reply)
        if streamed:
            yield ModelRestarted(ProviderError(f"The reply was sent back: {objection}"))
        correction = [Message.user(objection)]
        if calls_in(reply):  # An apology is not shown again, as it would only be copied.
            correction.insert(0, Message("assistant", calls_in(reply)))
        if is_last:
            break
    async with aclosing(closing_turn(request, provider, toolset, set_aside)) as events:
        async for event in events:
            yield event


def _without_past_failures(messages: Sequence[Message]) -> list[Message]:
    """Leaves out the steps that wholly failed, once a later one has worked. Shown them, it talks of nothing else."""
    kept: list[Message] = []
    for message in messages:
        if any(result.status == "ok" for result in results_in(message)):
            while len(kept) > 2 and _wholly_failed(kept[-2]):
                del kept[-3:-1]
        kept.append(message)
    return kept


def _wholly_failed(message: Message) -> bool:
    return {result.status for result in results_in(message)} == {"error"}


def _as_shown(messages: Sequence[Message], toolset: ToolSet) -> Iterator[Message]:
    asked = ""
    for message in messages:
        if message.role == "user":
            asked = message.text
        results = results_in(message)
        if calls_in(message):  # After words beside a call, it writes ever more words and fewer calls.
            yield Message("assistant", calls_in(message))
        elif results and all(result.status in ("ok", "error") for result in results):
            yield Message(message.role, (*message.parts, Text(_next_step(results, asked, toolset))))
        else:
            yield message  # A call that the user denied must not be worked around.


def _next_step(results: Sequence[ToolResult], asked: str, toolset: ToolSet) -> str:
    errors = [result for result in results if result.status == "error"]
    if errors:
        return _AFTER_PASSING_ERROR if all(map(may_pass, errors)) else _AFTER_ERROR
    tools = [toolset.tools.get(result.name) for result in results]
    if 0 < len(asked) <= _LONGEST_RESTATED and all(tool and only_looks_up(tool) for tool in tools):
        return _AFTER_LOOKUP.format(request=asked)
    return _AFTER_SUCCESS
