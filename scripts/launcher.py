"""The root project's ``agent-core`` script, which is installed even when the package with the command is not."""

import sys

from agent_core import ConfigurationError
from agent_core.extend.plumbing import require_extra


def main() -> None:
    try:
        require_extra("The agent-core command", "tools", "agent_tools")
    except ConfigurationError as error:
        sys.exit(f"Error: {error}")
    from agent_tools.app import cli

    cli.main()
