"""A runtime that has each answer reviewed against rules, and rewritten until it passes. It uses only core.

    python examples/second_runtime.py "Announce the outage" --rule "Under 50 words" --rule "Says when it ends"

A package would register it as an entry point in the group ``agent_core.runtimes``.
"""

import argparse
import sys
from collections.abc import Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from attrs import evolve, frozen

from agent_core import Agent, AgentError, Event, Hook, Message, Part, Request, Run, RunFinished, Text
from agent_core.extend import Events, Loop, Provider, RequestExtension, call_model, register_runtime


@frozen
class Review(Hook):
    """Put it among an agent's hooks to choose this runtime."""

    rules: Sequence[str]
    max_drafts: int = 3


@frozen
class Objections(Part):
    """Stored with the conversation, as data."""

    kind = "review.objections"
    items: tuple[str, ...]


@frozen
class DraftRejected(Event):
    objections: tuple[str, ...]


class AsText(RequestExtension):
    """No provider knows the part, so it is sent as text."""

    def apply(self, request: Request, provider: Provider) -> Events:
        messages = [evolve(message, parts=tuple(map(_lowered, message.parts))) for message in request.messages]
        return provider.generate(evolve(request, messages=messages))


def _lowered(part: Part) -> Part:
    if not isinstance(part, Objections):
        return part
    return Text("\n- ".join(["A reviewer objects. Write the answer again, whole.", *part.items]))


async def review_loop(review: Review | None, run: Run) -> Events:
    """``review`` is None for an agent that only continues a conversation which holds objections."""
    drafts = 0
    while True:
        while (finished := run.settle()) is None:
            async with aclosing(call_model(run, AsText())) as events:
                async for event in events:
                    yield event
        if review is None or finished.result.status != "done":
            yield finished
            return
        drafts += 1
        objections = await _objections(review, run, finished.result.text)
        if not objections:
            yield run.finish("done", finished.result.output)
            return
        run.append(Message("runtime", (Objections(objections),)))
        yield DraftRejected(objections)
        if drafts >= review.max_drafts:
            yield run.finish("incomplete")
            return


async def _objections(review: Review, run: Run, draft: str) -> tuple[str, ...]:
    rules = "\n- ".join(
        ["List each way in which the text breaks these rules. If it keeps all, list none.", *review.rules]
    )
    verdict = await Agent(run.model, instructions=rules, output=list[str]).arun(f"The text:\n{draft}")
    run.usage += verdict.usage
    return tuple(verdict.output)


class ReviewRuntime:
    namespace = "review"

    def handles(self, agent: Agent[Any]) -> bool:
        return not agent.tools and any(isinstance(hook, Review) for hook in agent.hooks)

    def bind(self, agent: Agent[Any]) -> Loop:
        return partial(review_loop, next((hook for hook in agent.hooks if isinstance(hook, Review)), None))


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes a text that keeps your rules.")
    parser.add_argument("task")
    parser.add_argument("--rule", action="append", required=True)
    parser.add_argument("--model", default="anthropic:claude-sonnet-5-5")
    options = parser.parse_args()
    register_runtime(ReviewRuntime())
    try:
        for event in Agent(options.model, hooks=[Review(options.rule)]).stream(options.task):
            if isinstance(event, DraftRejected):
                print(f"Rejected: {list(event.objections)}", file=sys.stderr)
            elif isinstance(event, RunFinished):
                print("".join(c for c in event.result.text if c.isprintable() or c in "\n\t"))
                if event.result.status != "done":
                    sys.exit("Error: No draft passed the review.")
    except AgentError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
