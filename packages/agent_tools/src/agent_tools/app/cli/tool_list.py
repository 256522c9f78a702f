"""``agent-core tools``: every tool with its source and schema."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Sequence

from agent_core.extend import JSONObject, run_sync
from agent_core.extend.plumbing import json_text

from ...sources.plugins import plugins
from ...tools.groups import ToolGroup
from ...tools.toolbox import Toolbox
from .options import Options, load_agent
from .screen import Screen, one_line


def list_tools(options: Options, *, as_json: bool) -> int:
    """Prints the list and returns the exit status, which is 1 if a source failed."""
    groups = options.groups(switchable=True)
    if options.agent:
        toolbox = Toolbox.of(load_agent(options.agent).tools)
        groups = [*([ToolGroup("agent", toolbox.tools)] if toolbox.tools else []), *toolbox.groups, *groups]
    elif not options.tools:
        groups += plugins()
    described = run_sync(_describe_all(groups, options.agent or ""))
    if as_json:
        print(json.dumps(described, indent=2), flush=True)
    else:
        for group in described:
            _print(Screen(), group)
    failed = [group for group in described if group["error"]]
    for group in failed:
        Screen(stderr=True).error(f"The tools of {group['name']!r} could not be listed: {group['error']}")
    return 1 if failed else 0


async def _describe_all(groups: Sequence[ToolGroup], default_source: str) -> list[JSONObject]:
    return await asyncio.gather(*(_describe(group, default_source) for group in groups))


async def _describe(group: ToolGroup, default_source: str) -> JSONObject:
    try:
        tools, error = group.tools if group.unavailable else await group.list_tools(), None
    except Exception as failure:
        tools, error = (), str(failure) or type(failure).__name__
    return {
        "name": group.name,
        "source": group.source or default_source,
        "description": group.description,
        "category": group.category,
        "unavailable": group.unavailable,
        "error": error,
        "tools": [
            {
                "name": tool.name,
                "description": tool.description,
                # A reader's rule, such as read_file's for secret files, asks about few of its calls.
                "needs_approval": tool.needs_approval is True or (callable(tool.needs_approval) and not tool.read_only),
                "parameters": tool.parameters,
            }
            for tool in tools
        ],
    }


def _print(screen: Screen, group: JSONObject) -> None:
    screen.say(
        (group["name"], "bold"), (f" ({group['source']})", "dim"), f" {one_line(group['description'], 200)}".rstrip()
    )
    if group["unavailable"]:
        screen.say(f"  unavailable: {group['unavailable']}", style="yellow")
    for tool in group["tools"]:
        approval = " (asks first)" if tool["needs_approval"] else ""
        screen.say("  ", (tool["name"], "cyan"), (approval, "yellow"), f"  {one_line(tool['description'], 200)}")
        for name, schema in tool["parameters"].get("properties", {}).items():
            rules = dict(schema) if isinstance(schema, dict) else {}
            kind, meaning = rules.pop("type", "any"), rules.pop("description", "")
            facts = [" or ".join(kind) if isinstance(kind, list) else kind]
            facts += ["required"] if name in tool["parameters"].get("required", ()) else []
            facts += [f"{key} {one_line(json_text(value), 120)}" for key, value in rules.items() if key != "title"]
            screen.say(f"    {name}: ", (", ".join(facts), "dim"), f"  {one_line(meaning, 200)}".rstrip())
    screen.say()
