"""Citations from a small model, which overlooks an instruction to cite.

Told so beside the question, it gives a source and no answer, or a wrong one. So it first answers, and is then asked
for the passage. The answer's words never change, and an id is added only if the model names it and the passage has
what the answer says.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from attrs import evolve

from agent_core import Message, Settings, Text

from ...records.citations import Citation, passages_in
from ...records.parts import calls_in
from ..replies import SetAside
from .history import Exchange
from .rounds import Round, Step, closing

_UNCITED = "uncited"
_QUESTION = "Which passage says so? Reply with only its id, in square brackets."
_MAX_ID_TOKENS = 100


def passages_for(step: Step, exchange: Exchange) -> dict[str, Citation]:
    """Typed output has no room for an id."""
    results = [] if step.request.output_schema else [result for _, result in exchange.calls]
    return {id: passage for result in results for id, passage in passages_in(result.details).items()}


def closing_with_source(step: Step, question: str, passages: Mapping[str, Citation]) -> Round:
    """The closing round, or after it the one that asks for the source."""
    answering = closing(step)
    answers = [part.text for reply in step.set_aside for part in reply.parts if type(part) is SetAside and part.text]

    def held_back(reply: Message) -> Message:
        reply = answering.judge(reply)
        is_whole = reply.text.strip() and reply.finish_reason in (None, "stop") and not calls_in(reply)
        is_cited = any(id in reply.text for id in passages)
        return evolve(reply, parts=(SetAside(_UNCITED, reply.text),)) if is_whole and not is_cited else reply

    def completed(reply: Message) -> Message:
        named = [id for id in _supporting(answers[0], question, passages) if id.casefold() in reply.text.casefold()]
        text = f"{answers[0].rstrip()} [{max(named, key=len)}]" if named else answers[0]
        return evolve(reply, parts=(Text(text),), finish_reason="stop")

    if not answers:
        return answering._replace(judge=held_back, is_streamed=False)
    request = answering.request
    messages = [*request.messages, Message.assistant(answers[0]), Message.user(_QUESTION)]
    settings = request.settings | Settings(max_tokens=_MAX_ID_TOKENS)
    return Round(evolve(request, messages=messages, settings=settings), completed, scan=None, is_streamed=False)


def _supporting(answer: str, question: str, passages: Mapping[str, Citation]) -> list[str]:
    """Of those that hold half of the answer's new numbers, or else of its new words, the ones closest to it."""
    said = _words(answer)
    new = said - _words(question)
    facts = {word for word in new if word.isdecimal()} or new
    shared = {id: said & _words(passage.text) for id, passage in passages.items()}
    holding = {id: len(words) for id, words in shared.items() if facts and len(facts & words) * 2 >= len(facts)}
    return [id for id, count in holding.items() if count == max(holding.values())]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
