"""The runtimes and readers that are installed, and how to install what is missing."""

import logging
from functools import cache
from importlib.util import find_spec
from typing import Any

from ..errors import ConfigurationError, MissingRuntimeError

logger = logging.getLogger("agent_core")


def installed_runtimes() -> tuple[Any, ...]:
    return installed("agent_core.runtimes")


@cache
def installed(group: str) -> tuple[Any, ...]:
    from importlib.metadata import entry_points

    found = []
    for entry in entry_points(group=group):
        try:
            found.append(entry.load())
        except Exception:
            logger.warning("The extension %s could not be loaded.", entry.value, exc_info=True)
    return tuple(found)


def require_extra(what: str, extra: str, *modules: str) -> None:
    """Raises ConfigurationError, with the command that installs the extra, if one of its modules is missing."""
    if missing := [module for module in modules if not _is_installed(module)]:
        raise ConfigurationError(f"{what} needs {', '.join(missing)}. {install_hint(extra)}")


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is missing.
        return False


def install_hint(extra: str) -> str:
    """How to install an extra. It names a folder because no package index has these distributions."""
    import json
    import shlex
    from importlib import metadata
    from pathlib import Path
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    # The root project first: when it came from git, core came from a temporary clone that is gone.
    ours = [found for name in ("agent-core-workspace", "agent-core") for found in metadata.distributions(name=name)]
    origin = json.loads((ours and ours[0].read_text("direct_url.json")) or "{}")
    url, options = origin.get("url", ""), ""
    if vcs := origin.get("vcs_info"):
        folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        # A wheel that pip cached from this commit would name that clone too.
        url, options = f"{vcs['vcs']}+{url}@{vcs['commit_id']}{folder}", "--no-cache-dir "
    elif "dir_info" not in origin or not Path(url2pathname(urlsplit(url).path)).is_dir():
        return f'Run `pip install ".[{extra}]"` in a clone of the repository.'
    requirement = f"{ours[0].name}[{extra}] @ {url}"
    quoted = shlex.quote(requirement) if set('$`"!') & set(url) else f'"{requirement}"'
    return f"Install it with: pip install {options}{quoted}"


def missing_runtime(what: str) -> MissingRuntimeError:
    return MissingRuntimeError(f"{what} needs the runtime in agent-core-tools. {install_hint('tools')}")
