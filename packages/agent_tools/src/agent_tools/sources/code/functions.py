"""Tools under names that Python accepts."""

from __future__ import annotations

import keyword
import re
from collections.abc import Container, Mapping, Sequence
from typing import TypeAlias

from attrs import frozen

from ...tools.groups import ToolGroup
from ...tools.tool import Tool

Listing: TypeAlias = Mapping[ToolGroup, Sequence[Tool]]

# The model is told to use these, so a tool must not hide them.
_RESERVED = ("print", "asyncio")


@frozen
class Function:
    tool: Tool
    group: ToolGroup | None
    parameters: dict[str, str]
    """From their names in Python to the tool's own, with the required ones first."""


def functions_for(own: Sequence[Tool], groups: Listing) -> dict[str, Function]:
    found = [Function(tool, None, _parameters(tool)) for tool in own]
    found += [Function(tool, group, _parameters(tool)) for group, tools in groups.items() for tool in tools]
    by_name: dict[str, Function] = {}
    for function in found:
        by_name.setdefault(function.tool.name, function)
    return {python_name: by_name[name] for python_name, name in _python_names(list(by_name), _RESERVED).items()}


def identifier(name: str, taken: Container[str]) -> str:
    made = re.sub(r"\W|^(?=\d|$)", "_", name, flags=re.ASCII)
    while keyword.iskeyword(made) or made in taken:
        made += "_"
    return made


def _parameters(tool: Tool) -> dict[str, str]:
    required = tool.parameters.get("required") or ()
    return _python_names(sorted(tool.parameters.get("properties") or (), key=lambda name: name not in required))


def _python_names(names: Sequence[str], reserved: Sequence[str] = ()) -> dict[str, str]:
    """A name that will do as it is never goes to another."""
    usable = {name for name in names if identifier(name, reserved) == name}
    taken = {*usable, *reserved}
    found = {}
    for name in names:
        made = name if name in usable else identifier(name, taken)
        taken.add(made)
        found[made] = name
    return found
