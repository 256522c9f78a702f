"""The tool loop. At each turn of it, the context alone says what happens next."""

from __future__ import annotations

from contextlib import aclosing

from agent_core import OutputError, Run, RunFinished
from agent_core.extend import Events, ValidationError, call_model, relay, resolve

from ..hooks import tool_hooks
from ..records.parts import calls_in, results_in
from ..records.pending import open_calls
from .batch import Batch
from .catalog import Catalog
from .extension import ToolExtension
from .progress import Progress


async def tool_loop(catalog: Catalog, run: Run) -> Events:
    hooks, progress = tool_hooks(run), Progress(catalog.toolbox.max_retries)
    used_ids = {call.id for message in run.context.messages for call in calls_in(message)}
    while True:
        if open_calls(run.context) and not run.inbox:
            async with aclosing(relay(Batch(run, catalog, progress).perform)) as events:
                async for event in events:
                    yield event
        if run.iteration:
            for hook in hooks:
                await resolve(hook.on_iteration_end(run))
        if run.inbox:
            if open_calls(run.context):
                Batch(run, catalog, progress).abandon()
            progress.restart()
        elif finished := _ending(run, progress):
            break
        if finished := run.settle():
            break
        for hook in hooks:
            await resolve(hook.on_iteration_start(run))
        extension = ToolExtension(run, catalog, progress.stalled, used_ids)
        async with aclosing(call_model(run, extension)) as events:
            async for event in events:
                yield event
    yield finished


def _ending(run: Run, progress: Progress) -> RunFinished | None:
    """The ways in which calls end a run: one waits, one finished it, or none of them can run."""
    if open_calls(run.context):
        return run.finish("paused")
    results = results_in(run.context.messages[-1])
    if final := next((result for result in results if result.final), None):
        output = run.agent.typed_output
        try:
            return run.finish("done", output.shape.load(final.value) if output else final.value)
        except ValidationError as error:
            raise OutputError(f"{final.name} ended the run with a value that is not the output: {error}.") from error
    if results and run.iteration and run.context.messages[-2].finish_reason == "filter":
        return run.finish("incomplete")
    progress.check(results)
    return None
