"""``RecordedCalls``: tries a changed agent on a saved conversation, without doing again what its calls did."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile

from attrs import evolve

from agent_core import ContextProtocol, Run
from agent_core.extend.plumbing import OptionTypeError

from ..hooks import ToolHook
from ..records.parts import ToolCall, ToolResult, calls_in, results_in
from ..records.pending import open_calls, saved_result
from ..runtime.admission import REPEATED


class RecordedCalls(ToolHook):
    """Answers each call with the result that an equal call got in ``context``, and any other call with an error.

    No tool runs and none waits for approval. A call that was made several times gets its results in order, and then
    the last again. Tools that the provider hosts are beyond its reach.
    """

    def __init__(self, context: ContextProtocol) -> None:
        if not hasattr(context, "with_state"):
            raise OptionTypeError(f"RecordedCalls takes a Context, such as chat.context, not {type(context).__name__}.")
        results = {result.call_id: result for message in context.messages for result in results_in(message)}
        results |= {call.id: result for call in open_calls(context) if (result := saved_result(context, call))}
        made = (call for message in context.messages for call in calls_in(message) if call.id in results)
        self._recorded = list(_with_inner((call, results[call.id]) for call in made))

    async def supply_result(self, run: Run, call: ToolCall) -> ToolResult:
        """The recorded result of an equal call, or an error."""
        results = [result for recorded, result in self._recorded if _is_same(recorded, call)]
        if not results:
            return ToolResult(call.id, call.name, "error", "Not run: no such call was recorded.")
        made = (other for message in run.context.messages for other in calls_in(message))
        repeats = sum(_is_same(other, call) for other in takewhile(lambda other: other.id != call.id, made))
        result = results[min(repeats, len(results) - 1)]
        remark = None if result.remark == REPEATED else result.remark
        return evolve(result, limit=None, remark=remark, usage=None, timing=None, decision=None)


def _with_inner(pairs: Iterable[tuple[ToolCall, ToolResult]]) -> Iterator[tuple[ToolCall, ToolResult]]:
    for call, result in pairs:
        yield call, result
        yield from _with_inner(result.inner_calls())


def _is_same(one: ToolCall, other: ToolCall) -> bool:
    return (one.name, one.arguments) == (other.name, other.arguments) and not one.problem
