"""The tool with which the model reads the rest of a result that was cut."""

from __future__ import annotations

from typing import Annotated

from ..errors import ToolError
from ..records.parts import READ_RESULT, results_in
from ..tools.tool import Tool, ToolContext, tool

_FOOTER_CHARS = 120


def reading_tool(max_result_chars: int) -> Tool:
    page = max(max_result_chars - _FOOTER_CHARS, 1)  # So that a page is never cut again.

    async def read_result(context: ToolContext, call_id: str, start: Annotated[int, {"minimum": 0}] = 0) -> str:
        """Read on in an earlier result that was cut, from the character at start."""
        results = (result for message in reversed(context.run.context.messages) for result in results_in(message))
        text = next((result.text for result in results if result.call_id == call_id), None)
        if text is None:
            raise ToolError(f"No result has the call_id {call_id!r}. Use the one named where the result was cut.")
        if start + page >= len(text):
            return f"{text[start:]}\n[This is the end.]"
        return f"{text[start : start + page]}\n[Of {len(text):,} characters. Read on with start={start + page}.]"

    return tool(read_result, name=READ_RESULT, idempotent=True, read_only=True)
