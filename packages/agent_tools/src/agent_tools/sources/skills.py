"""Agent Skills: folders of instructions that a model loads when it needs them."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Unpack

from attrs import frozen

from agent_core import ConfigurationError, Media
from agent_core.extend import JSONObject
from agent_core.extend.plumbing import explains_arguments

from ..errors import ToolError
from ..tools.groups import GroupOptions, ToolGroup, built_in
from ..tools.tool import ToolContext, tool
from .files.folder import Folder, named

logger = logging.getLogger("agent_tools")

_FILE = "SKILL.md"
_DEPTH = 3
_MAX_BYTES = 2**20
_MAX_DESCRIPTION_CHARS = 4_096  # The format allows 1,024, which some published skills pass.
_LISTED_FILES = 100
_FRONT_MATTER = re.compile(r"\s*---+[ \t]*\n(.*?)^---+[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
# People write "description: Use when: ...", which YAML refuses, and "Fixes #12", which it cuts short.
_PROSE = re.compile(r"^(description|when_to_use|compatibility|argument-hint) *:[ \t]*(?=[^\s\"'|>])", re.I | re.M)


@frozen
class Skill:
    name: str
    description: str
    folder: Folder
    file: str


@explains_arguments
def skills(folder: str | os.PathLike[str], *more: str | os.PathLike[str], **options: Unpack[GroupOptions]) -> ToolGroup:
    """The group "skills": the folders with a ``SKILL.md`` under ``folder``.

    The model is sent only their names and descriptions, until it loads one. Of two skills with one name, the first
    counts. One that cannot be read is logged as a warning and left out.

    It looks three folders deep, once. ``SKILL.md`` may have 1 MiB, and needs a ``description`` of up to 4,096
    characters. ``disable-model-invocation: true`` hides a skill, and other fields, such as ``allowed-tools``, are
    ignored.
    """
    library = Library([Path(each).expanduser() for each in (folder, *more)])
    for problem in library.problems:
        logger.warning("%s", problem)
    return library.group(options)


class Library:
    """The skills in some folders, and what is wrong with those that were left out."""

    def __init__(self, folders: list[Path]) -> None:
        self.skills: dict[str, Skill] = {}
        self.problems: list[str] = []
        for folder in folders:
            if not folder.is_dir():
                raise ConfigurationError(f"skills() needs a folder, and {folder} is not one.")
            for file in _skill_files(folder, _DEPTH):
                self._add(file)

    def _add(self, file: Path) -> None:
        folder = Folder(file.parent)
        try:
            fields, _ = _read(folder, file.name)
        except ToolError as error:
            self.problems.append(f"The skill in {file.parent} is left out. {error}")
            return
        if fields.get("disable-model-invocation", "").lower() != "true":
            skill = Skill(fields.get("name") or folder.root.name, fields["description"], folder, file.name)
            first = self.skills.setdefault(skill.name.casefold(), skill)
            if first.folder.root != folder.root:
                self.problems.append(f"The skill in {file.parent} is left out: {first.folder.root} has its name.")

    def group(self, options: GroupOptions) -> ToolGroup:
        listing = "".join(f"\n- {skill.name}: {skill.description}" for skill in self.skills.values())
        description = f"Load a skill's instructions. Do so first whenever a task fits one of these:{listing}"
        tools = [
            tool(self.load_skill, description=description, idempotent=True, read_only=True, keep="all"),
            tool(self.read_skill_file, idempotent=True, read_only=True, needs_approval=self._is_secret),
        ]
        summary = f"Instructions for {', '.join(skill.name for skill in self.skills.values()) or 'no task yet'}."
        return built_in("skills", tools if self.skills else [], "system", summary, options)

    def load_skill(self, name: str) -> str:
        from .files.tree import Tree

        skill = self._find(name)
        _, instructions = _read(skill.folder, skill.file)
        tree = Tree(skill.folder.root, skill.folder.root)
        files = (tree.name(entry.path) for entry in chain.from_iterable(tree.levels()) if entry.is_file())
        others = list(islice((file for file in files if file != skill.file), _LISTED_FILES + 1))
        if not others:
            return instructions or skill.description
        if len(others) > _LISTED_FILES:
            others[-1] = "and more"
        listing = ", ".join(others)
        return f"{instructions}\n\n[The skill's folder is {skill.folder.root}. read_skill_file reads these: {listing}]"

    def read_skill_file(
        self, name: str, path: str, context: ToolContext, start_line: Annotated[int, {"minimum": 0}] = 1
    ) -> str | Media:
        """Read a file of a skill that you have loaded."""
        return self._find(name).folder.read(path, context, start_line).content

    def _is_secret(self, arguments: JSONObject) -> bool | None:
        with suppress(ToolError):
            return self._find(arguments["name"]).folder.is_secret(arguments["path"]) or None
        return None

    def _find(self, name: str) -> Skill:
        if skill := self.skills.get(name.strip().casefold()):
            return skill
        names = ", ".join(skill.name for skill in self.skills.values())
        raise ToolError(f"There is no skill {name[:100]!r}. There are: {names}.")


def _skill_files(folder: Path, depth: int) -> Iterator[Path]:
    if file := named(folder, _FILE):
        yield file
    elif depth:
        with suppress(OSError):
            for inner in sorted(folder.iterdir()):
                if inner.name not in (".git", "node_modules") and os.path.isdir(inner):
                    yield from _skill_files(inner, depth - 1)


def _read(folder: Folder, file: str) -> tuple[dict[str, str], str]:
    """The text fields of the front matter, each on one line, and the instructions."""
    import yaml

    parts = _FRONT_MATTER.match(folder.whole_text(file, _MAX_BYTES))
    if not parts:
        raise ToolError(f"{file} must begin with its name and description between two lines of ---.")
    try:
        # This loader makes only texts, lists and dicts.
        data = yaml.load(_PROSE.sub(r"\1: >-\n ", parts[1].replace("\xa0", " ")), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        reason = str(getattr(error, "problem", error)).partition("\n")[0]
        raise ToolError(f"The front matter of {file} is not YAML: {reason}.") from None
    items = data.items() if isinstance(data, dict) else ()
    fields = {key.lower(): " ".join(value.split()) for key, value in items if isinstance(value, str)}
    if not 0 < len(fields.get("description", "")) <= _MAX_DESCRIPTION_CHARS:
        raise ToolError(
            f"{file} needs a description in its front matter, of up to {_MAX_DESCRIPTION_CHARS:,} characters."
        )
    return fields, parts[2].strip()
