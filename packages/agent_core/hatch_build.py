"""Writes the extras, which name agent-core-tools by its folder in a checkout and by its version in a release.

The package is in no index, so an install from a checkout has to point at the folder. A release must not: a wheel
would keep the path of the machine that built it.
"""

import os
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

LOCAL = ["accelerate>=1.2", "torch>=2.6", "transformers>=5.0"]


class ExtrasHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        sibling = Path(self.root).resolve().parent / "agent_tools"
        by_folder = sibling.is_dir() and not os.environ.get("AGENT_CORE_RELEASE")
        where = f" @ {sibling.as_uri()}" if by_folder else f"=={metadata['version']}"
        extras = {name: [f"agent-core-tools[{name}]{where}"] for name in ("web", "mcp", "chat", "postgres", "temporal")}
        metadata["optional-dependencies"] = {"tools": [f"agent-core-tools{where}"], "local": LOCAL, **extras}
