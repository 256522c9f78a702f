"""Checks that keep the file tools from being a way out of the terminal's sandbox.

The file tools run outside the sandbox, while its jobs may be changing the same folder. So they refuse its read-only
paths, open a file only at the place that was checked, and run no program that a command could have written.
"""

from __future__ import annotations

import os
import shutil
import stat
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol


class Protector(Protocol):
    def protects(self, path: Path) -> bool: ...


# A sandbox would be worth little if write_file could add the git hook that a command cannot.
sandboxes: weakref.WeakSet[Protector] = weakref.WeakSet()


def is_protected(path: Path) -> bool:
    return any(sandbox.protects(path) for sandbox in list(sandboxes))


def open_exactly(real_path: str | Path, flags: int) -> int:
    """An opener for ``open()``, for a path that was checked when its links had been resolved.

    Since then, a sandboxed job could have swapped a part of it for a link that leads out, or for a pipe.
    """
    if not sandboxes:
        return os.open(real_path, flags)
    descriptor = os.open(real_path, flags | os.O_NONBLOCK)
    opened = os.readlink(f"/proc/self/fd/{descriptor}").removesuffix(" (deleted)")
    if opened.casefold() != str(real_path).casefold() or stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError("it was moved while it was being opened")
    return descriptor


@contextmanager
def held(real_folder: Path) -> Iterator[Path]:
    """A path that keeps leading to this folder, even if a sandboxed job swaps the folder for a link."""
    if not sandboxes:
        yield real_folder
        return
    descriptor = open_exactly(real_folder, os.O_RDONLY)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def trusted_program(name: str, writable: list[Path]) -> str | None:
    """Finds a program on the path, but not where the model could have put one, as in an activated ``.venv``."""
    folders = [os.path.realpath(folder) for folder in os.get_exec_path()]
    return shutil.which(name, path=os.pathsep.join(f for f in folders if not is_within(Path(f), writable)))
