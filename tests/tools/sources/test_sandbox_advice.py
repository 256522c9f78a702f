"""What the sandbox accepts and tells the model, which needs no bubblewrap."""

from pathlib import Path

import pytest

from agent_core import ConfigurationError
from agent_tools import Sandbox
from agent_tools.sources.terminal.sandbox import Hints


@pytest.mark.parametrize("network", ["no", "false", ["pypi.org"]])
def test_only_true_opens_the_network(network):
    with pytest.raises(ConfigurationError, match="True or False"):
        Sandbox(network=network)


@pytest.mark.parametrize(
    ("output", "blames_network"),
    [
        ("ModuleNotFoundError: No module named 'yaml'", False),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'a.txt'", False),
        ("kill: (7) - No such process", False),
        ("getaddrinfo ENOTFOUND example.com", True),
    ],
)
def test_the_network_is_blamed_only_for_its_own_errors(output, blames_network):
    assert ("no network" in Hints(Sandbox(), Path("/project")).explain(output, failed=True)) == blames_network
