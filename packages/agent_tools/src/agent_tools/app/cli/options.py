"""Turns the command's options into an agent."""

from __future__ import annotations

import copy
import hashlib
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from attrs import evolve, frozen

import agent_tools
from agent_core import Agent, ConfigurationError, Model
from agent_core.extend.plumbing import ENDPOINTS, cached_property, require_extra

from ...tools.groups import ToolGroup
from ...tools.toolbox import Toolbox, extended
from .project import Project

_SWITCHES = ("files", "web", "terminal")
BUILT_IN = (*_SWITCHES, "planning")

# In the order in which their keys are looked for.
DEFAULT_MODELS = {
    "anthropic": "claude-sonnet-5-5",
    "openai": "gpt-6.1-terra",
    "gemini": "gemini-3.5-flash-lite",
    "mistral": "mistral-medium-latest",
    "groq": "openai/gpt-oss-120b",
    "deepseek": "deepseek-flash",
    "openrouter": "openai/gpt-6.1-terra",
}

_INSTRUCTIONS = "You are a helpful assistant. File paths are relative to the user's current folder."


@frozen(kw_only=True)
class ModelOptions:
    model: str | None = None
    base_url: str | None = None
    agent: str | None = None

    def bare_agent(self) -> tuple[Agent[Any], str]:
        """The agent before other options add to it, and where its model's name came from."""
        if self.agent:
            agent, origin = load_agent(self.agent), "--agent"
            if self.model:
                agent, origin = agent.copy(model=Model(self.model, base_url=self.base_url)), "--model"
            elif self.base_url:
                agent = agent.copy(model=evolve(agent.model, base_url=self.base_url))
        else:
            name, origin = self._choose_model()
            agent = Agent(Model(name, base_url=self.base_url), instructions=_INSTRUCTIONS)
        return agent, origin

    def other_models(self, agent: Agent[Any], names: Sequence[str]) -> list[Model]:
        """Those named, or else the default of each provider whose key is set."""
        if names or self.agent or self.base_url:
            return [sibling_model(agent.model, name) for name in names]
        return [Model(name) for name in models_with_keys() if name != agent.model.name]

    def _choose_model(self) -> tuple[str, str]:
        if self.model:
            return self.model, "--model"
        if name := os.environ.get("AGENT_MODEL", "").strip():
            return name, "AGENT_MODEL"
        if self.base_url:  # A guess would send some vendor's key to that address.
            raise ConfigurationError("--base-url needs a model too, such as --model openai-chat:NAME.")
        if found := models_with_keys():
            name, variable = next(iter(found.items()))
            return name, f"{variable} is set"
        keys = "ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY"
        advice = f"There is no model. Pass --model provider:name, or set a key such as {keys}."
        require_extra(f"{advice} The embedded model", "local", "transformers")
        return "local", "embedded, as no provider's key is set"


@frozen(kw_only=True)
class Options(ModelOptions):
    tools: Sequence[str] = ()
    mcp: Sequence[Path] = ()
    allow_host: Sequence[str] = ()
    yes: bool = False
    documents: Sequence[Path] = ()
    memory: bool = False
    db: str | None = None
    openapi: Sequence[str] = ()
    openapi_url: str | None = None
    openapi_header: Sequence[str] = ()
    guard: bool | None = None
    sandbox: bool = False
    sandbox_read: Sequence[str] = ()
    sandbox_write: Sequence[str] = ()
    sandbox_network: bool = False
    max_command_time: float | None = None
    instructions: str | None = None
    max_iterations: int | None = None
    no_project: bool = False
    mcp_approval: str | None = None
    mcp_wait: float | None = None
    is_attended: bool = False
    """Whether the turns are those of the person at this terminal, if there is one."""
    has_page: bool = False

    @cached_property
    def project(self) -> Project:
        """An agent of the user's own is taken as it is."""
        if self.no_project or self.agent:
            return Project()
        return Project.here(with_skills="none" not in map(str.lower, _split(self.tools)))

    def make_agent(self, *, switchable: bool) -> tuple[Agent[Any], str]:
        """The agent, and where its model's name came from."""
        agent, origin = self.bare_agent()
        groups = self.groups(switchable=switchable)
        if groups or self.guard is not None:
            agent = agent.copy(tools=_with_groups(Toolbox.of(agent.tools), groups, guard=self.guard))
        if self.instructions is not None:
            agent = agent.copy(instructions=self.instructions)
        if self.project.instructions:
            agent = agent.copy(instructions="\n\n".join([str(agent.instructions), *self.project.instructions]).strip())
        return agent.copy(max_iterations=self.max_iterations or agent.max_iterations), origin

    def require_sources(self) -> None:
        """Raises if the project or a named plugin did not load. Servers are checked when they are used."""
        from ...sources.plugins import broken_plugins

        if not self.project.is_usable:
            raise ConfigurationError(f"{' '.join(self.project.problems)} Mend that, or pass --no-project.")
        names = [name for name in _split(self.tools) if name.lower() not in (*BUILT_IN, "none")]
        if names and (broken := broken_plugins(*names)):
            raise ConfigurationError(f"The plugin {broken[0]} cannot be loaded. Mend it, or name only what works.")

    def toolbox(self) -> Toolbox:
        """The tools that the agent would have, without a model."""
        own = Toolbox.of(load_agent(self.agent).tools if self.agent else None)
        return _with_groups(own, self.groups(switchable=False), guard=self.guard)

    def groups(self, *, switchable: bool) -> list[ToolGroup]:
        """Where the user can switch groups, the default is three built-in ones, with only ``files`` on."""
        if self.tools or self.agent:
            names = dict.fromkeys(name.lower() for name in _split(self.tools))
            groups = [self._built_in(name) for name in names if name in BUILT_IN]
            groups += _plugins([name for name in names if name not in (*BUILT_IN, "none")])
        elif switchable:
            groups = [self._switch(name) for name in _SWITCHES]
        else:
            groups = [] if self.documents or self.openapi or self.mcp else [agent_tools.files(read_only=True)]
        if self.is_sandboxed and all(group.name != "terminal" for group in groups):
            groups.append(self._built_in("terminal"))
        if self.memory:
            groups.append(agent_tools.memory(database_at(self.db)))
        groups += [*self._shelves(), *self._apis(), *self.project.groups]
        return groups + [server for path in self.mcp for server in self._servers_in(path)]

    def _shelves(self) -> list[ToolGroup]:
        """Several are numbered, since folders' names may be alike, or in letters that no tool's name can have."""
        return [
            agent_tools.documents(
                folder,
                name=f"docs{number}_{folder.resolve().name}" if len(self.documents) > 1 else None,
                index=_index_of(folder),
            )
            for number, folder in enumerate(self.documents, 1)
        ]

    def _apis(self) -> list[ToolGroup]:
        if (self.openapi_url or self.openapi_header) and len(self.openapi) != 1:
            raise ConfigurationError("--openapi-url and --openapi-header need exactly one --openapi.")
        headers = dict(map(_header, self.openapi_header))
        return [
            agent_tools.openapi(spec, self.openapi_url, headers, needs_approval=not self.yes) for spec in self.openapi
        ]

    def _servers_in(self, path: Path) -> Sequence[ToolGroup]:
        from ...sources.mcp.auth import page_auth
        from .turn import answer_at_terminal

        options: dict[str, Any] = {"resources": True}
        if approval := self.mcp_approval or (self.yes and "none"):
            options["needs_approval"] = {"none": False, "writes": "writes", "all": True}[approval]
        if self.mcp_wait:
            options["wait"] = self.mcp_wait
        if self.has_page:
            options |= page_auth()
        elif sys.stderr.isatty():  # Otherwise nobody may be there to sign in.
            options |= {"auth": "oauth", "on_question": answer_at_terminal if self.is_attended else None}
        return agent_tools.MCPServer.from_config(path, **options)

    @property
    def is_sandboxed(self) -> bool:
        return bool(self.sandbox or self.sandbox_read or self.sandbox_write or self.sandbox_network)

    def _switch(self, name: str) -> ToolGroup:
        try:
            group = self._built_in(name)
        except ConfigurationError as error:
            if name != "web" or self.allow_host:
                raise
            return ToolGroup(name, enabled=False, unavailable=str(error))
        group.enabled = name == "files" or (name == "terminal" and self.is_sandboxed)
        return group

    def _built_in(self, name: str) -> ToolGroup:
        if name == "web":
            return agent_tools.web(allow_hosts=_split(self.allow_host))
        if name == "planning":
            return agent_tools.planning()
        if name == "files":
            return agent_tools.files(Path.cwd(), needs_approval=not self.yes)
        sandbox = None
        if self.is_sandboxed:
            sandbox = agent_tools.Sandbox(self.sandbox_read, self.sandbox_write, self.sandbox_network)
        asks = not (self.yes or sandbox)
        return agent_tools.terminal(needs_approval=asks, max_timeout=self.max_command_time, sandbox=sandbox)


def _header(line: str) -> tuple[str, str]:
    """Variables are filled in here, so that a key need not stand in the list of processes."""
    name, colon, value = line.partition(":")
    if not colon:
        raise ConfigurationError("Write --openapi-header as 'Name: value'.")
    try:
        return name.strip(), re.sub(r"\$\{(\w+)\}", lambda match: os.environ[match[1]], value)
    except KeyError as error:
        raise ConfigurationError(f"--openapi-header needs the variable {error.args[0]}, which is not set.") from None


def database_at(db: str | None) -> str | Path:
    """The variable is for the commands that have no --db."""
    return db or os.environ.get("AGENT_CORE_DB") or Path(click.get_app_dir("agent-core"), "conversations.db")


def _index_of(folder: Path) -> Path:
    """In the user's cache, since the folder may be shared or read-only."""
    name = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "agent-core", f"documents-{name}.sqlite3")


def models_with_keys() -> dict[str, str]:
    """The default model of each provider whose key is set, with that key's variable."""
    return {
        f"{provider}:{model}": variable
        for provider, model in DEFAULT_MODELS.items()
        for variable in reversed(ENDPOINTS[provider].key_variables)
        if os.environ.get(variable, "").strip()
    }


def sibling_model(model: Model, name: str) -> Model:
    """The named model. It shares ``model``'s address and key only if it has the same provider."""
    if name == model.name:
        return model
    if name.partition(":")[0].lower() == model.provider.name:
        return evolve(model, source=name)
    return Model(name)


def load_agent(reference: str) -> Agent[Any]:
    """``module:name`` or ``path/to/file.py:name``, naming an agent or a function that returns one."""
    module, _, name = reference.rpartition(":")
    if not module or not name:
        raise ConfigurationError(f"Write --agent as module:name, not {reference!r}.")
    folder, module = (Path(module).parent, Path(module).stem) if module.endswith(".py") else (Path(), module)
    sys.path.insert(0, str(folder.resolve()))
    try:
        found = pkgutil.resolve_name(f"{module}:{name}")
        agent = found() if inspect.isfunction(found) else found
    except Exception as error:
        raise ConfigurationError(f"Cannot load the agent {reference}: {type(error).__name__}: {error}") from error
    if not isinstance(agent, Agent):
        raise ConfigurationError(f"{reference} is of the type {type(agent).__name__}, not an Agent.")
    return agent


def _plugins(names: Sequence[str]) -> list[ToolGroup]:
    if not names:
        return []
    by_category = {name: agent_tools.plugins(category=name, enabled=True) for name in names}
    others = [name for name, groups in by_category.items() if not groups]
    try:
        named = agent_tools.plugins(*others, enabled=True) if others else []
    except ConfigurationError as error:
        raise ConfigurationError(f"--tools takes {', '.join(BUILT_IN)}, none, or a plugin. {error}") from error
    return list({group.name: group for groups in (named, *by_category.values()) for group in groups}.values())


def _split(values: Sequence[str]) -> list[str]:
    """The items of an option that may be repeated, comma-separated or both."""
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _with_groups(toolbox: Toolbox, groups: Sequence[ToolGroup], *, guard: bool | None) -> Toolbox:
    if any(own.name == added.name == "terminal" for own in toolbox.groups for added in groups):
        raise ConfigurationError(
            "The agent has a terminal of its own, so --sandbox and --tools cannot add one. "
            "Leave that option out; to confine the agent's, pass sandbox=Sandbox() to its terminal()."
        )
    joined = copy.copy(extended(toolbox, groups))
    if guard is not None:
        joined.guard = guard
    return joined
