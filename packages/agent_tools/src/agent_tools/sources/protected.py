"""What must stay out of a model's reach, because it is run outside a sandbox."""

from __future__ import annotations

import os
import shutil
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol


class Protector(Protocol):
    def protects(self, path: Path) -> bool: ...


# A sandbox would be worth little if write_file could add the git hook that a command cannot.
sandboxes: weakref.WeakSet[Protector] = weakref.WeakSet()


def is_protected(path: Path) -> bool:
    return any(sandbox.protects(path) for sandbox in list(sandboxes))


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def trusted_program(name: str, writable: list[Path]) -> str | None:
    """Finds a program on the path, but not where the model could have put one, as in an activated ``.venv``."""
    folders = [os.path.realpath(folder) for folder in os.get_exec_path()]
    return shutil.which(name, path=os.pathsep.join(f for f in folders if not is_within(Path(f), writable)))
