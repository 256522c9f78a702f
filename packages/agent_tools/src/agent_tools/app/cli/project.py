"""What the project in the current folder has for an agent: its instructions and its skills."""

from __future__ import annotations

import os
from pathlib import Path

from attrs import define, field

from ...errors import ToolError
from ...tools.groups import ToolGroup

_INSTRUCTIONS = "AGENTS.md"
_SKILLS = (".agents/skills", ".claude/skills")
_MAX_BYTES = 2**18


@define
class Project:
    instructions: list[str] = field(factory=list)
    groups: list[ToolGroup] = field(factory=list)
    used: list[str] = field(factory=list)
    """What was read, for the user."""
    problems: list[str] = field(factory=list)
    """What was left out, and why."""
    is_usable: bool = True
    """False if that includes instructions, or every skill."""

    @classmethod
    def here(cls, *, with_skills: bool) -> Project:
        """It reaches from the current folder up to the top of its git repository, if there is one."""
        current = Path.cwd()
        folders = [current, *current.parents]
        top = next((folder for folder in folders if os.path.exists(folder / ".git")), current)
        folders = folders[: folders.index(top) + 1]
        project = cls()
        for folder in reversed(folders):  # The nearest has the last word.
            project._read_instructions(folder, top)
        if with_skills:
            project._find_skills([folder / name for folder in folders for name in _SKILLS])
        return project

    def _read_instructions(self, folder: Path, top: Path) -> None:
        from ...sources.files.folder import Folder, named

        file = named(folder, _INSTRUCTIONS)
        if not file:
            return
        try:
            # A link in a cloned repository must not send one of the user's other files to the model.
            text = Folder(top).whole_text(str(file.relative_to(top)), _MAX_BYTES).strip()
        except ToolError as error:
            self.problems.append(f"The project's instructions are left out. {error}")
            self.is_usable = False
            return
        if text:
            name = os.path.relpath(file)
            self.instructions.append(f"The project's instructions, from {name}:\n\n{text}")
            self.used.append(f"Instructions: {name}")

    def _find_skills(self, places: list[Path]) -> None:
        folders = [place for place in places if os.path.isdir(place)]
        if not folders:
            return
        from ...sources.skills import Library

        library = Library(folders)
        self.problems += library.problems
        if library.skills:
            self.groups.append(library.group({}))
            self.used.append(f"Skills: {', '.join(skill.name for skill in library.skills.values())}")
        elif library.problems:
            self.is_usable = False
