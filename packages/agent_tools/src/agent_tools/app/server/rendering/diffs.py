"""What a call of the file tools changes, as lines that begin with "+", "-", " " or "@"."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from agent_core.extend import JSONObject

from ....errors import ToolError
from ....sources.files import text_to_be_replaced
from ....tools.tool import Tool

_MAX_COMPARED_LINES = 2000  # Beyond this, difflib's quadratic worst case takes seconds.
_MAX_COMPARED_BYTES = 2**20


def diff_of(name: str, arguments: JSONObject) -> JSONObject | None:
    """From the arguments alone. ``covers`` names those that the lines stand for."""
    old, new, content = (arguments.get(key) for key in ("old", "new", "content"))
    if name == "write_file" and isinstance(content, str):
        lines = [f"+{line}" for line in _lines(content.removesuffix("\n"))]
        return {"label": "New content, in place of any that the file has", "covers": ["content"], "lines": lines}
    if name != "edit_file" or not isinstance(old, str) or not isinstance(new, str):
        return None
    if old.endswith("\n") and new.endswith("\n"):
        old, new = old[:-1], new[:-1]
    lines = _changes(old, new)
    return {"label": "Changes", "covers": ["old", "new"], "lines": lines} if lines else None


def diff_with_file(call: JSONObject, tools: Iterable[Tool]) -> JSONObject | None:
    """For the view of a write that waits: what it would do to the file as that is now."""
    diff: JSONObject | None = call["diff"]
    writers = [tool for tool in tools if tool.name == call["name"] == "write_file"]
    if diff is None or len(writers) != 1:  # Of several, it is not known here which folder is meant.
        return diff
    path, content = str(call["arguments"].get("path")), call["arguments"]["content"]
    try:
        old = text_to_be_replaced(writers[0], path, _MAX_COMPARED_BYTES)
    except ToolError as error:
        return diff | {"label": f"{diff['label']}. They cannot be compared: {error}"}
    if old is None:
        return diff
    lines = _changes(old.removesuffix("\n"), content.removesuffix("\n"))
    if not lines:
        return diff | {"label": "The file has these lines already"}
    return diff | {"label": "Changes to the file that exists", "lines": lines}


def _changes(old: str, new: str) -> list[str]:
    before, after = _lines(old), _lines(new)
    if max(len(before), len(after)) > _MAX_COMPARED_LINES:
        return [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    return list(difflib.unified_diff(before, after, lineterm=""))[3:]  # Without the file names and first range.


def _lines(text: str) -> list[str]:
    return [line.removesuffix("\r") for line in text.split("\n")] if text else []
