"""Confining commands to their folder."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from attrs import field, frozen

from agent_core import ConfigurationError
from agent_core.extend import explains_arguments


def _existing_paths(given: Iterable[str | os.PathLike[str]] | os.PathLike[str]) -> tuple[Path, ...]:
    if isinstance(given, str | os.PathLike):
        given = [given]
    paths = tuple(Path(os.path.abspath(os.path.expanduser(path))) for path in given)
    for path in paths:
        if not path.exists():
            raise ConfigurationError(
                f"The sandbox cannot share {path}, which does not exist. Make it, or leave it out."
            )
    return paths


@explains_arguments
@frozen
class Sandbox:
    """The limits of ``terminal(cwd, sandbox=Sandbox())``, which bubblewrap enforces on Linux.

    A command can write in ``cwd``, in a private ``/tmp`` and in the ``writable`` paths, but not to git's hooks and
    config. It can read those, the system's programs and the ``readable`` paths. It has no network unless ``network``
    is true.
    """

    readable: tuple[Path, ...] = field(default=(), converter=_existing_paths)
    writable: tuple[Path, ...] = field(default=(), converter=_existing_paths)
    network: bool = False

    def __attrs_post_init__(self) -> None:
        if self.network not in (True, False):  # "no", or a list of hosts, would open all of it.
            raise ConfigurationError(f"A sandbox's network must be True or False, not {self.network!r}.")
