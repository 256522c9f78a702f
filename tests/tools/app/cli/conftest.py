import pytest

from tests.tools.app.cli.command import Command


@pytest.fixture
def cli(tmp_path, server):
    with Command(tmp_path, server) as command:
        yield command
