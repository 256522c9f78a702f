"""Tools that installed packages offer through the entry point group ``agent_tools.tools``."""

from __future__ import annotations

import copy
import logging
import re
from collections.abc import Callable, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from attrs import evolve

from agent_core import ConfigurationError

from ..tools.groups import ToolGroup
from ..tools.tool import Tool, as_tools

logger = logging.getLogger("agent_tools")


def plugins(
    *names: str,
    category: str | None = None,
    enabled: bool | None = None,
    permitted: Callable[[Any], bool] | None = None,
    deferred: bool | None = None,
) -> list[ToolGroup]:
    """A group for each entry point, named ``package.entry``, whose tools are named ``package__tool``.

    A name selects a package, a group or one tool. With neither names nor a category, all are given. The other
    options replace those that the plugin chose for its groups.
    """
    entries = sorted(entry_points(group="agent_tools.tools"), key=_group_name)
    wanted = {_folded(name) for name in names}
    if wanted and wanted <= {label for entry in entries for label in _labels(entry)}:  # No need to import the rest.
        entries = [entry for entry in entries if wanted & _labels(entry)]
    loaded = [(_labels(entry), group) for entry in entries if (group := _load(entry))]
    known = {label for labels, group in loaded for label in labels.union(*map(_tool_labels, group.tools))}
    if unknown := [name for name in names if _folded(name) not in known]:
        installed = ", ".join(map(_group_name, entries)) or "none"
        raise ConfigurationError(f"No working plugin or plugin tool is named {unknown[0]!r}. Installed: {installed}.")
    options = {"enabled": enabled, "permitted": permitted, "deferred": deferred}
    groups = []
    for labels, group in loaded:
        if not (whole := not wanted or wanted & labels):
            group.tools = tuple(tool for tool in group.tools if wanted & _tool_labels(tool))
        if (whole or group.tools) and (not category or _folded(category) == _folded(group.category or "")):
            vars(group).update({name: value for name, value in options.items() if value is not None})
            groups.append(group)
    return groups


def broken_plugins(*names: str) -> list[str]:
    """The groups that these names select, and that ``plugins`` leaves out because they cannot be loaded."""
    wanted = {_folded(name) for name in names}
    entries = entry_points(group="agent_tools.tools")
    return [_group_name(entry) for entry in entries if wanted & _labels(entry) and not _load(entry)]


def _load(entry: EntryPoint) -> ToolGroup | None:
    try:
        offered = entry.load()
        if isinstance(offered, ToolGroup) and type(offered) is not ToolGroup:
            return offered  # It has state of its own, such as a connection, and names its tools itself.
        group = copy.copy(offered) if isinstance(offered, ToolGroup) else ToolGroup(entry.name, _tools(offered))
        group.tools = tuple(evolve(tool, name=f"{_package(entry)}__{tool.name}") for tool in group.tools)
        if len({tool.name for tool in group.tools}) < len(group.tools):
            raise ConfigurationError("two of its tools have the same name")
    except (Exception, SystemExit) as error:
        logger.warning("The plugin %s is left out: %s: %s", _group_name(entry), type(error).__name__, error)
        return None
    group.name = _group_name(entry)
    group.source = f"plugin {entry.dist.name} {entry.dist.version}" if entry.dist else "plugin"
    return group


def _tools(offered: Any) -> list[Tool]:
    if isinstance(offered, list | tuple):
        return [tool for inner in offered for tool in _tools(inner)]
    if not isinstance(offered, Mapping):
        return as_tools(offered)
    definition = dict(offered)
    name, description = definition.pop("name"), definition.pop("description", "")
    return [Tool.from_schema(name, description, definition.pop("parameters", {"type": "object"}), **definition)]


def _package(entry: EntryPoint) -> str:
    return _folded(entry.dist.name if entry.dist else entry.module)


def _group_name(entry: EntryPoint) -> str:
    return f"{_package(entry)}.{entry.name}"


def _labels(entry: EntryPoint) -> set[str]:
    return {_package(entry), _folded(entry.name), _folded(_group_name(entry))}


def _tool_labels(tool: Tool) -> set[str]:
    return {_folded(tool.name), _folded(tool.name.partition("__")[2])}


def _folded(name: str) -> str:
    """Package indexes also take my-tools, My_Tools and my.tools for one name."""
    return re.sub(r"[-_.]+", "_", name.strip().lower())
