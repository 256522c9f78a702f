"""The root project's ``agent-core`` script, which is installed even when the package with the command is not."""

import sys
from importlib.util import find_spec


def main() -> None:
    if find_spec("agent_tools") is None:
        from agent_core.extend import install_hint

        sys.exit(f"Error: The agent-core command needs the tools extra. {install_hint('tools')}")
    from agent_tools.app import cli

    cli.main()
